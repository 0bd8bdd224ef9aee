"""What a finished run leaves: its last metrics, its model, and the arrays that the report draws."""

import json
from typing import Any

import numpy as np
from torch import nn

from lae import axes
from lae.checkpoint import DIAGNOSTICS, MODEL, PICTURE, Arrays, to_npz
from lae.engine import baselines, scatter, thumbnail
from lae.engine.codec import Codec, call, rebuild, signature, to_arrays
from lae.engine.models import Autoencoder
from lae.engine.snapshot import Snapshot


def conclude(run: Snapshot) -> tuple[dict[str, float], dict[str, bytes]]:
    """The metrics that are measured once, and the run's files by name."""
    data = run.data
    codec, arrays = stored_model(run, run.model)
    pca = baselines.pca_codec(data, run.spec.k)
    diagnostics = _diagnostics(run, codec) | scatter.points(data, {"model": codec, "pca": pca})
    files = {
        MODEL: to_npz(arrays),
        DIAGNOSTICS: to_npz(diagnostics),
        PICTURE: thumbnail.reconstructions(data, codec, pca),
    }
    run.encode = codec.encode
    return run.measure(each_epoch=False), files


def stored_model(run: Snapshot, model: Autoencoder) -> tuple[Codec, Arrays]:
    """The content of a model's file, and the codec that it gives. `model` is the run's, or a copy."""
    data = run.data
    k = run.spec.k
    loaded, arrays = as_stored(run, model)
    arrays["signature"] = signature(loaded, data.train.features)
    arrays["leak"] = np.array(data.leak)
    codec = _with_code_moments(loaded, run)
    arrays |= _describe_codec("model", codec, baselines.held_out_scores(codec, data))
    arrays |= _describe_codec("pca", baselines.pca_codec(data, k), baselines.pca_scores(data, k))
    if isinstance(run.loss, nn.Module):
        arrays |= {f"objective/{name}": weight.detach().cpu().numpy() for name, weight in run.loss.named_parameters()}
    return codec, arrays


def as_stored(run: Snapshot, model: Autoencoder) -> tuple[Autoencoder, Arrays]:
    """The model as it will be loaded again, and the arrays that it is loaded from."""
    spec = run.spec
    arrays = to_arrays(model, spec.architecture, run.data.train.features, spec.device) | _describe_data(run)
    return rebuild(spec.architecture, spec.k, spec.init_seed, spec.dtype, arrays), arrays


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
