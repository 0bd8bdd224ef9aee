"""A finished run, loaded from the store and applied to new rows."""

import json
import pkgutil
import re
import zipfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
import yaml
from numpy.typing import ArrayLike

from lae.checkpoint import Arrays, from_npz, section
from lae.config import FALSE_ALARM
from lae.config import options as o
from lae.config.parse import arguments_of, built_in_targets, parse_option
from lae.data.columns import finder
from lae.data.rows import Scaling
from lae.data.source import Source, spans
from lae.engine import models
from lae.engine.codec import Codec, precision, rebuild, signature
from lae.errors import LaeError, cause
from lae.tracking import names
from lae.tracking.damage import inspected
from lae.tracking.location import Location
from lae.tracking.store import Store

SCORES = ["error", "t2"]
PREPROCESSING = ("offset", "scale", "unit", "full_scale", "image_shape", "feature_names")


def load_run(run_id: str, store: str | None = None, *, trust: bool = False, pca: bool = False) -> "TrainedRun":
    """Load a finished run.

    `store` defaults to MLFLOW_TRACKING_URI, else mlflow.db in the working folder. The store names the model's code,
    so nothing but a `torch.nn.Module` class is built from it, unless you `trust` it to name a function too.
    With `pca`, the result is the run's `.pca`, and the model's code is not even imported.
    """
    if not re.fullmatch(r"[0-9a-f]{32}", run_id):
        raise LaeError(f"{run_id!r} is not a run id: those have 32 characters, and stand in the UI and in runs.csv")
    opened = Store(Location.of(store))
    run = opened.get(run_id)
    kind = run.tags.get(names.KIND, "run of another program")
    if kind != "run":
        raise LaeError(f"{run_id} is a {kind}, not a training run: the ids of those stand in the UI and in runs.csv")
    if run.outcome != "finished":
        raise LaeError(f"run {run_id} has no model: its status is {run.outcome}")
    try:
        config = yaml.safe_load(opened.read(run, names.CONFIG))
        arrays = from_npz(opened.read(run, names.MODEL))
        if not isinstance(config, dict) or "preprocess" not in config:  # the last group
            raise ValueError("its config.yaml is cut short")
    except (LaeError, zipfile.BadZipFile, yaml.YAMLError, EOFError, ValueError) as error:
        fault = inspected(opened, run).damage or cause(error)
        raise LaeError(f"run {run_id} cannot be loaded: {fault}. Repeat its sweep to train it again") from error
    return TrainedRun.pca_of(config, arrays) if pca else TrainedRun.from_stored(config, arrays, trust)


def _architecture(config: dict[str, Any], trust: bool) -> o.Architecture:
    """Parse the stored architecture. Without `trust`, a user's target must be a `torch.nn.Module` class."""
    target = config["_target_"]
    if target in built_in_targets("architecture"):
        return parse_option("architecture", config)
    refusal = LaeError(
        f"this run's model is made by calling {target}, which is no torch.nn.Module class. "
        "If you trust the store, allow that with --trust, or with trust=True in load_run"
    )
    if "__main__" in target and not trust:  # to import a program's main module is to run it
        raise refusal
    try:
        factory = pkgutil.resolve_name(target)
    except Exception as error:  # importing runs the user's code
        raise LaeError(f"this run's model, {target}, cannot be imported: {cause(error)}") from error
    if not (trust or (isinstance(factory, type) and issubclass(factory, torch.nn.Module))):
        raise refusal
    return o.Custom(target, json.dumps(arguments_of(config)))


@dataclass(frozen=True, repr=False)
class TrainedRun:
    """Rows go in and come out in the units of the training file. A DataFrame's columns are matched by name."""

    config: dict[str, Any]
    _arrays: Arrays
    _codec: Codec
    _held_out_scores: np.ndarray

    @classmethod
    def from_stored(cls, config: dict[str, Any], arrays: Arrays, trust: bool = False) -> Self:
        """From a run's config.yaml and model.npz."""
        architecture = _architecture(config["architecture"], trust)
        features = len(arrays["offset"])
        changed = f"{config['architecture']['_target_']} is not the model that this run trained: restore its code"
        try:
            model = rebuild(architecture, features, config["k"], config["init_seed"], config["dtype"], arrays)
            current = signature(model, features)
        except (RuntimeError, TypeError) as error:
            raise LaeError(f"{changed} ({cause(error)})") from error
        # Float32 rounds differently on another processor.
        relative, absolute = (1e-6, 1e-9) if precision(model) is torch.float64 else (1e-4, 1e-5)
        stored = arrays["signature"]
        if current.shape != stored.shape or not np.allclose(current, stored, relative, absolute, equal_nan=True):
            raise LaeError(changed)
        return cls(config, arrays, *_codec_and_scores(model, section(arrays, "model/")))

    @classmethod
    def pca_of(cls, config: dict[str, Any], arrays: Arrays) -> Self:
        """The PCA in a run's config.yaml and model.npz."""
        model = models.pca_model(arrays["pca/axes"], arrays["pca/mean"])
        return cls(config, arrays, *_codec_and_scores(model, section(arrays, "pca/")))

    @property
    def pca(self) -> Self:
        """PCA at the same k, fitted on the same rows, with the same methods."""
        return self.pca_of(self.config, self._arrays)

    @property
    def module(self) -> torch.nn.Module:
        """It takes preprocessed rows, in float64 unless its code works in float32 alone."""
        return self._codec.model

    @property
    def feature_names(self) -> tuple[str, ...]:
        """Empty if the training data had none."""
        return tuple(self._arrays["feature_names"].tolist())

    @property
    def features(self) -> int:
        return len(self._arrays["offset"])

    @property
    def preprocessing(self) -> Arrays:
        return {name: self._arrays[name] for name in PREPROCESSING}

    @property
    def _scaling(self) -> Scaling:
        return Scaling(self._arrays["offset"], self._arrays["scale"], float(self._arrays["unit"]))

    def transform(self, rows: ArrayLike) -> np.ndarray:
        """The codes, (n, k)."""
        return self._map_rows(rows, self._codec.encode) * self._scaling.unit

    def inverse_transform(self, codes: ArrayLike) -> np.ndarray:
        """The rows that codes stand for, (n, features)."""
        matrix = np.atleast_2d(np.asarray(codes, np.float64))
        if matrix.shape[1:] != (self.config["k"],):
            raise LaeError(f"expected codes shaped (n, {self.config['k']}), got {matrix.shape}")
        return self._scaling.undo(self._codec.decode(matrix / self._scaling.unit))

    def scores(self, rows: ArrayLike) -> pd.DataFrame:
        """`error`, how far a row is from the model's surface, and `t2`, how far out it lies along it."""
        scores = self._in_data_units(self._map_rows(rows, self._codec.scores))
        return scores.set_axis(rows.index) if isinstance(rows, pd.DataFrame) else scores

    def thresholds(self, false_alarm: float = FALSE_ALARM, normal_rows: ArrayLike | None = None) -> pd.Series:
        """For each score, such that a share `false_alarm` of normal rows exceeds one or the other.

        They are set on the run's held-out rows, or on `normal_rows`.
        """
        scores = self._in_data_units(self._held_out_scores) if normal_rows is None else self.scores(normal_rows)
        n = len(scores)
        if not 0 < false_alarm < 1:
            raise LaeError(f"a false-alarm rate lies between 0 and 1, got {false_alarm}")
        if false_alarm * (n + 1) < len(SCORES):
            raise LaeError(
                f"a false-alarm rate of {false_alarm} takes {np.ceil(len(SCORES) / false_alarm) - 1:,.0f} "
                f"held-out rows and there are {n:,}: calibrate on more normal rows, "
                f"or ask for at least {np.ceil(1000 * len(SCORES) / (n + 1)) / 1000:g}"
            )
        # Both thresholds sit at one depth from the top. A fresh row passes the j-th largest of n with chance
        # j / (n + 1); the depth is found on the rows themselves, because the two scores need not be independent.
        depth_of_row = np.sort(scores.rank(ascending=False, method="first").min(axis=1))
        alarms = false_alarm * (n + 1)
        depth = min(np.interp(alarms - 0.5, np.arange(1, n + 1), depth_of_row), alarms)
        return pd.Series(np.quantile(scores, 1 - depth / (n + 1), axis=0, method="weibull"), SCORES)

    def flag(self, rows: ArrayLike, thresholds: pd.Series | None = None) -> pd.DataFrame:
        """The scores, whether each is over its threshold, and `anomaly` if either is."""
        scores = self.scores(rows)
        over = scores > (self.thresholds() if thresholds is None else thresholds)
        flags = {f"{name}_flag": over[name].to_numpy() for name in SCORES}
        return scores.assign(**flags, anomaly=over.any(axis=1).to_numpy())

    def _in_data_units(self, scores: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(scores * [self._scaling.unit**2, 1], columns=SCORES)

    def _map_rows(self, rows: ArrayLike, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Apply `function` to the preprocessed rows, a block at a time."""
        matrix = self._matrix(rows)
        scaling = self._scaling
        return np.concatenate([function(scaling.apply(matrix[span])) for span in spans(*matrix.shape)])

    def _matrix(self, rows: Any) -> np.ndarray:
        """The rows as finite numbers shaped (n, features), with the columns in the order of training."""
        if isinstance(rows, pd.Series):
            rows = rows.to_frame().T
        if isinstance(rows, pd.DataFrame) and self.feature_names:
            find = finder([str(column) for column in rows.columns])
            rows = rows.iloc[:, [find(name) for name in self.feature_names]]
        matrix = np.atleast_2d(np.asarray(rows))
        if matrix.dtype.kind not in "biuf":
            try:
                matrix = matrix.astype(np.float64)
            except (TypeError, ValueError) as error:
                raise LaeError(f"the rows must hold numbers: {error}") from error
        if not matrix.size or matrix[0].size != self.features:
            raise LaeError(f"the run was trained on {self.features:,} features, and the rows are shaped {matrix.shape}")
        if matrix.ndim > 2:
            self.require_image_shape(matrix.shape[1:])
        matrix = matrix.reshape(len(matrix), -1)
        Source(matrix, names=self.feature_names).require_finite()
        if self._arrays["full_scale"] == 255 and matrix.dtype.kind == "f" and 0 < matrix.max() <= 1:
            raise LaeError("the run was trained on pixels from 0 to 255, and these are at most 1: multiply them by 255")
        return matrix

    def require_image_shape(self, shape: Sequence[int]) -> None:
        trained = tuple(self._arrays["image_shape"].tolist())
        if trained and shape and [size for size in trained if size > 1] != [size for size in shape if size > 1]:
            raise LaeError(f"the run was trained on images shaped {trained}, and these are {tuple(shape)}")


def _codec_and_scores(model: models.Autoencoder, arrays: Arrays) -> tuple[Codec, np.ndarray]:
    return Codec(model, arrays["code_mean"], arrays["code_covariance"]), arrays["held_out_scores"]
