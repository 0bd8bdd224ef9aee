"""What a search shows: its trials, which settings mattered, and how the winner does on fresh seeds."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import pandas as pd
lazy from sklearn.ensemble import RandomForestRegressor
lazy from sklearn.inspection import permutation_importance

from lae.metrics import LARGEST_ANGLE, higher_is_better, is_geometric
from lae.text import counted
from lae.tracking import names
from lae.tracking.search_record import SearchRecord
from multirun_analysis.effects import SIGNIFICANT, blocked_p
from multirun_analysis.focus import main_error
from multirun_analysis.formats import bare_title, unit
from multirun_analysis.results import Results
from multirun_analysis.statistics import describe, on_scale

FEWEST_TRIALS = 10  # that can show what matters


def importances(search: SearchRecord) -> pd.Series:
    """Say how much each setting decides which trials do well.

    The trials are ranked, first by how far they got, since a pruned one's value does not compare with a finished
    one's. A random forest learns the ranks, and a setting's importance is the fit that is lost when it is shuffled.

    Parameters
    ----------
    search : SearchRecord
        One of `Results.searches`.

    Returns
    -------
    Series
        Shares that add up to 1, by setting, the largest first. It is empty for one setting, or under ten trials.

    Examples
    --------
    >>> from multirun_analysis import importances, load
    >>> importances(load("search").searches[0]).index[0]
    'optimizer.lr'
    """
    trials = [trial for trial in search.trials if trial.state in ("finished", "pruned", "diverged")]
    if len(search.scales) < 2 or len(trials) < FEWEST_TRIALS:
        return pd.Series(dtype=float)
    sign = -1 if higher_is_better(search.metric) else 1
    standings = [
        (trial.value is None, -trial.epochs if trial.state == "pruned" else -np.inf, sign * (trial.value or 0))
        for trial in trials
    ]
    ranks = pd.Series(standings).rank()
    typed = pd.DataFrame([trial.settings for trial in trials], columns=list(search.scales))
    numbers = typed.apply(pd.to_numeric, errors="coerce")
    # A tree goes by the order alone. Words are put in the order of their mean ranks.
    settings = numbers.fillna(typed.apply(lambda words: ranks.groupby(words.fillna("")).transform("mean")))
    forest = RandomForestRegressor(50, min_samples_leaf=2, random_state=0).fit(settings, ranks)
    lost = permutation_importance(forest, settings, ranks, random_state=0).importances_mean.clip(0)
    return pd.Series(lost / (lost.sum() or 1), settings.columns).sort_values(ascending=False)


def described(results: Results, limit: float) -> Iterator[str]:
    """Give each search's outcome. No test error is that of a trial, since the best of many flatters."""
    for search in results.searches:
        states = Counter(trial.state for trial in search.trials)
        where = f" for {search.name}" if search.name else ""
        sentence = f"The search{where} made {counted(len(search.trials), 'trial')}: "
        sentence += ", ".join(f"{count:,} {state}" for state, count in states.most_common()) + "."
        if search.winner is None:
            yield sentence
            continue
        settings = " ".join(f"{key}={value}" for key, value in search.trials[search.winner].settings.items())
        yield f"{sentence} By the {bare_title(search.metric)}, the best has {settings}."
        winner = _runs_of(results, search.final)
        default = _runs_of(results, search.baseline)
        if winner.empty:
            yield "It has no result on fresh seeds, so no test error is given."
            continue
        for metric in dict.fromkeys([main_error(results), search.metric]):
            if metric in winner and winner[metric].notna().all() and not metric.endswith("validation"):
                yield _against_the_default(winner, default, metric, is_default=search.final == search.baseline)
        if LARGEST_ANGLE in winner and len(default) and search.final != search.baseline:
            yield from _on_the_subspace(winner[LARGEST_ANGLE], default[LARGEST_ANGLE], limit)


def _on_the_subspace(winner: pd.Series, default: pd.Series, limit: float) -> Iterator[str]:
    """The error hardly tells a near subspace from the right one, so the largest angles get a sentence too."""
    if winner.notna().all() and default.notna().all():
        won, usual = (f"{(angles < limit).sum()} of {len(angles)}" for angles in (winner, default))
        yield f"The winner came within {limit:g}° of PCA's subspace in {won} seeds, and the defaults in {usual}."


def _runs_of(results: Results, configuration: str) -> pd.DataFrame:
    ids = [run.id for run in results.stored.values() if run.tags[names.CONFIGURATION] == configuration]
    return results.finished[results.finished["run_id"].isin(ids)].set_index("seed")


def _against_the_default(winner: pd.DataFrame, default: pd.DataFrame, metric: str, is_default: bool) -> str:
    seeds = counted(len(winner), "fresh seed")
    sentence = f"On {seeds}, its {bare_title(metric)} is {_estimate(winner[metric], metric)}"
    if is_default:
        return f"{sentence}. These are the default settings."
    pairs = on_scale(pd.concat([winner[metric], default[metric]], axis=1).dropna().to_numpy(), metric)
    if not len(pairs):
        return f"{sentence}."
    sign = -1 if higher_is_better(metric) else 1
    leads = sign * np.diff(pairs)
    standing = "These seeds cannot tell the two apart"
    if blocked_p(pairs) < SIGNIFICANT:
        standing = "The search gained" if leads.mean() > 0 else "The default settings are better"
    return (
        f"{sentence}, against {_estimate(default[metric].dropna(), metric)} with the default settings. "
        f"{standing}: the winner is ahead in {(leads > 0).sum()} of {counted(len(pairs), 'seed')}."
    )


def _estimate(values: pd.Series, metric: str) -> str:
    row = describe(values, geometric=is_geometric(metric)).iloc[0]
    style = "{:.3g}" if is_geometric(metric) else "{:.6g}"
    centre, low, high = (style.format(row[column]) for column in ("centre", "ci_low", "ci_high"))
    estimate = centre + unit(metric)
    return f"{estimate} (95% interval: {low} to {high})" if len(values) > 1 else estimate
