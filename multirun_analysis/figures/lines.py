"""Centres over seeds as lines, with their intervals as bands."""

from collections import defaultdict

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lae.errors import LaeError
from lae.metrics import TEST_ERROR, TRAIN_ERROR, title
from lae.text import counted
from multirun_analysis.figures import style
from multirun_analysis.figures.key import Key, plain_key

FEW_SEEDS = 5  # are drawn one by one
MOST_POINTS = 300  # of a line
MOST_SHORTFALLS = 3  # that a panel names
ROUNDING = 1e-12  # a floor that is so small a share of a line's start is 0


def drawn_interval(estimates: pd.DataFrame, ceiling: float = np.inf) -> tuple[pd.Series, pd.Series]:
    """Cut the intervals at the ceiling, and at a tenth of the lowest seed, so that they do not flatten the lines."""
    low = np.maximum(estimates["ci_low"], estimates["min"] / 10)
    high = estimates["ci_high"].clip(upper=ceiling)
    return low, high


@style.styled
def bands(
    estimates: pd.DataFrame,
    configurations: pd.DataFrame,
    metric: str,
    floors: pd.Series | None = None,
    along: str = "epoch",
    label: str | None = None,
    log: bool = True,
    ceiling: float = np.inf,
    key: Key | None = None,
    seeds: pd.DataFrame | None = None,
) -> Figure:
    """Draw each configuration's centre over seeds as a line, in a band that is its 95% interval.

    Parameters
    ----------
    estimates : DataFrame
        From `curves`, or with the same columns.
    configurations : DataFrame, shape (configurations, factors)
        `Results.configurations`, or some of its rows.
    metric : str
        One of the values in the column `metric` of `estimates`.
    floors : Series, optional
        By configuration, a level to mark with a dotted line, such as PCA's error.
    along : str
        The column of `estimates` for the horizontal axis.
    label : str, optional
        For the vertical axis. By default it is the metric's title.
    log : bool
        Whether the vertical axis is logarithmic, where the values allow that.
    ceiling : float
        The bands are cut off here.
    key : Key, optional
        From `key`.
    seeds : DataFrame, optional
        `Results.history`, or a table like it. Up to five seeds are then drawn as thin lines, in place of the band.

    Returns
    -------
    Figure
        With a panel for each k, up to eight. If k is no factor, the first of several factors takes its place.

    Examples
    --------
    >>> from multirun_analysis import curves, figures, load
    >>> results = load("demo")
    >>> figure = figures.bands(curves(results), results.configurations, "decoder/angle_mean_deg")
    >>> [axes.get_title() for axes in figure.axes]
    ['k=1', 'k=2']
    """
    lines = dict(list(estimates[estimates["metric"] == metric].groupby("configuration", sort=False)))
    if not lines:
        raise LaeError(f"there is no metric {metric!r}: choose from {', '.join(estimates['metric'].unique())}")
    key = key or plain_key(configurations)
    iterations = key.iterations if along == "epoch" else {}
    families = _families(configurations, key, iterations, lines)
    shown = style.evenly(list(families.items()), style.MOST_PANELS)
    runs = {} if seeds is None else dict(list(seeds.groupby("configuration", sort=False)))

    figure, all_axes = style.panels(len(shown))
    for axes, ((heading, is_lbfgs), names) in zip(all_axes, shown, strict=True):
        drawn = {name: lines[name] for name in names if name in lines}
        opacity = max(0.05, 0.18 / max(1, len(drawn) / 2))  # many bands would pile up to mud
        for name, line in drawn.items():
            look = key.looks[name]
            line = _thinned(line)
            x = line[along] * iterations.get(name, 1)
            marker_size = 5 if len(line) == 1 else 0  # a line of one point would not show
            axes.plot(x, line["centre"], **look, linewidth=1.5, markersize=marker_size)
            faint = {"color": look["color"], "gid": look["gid"]}
            if look["color"] == style.GREY or line["n"].max() == 1:
                continue
            if name in runs and line["n"].max() <= FEW_SEEDS:
                single = runs[name].pivot(index=along, columns="run_id", values=metric).reindex(line[along])
                axes.plot(x, single.to_numpy(), **faint, linewidth=0.6, alpha=0.55)
            else:
                axes.fill_between(x, *drawn_interval(line, ceiling), **faint, alpha=opacity, lw=0)
        highest = max((line["centre"].max() for line in drawn.values()), default=0)
        family_floors = _distinct_floors(floors, names, ROUNDING * highest)
        for floor in family_floors:
            axes.axhline(floor, **style.FLOOR, label=style.floor_label(metric))
        centres = [line["centre"] for line in drawn.values()]
        if log and drawn and all(centre.max() > 0 and centre.min() >= 0 for centre in centres):
            if metric in (TRAIN_ERROR, TEST_ERROR):
                _zoom_past_the_start(axes, list(drawn.values()), family_floors)
            style.logarithmic(axes)
        _note_shortfalls(axes, key, names)
        axes.set(title=style.wrapped(heading), xlabel="iteration of L-BFGS" if is_lbfgs else along)
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True, min_n_ticks=1, steps=[1, 2, 2.5, 5, 10]))
    for axes in all_axes[:: style.COLUMNS]:
        axes.set_ylabel(label or title(metric))
    if len(shown) < len(families):
        figure.suptitle(f"{len(shown)} of {len(families)} panels")
    style.legend(figure)
    return figure


def _families(
    configurations: pd.DataFrame, key: Key, iterations: dict[str, int], lines: dict[str, pd.DataFrame]
) -> dict[tuple[str, bool], list[str]]:
    """Return each panel's configurations, by its heading and by whether they are of L-BFGS, whose epochs are longer."""
    factor = key.panel_factor
    families = defaultdict(list)
    for name in configurations.index:
        if name in lines or name in key.finished:
            heading = f"{factor}={configurations.loc[name, factor]}" if factor else ""
            families[heading, name in iterations].append(name)
    return families


def _note_shortfalls(axes: Axes, key: Key, names: list[str]) -> None:
    """Say, in its colour, which configuration lost runs. The survivors alone would flatter it."""
    short = [name for name in names if name in key.finished]
    notes = [("{} of {} finished".format(*key.finished[name]), key.looks[name]) for name in short]
    if len(short) > MOST_SHORTFALLS or any(look["color"] == style.GREY for _, look in notes):
        done, total = np.sum([key.finished[name] for name in short], axis=0)
        notes = [(f"{done} of {total} finished in\n{counted(len(short), 'configuration')}", {"color": "black"})]
    for line, (text, look) in enumerate(notes):
        axes.plot([], [], **look, markersize=0)  # for the legend, if none finished
        place: style.Look = {"xycoords": "axes fraction", "textcoords": "offset points", "ha": "right", "va": "top"}
        axes.annotate(text, (1, 1), (0, -11 * line), color=look["color"], **place)


def _thinned(line: pd.DataFrame) -> pd.DataFrame:
    """Keep no more points than a panel can show."""
    return line if len(line) <= MOST_POINTS else line.iloc[style.evenly(range(len(line)), MOST_POINTS)]


def _distinct_floors(floors: pd.Series | None, names: list[str], least: float) -> list[float]:
    """Return the floors of one panel's configurations. Those that differ only by rounding count as one."""
    if floors is None:
        return []
    return list({float(f"{floor:.10g}") for floor in floors.reindex(names) if floor > least})


def _zoom_past_the_start(axes: Axes, lines: list[pd.DataFrame], floors: list[float]) -> None:
    """Fit the vertical axis to all but the first tenth of training, whose fall would flatten all that follows."""
    tails = [line["centre"].iloc[len(line) // 10 :] for line in lines]
    values = np.concatenate([*tails, floors])
    low, high = values.min(), values.max()
    if 0 < low < high:
        margin = (high / low) ** 0.06
        axes.set_ylim(low / margin, high * margin)
