"""A dataset ready for training: split, scaled and measured, once for all the runs that use it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lae.data.rows import Preprocess, Rows, Scaling, Sizes, mean_and_variance
from lae.data.source import Source
from lae.data.splits import Split
from lae.errors import LaeError
from lae.memory import require_memory
from lae.pca import Pca, from_covariance, from_gram
from lae.text import as_number

MAX_SMALLER_SIDE = 16_384  # exact PCA takes time cubic in the smaller of rows and features


@dataclass(frozen=True)
class Moments:
    """The mean (d,) and the covariance (d, d) of some rows."""

    mean: np.ndarray
    covariance: np.ndarray  # about `mean`, divided by n


@dataclass(frozen=True, eq=False)
class Dataset:
    """Training and test rows with their PCA. All of it is in the model's units: see `Scaling`."""

    train: Rows
    test: Rows
    mean: np.ndarray  # of the training rows
    moments: dict[str, Moments]  # of "train" and "test"; empty for wide data
    pca: Pca
    test_error_by_k: np.ndarray  # PCA's squared error for a test row, on average, at k = 0, 1, ...
    notes: tuple[str, ...]

    @property
    def unit(self) -> float:
        return self.train.scaling.unit

    def per_feature(self, squared_error: float) -> float:
        """A row's squared error as it is reported: for one feature, in the data's units."""
        return max(float(squared_error), 0.0) * self.unit**2 / self.train.features

    def pca_error(self, part: str, k: int) -> float:
        """PCA's mean squared error per feature on the "train" or the "test" rows, in the data's units."""
        return self.per_feature(self.pca.eigenvalues[k:].sum() if part == "train" else self.test_error_by_k[k])

    def require_rank(self, k: int) -> None:
        if k > self.pca.rank:
            shape = f"{len(self.train):,} rows of {self.train.features:,} features"
            raise LaeError(f"k={k}: the training data ({shape}) has rank {self.pca.rank}, so k is 1 to {self.pca.rank}")

    @property
    def nbytes(self) -> int:
        """Roughly the memory that it takes beyond its source."""
        covariances = [moments.covariance for moments in self.moments.values()]
        return sum(array.nbytes for array in (self.pca.axes, self.train.positions, self.test.positions, *covariances))

    @cached_property
    def longest_row(self) -> float:
        """The largest squared length of a training row."""
        return max(float(np.einsum("ij,ij->i", block, block).max()) for block in self.train.row_blocks())

    @cached_property
    def uncentred_pca(self) -> Pca:
        """PCA about the origin, which a model without biases converges to when its input is not centred."""
        if not self.moments:
            return from_gram(self.train.column_blocks, self.pca.axes.shape[1])
        return from_covariance(self.moments["train"].covariance + np.outer(self.mean, self.mean))


def prepare(source: Source, split: Split, how: Preprocess, sizes: Sizes, largest_k: int) -> Dataset:
    """Split the rows, fit the preprocessing and PCA on the training rows, and measure PCA on the test rows."""
    train_positions, test_positions = split.cut(source)
    n = len(train_positions)
    d = source.values.shape[1]
    _require_room_for_pca(n, d, largest_k)
    mean, variance = mean_and_variance(source, train_positions)
    scaling = Scaling.fit(how, mean, variance, source.full_scale, sizes)
    scaled_mean = scaling.apply(mean)
    train = Rows(source, train_positions, scaling)
    test = Rows(source, test_positions, scaling)
    centring = replace(scaling, offset=mean)
    centred_train = replace(train, scaling=centring)
    centred_test = replace(test, scaling=centring)

    # `energy` is a centred test row's mean squared length, and `along_axes` the part of it along each principal axis.
    if d > n:
        moments = {}
        reference = from_gram(centred_train.column_blocks, largest_k)
        energy = 0.0
        along_axes = np.zeros(reference.axes.shape[1])
        for block in centred_test.row_blocks():
            energy += float(np.vdot(block, block)) / len(test)
            along_axes += ((block @ reference.axes) ** 2).sum(axis=0) / len(test)
    else:
        centred = {"train": _moments(centred_train), "test": _moments(centred_test)}
        moments = {part: replace(centred[part], mean=centred[part].mean + scaled_mean) for part in centred}
        reference = from_covariance(moments["train"].covariance)
        scatter = centred["test"].covariance + np.outer(centred["test"].mean, centred["test"].mean)
        energy = np.trace(scatter)
        along_axes = (reference.axes * (scatter @ reference.axes)).sum(axis=0)

    oddities = _note_on_huge_test_values(test) if how.standardize else _note_on_dominant_feature(source, variance)
    return Dataset(
        train,
        test,
        scaled_mean,
        moments,
        reference,
        test_error_by_k=energy - np.cumsum([0, *along_axes]),
        notes=source.notes + oddities + _note_on_divisor(scaling),
    )


def _require_room_for_pca(n: int, d: int, largest_k: int) -> None:
    side = min(n, d)
    what = f"PCA of {n:,} rows by {d:,} features"
    needed = 8 * (7 * side**2 + 5 * d * min(side, largest_k))
    remedy = "use fewer features, or fewer rows with split.train_rows"
    if side > MAX_SMALLER_SIDE:
        raise LaeError(
            f"{what} needs {needed / 1e9:,.0f} GB. One of the two must be at most {MAX_SMALLER_SIDE:,}: {remedy}"
        )
    require_memory(needed, what, remedy)


def _moments(rows: Rows) -> Moments:
    total = np.zeros(rows.features)
    products = np.zeros((rows.features, rows.features))
    for block in replace(rows, positions=np.sort(rows.positions)).row_blocks():  # in file order, for the disk
        total += block.sum(axis=0)
        products += block.T @ block
    mean = total / len(rows)
    return Moments(mean, products / len(rows) - np.outer(mean, mean))


def _note_on_divisor(scaling: Scaling) -> tuple[str, ...]:
    if scaling.unit == 1:
        return ()
    return (
        f"For training, the rows are divided by {as_number(scaling.unit)} (preprocess.divisor), and results are "
        "multiplied back. preprocess.rescale=false keeps their size.",
    )


def _note_on_dominant_feature(source: Source, variance: np.ndarray) -> tuple[str, ...]:
    column = int(variance.argmax())
    if len(variance) < 3 or variance[column] < 100 * np.median(variance) or variance[column] < variance.sum() / 2:
        return ()
    return (
        f"Column {source.feature_name(column)!r} holds {variance[column] / variance.sum():.0%} of the variance. "
        "If that is only its unit, use preprocess=standardize; if it is an id, dataset.exclude.",
    )


def _note_on_huge_test_values(test: Rows) -> tuple[str, ...]:
    peaks = np.max([np.abs(block).max(axis=0) for block in test.row_blocks()], axis=0) * test.scaling.unit
    worst = np.argsort(-peaks, kind="stable")[: (peaks > 100).sum()]
    if not len(worst):
        return ()
    listed = ", ".join(f"{test.source.feature_name(column)} ({peaks[column]:,.0f})" for column in worst[:5])
    if len(worst) > 5:
        listed += ", ..."
    return (
        f"Standardized test values exceed 100, and so dominate loss/test, in {len(worst)} features that barely vary "
        f"in training: {listed}",
    )
