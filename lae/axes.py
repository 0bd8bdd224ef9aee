"""How a model's single units relate to the principal axes, beyond the subspace that they span.

`units` is a (d, k) matrix with a column for each unit, and `axes` a (d, k) matrix of orthonormal columns.
"""

import numpy as np

from lae.geometry import orthonormal_basis


def directions(units: np.ndarray) -> np.ndarray:
    """The columns at length 1. A collapsed unit stays 0, so it is aligned with nothing."""
    lengths = np.linalg.norm(units, axis=0)
    return units / np.where(lengths > 0, lengths, 1)


def axis_distance(units: np.ndarray, axes: np.ndarray) -> float:
    """The mean over i of 1 − maxⱼ cos²(axisᵢ, unitⱼ), which ignores order (Bao et al., 2020)."""
    return max(0.0, float(1 - ((axes.T @ directions(units)) ** 2).max(axis=1).mean()))


def unit_angles(units: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """The angle of unit i to axis i, in radians and whatever their signs."""
    along = (units * axes).sum(axis=0)
    across = np.linalg.norm(units - axes * along, axis=0)
    return np.where(units.any(axis=0), np.arctan2(across, np.abs(along)), np.pi / 2)


def non_orthogonality(units: np.ndarray) -> float:
    """The root mean square cosine between different units: 0 if orthogonal, 1 if parallel."""
    k = units.shape[1]
    normalised = directions(units)
    cosines = np.triu(normalised.T @ normalised, 1)
    pairs = max(1, k * (k - 1) / 2)
    return float(np.sqrt((cosines**2).sum() / pairs))


def prefix_overlap(units: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """For each j, the mean cos² of the angles between the first j units' span and the top-j subspace."""
    q, r = np.linalg.qr(directions(units))
    q[:, np.abs(np.diag(r)) <= 1e-12] = 0  # such a unit adds no direction to those before it
    squares = (axes.T @ q) ** 2
    return np.diag(squares.cumsum(axis=0).cumsum(axis=1)) / np.arange(1, len(squares) + 1)


def captured(units: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """For each axis, its cos² to the units' span. At a saddle the missed ones are 0 and the rest 1."""
    return ((axes.T @ orthonormal_basis(units)) ** 2).sum(axis=1)


def angles_to_span(axes: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """For each axis, its angle in radians to the span of an orthonormal `basis` (..., d, any)."""
    along = basis.mT @ axes
    return np.arctan2(np.linalg.norm(axes - basis @ along, axis=-2), np.linalg.norm(along, axis=-2))


def missed(captured: np.ndarray) -> np.ndarray:
    """The axes, numbered from 1, that lie over 45° from the units' span."""
    return np.flatnonzero(captured < 0.5) + 1


def effective_rank(units: np.ndarray) -> float:
    """The exponential of the entropy of the singular values (Roy and Vetterli, 2007)."""
    values = np.linalg.svd(units, compute_uv=False)
    shares = values[values > 0] / (values.sum() or 1)
    return float(np.exp(-(shares * np.log(shares)).sum())) if len(shares) else 0.0


def weight_outside(units: np.ndarray, axes: np.ndarray) -> float:
    """The share of the squared weights that lies outside the span of `axes` (d, any)."""
    return max(0.0, float(1 - ((axes.T @ units) ** 2).sum() / ((units**2).sum() or 1)))


def fix_signs(axes: np.ndarray) -> np.ndarray:
    """Make the largest entry of each column positive."""
    return axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])


def recover_pca(decoder: np.ndarray, penalty: float) -> tuple[np.ndarray, np.ndarray]:
    """The principal axes and eigenvalues, from the decoder (d, k) of a model trained with an L2 `penalty` λ.

    The axes are its left singular vectors, and a singular value s gives λ / (1 − s²) (Kunin et al., 2019).
    The eigenvalue is NaN where s ≥ 1, which only an unconverged model has.
    """
    left, values, _ = np.linalg.svd(decoder, full_matrices=False)
    return fix_signs(left), penalty / np.where(values < 1, 1 - values**2, np.nan)
