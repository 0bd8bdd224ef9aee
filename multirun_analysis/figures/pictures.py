"""What single runs learnt. Each function takes arrays by the name of their run."""

from collections.abc import Mapping

import numpy as np
from matplotlib.figure import Figure

from lae.axes import directions
from lae.checkpoint import Arrays
from multirun_analysis.figures import style

DIVERGING = "RdBu_r"
MOST_CLASSES = 12
UNITS_SHOWN = 10


@style.styled
def bases(runs: Mapping[str, Arrays]) -> Figure:
    """The first decoder units above PCA's axes. The arrays are a run's diagnostics and model together."""
    figure, all_axes = style.panels(len(runs), 2, (5.6, 1.6))
    for axes, (name, arrays) in zip(all_axes, runs.items(), strict=True):
        reference, shape = arrays["pca/axes"][:, :UNITS_SHOWN], tuple(arrays["image_shape"].astype(int))
        rows = {"learnt": directions(arrays["decoder"][:, :UNITS_SHOWN])}
        if "recovered_axes" in arrays:
            rows["its SVD"] = arrays["recovered_axes"][:, :UNITS_SHOWN]
        rows["PCA"] = reference
        # A sign means nothing, so each unit takes that of its own axis.
        signed = [units * np.where((units * reference).sum(axis=0) < 0, -1, 1) for units in rows.values()]
        sheet = np.block([[_tile(unit, shape) for unit in units.T] for units in signed])
        axes.imshow(
            sheet, cmap=DIVERGING, vmin=-1, vmax=1, aspect="equal" if shape else "auto", interpolation="nearest"
        )
        axes.set_yticks((np.arange(len(rows)) + 0.5) * len(sheet) / len(rows) - 0.5, list(rows))
        count = reference.shape[1]
        axes.set_xticks((np.arange(count) + 0.5) * sheet.shape[1] / count - 0.5, map(str, range(1, count + 1)))
        axes.tick_params(length=0)
        axes.spines[:].set_visible(False)
        axes.set_title(style.wrapped(name, 70))
    return figure


def _tile(unit: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """An image in one channel, or for a table a strip with a band for each feature, in a blank frame."""
    tile = unit.reshape(*shape[:2], -1).mean(axis=2) if shape else np.repeat(unit[:, None], 8, axis=1)
    return np.pad(tile / (np.abs(tile).max() or 1), 1, constant_values=np.nan)


@style.styled
def code_covariances(runs: Mapping[str, Arrays]) -> Figure:
    figure, all_axes = style.panels(len(runs), 3, (3.4, 2.9))
    for axes, (name, arrays) in zip(all_axes, runs.items(), strict=True):
        covariance = arrays["code_covariance"]
        limit, edge = np.abs(covariance).max() or 1, len(covariance) + 0.5
        image = axes.imshow(covariance, cmap=DIVERGING, vmin=-limit, vmax=limit, extent=(0.5, edge, edge, 0.5))
        ticks = style.evenly(range(1, len(covariance) + 1), 4)
        axes.set(title=style.wrapped(name), xlabel="unit", xticks=ticks, yticks=ticks)
        figure.colorbar(image, shrink=0.8)
    return figure


@style.styled
def projections(runs: Mapping[str, Arrays]) -> Figure:
    """Test rows by label, in the autoencoder's code and in PCA's."""
    figure, all_axes = style.panels(2 * len(runs), 4, (2.9, 2.9) if len(runs) > 1 else (4.5, 4))
    pairs = zip(all_axes[::2], all_axes[1::2], strict=True)
    for pair, (name, arrays) in zip(pairs, runs.items(), strict=True):
        labels = arrays["labels"].astype(str)
        classes, sizes = np.unique(labels[labels != ""], return_counts=True)
        common = sorted(classes[np.argsort(-sizes, kind="stable")[:MOST_CLASSES]], key=lambda text: (len(text), text))
        for axes, (key, heading) in zip(pair, {"model": name, "pca": "PCA at the same k"}.items(), strict=True):
            codes = arrays[f"projection/{key}"]
            x, y = codes.T if codes.shape[1] == 2 else (codes[:, 0], np.arange(len(codes)))
            if (rare := ~np.isin(labels, common)).any():
                axes.plot(x[rare], y[rare], ".", color=style.GREY, markersize=3, label="other labels")
            for index, label in enumerate(common):
                colour, marker = style.COLOURS[index % len(style.COLOURS)], "o+"[index // len(style.COLOURS)]
                own = labels == label
                axes.plot(
                    x[own], y[own], marker, color=colour, ms=2.5 + 2 * (marker == "+"), alpha=0.8, label=f" {label}"
                )
            axes.set(title=style.wrapped(heading), ylabel="test row" * (codes.shape[1] == 1))
    style.legend(figure, MOST_CLASSES)
    return figure


@style.styled
def planes(runs: Mapping[str, Arrays]) -> Figure:
    """Two-dimensional test rows, and where each model sends them."""
    figure, all_axes = style.panels(len(runs))
    looks = {
        "data": ("test rows", style.GREY, 5),
        "pca": ("PCA", "black", 2),
        "model": ("autoencoder", style.COLOURS[1], 2),
    }
    for axes, (name, arrays) in zip(all_axes, runs.items(), strict=True):
        for key, (label, colour, size) in looks.items():
            axes.plot(*arrays[f"plane/{key}"].T, ".", color=colour, markersize=size, label=label)
        axes.set_title(style.wrapped(name))
    style.legend(figure)
    return figure
