"""One run in training: its model, optimizer and history."""

import io
import math
from collections.abc import Iterable
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from lae import metrics
from lae.checkpoint import STATE, Arrays, Progress, Status, from_npz, model_at, to_npz
from lae.config import options as o
from lae.config.options.base import asked_for
from lae.config.schedules import Plateau
from lae.config.spec import DIVISOR, RunSpec
from lae.engine import attributes, codec, models, own_values, results
from lae.engine.batches import Batch, Tensors
from lae.engine.losses import Loss, loss_function
from lae.engine.plateau import Watch
from lae.engine.randomness import seed_all, seeded
from lae.engine.row_space import RowSpaceLbfgs
from lae.engine.snapshot import Snapshot, measure_together
from lae.engine.stock import Stock
from lae.engine.updates import FirstOrder, Gradient, Lbfgs, OneByOne
from lae.engine.variational import SampledLoss
from lae.errors import LaeError
from lae.text import as_number

BLOWN_UP = 1000  # a final loss this many times the first one and the data's variance has diverged, though finite
TAME = 1e15  # weights of a smaller norm give a linear model a finite error
MOST_WAITING = 200  # epochs that wait to be measured
MOST_WAITING_WEIGHTS = 200_000  # of all those epochs; more gain nothing


class UnreadableStateError(Exception):
    """A checkpoint opened, but the weights in it did not."""


class Learner:
    """It starts from `progress`, which may be empty. `lae.engine.loop` takes its steps."""

    def __init__(self, spec: RunSpec, progress: Progress, tensors: Tensors) -> None:
        self.spec = spec
        self.tensors = tensors
        self.epoch = max(progress.epoch, 0)
        self.status: Status = "unfinished"
        self.error = ""
        self._earlier = progress.history
        self._rows: list[dict[str, Any]] = []  # of the epochs since
        self._files = dict(progress.files)  # those of `save_epochs` so far
        self._waiting: list[tuple[models.Frozen, float]] = []  # later ones, with their rates, not yet measured
        self._has_converged = False

        data = tensors.data
        data.require_rank(spec.k)
        self.reference = np.ascontiguousarray(data.pca.axes[:, : spec.k])
        self.variance = float(data.pca.eigenvalues.sum()) / data.train.features
        self._first_rate = spec.optimizer.first_rate(spec, data)
        seed_all(spec.init_seed)
        self.model = self._new_model(fast=not spec.is_custom)
        spec.init.apply(self.model, self.reference, data.mean)
        self.model.to(spec.device)
        self.loss = self._new_loss()
        self._trained = nn.ModuleList(part for part in (self.model, self.loss) if isinstance(part, nn.Module))
        self.parameters: list[Tensor] = [weight for weight in self._trained.parameters() if weight.requires_grad]
        # A linear model's built-in objectives are measured on all the rows instead.
        is_tallied = spec.is_custom or spec.objective.draws_noise(spec)
        self._tally = own_values.Tally(spec.chosen("objective")) if is_tallied and spec.objective != o.Mse() else None
        self._asks_for_epoch = bool(asked_for(getattr(self.loss, "forward", self.loss), {"epoch": 0}))
        self._watch = self._watch_for_a_plateau()
        self._best: dict[str, Tensor] = {}  # the weights at the lowest validation error that the watch has seen
        may_wait = spec.closed_form and data.moments and not self._watch and not spec.metrics
        self._room = min(MOST_WAITING, MOST_WAITING_WEIGHTS // (spec.k * data.train.features)) if may_wait else 0
        if progress.epoch < 0:
            self.optimizer = self._optimizer(None)
            self.record()
        else:
            self._resume(progress.state)

    def _new_model(self, fast: bool) -> models.Autoencoder:
        spec = self.spec
        rows = self.tensors.data.train
        return models.construct(spec.architecture, rows.features, spec.k, rows.source.image_shape, spec.dtype, fast)

    def _new_loss(self) -> Loss:
        spec = self.spec
        data = self.tensors.data
        rows = data.train
        objective = spec.objective.for_data(data.pca.eigenvalues, rows.features, spec.k)
        loss: Any
        if isinstance(objective, o.Custom):
            loss = objective.make({}, {"features": rows.features, "k": spec.k, "image_shape": rows.source.image_shape})
        elif isinstance(objective, o.Vae) and isinstance(spec.architecture, o.Mlp):
            loss = SampledLoss(objective, spec.architecture.widths[-1], spec.k)
        else:
            loss = loss_function(objective, float(data.pca.eigenvalues[spec.k - 1]))
        return models.in_dtype(loss, spec.dtype).to(spec.device) if isinstance(loss, nn.Module) else loss

    def _watch_for_a_plateau(self) -> Watch | None:
        if not isinstance(self.spec.schedule, Plateau):
            return None
        errors = self._earlier.get(metrics.VALIDATION_ERROR, self._earlier.get(metrics.TRAIN_ERROR, ()))
        return Watch(self.spec.schedule, self.spec.batches(len(self.tensors.data.train)), errors)

    def _optimizer(self, state: Any) -> FirstOrder | OneByOne | Lbfgs | RowSpaceLbfgs | Stock:
        spec = self.spec
        options = spec.optimizer
        if spec.is_stock:
            decoder = self.model.decoder if spec.architecture.is_linear else None
            stock = Stock(spec, self.parameters, decoder, self._first_rate, spec.batches(len(self.tensors.data.train)))
            if state:
                stock.load(state)
            return stock
        if isinstance(options, o.Lbfgs):
            data = self.tensors.data
            if spec.trains_in_row_space(len(data.train), data.train.features):
                return RowSpaceLbfgs(options, self.model, self.loss, data, state, self.variance)
            return Lbfgs(options, self.parameters, state, self.variance)
        assert isinstance(options, o.Adam | o.Sgd)
        if spec.is_custom:
            return OneByOne(options, self.parameters, state)
        return FirstOrder(options, self.parameters, state)

    def _resume(self, state: bytes) -> None:
        device = self.spec.device
        try:
            weights, of_optimizer, kept, self._best = torch.load(io.BytesIO(state), device, weights_only=True)
        except MemoryError, torch.OutOfMemoryError:  # the checkpoint is sound, and worth keeping
            raise
        except Exception as error:  # damaged bytes can make it raise almost anything
            raise UnreadableStateError from error
        try:
            codec.load(self._trained, weights, (self.model, self.loss), from_npz(kept), device)
        except RuntimeError as error:
            reason = " ".join(str(error).split())
            raise LaeError(f"a new model cannot take up its checkpoint ({reason}). rerun=true starts anew") from error
        self.optimizer = self._optimizer(of_optimizer)
        self._take_snapshot()

    def _take_snapshot(self) -> None:
        self.snapshot = Snapshot(self.spec, self.model, self.loss, self.tensors, self.reference)

    def begin_epoch(self) -> float:
        """Set the learning rate for the next epoch, and return it."""
        self.rate = self.spec.schedule(self._first_rate, self.epoch, max(self.spec.epochs, 1))
        if self._watch:
            self.rate *= self._watch.share_of_rate
        if isinstance(self.optimizer, Stock):
            self.optimizer.begin_epoch(self.rate)
            self.rate = self.optimizer.rate
        return self.rate

    @torch.enable_grad()
    def gradient(self, shares: Iterable[tuple[float, Batch]]) -> Gradient:
        """The objective and its gradient, by autograd, on a batch given in pieces with their shares of its rows."""
        asked = {"epoch": self.epoch + 1} if self._asks_for_epoch else {}
        if self._tally and isinstance(self.optimizer, Lbfgs):  # only where its search ends counts
            self._tally.take_means()
        values = []
        for parameter in self.parameters:
            parameter.grad = None
        for share, batch in shares:
            loss = self.loss(self.model, batch, **asked)
            if self._tally:
                loss = self._tally.add(loss, len(cast(Tensor, batch)))
            loss = loss if share == 1 else loss * share
            loss.backward()
            values.append(loss.detach())
        return Gradient(sum(values[1:], values[0]), [parameter.grad for parameter in self.parameters])

    def full_gradient(self) -> Gradient:
        """`gradient` on all the training rows."""
        if self.spec.is_custom:
            return self.gradient([(1.0, self.tensors.full_batch())])
        on_covariance = self.spec.architecture.is_linear and bool(self.tensors.data.moments)
        return self.gradient(self.tensors.whole("train", quadratic=on_covariance))

    def record(self, converged: bool = False) -> None:
        """Measure the epoch just ended, now or later, and settle whether the run goes on."""
        spec = self.spec
        if self._can_wait():
            self._waiting.append((models.Frozen(self.model), self.rate))
            if len(self._waiting) == self._room:
                self._catch_up()
            return
        self._catch_up()
        self.model.eval()
        self._take_snapshot()
        self._has_converged = converged
        is_last = converged or self.epoch == spec.epochs
        if fault := self._divergence(is_last):
            self.status = "diverged"
            self.error = f"the loss {fault} at epoch {self.epoch}: try a lower optimizer.lr"
            return
        errors = self.snapshot.errors
        if self.epoch == 0:
            self.begin_epoch()
        elif isinstance(self.optimizer, Stock):
            self.optimizer.end_epoch(errors.get("validation", errors["train"]))
        if self.epoch in spec.save_epochs:
            self._files[model_at(self.epoch)] = to_npz(results.stored_model(self.snapshot, self.copy_of_model())[1])
        if self._watch:
            is_last = self._follow(self._watch, is_last)
        row = self._tally.take_means() if self._tally else {}
        row |= self.snapshot.measure(each_epoch=True)
        if spec.metrics:
            row |= own_values.measure(spec.metrics, self.copy_of_model, self.tensors.shown, self.epoch)
        self._add(row, self.rate)
        if is_last:
            self.status = "finished"

    def _can_wait(self) -> bool:
        """Whether nothing depends on this epoch's measurements."""
        is_plain = 0 < self.epoch < self.spec.epochs and self.epoch not in self.spec.save_epochs
        return self._room > 1 and is_plain and all(float(weight.detach().norm()) < TAME for weight in self.parameters)

    def _catch_up(self) -> None:
        if not self._waiting:
            return
        snapshots = [Snapshot(self.spec, model, self.loss, self.tensors, self.reference) for model, _ in self._waiting]
        measure_together(snapshots)
        for snapshot, (_, rate) in zip(snapshots, self._waiting, strict=True):
            self._add(snapshot.measure(each_epoch=True), rate)
        self._waiting.clear()

    def _add(self, row: dict[str, Any], rate: float) -> None:
        self._rows.append(row | {metrics.RATE: self.spec.optimizer.on_users_numbers(rate, self.tensors.data)})

    def copy_of_model(self) -> models.Autoencoder:
        """As a checkpoint would give it, on stock layers."""
        with seeded(self.spec.init_seed):
            copy = self._new_model(fast=False).to(self.spec.device)
        kept = attributes.save(self.model) if self.spec.is_custom else {}
        codec.load(copy, self.model.state_dict(), copy, kept, self.spec.device)
        return copy.eval()

    def _follow(self, watch: Watch, is_last: bool) -> bool:
        """Tell whether the run ends here. If it does, it goes back to its best weights, and is measured with those."""
        errors = self.snapshot.errors
        is_lowest = watch.observe(errors.get("validation", errors["train"]))
        if is_lowest and "validation" in errors:
            self._best = self._weights()
        is_last = is_last or watch.has_converged
        if is_last and self._best and not is_lowest:
            self._trained.load_state_dict(self._best, strict=False)  # a buffer may have been made since
            self._take_snapshot()
        return is_last

    def _weights(self) -> dict[str, Tensor]:
        """Copies, since a view would bring the whole stack with it."""
        return {name: weight.clone() for name, weight in self._trained.state_dict().items()}

    def _divergence(self, is_last: bool) -> str:
        """What has become of the loss, if it has diverged."""
        errors = self.snapshot.errors
        if not all(map(math.isfinite, errors.values())):
            return "is no longer finite"
        if is_last and self.epoch > 0:
            first = self.history()[metrics.TRAIN_ERROR][0]
            if errors["train"] > BLOWN_UP * max(first, self.variance * self.tensors.data.unit**2):
                return f"grew to {errors['train']:.3g}"
        return ""

    def history(self) -> Arrays:
        """Each metric, with a row for each epoch from 0."""
        self._catch_up()
        epochs_before = len(self._earlier.get(metrics.RATE, ()))
        history = {}
        for name in dict.fromkeys([*self._earlier, *(name for row in self._rows for name in row)]):
            new = np.array([row.get(name, np.nan) for row in self._rows])
            earlier = self._earlier.get(name, np.full((epochs_before, *new.shape[1:]), np.nan))
            history[name] = np.concatenate([earlier, new]) if self._rows else earlier
        return history

    def progress(self) -> Progress:
        """All that there is to know of the run: enough to go on from, or its results."""
        history = self.history()
        params = {DIVISOR: as_number(self.tensors.data.unit)}
        if self.status == "diverged":
            return Progress("diverged", self.error, history, params=params)
        kept = attributes.save((self.model, self.loss)) if self.spec.is_custom else {}
        if self.status == "unfinished":
            return Progress(history=history, state=self._state(kept), files=self._files, params=params)
        # A user's code may hold on to a batch, which must not reach the store.
        features = self.tensors.data.train.features
        may_hold_rows = any(array.ndim > 1 and math.prod(array.shape[1:]) == features for array in kept.values())
        can_go_on = self.spec.can_go_on and not self._has_converged and not may_hold_rows
        files = self._files | ({STATE: self._state(kept)} if can_go_on else {})
        last_metrics, last_files = results.conclude(self.snapshot)
        return Progress("finished", history=history, metrics=last_metrics, files=files | last_files, params=params)

    def _state(self, kept: Arrays) -> bytes:
        buffer = io.BytesIO()
        torch.save((self._weights(), self.optimizer.state, to_npz(kept), self._best), buffer)
        return buffer.getvalue()
