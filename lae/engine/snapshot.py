"""A run's model at one moment, with all that `lae.metrics` can ask of it. Each thing is computed when first asked."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch

from lae import axes, metrics
from lae.config import options as o
from lae.config.spec import RunSpec
from lae.data.dataset import Dataset
from lae.engine import baselines, variational
from lae.engine.batches import Tensors
from lae.engine.linear_fit import Fit, Sums
from lae.engine.losses import Loss, mean_square, terms
from lae.engine.models import Autoencoder
from lae.geometry import angles_between_bases, orthonormal_basis, principal_angles

HIGH_VARIANCE_SHARE = 0.99  # the directions beyond those that hold this much are the low-variance ones


class Snapshot:
    """Arrays are NumPy's, in float64 and in the model's units. Angles are in radians, ascending.

    Attributes
    ----------
    spec : RunSpec
    data : Dataset
    model : torch.nn.Module
        In eval mode.
    reference : ndarray (features, k)
        PCA's top axes.
    encode : callable
        From rows (n, features) to codes (n, k). Only the metrics that are measured once have it.
    """

    def __init__(self, spec: RunSpec, model: Autoencoder, loss: Loss, tensors: Tensors, reference: np.ndarray) -> None:
        self.spec: RunSpec = spec
        self.model = model
        self.loss = loss
        self.data: Dataset = tensors.data
        self.reference: np.ndarray = reference
        self.has_subspace = hasattr(model, "matrices")
        self.encode: Callable[[np.ndarray], np.ndarray] | None = None
        self._tensors = tensors
        self._sums = Sums()

    @torch.no_grad()
    def measure(self, each_epoch: bool) -> dict[str, Any]:
        """The metrics that are measured at each epoch, or else those that are measured once."""
        values: dict[str, Any] = {}
        for metric in metrics.METRICS.values():
            applies = metric.each_epoch == each_epoch and (self.has_subspace or not metric.needs_subspace)
            if applies and (value := metric.measure(self)) is not None:
                values[metric.name] = float(value)
        if each_epoch and self.has_subspace:
            values[metrics.DECODER_ANGLES] = np.degrees(self.decoder_angles)
            values[metrics.ENCODER_ANGLES] = np.degrees(self.encoder_angles)
            values[metrics.AXIS_ANGLES] = np.degrees(axes.angles_to_span(self.reference, self._decoder_basis))
        return values

    @cached_property
    def errors(self) -> dict[str, float]:
        """The mean squared error per feature over each of the data's parts, in the data's units."""
        return {part: self._error(part) for part in self.data.parts}

    @torch.no_grad()
    def _error(self, part: str) -> float:
        """For a built-in linear model in float64, and from the covariance where there is one."""
        linear = self.spec.architecture.is_linear
        total = 0.0
        for share, batch in self._tensors.whole(part, quadratic=linear):
            if linear:
                total += share * terms(self.model, batch).error().item()
            else:
                assert isinstance(batch, torch.Tensor)
                may_work_in_place = self.spec.is_custom
                codes = self.model.encode(batch.clone() if may_work_in_place else batch)
                reconstruction = self.model.decode(codes.clone())
                total += share * mean_square(reconstruction, batch).item() * self.data.train.features
                if part == "train":
                    self._sums.add(codes, reconstruction)
        return self.data.per_feature(total) if np.isfinite(total) else np.inf

    @cached_property
    def fit(self) -> Fit | None:
        """The best linear map from the training rows' codes to their reconstructions, unless the model is that."""
        if self.spec.architecture.is_linear or not np.isfinite(self.errors["train"]):  # which fills in the sums
            return None
        return self._sums.fit()

    @cached_property
    def fit_angles(self) -> np.ndarray | None:
        """(k,), between that map's subspace and PCA's."""
        if self.fit is None:
            return None
        directions = self.fit.directions
        basis = orthonormal_basis(directions) if directions.size else directions
        return angles_between_bases(self.reference, basis, self.spec.k)

    @cached_property
    def objective(self) -> o.Objective:
        """With what follows from the data filled in."""
        return self.spec.objective.for_data(self.data.pca.eigenvalues, self.data.train.features, self.spec.k)

    @property
    def objective_value(self) -> float | None:
        """On all the training rows, for a built-in one on a linear model. That of `mse` is the training error."""
        if not self.spec.architecture.is_linear or isinstance(self.objective, o.Mse | o.Custom):
            return None
        shares = self._tensors.whole("train", quadratic=True)
        return sum(share * self.loss(self.model, batch).item() for share, batch in shares) * self.data.unit**2

    @cached_property
    def bound(self) -> variational.Bound | None:
        """Under objective=vae."""
        if not isinstance(self.objective, o.Vae):
            return None
        return variational.bound(self.objective, self.model, self.loss, self._tensors)

    @property
    def noise(self) -> float | None:
        """σ², under objective=vae."""
        return self.objective.noise if isinstance(self.objective, o.Vae) else None

    @cached_property
    def _units(self) -> tuple[np.ndarray, np.ndarray]:
        encoder, decoder = self.model.matrices()
        if decoder.shape != self.reference.shape or encoder.shape != self.reference.T.shape:
            raise ValueError("matrices() must give the encoder (k, features) and the decoder (features, k)")
        of_decoder = to_numpy(decoder)
        is_tied = torch.equal(encoder, decoder.T)
        return of_decoder if is_tied else to_numpy(encoder).T, of_decoder

    @property
    def encoder(self) -> np.ndarray:
        """(features, k), with a column for each unit."""
        return self._units[0]

    @property
    def decoder(self) -> np.ndarray:
        """(features, k), with a column for each unit."""
        return self._units[1]

    @cached_property
    def _decoder_basis(self) -> np.ndarray:
        return orthonormal_basis(self.decoder)

    @cached_property
    def decoder_angles(self) -> np.ndarray:
        """(k,), between the decoder's subspace and PCA's."""
        return angles_between_bases(self.reference, self._decoder_basis, self.spec.k)

    @cached_property
    def encoder_angles(self) -> np.ndarray:
        """(k,), between the encoder's subspace and PCA's."""
        if self.encoder is self.decoder:
            return self.decoder_angles
        return angles_between_bases(self.reference, orthonormal_basis(self.encoder), self.spec.k)

    @cached_property
    def floor_angles(self) -> np.ndarray | None:
        """Between PCA's subspace and the model's own optimum, if it has no biases and its input is not centred."""
        if self.spec.architecture.has_bias or self.spec.preprocess.center:
            return None
        return principal_angles(self.data.uncentred_pca.axes[:, : self.spec.k], self.reference)

    @cached_property
    def held_out_angles(self) -> np.ndarray | None:
        """Between PCA's subspace and that of the test rows' own PCA, if those span k dimensions."""
        held_out = self.data.held_out_axes[:, : self.spec.k]
        if held_out.shape[1] < self.spec.k:
            return None
        return angles_between_bases(self.reference, held_out, self.spec.k)

    def low_variance_share(self, units: np.ndarray) -> float | None:
        """The share of the squared weights in the directions that hold the last 1% of the variance."""
        if not self.data.moments:  # of wide data, only the top axes are known
            return None
        eigenvalues = self.data.pca.eigenvalues
        high = int(np.searchsorted(eigenvalues.cumsum(), HIGH_VARIANCE_SHARE * eigenvalues.sum())) + 1
        return axes.weight_outside(units, self.data.pca.axes[:, : max(self.spec.k, high)])

    @property
    def penalty(self) -> float | None:
        """λ, if the objective has the one penalty from which PCA can be recovered."""
        return self.spec.objective.uniform_penalty(float(self.data.pca.eigenvalues[self.spec.k - 1]))

    @cached_property
    def recovered_pca(self) -> tuple[np.ndarray, np.ndarray] | None:
        """The axes and the eigenvalues that the decoder's SVD gives under that penalty."""
        return None if self.penalty is None else axes.recover_pca(self.decoder, self.penalty)

    def accuracy(self, inputs: Literal["codes", "pca", "raw"]) -> float | None:
        """Of a classifier on the model's codes, on PCA's or on the features, with downstream=true."""
        if not self.spec.downstream:
            return None
        if inputs == "codes":
            assert self.encode
            return baselines.accuracy(self.data, self.encode)
        return baselines.baseline_accuracy(self.data, self.spec.k if inputs == "pca" else None)


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """In float64, on the CPU."""
    return tensor.detach().to("cpu", torch.float64).numpy()
