"""A dataset as tensors: shuffled batches, or the whole of it, which for a linear model is its covariance."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from lae.data.dataset import Dataset, Moments
from lae.data.rows import Rows
from lae.data.source import IN_MEMORY_BYTES, spans

MOST_SHOWN = 20_000


@dataclass(frozen=True)
class Covariance:
    """All that a linear model's loss needs to know of any number of rows."""

    mean: Tensor
    varying: Tensor  # the features that are not constant
    matrix: Tensor  # of those alone. A diagonal one is a vector

    @property
    def trace(self) -> Tensor:
        return self.matrix.sum() if self.matrix.ndim == 1 else self.matrix.trace()

    def times(self, vectors: Tensor) -> Tensor:
        """`vectors` (m, varying) times the matrix."""
        return vectors * self.matrix if self.matrix.ndim == 1 else vectors @ self.matrix

    @classmethod
    def of(cls, moments: Moments, device: str) -> Self:
        arrays = moments.mean, moments.varying, moments.of_varying
        return cls(*(torch.as_tensor(array, device=device) for array in arrays))


Batch = Tensor | Covariance
Shares = Iterable[tuple[float, Batch]]  # pieces of a batch, each with its share of the rows


def shuffled(rows: int, seed: int, epoch: int) -> np.ndarray:
    """An epoch's order. It needs no state, so a resumed run sees the same batches."""
    return np.random.default_rng([seed, epoch]).permutation(rows)


class Tensors:
    """One dataset in one dtype on one device. Its parts are "train" and "test"."""

    def __init__(self, data: Dataset, dtype: str, device: str) -> None:
        self.data = data
        self.dtype = dtype
        self.device = device
        self._resident: dict[str, Tensor] = {}

    def held(self, part: str) -> Tensor | None:
        """All of a part's rows on the device, unless they are so many that they must stream."""
        rows: Rows = getattr(self.data, part)
        if part not in self._resident and len(rows) * rows.features * np.dtype(self.dtype).itemsize <= IN_MEMORY_BYTES:
            self._resident[part] = self._take(part, slice(None), self.dtype)
        return self._resident.get(part)

    def _take(self, part: str, which: slice | np.ndarray, dtype: str) -> Tensor:
        return torch.from_numpy(getattr(self.data, part).take(which, dtype)).to(self.device)

    def minibatches(self, size: int, seed: int, epoch: int) -> Iterator[Tensor]:
        """An epoch's batches of training rows. The last may be smaller."""
        order = torch.from_numpy(shuffled(len(self.data.train), seed, epoch))
        held = self.held("train")
        if held is None:
            return (self._take("train", which.numpy(), self.dtype) for which in order.split(size))
        return (held.index_select(0, which) for which in order.to(self.device).split(size))

    @cached_property
    def shown(self) -> Tensor:
        """The rows for a user's metrics: the test rows, or with none the training rows. Of many, an even sample."""
        rows = self.data.shown
        most = min(MOST_SHOWN, max(1, IN_MEMORY_BYTES // (8 * rows.features)))
        return torch.from_numpy(rows.sample(most).take(dtype=self.dtype)).to(self.device)

    def full_batch(self) -> Tensor:
        """A copy of all the training rows in one piece, for code whose loss may be no mean over rows."""
        held = self.held("train")
        return self._take("train", slice(None), self.dtype) if held is None else held.clone()

    @cached_property
    def stand_ins(self) -> Tensor:
        """As few rows as can have the training rows' mean and covariance, and so a linear model's gradient on them."""
        pca = self.data.pca
        count = pca.rank + 1
        spread = (pca.axes * np.sqrt(count * pca.eigenvalues)).T
        # A reflection with one more row, which keeps their scatter and makes their sum 0.
        total = spread.sum(axis=0)
        last = -total / np.sqrt(count)
        rows = np.vstack([spread - (total + last) / pca.rank, last]) + self.data.mean
        return torch.from_numpy(rows.astype(self.dtype, order="C")).to(self.device)

    def whole(self, part: str, quadratic: bool) -> Shares:
        """All of a part. A `quadratic` loss gets it in float64, and as a covariance where the data has one."""
        if quadratic and self.data.moments:
            yield 1.0, self._covariances[part]
            return
        count = len(getattr(self.data, part))
        dtype = "float64" if quadratic else self.dtype
        held = self.held(part) if dtype == self.dtype else None
        for span in spans(count, min(self.data.train.features, 1 << 15), 1 << 21):
            yield (span.stop - span.start) / count, self._take(part, span, dtype) if held is None else held[span]

    @cached_property
    def _covariances(self) -> dict[str, Covariance]:
        return {part: Covariance.of(moments, self.device) for part, moments in self.data.moments.items()}
