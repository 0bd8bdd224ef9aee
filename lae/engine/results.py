"""What a finished run leaves: its last metrics, its model, and the arrays that the report draws."""

import json
from typing import Any

import numpy as np

from lae import axes
from lae.checkpoint import DIAGNOSTICS, MODEL, PICTURE, Arrays, to_npz
from lae.engine import baselines, scatter, thumbnail
from lae.engine.codec import Codec, call, rebuild, signature, to_arrays
from lae.engine.models import Autoencoder
from lae.engine.snapshot import Snapshot


def conclude(run: Snapshot) -> tuple[dict[str, float], dict[str, bytes]]:
    """The metrics that are measured once, and the run's files by name."""
    spec = run.spec
    data = run.data
    model, arrays = as_stored(run)
    arrays["signature"] = signature(model, data.train.features)
    arrays["leak"] = np.array(data.leak)
    codec = _with_code_moments(model, run)
    pca = baselines.pca_codec(data, spec.k)
    arrays |= _describe_data(run)
    arrays |= _describe_codec("model", codec, baselines.held_out_scores(codec, data))
    arrays |= _describe_codec("pca", pca, baselines.pca_scores(data, spec.k))
    diagnostics = _diagnostics(run, codec) | scatter.points(data, {"model": codec, "pca": pca})
    files = {
        MODEL: to_npz(arrays),
        DIAGNOSTICS: to_npz(diagnostics),
        PICTURE: thumbnail.reconstructions(data, codec, pca),
    }
    run.encode = codec.encode
    return run.measure(each_epoch=False), files


def as_stored(run: Snapshot) -> tuple[Autoencoder, Arrays]:
    """The model as it will be loaded again, and the arrays that it is loaded from."""
    spec = run.spec
    features = run.data.train.features
    arrays = to_arrays(run.model, spec.architecture, features, spec.device)
    return rebuild(spec.architecture, features, spec.k, spec.init_seed, spec.dtype, arrays), arrays


def _with_code_moments(model: Autoencoder, run: Snapshot) -> Codec:
    data = run.data
    if run.spec.architecture.is_linear and data.moments:
        covariance = run.encoder.T @ data.moments["train"].covariance @ run.encoder
        return Codec(model, call(model, "encode", data.mean), covariance)
    codes = np.concatenate([call(model, "encode", block) for block in data.train.row_blocks()])
    return Codec(model, codes.mean(axis=0), np.atleast_2d(np.cov(codes, rowvar=False, bias=True)))


def _describe_data(run: Snapshot) -> dict[str, Any]:
    source = run.data.train.source
    described = vars(run.data.train.scaling) | {
        "feature_names": np.array(source.names, str),
        "image_shape": source.image_shape,
        "full_scale": source.full_scale,
        "pca/axes": run.reference,
        "pca/mean": run.data.mean,
        "reading": json.dumps(vars(source.reading)),
    }
    if source.medians is not None:
        described["medians"] = source.medians
    return described


def _describe_codec(prefix: str, codec: Codec, scores: np.ndarray) -> Arrays:
    return {
        f"{prefix}/code_mean": codec.code_mean,
        f"{prefix}/code_covariance": codec.code_covariance,
        f"{prefix}/held_out_scores": scores,
    }


def _diagnostics(run: Snapshot, codec: Codec) -> Arrays:
    """Variances are in the data's units."""
    unit_squared = run.data.unit**2
    arrays = {
        "eigenvalues": run.data.pca.eigenvalues * unit_squared,
        "code_covariance": codec.code_covariance * unit_squared,
        "notes": np.array(run.data.notes, str),
        "warnings": np.array(run.data.warnings, str),
        "train_rows": np.array(len(run.data.train)),
    }
    if not run.has_subspace:
        return arrays
    arrays["unit_angles_deg"] = np.degrees(axes.unit_angles(run.decoder, run.reference))
    arrays["prefix_overlap"] = axes.prefix_overlap(run.decoder, run.reference)
    arrays["captured"] = axes.captured(run.decoder, run.reference)
    arrays["decoder"] = run.decoder.astype(np.float32)
    if run.recovered_pca is not None:
        arrays["recovered_axes"], eigenvalues = run.recovered_pca
        arrays["recovered_eigenvalues"] = eigenvalues * unit_squared
    return arrays
