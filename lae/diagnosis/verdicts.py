"""The verdict on a run, and on a configuration's seeds together. docs/verdicts.md gives the rules in words."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lae import axes, metrics
from lae.diagnosis import forecast
from lae.diagnosis.evidence import Evidence
from lae.diagnosis.remedies import Remedy, calm_the_encoder, centre, stop_sooner, train_longer, train_on
from lae.text import abridged

LIMIT = 5.0  # degrees: the largest angle that counts as learnt
EQUAL = 1e-6  # a smaller gap between two eigenvalues is lost when the rows are rounded to float32
CHANGE = 0.01  # of a nonlinear model's error: less than this counts as no change
WORSE = 0.05  # a linear model's test error this far above PCA's is pointed out
FEWEST_EPOCHS = 4  # that can show an error to have levelled off
TIME_ENOUGH = 6  # a forecast fall of ln tan θ, after which a run is not merely slow
TINY = 1e-300  # in place of an error of 0, which has no logarithm
GOOD = ("learnt", "converged")


@dataclass(frozen=True)
class Verdict:
    """What became of a run, or of a configuration."""

    name: str  # such as learnt or slow
    cause: str  # of one run, what it did; `over_seeds` makes whole sentences
    remedy: Remedy = Remedy()  # noqa: RUF009
    badness: float = 0  # the seed with the most speaks for the others
    seeds: str = ""  # such as "2 of 3", if not all of a configuration's seeds have this verdict

    @property
    def tally(self) -> str:
        """The name, as a table shows it."""
        return f"{self.name} ({self.seeds})" if self.seeds else self.name

    @property
    def is_all_well(self) -> bool:
        """If not, its sentence is worth telling."""
        return self.name in GOOD and not self.remedy.overrides

    @property
    def sentence(self) -> str:
        """The cause and the remedy."""
        advice = f" Try: {self.remedy.overrides}" if self.remedy.overrides else ""
        return f"{self.cause}.{advice}"


def judge(run: Evidence, limit: float = LIMIT) -> Verdict:
    """Say whether a finished run learnt PCA's subspace to within `limit` degrees, and if not, why."""
    return _judge_subspace(run, limit) if run.has_subspace else _judge_errors(run)


def over_seeds(verdicts: Sequence[Verdict], lost: int = 0) -> Verdict:
    """Sum up a configuration: by its commonest fault, if any seed has one. `lost` more seeds did not finish."""
    counts = Counter(verdict.name for verdict in verdicts)
    name = max(counts, key=lambda name: (name not in GOOD, counts[name], name))
    alike = [verdict for verdict in verdicts if verdict.name == name]
    worst = max(alike, key=lambda verdict: verdict.badness)
    seeds = len(verdicts) + lost
    share = f"{len(alike)} of {seeds}"
    cause = f"{name} in {share} seeds" if seeds > 1 else name
    others = [f"{count} {other}" for other, count in counts.items() if other != name and other not in GOOD]
    if lost:
        others.append(f"{lost} not finished")
    if others:
        cause += f", with {' and '.join(others)}"
    cause += f". The worst {worst.cause}" if len(alike) > 1 else f". It {worst.cause}"
    remedy = max((verdict.remedy for verdict in alike), key=lambda remedy: remedy.effort)
    return Verdict(name, cause, remedy, worst.badness, share if len(alike) < seeds else "")


def _judge_subspace(run: Evidence, limit: float) -> Verdict:
    k = run.k
    angle = run.metrics[metrics.LARGEST_ANGLE]
    if run.gap(k) < EQUAL:
        gapped = [other for other in range(1, len(run.eigenvalues)) if run.gap(other) >= EQUAL]
        nearest = min(gapped, key=lambda other: abs(other - k))
        cause = f"had no single subspace to find, because eigenvalues {k} and {k + 1} are equal"
        return Verdict("undefined", cause, Remedy(f"k={nearest}"))
    if collapse := _collapse(run):
        return Verdict("elsewhere", *collapse, badness=angle)
    if angle < limit:
        return _learnt(run, limit)

    if elsewhere := _other_optimum(run, limit):
        return Verdict("elsewhere", *elsewhere, badness=angle)
    if _is_noisy(run):
        batches = f"in batches of {run.batch_size}" if run.batch_size else "on the full batch"
        cause = f"levelled off at {angle:.3g}°, held there by a rate of {run.rates[-1]:.3g} {batches}"
        return Verdict("noisy", cause, train_longer(run, limit, is_noisy=True), angle)
    return Verdict("slow", _what_is_missing(run), train_longer(run, limit, is_noisy=False), angle)


def _learnt(run: Evidence, limit: float) -> Verdict:
    """With few rows, an untied encoder can be right on those and wrong on new ones."""
    angle = run.metrics[metrics.LARGEST_ANGLE]
    cause = f"came within {angle:.3g}° of PCA's subspace"
    fits_as_pca = run.metrics[metrics.TRAIN_ERROR] <= (1 + CHANGE) * run.metrics[metrics.PCA_TRAIN_ERROR]
    lacks_directions = len(run.eigenvalues) - 1 < run.features
    test, of_pca = (run.metrics.get(name, 0) for name in (metrics.TEST_ERROR, metrics.PCA_TEST_ERROR))
    if run.is_tied or not (fits_as_pca and lacks_directions and test > (1 + WORSE) * of_pca > 0):
        return Verdict("learnt", cause, badness=angle)
    cause += (
        f", but its test error is {test / of_pca - 1:.0%} above PCA's: "
        "the encoder keeps its initial weights in the directions that the training rows lack"
    )
    return Verdict("learnt", cause, calm_the_encoder(run), badness=limit * test / of_pca)


def _collapse(run: Evidence) -> tuple[str, Remedy] | None:
    """The cause and the remedy, if a linear VAE's optimum has fewer than k units."""
    beta = run.number("objective.beta")
    temperature = beta * run.metrics.get(metrics.NOISE, 0)
    collapsing = (run.eigenvalues[: run.k] <= temperature).sum()
    if not collapsing:
        return None
    cause = (
        f"has an optimum with {collapsing} of its {run.k} units collapsed: "
        f"their eigenvalues are at most βσ² = {temperature:.3g}"
    )
    noise = run.eigenvalues[run.k - 1] / beta / 2
    return cause, Remedy(f"objective.noise={noise:.2g}")


def _other_optimum(run: Evidence, limit: float) -> tuple[str, Remedy] | None:
    """The cause and the remedy, if the model's own optimum is not PCA's subspace."""
    floor = run.metrics.get(metrics.LARGEST_ANGLE_FLOOR, 0)
    if floor >= limit:
        cause = f"has no biases and uncentred input, so its own optimum lies {floor:.3g}° from PCA's subspace"
        return cause, centre(run, limit)
    is_uncentred = run.params["preprocess.center"] == "false"
    suspects = {
        "your model on uncentred input": ("preprocess.center=true", run.is_users("architecture") and is_uncentred),
        "your objective": ("objective=mse", run.is_users("objective")),
        "weight decay": ("optimizer.weight_decay=0", run.number("optimizer.weight_decay") > 0),
        "your model": ("architecture=tied", run.is_users("architecture")),
    }
    for suspect, (remedy, applies) in suspects.items():
        if applies and _has_settled(run):
            angle = run.metrics[metrics.LARGEST_ANGLE]
            return f"settled {angle:.3g}° away, so {suspect} seems to have another optimum", Remedy(remedy)
    return None


def _movement(run: Evidence) -> tuple[float, np.ndarray]:
    """Over the second half of training: how far ln tan θ fell, and its change in each epoch."""
    angles = np.radians(np.clip(run.history[metrics.LARGEST_ANGLE], 1e-12, 89.99))
    before, after = run.second_half(np.log(np.tan(angles)))
    return np.median(before) - np.median(after), np.diff(np.concatenate([before, after]))


def _has_settled(run: Evidence) -> bool:
    """Whether the largest angle has come to rest, with time enough to have moved on."""
    if run.optimizer == "lbfgs":
        return run.has_stopped_itself
    if not run.has_trained or forecast.fall(run, run.rates) < TIME_ENOUGH:
        return False
    fallen, changes = _movement(run)
    return abs(fallen) < 0.05 and np.median(np.abs(changes)) < 0.02


def _is_noisy(run: Evidence) -> bool:
    if run.optimizer == "lbfgs" or not run.has_trained:
        return False
    angle = run.metrics[metrics.LARGEST_ANGLE]
    time = forecast.fall(run, run.rates)
    fallen, changes = _movement(run)
    jitter = np.median(np.abs(changes))
    ups = changes[changes > 0].sum()
    downs = -changes[changes < 0].sum()
    if fallen > 0.5 and ups < downs / 4:  # it is still on its way down
        return False
    if time >= TIME_ENOUGH and angle < 3 * forecast.noise_angle(run, run.rates):
        return True
    wanders = jitter > 0.02 and fallen < 2 * jitter and min(ups, downs) > max(ups, downs) / 4
    # A direction that is far off and has had no time to turn is missing, however much it trembles.
    return bool(wanders and (time >= 3 or angle < 15))


def _what_is_missing(run: Evidence) -> str:
    captured = run.diagnostics["captured"]
    missed = axes.missed(captured).tolist()
    directions = missed or [captured.argmin() + 1]
    which = f"direction{'s' if len(directions) > 1 else ''} {abridged(list(map(str, directions)), 4)}"
    gap = f"{100 * run.gap(run.k):.2g}%" if run.gap(run.k) < 0.1 else f"{run.gap(run.k):.0%}"
    which += f", whose gap is {gap}" if directions == [run.k] else f", with a gap of {gap} at k"
    ending = f"ended {run.metrics[metrics.LARGEST_ANGLE]:.3g}° off"
    cause = f"{ending}, and did not find {which}" if missed else f"{ending}, most of all in {which}"
    if run.last_share_of_rate < 0.25:
        share = f"{run.last_share_of_rate:.0%}" if run.last_share_of_rate >= 0.005 else "under 1%"
        cause += f"; the rate had fallen to {share} by then"
    return cause


def _judge_errors(run: Evidence) -> Verdict:
    """A nonlinear model has no subspace, and goes by its errors."""
    if not run.has_trained:
        return Verdict("undertrained", "did not train", train_on(run))
    shortfall = run.metrics.get(metrics.LIKELIHOOD, 0) - run.metrics.get(metrics.ELBO, 0)
    if shortfall > run.features and run.number("objective.beta") == 1:
        cause = f"ended with an ELBO {shortfall:,.0f} nats below probabilistic PCA's likelihood"
        return Verdict("undertrained", cause, train_on(run, is_stuck=True), shortfall)
    train = np.maximum(run.history[metrics.TRAIN_ERROR], TINY)
    variance = run.eigenvalues.sum() / run.features
    is_stuck = variance - train[-1] < (variance - run.metrics[metrics.PCA_TRAIN_ERROR]) / 2
    if run.has_stopped_itself and run.keeps_its_best and not is_stuck:
        best = int(run.history[metrics.VALIDATION_ERROR].argmin())
        return Verdict("converged", f"kept the weights of epoch {best}, whose validation error was the lowest")
    test = np.maximum(run.history.get(metrics.TEST_ERROR, train), TINY)
    before, after = run.second_half(test)

    best = int(test.argmin())
    rise = min(test[-1], np.median(after)) / test[best] - 1
    has_fitted_on = np.median(run.second_half(train)[1]) < train[best]  # if not, the best epoch was luck
    jitter = np.median(np.abs(np.diff(np.log(test[best:]), 2))) if best < run.epochs - 4 else 0
    if has_fitted_on and rise > max(CHANGE, 2 * jitter):
        cause = f"passed its best test error at epoch {best}, and ended {test[-1] / test[best] - 1:.0%} above it"
        return Verdict("overfitted", cause, stop_sooner(run, best), rise)

    # Noise lowers the best error by chance, and a falling rate lowers the median. Progress lowers both.
    fall = 1 - max(after.min() / before.min(), np.median(after) / np.median(before))
    if fall > CHANGE and not run.has_stopped_itself:
        cause = f"was still improving: its error fell by {fall:.0%} in the last quarter of training"
        return Verdict("undertrained", cause, train_on(run, is_stuck), fall)
    if is_stuck:
        return Verdict("undertrained", "explains under half as much variance as PCA", train_on(run, is_stuck), 1)
    if run.epochs < FEWEST_EPOCHS and not run.has_stopped_itself:
        return Verdict("undertrained", "had too few epochs to level off", train_on(run))
    return Verdict("converged", f"levelled off at an error of {test[-1]:.4g}", badness=test[-1])
