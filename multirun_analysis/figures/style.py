"""What the figures have in common."""

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any, TypeVar

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lae import factors

T = TypeVar("T")
# Okabe and Ito's colours, which the colour-blind can tell apart. Black is kept for PCA.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MARKERS = "osD^vP"
DASHES = ("-", "--")
GREY = "#BBBBBB"
MOST_SERIES = 12
MOST_PANELS = 8
FLOOR: dict[str, Any] = {"color": "black", "linestyle": ":", "linewidth": 1.3}
SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a name is a dollar
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # journals refuse Type 3
}
styled = mpl.rc_context(SETTINGS)


def panels(count: int, columns: int = 4, size: tuple[float, float] = (2.9, 2.5)) -> tuple[Figure, list[Axes]]:
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure((max(6.5, size[0] * columns), size[1] * rows + 0.6), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def wrapped(text: str, width: int = 34) -> str:
    return textwrap.fill(text, width, max_lines=4, break_on_hyphens=False)


def evenly(items: Sequence[T], most: int) -> list[T]:
    """Up to `most` of the items, with the first and the last."""
    return [items[index] for index in np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)]


def series_names(configurations: pd.DataFrame, apart_from: str | None = None) -> pd.Series:
    """Each configuration's name, less one factor."""
    records = configurations.drop(columns=apart_from or [], errors="ignore").to_dict("index")
    names = {name: factors.label(own, own) for name, own in records.items()}
    return pd.Series(names, configurations.index, dtype=str).fillna("")


def looks(names: pd.Series, scores: pd.Series) -> dict[str, dict[str, Any]]:
    """How each series is drawn. Of more than the eye can follow, those with the lowest mean score get a colour."""
    distinct = list(names.unique())
    if len(distinct) > MOST_SERIES:
        chosen = list(scores.groupby(names).mean().nsmallest(len(COLOURS)).index)
    else:
        chosen = distinct
    others = {
        "color": GREY,
        "zorder": 1,
        "marker": ".",
        "linestyle": "-",
        "label": f"{len(distinct) - len(chosen)} others",
    }
    return dict.fromkeys(distinct, others) | {
        name: {
            "color": COLOURS[index % len(COLOURS)],
            "marker": MARKERS[(index + index // len(COLOURS)) % len(MARKERS)],
            "linestyle": DASHES[index // len(COLOURS)],
            "zorder": 3,
            "label": name,
        }
        for index, name in enumerate(chosen)
    }


def logarithmic(axes: Axes, which: str = "y") -> None:
    """With plain numbers on the ticks. Call it after plotting."""
    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    low, high = axis.get_view_interval()
    if high / low < 4:
        axis.set_major_locator(ticker.MaxNLocator(5))
    else:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if high / low < 150 else (1,), numticks=7))
    axis.set_major_formatter(ticker.FormatStrFormatter("%.9g"))
    axis.set_minor_locator(ticker.NullLocator())


def legend(figure: Figure, most_columns: int = 4) -> None:
    entries = {
        label: handle for axes in figure.axes for handle, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    if entries:
        labels = [wrapped(label, 70) for label in entries]
        fitting = int(figure.get_figwidth() / (0.7 + 0.07 * min(70, max(map(len, entries)))))
        columns = max(1, min(most_columns, fitting))
        figure.set_figheight(figure.get_figheight() + 0.18 * (math.ceil(len(entries) / columns) - 1))
        figure.legend(entries.values(), labels, loc="outside lower center", ncols=columns)


@styled
def save(figure: Figure, formats: Sequence[str] = ("png", "pdf")) -> dict[str, bytes]:
    files = {}
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a name may hold letters that the font lacks
        for kind in formats:
            buffer = io.BytesIO()
            figure.savefig(buffer, format=kind, dpi=140)
            figure.set_layout_engine("none")  # laying out takes as long as drawing, and once is enough
            files[kind] = buffer.getvalue()
    return files
