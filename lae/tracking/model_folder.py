"""The folder of an MLflow model whose code is `exported_model.py`, so that nothing in it is pickled."""

import warnings
from collections.abc import Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

from lae.tracking.manners import quiet_and_quick  # isort: split

import mlflow.pyfunc
import numpy as np
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, Schema, TensorSpec
from mlflow.types.schema import AnyType

from lae.errors import LaeError, cause

CODE = Path(__file__).with_name("exported_model.py")


def signature(feature_names: Sequence[str], features: int, k: int) -> ModelSignature:
    """From a table with these columns, or from a matrix if the features have no names, to the codes."""
    inputs = Schema([TensorSpec(np.dtype(np.float64), (-1, features))])
    if feature_names:  # of any type, because MLflow would refuse a column of integers as doubles
        inputs = Schema([ColSpec(AnyType(), name) for name in feature_names])
    return ModelSignature(inputs, Schema([TensorSpec(np.dtype(np.float64), (-1, k))]))


def save(
    folder: Path, files: Mapping[str, Path], signature: ModelSignature, packages: Sequence[str], facts: dict[str, Any]
) -> None:
    """Save a model whose code reads `files` and needs `packages`. `facts` become its metadata."""
    # An index such as PyPI has no builds with a local label, as in 2.9.0+cpu.
    requirements = [f"{name}=={metadata.version(name).partition('+')[0]}" for name in ("mlflow", *packages)]
    try:
        # MLflow warns that it has no example, which would be the user's rows.
        with quiet_and_quick(), warnings.catch_warnings(action="ignore"):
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
