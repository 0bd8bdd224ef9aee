"""Principal angles between subspaces, and the distances on the Grassmannian that follow from them."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

EPSILON = np.finfo(np.float64).eps


def orthonormal_basis(matrix: ArrayLike) -> np.ndarray:
    """An orthonormal basis of the span of a matrix's columns.

    Parameters
    ----------
    matrix : array-like of shape (d, k)
        Its columns may have any lengths, and may depend on each other.

    Returns
    -------
    ndarray of shape (d, rank)
        Orthonormal columns in float64, as many as the span has dimensions.

    Raises
    ------
    ValueError
        If `matrix` is not two-dimensional, is empty, or holds NaN or infinite values.

    Examples
    --------
    >>> from lae.geometry import orthonormal_basis
    >>> abs(orthonormal_basis([[3, 6], [4, 8]])).round(6)  # two parallel columns span a line
    array([[0.6],
           [0.8]])
    """
    columns = np.asarray(matrix, dtype=np.float64)
    if columns.ndim != 2 or not columns.size:
        raise ValueError(f"a subspace is given as a matrix with at least one column, got shape {columns.shape}")
    basis = padded_bases(columns)
    return basis[:, basis.any(axis=0)]


def padded_bases(matrices: np.ndarray) -> np.ndarray:
    """`orthonormal_basis` of each of `matrices` (..., d, k), with a column of zeros for each lost dimension."""
    sizes = np.abs(matrices).max(axis=-2, keepdims=True)
    if not np.isfinite(sizes).all():
        raise ValueError("the matrix holds NaN or infinite values")
    # A column's length says nothing of its direction, unless it has vanished beside the others.
    sizes[sizes <= EPSILON * sizes.max(axis=-1, keepdims=True)] = np.inf
    q, r = np.linalg.qr(matrices / sizes)
    pivots = np.abs(np.linalg.diagonal(r))
    doubtful = pivots.min(axis=-1) <= 1e-4 * pivots.max(axis=-1)
    if doubtful.any():
        left, values, _ = np.linalg.svd(r[doubtful], full_matrices=False)
        is_kept = values > values[:, :1] * max(matrices.shape[-2:]) * EPSILON
        q[doubtful] = q[doubtful] @ (left * is_kept[:, None])
    return q


def angles_between_bases(a: np.ndarray, b: np.ndarray, count: int) -> np.ndarray:
    """`count` principal angles of two orthonormal bases, filled up with right angles.

    `a` may be what `padded_bases` gives, if it is no narrower than `b`. Cosines lose the small angles and sines the
    large ones, so each serves its own half (Knyazev and Argentati, 2002).
    """
    wide, narrow = (a, b) if a.shape[-1] >= b.shape[-1] else (b, a)
    overlap = wide.mT @ narrow
    sines = np.linalg.svd(narrow - wide @ overlap, compute_uv=False)[..., ::-1]
    angles = np.arcsin(np.minimum(sines, 1))
    large = angles > np.pi / 4
    if large.any():
        angles[large] = np.arccos(np.linalg.svd(overlap, compute_uv=False)[large])
    lost = np.full((*angles.shape[:-1], count - angles.shape[-1]), np.pi / 2)
    return np.concatenate([np.sort(angles), lost], axis=-1)


def principal_angles(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    """The principal angles between the column spaces of two matrices.

    The first is the smallest angle between a direction of one space and a direction of the other. Each further one
    is the smallest among the directions orthogonal to those already used. All are 0 if one space contains the other.

    Parameters
    ----------
    a : array-like of shape (d, p)
    b : array-like of shape (d, q)
        The columns of `a` and `b` span the two spaces. They need not be orthonormal.

    Returns
    -------
    ndarray of shape (min(p, q),)
        The angles in radians, ascending. A direction lost to rank deficiency counts as a right angle.

    Raises
    ------
    ValueError
        If the numbers of rows differ, or a matrix is empty or holds NaN or infinite values.

    Examples
    --------
    >>> import numpy as np
    >>> from lae.geometry import principal_angles
    >>> floor = [[1, 0], [0, 1], [0, 0]]
    >>> ramp = [[1, 0], [0, 1], [0, 1]]
    >>> np.degrees(principal_angles(floor, ramp)).round(6)
    array([ 0., 45.])
    """
    first, second = orthonormal_basis(a), orthonormal_basis(b)
    if len(first) != len(second):
        raise ValueError(f"both matrices need the same number of rows, got {len(first)} and {len(second)}")
    return angles_between_bases(first, second, min(np.shape(a)[1], np.shape(b)[1]))


def _log_cosine_product(angles: np.ndarray) -> float:
    """ln ∏ cos θ, without rounding small angles away."""
    small = angles < np.pi / 4
    if angles.max() >= np.pi / 2:
        return -np.inf
    return np.log1p(-(np.sin(angles[small]) ** 2)).sum() / 2 + np.log(np.cos(angles[~small])).sum()


def _binet_cauchy(angles: np.ndarray) -> float:
    return np.sqrt(abs(np.expm1(2 * _log_cosine_product(angles))))


DISTANCES: dict[str, Callable[[np.ndarray], float | np.floating]] = {
    "geodesic": np.linalg.norm,
    "chordal": lambda angles: np.linalg.norm(np.sin(angles)),
    "projection": lambda angles: np.sin(angles.max()),
    "asimov": np.max,
    "procrustes": lambda angles: 2 * np.linalg.norm(np.sin(angles / 2)),
    "fubini_study": lambda angles: np.arctan2(_binet_cauchy(angles), np.exp(_log_cosine_product(angles))),
    "binet_cauchy": _binet_cauchy,
    "martin": lambda angles: np.sqrt(abs(2 * _log_cosine_product(angles))),
}


def grassmann_distance(a: ArrayLike, b: ArrayLike, metric: str = "geodesic") -> float:
    """The distance between the column spaces of two matrices, as a function of their principal angles θ.

    Parameters
    ----------
    a : array-like of shape (d, p)
    b : array-like of shape (d, q)
        The columns of `a` and `b` span the two spaces. They need not be orthonormal.
    metric : str, default "geodesic"
        - "geodesic": √(∑ θ²)
        - "chordal": √(∑ sin² θ)
        - "projection": sin(max θ)
        - "asimov": max θ
        - "procrustes": 2 √(∑ sin²(θ / 2))
        - "fubini_study": arccos(∏ cos θ)
        - "binet_cauchy": √(1 − ∏ cos² θ)
        - "martin": √(−ln ∏ cos² θ), which is infinite if an angle is a right one

    Returns
    -------
    float
        The distance, with θ in radians. It is 0 if one space contains the other.

    Raises
    ------
    ValueError
        If `metric` is unknown, or `principal_angles` refuses the matrices.

    Examples
    --------
    >>> from lae.geometry import grassmann_distance
    >>> axis, diagonal = [[1], [0]], [[1], [1]]
    >>> round(grassmann_distance(axis, diagonal), 4)  # π / 4
    0.7854
    >>> round(grassmann_distance(axis, diagonal, "chordal"), 4)
    0.7071
    """
    distance = DISTANCES.get(metric.lower().replace("-", "_"))
    if distance is None:
        raise ValueError(f"metric={metric!r}: choose from {', '.join(DISTANCES)}")
    return float(distance(principal_angles(a, b)))
