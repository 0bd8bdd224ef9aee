"""Whether rows drift, as those in time order do. Test rows drawn at random are then no fair stand-in for later ones."""

import numpy as np

from lae.data.source import Source

TOO_ALIKE = 0.3
FEWEST_ROWS = 100
MOST_VALUES = 1 << 18
NOTE = (
    "Neighbouring rows are much alike, so random test rows flatter the model and can set no anomaly thresholds. "
    "If the rows are in time order, use split=ordered."
)


def likeness(source: Source) -> float:
    """The features' mean correlation between rows a hundredth of the file apart. Sorting by class does not count."""
    n, d = source.values.shape
    if n < FEWEST_ROWS:
        return 0.0
    lag = n // 100
    earlier = np.linspace(0, n - lag - 1, min(n - lag, max(FEWEST_ROWS, MOST_VALUES // d))).astype(int)
    positions = np.concatenate([earlier, earlier + lag])
    rows = source.values[positions].astype(np.float64)
    rows -= rows[0].copy()  # so that a constant feature is exactly 0
    classes = np.zeros(len(rows), int)
    if source.labels is not None:
        _, by_label = np.unique(source.labels[positions], return_inverse=True)
        if by_label.max() < len(rows) / 20:  # more labels than that are no classes
            classes = by_label
    for label in np.unique(classes):
        rows[classes == label] -= rows[classes == label].mean(axis=0)
    first, second = np.split(rows, 2)
    variances = (rows**2).mean(axis=0)
    varying = variances > 0
    return float(np.mean((first * second).mean(axis=0)[varying] / variances[varying])) if varying.any() else 0.0
