"""A trained model as a function of NumPy rows in float64: how it is stored, built again and scored."""

from dataclasses import dataclass

import numpy as np
import torch

from lae.checkpoint import Arrays, section
from lae.config import options as o
from lae.engine import attributes, models
from lae.engine.models import Autoencoder
from lae.engine.randomness import seeded


@dataclass(frozen=True)
class Codec:
    """Rows and codes are in the model's units: see `Scaling`."""

    model: Autoencoder  # as `rebuild` gives it
    code_mean: np.ndarray  # over the training rows
    code_covariance: np.ndarray

    def encode(self, rows: np.ndarray) -> np.ndarray:
        return call(self.model, "encode", rows)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        return call(self.model, "decode", codes)

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """(n, 2): the mean squared error, and Hotelling's T², the code's squared Mahalanobis distance."""
        codes = self.encode(rows)
        residual = self.decode(codes) - rows
        centred = codes - self.code_mean
        squared_distance = (centred @ self._code_precision * centred).sum(axis=1)
        return np.column_stack([np.einsum("ij,ij->i", residual, residual) / rows.shape[1], squared_distance])

    def squared_errors(self, rows: np.ndarray) -> np.ndarray:
        """(n, features)."""
        return (self.decode(self.encode(rows)) - rows) ** 2

    @torch.enable_grad()
    def half_slopes_of_t2(self, rows: np.ndarray) -> np.ndarray:
        """(n, features). An encoder that has no derivative gives zeros."""
        x = torch.tensor(rows, dtype=precision(self.model), requires_grad=True)
        codes = self.model.encode(x.clone())
        if not codes.requires_grad:
            return np.zeros_like(rows)
        pull = (codes.detach().numpy() - self.code_mean) @ self._code_precision
        [slopes] = torch.autograd.grad(codes, x, torch.tensor(pull, dtype=codes.dtype), materialize_grads=True)
        return slopes.double().numpy()

    @property
    def _code_precision(self) -> np.ndarray:
        return np.linalg.pinv(self.code_covariance, 1e-14, hermitian=True)


@torch.no_grad()
def call(model: Autoencoder, method: str, values: np.ndarray) -> np.ndarray:
    """The model's `encode` or `decode` on a copy of `values`, since it may work in place."""
    return getattr(model, method)(torch.tensor(values, dtype=precision(model))).double().numpy()


def precision(model: Autoencoder) -> torch.dtype:
    """The dtype that the model computes in."""
    return next(model.parameters()).dtype.to_real()


def _fixed_rows(features: int) -> np.ndarray:
    return np.cos(np.arange(4.0 * features)).reshape(4, features)


def signature(model: Autoencoder, features: int) -> np.ndarray:
    """What the model makes of four fixed rows. It changes if the model's code comes to do something else."""
    rows = _fixed_rows(features)
    with seeded(0):
        codes = call(model, "encode", rows)
        errors = ((call(model, "decode", codes) - rows) ** 2).mean(axis=1)
    return np.column_stack([codes, errors])


def to_arrays(model: Autoencoder, architecture: o.Architecture, features: int, device: str) -> Arrays:
    """All that `rebuild` needs of a model in eval mode."""
    arrays = {f"weights/{name}": weight.cpu().numpy() for name, weight in model.state_dict().items()}
    if isinstance(architecture, o.Custom):
        # A module that keeps its last input must not carry the user's rows into the store.
        with torch.no_grad():
            model.decode(model.encode(torch.tensor(_fixed_rows(features), dtype=precision(model), device=device)))
        arrays |= {f"attributes/{name}": array for name, array in attributes.save(model).items()}
    return arrays


def load(model: Autoencoder, weights: dict[str, torch.Tensor], owner: object, kept: Arrays, device: str) -> None:
    """Give a new model its `weights`, and the `owner`, which holds it, the attributes that were `kept`."""
    if kept:
        model.load_state_dict(weights, strict=False)  # an attribute may be a view of a weight
        attributes.restore(owner, kept, device)  # and it may fill a buffer that began as None
    model.load_state_dict(weights)


def rebuild(architecture: o.Architecture, k: int, seed: int, dtype: str, arrays: Arrays) -> Autoencoder:
    """A stored model on the CPU, in eval mode. It is in float64, unless its code works in its own `dtype` alone."""
    features = len(arrays["offset"])
    image_shape = tuple(map(int, arrays["image_shape"]))

    def build() -> Autoencoder:
        with seeded(seed):
            model = models.construct(architecture, features, k, image_shape, dtype).eval()
        weights = {name: torch.tensor(array) for name, array in section(arrays, "weights/").items()}
        load(model, weights, model, section(arrays, "attributes/"), "cpu")
        return model

    model = build().double()
    try:
        signature(model, features)
    except RuntimeError:  # such as a product with a float32 tensor that is no parameter
        return build()
    return model
