"""What single runs learnt. Each function takes arrays by the name of their run."""

from collections.abc import Mapping
from typing import Literal

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lae.axes import directions
from lae.checkpoint import Arrays
from multirun_analysis.figures import style

DIVERGING = "RdBu_r"
MOST_CLASSES = 12
UNITS_SHOWN = 10


@style.styled
def bases(runs: Mapping[str, Arrays]) -> Figure:
    """Picture the first ten decoder units of linear runs, above PCA's axes.

    Parameters
    ----------
    runs : mapping of str to dict of ndarray
        By each panel's title, a run's diagnostics and model together. The arrays used are `decoder`, `pca/axes` and
        any `recovered_axes`, each of shape (features, k), and `image_shape`.

    Returns
    -------
    Figure
        With a panel for each run. A unit is drawn as an image, or for a table as a strip of its features.

    Examples
    --------
    >>> from multirun_analysis import figures, load
    >>> results = load("demo")
    >>> run_id = results.finished["run_id"].iloc[-1]
    >>> figure = figures.bases({"last run": results.arrays(run_id) | results.arrays(run_id, "model.npz")})
    >>> [label.get_text() for label in figure.axes[0].get_yticklabels()]
    ['learnt', 'PCA']
    """
    figure, all_axes = style.panels(len(runs), 1.6, columns=1)
    for axes, (name, arrays) in zip(all_axes, runs.items(), strict=True):
        rows = _rows_of_units(arrays)
        shape = tuple(arrays["image_shape"].astype(int))
        sheet = np.block([[_tile(unit, shape) for unit in units.T] for units in rows.values()])
        aspect: Literal["equal", "auto"] = "equal" if shape else "auto"
        axes.imshow(sheet, cmap=DIVERGING, vmin=-1, vmax=1, aspect=aspect, interpolation="nearest")
        height, width = sheet.shape
        unit_count = rows["PCA"].shape[1]
        axes.set_yticks(_tile_centres(len(rows), height), list(rows))
        axes.set_xticks(_tile_centres(unit_count, width), map(str, range(1, unit_count + 1)))
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        axes.set_title(style.wrapped(name, 64))
    return figure


def _rows_of_units(arrays: Arrays) -> Arrays:
    """Return the units (features, shown) for each row of a run's picture, by the row's label."""
    reference = arrays["pca/axes"][:, :UNITS_SHOWN]
    rows = {"learnt": directions(arrays["decoder"][:, :UNITS_SHOWN])}
    if "recovered_axes" in arrays:
        rows["its SVD"] = arrays["recovered_axes"][:, :UNITS_SHOWN]
    rows["PCA"] = reference
    # A sign means nothing, so each unit takes that of the axis below it.
    return {label: np.where((units * reference).sum(axis=0) < 0, -units, units) for label, units in rows.items()}


def _tile(unit: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Turn a unit into an image in one channel, or for a table a strip with a band for each feature, and frame it."""
    tile = unit.reshape(*shape[:2], -1).mean(axis=2) if shape else np.repeat(unit[:, None], 8, axis=1)
    return np.pad(tile / (np.abs(tile).max() or 1), 1, constant_values=np.nan)


def _tile_centres(count: int, pixels: int) -> np.ndarray:
    """Return where the middles lie of `count` equal tiles that fill so many pixels."""
    return (np.arange(count) + 0.5) * pixels / count - 0.5


@style.styled
def code_covariances(runs: Mapping[str, Arrays]) -> Figure:
    """Picture the covariance of each run's codes. PCA's is diagonal, and falls from left to right.

    Parameters
    ----------
    runs : mapping of str to dict of ndarray
        By each panel's title, a run's diagnostics. The array used is `code_covariance`, of shape (k, k).

    Returns
    -------
    Figure
        With a panel and a colour bar for each run.

    Examples
    --------
    >>> from multirun_analysis import figures, load
    >>> results = load("demo")
    >>> figure = figures.code_covariances({"last run": results.arrays(results.finished["run_id"].iloc[-1])})
    >>> figure.axes[0].get_title()
    'last run'
    """
    figure, all_axes = style.panels(len(runs), 2.3)
    for axes, (name, arrays) in zip(all_axes, runs.items(), strict=True):
        covariance = arrays["code_covariance"]
        k = len(covariance)
        limit = np.abs(covariance).max() or 1
        extent = (0.5, k + 0.5, k + 0.5, 0.5)  # which numbers the units from 1
        image = axes.imshow(covariance, cmap=DIVERGING, vmin=-limit, vmax=limit, extent=extent)
        ticks = style.evenly(range(1, k + 1), 4)
        axes.set(title=style.wrapped(name), xlabel="unit", xticks=ticks, yticks=ticks)
        figure.colorbar(image, shrink=0.8)
    return figure


@style.styled
def projections(runs: Mapping[str, Arrays]) -> Figure:
    """Plot the codes of some rows, coloured by label, beside PCA's codes of the same rows.

    Parameters
    ----------
    runs : mapping of str to dict of ndarray
        By each panel's title, the diagnostics of a run on labelled data. The arrays used are `labels`, of shape
        (rows,), and `projection/model` and `projection/pca`, of shape (rows, 2), or (rows, 1) at k = 1.

    Returns
    -------
    Figure
        With a panel for each run, and one for PCA on each dataset. Labels past the 12 most common are grey.

    Examples
    --------
    >>> import numpy as np
    >>> from multirun_analysis import figures
    >>> codes = np.array([[0.0, 1.0], [1.0, 0.0], [1.0, 1.0]])
    >>> arrays = {"labels": np.array(["a", "b", "b"]), "projection/model": -codes, "projection/pca": codes}
    >>> [axes.get_title() for axes in figures.projections({"my run": arrays}).axes]
    ['my run', 'PCA']
    """
    shown = []  # each panel's title, codes, labels and name for an axis
    for name, arrays in runs.items():
        labels = arrays["labels"].astype(str)
        is_whole_code = len(arrays.get("code_covariance", ())) <= 2
        shown.append((name, arrays["projection/model"], labels, "unit " if is_whole_code else "code's axis "))
        reference = arrays["projection/pca"]
        if not any(heading == "PCA" and _look_alike(codes, reference) for heading, codes, *_ in shown):
            shown.append(("PCA", reference, labels, "PC"))
    figure, all_axes = style.panels(len(shown), 2.4)
    for axes, (heading, codes, labels, axis) in zip(all_axes, shown, strict=True):
        axes.set(title=style.wrapped(heading), xlabel=f"{axis}1", ylabel=f"{axis}2")
        scatter_by_label(axes, codes, labels)
    style.legend(figure, MOST_CLASSES)
    return figure


def _look_alike(a: np.ndarray, b: np.ndarray) -> bool:
    return a.shape == b.shape and np.allclose(a, b, rtol=0, atol=np.ptp(a) / 100)


def scatter_by_label(axes: Axes, codes: np.ndarray, labels: np.ndarray) -> None:
    """Plot codes (rows, 2), or codes (rows, 1) against the row's number, with a look for each common label."""
    if codes.shape[1] == 2:
        x, y = codes.T
    else:
        x, y = codes[:, 0], np.arange(len(codes))
        axes.set_ylabel("row")
    common = _common_labels(labels)
    is_rare = ~np.isin(labels, common)
    if is_rare.any():
        rest = "other labels" if common else None
        axes.plot(x[is_rare], y[is_rare], ".", color=style.GREY if common else style.NEUTRAL, markersize=3, label=rest)
    for index, label in enumerate(common):
        lap, place = divmod(index, len(style.LABEL_COLOURS))
        colour = style.LABEL_COLOURS[place]
        marker, size = ("+", 4.5) if lap else ("o", 2.5)
        in_class = labels == label
        # Without the space, Matplotlib would leave a label that starts with an underscore out of the legend.
        axes.plot(x[in_class], y[in_class], marker, color=colour, markersize=size, alpha=0.8, label=f" {label}")


def _common_labels(labels: np.ndarray) -> list[str]:
    """Return the most common labels, sorted with the shorter first, so that 2 comes before 10."""
    classes, sizes = np.unique(labels[labels != ""], return_counts=True)
    largest = classes[np.argsort(-sizes, kind="stable")[:MOST_CLASSES]]
    return sorted(largest, key=lambda text: (len(text), text))


@style.styled
def planes(runs: Mapping[str, Arrays]) -> Figure:
    """Plot rows of two features, with their reconstructions by the autoencoder and by PCA.

    Parameters
    ----------
    runs : mapping of str to dict of ndarray
        By each panel's title, the diagnostics of a run on data of two features. The arrays used are `plane/data`,
        `plane/pca` and `plane/model`, each of shape (points, 2).

    Returns
    -------
    Figure
        With a panel for each run.

    Examples
    --------
    >>> import numpy as np
    >>> from multirun_analysis import figures
    >>> rows = np.array([[-1.0, 0.5], [0.0, -1.0], [1.0, 0.5]])
    >>> figure = figures.planes({"my run": {"plane/data": rows, "plane/pca": rows * [1, 0], "plane/model": rows}})
    >>> [line.get_label() for line in figure.axes[0].lines]
    ['rows', 'PCA', 'autoencoder']
    """
    figure, all_axes = style.panels(len(runs))
    for axes, (name, arrays) in zip(all_axes, runs.items(), strict=True):
        axes.plot(*arrays["plane/data"].T, ".", color=style.GREY, markersize=5, label="rows")
        axes.plot(*arrays["plane/pca"].T, ".", color="black", markersize=2, label="PCA")
        axes.plot(*arrays["plane/model"].T, ".", color=style.LABEL_COLOURS[1], markersize=2, label="autoencoder")
        axes.set(title=style.wrapped(name), xlabel="first feature", ylabel="second feature")
    style.legend(figure)
    return figure
