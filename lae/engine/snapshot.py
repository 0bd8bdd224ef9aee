"""A run's model at one moment, with all that `lae.metrics` can ask of it. Each thing is computed when first asked."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
import torch

from lae import axes, metrics
from lae.config import options as o
from lae.config.spec import RunSpec
from lae.data.dataset import Dataset
from lae.engine import baselines, variational
from lae.engine.batches import Tensors
from lae.engine.linear_errors import Weights, errors_from_moments
from lae.engine.linear_fit import Fit, Sums
from lae.engine.losses import Loss, mean_square, terms
from lae.engine.models import Autoencoder
from lae.geometry import angles_between_bases, orthonormal_basis, padded_bases, principal_angles

HIGH_VARIANCE_SHARE = 0.99  # the directions beyond those that hold this much are the low-variance ones


class _Subspace(NamedTuple):
    """Angles to PCA's, each (..., k)."""

    decoder_angles: np.ndarray
    encoder_angles: np.ndarray
    axis_angles: np.ndarray  # of each principal axis to the decoder's subspace

    @classmethod
    def of(cls, encoder: np.ndarray, decoder: np.ndarray, reference: np.ndarray) -> _Subspace:
        k = reference.shape[1]
        basis = padded_bases(decoder)
        of_decoder = angles_between_bases(basis, reference, k)
        of_encoder = of_decoder if encoder is decoder else angles_between_bases(padded_bases(encoder), reference, k)
        return cls(of_decoder, of_encoder, axes.angles_to_span(reference, basis))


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
            values[metrics.AXIS_ANGLES] = np.degrees(self._subspace.axis_angles)
        return values

    @cached_property
    def errors(self) -> dict[str, float]:
        """The mean squared error per feature over each of the data's parts, in the data's units."""
        if self.spec.architecture.is_linear and self.data.moments:
            return errors_from_moments(_stacked([self.model]), self.data)[0]
        return {part: self._error(part) for part in self.data.parts}

    @torch.no_grad()
    def _error(self, part: str) -> float:
        """By a pass over the rows, which for a built-in linear model is in float64."""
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
    def _subspace(self) -> _Subspace:
        return _Subspace.of(self.encoder, self.decoder, self.reference)

    @property
    def decoder_angles(self) -> np.ndarray:
        """(k,), between the decoder's subspace and PCA's."""
        return self._subspace.decoder_angles

    @property
    def encoder_angles(self) -> np.ndarray:
        """(k,), between the encoder's subspace and PCA's."""
        return self._subspace.encoder_angles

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


def measure_together(snapshots: Sequence[Snapshot]) -> None:
    """Fill in the errors and angles of one linear run's epochs. For a small model, a hundred cost what a few do."""
    first = snapshots[0]
    weights = _stacked([snapshot.model for snapshot in snapshots])
    errors = errors_from_moments(weights, first.data)
    encoders = weights.encoder.mT
    decoders = encoders if weights.decoder is None else weights.decoder.mT
    subspaces = zip(*_Subspace.of(encoders, decoders, first.reference), strict=True)
    for place, (snapshot, angles) in enumerate(zip(snapshots, subspaces, strict=True)):
        snapshot.errors = errors[place]
        snapshot._units = encoders[place], decoders[place]
        snapshot._subspace = _Subspace(*angles)


def _stacked(models: Sequence[Autoencoder]) -> Weights:
    by_kind = zip(*(model.weights() for model in models), strict=True)
    arrays: Any = [None if same[0] is None else to_numpy(torch.stack(same)) for same in by_kind]
    return Weights(*arrays)


def to_numpy(tensor: torch.Tensor) -> np.ndarray:
    """In float64, on the CPU."""
    return tensor.detach().to("cpu", torch.float64).numpy()
