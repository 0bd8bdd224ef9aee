"""Which rows train and which test.

The random splits give the rows of scikit-learn's `train_test_split`, in its order. They are written out
because importing it takes longer than a run, and so that a new release of it cannot move the study's rows.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from lae.data.source import Source
from lae.errors import LaeError


@dataclass(frozen=True)
class Split:
    """An option of the `split` group."""

    method: Literal["stratified", "official", "random", "all"]
    subset: bool = False  # start from the study's 10,000 rows
    test_fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] | None = None
    train_rows: Annotated[int, Field(ge=2)] | None = None  # keep only this many

    def __post_init__(self) -> None:
        if self.method in ("stratified", "random") and (self.seed is None or self.test_fraction is None):
            raise ValueError("a random split needs a seed and a test_fraction")

    def cut(self, source: Source) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the training rows and of the test rows."""
        n = len(source.values)
        test_count = math.ceil((self.test_fraction or 0) * n)
        if self.method == "all":
            train, test = np.split(np.arange(n), [n])
        elif self.method == "official":
            if not source.official_train_rows:
                raise LaeError("this dataset has no official split: use split=holdout")
            train, test = np.split(np.arange(n), [source.official_train_rows])
        elif self.method == "random":
            test, train = np.split(np.random.RandomState(self.seed).permutation(n), [test_count])
        elif source.labels is None:
            raise LaeError("a stratified split needs labels, and this dataset has none: use split=holdout")
        else:
            train, test = _stratified(source.labels, test_count, np.random.RandomState(self.seed))
        if len(train) < 2:
            raise LaeError(f"the split leaves {len(train)} of {n} rows for training, and PCA needs at least 2")
        if (self.train_rows or 0) > len(train):
            raise LaeError(f"split.train_rows={self.train_rows}: this split has only {len(train)} training rows")
        return train[: self.train_rows], test


def _stratified(labels: np.ndarray, test_count: int, rng: np.random.RandomState) -> tuple[np.ndarray, np.ndarray]:
    """Training and test positions in which each class has about its share of the whole."""
    classes, sizes = np.unique(labels, return_counts=True)
    train_counts = _apportion(sizes, len(labels) - test_count, rng)
    parts = [
        np.split(rng.permutation(np.flatnonzero(labels == label)), [count])
        for label, count in zip(classes, train_counts, strict=True)
    ]
    train, test = (rng.permutation(np.concatenate(side)) for side in zip(*parts, strict=True))
    return train, test


def _apportion(sizes: np.ndarray, total: int, rng: np.random.RandomState) -> np.ndarray:
    """Share `total` in proportion to `sizes`, by largest remainder, with ties drawn by lot."""
    exact = sizes / sizes.sum() * total
    shares = np.floor(exact).astype(int)
    remainders = exact - shares
    for remainder in np.unique(remainders)[::-1]:
        unassigned = total - shares.sum()
        if not unassigned:
            break
        tied = np.flatnonzero(remainders == remainder)
        shares[rng.choice(tied, min(len(tied), unassigned), replace=False)] += 1
    return shares
