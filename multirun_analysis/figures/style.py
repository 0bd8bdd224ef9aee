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
from lae.metrics import METRICS

T = TypeVar("T")
Look = dict[str, Any]  # keyword arguments for Matplotlib's plot
# Okabe and Ito's colours, which the colour-blind can tell apart. Black is kept for PCA.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
MARKERS = "osD^vP"
DASHES = ("-", "--")
GREY = "#BBBBBB"
NEUTRAL = "#667788"  # for what is no configuration
WIDTH = 6.0  # inches
MOST_SERIES = 12
MOST_PANELS = 8
FLOOR: Look = {"color": "black", "linestyle": ":", "linewidth": 1.3}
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
    """Make a figure with `count` panels in up to so many columns. `size` is one panel's width and height in inches."""
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    width, height = size
    figure = Figure((max(6.5, width * columns), height * rows + 0.6), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def wrapped(text: str, width: int = 34) -> str:
    """Break text into at most four lines."""
    return textwrap.fill(text, width, max_lines=4, break_on_hyphens=False)


def evenly(items: Sequence[T], most: int) -> list[T]:
    """Pick up to `most` evenly spaced items, among them the first and the last."""
    indices = np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)
    return [items[index] for index in indices]


def floor_label(metric: str) -> str:
    """Say what the metric's floor is: for an angle that of the model's own optimum, and otherwise PCA's result."""
    if metric in METRICS and not METRICS[metric].needs_subspace:
        return "PCA"
    return "the uncentred optimum"


def series_names(configurations: pd.DataFrame, apart_from: str | None = None) -> pd.Series:
    """Name each configuration by all its factors but one. Those that then share a name are one series in a figure."""
    levels_by_name = configurations.drop(columns=apart_from or [], errors="ignore").to_dict("index")
    names = {name: factors.label(levels, levels.keys()) for name, levels in levels_by_name.items()}
    return pd.Series(names, configurations.index, dtype=str).fillna("")


def looks(names: pd.Series, scores: pd.Series) -> dict[str, Look]:
    """Choose how each series is drawn, given the series' `names` and `scores` by configuration.

    Of more series than the eye can follow, those with the lowest mean score get a colour and the rest are grey.
    """
    series = list(names.unique())
    coloured = series
    if len(series) > MOST_SERIES:
        coloured = list(scores.groupby(names).mean().nsmallest(len(COLOURS)).index)
    others = len(series) - len(coloured)
    grey = {"color": GREY, "zorder": 1, "marker": ".", "linestyle": "-", "label": f"{others} others"}
    by_series = dict.fromkeys(series, grey)
    for index, name in enumerate(coloured):
        # When the colours come round again, each has another marker and dash.
        lap, place = divmod(index, len(COLOURS))
        by_series[name] = {
            "color": COLOURS[place],
            "marker": MARKERS[(index + lap) % len(MARKERS)],
            "linestyle": DASHES[lap],
            "zorder": 3,
            "label": name,
        }
    return by_series


def logarithmic(axes: Axes, which: str = "y") -> None:
    """Make an axis logarithmic, with plain numbers on its ticks. Call it after plotting, since it reads the range."""
    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    low, high = axis.get_view_interval()
    if high / low < 4:  # too narrow to be sure of holding a power of ten
        axis.set_major_locator(ticker.MaxNLocator(5))
    elif high / low < 150:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5), numticks=7))
    else:
        axis.set_major_locator(ticker.LogLocator(subs=(1,), numticks=7))
    axis.set_major_formatter(ticker.FormatStrFormatter("%.9g"))
    axis.set_minor_locator(ticker.NullLocator())


def legend(figure: Figure, most_columns: int = 4) -> None:
    """Put one legend for all the panels below them, and make the figure taller to fit it."""
    handles = {}  # by label, so that each is listed once
    for axes in figure.axes:
        for handle, label in zip(*axes.get_legend_handles_labels(), strict=True):
            handles[label] = handle
    if not handles:
        return
    longest = min(70, max(map(len, handles)))
    column_inches = 0.7 + 0.07 * longest
    columns = max(1, min(most_columns, int(figure.get_figwidth() / column_inches)))
    rows = math.ceil(len(handles) / columns)
    figure.set_figheight(figure.get_figheight() + 0.18 * (rows - 1))
    labels = [wrapped(label, 70) for label in handles]
    figure.legend(handles.values(), labels, loc="outside lower center", ncols=columns)


@styled
def save(figure: Figure, formats: Sequence[str] = ("png", "pdf")) -> dict[str, bytes]:
    """Render a figure as the report does, with fonts that journals accept. This fixes the figure's layout.

    Parameters
    ----------
    figure : Figure
        Any Matplotlib figure.
    formats : sequence of str
        File extensions that Matplotlib knows.

    Returns
    -------
    dict of bytes
        Each file's content by its format. Nothing is written to the disk.

    Examples
    --------
    >>> from multirun_analysis import figures, load, seed_agreement
    >>> files = figures.save(figures.agreement(seed_agreement(load("demo"))))
    >>> list(files), files["pdf"][:4]
    (['png', 'pdf'], b'%PDF')
    """
    files = {}
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a name may hold letters that the font lacks
        for extension in formats:
            buffer = io.BytesIO()
            figure.savefig(buffer, format=extension, dpi=140)
            figure.set_layout_engine("none")  # laying out takes as long as drawing, and once is enough
            files[extension] = buffer.getvalue()
    return files
