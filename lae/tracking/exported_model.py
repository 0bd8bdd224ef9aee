"""The code of an exported autoencoder: `predict` preprocesses rows and gives their codes.

This file is copied into each export, and MLflow runs it when the model is loaded. So it must not import lae.
"""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.models import set_model
from mlflow.pyfunc.model import PythonModel, PythonModelContext

VALUES_AT_ONCE = 1 << 20


class Encoder(PythonModel):
    """It encodes with a matrix and a bias, or with a program from `torch.export` if the export holds one."""

    # MLflow would check the input of `predict` against its type hint, and warn of none. `_matrix` checks it instead.
    _skip_type_hint_validation = True

    def load_context(self, context: PythonModelContext) -> None:
        with np.load(context.artifacts["arrays"], allow_pickle=False) as archive:
            self.arrays = dict(archive)
        self.program = None
        if "program" in context.artifacts:
            import torch

            with Path(context.artifacts["program"]).open("rb") as file:
                self.program = torch.export.load(file).module()

    def predict(self, context, model_input, params=None):  # type: ignore[no-untyped-def]  # noqa: ANN001, ANN201
        """The codes (n, k) of n rows, which are in the units of the training data."""
        matrix = self._matrix(model_input)
        step = max(1, VALUES_AT_ONCE // matrix.shape[1])
        return np.concatenate([self._encode(matrix[start : start + step]) for start in range(0, len(matrix), step)])

    def _encode(self, rows: np.ndarray) -> np.ndarray:
        unit = self.arrays["unit"]
        scaled = np.subtract(rows, self.arrays["offset"], dtype=np.float64) / (self.arrays["scale"] * unit)
        if self.program is None:
            return (scaled @ self.arrays["encoder"].T + self.arrays["bias"]) * unit
        import torch

        with torch.no_grad():
            return self.program(torch.from_numpy(np.ascontiguousarray(scaled))).numpy() * unit

    def _matrix(self, rows: Any) -> np.ndarray:
        """The rows as finite numbers shaped (n, features), with the columns in the order of training."""
        matrix = np.atleast_2d(np.asarray(self._in_training_order(rows)))
        if matrix.dtype.kind not in "biuf":
            try:
                matrix = matrix.astype(np.float64)
            except (TypeError, ValueError) as error:
                raise ValueError(f"the rows must hold numbers: {error}") from error
        features = len(self.arrays["offset"])
        if not matrix.size or matrix[0].size != features:
            raise ValueError(f"the model was trained on {features:,} features, and the rows are shaped {matrix.shape}")
        image_shape = tuple(self.arrays["image_shape"].tolist())
        if image_shape and matrix.ndim > 2 and _squeezed(matrix.shape[1:]) != _squeezed(image_shape):
            raise ValueError(f"the model was trained on images shaped {image_shape}, and these are {matrix.shape[1:]}")
        matrix = matrix.reshape(len(matrix), features)
        if not np.isfinite(matrix).all():
            row = np.isfinite(matrix).all(axis=1).argmin()
            raise ValueError(f"row {row + 1} holds a missing or infinite value: fill it in, or remove the row")
        if self.arrays["full_scale"] == 255 and matrix.dtype.kind == "f" and 0 < matrix.max() <= 1:
            raise ValueError("the model was trained on pixels from 0 to 255, and these are at most 1: multiply by 255")
        return matrix

    def _in_training_order(self, rows: Any) -> Any:
        """Pick a table's features by name, if the training data had names. Anything else passes as it is."""
        if isinstance(rows, pd.Series):
            rows = rows.to_frame().T
        elif isinstance(rows, dict):  # as from a request to MLflow's server, like the records below
            rows = pd.DataFrame({name: np.atleast_1d(values) for name, values in rows.items()})
        elif isinstance(rows, list) and rows and isinstance(rows[0], dict):
            rows = pd.DataFrame(rows)
        names = self.arrays["feature_names"].tolist()
        if not (names and isinstance(rows, pd.DataFrame)):
            return rows
        columns = [str(column) for column in rows.columns]
        exact = {column: position for position, column in enumerate(columns)}
        return rows.iloc[:, [exact[name] if name in exact else _in_any_case(name, columns) for name in names]]


def _in_any_case(name: str, columns: list[str]) -> int:
    """The position of the one column that differs from `name` only in letter case and surrounding spaces."""
    spellings = [column.strip().casefold() for column in columns]
    wanted = name.strip().casefold()
    if spellings.count(wanted) != 1:
        raise ValueError(f"there is no column {name!r}, which the model was trained on")
    return spellings.index(wanted)


def _squeezed(shape: tuple[int, ...]) -> list[int]:
    return [size for size in shape if size > 1]


set_model(Encoder())
