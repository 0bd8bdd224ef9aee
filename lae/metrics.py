"""Every metric, declared once: its name in MLflow, how it is measured, and how a report shows it.

To add one, write one more `declare`. Its function takes a `Snapshot` of a run and returns a number, or None where the
metric does not apply. It is then logged, summarised over seeds and shown in the report, with a
curve if it is measured at each epoch.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from lae import axes

if TYPE_CHECKING:
    from lae.engine.snapshot import Snapshot

Measure = Callable[["Snapshot"], float | np.floating | None]


@dataclass(frozen=True)
class Metric:
    """What is known of one metric."""

    name: str
    title: str  # in reports
    measure: Measure
    each_epoch: bool = False  # if not, it is measured once, on the finished model
    needs_subspace: bool = True  # which a nonlinear model lacks
    higher_is_better: bool = False  # such a metric is drawn on a linear axis, and the others on a logarithmic one
    geometric: bool = False  # whether its statistics are taken on logarithms, as suits angles and distances
    ceiling: float = np.inf  # the most that it can be
    floor: str = ""  # the metric that says what it would reach at the model's own optimum, or at PCA's
    table: Literal["summary", "axes", ""] = "summary"  # the report's table that always shows it
    column: tuple[str, str] | None = None  # its heading and number format in the terminal's table

    @property
    def can_select(self) -> bool:
        """Whether a search may go by it."""
        return self.each_epoch and (self.geometric or self.name in ("loss/validation", "loss/train"))


METRICS: dict[str, Metric] = {}  # by name, in the order of a report's rows


def declare(name: str, title: str, measure: Measure, **details: Any) -> str:
    """Add a metric, with any of `Metric`'s other fields, and return its name."""
    METRICS[name] = Metric(name, title, measure, **details)
    return name


def title(name: str) -> str:
    """What a report calls the metric. An undeclared one goes by its name."""
    return METRICS[name].title if name in METRICS else name


def higher_is_better(name: str) -> bool:
    """Whether the best run is the one with the highest value."""
    return name in METRICS and METRICS[name].higher_is_better


def is_geometric(name: str) -> bool:
    """Whether seeds are averaged by their geometric mean, and levels compared by their ratio."""
    return name in METRICS and METRICS[name].geometric


def is_users(name: str) -> bool:
    """Whether it comes from one of the user's metrics, or is a term of their objective."""
    return name not in METRICS and name.startswith((CUSTOM, OBJECTIVE))


def _mean_degrees(angles: np.ndarray | None) -> float | None:
    return None if angles is None else np.degrees(angles.mean())


def _largest_degrees(angles: np.ndarray | None) -> float | None:
    return None if angles is None else np.degrees(angles.max())


def _geodesic(angles: np.ndarray | None) -> float | None:
    return None if angles is None else float(np.linalg.norm(angles))


# Errors: mean squares per feature, in the data's units.
_ERROR = {"needs_subspace": False, "table": ""}
TRAIN_ERROR = declare(
    "loss/train",
    "training error",
    lambda run: run.errors["train"],
    each_epoch=True,
    floor="pca/loss_train",
    column=("training error", ".6g"),
    **_ERROR,
)
TEST_ERROR = declare(
    "loss/test",
    "test error",
    lambda run: run.errors.get("test"),
    each_epoch=True,
    floor="pca/loss_test",
    column=("test error", ".6g"),
    **_ERROR,
)
VALIDATION_ERROR = declare(
    "loss/validation", "validation error", lambda run: run.errors.get("validation"), each_epoch=True, **_ERROR
)
PCA_TRAIN_ERROR = declare(
    "pca/loss_train",
    "PCA's training error",
    lambda run: run.data.pca_error("train", run.spec.k),
    column=("PCA's", ".6g"),
    **_ERROR,
)
PCA_TEST_ERROR = declare(
    "pca/loss_test",
    "PCA's test error",
    lambda run: run.data.pca_error("test", run.spec.k) if len(run.data.test) else None,
    column=("PCA's", ".6g"),
    **_ERROR,
)

# The subspace: principal angles to that of PCA's top k axes.
_ANGLE = {"geometric": True, "ceiling": 90}
_MEAN = {**_ANGLE, "each_epoch": True, "floor": "floor/angle_mean_deg"}
_LARGEST = {**_ANGLE, "each_epoch": True, "floor": "floor/angle_max_deg"}
_DISTANCE = {"geometric": True, "each_epoch": True, "floor": "floor/grassmann"}
MEAN_ANGLE = declare(
    "decoder/angle_mean_deg",
    "mean angle (°)",
    lambda run: _mean_degrees(run.decoder_angles),
    table="",
    column=("mean angle°", ".3g"),
    **_MEAN,
)
LARGEST_ANGLE = declare(
    "decoder/angle_max_deg",
    "largest angle (°)",
    lambda run: _largest_degrees(run.decoder_angles),
    column=("max angle°", ".3g"),
    **_LARGEST,
)
GRASSMANN = declare(
    "decoder/grassmann",
    "Grassmann distance",
    lambda run: _geodesic(run.decoder_angles),
    column=("Grassmann", ".3g"),
    **_DISTANCE,
)
ENCODER_MEAN_ANGLE = declare(
    "encoder/angle_mean_deg",
    "encoder's mean angle (°)",
    lambda run: _mean_degrees(run.encoder_angles),
    table="",
    column=("encoder's mean°", ".3g"),
    **_MEAN,
)
declare(
    "encoder/angle_max_deg",
    "encoder's largest angle (°)",
    lambda run: _largest_degrees(run.encoder_angles),
    table="",
    **_LARGEST,
)
declare(
    "encoder/grassmann",
    "encoder's Grassmann distance",
    lambda run: _geodesic(run.encoder_angles),
    table="",
    **_DISTANCE,
)
MEAN_ANGLE_FLOOR = declare(
    "floor/angle_mean_deg",
    "floor of the mean angle (°)",
    lambda run: _mean_degrees(run.floor_angles),
    table="",
    **_ANGLE,
)
LARGEST_ANGLE_FLOOR = declare(
    "floor/angle_max_deg",
    "floor of the largest angle (°)",
    lambda run: _largest_degrees(run.floor_angles),
    table="",
    **_ANGLE,
)

# A scale for those: how far the test rows' own PCA lies from the training rows'.
HELD_OUT_MEAN_ANGLE = declare(
    "pca/held_out_angle_mean_deg",
    "held-out PCA's mean angle (°)",
    lambda run: _mean_degrees(run.held_out_angles),
    table="",
    **_ANGLE,
)
HELD_OUT_LARGEST_ANGLE = declare(
    "pca/held_out_angle_max_deg",
    "held-out PCA's largest angle (°)",
    lambda run: _largest_degrees(run.held_out_angles),
    **_ANGLE,
)

# For a model that is not one of the linear four: the decoder's best linear fit over the training rows' codes.
_FIT = {"needs_subspace": False, "each_epoch": True}
FIT_MEAN_ANGLE = declare(
    "fit/angle_mean_deg",
    "fit's mean angle (°)",
    lambda run: _mean_degrees(run.fit_angles),
    column=("fit's mean°", ".3g"),
    **_FIT,
    **_ANGLE,
)
FIT_LARGEST_ANGLE = declare(
    "fit/angle_max_deg", "fit's largest angle (°)", lambda run: _largest_degrees(run.fit_angles), **_FIT, **_ANGLE
)
declare(
    "fit/grassmann", "fit's Grassmann distance", lambda run: _geodesic(run.fit_angles), geometric=True, table="", **_FIT
)
NONLINEAR_SHARE = declare(
    "fit/nonlinear_share",
    "nonlinear share",
    lambda run: run.fit and run.fit.nonlinear_share,
    ceiling=1,
    column=("nonlinear share", ".3g"),
    **_FIT,
)

# What training minimises. A user's objective logs its own terms under the same prefix, and their metrics under CUSTOM.
OBJECTIVE = "objective/"
CUSTOM = "custom/"
_OBJECTIVE = {"needs_subspace": False, "each_epoch": True}
declare("objective/loss", "objective", lambda run: run.objective_value, **_OBJECTIVE)
ELBO = declare(
    "objective/elbo",
    "ELBO (nats)",
    lambda run: run.bound and run.bound.elbo,
    higher_is_better=True,
    floor="pca/log_likelihood",
    column=("ELBO", ".7g"),
    **_OBJECTIVE,
)
LIKELIHOOD = declare(
    "pca/log_likelihood",
    "probabilistic PCA's log-likelihood",
    lambda run: run.noise and run.data.pca.log_likelihood(run.spec.k, run.noise),
    needs_subspace=False,
    higher_is_better=True,
    column=("PCA's", ".7g"),
)
declare("objective/kl", "KL divergence (nats)", lambda run: run.bound and run.bound.kl, table="", **_OBJECTIVE)
ACTIVE_UNITS = declare(
    "objective/active_units",
    "active units",
    lambda run: run.bound and run.bound.active_units,
    higher_is_better=True,
    column=("active units", ".3g"),
    **_OBJECTIVE,
)
NOISE = declare("objective/noise", "σ²", lambda run: run.noise, needs_subspace=False, table="")

# A classifier's accuracy on the test rows, with downstream=true.
_ACCURACY = {"needs_subspace": False, "higher_is_better": True, "ceiling": 1}
ACCURACY = declare(
    "accuracy/codes",
    "accuracy",
    lambda run: run.accuracy("codes"),
    floor="accuracy/pca",
    table="",
    column=("accuracy", ".4f"),
    **_ACCURACY,
)
declare("accuracy/pca", "accuracy on PCA's codes", lambda run: run.accuracy("pca"), table="", **_ACCURACY)
declare("accuracy/raw", "accuracy on the features", lambda run: run.accuracy("raw"), **_ACCURACY)

# The axes: how the decoder's single units lie within the subspace.
AXIS_DISTANCE = declare(
    "axes/distance",
    "axis-alignment distance",
    lambda run: axes.axis_distance(run.decoder, run.reference),
    each_epoch=True,
    geometric=True,
    ceiling=1,
    table="axes",
)
UNIT_ANGLE = declare(
    "axes/unit_angle_mean_deg",
    "unit to own axis (°)",
    lambda run: _mean_degrees(axes.unit_angles(run.decoder, run.reference)),
    table="axes",
    **_ANGLE,
)
declare("axes/non_orthogonality", "non-orthogonality", lambda run: axes.non_orthogonality(run.decoder), table="axes")
declare(
    "axes/prefix_overlap",
    "prefix overlap",
    lambda run: axes.prefix_overlap(run.decoder, run.reference).mean(),
    higher_is_better=True,
    ceiling=1,
    table="axes",
)
declare(
    "axes/effective_rank",
    "effective rank",
    lambda run: axes.effective_rank(run.decoder),
    higher_is_better=True,
    table="axes",
)
ENCODER_LOW_VARIANCE_SHARE = declare(
    "encoder/low_variance_share",
    "encoder's low-variance share",
    lambda run: run.low_variance_share(run.encoder),
    table="",
)


def _recovered_axis_distance(run: Snapshot) -> float | None:
    if run.recovered_pca is None:
        return None
    recovered_axes, _ = run.recovered_pca
    return axes.axis_distance(recovered_axes, run.reference)


def _recovered_eigenvalue_error(run: Snapshot) -> float | None:
    if run.recovered_pca is None:
        return None
    _, eigenvalues = run.recovered_pca
    errors = np.abs(eigenvalues / run.data.pca.eigenvalues[: run.spec.k] - 1)
    return errors.max() if np.isfinite(errors).all() else None


declare(
    "l2/axis_distance", "recovered axes' distance", _recovered_axis_distance, geometric=True, ceiling=1, table="axes"
)
EIGENVALUE_ERROR = declare(
    "l2/eigenvalue_error", "recovered eigenvalues' error", _recovered_eigenvalue_error, table="axes"
)

# In the store and the CSV files alone.
MISSED_DIRECTIONS = declare(
    "axes/missed_directions",
    "missed directions",
    lambda run: len(axes.missed(axes.captured(run.decoder, run.reference))),
    table="",
)
declare(
    "decoder/low_variance_share",
    "decoder's low-variance share",
    lambda run: run.low_variance_share(run.decoder),
    table="",
)
declare(
    "floor/grassmann",
    "floor of the Grassmann distance",
    lambda run: _geodesic(run.floor_angles),
    geometric=True,
    table="",
)
declare("l2/penalty", "λ", lambda run: None if run.penalty is None else run.penalty * run.data.unit**2, table="")

# The report works this one out, since it depends on the limit.
STEPS_TO_LIMIT = declare("steps_to_limit", "number of steps", lambda run: None, geometric=True, table="")

RATE = "lr"  # logged at each epoch too, but it is no result

# In history.npz alone, with k numbers for each epoch.
DECODER_ANGLES = "decoder/angles_deg"
ENCODER_ANGLES = "encoder/angles_deg"
AXIS_ANGLES = "decoder/axis_angles_deg"  # of each principal axis to the decoder's subspace
