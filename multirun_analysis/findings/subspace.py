"""Sentences on which runs learnt PCA's subspace and its axes, how soon, and why the others fell short."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from lae.text import counted
from multirun_analysis.formats import span
from multirun_analysis.outcomes import Outcomes
from multirun_analysis.results import Results

MOST_EXPLAINED = 4  # configurations with a fault; past that, one of each verdict


def learnt(outcomes: Outcomes) -> Iterator[str]:
    """Say how many linear runs found the subspace, and in which configurations all did."""
    with_a_subspace = outcomes.facts.dropna(subset="epochs")
    if with_a_subspace.empty:
        return
    counts = with_a_subspace["verdict"].value_counts()
    lead = "" if len(with_a_subspace) == len(outcomes.facts) else "Of the linear runs that had one subspace to find, "
    sentence = (
        f"{lead}{counts.get('learnt', 0):,} of {counted(len(with_a_subspace), 'run')} learnt PCA's subspace, "
        f"with every angle under {outcomes.limit:g}°."
    )
    if others := [f"{count:,} {name}" for name, count in counts.items() if name != "learnt"]:
        sentence += f" The others' verdicts: {', '.join(others)}."
        if always := [name for name, verdict in outcomes.by_name.items() if verdict.tally == "learnt"]:
            sentence += f" Every seed learnt it for {_named(always)}."
    yield sentence


def faults(outcomes: Outcomes) -> Iterator[str]:
    """Give the cause and the remedy for the configurations that fell short."""
    faulty = {name: verdict for name, verdict in outcomes.by_name.items() if not verdict.is_all_well}
    explained = list(faulty)
    if len(faulty) > MOST_EXPLAINED:  # the first of each verdict
        explained = list({verdict.name: name for name, verdict in reversed(faulty.items())}.values())[::-1]
    for name in explained:
        yield f"{name}: {faulty[name].sentence}"
    if len(explained) < len(faulty):
        yield f"The table of verdicts has the cause and a remedy for {len(faulty) - len(explained):,} more."


def times(results: Results, outcomes: Outcomes) -> Iterator[str]:
    """Name the quickest and the slowest configuration among those that mostly get there."""
    timed = outcomes.configurations.dropna(subset="median_epochs")
    timed = timed.sort_values(["median_steps", "median_epochs"], kind="stable")
    if timed.empty:
        return

    def time(row: pd.Series) -> str:
        return f"{outcomes.median_time(row)} for {row['configuration']}"

    quickest = time(timed.iloc[0])
    if len(timed) == 1:
        extent = f"is {quickest}"
    elif len(timed[["median_epochs", "median_steps"]].drop_duplicates()) == 1:
        extent = f"is {quickest}, and for {counted(len(timed) - 1, 'other')}"
    else:
        extent = f"runs from {quickest} to {time(timed.iloc[-1])}"
    median = "" if results.finished["configuration"].is_unique else "median "
    sentence = f"The {median}time until the largest angle stays under {outcomes.limit:g}° {extent}."
    if untimed := outcomes.configurations["reached"].count() - len(timed):
        sentence += f" In {counted(untimed, 'other configuration')}, most seeds did not get there."
    on_a_budget = results.finished.loc[outcomes.facts["budget_sets_rate"].eq(True), "configuration"]
    if timed["configuration"].isin(on_a_budget).any():
        sentence += (
            " Where the schedule lowers the rate towards the last epoch, that time depends on the epochs allowed: "
            "to compare times, use schedule=constant."
        )
    yield sentence


def rate_law(outcomes: Outcomes) -> Iterator[str]:
    """Compare SGD's measured rates with the predicted ones."""
    ratios = (outcomes.runs["rate_measured"] / outcomes.runs["rate_predicted"]).dropna()
    if ratios.empty:
        return
    sentence = f"Under SGD, the largest angle's last fall was {ratios.median():.3f} times as fast as predicted"
    if len(ratios) > 1:
        sentence += f" (the median of {len(ratios):,} runs, from {span(ratios, '.3f')})"
    yield f"{sentence}."


def axes(results: Results, outcomes: Outcomes) -> Iterator[str]:
    """Say which configurations find the single axes. At k = 1, the subspace is the axis."""
    runs = results.finished.join(outcomes.facts["worst_unit_deg"]).dropna(subset="worst_unit_deg").query("k > 1")
    worst = runs.groupby("configuration", sort=False)["worst_unit_deg"].max()
    aligned = worst[worst < outcomes.limit]
    if aligned.empty:
        return
    sentence = f"Every seed of {_named(aligned.index)} finds PCA's axes, in order and to within {aligned.max():.2g}°."
    if len(aligned) < len(worst):
        sentence += " No other configuration does."
    yield sentence


def seeds_agree(agreement: pd.DataFrame, limit: float) -> Iterator[str]:
    """Say in which configurations the seeds find the same subspace, and the same axes in it."""
    same_subspace = agreement["subspace_max_deg"] < limit
    same_axes = agreement["axes_max_deg"] < limit
    verdicts = np.select(
        [same_subspace & same_axes, same_subspace],
        ["agree on the subspace and the axes", "agree on the subspace but not the axes"],
        "disagree even on the subspace",
    )
    parts = [f"{verdict} for {_named(group['configuration'])}" for verdict, group in agreement.groupby(verdicts)]
    if parts:
        yield f"With {limit:g}° as the limit for the largest angle between them, seeds {'. They '.join(parts)}."


def _named(configurations: Sequence[str]) -> str:
    """List a few configurations, or count many."""
    return "; ".join(configurations) if len(configurations) <= 3 else counted(len(configurations), "configuration")
