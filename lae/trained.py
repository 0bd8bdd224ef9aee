"""A finished run, loaded from the store and applied to new rows."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
import yaml
from numpy.typing import ArrayLike

from lae.config import FALSE_ALARM
from lae.config.parse import parse_option
from lae.data.columns import finder
from lae.data.rows import Scaling
from lae.data.source import Source, spans
from lae.engine import models
from lae.engine.codec import Codec
from lae.errors import LaeError
from lae.progress import Arrays, from_npz, section
from lae.tracking import names
from lae.tracking.location import Location
from lae.tracking.store import Store

SCORES = ["error", "t2"]


def load_run(run_id: str, store: str | None = None) -> "TrainedRun":
    """`store` defaults to MLFLOW_TRACKING_URI, else mlflow.db in the working folder."""
    if not re.fullmatch(r"[0-9a-f]{32}", run_id):
        raise LaeError(f"{run_id!r} is not a run id: those have 32 characters, and stand in the UI and in runs.csv")
    opened = Store(Location.of(store))
    run = opened.get(run_id)
    if (kind := run.tags.get(names.KIND, "run of another program")) != "run":
        raise LaeError(f"{run_id} is a {kind}, not a training run: the ids of those stand in the UI and in runs.csv")
    if run.outcome != "finished":
        raise LaeError(f"run {run_id} has no model: its status is {run.outcome}")
    return TrainedRun.from_stored(
        yaml.safe_load(opened.read(run, names.CONFIG)), from_npz(opened.read(run, names.MODEL))
    )


@dataclass(frozen=True, repr=False)
class TrainedRun:
    """Rows go in and come out in the units of the training file. A DataFrame's columns are matched by name."""

    config: dict[str, Any]
    _arrays: Arrays
    _codec: Codec
    _held_out_scores: np.ndarray

    @classmethod
    def from_stored(cls, config: dict[str, Any], arrays: Arrays) -> Self:
        with torch.random.fork_rng(devices=[]):  # the caller's random numbers are not ours to use up
            architecture = parse_option("architecture", config["architecture"])
            model = models.construct(architecture, len(arrays["offset"]), config["k"]).double().eval()
        codec, scores = _codec_and_scores(model, section(arrays, "model/"))
        changed = f"{config['architecture']['_target_']} is not the model that this run trained: restore its code"
        try:
            model.load_state_dict({name: torch.tensor(array) for name, array in section(arrays, "weights/").items()})
        except RuntimeError as error:
            raise LaeError(changed) from error
        then, now = arrays["signature"], codec.signature(len(arrays["offset"]))
        if now.shape != then.shape or not np.allclose(now, then, rtol=1e-6, atol=1e-9, equal_nan=True):
            raise LaeError(changed)
        return cls(config, arrays, codec, scores)

    @property
    def pca(self) -> Self:
        """PCA at the same k, fitted on the same rows, with the same methods."""
        with torch.random.fork_rng(devices=[]):
            model = models.pca_model(self._arrays["pca/axes"], self._arrays["pca/mean"])
        codec, scores = _codec_and_scores(model, section(self._arrays, "pca/"))
        return replace(self, _codec=codec, _held_out_scores=scores)

    @property
    def module(self) -> torch.nn.Module:
        """It takes preprocessed rows, in float64."""
        return self._codec.model

    @property
    def feature_names(self) -> tuple[str, ...]:
        """Empty if the training data had none."""
        return tuple(self._arrays["feature_names"].tolist())

    @property
    def features(self) -> int:
        return len(self._arrays["offset"])

    @property
    def _scaling(self) -> Scaling:
        return Scaling(self._arrays["offset"], self._arrays["scale"], float(self._arrays["unit"]))

    def transform(self, rows: ArrayLike) -> np.ndarray:
        """The codes, (n, k)."""
        return self._over(rows, self._codec.encode) * self._scaling.unit

    def inverse_transform(self, codes: ArrayLike) -> np.ndarray:
        """The rows that codes stand for, (n, features)."""
        matrix = np.atleast_2d(np.asarray(codes, np.float64))
        if matrix.shape[1:] != (self.config["k"],):
            raise LaeError(f"expected codes shaped (n, {self.config['k']}), got {matrix.shape}")
        return self._scaling.undo(self._codec.decode(matrix / self._scaling.unit))

    def scores(self, rows: ArrayLike) -> pd.DataFrame:
        """`error`, how far a row is from the model's surface, and `t2`, how far out it lies along it."""
        scores = self._in_data_units(self._over(rows, self._codec.scores))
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
        depth = min(np.interp(false_alarm * (n + 1) - 0.5, np.arange(1, n + 1), depth_of_row), false_alarm * (n + 1))
        return pd.Series(np.quantile(scores, 1 - depth / (n + 1), axis=0, method="weibull"), SCORES)

    def flag(self, rows: ArrayLike, thresholds: pd.Series | None = None) -> pd.DataFrame:
        """The scores, whether each is over its threshold, and `anomaly` if either is."""
        scores = self.scores(rows)
        over = scores > (self.thresholds() if thresholds is None else thresholds)
        flags = {f"{name}_flag": over[name].to_numpy() for name in SCORES}
        return scores.assign(**flags, anomaly=over.any(axis=1).to_numpy())

    def _in_data_units(self, scores: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(scores * [self._scaling.unit**2, 1], columns=SCORES)

    def _over(self, rows: ArrayLike, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        matrix, scaling = self._matrix(rows), self._scaling
        return np.concatenate([function(scaling.apply(matrix[span])) for span in spans(*matrix.shape)])

    def _matrix(self, rows: Any) -> np.ndarray:
        rows = rows.to_frame().T if isinstance(rows, pd.Series) else rows
        if isinstance(rows, pd.DataFrame) and self.feature_names:
            rows = rows.iloc[:, list(map(finder(list(map(str, rows.columns))), self.feature_names))]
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
        own = tuple(self._arrays["image_shape"].tolist())
        if own and shape and [size for size in own if size > 1] != [size for size in shape if size > 1]:
            raise LaeError(f"the run was trained on images shaped {own}, and these are {tuple(shape)}")


def _codec_and_scores(model: models.Autoencoder, arrays: Arrays) -> tuple[Codec, np.ndarray]:
    return Codec(model, arrays["code_mean"], arrays["code_covariance"]), arrays["held_out_scores"]
