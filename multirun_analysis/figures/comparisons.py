"""Final results side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from multirun_analysis.figures import style
from multirun_analysis.metrics import FLOORS, higher_is_better, title


@style.styled
def against_factor(runs: pd.DataFrame, configurations: pd.DataFrame, metrics: Sequence[str], factor: str) -> Figure:
    """A panel for each metric, with a dot for each of the finished `runs` and a line through their means."""
    names, levels = style.series_names(configurations, factor), list(runs[factor].unique())
    numeric = pd.api.types.is_numeric_dtype(runs[factor])
    levels = sorted(levels) if numeric else levels
    runs = runs.assign(series=runs["configuration"].map(names), place=runs[factor].map(levels.index).astype(float))
    ranks = runs.groupby(factor)[metrics[0]].rank(ascending=not higher_is_better(metrics[0]))
    looks = style.looks(names, ranks.groupby(runs["configuration"]).mean())
    shifts = dict(zip(looks, np.linspace(-0.2, 0.2, len(looks) + 2)[1:-1], strict=True))
    figure, all_axes = style.panels(len(metrics), 2 if len(metrics) == 4 else 3, (3.7, 2.9))
    for axes, metric in zip(all_axes, metrics, strict=True):
        for name, own in runs.dropna(subset=metric).groupby("series", sort=False):
            look, means = looks[name], own.groupby("place")[metric].mean()
            axes.plot(own["place"] + shifts[name], own[metric], **look, linewidth=0, markersize=3.5, alpha=0.65)
            joined: dict[str, Any] = {**look, "marker": "_", "label": None, "linewidth": int(numeric)}
            axes.plot(means.index + shifts[name], means, **joined, markersize=11)
        if (floor := FLOORS.get(metric)) in runs:
            marks = runs.dropna(subset=floor).drop_duplicates(["place", floor])
            label = "the uncentred optimum" if str(floor).startswith("floor/") else "PCA"
            axes.hlines(marks[floor], marks["place"] - 0.35, marks["place"] + 0.35, **style.FLOOR, label=label)
        if runs[metric].min() > 0 and not higher_is_better(metric):
            style.logarithmic(axes)
        ticks = style.evenly(range(len(levels)), 10)
        labels = [style.wrapped(str(levels[tick]), 18) for tick in ticks]
        axes.set_xticks(ticks, labels, rotation=30 * (sum(map(len, labels)) > 36))
        axes.set(xlabel=factor, ylabel=title(metric), xlim=(-0.5, len(levels) - 0.5))
    style.legend(figure)
    return figure


@style.styled
def encoder_against_decoder(runs: pd.DataFrame, configurations: pd.DataFrame) -> Figure:
    decoder, encoder, share = "decoder/angle_mean_deg", "encoder/angle_mean_deg", "encoder/low_variance_share"
    runs, names = runs.dropna(subset=decoder), style.series_names(configurations, "k")
    looks = style.looks(names, runs.groupby("configuration")[encoder].mean())
    across = [decoder, share] if share in runs else [decoder]
    figure, all_axes = style.panels(len(across), size=(4, 3.2))
    for axes, metric in zip(all_axes, across, strict=True):
        for name, own in runs.groupby(runs["configuration"].map(names), sort=False):
            axes.plot(own[metric], own[encoder], **looks[name], linewidth=0, markersize=4, alpha=0.7)
        axes.set(xlabel="decoder's " * (metric == decoder) + title(metric), ylabel=title(encoder))
        if metric == decoder:
            span = [runs[[decoder, encoder]].min(axis=None), runs[[decoder, encoder]].max(axis=None)]
            axes.plot(span, span, **style.FLOOR, label="equal")
        if runs[[metric, encoder]].min(axis=None) > 0:
            style.logarithmic(axes, "x")
            style.logarithmic(axes, "y")
    style.legend(figure)
    return figure


def relative_gaps(eigenvalues: np.ndarray) -> np.ndarray:
    """(λₖ − λₖ₊₁) / λₖ, for k = 1, 2, ..."""
    return 1 - np.append(eigenvalues[1:], 0) / eigenvalues


@style.styled
def eigenspectrum(spectra: Mapping[str, tuple[np.ndarray, pd.DataFrame]]) -> Figure:
    """For each dataset, its eigenvalues and the finished runs on it."""
    angle = "decoder/angle_max_deg"
    with_angles = any(angle in runs and runs["k"].nunique() > 2 for _, runs in spectra.values())
    figure, (values_axes, gap_axes, *rest) = style.panels(2 + with_angles, size=(3.7, 2.8))
    for (name, (eigenvalues, runs)), colour, marker in zip(spectra.items(), style.COLOURS, style.MARKERS, strict=False):
        ks, gaps = np.unique(runs["k"]), 100 * relative_gaps(eigenvalues)
        shown = np.arange(min(len(eigenvalues), max(2 * ks.max(), 10)))
        for axes, values in ((values_axes, eigenvalues), (gap_axes, gaps)):
            axes.plot(shown + 1, values[shown], color=colour, linewidth=1, alpha=0.45 if axes is gap_axes else 1)
            axes.plot(ks, values[ks - 1], marker, color=colour, markersize=4.5, label=f"the runs' k {name}".strip())
        for k in ks if len(ks) * len(spectra) <= 8 else ():
            gap_axes.annotate(f"{gaps[k - 1]:.1f}%", (k, gaps[k - 1]), (4, 4), textcoords="offset points")
        for axes in rest:
            axes.plot(gaps[runs["k"] - 1], runs[angle], marker, color=colour, markersize=3.5, alpha=0.6)
    values_axes.set(xlabel="principal direction", ylabel="eigenvalue")
    gap_axes.set(xlabel="k", ylabel="gap to the next eigenvalue (%)")
    for axes in rest:
        axes.set(xlabel="gap at the run's k (%)", ylabel=title(angle))
    for axes in figure.axes:
        if axes.dataLim.minposx < np.inf and axes.dataLim.minposy < np.inf:
            style.logarithmic(axes, "x")
            style.logarithmic(axes, "y")
    style.legend(figure)
    return figure


@style.styled
def agreement(table: pd.DataFrame) -> Figure:
    """`table` is from `seed_agreement`."""
    shown = table.iloc[style.evenly(range(len(table)), 24)]
    figure = Figure((9, 1.2 + 0.3 * len(shown)), layout="constrained")
    axes, rows = figure.add_subplot(), np.arange(len(shown))
    subspace, units = (shown[column].clip(lower=1e-7) for column in ("subspace_deg", "axes_deg"))
    axes.hlines(rows, subspace, units, color=style.GREY, zorder=1)
    axes.plot(subspace, rows, "o", color=style.COLOURS[0], label="between their subspaces")
    axes.plot(units, rows, "D", color=style.COLOURS[1], label="between their axes, unit by unit")
    axes.set_yticks(rows, [style.wrapped(name, 60) for name in shown["configuration"]])
    axes.set(xlabel="mean angle between two seeds (°)", ylim=(len(shown) - 0.5, -0.5))
    if len(shown) < len(table):
        axes.set_title(f"{len(shown)} of {len(table)} configurations")
    style.logarithmic(axes, "x")
    style.legend(figure)
    return figure
