"""The linear map from a model's codes that comes nearest to its reconstructions, by least squares.

Its columns span a subspace, which a nonlinear model otherwise lacks. For a linear model it is the decoder.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from lae.engine.products import product


class Fit(NamedTuple):
    directions: np.ndarray  # (d, rank), which span the map's columns
    nonlinear_share: float  # of the reconstructions' variance, that the map leaves unexplained


class Sums:
    """Of codes and reconstructions, block by block. They are taken about the first block's means, to keep digits."""

    def __init__(self) -> None:
        self._origins: tuple[Tensor, Tensor] | None = None
        self._blocks: list[list[np.ndarray]] = []

    def add(self, codes: Tensor, reconstructions: Tensor) -> None:
        codes = codes.flatten(1).to(reconstructions.dtype)
        self._origins = self._origins or (codes.mean(0), reconstructions.mean(0))
        z = torch.nn.functional.pad(codes - self._origins[0], (1, 0), value=1)  # the 1 gives the plain sums
        x = reconstructions - self._origins[1]
        precise = z.double()
        sums = precise.T @ precise, product(z.T, x), x.square_().sum(0)
        self._blocks.append([part.cpu().numpy().astype(np.float64) for part in sums])
        self._rounding = torch.finfo(x.dtype).eps

    def fit(self) -> Fit:
        of_codes, crossed, squares = (np.sum(parts, axis=0) for parts in zip(*self._blocks, strict=True))
        n = of_codes[0, 0]
        code_sum = of_codes[0, 1:]
        scatter = of_codes[1:, 1:] - np.outer(code_sum, code_sum) / n
        cross = crossed[1:] - np.outer(code_sum, crossed[0]) / n
        total = squares.sum() - crossed[0] @ crossed[0] / n

        # In uncorrelated codes of equal size, the map is the cross-covariance. A dead or a repeated unit adds nothing.
        sizes = np.sqrt(np.maximum(scatter.diagonal(), 0))
        sizes[sizes <= self._rounding * sizes.max()] = np.inf
        variances, turn = np.linalg.eigh(scatter / sizes / sizes[:, None])
        kept = variances > max(1e-13, (100 * self._rounding) ** 2)
        directions = cross.T @ (turn[:, kept] / np.sqrt(variances[kept]) / sizes[:, None])
        return Fit(directions, max(0.0, 1 - (directions**2).sum() / total) if total > 0 else 0.0)
