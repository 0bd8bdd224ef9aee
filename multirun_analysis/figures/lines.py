"""Means over seeds as lines, with their intervals as bands."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from lae.errors import LaeError
from multirun_analysis.figures import style
from multirun_analysis.metrics import title

CEILINGS = {"_deg": 90.0, "axes/distance": 1.0, "prefix_overlap": 1.0}


def drawn_interval(estimates: pd.DataFrame, metric: str) -> tuple[pd.Series, pd.Series]:
    """Cut to the values that the metric can take, and short of 0, which a logarithmic axis cannot show."""
    ceiling = next((limit for ending, limit in CEILINGS.items() if metric.endswith(ending)), np.inf)
    return np.maximum(estimates["ci_low"], estimates["min"] / 10), estimates["ci_high"].clip(upper=ceiling)


def panel_factor(configurations: pd.DataFrame) -> str | None:
    """The factor that gets a panel for each of its values."""
    if "k" in configurations:
        return "k"
    return configurations.columns[0] if configurations.shape[1] > 1 else None


@style.styled
def bands(
    estimates: pd.DataFrame,
    configurations: pd.DataFrame,
    metric: str,
    floors: pd.Series | None = None,
    along: str = "epoch",
    label: str | None = None,
    log: bool = True,
) -> Figure:
    """`estimates` is from `curves` or `over_seeds`, and `floors` gives a level for each configuration."""
    lines = dict(list(estimates[estimates["metric"] == metric].groupby("configuration", sort=False)))
    if not lines:
        raise LaeError(f"there is no metric {metric!r}: choose from {', '.join(estimates['metric'].unique())}")
    configurations = configurations[configurations.index.isin(lines)]
    factor = panel_factor(configurations)
    names = style.series_names(configurations, factor)
    finals = pd.Series({name: line["mean"].iloc[-1] for name, line in lines.items()})
    looks = style.looks(names, finals.groupby(configurations[factor]).rank() if factor else finals)
    families = list(configurations.groupby(factor, sort=False)) if factor else [("", configurations)]
    shown = style.evenly(families, style.MOST_PANELS)
    figure, all_axes = style.panels(len(shown))
    for axes, (level, family) in zip(all_axes, shown, strict=True):
        shade = max(0.05, 0.18 / max(1, len(family) / 2))  # many bands would pile up to mud
        for name in family.index:
            line, look = lines[name], looks[names[name]]
            axes.plot(line[along], line["mean"], **look, linewidth=1.3, markersize=5 * (len(line) == 1))
            if look["color"] != style.GREY:
                axes.fill_between(line[along], *drawn_interval(line, metric), color=look["color"], alpha=shade, lw=0)
        levels = [] if floors is None else floors.reindex(family.index).dropna().round(14).unique()
        for floor in levels:
            axes.axhline(floor, **style.FLOOR, label="PCA" if metric.startswith("loss/") else "the uncentred optimum")
        if metric.startswith("loss/"):
            _zoom_past_the_start(axes, [lines[name] for name in family.index], list(levels))
        if log and min(lines[name]["mean"].max() for name in family.index) > 0:
            style.logarithmic(axes)
        axes.set(title=style.wrapped(f"{factor}={level}") if factor else "", xlabel=along)
        axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, min_n_ticks=1))
    for axes in all_axes[::4]:
        axes.set_ylabel(label or title(metric))
    if len(shown) < len(families):
        figure.suptitle(f"{len(shown)} of the {len(families)} values of {factor}", fontsize=9)
    style.legend(figure)
    return figure


def _zoom_past_the_start(axes: Axes, lines: list[pd.DataFrame], floors: list[float]) -> None:
    """The first epochs' fall would flatten all that follows."""
    later = np.concatenate([*(line["mean"].iloc[len(line) // 10 :] for line in lines), floors])
    low, high = later.min(), later.max()
    if 0 < low < high:
        margin = (high / low) ** 0.06
        axes.set_ylim(low / margin, high * margin)
