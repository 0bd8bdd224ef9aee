"""What a finished run leaves: its last metrics, its model, and the arrays that the report draws."""

import warnings
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from lae import axes
from lae.checkpoint import DIAGNOSTICS, MODEL, PICTURE, to_npz
from lae.config import options as o
from lae.config.spec import RunSpec
from lae.data.dataset import Dataset
from lae.engine import measure, scatter, thumbnail
from lae.engine.codec import Codec, call, rebuild, signature, to_arrays
from lae.engine.models import Autoencoder, pca_model
from lae.geometry import principal_angles

CALIBRATION_ROWS = 20_000  # held-out rows whose scores are kept, to set thresholds by
HIGH_VARIANCE_SHARE = 0.99  # the directions beyond those that hold this much are the low-variance ones

Result = TypeVar("Result")


def _per_dataset(function: Callable[[Dataset, Any], Result]) -> Callable[[Dataset, Any], Result]:
    """Cache a function of a dataset and k, without keeping the dataset in memory."""
    cache = WeakKeyDictionary[Dataset, dict[Any, Result]]()

    @wraps(function)
    def cached(data: Dataset, k: Any) -> Result:
        results = cache.setdefault(data, {})
        if k not in results:
            if len(results) >= 8:
                results.clear()
            results[k] = function(data, k)
        return results[k]

    return cached


def conclude(spec: RunSpec, model: Autoencoder, data: Dataset) -> tuple[dict[str, float], dict[str, bytes]]:
    """A finished run's last metrics and its files. All are measured on the model as it is stored."""
    features = data.train.features
    stored: dict[str, Any] = to_arrays(model, spec.architecture, features, spec.device)
    model = rebuild(spec.architecture, features, spec.k, spec.init_seed, spec.dtype, stored)
    stored["signature"] = signature(model, features)
    codec = _with_code_moments(model, data, spec.is_linear)
    pca, pca_scores = _pca(data, spec.k)
    metrics = {f"pca/loss_{part}": data.pca_error(part, spec.k) for part in ("train", "test")}
    arrays: dict[str, Any] = {
        "eigenvalues": data.pca.eigenvalues * data.unit**2,
        "code_covariance": codec.code_covariance * data.unit**2,
    }
    if units := measure.sides(model):
        _add_axis_diagnostics(spec, data, units, metrics, arrays)
    if isinstance(spec.architecture, o.Linear) and not spec.architecture.bias and not spec.preprocess.center:
        gap = principal_angles(data.uncentred_pca.axes[:, : spec.k], data.pca.axes[:, : spec.k])
        metrics |= measure.angle_metrics("floor", gap)
    if spec.downstream:
        metrics["accuracy/codes"] = _accuracy(data, codec.encode)
        metrics |= {"accuracy/pca": _baseline_accuracy(data, spec.k), "accuracy/raw": _baseline_accuracy(data, None)}
    arrays |= scatter.points(data, {"model": codec, "pca": pca})

    scaling, source = data.train.scaling, data.train.source
    stored |= vars(scaling) | {"feature_names": np.array(source.names, str), "image_shape": source.image_shape}
    stored |= {"full_scale": source.full_scale, "pca/axes": data.pca.axes[:, : spec.k], "pca/mean": data.mean}
    for prefix, own, scores in (("model", codec, _held_out_scores(codec, data)), ("pca", pca, pca_scores)):
        stored |= {
            f"{prefix}/code_mean": own.code_mean,
            f"{prefix}/code_covariance": own.code_covariance,
            f"{prefix}/held_out_scores": scores,
        }
    return metrics, {
        MODEL: to_npz(stored),
        DIAGNOSTICS: to_npz(arrays),
        PICTURE: thumbnail.reconstructions(data, [codec, pca]),
    }


def _with_code_moments(model: Autoencoder, data: Dataset, linear: bool) -> Codec:
    if linear and data.moments:
        encoder = measure.to_numpy(model.encoder)
        return Codec(model, call(model, "encode", data.mean), encoder @ data.moments["train"].covariance @ encoder.T)
    codes = np.concatenate([call(model, "encode", block) for block in data.train.row_blocks()])
    return Codec(model, codes.mean(axis=0), np.atleast_2d(np.cov(codes, rowvar=False, bias=True)))


@_per_dataset
def _pca(data: Dataset, k: int) -> tuple[Codec, np.ndarray]:
    codec = Codec(pca_model(data.pca.axes[:, :k], data.mean), np.zeros(k), np.diag(data.pca.eigenvalues[:k]))
    return codec, _held_out_scores(codec, data)


def _held_out_scores(codec: Codec, data: Dataset) -> np.ndarray:
    return np.concatenate([codec.scores(block) for block in data.test.sample(CALIBRATION_ROWS).row_blocks()])


def _add_axis_diagnostics(
    spec: RunSpec, data: Dataset, units: dict[str, np.ndarray], metrics: dict[str, float], arrays: dict[str, Any]
) -> None:
    decoder, reference, eigenvalues = units["decoder"], data.pca.axes[:, : spec.k], data.pca.eigenvalues
    arrays["unit_angles_deg"] = np.degrees(axes.unit_angles(decoder, reference))
    arrays["prefix_overlap"] = axes.prefix_overlap(decoder, reference)
    arrays["captured"] = axes.captured(decoder, reference)
    arrays["decoder"] = decoder.astype(np.float32)
    metrics |= {
        "axes/unit_angle_mean_deg": float(arrays["unit_angles_deg"].mean()),
        "axes/non_orthogonality": axes.non_orthogonality(decoder),
        "axes/prefix_overlap": float(arrays["prefix_overlap"].mean()),
        "axes/effective_rank": axes.effective_rank(decoder),
        "axes/missed_directions": float(len(axes.missed(arrays["captured"]))),
    }
    if data.moments:
        high = max(spec.k, int(np.searchsorted(eigenvalues.cumsum(), HIGH_VARIANCE_SHARE * eigenvalues.sum())) + 1)
        for side, own in units.items():
            metrics[f"{side}/low_variance_share"] = axes.weight_outside(own, data.pca.axes[:, :high])
    if isinstance(spec.objective, o.L2):
        penalty = float(spec.objective.strength * eigenvalues[spec.k - 1])
        loadings, recovered = axes.recover_pca(decoder, penalty)
        arrays |= {"recovered_axes": loadings, "recovered_eigenvalues": recovered * data.unit**2}
        metrics["l2/penalty"] = penalty * data.unit**2
        metrics["l2/axis_distance"] = axes.axis_distance(loadings, reference)
        if np.isfinite(recovered).all():
            metrics["l2/eigenvalue_error"] = float(np.abs(recovered / eigenvalues[: spec.k] - 1).max())


def _accuracy(data: Dataset, encode: Callable[[np.ndarray], np.ndarray]) -> float:
    """The study's classifier, fitted on the training rows and scored on the test rows."""
    from sklearn.linear_model import LogisticRegression

    train, test = (np.concatenate(list(map(encode, rows.row_blocks()))) for rows in (data.train, data.test))
    with warnings.catch_warnings(action="ignore"):  # the protocol fixes the iterations, converged or not
        return float(LogisticRegression(max_iter=1000).fit(train, data.train.labels).score(test, data.test.labels))


@_per_dataset
def _baseline_accuracy(data: Dataset, k: int | None) -> float:
    """On PCA's codes, or on the features themselves."""
    return _accuracy(data, np.asarray if k is None else _pca(data, k)[0].encode)
