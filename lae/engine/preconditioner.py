"""A change of variables for a linear model whose codes differ hugely in size, as when columns have unlike units.

The error's curvature for a weight is about the variance that passes through it. Over a range of 1e10, L-BFGS stalls.
So each weight is scaled by that curvature's root, as the model's own subspace shows it. PCA takes no part in this.
"""

from typing import cast

import numpy as np
import torch
from torch import Tensor

from lae.data.dataset import Dataset
from lae.engine.models import Linear
from lae.engine.snapshot import to_numpy

WORST_SPREAD = 1e4  # of the variances within the model's subspace, that L-BFGS copes with by itself


class Variables:
    """New variables for one block of iterations. They start at 0, where the weights are as they were."""

    def __init__(self, model: Linear, data: Dataset, error: float) -> None:
        """`error` is the model's now, as it is reported."""
        self._model = model
        self._mean = self._tensor(data.mean)
        self._weights = [weight for weight in (model.encoder, model.decoder) if weight is not None]
        self._origins = [weight.detach().clone() for weight in self._weights]
        self.steps = [torch.zeros_like(origin) for origin in self._origins]

        decoder = to_numpy(model.decoder_rows)
        basis = np.linalg.qr(decoder.T)[0]
        variances, turn = np.linalg.eigh(_moments(data, basis, about_mean=model.code_bias is not None))
        self.are_needed = variances[-1] > WORST_SPREAD * variances[0]
        # What is fainter than the error must wait its turn: with long steps, its weights would wander unnoticed.
        variances = np.maximum(variances, max(error / data.unit**2, 1e-15 * variances[-1]))
        directions = (basis @ turn).T  # (k, d), along which the rows are uncorrelated
        self._directions = self._tensor(directions)
        mixing = decoder @ directions.T  # (k, k): the decoder is mixing · directions

        # For each weight, a mix of the units, and the curvature of each (mixed unit, direction).
        by_unit, by_direction = np.meshgrid(variances, variances, indexing="ij")
        if model.decoder is None:
            left, _, right = np.linalg.svd(mixing)  # its nearest rotation, so that a faded unit can grow again
            parts = [(left @ right, by_unit + by_direction)]
        else:
            parts = [(np.linalg.pinv(mixing).T, by_direction), (mixing, by_unit)]
        self._mixes = [self._tensor(mix) for mix, _ in parts]
        self._scales = [self._tensor(curvatures**-0.5) for _, curvatures in parts]

    @torch.no_grad()
    def move(self) -> None:
        """Set the weights by `steps`, and any biases to their best for those weights."""
        for index, weight in enumerate(self._weights):
            weight.copy_(self._origins[index] + self._mixes[index] @ self._scaled(self.steps[index], index))
        model = self._model
        if model.code_bias is not None and model.output_bias is not None:
            model.code_bias.copy_(-model.encoder @ self._mean)
            model.output_bias.copy_(self._mean)

    def slopes(self) -> list[Tensor | None]:
        """The gradient by `steps`, from that which the weights hold."""
        gradients = [cast(Tensor, weight.grad) for weight in self._weights]
        return [self._scaled(self._mixes[index].T @ gradient, index) for index, gradient in enumerate(gradients)]

    def _scaled(self, matrix: Tensor, index: int) -> Tensor:
        """Outside the subspace, the scale is that of the weakest direction in it."""
        inside = self._scales[index]
        outside = inside[:, :1]
        return outside * matrix + ((inside - outside) * (matrix @ self._directions.T)) @ self._directions

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array).to(self._model.encoder)


def _moments(data: Dataset, basis: np.ndarray, about_mean: bool) -> np.ndarray:
    """The training rows' second moments along the columns of `basis` (d, k)."""
    mean = data.mean @ basis
    if data.moments:
        covariance = basis.T @ data.moments["train"].covariance @ basis
    else:
        codes = np.concatenate([block @ basis for block in data.train.row_blocks()]) - mean
        covariance = codes.T @ codes / len(codes)
    return covariance if about_mean else covariance + np.outer(mean, mean)
