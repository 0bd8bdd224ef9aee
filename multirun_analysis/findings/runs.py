"""Sentences on the runs themselves: how many there are, and what could mislead in them."""

from collections.abc import Iterator

from lae.text import counted
from multirun_analysis.formats import span
from multirun_analysis.outcomes import Outcomes
from multirun_analysis.results import NOT_FINISHED, Results
from multirun_analysis.variance import seeds_are_crossed


def count(results: Results) -> str:
    """Say how many runs there are, and how they ended."""
    sizes = results.runs.groupby("configuration").size()
    seeds = counted(sizes.max(), "seed") if sizes.nunique() == 1 else f"{sizes.min()} to {sizes.max()} seeds"
    counts = results.runs["status"].value_counts()
    lost = ", ".join(f"{counts[status]:,} {status}" for status in NOT_FINISHED if status in counts)
    tally = f"{len(results.finished):,} finished; {lost}, and these are in no mean" if lost else "all finished"
    return f"{counted(len(results.runs), 'run')}, of {counted(len(sizes), 'configuration')} with {seeds}: {tally}."


def caveats(results: Results) -> Iterator[str]:
    """Say what a reader must know of these runs before trusting the numbers."""
    if (results.runs["status"] == "damaged").any():
        yield "A damaged run has lost some of its files. Repeat its sweep's command to train it again."
    if results.superseded:
        yield f"{counted(results.superseded, 'other run')} of the same configurations and seeds gave way to newer ones."
    if results.runs["configuration"].is_unique:
        yield "With one seed there is no spread, and no difference can be told from noise: add seed=0,1,2."
    if seeds_are_crossed(results.finished):
        yield "Runs share an init_seed or a shuffle_seed, so the intervals leave out part of the noise between seeds."
    for factor in results.factors:
        if factor in ("code", "config", "data"):
            yield f"The runs come from different {factor}, so they are kept apart under the factor “{factor}”."


def chosen_rates(results: Results, outcomes: Outcomes) -> Iterator[str]:
    """Say if SGD's rate differs between the configurations though no setting shows it."""
    chose = [name for name, params in results.params.items() if params.get("optimizer.lr") == "null"]
    rates = outcomes.facts.loc[results.finished["configuration"].isin(chose), "first_rate"]
    if len(rates) and rates.max() > 1.01 * rates.min():
        chosen = span(rates, ".3g")
        yield f"SGD's rate was chosen for each configuration, from {chosen}. To compare at one rate, set optimizer.lr."
