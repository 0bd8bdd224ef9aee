"""One run in training: its model, optimizer and history."""

import io
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lae import metrics
from lae.checkpoint import Arrays, Progress, Status, from_npz, to_npz
from lae.config import options as o
from lae.config.schedules import Plateau
from lae.config.spec import DIVISOR, RunSpec
from lae.engine import attributes, codec, models, results
from lae.engine.batches import Batch, Tensors
from lae.engine.losses import loss_function
from lae.engine.plateau import Watch
from lae.engine.randomness import seed_all
from lae.engine.snapshot import Snapshot
from lae.engine.updates import FirstOrder, Gradient, Lbfgs, OneByOne
from lae.errors import LaeError
from lae.text import as_number

BLOWN_UP = 1000  # a final loss this many times the first one and the data's variance has diverged, though finite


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

        data = tensors.data
        data.require_rank(spec.k)
        self.reference = np.ascontiguousarray(data.pca.axes[:, : spec.k])
        self.variance = float(data.pca.eigenvalues.sum()) / data.train.features
        self._first_rate = spec.optimizer.first_rate(spec, data)
        seed_all(spec.init_seed)
        self.model = models.construct(spec.architecture, data.train.features, spec.k, spec.dtype, not spec.is_custom)
        spec.init.apply(self.model, self.reference, data.mean)
        self.model.to(spec.device)
        self.loss = loss_function(spec.objective, float(data.pca.eigenvalues[spec.k - 1]))
        self.parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        self._watch = self._watch_for_a_plateau()
        self._best: dict[str, Tensor] = {}  # the weights at the lowest validation error that the watch has seen
        if progress.epoch < 0:
            self.optimizer = self._optimizer(None)
            self.record()
        else:
            self._resume(progress.state)

    def _watch_for_a_plateau(self) -> Watch | None:
        if not isinstance(self.spec.schedule, Plateau):
            return None
        rows = len(self.tensors.data.train)
        errors = self._earlier.get(metrics.VALIDATION_ERROR, self._earlier.get(metrics.TRAIN_ERROR, ()))
        return Watch(self.spec.schedule, math.ceil(rows / (self.spec.batch_size or rows)), errors)

    def _optimizer(self, state: Any) -> FirstOrder | OneByOne | Lbfgs:
        options = self.spec.optimizer
        if isinstance(options, o.Lbfgs):
            return Lbfgs(options, self.parameters, state, self.variance)
        assert isinstance(options, o.Adam | o.Sgd)
        if self.spec.is_custom:
            return OneByOne(options, self.parameters, state)
        return FirstOrder(options, self.parameters, state)

    def _resume(self, state: bytes) -> None:
        device = self.spec.device
        try:
            weights, of_optimizer, kept, *best = torch.load(io.BytesIO(state), map_location=device, weights_only=True)
        except (MemoryError, torch.OutOfMemoryError):  # the checkpoint is sound, and worth keeping
            raise
        except Exception as error:  # damaged bytes can make it raise almost anything
            raise UnreadableStateError from error
        try:
            codec.load(self.model, weights, (self.model, self.loss), from_npz(kept), device)
        except RuntimeError as error:
            reason = " ".join(str(error).split())
            raise LaeError(f"a new model cannot take up its checkpoint ({reason}). rerun=true starts anew") from error
        self.optimizer = self._optimizer(of_optimizer)
        self._best = best[0] if best else {}
        self.snapshot = Snapshot(self.spec, self.model, self.tensors, self.reference)

    def rate(self, epoch: int) -> float:
        """The learning rate during `epoch`, which counts from 1."""
        rate = self.spec.schedule(self._first_rate, max(epoch - 1, 0), max(self.spec.epochs, 1))
        return rate * self._watch.share_of_rate if self._watch else rate

    @torch.enable_grad()
    def gradient(self, shares: Iterable[tuple[float, Batch]]) -> Gradient:
        """The objective and its gradient, by autograd, on a batch given in pieces with their shares of its rows."""
        total = 0.0
        for parameter in self.parameters:
            parameter.grad = None
        for share, batch in shares:
            loss = _require_scalar(self.loss(self.model, batch), self.spec) * share
            loss.backward()
            total += loss.item()
        return Gradient(total, [parameter.grad for parameter in self.parameters])

    def full_gradient(self) -> Gradient:
        """`gradient` on all the training rows."""
        if self.spec.is_custom:
            return self.gradient([(1.0, self.tensors.full_batch())])
        on_covariance = self.spec.architecture.is_linear and bool(self.tensors.data.moments)
        return self.gradient(self.tensors.whole("train", quadratic=on_covariance))

    def record(self, converged: bool = False) -> None:
        """Measure the epoch just ended, and settle whether the run goes on."""
        self.model.eval()
        self.snapshot = Snapshot(self.spec, self.model, self.tensors, self.reference)
        is_last = converged or self.epoch == self.spec.epochs
        if fault := self._divergence(is_last):
            self.status = "diverged"
            self.error = f"the loss {fault} at epoch {self.epoch}: try a lower optimizer.lr"
            return
        rate = self.spec.optimizer.on_users_numbers(self.rate(self.epoch), self.tensors.data)
        if self._watch:
            is_last = self._follow(self._watch, is_last)
        self._rows.append(self.snapshot.measure(each_epoch=True) | {metrics.RATE: rate})
        if is_last:
            self.status = "finished"

    def _follow(self, watch: Watch, is_last: bool) -> bool:
        """Tell whether the run ends here. If it does, it goes back to its best weights, and is measured with those."""
        errors = self.snapshot.errors
        is_lowest = watch.observe(errors.get("validation", errors["train"]))
        if is_lowest and "validation" in errors:
            self._best = self._weights()
        is_last = is_last or watch.has_converged
        if is_last and self._best and not is_lowest:
            self.model.load_state_dict(self._best, strict=False)  # a buffer may have been made since
            self.snapshot = Snapshot(self.spec, self.model, self.tensors, self.reference)
        return is_last

    def _weights(self) -> dict[str, Tensor]:
        """Copies, since a view would bring the whole stack with it."""
        return {name: weight.clone() for name, weight in self.model.state_dict().items()}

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
        history = dict(self._earlier)
        for name in self._rows[0] if self._rows else ():
            new = np.array([row[name] for row in self._rows])
            earlier = history.get(name)
            if earlier is None:  # a metric that is newer than the checkpoint
                earlier = np.full((len(self._earlier.get(metrics.RATE, ())), *new.shape[1:]), np.nan)
            history[name] = np.concatenate([earlier, new])
        return history

    def progress(self) -> Progress:
        """All that there is to know of the run: enough to go on from, or its results."""
        history = self.history()
        params = {DIVISOR: as_number(self.tensors.data.unit)}
        if self.status == "finished":
            last_metrics, files = results.conclude(self.snapshot)
            return Progress("finished", history=history, metrics=last_metrics, files=files, params=params)
        if self.status == "diverged":
            return Progress("diverged", self.error, history, params=params)
        buffer = io.BytesIO()
        kept = to_npz(attributes.save((self.model, self.loss)) if self.spec.is_custom else {})
        torch.save((self._weights(), self.optimizer.state, kept, self._best), buffer)
        return Progress(history=history, state=buffer.getvalue(), params=params)


def _require_scalar(loss: Any, spec: RunSpec) -> Tensor:
    if isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad:
        return loss
    got = f"a tensor shaped {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
    raise LaeError(f"the loss of {spec.chosen('objective')} must be a scalar tensor that has a gradient, got {got}")
