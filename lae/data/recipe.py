"""A dataset before it is prepared. It is small, so a sweep can hold one for each of a thousand splits."""

import functools
import hashlib
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lae.data.dataset import PARTS, Dataset, prepare
from lae.data.mnist import Mnist
from lae.data.rows import Preprocess, Sizes
from lae.data.source import Reader, Source, spans
from lae.data.splits import Split
from lae.errors import LaeError


@dataclass(frozen=True, eq=False)
class Recipe:
    """All that it takes to prepare a dataset, and what planning needs to know of it."""

    source: Source
    split: Split | None  # None once `prepared`
    preprocess: Preprocess
    sizes: Sizes
    largest_k: int
    train_rows: int
    fingerprint: str  # of the rows, the labels and the split
    prepared: Dataset | None = None  # kept where there is room, so that no worker has to prepare it again

    @classmethod
    def of(cls, source: Source, split: Split, preprocess: Preprocess, sizes: Sizes, largest_k: int) -> Self:
        train, test = split.cut(source)
        digest = _digest_of_rows(source, len(train)).copy()
        digest.update(train.tobytes())
        digest.update(test.tobytes())
        if source.labels is not None:
            digest.update(source.labels.tobytes())
        return cls(source, split, preprocess, sizes, largest_k, len(train), digest.hexdigest()[:16])

    @property
    def features(self) -> int:
        return self.source.values.shape[1]

    def dataset(self) -> Dataset:
        """The kept dataset, or else a new one."""
        if self.prepared:
            return self.prepared
        assert self.split
        return prepare(self.source, self.split, self.preprocess, self.sizes, self.largest_k)

    def keeping(self, data: Dataset) -> Self:
        """A copy that holds its dataset. The split is dropped: a worker would import a user's from the disk."""
        return replace(self, prepared=data, split=None)

    def in_memory(self) -> Self:
        """A copy that holds the rows themselves, for a machine that cannot open this one's mapped file."""
        source = replace(self.source, storage=self.source.values)
        data = self.prepared
        if data is not None:
            parts = {part: replace(getattr(data, part), source=source) for part in PARTS}
            data = replace(data, **parts)
        return replace(self, source=source, prepared=data)


def read(reader: Reader, subset: bool) -> Source:
    """All of a reader's rows, or the study's `subset` of them."""
    if not subset:
        return reader.read()
    if not isinstance(reader, Mnist):
        raise LaeError("split=subset10k is for mnist, fashion_mnist and kmnist: use split=holdout")
    return reader.read_subset()


@functools.lru_cache(maxsize=1)
def _digest_of_rows(source: Source, train_rows: int) -> hashlib._Hash:
    described = source.values.shape, source.values.dtype.str, source.names, source.image_shape, source.full_scale
    digest = hashlib.sha256(repr((described, train_rows)).encode())
    if source.made_from:
        digest.update(source.made_from.encode())
        return digest
    for span in spans(*source.values.shape):
        digest.update(np.ascontiguousarray(source.values[span]).data)
    return digest
