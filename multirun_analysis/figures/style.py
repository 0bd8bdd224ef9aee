"""What the figures have in common."""

import io
import math
import textwrap
import warnings
from collections.abc import Sequence
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lae.metrics import METRICS

Look = dict[str, Any]  # keyword arguments for Matplotlib's plot
# For configurations alone. The first six are Okabe and Ito's, which the colour-blind can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#9C6B4E", "#8F62D6", "#8FA31E", "#E0245E")
MARKERS = "osD^vPX<>*"
LABEL_COLOURS = ("#6655CC", "#CC6677", "#44AA99", "#BBAA44", "#AA4499", "#337733")  # for classes and datasets
GREY = "#BBBBBB"
NEUTRAL = "#778899"  # for what is none of those
WIDTH = 5.5  # inches, so that its text is still 7.8 pt at the width of LaTeX's article
COLUMNS = 2
MOST_PANELS = 8
FLOOR: Look = {"color": "black", "linestyle": ":", "linewidth": 1.3}
# Matplotlib's own font has no Chinese, Japanese or Korean. Whichever of these are installed fill in.
MORE_FONTS = (
    *("Noto Sans CJK JP", "IPAGothic", "WenQuanYi Zen Hei", "Droid Sans Fallback"),
    *("Arial Unicode MS", "Hiragino Sans", "Yu Gothic", "Microsoft YaHei", "Malgun Gothic"),
)
SETTINGS: dict[Any, Any] = {
    "text.parse_math": False,  # a $ in a name is a dollar
    "font.family": ["DejaVu Sans", *sorted({*MORE_FONTS} & {*font_manager.get_font_names()}, key=MORE_FONTS.index)],
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titley": 1.0,  # searching for a free place is slow
    "figure.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # journals refuse Type 3
    "svg.fonttype": "none",  # the browser sets the text
}
SAVING: dict[str, Any] = {"svg": {"transparent": True}, "png": {"pil_kwargs": {"compress_level": 3}}}
styled = mpl.rc_context(SETTINGS)


def panels(count: int, height: float = 2.0, columns: int = COLUMNS) -> tuple[Figure, list[Axes]]:
    """Make a figure with `count` panels, each so many inches high."""
    columns = min(count, columns)
    rows = math.ceil(count / columns)
    figure = Figure((WIDTH, height * rows + (0.9 if rows == 1 else 0.4)), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, index + 1) for index in range(count)]


def wrapped(text: str, width: int = 32) -> str:
    """Break text into at most four lines."""
    return textwrap.fill(text, width, max_lines=4, break_on_hyphens=False)


def evenly[T](items: Sequence[T], most: int) -> list[T]:
    """Pick up to `most` evenly spaced items, among them the first and the last."""
    indices = np.linspace(0, len(items) - 1, min(most, len(items))).round().astype(int)
    return [items[index] for index in indices]


def floor_label(metric: str) -> str:
    """Say what the metric's floor is: for an angle that of the model's own optimum, and otherwise PCA's result."""
    if metric in METRICS and not METRICS[metric].needs_subspace:
        return "PCA"
    return "the uncentred optimum"


def logarithmic(axes: Axes, which: str = "y") -> None:
    """Make an axis logarithmic, with plain numbers on its ticks. Call it after plotting, since it reads the range."""
    axes.set(**{f"{which}scale": "log"})
    axis = getattr(axes, f"{which}axis")
    low, high = axis.get_view_interval()
    if high / low < 4:  # too narrow to be sure of holding a power of ten
        axis.set_major_locator(ticker.MaxNLocator(5 if which == "y" else 3))
    elif high / low < (150 if which == "y" else 60):
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5), numticks=7))
    else:
        axis.set_major_locator(ticker.LogLocator(subs=(1,), numticks=6))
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
    labels = [wrapped(label, 64) for label in handles]
    column_inches = 0.6 + 0.075 * min(64, max(map(len, handles)))
    columns = max(1, min(most_columns, int(figure.get_figwidth() / column_inches)))
    rows = math.ceil(sum(label.count("\n") + 1 for label in labels) / columns)
    figure.set_figheight(figure.get_figheight() + 0.18 * (rows - 1))
    figure.legend(handles.values(), labels, loc="outside lower center", ncols=columns, columnspacing=1.2)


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
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a name may hold letters that the fonts lack
        # Left to savefig, each format would be laid out anew and drawn twice.
        if engine := figure.get_layout_engine():
            engine.execute(figure)
        figure.set_layout_engine("none")
        figure.set_layout_engine(None)  # "none" alone leaves a stand-in
        for extension in formats:
            buffer = io.BytesIO()
            figure.savefig(buffer, format=extension, dpi=160, **SAVING.get(extension, {}))
            files[extension] = buffer.getvalue()
    return files
