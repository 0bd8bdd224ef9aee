"""Centres over seeds as lines, with their intervals as bands."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lae.errors import LaeError
from lae.metrics import TEST_ERROR, TRAIN_ERROR, title
from multirun_analysis.figures import style

PANELS_IN_A_ROW = 4


def drawn_interval(estimates: pd.DataFrame, ceiling: float = np.inf) -> tuple[pd.Series, pd.Series]:
    """Cut the intervals at the ceiling, and at a tenth of the lowest seed, so that they do not flatten the lines."""
    low = np.maximum(estimates["ci_low"], estimates["min"] / 10)
    high = estimates["ci_high"].clip(upper=ceiling)
    return low, high


def panel_factor(configurations: pd.DataFrame) -> str | None:
    """Choose the factor that gets a panel for each of its values: k, or else the first of several."""
    if "k" in configurations:
        return "k"
    return configurations.columns[0] if len(configurations.columns) > 1 else None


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
    configurations = configurations[configurations.index.isin(lines)]
    factor = panel_factor(configurations)
    looks = _looks_by_configuration(lines, configurations, factor)
    families = list(configurations.groupby(factor, sort=False)) if factor else [("", configurations)]
    shown = style.evenly(families, style.MOST_PANELS)

    figure, all_axes = style.panels(len(shown), PANELS_IN_A_ROW)
    for axes, (level, family) in zip(all_axes, shown, strict=True):
        family_lines = [lines[name] for name in family.index]
        opacity = max(0.05, 0.18 / max(1, len(family) / 2))  # many bands would pile up to mud
        for name, line in zip(family.index, family_lines, strict=True):
            look = looks[name]
            marker_size = 5 if len(line) == 1 else 0  # a line of one point would not show
            axes.plot(line[along], line["centre"], **look, linewidth=1.3, markersize=marker_size)
            if look["color"] != style.GREY:
                low, high = drawn_interval(line, ceiling)
                axes.fill_between(line[along], low, high, color=look["color"], alpha=opacity, lw=0)
        family_floors = _distinct_floors(floors, family)
        for floor in family_floors:
            axes.axhline(floor, **style.FLOOR, label=style.floor_label(metric))
        if metric in (TRAIN_ERROR, TEST_ERROR):
            _zoom_past_the_start(axes, family_lines, family_floors)
        if log and min(line["centre"].max() for line in family_lines) > 0:
            style.logarithmic(axes)
        axes.set(title=style.wrapped(f"{factor}={level}") if factor else "", xlabel=along)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    for axes in all_axes[::PANELS_IN_A_ROW]:
        axes.set_ylabel(label or title(metric))
    if len(shown) < len(families):
        figure.suptitle(f"{len(shown)} of the {len(families)} values of {factor}", fontsize=9)
    style.legend(figure)
    return figure


def _looks_by_configuration(
    lines: dict[str, pd.DataFrame], configurations: pd.DataFrame, factor: str | None
) -> dict[str, style.Look]:
    """Give one look to the configurations that differ only in the panels' factor."""
    series = style.series_names(configurations, factor)
    finals = pd.Series({name: line["centre"].iloc[-1] for name, line in lines.items()})
    # Panels differ in scale, so a line is scored by its rank within its panel.
    scores = finals.groupby(configurations[factor]).rank() if factor else finals
    looks = style.looks(series, scores)
    return {name: looks[series[name]] for name in configurations.index}


def _distinct_floors(floors: pd.Series | None, family: pd.DataFrame) -> list[float]:
    """Return the floors of one panel's configurations. Those that differ only by rounding count as one."""
    if floors is None:
        return []
    return list(floors.reindex(family.index).dropna().round(14).unique())


def _zoom_past_the_start(axes: Axes, lines: list[pd.DataFrame], floors: list[float]) -> None:
    """Fit the vertical axis to all but the first tenth of training, whose fall would flatten all that follows."""
    tails = [line["centre"].iloc[len(line) // 10 :] for line in lines]
    values = np.concatenate([*tails, floors])
    low, high = values.min(), values.max()
    if 0 < low < high:
        margin = (high / low) ** 0.06
        axes.set_ylim(low / margin, high * margin)
