"""What is measured at the end of every epoch."""

import numpy as np
import torch

from lae import axes
from lae.engine import objectives
from lae.engine.batches import Tensors
from lae.engine.models import Autoencoder
from lae.geometry import angles_between_bases, orthonormal_basis


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().to("cpu", torch.float64).numpy()


def sides(model: Autoencoder) -> dict[str, np.ndarray]:
    """The decoder's and the encoder's units as columns, (d, k). A nonlinear model has none."""
    if not hasattr(model, "matrices"):
        return {}
    encoder, decoder = model.matrices()
    units = to_numpy(decoder)
    return {"decoder": units, "encoder": units if torch.equal(encoder, decoder.t()) else to_numpy(encoder).T}


def losses(model: Autoencoder, tensors: Tensors, linear: bool) -> dict[str, float]:
    """Over all the rows: for a built-in `linear` model in float64, and from the covariance where there is one."""
    data, row = tensors.data, {}
    for part in ("train", "test"):
        error = 0.0
        for share, batch in tensors.whole(part, quadratic=linear):
            if linear:
                error += share * objectives.terms(model, batch).error().item()
            else:
                assert isinstance(batch, torch.Tensor)
                reconstruction = model.decode(model.encode(batch.clone()))  # a user's module may work in place
                error += share * objectives.mean_square(reconstruction, batch).item() * data.train.features
        row[f"loss/{part}"] = data.per_feature(error) if np.isfinite(error) else np.inf
    return row


def angle_metrics(prefix: str, angles: np.ndarray) -> dict[str, float]:
    return {
        f"{prefix}/angle_mean_deg": float(np.degrees(angles.mean())),
        f"{prefix}/angle_max_deg": float(np.degrees(angles.max())),
        f"{prefix}/grassmann": float(np.linalg.norm(angles)),
    }


def alignment(model: Autoencoder, reference: np.ndarray) -> dict[str, float | np.ndarray]:
    """Against PCA's top axes, (d, k)."""
    row: dict[str, float | np.ndarray] = {}
    units = sides(model)
    for side, own in units.items():
        if own.shape != reference.shape:
            raise ValueError("matrices() must give the encoder (k, features) and the decoder (features, k)")
        if side == "decoder" or own is not units["decoder"]:
            angles = angles_between_bases(reference, orthonormal_basis(own), reference.shape[1])
        row |= angle_metrics(side, angles) | {f"{side}/angles_deg": np.degrees(angles)}
    if units:
        row["axes/distance"] = axes.axis_distance(units["decoder"], reference)
    return row
