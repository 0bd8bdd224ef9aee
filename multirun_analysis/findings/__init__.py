"""The few sentences that open a report: which are said, and in what order."""

from typing import NamedTuple

import pandas as pd

from lae.metrics import MEAN_ANGLE
from multirun_analysis import searches
from multirun_analysis.components import Data, described, warnings
from multirun_analysis.findings import against_pca, influences, runs, subspace
from multirun_analysis.focus import main_error, seeks_axes, separate_factors
from multirun_analysis.outcomes import Outcomes
from multirun_analysis.results import Results


class Findings(NamedTuple):
    """The sentences, by their place on the page."""

    answer: list[str]  # what the sweep shows
    faults: list[str]  # the causes and remedies, which the page has in its table
    evidence: list[str]
    data: list[str]


def findings(
    results: Results,
    outcomes: Outcomes,
    summary: pd.DataFrame,
    effects: pd.DataFrame,
    shares: pd.DataFrame,
    agreement: pd.DataFrame,
    datasets: list[Data],
) -> Findings:
    """Put the tables into words. `effects` must have its parts."""
    answer = list(searches.described(results, outcomes.limit))
    if results.runs.empty:
        return Findings(answer or ["No round of the search has ended."], [], [], [])
    answer += [runs.count(results), *runs.caveats(results), *warnings(datasets)]
    if results.finished.empty:
        return Findings(answer, [], [], [])
    evidence: list[str] = []
    # A search's settings were chosen together, and are not to be taken apart.
    factors = [] if results.searches else separate_factors(results)

    answer += subspace.learnt(outcomes)
    answer += against_pca.bounds(results)
    for error, rows in against_pca.by_error(summary).items():
        answer += against_pca.nonlinear_errors(outcomes, rows, error)
        evidence += against_pca.linear_errors(rows, error)
    for factor in factors:
        if factor != "k":  # which is no setting to be tuned, and so goes with the evidence
            answer += influences.of_factor(results, effects, factor)
    answer += runs.chosen_rates(results, outcomes)
    if seeks_axes(results):
        answer += subspace.axes(results, outcomes)

    evidence += against_pca.linear_fits(results)
    evidence += subspace.times(results, outcomes)
    evidence += subspace.rate_law(outcomes)
    evidence += against_pca.pcas_own_spread(results)
    if "k" in factors:
        evidence += influences.of_factor(results, effects, "k")
    leading_metric = MEAN_ANGLE if MEAN_ANGLE in results.metrics else main_error(results)
    evidence += influences.variance_sources(shares, leading_metric)
    evidence += subspace.seeds_agree(agreement, outcomes.limit)
    return Findings(answer, list(subspace.faults(outcomes)), evidence, list(described(datasets)))
