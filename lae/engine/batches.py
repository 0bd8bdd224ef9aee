"""A dataset as tensors: shuffled batches, or the whole of it, which for a linear model is its covariance."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from lae.data.dataset import Dataset
from lae.data.rows import Rows
from lae.data.source import IN_MEMORY_BYTES, spans


@dataclass(frozen=True)
class Covariance:
    """All that a linear model's loss needs to know of any number of rows."""

    mean: Tensor
    matrix: Tensor


Batch = Tensor | Covariance
Shares = Iterator[tuple[float, Batch]]  # pieces of a batch, each with its share of the rows


def shuffled(rows: int, seed: int, epoch: int) -> np.ndarray:
    """An epoch's order. It needs no state, so a resumed run sees the same batches."""
    return np.random.default_rng([seed, epoch]).permutation(rows)


class Tensors:
    def __init__(self, data: Dataset, dtype: str, device: str) -> None:
        self.data, self.dtype, self.device = data, dtype, device
        self._resident: dict[str, Tensor] = {}

    def rows(self, part: str, which: slice | np.ndarray, dtype: str) -> Tensor:
        rows: Rows = getattr(self.data, part)
        if dtype != self.dtype or len(rows) * rows.features * np.dtype(dtype).itemsize > IN_MEMORY_BYTES:
            return torch.from_numpy(rows.take(which, dtype)).to(self.device)
        if part not in self._resident:
            self._resident[part] = torch.from_numpy(rows.take(dtype=self.dtype)).to(self.device)
        held = self._resident[part]
        return (
            held[which] if isinstance(which, slice) else held.index_select(0, torch.from_numpy(which).to(held.device))
        )

    def minibatches(self, size: int, seed: int, epoch: int) -> Iterator[Tensor]:
        order = shuffled(len(self.data.train), seed, epoch)
        return (self.rows("train", order[start : start + size], self.dtype) for start in range(0, len(order), size))

    def whole(self, part: str, quadratic: bool) -> Shares:
        """All of a part. A `quadratic` loss gets it in float64, and as a covariance where the data has one."""
        if quadratic and self.data.moments:
            yield 1.0, self._covariances[part]
            return
        count = len(getattr(self.data, part))
        for span in spans(count, min(self.data.train.features, 1 << 15), 1 << 21):
            yield (span.stop - span.start) / count, self.rows(part, span, "float64" if quadratic else self.dtype)

    @cached_property
    def _covariances(self) -> dict[str, Covariance]:
        return {
            part: Covariance(*(torch.tensor(array, device=self.device) for array in (own.mean, own.covariance)))
            for part, own in self.data.moments.items()
        }
