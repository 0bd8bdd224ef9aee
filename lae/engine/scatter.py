"""The points of the report's scatter plots. They hold no more of a user's rows than a figure can show."""

import numpy as np

from lae import axes
from lae.data.dataset import Dataset
from lae.data.rows import Rows
from lae.engine.codec import Codec

PLOTTED_ROWS = 1000
GRID = 250  # positions along each axis of a plot
MOST_CLASSES = 30  # more labels than this are names or ids, and none is kept
SMALLEST_CLASS = 5  # a rarer label could point to one person


def points(data: Dataset, codecs: dict[str, Codec]) -> dict[str, np.ndarray]:
    """Some rows: their codes in two dimensions, and planar data with its reconstruction."""
    rows = data.shown.sample(PLOTTED_ROWS)
    arrays = {}
    classes = _classes(rows)
    if classes is not None:
        arrays["labels"] = classes
    for name in codecs if classes is not None else ["pca"]:  # a biplot needs no classes
        codec = codecs[name]
        codes = np.concatenate([codec.encode(block) for block in rows.row_blocks()])
        if codes.shape[1] > 2:  # the plane in which they spread most
            codes = (codes - codec.code_mean) @ axes.fix_signs(np.linalg.eigh(codec.code_covariance)[1][:, :-3:-1])
        arrays[f"projection/{name}"] = _on_grid(codes * data.unit)
    if rows.features == 2:
        plane = rows.take()
        versions = {"data": plane} | {name: codec.decode(codec.encode(plane)) for name, codec in codecs.items()}
        for name, version in versions.items():
            arrays[f"plane/{name}"] = np.unique(_on_grid(rows.scaling.undo(version)), axis=0)
    return arrays


def _classes(rows: Rows) -> np.ndarray | None:
    """Each row's label, with "" for a rare one, or None if the labels are no classes."""
    if rows.labels is None:
        return None
    labels, counts = np.unique(np.asarray(rows.source.labels), return_counts=True)
    common = labels[counts >= SMALLEST_CLASS]
    if len(labels) > MOST_CLASSES or not len(common):
        return None
    return np.where(np.isin(rows.labels, common), rows.labels.astype(str), "")


def _on_grid(points: np.ndarray) -> np.ndarray:
    """Each point at the middle of its cell."""
    low = points.min(axis=0)
    step = np.ptp(points, axis=0) / GRID
    cells = np.floor((points - low) / np.where(step > 0, step, 1))
    return low + (cells + 0.5) * step
