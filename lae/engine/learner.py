"""One run in training: its model, optimizer and history."""

import io
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lae.config import options as o
from lae.config.spec import RunSpec
from lae.engine import measure, models, objectives, results
from lae.engine.batches import Batch, Tensors
from lae.engine.optimizers import FirstOrder, Lbfgs
from lae.progress import Progress, Status

BLOWN_UP = 1000  # a final loss this many times the first one and the data's variance has diverged, though finite


class Learner:
    def __init__(self, spec: RunSpec, progress: Progress, tensors: Tensors) -> None:
        self.spec, self.tensors, self.epoch = spec, tensors, max(progress.epoch, 0)
        self.status: Status = "unfinished"
        self.error = ""
        self._earlier = progress.history
        self._rows: list[dict[str, Any]] = []

        data = tensors.data
        self.reference = np.ascontiguousarray(data.pca.axes[:, : spec.k])
        self.variance = float(data.pca.eigenvalues.sum()) / data.train.features
        torch.default_generator.manual_seed(spec.init_seed)
        self.model = models.construct(spec.architecture, data.train.features, spec.k).to(getattr(torch, spec.dtype))
        models.initialise(self.model, spec.init, self.reference, data.mean)
        self.model.to(spec.device)
        self.loss = objectives.build(spec.objective, spec.k, float(data.pca.eigenvalues[spec.k - 1]))
        self.quadratic = isinstance(self.model, models.Linear) and not isinstance(spec.objective, o.Custom)
        self.parameters = [parameter for parameter in self.model.parameters() if parameter.requires_grad]

        state = None
        if progress.state:
            weights, state = torch.load(io.BytesIO(progress.state), map_location=spec.device, weights_only=True)
            self.model.load_state_dict(weights)
        self.optimizer = (
            Lbfgs(spec.optimizer, self.parameters, state, self.variance)
            if isinstance(spec.optimizer, o.Lbfgs)
            else FirstOrder(spec.optimizer, self.parameters, state)
        )
        if progress.epoch < 0:
            self.record()

    @torch.enable_grad()
    def gradient(self, shares: Iterable[tuple[float, Batch]]) -> tuple[float, list[Tensor]]:
        """The objective and its gradient, by autograd."""
        total, gradients = 0.0, list[Tensor]()
        for share, batch in shares:
            loss = self.loss(self.model, batch) * share
            own = torch.autograd.grad(loss, self.parameters, allow_unused=True, materialize_grads=True)
            total += loss.item()
            gradients = [a + b for a, b in zip(gradients, own, strict=True)] if gradients else list(own)
        return total, [gradient.contiguous() for gradient in gradients]

    @torch.no_grad()
    def record(self, converged: bool = False) -> None:
        """Measure the epoch just ended, and settle whether the run goes on."""
        self.model.eval()
        losses = measure.losses(self.model, self.tensors)
        loss, last = losses["loss/train"], converged or self.epoch == self.spec.epochs
        first = self._earlier["loss/train"][0] if self._earlier else (self._rows or [losses])[0]["loss/train"]
        blown_up = last and loss > BLOWN_UP * max(first, self.variance * self.tensors.data.unit**2)
        if blown_up or not all(map(math.isfinite, losses.values())):
            self.status = "diverged"
            size = f"grew to {loss:.3g}" if math.isfinite(loss) and blown_up else "is no longer finite"
            self.error = f"the loss {size} at epoch {self.epoch}: try a lower optimizer.lr"
            return
        self._rows.append(losses | measure.alignment(self.model, self.reference) | {"lr": self.spec.rate(self.epoch)})
        self.status = "finished" if last else "unfinished"

    def progress(self) -> Progress:
        history = dict(self._earlier)
        for name in self._rows[0] if self._rows else ():
            new = np.array([row[name] for row in self._rows])
            history[name] = np.concatenate([history[name], new]) if name in history else new
        if self.status == "finished":
            metrics, files = results.conclude(self.spec, self.model, self.tensors.data)
            return Progress("finished", "", history, b"", metrics, files)
        if self.status == "diverged":
            return Progress("diverged", self.error, history)
        buffer = io.BytesIO()
        weights = {name: weight.clone() for name, weight in self.model.state_dict().items()}  # not the whole stack
        torch.save((weights, self.optimizer.state), buffer)
        return Progress(history=history, state=buffer.getvalue())
