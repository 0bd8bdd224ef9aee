"""Two configurations at a time: the single cells of the grid, with their runs paired by seed."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from lae.factors import label
from lae.metrics import higher_is_better
from multirun_analysis.effects import blocked_p, effects, holm, p_of_factor, size_and_interval
from multirun_analysis.focus import main_metrics, separate_factors
from multirun_analysis.results import Results
from multirun_analysis.statistics import on_scale, seed_names

ALL_PAIRS_UP_TO = 4  # levels of a factor; with more, each is compared with the next
COLUMNS = "metric factor a b given n difference ratio ci_low ci_high p p_holm probability_of_improvement".split()  # noqa: SIM905


class _Pair(NamedTuple):
    """Two configurations that differ in one factor."""

    description: dict[str, str]  # the columns factor, a, b and given
    configuration_a: str
    configuration_b: str


def contrasts(results: Results, metrics: Sequence[str] | None = None) -> pd.DataFrame:
    """Compare two levels of a factor at a time, with the other factors fixed and the runs paired by seed.

    Of up to four levels, every pair is compared. Of more, each level is compared with the next.

    Parameters
    ----------
    results : Results
        From `load`.
    metrics : sequence of str, optional
        By default, as for `effects`.

    Returns
    -------
    DataFrame
        A row for each metric and pair of levels. The columns are:

        - `metric`, `factor`, its levels `a` and `b`, and `given`, the values of the other factors;
        - `n`: the number of seeds that finished at both levels;
        - `difference`: the mean of b − a;
        - `ratio`: for an angle or a distance, the geometric mean of b / a;
        - `ci_low` and `ci_high`: the 95% interval of the ratio if there is one, and else of the difference;
        - `p`: the paired t test's p-value on that scale, NaN where every seed gives the same;
        - `p_holm`: p after Holm's correction for the factor's contrasts in that metric. It is never below the
          factor's own `p_holm` in `effects`, so a cell counts only if its factor does;
        - `probability_of_improvement`: the chance that a run at b beats a run at a (Agarwal et al., 2021).

    Examples
    --------
    >>> from multirun_analysis import contrasts, load
    >>> table = contrasts(load("demo"), ["loss/test"])
    >>> table.query("factor == 'schedule'")[["a", "b", "given", "n"]]
            a         b given  n
    2  cosine  constant   k=1  3
    3  cosine  constant   k=2  3
    """
    if metrics is None:
        metrics = main_metrics(results)
    return contrasts_under(effects(results, metrics), results, metrics)


def contrasts_under(by_factor: pd.DataFrame, results: Results, metrics: Sequence[str]) -> pd.DataFrame:
    """Compute `contrasts`, given `effects` of the same results and metrics."""
    runs = results.finished.assign(seed=seed_names(results.finished))
    pairs = list(_pairs(results))
    rows = []
    for metric in metrics:
        by_seed = runs.pivot(index="configuration", columns="seed", values=metric).reindex(results.configurations.index)
        values = dict(zip(by_seed.index, by_seed.to_numpy(float), strict=True))
        for pair in pairs:
            a, b = values[pair.configuration_a], values[pair.configuration_b]
            in_both = ~np.isnan(a + b)
            if in_both.any():
                comparison = _compare_paired(a[in_both], b[in_both], metric)
                rows.append({"metric": metric, **pair.description, **comparison})
    table = pd.DataFrame(rows, columns=COLUMNS)
    among_cells = table.groupby(["metric", "factor"])["p"].transform(lambda p: holm(p.to_numpy(float)))
    of_factor = np.nan_to_num(p_of_factor(table, by_factor))  # a factor without a test holds back no cell
    return table.assign(p_holm=np.maximum(among_cells, of_factor))


def _pairs(results: Results) -> Iterator[_Pair]:
    """Yield the pairs of configurations to compare."""
    configurations = results.configurations[separate_factors(results)]
    for factor in configurations:
        for given, levels in _families(configurations, factor):
            members = list(levels.items())
            are_few = len(members) <= ALL_PAIRS_UP_TO
            couples = itertools.combinations(members, 2) if are_few else itertools.pairwise(members)
            for (name_a, a), (name_b, b) in couples:
                yield _Pair({"factor": factor, "a": str(a), "b": str(b), "given": given}, name_a, name_b)


def _families(configurations: pd.DataFrame, factor: str) -> Iterator[tuple[str, pd.Series]]:
    """Yield each setting of the other factors as text, with the levels of `factor` there by configuration."""
    others = [other for other in configurations.columns if other != factor]
    if not others:
        yield "", configurations[factor]
        return
    for values, family in configurations.groupby(others, sort=False):
        yield label(dict(zip(others, values, strict=True)), others), family[factor]


def _compare_paired(a: np.ndarray, b: np.ndarray, metric: str) -> dict[str, float]:
    """Compute a contrast's numbers from the values (seeds,) at its two levels."""
    n = len(a)
    chance_b_above = (1 + np.sign(b[:, None] - a).mean()) / 2 if n > 1 else np.nan  # a tie counts half
    paired = on_scale(np.column_stack([a, b]), metric)
    return {
        "n": n,
        "difference": (b - a).mean(),
        **size_and_interval(paired[:, 1] - paired[:, 0], metric),
        "p": blocked_p(paired),
        "probability_of_improvement": chance_b_above if higher_is_better(metric) else 1 - chance_b_above,
    }
