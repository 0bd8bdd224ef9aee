"""The data's own principal components."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from multirun_analysis.components import SHARES, ks_to_reach
from multirun_analysis.figures import style
from multirun_analysis.figures.pictures import scatter_by_label

MOST_BARS = 15
MOST_ARROWS = 8
NAME_LENGTH = 26


@style.styled
def scree(components: pd.DataFrame) -> Figure:
    """Plot each component's share of the variance, and their running sum with the k that reach 90%, 95% and 99%.

    Parameters
    ----------
    components : DataFrame
        From `components`, for one dataset.

    Returns
    -------
    Figure
        With two panels.

    Examples
    --------
    >>> from multirun_analysis import components, figures, load
    >>> [axes.get_xlabel() for axes in figures.scree(components(load("demo"))).axes]
    ['component', 'k']
    """
    ks = ks_to_reach(components["cumulative_share"])
    figure, (share_axes, sum_axes) = style.panels(2)
    leading = components[:MOST_BARS]
    share_axes.bar(leading["component"], leading["share"], color=style.NEUTRAL)
    share_axes.set(xlabel="component", ylabel="share of the variance")
    shown = components[: max(MOST_BARS, round(1.2 * ks[-1]))]
    sum_axes.plot(shown["component"], shown["cumulative_share"], color=style.NEUTRAL)
    for k, share, marker in zip(ks, SHARES, style.MARKERS, strict=False):
        reached = components["cumulative_share"].iloc[k - 1]
        sum_axes.plot(k, reached, marker, color="black", fillstyle="none", label=f"{share:.0%} at k={k}")
    sum_axes.set(xlabel="k", ylabel="share of the first k", ylim=(0, 1.05))
    sum_axes.legend(loc="lower right")
    for axes in figure.axes:
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    return figure


@style.styled
def loading_bars(loadings: pd.DataFrame) -> Figure:
    """Draw the features' weights in the first three principal axes.

    Parameters
    ----------
    loadings : DataFrame
        From `loadings`, for one dataset.

    Returns
    -------
    Figure
        With a panel for each axis, and a row for each of the 15 features that weigh most in any of them.

    Examples
    --------
    >>> from multirun_analysis import figures, load, loadings
    >>> [axes.get_title() for axes in figures.loading_bars(loadings(load("demo"))).axes]
    ['PC1', 'PC2']
    """
    weights = _weights(loadings).iloc[:, :3]
    # Each axis gets its turn, since a long flat one has only small weights.
    places = weights.abs().rank(ascending=False).min(axis=1)
    shown = weights[places.rank(method="first") <= MOST_BARS]
    figure = Figure((style.WIDTH, 1 + 0.2 * len(shown)), layout="constrained")
    all_axes = figure.subplots(1, shown.shape[1], sharex=True, sharey=True, squeeze=False)[0]
    for axes, (axis, column) in zip(all_axes, shown.items(), strict=True):
        axes.barh(range(len(shown)), column, color=style.NEUTRAL)
        axes.axvline(0, color="black", linewidth=0.6)
        axes.set(title=axis, xlabel="weight")
    all_axes[0].set_yticks(range(len(shown)), map(_short, shown.index))
    all_axes[0].invert_yaxis()
    if len(shown) < len(weights):
        figure.suptitle(f"{len(shown)} of {len(weights):,} features")
    return figure


@style.styled
def biplot(arrays: Mapping[str, np.ndarray], loadings: pd.DataFrame) -> Figure:
    """Plot some rows in the plane of the first two components, with an arrow for each feature that weighs most there.

    Parameters
    ----------
    arrays : dict of ndarray
        The diagnostics of a run with k of 2 or more. It uses `projection/pca`, `eigenvalues` and any `labels`.
    loadings : DataFrame
        From `loadings`, for that run's dataset.

    Returns
    -------
    Figure
        With one panel. An arrow shows how a row moves when that feature alone rises. All are stretched alike.

    Examples
    --------
    >>> from multirun_analysis import figures, load, loadings
    >>> results = load("demo")
    >>> figure = figures.biplot(results.arrays(results.finished["run_id"].iloc[-1]), loadings(results))
    >>> figure.axes[0].get_xlabel()
    'PC1 (49.5% of the variance)'
    """
    figure = Figure((style.WIDTH, 4.4), layout="constrained")
    axes = figure.add_subplot()
    points = arrays["projection/pca"]
    scatter_by_label(axes, points, arrays.get("labels", np.full(len(points), "")))
    weights = _weights(loadings)[["PC1", "PC2"]]
    longest = weights.iloc[np.argsort(-np.hypot(*weights.T.to_numpy()), kind="stable")[:MOST_ARROWS]]
    reach = np.abs(points).max(axis=0)
    _arrows(axes, longest * (0.9 * reach / longest.abs().max()).min(), reach)
    first, second = arrays["eigenvalues"][:2] / arrays["eigenvalues"].sum()
    axes.set(xlabel=f"PC1 ({first:.1%} of the variance)", ylabel=f"PC2 ({second:.1%})")
    style.legend(figure, 6)
    return figure


def _arrows(axes: Axes, tips: pd.DataFrame, reach: np.ndarray) -> None:
    """Draw arrows from the origin. Their names stand in a column on each side, so that none covers another."""
    axes.set(xlim=(-2 * reach[0], 2 * reach[0]), ylim=(-1.1 * reach[1], 1.1 * reach[1]))
    arrow = {"arrowstyle": "->", "color": "black", "shrinkA": 0, "shrinkB": 0}
    leader = {"arrowstyle": "-", "color": style.GREY, "linewidth": 0.6, "linestyle": ":"}
    for side, group in tips.groupby(np.where(tips["PC1"] < 0, -1, 1)):
        ordered = group.sort_values("PC2")
        heights = np.linspace(-reach[1], reach[1], len(ordered) + 2)[1:-1]
        for (name, tip), height in zip(ordered.iterrows(), heights, strict=True):
            axes.annotate("", tuple(tip), (0, 0), arrowprops=arrow)
            place = 1.05 * side * reach[0], height
            text = style.wrapped(_short(name), 16)
            axes.annotate(text, tuple(tip), place, arrowprops=leader, ha="left" if side > 0 else "right", va="center")


def _weights(loadings: pd.DataFrame) -> pd.DataFrame:
    return loadings.set_index("feature").filter(regex=r"^PC\d+$").dropna(axis=1)


def _short(name: str) -> str:
    return name if len(name) <= NAME_LENGTH else f"{name[: NAME_LENGTH - 9]}…{name[-8:]}"
