"""The rows that a trained run takes: those that are like its training data."""

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from lae.data.columns import Trained, finder
from lae.data.files import File
from lae.data.rows import Scaling
from lae.data.source import Reading, Source
from lae.errors import LaeError


@dataclass(frozen=True)
class Intake:
    """It goes by the run's stored `dataset` settings, and by the `arrays` of its model."""

    dataset: dict[str, Any]
    arrays: dict[str, np.ndarray]

    @property
    def file_settings(self) -> dict[str, Any]:
        """Empty if the run was not trained on a file."""
        return self.dataset if self.dataset["_target_"] == File.TARGET else {}

    @property
    def scaling(self) -> Scaling:
        return Scaling(self.arrays["offset"], self.arrays["scale"], float(self.arrays["unit"]))

    @cached_property
    def trained(self) -> Trained:
        """What a reader needs to read a new file as the training file was read."""
        settings = self.file_settings
        stored = {key: settings.get(key) for key in ("header", "decimal", "label")}  # all that 0.1.0 kept
        if "reading" in self.arrays:
            stored = json.loads(self.arrays["reading"].item())
        fields: dict[str, Any] = {key: tuple(it) if isinstance(it, list) else it for key, it in stored.items()}
        return Trained(
            tuple(self.arrays["feature_names"].tolist()),
            len(self.arrays["offset"]),
            Reading(**fields),
            exclude=tuple(settings.get("exclude", ())),
            keep=tuple(settings.get("keep", ())),
            sheet=settings.get("sheet"),
            array=settings.get("array"),
        )

    def matrix(self, rows: Any) -> np.ndarray:
        """The rows as finite numbers shaped (n, features), with the columns in the order of training."""
        names = self.trained.names
        features = self.trained.count
        matrix = _numbers(rows, names)
        if not matrix.size or matrix[0].size != features:
            raise LaeError(f"the run was trained on {features:,} features, and the rows are shaped {matrix.shape}")
        if matrix.ndim > 2:
            self._require_image_shape(matrix.shape[1:])
        if matrix.dtype == np.uint8 and (matrix.ndim > 2 or self._image_shape):
            self._require_other_than_fractions(matrix)
        matrix = matrix.reshape(len(matrix), -1)
        if "medians" in self.arrays and not np.isfinite(matrix).all():
            matrix = np.where(np.isfinite(matrix), matrix, self.arrays["medians"])
        Source(matrix, names=names).require_finite()
        if self.arrays["full_scale"] == 255 and matrix.dtype.kind == "f" and 0 < matrix.max() <= 1:
            raise LaeError("the run was trained on pixels from 0 to 255, and these are at most 1: multiply them by 255")
        return matrix

    def require_like(self, source: Source) -> None:
        """Refuse images of another shape or scale than the training data. A source's rows no longer show those."""
        self._require_image_shape(source.image_shape or source.reading.row_shape)
        if source.full_scale == 255:
            self._require_other_than_fractions(source.values)

    @property
    def _image_shape(self) -> tuple[int, ...]:
        """The shape of a training image, even if its channels came first."""
        return tuple(self.arrays["image_shape"].tolist()) or self.trained.reading.row_shape

    def _require_image_shape(self, shape: tuple[int, ...]) -> None:
        trained = self._image_shape
        if trained and shape and [size for size in trained if size > 1] != [size for size in shape if size > 1]:
            raise LaeError(f"the run was trained on images shaped {trained}, and these are {shape}")

    def _require_other_than_fractions(self, pixels: np.ndarray) -> None:
        """Refuse 8-bit pixels if the training data was on a scale of about 1."""
        training_mean = self.scaling.undo(self.arrays["pca/mean"])
        if self.arrays["full_scale"] == 1 and np.abs(training_mean).max() <= 1 + 1e-9 and pixels.max() > 1:
            raise LaeError(
                "the run was trained on values of about 0 to 1, and these are pixels from 0 to 255: "
                "scale them as the training data was, such as by 1/255, and give them as an array"
            )


def _numbers(rows: Any, names: tuple[str, ...]) -> np.ndarray:
    """An array of at least two axes. Of a DataFrame, it has the columns with these `names`, if there are any."""
    if isinstance(rows, pd.Series):
        rows = rows.to_frame().T
    if isinstance(rows, pd.DataFrame) and names:
        find = finder([str(column) for column in rows.columns])
        rows = rows.iloc[:, [find(name) for name in names]]
    if isinstance(rows, pd.DataFrame) and rows.isna().any(axis=None):
        rows = rows.to_numpy(object, na_value=np.nan)  # pandas' NA cannot become a float
    try:
        array = np.atleast_2d(np.asarray(rows))
        return array if array.dtype.kind in "biuf" else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise LaeError(f"the rows must hold numbers: {error}") from error
