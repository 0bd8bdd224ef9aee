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
    PCA_TRAIN_ERROR,
    higher_is_better,
    is_geometric,
    title,
)
from multirun_analysis.figures import style
from multirun_analysis.figures.key import Key, plain_key
from multirun_analysis.statistics import on_scale

MOST_GAP_LABELS = 8
MOST_AGREEMENT_ROWS = 24


@style.styled
def against_factor(
    runs: pd.DataFrame, configurations: pd.DataFrame, metrics: Sequence[str], factor: str, key: Key | None = None
) -> Figure:
    """Plot final metrics against one factor, with a dot for each run and a dash for each centre over seeds.

    Parameters
    ----------
    runs : DataFrame
        `Results.finished`, or some of its rows.
    configurations : DataFrame, shape (configurations, factors)
        `Results.configurations`.
    metrics : sequence of str
        Columns of `runs`.
    factor : str
        The column of `runs` for the horizontal axis. Each setting of the other factors is one series.
    key : Key, optional
        From `key`.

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
    key = key or plain_key(configurations, factor=factor)
    level_of = configurations[factor] if factor in configurations else runs.groupby("configuration")[factor].first()
    levels = list(level_of.unique())
    if pd.api.types.is_numeric_dtype(level_of):
        levels.sort()
    # Each series stands a little to one side, so that their dots do not cover each other.
    series = level_of.groupby(level_of, sort=False).cumcount()
    shifts = np.linspace(-0.4, 0.4, series.max() + 3)[1:-1]
    places = level_of.map(levels.index).astype(float)
    runs = runs.assign(place=runs["configuration"].map(places))

    figure, all_axes = style.panels(len(metrics))
    for axes, metric in zip(all_axes, metrics, strict=True):
        values = _within_view(runs, metric)
        for name, group in values.dropna().groupby(runs["configuration"], sort=False):
            look = key.looks[name]
            x = places[name] + shifts[series[name]]
            axes.plot(np.full(len(group), x), group, **look, linewidth=0, markersize=3.5, alpha=0.65)
            if len(group) > 1:
                centre = on_scale(group, metric).mean()
                dash: style.Look = look | {"marker": "_", "label": None}
                axes.plot(x, np.exp(centre) if is_geometric(metric) else centre, **dash, markersize=11)
        for place in runs.loc[values.isna() & runs[metric].notna(), "place"].unique():
            axes.annotate("≈ 0", (place, 0.03), xycoords=("data", "axes fraction"), ha="center")
        _mark_floors(axes, runs[values.notna() & ~_is_exact(runs)], metric)
        if values.min() > 0 and not higher_is_better(metric):
            style.logarithmic(axes)
        _label_levels(axes, levels, level_of, key)
        axes.set(xlabel=factor, ylabel=title(metric), xlim=(-0.5, len(levels) - 0.5))
    style.legend(figure)
    return figure


def _is_exact(runs: pd.DataFrame) -> pd.Series:
    """Tell for each run whether its k is the data's rank, so that PCA loses nothing."""
    return runs.get(PCA_TRAIN_ERROR, pd.Series(1, runs.index)) == 0


def _within_view(runs: pd.DataFrame, metric: str) -> pd.Series:
    """Return the metric, with NaN where an exact run is so far below the others that it would flatten them."""
    is_exact = _is_exact(runs)
    return runs[metric].mask(is_exact & (runs[metric] < runs.loc[~is_exact, metric].min() / 100))


def _mark_floors(axes: Axes, runs: pd.DataFrame, metric: str) -> None:
    """Draw a short dotted line at the metric's floor, at each `place` whose runs have one."""
    if metric not in METRICS or METRICS[metric].floor not in runs:
        return
    floor = METRICS[metric].floor
    marks = runs.dropna(subset=floor).drop_duplicates(["place", floor])
    left, right = marks["place"] - 0.35, marks["place"] + 0.35
    axes.hlines(marks[floor], left, right, **style.FLOOR, label=style.floor_label(metric))


def _label_levels(axes: Axes, levels: Sequence[object], level_of: pd.Series, key: Key) -> None:
    """Name up to eight of a factor's levels on the horizontal axis, each with how many of its runs were lost."""
    ticks = style.evenly(range(len(levels)), 8)
    labels = []
    for tick in ticks:
        counts = [key.finished.get(name, (0, 0)) for name in level_of.index[level_of == levels[tick]]]
        lost = sum(total - done for done, total in counts)
        labels.append(style.wrapped(str(levels[tick]), 18) + (f"\n{lost} lost" if lost else ""))
    is_crowded = len(labels) * max(len(line) for label in labels for line in label.splitlines() or [""]) > 24
    axes.set_xticks(ticks, labels, rotation=90 if is_crowded else 0)


@style.styled
def encoder_against_decoder(runs: pd.DataFrame, configurations: pd.DataFrame, key: Key | None = None) -> Figure:
    """Plot each linear run's encoder angle against its decoder angle. Tied weights lie on the diagonal.

    Parameters
    ----------
    runs : DataFrame
        `Results.finished`, or some of its rows.
    configurations : DataFrame, shape (configurations, factors)
        `Results.configurations`.
    key : Key, optional
        From `key`.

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
    looks = (key or plain_key(configurations)).looks
    x_labels = {MEAN_ANGLE: f"decoder's {title(MEAN_ANGLE)}"}
    if ENCODER_LOW_VARIANCE_SHARE in runs:
        x_labels[ENCODER_LOW_VARIANCE_SHARE] = title(ENCODER_LOW_VARIANCE_SHARE)

    figure, all_axes = style.panels(len(x_labels))
    for axes, (metric, x_label) in zip(all_axes, x_labels.items(), strict=True):
        for name, group in runs.groupby("configuration", sort=False):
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
    ['eigenvalue', 'gap to the next (%)']
    """
    with_angles = any(LARGEST_ANGLE in runs and runs["k"].nunique() > 2 for _, runs in spectra.values())
    figure, all_axes = style.panels(3 if with_angles else 2)
    value_axes, gap_axes = all_axes[:2]
    value_axes.set(xlabel="principal direction", ylabel="eigenvalue")
    gap_axes.set(xlabel="k", ylabel="gap to the next (%)")
    for name, colour, marker in zip(spectra, style.LABEL_COLOURS, style.MARKERS, strict=False):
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
    figure = Figure((style.WIDTH, 1.2 + 0.32 * len(shown)), layout="constrained")
    axes = figure.add_subplot()
    axes.hlines(rows, angles["subspace_max_deg"], angles["axes_max_deg"], color=style.GREY, zorder=1)
    axes.plot(angles["subspace_max_deg"], rows, "o", color="black", label="between their subspaces")
    axes.plot(angles["axes_max_deg"], rows, "D", color=style.NEUTRAL, label="between their axes, unit by unit")
    axes.set_yticks(rows, [style.wrapped(name, 36) for name in shown["configuration"]])
    axes.set(xlabel="largest angle between seeds (°)", ylim=(len(shown) - 0.5, -0.5))
    if len(shown) < len(table):
        axes.set_title(f"{len(shown)} of {len(table)} configurations")
    style.logarithmic(axes, "x")
    style.legend(figure)
    return figure
