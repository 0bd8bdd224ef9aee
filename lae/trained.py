"""A finished run, loaded from the store and applied to new rows."""

import json
import pkgutil
import re
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
import torch
import yaml
from numpy.typing import ArrayLike

from lae import notebook_code
from lae.checkpoint import Arrays, from_npz, model_at, section
from lae.config import FALSE_ALARM
from lae.config import options as o
from lae.config.parse import arguments_of, built_in_targets, parse_option
from lae.data.drift import TOO_ALIKE
from lae.data.intake import Intake
from lae.data.rows import Scaling
from lae.data.source import spans
from lae.engine import models
from lae.engine.codec import Codec, precision, rebuild, signature
from lae.errors import LaeError, cause
from lae.tracking import names
from lae.tracking.damage import inspected
from lae.tracking.location import Location
from lae.tracking.store import Store

SCORES = ["error", "t2"]
PREPROCESSING = ("offset", "scale", "unit", "full_scale", "image_shape", "feature_names", "medians")


def load_run(
    run_id: str, store: str | None = None, *, trust: bool = False, pca: bool = False, epoch: int | None = None
) -> TrainedRun:
    """Load a finished run from the store, to apply it to new rows.

    Parameters
    ----------
    run_id : str
        The run's 32 characters, as in the UI and in runs.csv.
    store : str, optional
        An SQLite file or a tracking URI. By default MLFLOW_TRACKING_URI, else mlflow.db in the working folder.
    trust : bool, default False
        The store names the code that makes the model. Without `trust`, that must be a `torch.nn.Module` class.
        With it, the store may name a function too, which is then called.
    pca : bool, default False
        Give the run's `.pca` in its place. The model's code is then not even imported.
    epoch : int, optional
        One of the run's `save_epochs`, to get the model as it was then.

    Returns
    -------
    TrainedRun
        The model with its preprocessing.

    Raises
    ------
    LaeError
        If there is no such finished run, its files are damaged, or its model's code is missing or has changed.

    Examples
    --------
    >>> from lae.trained import load_run
    >>> run = load_run(RUN_ID)
    >>> run.transform(rows).shape
    (300, 2)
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
    if epoch is not None and model_at(epoch) not in opened.sizes(run):
        asked = run.params.get("save_epochs", "[]")
        raise LaeError(f"run {run_id} kept no weights of epoch {epoch}: it had save_epochs={asked}, or ended sooner")
    try:
        config = yaml.safe_load(opened.read(run, names.CONFIG))
        arrays = from_npz(opened.read(run, names.MODEL if epoch is None else model_at(epoch)))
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
    target = notebook_code.find_again(target)
    refusal = LaeError(
        f"this run's model is made by calling {target}, which is no torch.nn.Module class. "
        "If you trust the store, allow that with --trust, or with trust=True in load_run"
    )
    if "__main__" in target.partition(".")[2] and not trust:  # to import a program's main module is to run it
        raise refusal
    try:
        factory = pkgutil.resolve_name(target)
    except Exception as error:  # importing runs the user's code
        raise LaeError(f"this run's model, {target}, cannot be imported: {cause(error)}") from error
    if not (trust or (isinstance(factory, type) and issubclass(factory, torch.nn.Module))):
        raise refusal
    return o.CustomModel(target, json.dumps(arguments_of(config)))


@dataclass(frozen=True, repr=False)
class TrainedRun:
    """A trained model with its preprocessing, as `load_run` gives it.

    Rows go in and come out in the units of the training data. They may be an array shaped (n, features), images
    shaped as in training, a single row, or a DataFrame. If the training data had names, a DataFrame's columns are
    matched by name, and any others are ignored. Rows that do not fit raise `LaeError`.

    Attributes
    ----------
    config : dict
        The run's settings, as in its config.yaml.

    Examples
    --------
    >>> from lae.trained import load_run
    >>> run = load_run(RUN_ID)
    >>> run.config["k"]
    2
    >>> run.inverse_transform(run.transform(rows)).shape
    (300, 8)
    """

    config: dict[str, Any]
    _arrays: Arrays
    _codec: Codec
    _held_out_scores: np.ndarray

    @classmethod
    def from_stored(cls, config: dict[str, Any], arrays: Arrays, trust: bool = False) -> Self:
        """Build a run's model from its stored files. `load_run` fetches them and calls this.

        Parameters
        ----------
        config : dict
            The content of the run's config.yaml.
        arrays : dict of str to ndarray
            The content of its model.npz.
        trust : bool, default False
            As in `load_run`.

        Returns
        -------
        TrainedRun
        """
        architecture = _architecture(config["architecture"], trust)
        features = len(arrays["offset"])
        changed = f"{config['architecture']['_target_']} is not the model that this run trained: restore its code"
        try:
            model = rebuild(architecture, config["k"], config["init_seed"], config["dtype"], arrays)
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
        """Build a run's PCA from its stored files. `load_run` with `pca=True` fetches them and calls this.

        Parameters
        ----------
        config : dict
            The content of the run's config.yaml.
        arrays : dict of str to ndarray
            The content of its model.npz.

        Returns
        -------
        TrainedRun
        """
        model = models.pca_model(arrays["pca/axes"], arrays["pca/mean"])
        return cls(config, arrays, *_codec_and_scores(model, section(arrays, "pca/")))

    @property
    def pca(self) -> Self:
        """PCA at the same k, fitted on the same preprocessed rows.

        Returns
        -------
        TrainedRun
            It has the same methods, and its codes are the principal components.

        Examples
        --------
        >>> from lae.trained import load_run
        >>> load_run(RUN_ID).pca.transform(rows).shape
        (300, 2)
        """
        return self.pca_of(self.config, self._arrays)

    @property
    def module(self) -> torch.nn.Module:
        """The trained PyTorch module, on the CPU and in eval mode.

        Returns
        -------
        torch.nn.Module
            Its `encode` takes preprocessed rows (n, features) and its `decode` takes codes (n, k). Both are in
            float64, unless the module's code works in float32 alone.

        Examples
        --------
        >>> import torch
        >>> from lae.trained import load_run
        >>> load_run(RUN_ID).module.encode(torch.zeros(5, 8, dtype=torch.float64)).shape
        torch.Size([5, 2])
        """
        return self._codec.model

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The names of the features, in the order of training.

        Returns
        -------
        tuple of str
            Empty if the training data had no names.

        Examples
        --------
        >>> from lae.trained import load_run
        >>> load_run(RUN_ID).feature_names  # it was trained on an array
        ()
        """
        return tuple(self._arrays["feature_names"].tolist())

    @property
    def features(self) -> int:
        """The number of features in a row.

        Returns
        -------
        int

        Examples
        --------
        >>> from lae.trained import load_run
        >>> load_run(RUN_ID).features
        8
        """
        return len(self._arrays["offset"])

    @property
    def preprocessing(self) -> Arrays:
        """The fitted preprocessing, and what the rows must look like.

        Returns
        -------
        dict of str to ndarray
            The module sees (x − `offset`) / `scale` / `unit`, of which the first two are shaped (features,) and
            `unit` is a number. `full_scale` is 255 for 8-bit pixels, else 1. `image_shape` and `feature_names` are
            empty if the training data had none. A run with `dataset.missing=median` also has the `medians` (features,)
            that fill missing cells.

        Examples
        --------
        >>> from lae.trained import load_run
        >>> load_run(RUN_ID).preprocessing["offset"].shape
        (8,)
        """
        return {name: self._arrays[name] for name in PREPROCESSING if name in self._arrays}

    @cached_property
    def intake(self) -> Intake:
        """The checks that new rows go through, and how `lae.apply` reads a file for this run."""
        return Intake(self.config["dataset"], self._arrays)

    @property
    def _scaling(self) -> Scaling:
        return self.intake.scaling

    def transform(self, rows: ArrayLike) -> np.ndarray:
        """Preprocess rows as in training, and encode them.

        Parameters
        ----------
        rows : array-like or DataFrame of shape (n, features)
            In the units of the training data. `TrainedRun` says which other shapes are taken.

        Returns
        -------
        ndarray of shape (n, k)
            The codes, in float64.

        Examples
        --------
        >>> from lae.trained import load_run
        >>> load_run(RUN_ID).transform(rows[:5]).shape
        (5, 2)
        """
        return self._map_rows(rows, self._codec.encode) * self._scaling.unit

    def inverse_transform(self, codes: ArrayLike) -> np.ndarray:
        """Decode codes, and undo the preprocessing.

        Parameters
        ----------
        codes : array-like of shape (n, k)
            As `transform` gives them.

        Returns
        -------
        ndarray of shape (n, features)
            The rows that the codes stand for, in the units of the training data.

        Examples
        --------
        >>> from lae.trained import load_run
        >>> load_run(RUN_ID).inverse_transform([[0.0, 1.0]]).shape
        (1, 8)
        """
        matrix = np.atleast_2d(np.asarray(codes, np.float64))
        if matrix.shape[1:] != (self.config["k"],):
            raise LaeError(f"expected codes shaped (n, {self.config['k']}), got {matrix.shape}")
        return self._scaling.undo(self._codec.decode(matrix / self._scaling.unit))

    def scores(self, rows: ArrayLike) -> pd.DataFrame:
        """Measure in two ways how unusual each row is.

        Parameters
        ----------
        rows : array-like or DataFrame of shape (n, features)
            In the units of the training data. `TrainedRun` says which other shapes are taken.

        Returns
        -------
        DataFrame of shape (n, 2)
            It keeps a DataFrame's index. Its columns are:

            - `error`: how far the row lies from its reconstruction, as the mean squared error after preprocessing.
            - `t2`: Hotelling's T², the squared Mahalanobis distance of the row's code from the training rows' codes.

        Examples
        --------
        >>> from lae.trained import load_run
        >>> list(load_run(RUN_ID).scores(rows).columns)
        ['error', 't2']
        """
        scores = self._in_data_units(self._map_rows(rows, self._codec.scores))
        return scores.set_axis(rows.index) if isinstance(rows, pd.DataFrame) else scores

    def thresholds(self, false_alarm: float = FALSE_ALARM, normal_rows: ArrayLike | None = None) -> pd.Series:
        """A threshold for each score, such that a given share of normal rows exceeds one or the other.

        Parameters
        ----------
        false_alarm : float, default 0.05
            That share, between 0 and 1. It needs about 2 / `false_alarm` rows to set the thresholds on.
        normal_rows : array-like or DataFrame of shape (n, features), optional
            The rows to set them on. By default, the run's held-out rows.

        Returns
        -------
        Series of shape (2,)
            The thresholds, indexed by `error` and `t2`.

        Examples
        --------
        >>> from lae.trained import load_run
        >>> list(load_run(RUN_ID).thresholds(false_alarm=0.1).index)
        ['error', 't2']
        """
        scores = self._in_data_units(self._held_out_scores) if normal_rows is None else self.scores(normal_rows)
        n = len(scores)
        if not 0 < false_alarm < 1:
            raise LaeError(f"a false-alarm rate lies between 0 and 1, got {false_alarm}")
        if normal_rows is None and self._arrays.get("leak", 0) > TOO_ALIKE:
            raise LaeError(
                "neighbouring rows of the training file are much alike, so thresholds from its random test rows would "
                "flag too many later ones. Train with split=ordered, or give other normal rows with --calibrate FILE "
                "or as normal_rows. If the file is only sorted, shuffle it"
            )
        if not n:
            raise LaeError(
                "every row trained this run, so none is left to set thresholds on: "
                "give other normal rows, with --calibrate FILE or as normal_rows"
            )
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
        """Score rows, and mark those that exceed a threshold.

        Parameters
        ----------
        rows : array-like or DataFrame of shape (n, features)
            In the units of the training data. `TrainedRun` says which other shapes are taken.
        thresholds : Series of shape (2,), optional
            As the method `thresholds` gives them. By default, those for a false-alarm rate of 0.05.

        Returns
        -------
        DataFrame of shape (n, 5)
            The columns `error` and `t2` of `scores`; `error_flag` and `t2_flag`, true where that score is over its
            threshold; and `anomaly`, true where either is.

        Examples
        --------
        >>> from lae.trained import load_run
        >>> load_run(RUN_ID).flag(rows[:3] + 100)["anomaly"].tolist()
        [True, True, True]
        """
        scores = self.scores(rows)
        limits = self.thresholds() if thresholds is None else thresholds
        over = scores > limits * (1 + 1e-9)  # a threshold may be this very row's score, but for rounding
        flags = {f"{name}_flag": over[name].to_numpy() for name in SCORES}
        return scores.assign(**flags, anomaly=over.any(axis=1).to_numpy())

    def contributions(self, rows: ArrayLike, score: Literal["error", "t2"] = "error") -> pd.DataFrame:
        """Split each row's score among the features.

        Parameters
        ----------
        rows : array-like or DataFrame of shape (n, features)
            In the units of the training data. `TrainedRun` says which other shapes are taken.
        score : {"error", "t2"}
            A feature's part of `error` is its squared error. Its part of `t2` is its distance from the training mean,
            times half the slope of `t2` along it.

        Returns
        -------
        DataFrame of shape (n, features)
            It keeps a DataFrame's index. Each row sums to its score, which for `t2` holds only in a linear model.

        Examples
        --------
        >>> from lae.trained import load_run
        >>> run = load_run(RUN_ID)
        >>> bool(np.allclose(run.contributions(rows).sum(axis=1), run.scores(rows)["error"]))
        True
        """
        if score not in SCORES:
            raise LaeError(f"the score is error or t2, got {score!r}")
        if score == "error":
            parts = self._map_rows(rows, self._codec.squared_errors) * self._scaling.unit**2 / self.features
        else:
            parts = self._map_rows(rows, lambda x: self._codec.half_slopes_of_t2(x) * (x - self._arrays["pca/mean"]))
        index = rows.index if isinstance(rows, pd.DataFrame) else None
        return pd.DataFrame(parts, index, self.feature_names or None)

    def _in_data_units(self, scores: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame(scores * [self._scaling.unit**2, 1], columns=SCORES)

    def _map_rows(self, rows: ArrayLike, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Apply `function` to the preprocessed rows, a block at a time."""
        matrix = self.intake.matrix(rows)
        scaling = self._scaling
        return np.concatenate([function(scaling.apply(matrix[span])) for span in spans(*matrix.shape)])


def _codec_and_scores(model: models.Autoencoder, arrays: Arrays) -> tuple[Codec, np.ndarray]:
    return Codec(model, arrays["code_mean"], arrays["code_covariance"]), arrays["held_out_scores"]
