"""Preprocessing, and preprocessed rows that are computed on demand from the source."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from lae.data.source import Source, spans
from lae.errors import LaeError


@dataclass(frozen=True)
class Preprocess:
    """An option of the `preprocess` group."""

    center: bool
    standardize: bool
    rescale: bool = True  # whether data far from size 1 may be divided by a power of two


Sizes = tuple[float, float]  # the lowest and the highest root mean square at which data is left as it is


@dataclass(frozen=True)
class Scaling:
    """Fitted preprocessing: a model sees (x − offset) / scale / unit.

    Optimizers' settings suit values near 1, so data of a far other size is divided by `unit`, a power of two,
    which loses nothing. Every reported loss, eigenvalue and code is multiplied back.
    """

    offset: np.ndarray
    scale: np.ndarray
    unit: float = 1.0

    def apply(self, values: np.ndarray, columns: slice = slice(None)) -> np.ndarray:
        scaled = np.subtract(values, self.offset[columns], dtype=np.float64)
        scaled /= self.scale[columns] * self.unit
        return scaled

    def undo(self, scaled: np.ndarray) -> np.ndarray:
        return scaled * (self.scale * self.unit) + self.offset

    @classmethod
    def fit(cls, how: Preprocess, mean: np.ndarray, variance: np.ndarray, full_scale: float, sizes: Sizes) -> Self:
        """Fit it to the training rows' mean and variance. `unit` stays 1 if their size lies within `sizes`."""
        offset = mean if how.center else 0.0 * mean
        scale = np.where(how.standardize & (variance > 0), np.sqrt(variance), full_scale)
        size = np.sqrt(np.mean((variance + (mean - offset) ** 2) / scale**2))
        if not variance.any() or not 1e-100 < size < 1e100:
            raise LaeError("the training rows do not vary, or their size lies outside 1e-100 to 1e100")
        lowest, highest = sizes
        unit = 1.0 if lowest <= size <= highest else 2.0 ** round(np.log2(size))
        return cls(offset, scale, unit)


def mean_and_variance(source: Source, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the variance of each feature over the rows at `positions`.

    They are summed as differences from the first row, so that a large offset costs no digits.
    """
    origin = source.values[positions[0]].astype(np.float64)
    total = np.zeros_like(origin)
    squares = np.zeros_like(origin)
    ordered = np.sort(positions)
    for span in spans(len(positions), len(origin), 1 << 16):
        differences = source.values[ordered[span]] - origin
        total += differences.sum(axis=0)
        squares += np.einsum("ij,ij->j", differences, differences)
    shift = total / len(positions)
    return origin + shift, np.maximum(squares / len(positions) - shift**2, 0)


@dataclass(frozen=True)
class Rows:
    """The rows of a source at `positions`, such as the training rows, preprocessed when they are asked for."""

    source: Source
    positions: np.ndarray
    scaling: Scaling

    def __len__(self) -> int:
        return len(self.positions)

    @property
    def features(self) -> int:
        return self.source.values.shape[1]

    @property
    def labels(self) -> np.ndarray | None:
        return None if self.source.labels is None else self.source.labels[self.positions]

    def take(self, which: slice | np.ndarray = slice(None), dtype: DTypeLike = np.float64) -> np.ndarray:
        """Some of the rows, preprocessed in float64 and only then rounded to `dtype`."""
        positions = self.positions[which]
        rows = np.empty((len(positions), self.features), dtype)
        for span in spans(*rows.shape, 1 << 16):  # small enough to stay in the processor's cache
            rows[span] = self.scaling.apply(self.source.values[positions[span]])
        return rows

    def sample(self, most: int) -> Self:
        """Up to `most` of the rows, evenly spaced."""
        chosen = np.linspace(0, len(self) - 1, min(most, len(self))).round().astype(int)
        return replace(self, positions=self.positions[chosen])

    def row_blocks(self) -> Iterator[np.ndarray]:
        return map(self.take, spans(len(self), self.features, 1 << 22))

    def column_blocks(self) -> Iterator[np.ndarray]:
        for span in spans(self.features, len(self), 1 << 22):
            yield self.scaling.apply(self.source.values[self.positions, span], span)
