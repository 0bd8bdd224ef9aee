"""Exact principal components in float64, from the covariance or, for wide data, from the Gram matrix."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

from lae.axes import fix_signs
from lae.errors import LaeError
from lae.geometry import EPSILON


@dataclass(frozen=True)
class Pca:
    """The principal axes of some rows, and the variance along each."""

    eigenvalues: np.ndarray  # (rank,), descending, of the covariance divided by n
    axes: np.ndarray  # (d, at most rank), orthonormal, each with its largest entry positive
    mixes: np.ndarray | None = None  # (n, rank), for wide rows X: every axis is a column of Xᵀ · mixes, up to its sign

    @property
    def rank(self) -> int:
        return len(self.eigenvalues)

    def log_likelihood(self, k: int, noise: float) -> float:
        """That of probabilistic PCA with k axes and this variance of the noise, for each row that it was fitted to."""
        features = len(self.axes)
        eigenvalues = np.pad(self.eigenvalues, (0, features - self.rank))
        variances = np.where(np.arange(features) < k, np.maximum(eigenvalues, noise), noise)
        return float(-(np.log(2 * np.pi * variances) + eigenvalues / variances).sum() / 2)


def _spectrum(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The eigenpairs that stand clear of rounding, largest first."""
    values, vectors = np.linalg.eigh(matrix)
    clear = np.flatnonzero(values > values[-1] * max(len(values), 16) * EPSILON)[::-1]
    return values[clear], vectors[:, clear]


def from_covariance(covariance: np.ndarray) -> Pca:
    """Every eigenvalue and axis of a covariance matrix (d, d), up to its rank."""
    values, vectors = _spectrum(covariance)
    return Pca(values, fix_signs(vectors))


def from_gram(column_blocks: Callable[[], Iterable[np.ndarray]], count: int) -> Pca:
    """Every eigenvalue and the first `count` axes of XᵀX / n, with no d×d matrix.

    `column_blocks` yields X (n, d) from left to right, anew at each call.
    """
    gram = np.asarray(sum(block @ block.T for block in column_blocks()))
    n = len(gram)
    values, vectors = _spectrum(gram / n)
    top = values[:count]
    left = vectors[:, :count]  # the left singular vectors of X
    if not len(top):
        return Pca(values, left)
    # QR normalises, and restores the orthogonality that rounding takes from the weak axes.
    axes = np.linalg.qr(np.concatenate([block.T @ left for block in column_blocks()]))[0]

    # Check that XᵀX / n maps each axis to its multiple by the eigenvalue.
    scores = np.zeros_like(left)
    start = 0
    for block in column_blocks():
        stop = start + block.shape[1]
        scores += block @ axes[start:stop]
        start = stop
    image = np.concatenate([block.T @ scores for block in column_blocks()]) / n
    residual = np.linalg.norm(image - axes * top, axis=0).max() / top[0]
    if not residual < 1e-9:
        raise LaeError(f"PCA of this data is inexact (relative residual {residual:.1e}): try preprocess=standardize")
    return Pca(values, fix_signs(axes), vectors / np.sqrt(n * values))
