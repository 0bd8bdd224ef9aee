"""A dataset ready for training: split, scaled and measured, once for all the runs that use it."""

import hashlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import psutil

from lae.data.mnist import Mnist
from lae.data.rows import Preprocess, Rows, Scaling, mean_and_variance
from lae.data.source import Reader, Source, spans
from lae.data.splits import Split
from lae.errors import LaeError
from lae.pca import Pca, from_covariance, from_gram

MAX_SMALLER_SIDE = 16_384  # exact PCA takes time cubic in the smaller of rows and features


@dataclass(frozen=True)
class Moments:
    mean: np.ndarray
    covariance: np.ndarray  # about `mean`, divided by n


@dataclass(frozen=True, eq=False)
class Dataset:
    """Everything here is in the model's units: see `Scaling`."""

    train: Rows
    test: Rows
    mean: np.ndarray  # of the training rows
    moments: dict[str, Moments]  # of "train" and "test"; empty for wide data
    pca: Pca
    test_error_by_k: np.ndarray  # PCA's squared error for a test row, on average, at k = 0, 1, ...
    fingerprint: str
    notes: tuple[str, ...]

    @property
    def unit(self) -> float:
        return self.train.scaling.unit

    def per_feature(self, squared_error: float) -> float:
        """A row's squared error as it is reported: for one feature, in the data's units."""
        return max(float(squared_error), 0.0) * self.unit**2 / self.train.features

    def pca_losses(self, k: int) -> dict[str, float]:
        return {
            "pca/loss_train": self.per_feature(self.pca.eigenvalues[k:].sum()),
            "pca/loss_test": self.per_feature(self.test_error_by_k[k]),
        }

    @cached_property
    def uncentred_pca(self) -> Pca:
        """What a model without biases converges to when its input is not centred."""
        if not self.moments:
            return from_gram(self.train.column_blocks, self.pca.axes.shape[1])
        return from_covariance(self.moments["train"].covariance + np.outer(self.mean, self.mean))


def read(reader: Reader, subset: bool) -> Source:
    if not subset:
        return reader.read()
    if not isinstance(reader, Mnist):
        raise LaeError("split=subset10k is for mnist, fashion_mnist and kmnist: use split=holdout")
    return reader.read_subset()


def require_memory(needed: float, what: str, remedy: str) -> None:
    if needed > (available := psutil.virtual_memory().available):
        raise LaeError(
            f"{what} needs {needed / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB is free: {remedy}"
        )


def prepare(source: Source, split: Split, how: Preprocess, largest_k: int) -> Dataset:
    train_at, test_at = split.cut(source)
    n, d = len(train_at), source.values.shape[1]
    _require_room_for_pca(n, d, largest_k)
    mean, variance = mean_and_variance(source, train_at)
    scaling = Scaling.fit(how, mean, variance, source.full_scale)
    train, test = Rows(source, train_at, scaling), Rows(source, test_at, scaling)
    centred_train, centred_test = (replace(rows, scaling=replace(scaling, offset=mean)) for rows in (train, test))
    scaled_mean = scaling.apply(mean)

    if d > n:
        moments, reference = {}, from_gram(centred_train.column_blocks, largest_k)
        energy, along_axes = 0.0, np.zeros(reference.axes.shape[1])
        for block in centred_test.row_blocks():
            energy += float(np.vdot(block, block)) / len(test)
            along_axes += ((block @ reference.axes) ** 2).sum(axis=0) / len(test)
    else:
        centred = {"train": _moments(centred_train), "test": _moments(centred_test)}
        moments = {part: replace(own, mean=own.mean + scaled_mean) for part, own in centred.items()}
        reference = from_covariance(moments["train"].covariance)
        scatter = centred["test"].covariance + np.outer(centred["test"].mean, centred["test"].mean)
        energy, along_axes = np.trace(scatter), (reference.axes * (scatter @ reference.axes)).sum(axis=0)

    return Dataset(
        train,
        test,
        scaled_mean,
        moments,
        reference,
        test_error_by_k=energy - np.cumsum([0, *along_axes]),
        fingerprint=_fingerprint(source, train_at, test_at),
        notes=source.notes + (_blown_up_features(test) if how.standardize else _ruling_feature(source, variance)),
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
    total, products = np.zeros(rows.features), np.zeros((rows.features, rows.features))
    for block in replace(rows, positions=np.sort(rows.positions)).row_blocks():  # in file order, for the disk
        total += block.sum(axis=0)
        products += block.T @ block
    mean = total / len(rows)
    return Moments(mean, products / len(rows) - np.outer(mean, mean))


def _fingerprint(source: Source, train: np.ndarray, test: np.ndarray) -> str:
    described = source.values.shape, source.values.dtype.str, source.names, source.image_shape, source.full_scale
    digest = hashlib.sha256(repr((described, len(train))).encode())
    for span in spans(*source.values.shape):
        digest.update(np.ascontiguousarray(source.values[span]).data)
    for array in (train, test) if source.labels is None else (train, test, source.labels):
        digest.update(array.tobytes())
    return digest.hexdigest()[:16]


def _ruling_feature(source: Source, variance: np.ndarray) -> tuple[str, ...]:
    column = int(variance.argmax())
    if len(variance) < 3 or variance[column] < 100 * np.median(variance) or variance[column] < variance.sum() / 2:
        return ()
    return (
        f"Column {source.feature_name(column)!r} holds {variance[column] / variance.sum():.0%} of the variance. "
        "If that is only its unit, use preprocess=standardize; if it is an id, dataset.exclude.",
    )


def _blown_up_features(test: Rows) -> tuple[str, ...]:
    peaks = np.max([np.abs(block).max(axis=0) for block in test.row_blocks()], axis=0) * test.scaling.unit
    worst = np.argsort(-peaks, kind="stable")[: (peaks > 100).sum()]
    if not len(worst):
        return ()
    listed = ", ".join(f"{test.source.feature_name(column)} ({peaks[column]:,.0f})" for column in worst[:5])
    return (
        f"Standardized test values exceed 100, and so dominate loss/test, in {len(worst)} features that barely vary "
        f"in training: {listed}{', ...' * (len(worst) > 5)}",
    )
