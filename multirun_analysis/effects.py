"""What each factor does, and how that compares with the noise between seeds."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, stats
from scipy.sparse.linalg import lsqr

from lae.factors import label
from lae.metrics import ACCURACY, AXIS_DISTANCE, ENCODER_MEAN_ANGLE, MEAN_ANGLE, TEST_ERROR, higher_is_better
from multirun_analysis.results import Results
from multirun_analysis.statistics import half_width, seed_names

ALL_PAIRS_UP_TO = 4  # levels of a factor; with more, each is compared with the next
SEED_KINDS = ("init_seed", "shuffle_seed")
CONTRAST_COLUMNS = "metric factor a b given n difference ci_low ci_high p p_holm probability_of_improvement".split()  # noqa: SIM905


class _Pair(NamedTuple):
    """Two configurations that differ in one factor."""

    description: dict[str, str]  # the columns factor, a, b and given
    configuration_a: str
    configuration_b: str


def main_metrics(results: Results) -> list[str]:
    """Choose the few metrics that the report compares, leaving out those that would say nothing new of these runs."""
    runs = results.finished
    wanted = [TEST_ERROR, MEAN_ANGLE]
    # With tied weights, the encoder's angle is the decoder's.
    if ENCODER_MEAN_ANGLE in runs and not runs[ENCODER_MEAN_ANGLE].equals(runs[MEAN_ANGLE]):
        wanted.append(ENCODER_MEAN_ANGLE)
    wanted.append(ACCURACY)
    # The plain error is the same for any axes in a subspace, so under it they are left to chance.
    if any(params["objective"] != "mse" for params in results.params.values()):
        wanted.append(AXIS_DISTANCE)
    return [metric for metric in wanted if metric in results.metrics]


def holm(p: np.ndarray) -> np.ndarray:
    """Adjust p-values by Holm's step-down method, which SciPy lacks. NaN stays NaN, and is not counted."""
    tests = np.isfinite(p).sum()
    smallest_first = np.argsort(p)[:tests]  # NaN sorts last
    scaled = p[smallest_first] * np.arange(tests, 0, -1)
    adjusted = np.full(len(p), np.nan)
    adjusted[smallest_first] = np.minimum(1, np.maximum.accumulate(scaled))
    return adjusted


def contrasts(results: Results, metrics: Sequence[str] | None = None) -> pd.DataFrame:
    """Compare two levels of a factor at a time, with the other factors fixed and the runs paired by seed.

    Of up to four levels, every pair is compared. Of more, each level is compared with the next.

    Parameters
    ----------
    results : Results
        From `load`.
    metrics : sequence of str, optional
        By default the test error and the mean angle, and the encoder's mean angle, the accuracy and the axis-alignment
        distance where these add something.

    Returns
    -------
    DataFrame
        A row for each metric and pair of levels. The columns are:

        - `metric`, `factor`, its levels `a` and `b`, and `given`, the values of the other factors;
        - `n`: the number of seeds that finished at both levels;
        - `difference`: the mean of b − a, with its 95% interval from `ci_low` to `ci_high`;
        - `p`: the paired t test's p-value, NaN where every seed gives the same difference;
        - `p_holm`: p after Holm's correction for all the contrasts of that metric;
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
                comparison = _compare_paired(a[in_both], b[in_both], higher_is_better(metric))
                rows.append({"metric": metric, **pair.description, **comparison})
    table = pd.DataFrame(rows, columns=CONTRAST_COLUMNS)
    return table.assign(p_holm=table.groupby("metric")["p"].transform(lambda p: holm(p.to_numpy(float))))


def _pairs(results: Results) -> Iterator[_Pair]:
    """Yield the pairs of configurations to compare."""
    for factor in results.factors:
        for given, levels in _families(results.configurations, factor):
            members = list(levels.items())
            few = len(members) <= ALL_PAIRS_UP_TO
            for (name_a, a), (name_b, b) in itertools.combinations(members, 2) if few else itertools.pairwise(members):
                yield _Pair({"factor": factor, "a": str(a), "b": str(b), "given": given}, name_a, name_b)


def _families(configurations: pd.DataFrame, factor: str) -> Iterator[tuple[str, pd.Series]]:
    """Yield each setting of the other factors as text, with the levels of `factor` there by configuration."""
    others = [other for other in configurations.columns if other != factor]
    if not others:
        yield "", configurations[factor]
        return
    for values, family in configurations.groupby(others, sort=False):
        yield label(dict(zip(others, values, strict=True)), others), family[factor]


def _compare_paired(a: np.ndarray, b: np.ndarray, higher_better: bool) -> dict[str, float]:
    """Compute a contrast's numbers from the values (seeds,) at its two levels."""
    n = len(a)
    differences = b - a
    mean = differences.mean()
    # Taken about the first difference, so that equal ones have a spread of exactly 0.
    std = (differences - differences[0]).std(ddof=1) if n > 1 else np.nan
    margin = half_width(std, n)
    has_noise = std > 1e-12 * abs(mean)  # without any, there is nothing to test against
    chance_b_above = stats.mannwhitneyu(b, a, method="asymptotic").statistic / n**2 if n > 1 else np.nan
    return {
        "n": n,
        "difference": mean,
        "ci_low": mean - margin,
        "ci_high": mean + margin,
        "p": stats.ttest_rel(b, a).pvalue if has_noise else np.nan,
        "probability_of_improvement": chance_b_above if higher_better else 1 - chance_b_above,
    }


def variance_shares(results: Results, metrics: Sequence[str] | None = None) -> pd.DataFrame:
    """Split each metric's variance over the runs among the factors, their interactions and the seeds.

    On a full grid this is the analysis of variance. Where combinations are missing, two factors may explain the same
    variance. It is then credited to the one that comes first in `results.factors`.

    Parameters
    ----------
    results : Results
        From `load`.
    metrics : sequence of str, optional
        By default, as for `contrasts`. A metric that does not vary is left out.

    Returns
    -------
    DataFrame
        A row for each metric and source of variance, with the columns `metric`, `source` and `share`. One metric's
        shares add up to 1.

    Examples
    --------
    >>> from multirun_analysis import load, variance_shares
    >>> shares = variance_shares(load("demo"), ["loss/test"])
    >>> shares["source"].tolist(), round(float(shares["share"].sum()), 6)
    (['k', 'schedule', 'interactions', 'seed'], 1.0)
    """
    if metrics is None:
        metrics = main_metrics(results)
    rows = []
    for metric in metrics:
        runs = results.finished.dropna(subset=metric)
        if runs[metric].nunique() > 1:
            rows += [(metric, source, share) for source, share in _shares(runs, metric, results.factors).items()]
    return pd.DataFrame(rows, columns=["metric", "source", "share"])


def _shares(runs: pd.DataFrame, metric: str, factors: list[str]) -> dict[str, float]:
    """Add the sources to a least-squares fit one by one, and credit each with what the fit gains."""
    centred = (runs[metric] - runs[metric].mean()).to_numpy()
    residual = centred / np.linalg.norm(centred)  # at length 1, a sum of squares is a share
    indicators = []
    shares = {}
    for source, columns in _sources(factors, runs).items():
        indicators.append(_group_indicators(runs, columns))
        design = sparse.hstack(indicators, "csr")
        coefficients, *_ = lsqr(design, residual, atol=1e-14, btol=1e-14, iter_lim=10_000)
        explained = design @ coefficients
        residual = residual - explained
        shares[source] = explained @ explained
    return shares


def _group_indicators(runs: pd.DataFrame, columns: list[str]) -> sparse.coo_array:
    """Group the runs by `columns`, and return a matrix (runs, groups) with a 1 where a run is in a group."""
    groups = runs.groupby(columns).ngroup().to_numpy()
    return sparse.coo_array((np.ones(len(runs)), (np.arange(len(runs)), groups)))


def _sources(factors: list[str], runs: pd.DataFrame) -> dict[str, list[str]]:
    """Return each source of variance, with the columns whose groups measure it."""
    sources = {factor: [factor] for factor in factors if runs[factor].nunique() > 1}
    if len(sources) > 1:
        sources["interactions"] = ["configuration"]
    swept = [seed for seed in SEED_KINDS if (runs.groupby("configuration")[seed].nunique() > 1).any()]
    single_runs = ["configuration", *SEED_KINDS]
    if len(swept) == 1:
        sources[swept[0]] = single_runs
    elif swept and seeds_are_crossed(runs):
        sources |= {seed: ["configuration", seed] for seed in swept}
        sources["init_seed × shuffle_seed"] = single_runs
    elif swept:  # the two seeds change together, so their effects cannot be told apart
        sources["seed"] = single_runs
    return sources


def seeds_are_crossed(runs: pd.DataFrame) -> bool:
    """Tell whether runs of one configuration share an `init_seed` or a `shuffle_seed`, and so are not independent."""
    return any(runs.duplicated(["configuration", seed]).any() for seed in SEED_KINDS)
