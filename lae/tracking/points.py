"""Which points of a run's curves go to MLflow. Its history file has them all."""

import math

import numpy as np

from lae.checkpoint import Progress
from lae.metrics import TRAIN_ERROR
from lae.tracking.store import Point

MOST_POINTS = 500
POINTS_PER_DOUBLING = 24  # of a longer run's epochs. Up to 100,000 epochs, that keeps under MOST_POINTS.


def new_points(progress: Progress, epochs: int, logged: dict[str, set[int]]) -> list[Point]:
    """The points whose steps are not yet in `logged`, to which they are added. The run plans so many `epochs`."""
    curves = progress.curves()
    has_diverged = progress.status == "diverged" and bool(curves)
    points = []
    for key, values in (curves | {"diverged/loss_train": curves[TRAIN_ERROR]} if has_diverged else curves).items():
        steps = _thinned(np.flatnonzero(~np.isnan(values)), epochs, has_ended=progress.status != "unfinished")
        points += [(key, value, step) for value, step in zip(values[steps].tolist(), steps.tolist(), strict=True)]
    if has_diverged:
        # MLflow shows a metric's last value as the result, and sorts NaN last. A run's page hides such metrics.
        points += [(key, math.nan, progress.epoch + 1) for key in curves]
    points += [(key, value, progress.epoch) for key, value in progress.metrics.items()]

    new = [(key, value, step) for key, value, step in points if step not in logged.get(key, ())]
    for key, _, step in new:
        logged.setdefault(key, set()).add(step)
    return new


def _thinned(steps: np.ndarray, epochs: int, has_ended: bool) -> np.ndarray:
    """Whether a step is kept depends on none that come after it, so it is the same however a run is interrupted."""
    if epochs <= MOST_POINTS:
        return steps
    places = np.arange(len(steps))
    strides = 2 ** np.log2(np.maximum(places // POINTS_PER_DOUBLING, 1)).astype(int)
    is_kept = places % strides == 0
    is_kept[-1:] |= has_ended
    return steps[is_kept]
