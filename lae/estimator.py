"""`lae.Autoencoder`: one run of the engine as a scikit-learn transformer, with no store."""

import threading
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from lae.checkpoint import Progress
from lae.config.options import Lbfgs
from lae.config.spec import RunSpec
from lae.data.dataset import prepare
from lae.data.source import Source, spans
from lae.data.splits import Split
from lae.engine import loop, results
from lae.engine.batches import Tensors
from lae.engine.codec import call
from lae.engine.learner import Learner
from lae.engine.randomness import seeded
from lae.errors import LaeError
from lae.keywords import request_of

# A nonlinear model's loss creeps down for ever. It has converged once an epoch gains under this share of the variance.
NONLINEAR_TOLERANCE = 1e-3
_one_at_a_time = threading.Lock()  # the engine seeds the global generators


class Autoencoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """An autoencoder whose `transform` gives the codes. By default it trains with L-BFGS until it has converged.

    Parameters
    ----------
    k : int
        The size of the code, up to the rank of the rows.
    architecture : str or class
        "tied", "tied_bias", "untied", "untied_bias", "mlp", or a `torch.nn.Module` class of your own.
    objective : str or function
        "mse" learns PCA's subspace, and "nested" its axes in order. A function of your own returns a loss.
    optimizer, preprocess : str
        As on the command line. The preprocessing is fitted on the rows, and applied by every method.
    epochs, batch_size : int, optional
    lr : float, optional
        By default, these three are the optimizer's own.
    settings : dict, optional
        Any other setting of the command line, such as `{"architecture.widths": (64, 32)}`.
    random_state : int, RandomState or None
        It fixes the initial weights and the batch order.

    Attributes
    ----------
    components_ : ndarray (k, n_features)
        The decoder's units, in the preprocessed space. A nonlinear model has none.
    history_ : DataFrame
        A row for each epoch from 0, with `loss/train` and, for a linear model, the angles to PCA's subspace.
    module_ : torch.nn.Module
        The trained model. It takes preprocessed rows.
    n_iter_ : int
        The epochs that it trained for.
    n_features_in_, feature_names_in_
        As in scikit-learn.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> rows = load_iris().data
    >>> model = Autoencoder(k=2).fit(rows)
    >>> model.transform(rows).shape, round(-model.score(rows), 4)
    ((150, 2), 0.0253)
    >>> bool(model.history_["decoder/angle_max_deg"].iloc[-1] < 0.001)
    True
    """

    def __init__(
        self,
        k: int = 2,
        *,
        architecture: str | type = "tied",
        objective: str | Callable[..., Any] = "mse",
        optimizer: str = "lbfgs",
        preprocess: str = "center",
        epochs: int | None = None,
        batch_size: int | None = None,
        lr: float | None = None,
        settings: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.k = k
        self.architecture = architecture
        self.objective = objective
        self.optimizer = optimizer
        self.preprocess = preprocess
        self.epochs = epochs
        self.batch_size = batch_size
        self.lr = lr
        self.settings = settings
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: Any = None) -> Self:
        """Train on all the rows.

        Parameters
        ----------
        X : array or DataFrame (n_samples, n_features)
        y : ignored

        Returns
        -------
        self

        Raises
        ------
        ValueError
            If a setting is refused, or training diverges.

        Warns
        -----
        ConvergenceWarning
            If a linear model ends away from its optimum, or L-BFGS runs out of epochs.
        """
        rows = validate_data(self, X, dtype=[np.float64, np.float32], ensure_min_samples=2)
        try:
            learner = _train(self._spec(), rows)
        except LaeError as error:
            raise ValueError(f"{error} (n_samples = {len(rows)}, n_features = {rows.shape[1]})") from None
        if shortfall := _shortfall(learner):
            warnings.warn(shortfall, ConvergenceWarning, stacklevel=2)
        self.module_ = learner.model
        self.history_ = pd.DataFrame(Progress(history=learner.history()).curves())
        self.n_iter_ = learner.epoch
        self.__dict__.pop("components_", None)  # an earlier fit's
        if learner.snapshot.has_subspace:
            self.components_ = learner.snapshot.decoder.T.copy()
        self._scaling = learner.tensors.data.train.scaling
        self._n_features_out = learner.spec.k
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        """Encode rows.

        Parameters
        ----------
        X : array or DataFrame (n_samples, n_features)

        Returns
        -------
        ndarray (n_samples, k)
            The codes, in float64.
        """
        check_is_fitted(self)
        rows = validate_data(self, X, dtype=[np.float64, np.float32], reset=False)
        codes = [call(self.module_, "encode", self._scaling.apply(rows[span])) for span in spans(*rows.shape)]
        return np.concatenate(codes) * self._scaling.unit

    def inverse_transform(self, X: ArrayLike) -> np.ndarray:
        """Decode codes.

        Parameters
        ----------
        X : array (n_samples, k)

        Returns
        -------
        ndarray (n_samples, n_features)
            The rows that they stand for, in the units that `fit` was given.
        """
        check_is_fitted(self)
        codes = check_array(X, dtype=np.float64)
        if codes.shape[1] != self._n_features_out:
            raise ValueError(f"expected codes shaped (n, {self._n_features_out}), got {codes.shape}")
        return self._scaling.undo(call(self.module_, "decode", codes / self._scaling.unit))

    def score(self, X: ArrayLike, y: Any = None) -> float:
        """How well rows are reconstructed. Higher is better, as `GridSearchCV` expects.

        Parameters
        ----------
        X : array or DataFrame (n_samples, n_features)
        y : ignored

        Returns
        -------
        float
            Minus the mean squared error per feature, in the units of `X`.
        """
        reconstruction = self.inverse_transform(self.transform(X))
        return -float(np.mean((reconstruction - np.asarray(X, np.float64)) ** 2))

    def _spec(self) -> RunSpec:
        seed = self.random_state
        if seed is None:  # NumPy's global generator is the caller's
            seed = np.random.RandomState()
        if isinstance(seed, np.random.RandomState):
            seed = seed.randint(2**31)
        optional = {"epochs": self.epochs, "batch_size": self.batch_size, "optimizer.lr": self.lr}
        settings = {name: getattr(self, name) for name in ("k", "architecture", "objective", "optimizer", "preprocess")}
        settings |= {"seed": seed, **{key: value for key, value in optional.items() if value is not None}}
        if twice := settings.keys() & (self.settings or {}).keys():
            raise LaeError(f"`settings` has {', '.join(sorted(twice))}, which a parameter sets already")
        if self.optimizer == "lbfgs" and self.lr is not None:
            raise LaeError('L-BFGS chooses its own step sizes: `lr` is for optimizer="adam", "adamw" or "sgd"')
        settings |= self.settings or {}
        # There is no grid here, so a list is one value.
        single = {key: tuple(value) if isinstance(value, list | range) else value for key, value in settings.items()}
        request = request_of(single)
        if request.settings.search:
            raise LaeError("an Autoencoder is one run: search with lae.sweep, or with scikit-learn's GridSearchCV")
        [spec] = request.specs
        if (
            isinstance(spec.optimizer, Lbfgs)
            and not spec.architecture.is_linear
            and "optimizer.tolerance" not in single
        ):
            return replace(spec, optimizer=replace(spec.optimizer, tolerance=NONLINEAR_TOLERANCE))
        return spec


def _shortfall(learner: Learner) -> str:
    """In what way it has not converged, if it has not."""
    run = learner.snapshot
    spec = learner.spec
    is_lbfgs = isinstance(spec.optimizer, Lbfgs)
    if spec.architecture.is_linear and not spec.is_custom and run.floor_angles is None:  # it should reach PCA
        angle = np.degrees(run.decoder_angles.max())
        # Where eigenvalues are equal, a large angle costs no error, and is no fault.
        if angle > 1 and run.errors["train"] > (1 + 1e-6) * run.data.pca_error("train", spec.k):
            remedy = "Raise `epochs`." if is_lbfgs else 'Raise `epochs` or `lr`, or use optimizer="lbfgs".'
            return f"The model ended {angle:.3g}° from PCA's subspace. {remedy}"
    if is_lbfgs and learner.epoch == spec.epochs:
        return f"L-BFGS was still improving after {spec.epochs} epochs: raise `epochs`."
    return ""


def _train(spec: RunSpec, rows: np.ndarray) -> Learner:
    """The finished learner, whose model is as a stored run's would be."""
    data = prepare(Source(rows), Split("all"), spec.preprocess, spec.sizes, spec.k)
    with _one_at_a_time, seeded(0):
        learner = Learner(spec, Progress(), Tensors(data, spec.dtype, spec.device))
        loop.train([learner])
        if learner.status == "diverged":
            raise LaeError(learner.error)
        learner.model, _ = results.as_stored(learner.snapshot, learner.model)
    return learner
