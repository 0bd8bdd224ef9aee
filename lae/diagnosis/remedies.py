"""Settings that mend a run that fell short, as overrides to add to its command."""

from typing import NamedTuple

import numpy as np

from lae.diagnosis import forecast
from lae.diagnosis.evidence import Evidence
from lae.metrics import NOISE

BUDGETS = (20, 50, 100, 200, 500, 1000, 2000, 5000)  # epochs; past these, L-BFGS is far quicker
FALL_NEEDED = 8  # of ln tan θ, which takes even an unlucky start from 89.7° to 5°
BRISK_ADAM = 0.01  # a rate that is stable, and that a cosine schedule can calm
USUAL_ADAM = 0.001
MOST_EPOCHS = 100_000
STEEP = 1e4  # a fall of the eigenvalues, past which L-BFGS crawls on all but a built-in model's mse


class Remedy(NamedTuple):
    """Of the remedies for a configuration's seeds, the one with the most `effort` serves them all."""

    overrides: str = ""
    effort: float = 0


def train_longer(run: Evidence, limit: float, is_noisy: bool) -> Remedy:
    """The smallest change of the epochs, the schedule and Adam's rate that is forecast to reach `limit` degrees."""
    if run.optimizer == "lbfgs":
        return _longer_lbfgs(run)
    if not run.has_trained:
        return _switch_to_lbfgs(run)
    needed = FALL_NEEDED + max(0.0, np.log(5 / limit))
    if not is_noisy:  # where the forecast was too hopeful once, it will be again
        needed = max(needed, 3 * forecast.fall(run, run.rates))
    own_rate = run.rates.max()
    is_calm = not is_noisy and np.ptp(run.rates) == 0 and forecast.noise_angle(run, run.rates) < limit / 3

    for epochs in (budget for budget in BUDGETS if budget >= 2 * run.epochs):
        rate = own_rate
        is_too_slow = own_rate < BRISK_ADAM and epochs > 10 * run.epochs
        is_too_wild = own_rate > BRISK_ADAM and is_noisy
        if run.optimizer == "adam" and (is_too_slow or is_too_wild):
            rate = BRISK_ADAM
        stays_constant = is_calm and rate == own_rate
        shape = np.ones(epochs) if stays_constant else (1 + np.cos(np.pi * np.arange(epochs) / epochs)) / 2
        if forecast.fall(run, rate * shape) < needed or forecast.noise_angle(run, rate * shape) > limit / 3:
            continue
        changes = {} if stays_constant else _as_cosine(run, rate * shape, limit)
        if rate != own_rate:
            changes["optimizer.lr"] = rate
        if run.number("optimizer.weight_decay"):  # the forecast knows nothing of it
            changes["optimizer.weight_decay"] = 0
        return Remedy(_written({"epochs": epochs, **changes}), epochs)
    return _switch_to_lbfgs(run)


def centre(run: Evidence, limit: float) -> Remedy:
    """Centring, with what it takes so that the run is then neither slow nor noisy."""
    more = Remedy() if run.has_stopped_itself else train_longer(run, limit, is_noisy=False)
    return Remedy(f"preprocess.center=true {more.overrides}".strip(), more.effort)


def calm_the_encoder(run: Evidence) -> Remedy:
    """Small initial weights, or else an encoder that follows the decoder."""
    can_shrink = not run.is_users("architecture") and "init.std" not in run.params
    return Remedy("init=normal", 1) if can_shrink else _tie(run)


def _tie(run: Evidence) -> Remedy:
    has_bias = run.params.get("architecture.bias") == "true"
    return Remedy("architecture=tied_bias" if has_bias else "architecture=tied", np.inf)


def train_on(run: Evidence, is_stuck: bool = False) -> Remedy:
    """More epochs for a nonlinear model. One that `is_stuck` gets Adam's usual rate, or rows of an even size."""
    epochs = min(max(50, 5 * run.epochs), MOST_EPOCHS)
    changes: dict[str, object] = {} if run.has_stopped_itself else {"epochs": epochs}
    if is_stuck and run.optimizer == "adam" and not USUAL_ADAM / 3 < run.number("optimizer.lr") < 3 * USUAL_ADAM:
        changes["optimizer.lr"] = USUAL_ADAM
    if is_stuck and not changes and not run.is_standardised:
        changes["preprocess"] = "standardize"
    return Remedy(_written(changes), epochs)


def stop_sooner(run: Evidence, best: int) -> Remedy:
    """For a model that was at its best after so many epochs. L-BFGS cannot watch the validation error."""
    if run.optimizer == "lbfgs":
        return Remedy(f"epochs={max(best, 1)}", -best)
    return Remedy("schedule=plateau split.validation_fraction=0.1")


def _as_cosine(run: Evidence, rates: np.ndarray, limit: float) -> dict[str, object]:
    """What it takes for the rate to fall as low as `rates` do."""
    if "schedule.min_lr" in run.params and not run.is_users("schedule"):
        changes: dict[str, object] = {}
        lowest = run.number("schedule.min_lr")
    else:
        changes = {"schedule": "cosine"}
        lowest = 1e-5
    if lowest > rates[0] / 10 or forecast.noise_angle(run, rates + lowest) > limit / 2:
        changes["schedule.min_lr"] = 0
    return changes


def _longer_lbfgs(run: Evidence) -> Remedy:
    allowed = int(run.params["epochs"])
    is_steep = run.eigenvalues[0] > STEEP * run.eigenvalues[run.k - 1]
    is_plain = run.params["objective"] == "mse" and not run.is_users("architecture")
    crawls = is_steep and not is_plain and allowed >= 200
    if crawls and not run.is_tied and not run.is_users("architecture") and NOISE not in run.metrics:
        return _tie(run)
    if (crawls or (is_steep and NOISE in run.metrics)) and not run.is_standardised:
        return Remedy("preprocess=standardize", np.inf)
    if run.has_stopped_itself and run.number("optimizer.tolerance") > 0:
        return Remedy("optimizer.tolerance=0", allowed)
    return Remedy(f"epochs={min(max(200, 5 * allowed), MOST_EPOCHS)}", 5 * allowed)


def _switch_to_lbfgs(run: Evidence) -> Remedy:
    """It names all that L-BFGS needs, since the command may name the opposite."""
    changes = {"optimizer": "lbfgs", "schedule": "constant", "batch_size": "null", "dtype": "float64", "epochs": 200}
    if run.params["objective"] == "rotation":  # which L-BFGS cannot follow
        changes["objective"] = "nested"
    return Remedy(_written(changes), np.inf)


def _written(changes: dict[str, object]) -> str:
    return " ".join(f"{key}={value}" for key, value in changes.items())
