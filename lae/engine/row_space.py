"""L-BFGS for a linear model on wide data, with no pass over the rows for an iteration.

Every gradient is a mix of the rows and of the model's own weights. So the weights never leave the span of the rows and
of the first weights, which has about n + 2k dimensions. On orthonormal axes of that span, the model has the same loss
and the same gradient. The rows' principal axes serve best, because the covariance is diagonal there.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from lae.config import options as o
from lae.data.dataset import Dataset
from lae.engine.batches import Covariance
from lae.engine.losses import Loss
from lae.engine.models import Linear
from lae.engine.preconditioner import Variables
from lae.engine.updates import Gradient, Lbfgs


class _Axes:
    """All the principal axes of wide rows. They would take as much memory as the rows, so they are never formed."""

    def __init__(self, data: Dataset) -> None:
        rows = data.train
        self._centred = replace(rows, scaling=replace(rows.scaling, offset=rows.scaling.undo(data.mean)))
        self._mixes = cast(np.ndarray, data.pca.mixes)

    def coordinates(self, vectors: Tensor) -> Tensor:
        """From (m, features) to (m, rank)."""
        rest = vectors.cpu().numpy()
        along_rows = np.zeros((len(rest), len(self._centred)))
        for block in self._centred.column_blocks():
            these, rest = np.hsplit(rest, [block.shape[1]])
            along_rows += these @ block.T
        return torch.from_numpy(along_rows @ self._mixes).to(vectors.device)

    def vectors(self, coordinates: Tensor) -> Tensor:
        """From (m, rank) to (m, features)."""
        of_rows = coordinates.cpu().numpy() @ self._mixes.T
        vectors = np.hstack([of_rows @ block for block in self._centred.column_blocks()])
        return torch.from_numpy(vectors).to(coordinates.device)


class RowSpaceLbfgs:
    """It trains a small copy of the model in that span, and sets the model by it after each block of iterations."""

    def __init__(
        self, options: o.Lbfgs, model: Linear, loss: Loss, data: Dataset, state: dict[str, Any] | None, variance: float
    ) -> None:
        self._model = model
        self._loss = loss
        self._axes = _Axes(data)
        self._rank = data.pca.rank
        self.state = state if state and "other_axes" in state else self._first_state(data)

        mean = self.state["mean"]
        varying = torch.arange(self._rank, device=mean.device)
        self._rows = Covariance(mean, varying, mean.new_tensor(data.pca.eigenvalues))
        self._small = Linear(len(mean), len(model.encoder), model.decoder is None, model.code_bias is not None)
        self._small.load_state_dict(self.state["weights"], assign=True)  # so `state` follows the training
        self._lbfgs = Lbfgs(options, list(self._small.parameters()), self.state["lbfgs"], variance)
        self.state["lbfgs"] = self._lbfgs.state

    @torch.no_grad()
    def _first_state(self, data: Dataset) -> dict[str, Any]:
        weights = self._model.state_dict()
        others: list[Tensor] = []

        def to_span(vectors: Tensor) -> Tensor:
            inside = self._axes.coordinates(vectors)
            axes, outside = torch.linalg.qr((vectors - self._axes.vectors(inside)).T)
            others.append(axes.T)
            return torch.hstack([inside, outside.T])

        mean = self._model.encoder.new_tensor(data.mean)
        small = _mapped(to_span, weights | {"mean": mean})
        return {"other_axes": others[0], "mean": small.pop("mean"), "weights": small, "lbfgs": {}}

    @torch.no_grad()
    def minimise(self, error: float) -> bool:
        """As `Lbfgs.minimise`. `error` is the model's now, for one feature and in the model's units."""
        has_converged = self._lbfgs.minimise(self._gradient, Variables(self._small, [(1.0, self._rows)], error))
        self._model.load_state_dict(_mapped(self._from_span, self._small.state_dict()))
        return has_converged

    @torch.enable_grad()
    def _gradient(self) -> Gradient:
        self._small.zero_grad()
        # A loss is a mean over the model's features, and the small one has fewer.
        loss = self._loss(self._small, self._rows) * len(self._rows.mean) / self._model.encoder.shape[1]
        loss.backward()
        return Gradient(loss.detach(), [weight.grad for weight in self._small.parameters()])

    def _from_span(self, coordinates: Tensor) -> Tensor:
        inside, outside = coordinates.tensor_split([self._rank], dim=1)
        return self._axes.vectors(inside).addmm_(outside, self.state["other_axes"])


def _mapped(function: Callable[[Tensor], Tensor], weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """Put all the weights that lie along the features through `function`, as the rows of one matrix."""
    along = {name: torch.atleast_2d(weight) for name, weight in weights.items() if name != "code_bias"}
    blocks = function(torch.cat(list(along.values()))).split([len(block) for block in along.values()])
    mapped = {name: block.view(*weights[name].shape[:-1], -1) for name, block in zip(along, blocks, strict=True)}
    return {name: weight.clone() for name, weight in (weights | mapped).items()}
