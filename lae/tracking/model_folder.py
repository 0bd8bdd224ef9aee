"""The folder of an MLflow model whose code is `exported_model.py`, so that nothing in it is pickled."""

import os
import warnings
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import numpy as np
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

from lae.errors import LaeError, cause

CODE = Path(__file__).with_name("exported_model.py")


def save(folder: Path, files: Mapping[str, Path], k: int, packages: Sequence[str], facts: dict[str, Any]) -> None:
    """Save a model that gives `k` codes. Its code reads `files` and needs `packages`; `facts` become its metadata."""
    # The signature leaves the input open, because MLflow enforces an input schema before the model sees the rows,
    # and each kind refuses or spoils ordinary ones. A tensor takes one dtype alone, and a table's columns by position.
    # Named columns refuse arrays, and int64 if they are doubles. Unnamed columns cut off any that are too many.
    signature = ModelSignature(outputs=Schema([TensorSpec(np.dtype(np.float64), (-1, k))]))
    # An index such as PyPI has no builds with a local label, as in 2.9.0+cpu.
    requirements = [f"{name}=={metadata.version(name).partition('+')[0]}" for name in ("mlflow", *packages)]
    os.environ["MLFLOW_UV_AUTO_DETECT"] = "false"  # or the working folder's project would go into the model
    try:
        with warnings.catch_warnings(action="ignore"):  # MLflow asks for an example, which would be the user's rows
            mlflow.pyfunc.save_model(
                str(folder),
                python_model=str(CODE),
                artifacts={name: path.as_uri() for name, path in files.items()},
                signature=signature,
                pip_requirements=requirements,
                metadata=facts,
            )
    except MlflowException as error:
        raise LaeError(f"MLflow cannot save the model: {cause(error)}") from error
