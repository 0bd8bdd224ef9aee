"""A trained model as a function of NumPy rows, in float64, with the two anomaly scores."""

from dataclasses import dataclass

import numpy as np
import torch

from lae.engine.models import Autoencoder


@dataclass(frozen=True)
class Codec:
    """Rows and codes are in the model's units: see `Scaling`."""

    model: Autoencoder  # on the CPU, in float64 and in eval mode
    code_mean: np.ndarray  # over the training rows
    code_covariance: np.ndarray

    def encode(self, rows: np.ndarray) -> np.ndarray:
        return call(self.model.encode, rows)

    def decode(self, codes: np.ndarray) -> np.ndarray:
        return call(self.model.decode, codes)

    def scores(self, rows: np.ndarray) -> np.ndarray:
        """(n, 2): the mean squared error, and Hotelling's T², the code's squared Mahalanobis distance."""
        codes = self.encode(rows)
        residual, centred = self.decode(codes) - rows, codes - self.code_mean
        squared_distance = (centred @ np.linalg.pinv(self.code_covariance, 1e-14, hermitian=True) * centred).sum(axis=1)
        return np.column_stack([np.einsum("ij,ij->i", residual, residual) / rows.shape[1], squared_distance])

    def signature(self, features: int) -> np.ndarray:
        """What the model makes of four fixed rows. It changes if the model's code comes to do something else."""
        rows = np.cos(np.arange(4.0 * features)).reshape(4, features)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            codes = self.encode(rows)
            return np.column_stack([codes, ((self.decode(codes) - rows) ** 2).mean(axis=1)])


@torch.no_grad()
def call(function: Autoencoder, values: np.ndarray) -> np.ndarray:
    return function(torch.from_numpy(values)).numpy()
