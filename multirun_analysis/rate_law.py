"""How fast gradient descent closes the largest angle θ: as measured, and as the eigenvalues predict.

Late in training, tan θ shrinks by the factor 1 − sμ at each step, with s = 2 · lr / features. With a and b the k-th and
the next eigenvalue, μ = a − b for tied weights. `_untied_mode` gives it for untied ones.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from lae.checkpoint import MODEL
from lae.diagnosis import forecast
from lae.diagnosis.evidence import Evidence
from lae.diagnosis.verdicts import EQUAL
from lae.metrics import ENCODER_ANGLES, LARGEST_ANGLE
from multirun_analysis.statistics import finite_exp

SMALL = 0.2  # tan θ, below which the law holds
MEASURED_FALL = 100  # the rate is measured over the last fall of tan θ by this factor
FEWEST_STEPS = 10  # in that fall, without momentum
MOST_LEAN = 10  # of the encoder for each degree of the decoder's; past it, the slow mode hardly shows in θ


class Descent(NamedTuple):
    """One run beside the law. A rate is the fall of ln tan θ in a step."""

    steps: np.ndarray  # at each epoch from 0
    tangents: np.ndarray  # tan θ there
    predicted_tangents: np.ndarray  # a curve at the predicted rate, which meets the run's where the measuring ends
    measured: float  # NaN if θ never fell far while the law held
    predicted: float


def descent(run: Evidence) -> Descent | None:
    """Compare a run with the law, if that applies to it."""
    if not _obeys_the_law(run):
        return None
    tangents = np.tan(np.radians(run.history[LARGEST_ANGLE]))
    if run.is_tied:
        pull = run.eigenvalues[run.k - 1] - run.eigenvalues[run.k]
        in_step = np.full(len(tangents), True)
    else:
        pull, encoders_lean = _untied_mode(run)
        if encoders_lean > MOST_LEAN:
            return None
        # An encoder that keeps its initial weights in faint directions drags the decoder along, at another rate.
        in_step = np.tan(np.radians(run.history[ENCODER_ANGLES][:, -1])) <= 2 * encoders_lean * tangents
    momentum = run.number("optimizer.momentum")
    rates = _rates(2 * run.rates / run.features * pull, momentum)
    predicted_fall = np.cumsum([0, *rates]) * run.steps_per_epoch
    steps = np.arange(len(tangents)) * run.steps_per_epoch

    window = _last_stretch(tangents, in_step & (tangents < SMALL) & (tangents > _floor(run, rates)))
    # Momentum takes some steps to settle, and until then the angle follows no single rate.
    if window and np.ptp(steps[list(window)]) < FEWEST_STEPS / (1 - momentum):
        window = None
    start, stop = window or (0, run.epochs)
    span = steps[stop] - steps[start]
    measured = np.log(tangents[start] / tangents[stop]) / span if window else np.nan
    predicted = (predicted_fall[stop] - predicted_fall[start]) / span
    line = tangents[stop] * finite_exp(predicted_fall[stop] - predicted_fall)
    return Descent(steps, tangents, line, measured, predicted)


def _obeys_the_law(run: Evidence) -> bool:
    """Whether it is plain SGD on a built-in linear model, with centred input and a gap at k."""
    is_plain = run.optimizer == "sgd" and not run.number("optimizer.weight_decay") and run.params["objective"] == "mse"
    is_linear = "architecture.tied" in run.params and not run.is_users("architecture")
    if run.params.get("schedule._target_", "").startswith("torch."):  # it may change the rate within an epoch
        return False
    if not (is_plain and is_linear and run.params["preprocess.center"] == "true" and run.has_trained):
        return False
    has_found_every_direction = run.metrics[LARGEST_ANGLE] < 45  # the untied law rests on the final weights
    has_a_choice = run.k < run.features and run.gap(run.k) >= EQUAL
    return has_a_choice and run.steps_are_certain and (run.is_tied or has_found_every_direction)


def _untied_mode(run: Evidence) -> tuple[float, float]:
    """Return μ, and how far the encoder leans towards the next axis for each degree that the decoder does.

    With Λ the top k eigenvalues, let the decoder lean by p and the encoder by q, both of shape (k,). The error rises by
    pᵀΛp − 2b pᵀq + b qᵀq. Gradient descent moves p by M⁻¹ and q by M times their slopes, where M is DDᵀ along the top
    axes. Weights that start small have M = I, which gives μ = (a + b) / 2 − √(((a − b) / 2)² + b²).
    """
    k = run.k
    along_axes = run.read(MODEL)["pca/axes"].T @ run.diagnostics["decoder"]
    balance = along_axes @ along_axes.T
    coupling = run.eigenvalues[k] * np.eye(k)
    curvature = np.block([[np.diag(run.eigenvalues[:k]), -coupling], [-coupling, coupling]])
    pulls, modes = linalg.eigh(curvature, linalg.block_diag(balance, np.linalg.inv(balance)))
    decoders, encoders = np.linalg.norm(modes[:, 0].reshape(2, k), axis=1)
    return pulls[0], encoders / max(decoders, 1e-12)


def _rates(shrinking: np.ndarray, momentum: float) -> np.ndarray:
    """Turn each sμ into a rate. With momentum β, the factor is the larger root of x² − (1 + β − sμ)x + β."""
    half_sum = (1 + momentum - shrinking) / 2
    factors = np.abs(np.abs(half_sum) + np.emath.sqrt(half_sum**2 - momentum))
    return -np.log(np.maximum(factors, 1e-300))


def _floor(run: Evidence, rates: np.ndarray) -> np.ndarray:
    """Return, for each epoch from 0, the tan θ under which rounding or the batches' noise takes over."""
    rounding = 10 * np.finfo(run.params["dtype"]).eps / np.clip(rates, 1e-300, 0.01)
    noise = np.tan(np.radians(forecast.noise_angle(run, run.rates.max(keepdims=True))))
    return np.append(np.inf, np.maximum(rounding, 2 * noise * np.sqrt(run.rates / run.rates.max())))


def _last_stretch(tangents: np.ndarray, is_usable: np.ndarray) -> tuple[int, int] | None:
    """Return the first and last epoch to measure between, if tan θ fell by a factor of 3 or more there."""
    if not is_usable.any():
        return None
    stop = np.flatnonzero(is_usable)[-1]
    is_outside = ~is_usable | (tangents > MEASURED_FALL * tangents[stop])
    start = np.flatnonzero(is_outside[:stop])[-1] + 1
    return (int(start), int(stop)) if tangents[start] > 3 * tangents[stop] else None
