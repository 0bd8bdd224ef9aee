"""Final results side by side."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lae.metrics import (
    ENCODER_LOW_VARIANCE_SHARE,
    ENCODER_MEAN_ANGLE,
    LARGEST_ANGLE,
    MEAN_ANGLE,
    METRICS,
    higher_is_better,
    is_geometric,
    title,
)
from multirun_analysis.figures import style
from multirun_analysis.statistics import on_scale

MOST_GAP_LABELS = 8
MOST_AGREEMENT_ROWS = 24


@style.styled
def against_factor(runs: pd.DataFrame, configurations: pd.DataFrame, metrics: Sequence[str], factor: str) -> Figure:
    """Plot final metrics against one factor, with a dot for each run and a dash for each centre over seeds.

    Parameters
    ----------
    runs : DataFrame
        `Results.finished`, or some of its rows.
    configurations : DataFrame, shape (configurations, factors)
        `Results.configurations`.
    metrics : sequence of str
        Columns of `runs`. Of more than 12 series, those that do best in the first metric get a colour.
    factor : str
        The column of `runs` for the horizontal axis. Each setting of the other factors is one series.

    Returns
    -------
    Figure
        With a panel for each metric.

    Examples
    --------
    >>> from multirun_analysis import figures, load
    >>> results = load("demo")
    >>> figure = figures.against_factor(results.finished, results.configurations, ["loss/test"], "k")
    >>> [(axes.get_xlabel(), axes.get_ylabel()) for axes in figure.axes]
    [('k', 'test error')]
    """
    is_numeric = pd.api.types.is_numeric_dtype(runs[factor])
    levels = list(runs[factor].unique())
    if is_numeric:
        levels.sort()
    series = style.series_names(configurations, factor)
    runs = runs.assign(series=runs["configuration"].map(series), place=runs[factor].map(levels.index).astype(float))
    ranks = runs.groupby(factor)[metrics[0]].rank(ascending=not higher_is_better(metrics[0]))
    looks = style.looks(series, ranks.groupby(runs["configuration"]).mean())
    # Each series stands a little to one side, so that their dots do not cover each other.
    shifts = dict(zip(looks, np.linspace(-0.2, 0.2, len(looks) + 2)[1:-1], strict=True))
    line_width = 1 if is_numeric else 0  # a line between categories would suggest an order

    figure, all_axes = style.panels(len(metrics), 2 if len(metrics) == 4 else 3, (3.7, 2.9))
    for axes, metric in zip(all_axes, metrics, strict=True):
        for name, group in runs.dropna(subset=metric).groupby("series", sort=False):
            look = looks[name]
            axes.plot(group["place"] + shifts[name], group[metric], **look, linewidth=0, markersize=3.5, alpha=0.65)
            means = on_scale(group[metric], metric).groupby(group["place"]).mean()
            if is_geometric(metric):
                means = np.exp(means)
            mean_look: style.Look = look | {"marker": "_", "label": None}
            axes.plot(means.index + shifts[name], means, **mean_look, linewidth=line_width, markersize=11)
        _mark_floors(axes, runs, metric)
        if runs[metric].min() > 0 and not higher_is_better(metric):
            style.logarithmic(axes)
        _label_levels(axes, levels)
        axes.set(xlabel=factor, ylabel=title(metric), xlim=(-0.5, len(levels) - 0.5))
    style.legend(figure)
    return figure


def _mark_floors(axes: Axes, runs: pd.DataFrame, metric: str) -> None:
    """Draw a short dotted line at the metric's floor, at each `place` whose runs have one."""
    if metric not in METRICS or METRICS[metric].floor not in runs:
        return
    floor = METRICS[metric].floor
    marks = runs.dropna(subset=floor).drop_duplicates(["place", floor])
    left, right = marks["place"] - 0.35, marks["place"] + 0.35
    axes.hlines(marks[floor], left, right, **style.FLOOR, label=style.floor_label(metric))


def _label_levels(axes: Axes, levels: Sequence[object]) -> None:
    """Name up to ten of a factor's levels on the horizontal axis, aslant if they would run into each other."""
    ticks = style.evenly(range(len(levels)), 10)
    labels = [style.wrapped(str(levels[tick]), 18) for tick in ticks]
    crowded = sum(map(len, labels)) > 36
    axes.set_xticks(ticks, labels, rotation=30 if crowded else 0)


@style.styled
def encoder_against_decoder(runs: pd.DataFrame, configurations: pd.DataFrame) -> Figure:
    """Plot each linear run's encoder angle against its decoder angle. Tied weights lie on the diagonal.

    Parameters
    ----------
    runs : DataFrame
        `Results.finished`, or some of its rows.
    configurations : DataFrame, shape (configurations, factors)
        `Results.configurations`.

    Returns
    -------
    Figure
        A second panel has the encoder's angle against its low-variance share, if the runs have that metric.

    Examples
    --------
    >>> from multirun_analysis import figures, load
    >>> results = load("demo")
    >>> figure = figures.encoder_against_decoder(results.finished, results.configurations)
    >>> [axes.get_xlabel() for axes in figure.axes]
    ["decoder's mean angle (°)", "encoder's low-variance share"]
    """
    runs = runs.dropna(subset=MEAN_ANGLE)
    series = style.series_names(configurations, "k")
    looks = style.looks(series, runs.groupby("configuration")[ENCODER_MEAN_ANGLE].mean())
    x_labels = {MEAN_ANGLE: f"decoder's {title(MEAN_ANGLE)}"}
    if ENCODER_LOW_VARIANCE_SHARE in runs:
        x_labels[ENCODER_LOW_VARIANCE_SHARE] = title(ENCODER_LOW_VARIANCE_SHARE)

    figure, all_axes = style.panels(len(x_labels), size=(4, 3.2))
    for axes, (metric, x_label) in zip(all_axes, x_labels.items(), strict=True):
        for name, group in runs.groupby(runs["configuration"].map(series), sort=False):
            axes.plot(group[metric], group[ENCODER_MEAN_ANGLE], **looks[name], linewidth=0, markersize=4, alpha=0.7)
        axes.set(xlabel=x_label, ylabel=title(ENCODER_MEAN_ANGLE))
        points = runs[[metric, ENCODER_MEAN_ANGLE]]
        if metric == MEAN_ANGLE:
            diagonal = [points.min(axis=None), points.max(axis=None)]
            axes.plot(diagonal, diagonal, **style.FLOOR, label="equal")
        if points.min(axis=None) > 0:
            style.logarithmic(axes, "x")
            style.logarithmic(axes, "y")
    style.legend(figure)
    return figure


def relative_gaps(eigenvalues: np.ndarray) -> np.ndarray:
    """Return the eigengaps (λₖ − λₖ₊₁) / λₖ, for k = 1, 2, ..."""
    return 1 - np.append(eigenvalues[1:], 0) / eigenvalues


@style.styled
def eigenspectrum(spectra: Mapping[str, tuple[np.ndarray, pd.DataFrame]]) -> Figure:
    """Plot the data's eigenvalues and the gaps between them, and mark the values of k that were trained.

    Parameters
    ----------
    spectra : mapping of str to (ndarray, DataFrame)
        By the name of each of up to six datasets: its descending eigenvalues, of shape (rank,), and the rows of
        `Results.finished` that were trained on it.

    Returns
    -------
    Figure
        With a panel for the eigenvalues and one for the gaps. If linear models were trained at three or more values of
        k, a third has each run's largest angle against the gap at its k.

    Examples
    --------
    >>> from multirun_analysis import figures, load
    >>> results = load("demo")
    >>> eigenvalues = results.arrays(results.finished["run_id"].iloc[0])["eigenvalues"]
    >>> figure = figures.eigenspectrum({"demo": (eigenvalues, results.finished)})
    >>> [axes.get_ylabel() for axes in figure.axes]
    ['eigenvalue', 'gap to the next eigenvalue (%)']
    """
    with_angles = any(LARGEST_ANGLE in runs and runs["k"].nunique() > 2 for _, runs in spectra.values())
    figure, all_axes = style.panels(3 if with_angles else 2, size=(3.7, 2.8))
    value_axes, gap_axes = all_axes[:2]
    value_axes.set(xlabel="principal direction", ylabel="eigenvalue")
    gap_axes.set(xlabel="k", ylabel="gap to the next eigenvalue (%)")
    for name, colour, marker in zip(spectra, style.COLOURS, style.MARKERS, strict=False):
        eigenvalues, runs = spectra[name]
        ks = np.unique(runs["k"])
        gaps = 100 * relative_gaps(eigenvalues)
        shown = np.arange(min(len(eigenvalues), max(2 * ks.max(), 10)))
        for axes, values, opacity in ((value_axes, eigenvalues, 1), (gap_axes, gaps, 0.45)):
            axes.plot(shown + 1, values[shown], color=colour, linewidth=1, alpha=opacity)
            axes.plot(ks, values[ks - 1], marker, color=colour, markersize=4.5, label=f"the runs' k {name}".strip())
        if len(ks) * len(spectra) <= MOST_GAP_LABELS:
            for k in ks:
                gap_axes.annotate(f"{gaps[k - 1]:.1f}%", (k, gaps[k - 1]), (4, 4), textcoords="offset points")
        if with_angles:
            angle_axes = all_axes[2]
            angle_axes.plot(gaps[runs["k"] - 1], runs[LARGEST_ANGLE], marker, color=colour, markersize=3.5, alpha=0.6)
            angle_axes.set(xlabel="gap at the run's k (%)", ylabel=title(LARGEST_ANGLE))
    for axes in all_axes:
        has_positive_values = axes.dataLim.minposx < np.inf and axes.dataLim.minposy < np.inf
        if has_positive_values:
            style.logarithmic(axes, "x")
            style.logarithmic(axes, "y")
    style.legend(figure)
    return figure


@style.styled
def agreement(table: pd.DataFrame) -> Figure:
    """Plot the largest angle between two seeds' subspaces beside that between their units.

    Parameters
    ----------
    table : DataFrame
        From `seed_agreement`.

    Returns
    -------
    Figure
        With one panel, which has a row for each configuration, up to 24.

    Examples
    --------
    >>> from multirun_analysis import figures, load, seed_agreement
    >>> figure = figures.agreement(seed_agreement(load("demo")))
    >>> len(figure.axes[0].get_yticks())
    4
    """
    shown = table.iloc[style.evenly(range(len(table)), MOST_AGREEMENT_ROWS)]
    rows = np.arange(len(shown))
    angles = shown[["subspace_max_deg", "axes_max_deg"]].clip(lower=1e-7)  # a logarithmic axis has no 0
    figure = Figure((9, 1.2 + 0.3 * len(shown)), layout="constrained")
    axes = figure.add_subplot()
    axes.hlines(rows, angles["subspace_max_deg"], angles["axes_max_deg"], color=style.GREY, zorder=1)
    axes.plot(angles["subspace_max_deg"], rows, "o", color=style.COLOURS[0], label="between their subspaces")
    axes.plot(angles["axes_max_deg"], rows, "D", color=style.COLOURS[1], label="between their axes, unit by unit")
    axes.set_yticks(rows, [style.wrapped(name, 60) for name in shown["configuration"]])
    axes.set(xlabel="largest angle between two seeds (°)", ylim=(len(shown) - 0.5, -0.5))
    if len(shown) < len(table):
        axes.set_title(f"{len(shown)} of {len(table)} configurations")
    style.logarithmic(axes, "x")
    style.legend(figure)
    return figure
