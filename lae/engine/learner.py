"""One run in training: its model, optimizer and history."""

import io
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lae.checkpoint import Progress, Status
from lae.config import options as o
from lae.config.rates import first_rate, on_users_numbers
from lae.config.spec import DIVISOR, RunSpec
from lae.engine import attributes, measure, models, objectives, results
from lae.engine.batches import Batch, Tensors
from lae.engine.optimizers import FirstOrder, Lbfgs, OneByOne
from lae.engine.randomness import seed_all
from lae.errors import LaeError
from lae.text import as_number

BLOWN_UP = 1000  # a final loss this many times the first one and the data's variance has diverged, though finite


class UnreadableStateError(Exception):
    """A checkpoint opened, but the weights in it did not."""


class Learner:
    def __init__(self, spec: RunSpec, progress: Progress, tensors: Tensors) -> None:
        self.spec, self.tensors, self.epoch = spec, tensors, max(progress.epoch, 0)
        self.status: Status = "unfinished"
        self.error = ""
        self._earlier = progress.history
        self._rows: list[dict[str, Any]] = []

        data = tensors.data
        data.require_rank(spec.k)
        self.reference = np.ascontiguousarray(data.pca.axes[:, : spec.k])
        self.variance = float(data.pca.eigenvalues.sum()) / data.train.features
        self._first_rate = first_rate(spec, data)
        seed_all(spec.init_seed)
        self.model = models.construct(spec.architecture, data.train.features, spec.k, spec.dtype, not spec.is_custom)
        models.initialise(self.model, spec.init, self.reference, data.mean)
        self.model.to(spec.device)
        self.loss = objectives.build(spec.objective, spec.k, float(data.pca.eigenvalues[spec.k - 1]))
        self.parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]
        if progress.epoch < 0:
            self.optimizer = self._optimizer(None)
            self.record()
        else:
            self._resume(progress.state)

    def _optimizer(self, state: Any) -> FirstOrder | OneByOne | Lbfgs:
        options = self.spec.optimizer
        if isinstance(options, o.Lbfgs):
            return Lbfgs(options, self.parameters, state, self.variance)
        return (OneByOne if self.spec.is_custom else FirstOrder)(options, self.parameters, state)

    def _resume(self, state: bytes) -> None:
        device = self.spec.device
        try:
            weights, of_optimizer, kept = torch.load(io.BytesIO(state), map_location=device, weights_only=True)
            self.model.load_state_dict(weights)
            self.optimizer = self._optimizer(of_optimizer)
            for owner, saved in zip(self._users_objects(), kept, strict=True):
                attributes.restore(owner, saved, device)
        except (MemoryError, torch.OutOfMemoryError):  # the checkpoint is sound, and worth keeping
            raise
        except Exception as error:  # damaged bytes can make these raise almost anything
            raise UnreadableStateError from error

    def _users_objects(self) -> list[Any]:
        return [self.model, self.loss] if self.spec.is_custom else []

    def rate(self, epoch: int) -> float:
        """The learning rate during `epoch`, which counts from 1."""
        return self.spec.schedule(self._first_rate, max(epoch - 1, 0), max(self.spec.epochs, 1))

    @torch.enable_grad()
    def gradient(self, shares: Iterable[tuple[float, Batch]]) -> tuple[float, list[Tensor | None]]:
        """The objective and its gradient, by autograd. A parameter that took no part gets None."""
        total = 0.0
        for parameter in self.parameters:
            parameter.grad = None
        for share, batch in shares:
            loss = _require_scalar(self.loss(self.model, batch), self.spec) * share
            loss.backward()
            total += loss.item()
        return total, [parameter.grad for parameter in self.parameters]

    def full_gradient(self) -> tuple[float, list[Tensor | None]]:
        """`gradient` on all the training rows."""
        if self.spec.is_custom:
            return self.gradient([(1.0, self.tensors.full_batch())])
        on_covariance = self.spec.is_linear and bool(self.tensors.data.moments)
        return self.gradient(self.tensors.whole("train", quadratic=on_covariance))

    @torch.no_grad()
    def record(self, converged: bool = False) -> None:
        """Measure the epoch just ended, and settle whether the run goes on."""
        self.model.eval()
        losses = measure.losses(self.model, self.tensors, self.spec.is_linear)
        loss, last = losses["loss/train"], converged or self.epoch == self.spec.epochs
        first = self._earlier["loss/train"][0] if self._earlier else (self._rows or [losses])[0]["loss/train"]
        blown_up = last and loss > BLOWN_UP * max(first, self.variance * self.tensors.data.unit**2)
        if blown_up or not all(map(math.isfinite, losses.values())):
            self.status = "diverged"
            size = f"grew to {loss:.3g}" if math.isfinite(loss) and blown_up else "is no longer finite"
            self.error = f"the loss {size} at epoch {self.epoch}: try a lower optimizer.lr"
            return
        rate = on_users_numbers(self.rate(self.epoch), self.spec, self.tensors.data)
        self._rows.append(losses | measure.alignment(self.model, self.reference) | {"lr": rate})
        self.status = "finished" if last else "unfinished"

    def progress(self) -> Progress:
        history = dict(self._earlier)
        for name in self._rows[0] if self._rows else ():
            new = np.array([row[name] for row in self._rows])
            history[name] = np.concatenate([history[name], new]) if name in history else new
        params = {DIVISOR: as_number(self.tensors.data.unit)}
        if self.status == "finished":
            metrics, files = results.conclude(self.spec, self.model, self.tensors.data)
            return Progress("finished", "", history, b"", metrics, files, params)
        if self.status == "diverged":
            return Progress("diverged", self.error, history, params=params)
        buffer = io.BytesIO()
        weights = {name: weight.clone() for name, weight in self.model.state_dict().items()}  # not the whole stack
        kept = [attributes.save(owner) for owner in self._users_objects()]
        torch.save((weights, self.optimizer.state, kept), buffer)
        return Progress(history=history, state=buffer.getvalue(), params=params)


def _require_scalar(loss: Any, spec: RunSpec) -> Tensor:
    if isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad:
        return loss
    got = f"a tensor shaped {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
    name = spec.choice("objective")
    raise LaeError(f"the loss of objective={name} must be a scalar tensor that has a gradient, got {got}")
