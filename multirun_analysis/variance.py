"""How much of a metric's variation is due to each factor, and how much to the seeds."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import lsqr

from multirun_analysis.focus import main_metrics, separate_factors
from multirun_analysis.results import Results
from multirun_analysis.statistics import on_scale

SEED_KINDS = ("init_seed", "shuffle_seed")


def variance_shares(results: Results, metrics: Sequence[str] | None = None) -> pd.DataFrame:
    """Split each metric's variance over the runs among the factors, their interactions and the seeds.

    On a full grid this is the analysis of variance. Where combinations are missing, two factors may explain the same
    variance. It is then credited to the one that comes first in `results.factors`. Angles and distances are taken
    on logarithms.

    Parameters
    ----------
    results : Results
        From `load`.
    metrics : sequence of str, optional
        By default, as for `contrasts`. A metric that does not vary is left out, and so is one that has only one seed
        in every configuration.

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
    factors = separate_factors(results)
    rows = []
    for metric in metrics:
        runs = results.finished.dropna(subset=metric)
        runs = runs.assign(**{metric: on_scale(runs[metric], metric)})
        if runs[metric].nunique() > 1 and not runs["configuration"].is_unique:
            rows += [(metric, source, share) for source, share in _shares(runs, metric, factors).items()]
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
