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

VALIDATION = "split.validation_fraction"
VALIDATION_FRACTION = 0.2  # for choosing settings, unless the user sets it


@dataclass(frozen=True)
class Split:
    """An option of the `split` group."""

    method: Literal["stratified", "official", "random", "ordered", "all"]
    subset: bool = False  # start from the study's 10,000 rows
    test_fraction: Annotated[float, Field(gt=0, lt=1)] | None = None
    seed: Annotated[int, Field(ge=0, lt=2**32)] | None = None
    train_rows: Annotated[int, Field(ge=2)] | None = None  # keep only this many
    validation_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.0  # of those

    def __post_init__(self) -> None:
        if self.method in ("stratified", "random") and (self.seed is None or self.test_fraction is None):
            raise ValueError("a random split needs a seed and a test_fraction")
        if self.method == "ordered" and self.test_fraction is None:
            raise ValueError("an ordered split needs a test_fraction")

    def cut(self, source: Source) -> tuple[np.ndarray, np.ndarray]:
        """The positions of the training rows and of the test rows."""
        train, _, test = self.cut_in_three(source)
        return train, test

    def cut_in_three(self, source: Source) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The positions of the training, the validation and the test rows."""
        train, test = self._cut_off_test_rows(source)
        count = math.ceil(self.validation_fraction * len(train))
        if count and self.method in ("all", "official"):  # the rows may be sorted
            train = np.random.RandomState(0).permutation(train)
        if len(train) - count < 2:
            n = len(source.values)
            raise LaeError(f"the split leaves {len(train) - count} of {n} rows for training, and PCA needs at least 2")
        train, validation = np.split(train, [len(train) - count])
        return train, validation, test

    def _cut_off_test_rows(self, source: Source) -> tuple[np.ndarray, np.ndarray]:
        n = len(source.values)
        test_count = math.ceil((self.test_fraction or 0) * n)
        if self.method == "all":
            train, test = np.split(np.arange(n), [n])
        elif self.method == "ordered":
            train, test = np.split(np.arange(n), [n - test_count])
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
