"""A change of variables for a model with a subspace, where L-BFGS would stall.

The error's curvature for a weight is about the variance that passes through it. That differs hugely between weights
when columns have unlike units, and when an untied decoder is far longer than its encoder, as it starts out with many
features. So each weight is scaled by that curvature's root, as the model's own subspace shows it. PCA takes no part.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lae.engine.batches import Covariance, Shares
from lae.engine.models import Autoencoder, Linear
from lae.engine.snapshot import to_numpy

WORST_SPREAD = 1e4  # of the variances within the model's subspace, that L-BFGS copes with by itself
LONGEST_WEIGHTS = 2  # and the most that an untied matrix may stretch by; balanced ones keep lengths


class _Matrix(NamedTuple):
    """The parameter that is the encoder or the decoder."""

    parameter: Tensor
    is_transposed: bool

    def by_unit(self, like_parameter: Tensor) -> Tensor:
        """A view (k, features)."""
        return like_parameter.T if self.is_transposed else like_parameter


def _matrices(model: Autoencoder) -> Iterator[_Matrix]:
    """The encoder and then the decoder. One that is computed from the parameters, or is not trained, is left out."""
    encoder, decoder = model.matrices()
    for units in encoder, decoder.T:
        candidates = (_Matrix(weight, flip) for weight in _trained(model) if weight.ndim == 2 for flip in (False, True))
        if found := next((one for one in candidates if one.by_unit(one.parameter).is_set_to(units)), None):
            yield found


def _trained(model: Autoencoder) -> list[Tensor]:
    return [weight for weight in model.parameters() if weight.requires_grad]


class Variables:
    """New variables for one block of iterations. They start at 0, where the weights are as they were.

    Use them only if they `are_needed`, and under `torch.no_grad`.
    """

    def __init__(self, model: Autoencoder, rows: Shares, error: float) -> None:
        """`error` is the model's now, for one feature and in the model's units."""
        self._model = model
        self._matrices = list(_matrices(model))
        self.are_needed = len(self._matrices) == 2
        if not self.are_needed:
            return
        is_tied = self._matrices[0].parameter is self._matrices[1].parameter
        if is_tied:
            self._matrices.pop()
        self._origins = [matrix.by_unit(matrix.parameter).clone() for matrix in self._matrices]

        # The best biases of a built-in model are known. Any other parameter keeps its own variables.
        self._sets_biases = type(model) is Linear and model.code_bias is not None
        taken = {matrix.parameter for matrix in self._matrices}
        self._others = [] if self._sets_biases else [weight for weight in _trained(model) if weight not in taken]
        self._other_origins = [weight.clone() for weight in self._others]
        self.steps = [origin.new_zeros(origin.shape) for origin in self._origins + self._other_origins]

        decoder = to_numpy(self._origins[-1])
        basis = np.linalg.qr(decoder.T)[0].T
        self._mean, moments = _moments(rows, self._tensor(basis), about_mean=self._sets_biases)
        variances, turn = np.linalg.eigh(to_numpy(moments))
        is_spread = variances[-1] > WORST_SPREAD * variances[0]
        is_unbalanced = not is_tied and max(map(_stretch, self._origins)) > LONGEST_WEIGHTS
        self.are_needed = is_spread or is_unbalanced
        # What is fainter than the error must wait its turn: with long steps, its weights would wander unnoticed.
        variances = np.maximum(variances, max(error, 1e-15 * variances[-1]))
        directions = turn.T @ basis  # (k, d), along which the rows are uncorrelated
        self._directions = self._tensor(directions)
        mixing = decoder @ directions.T  # (k, k): the decoder is mixing · directions

        # For each matrix, a mix of the units, and the curvature of each (mixed unit, direction).
        by_unit, by_direction = np.meshgrid(variances, variances, indexing="ij")
        left, lengths, right = np.linalg.svd(mixing)
        if is_tied:  # its nearest rotation, so that a faded unit can grow again
            parts = [(left @ right, by_unit + by_direction)]
        else:
            if not is_spread:  # a floor does that here, but would let a huge variance leak into the other units
                mixing = left * np.maximum(lengths, 1 / max(_stretch(self._origins[0]), 1)) @ right
            parts = [(np.linalg.pinv(mixing).T, by_direction), (mixing, by_unit)]
        self._mixes = [self._tensor(mix) for mix, _ in parts]
        self._scales = [self._tensor(curvatures**-0.5) for _, curvatures in parts]

    @torch.no_grad()
    def move(self) -> None:
        """Set the model's parameters by `steps`."""
        for index, matrix in enumerate(self._matrices):
            change = self._mixes[index] @ self._scaled(self.steps[index], index)
            matrix.by_unit(matrix.parameter).copy_(self._origins[index] + change)
        other_steps = self.steps[len(self._matrices) :]
        for weight, origin, step in zip(self._others, self._other_origins, other_steps, strict=True):
            weight.copy_(origin + (self._mixes[0] @ step if self._is_by_unit(weight) else step))
        if self._sets_biases:
            self._model.code_bias.copy_(-self._model.encoder @ self._mean)
            self._model.output_bias.copy_(self._mean)

    def slopes(self) -> list[Tensor | None]:
        """The gradient by `steps`, from that which the parameters hold."""
        slopes: list[Tensor | None] = []
        for index, matrix in enumerate(self._matrices):
            slopes.append(self._scaled(self._mixes[index].T @ matrix.by_unit(_gradient(matrix.parameter)), index))
        for weight in self._others:
            slopes.append(self._mixes[0].T @ _gradient(weight) if self._is_by_unit(weight) else weight.grad)
        return slopes

    def _is_by_unit(self, weight: Tensor) -> bool:
        """Whether it may be the codes' bias, which should mix as the encoder does. A wrong guess costs only time."""
        return weight.shape == (len(self._directions),) and weight.dtype == self._directions.dtype

    def _scaled(self, matrix: Tensor, index: int) -> Tensor:
        """Outside the subspace, the scale is that of the weakest direction in it."""
        inside = self._scales[index]
        outside = inside[:, :1]
        return outside * matrix + ((inside - outside) * (matrix @ self._directions.T)) @ self._directions

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.tensor(array).to(self._origins[0])


def _gradient(weight: Tensor) -> Tensor:
    return torch.zeros_like(weight) if weight.grad is None else weight.grad


def _stretch(matrix: Tensor) -> float:
    """Its largest singular value."""
    return torch.linalg.eigvalsh(matrix @ matrix.T)[-1].sqrt().item()


def _moments(rows: Shares, basis: Tensor, about_mean: bool) -> tuple[Tensor, Tensor]:
    """The rows' mean (d,), and their second moments along the rows of `basis` (k, d)."""
    mean = basis.new_zeros(basis.shape[1])
    moments = basis.new_zeros(len(basis), len(basis))
    for share, batch in rows:
        points = batch.mean[None] if isinstance(batch, Covariance) else batch
        mean += share * points.mean(0)
        codes = (points - points.mean(0) if about_mean else points) @ basis.T
        moments += share * codes.T @ codes / len(codes)
        if isinstance(batch, Covariance):
            of_varying = basis.index_select(1, batch.varying)
            moments += share * batch.times(of_varying) @ of_varying.T
    return mean, moments
