"""The code of an exported autoencoder: `predict` preprocesses rows and gives their codes.

This file is copied into each export, and MLflow runs it when the model is loaded. So it must not import lae.
"""

from pathlib import Path
from typing import Any

import numpy as np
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
        """The rows as finite numbers. MLflow has already held them to the signature, and put the columns in order."""
        try:
            matrix = np.asarray(rows, np.float64)
        except (TypeError, ValueError) as error:
            raise ValueError(f"the rows must hold numbers: {error}") from error
        if "medians" in self.arrays:
            matrix = np.where(np.isfinite(matrix), matrix, self.arrays["medians"])
        finite = np.isfinite(matrix).all(axis=1)
        if not finite.all():
            raise ValueError(
                f"row {finite.argmin() + 1} holds a missing or infinite value: fill it in, or remove the row"
            )
        if self.arrays["full_scale"] == 255 and 0 < matrix.max() <= 1:
            raise ValueError("the model was trained on pixels from 0 to 255, and these are at most 1: multiply by 255")
        return matrix


set_model(Encoder())
