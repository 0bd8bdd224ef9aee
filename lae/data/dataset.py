"""A dataset ready for training: split, scaled and measured, once for all the runs that use it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from lae.data import drift
from lae.data.rows import Preprocess, Rows, Scaling, Sizes, mean_and_variance
from lae.data.source import Source
from lae.data.splits import Split
from lae.errors import LaeError
from lae.memory import require_memory
from lae.pca import Pca, from_covariance, from_gram
from lae.text import as_number

PARTS = ("train", "validation", "test")
WIDEST_SPREAD = 1e11  # of the top k eigenvalues; past it, the k-th is lost in the error's rounding
MAX_SMALLER_SIDE = 16_384  # exact PCA takes time cubic in the smaller of rows and features


@dataclass(frozen=True)
class Moments:
    """The mean (d,) and the covariance (d, d) of some rows."""

    mean: np.ndarray
    covariance: np.ndarray  # about `mean`, divided by n

    @cached_property
    def varying(self) -> np.ndarray:
        """The features that are not constant, as an image's border is."""
        return np.flatnonzero(self.covariance.any(axis=0))

    @cached_property
    def of_varying(self) -> np.ndarray:
        """The covariance of those alone."""
        return self.covariance[np.ix_(self.varying, self.varying)]


@dataclass(frozen=True, eq=False)
class Dataset:
    """Training and test rows with their PCA. All of it is in the model's units: see `Scaling`."""

    train: Rows
    validation: Rows  # there may be none of these
    test: Rows  # or of these
    mean: np.ndarray  # of the training rows
    moments: dict[str, Moments]  # of each of the `parts`; empty for wide data
    pca: Pca
    test_error_by_k: np.ndarray  # PCA's squared error for a test row, on average, at k = 0, 1, ...
    held_out_axes: np.ndarray  # (d, up to the largest k), of the test rows' own PCA
    leak: float  # how alike neighbouring rows are, if the split has parted them: see `drift.likeness`
    notes: tuple[str, ...]  # how the rows were read and scaled
    warnings: tuple[str, ...]  # what in them could mislead

    @property
    def parts(self) -> tuple[str, ...]:
        """The names of the sets of rows that there are."""
        return tuple(part for part in PARTS if len(getattr(self, part)))

    @property
    def shown(self) -> Rows:
        """The rows for pictures: the test rows, if there are any."""
        return self.test if len(self.test) else self.train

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
        """Refuse a k that the data has no k directions for, or whose k-th is lost in rounding."""
        is_lost = k > self.pca.rank or self.pca.eigenvalues[0] > WIDEST_SPREAD * self.pca.eigenvalues[k - 1]
        if is_lost and k < len(self.train):
            self._require_like_sizes(k)
        if k > self.pca.rank:
            shape = f"{len(self.train):,} rows of {self.train.features:,} features"
            raise LaeError(f"k={k}: the training data ({shape}) has rank {self.pca.rank}, so k is 1 to {self.pca.rank}")

    def _require_like_sizes(self, k: int) -> None:
        _, variance = mean_and_variance(self.train.source, self.train.positions)
        deviations = np.sqrt(variance) / self.train.scaling.scale
        if k > np.count_nonzero(deviations):
            return
        largest, kth = np.argsort(-deviations)[[0, k - 1]]
        ratio = deviations[largest] / deviations[kth]
        if ratio > 1e4:
            name = self.train.source.feature_name
            raise LaeError(
                f"k={k}: column {name(largest)!r} varies {ratio:.2g} times as much as column {name(kth)!r}, which "
                "rounding then hides. Use preprocess=standardize, or leave that column out with dataset.exclude"
            )

    @property
    def nbytes(self) -> int:
        """Roughly the memory that it takes beyond its source."""
        covariances = [moments.covariance for moments in self.moments.values()]
        arrays = self.pca.axes, self.held_out_axes, self.train.positions, self.test.positions, *covariances
        return sum(array.nbytes for array in (*arrays, self.pca.mixes) if array is not None)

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
    if isinstance(split, Split):
        train_positions, validation_positions, test_positions = split.cut_in_three(source)
    else:  # a user's own
        train_positions, test_positions = split.cut(source)
        validation_positions = train_positions[:0]
    n = len(train_positions)
    d = source.values.shape[1]
    _require_room_for_pca(n, d, largest_k)
    mean, variance = mean_and_variance(source, train_positions)
    scaling = Scaling.fit(how, mean, variance, source.full_scale, sizes)
    scaled_mean = scaling.apply(mean)
    train = Rows(source, train_positions, scaling)
    validation = Rows(source, validation_positions, scaling)
    test = Rows(source, test_positions, scaling)
    centring = replace(scaling, offset=mean)
    centred = {
        part: replace(rows, scaling=centring) for part, rows in zip(PARTS, (train, validation, test), strict=True)
    }

    about_mean = {part: _moments(rows) for part, rows in centred.items() if len(rows) and d <= n}
    moments = {part: replace(found, mean=found.mean + scaled_mean) for part, found in about_mean.items()}
    if moments:
        reference = from_covariance(moments["train"].covariance)
    else:
        reference = from_gram(centred["train"].column_blocks, largest_k)

    warnings = _note_on_huge_test_values(test) if how.standardize else _note_on_dominant_feature(source, variance)
    leak = drift.likeness(source) if getattr(split, "method", "") in ("random", "stratified") else 0.0
    if leak > drift.TOO_ALIKE:
        warnings += (drift.NOTE,)
    return Dataset(
        train,
        validation,
        test,
        scaled_mean,
        moments,
        reference,
        test_error_by_k=_errors_by_k(centred["test"], about_mean.get("test"), reference.axes),
        held_out_axes=_own_axes(test, moments.get("test"), largest_k),
        leak=leak,
        notes=source.notes + _note_on_divisor(scaling),
        warnings=warnings,
    )


def _errors_by_k(centred: Rows, moments: Moments | None, axes: np.ndarray) -> np.ndarray:
    """The rows' mean squared distance from the span of the first 0, 1, ... axes."""
    if moments:
        scatter = moments.covariance + np.outer(moments.mean, moments.mean)
        squared_length = np.trace(scatter)
        along_axes = (axes * (scatter @ axes)).sum(axis=0)
    else:
        squared_length = 0.0
        along_axes = np.zeros(axes.shape[1])
        for block in centred.row_blocks():
            squared_length += float(np.vdot(block, block)) / len(centred)
            along_axes += ((block @ axes) ** 2).sum(axis=0) / len(centred)
    return squared_length - np.cumsum([0, *along_axes])


def _own_axes(rows: Rows, moments: Moments | None, count: int) -> np.ndarray:
    """The first `count` axes of these rows' own PCA, or as many as they have."""
    if len(rows) < 2:
        return np.empty((rows.features, 0))
    if moments and rows.features <= len(rows):
        return from_covariance(moments.covariance).axes[:, :count].copy()
    rows = rows.sample(MAX_SMALLER_SIDE // 4)  # a Gram matrix of more would cost more than the training rows' PCA
    mean, _ = mean_and_variance(rows.source, rows.positions)
    return from_gram(replace(rows, scaling=replace(rows.scaling, offset=mean)).column_blocks, count).axes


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
    if not len(test):
        return ()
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
