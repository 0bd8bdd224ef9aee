"""Each configuration over its seeds."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from lae.metrics import TEST_ERROR, higher_is_better
from multirun_analysis.results import NOT_FINISHED, Results

CONFIDENCE = 0.95
STATISTICS = ("n", "mean", "std", "ci_low", "ci_high", "median", "iqm", "min", "max", "best", "expected_best")


def half_width(std: ArrayLike, n: ArrayLike) -> np.ndarray:
    """Return half the width of Student's t interval for a mean of n values, which is NaN for one value.

    A bootstrap interval would be too narrow over so few seeds.
    """
    quantile = stats.t.ppf((1 + CONFIDENCE) / 2, np.asarray(n) - 1)
    return quantile * np.asarray(std) / np.sqrt(n)


def describe(values: ArrayLike, higher_better: bool = False) -> pd.DataFrame:
    """Compute the report's statistics for any numbers of your own.

    Parameters
    ----------
    values : array_like, shape (seeds,) or (seeds, metrics)
        Each column is described on its own.
    higher_better : bool
        Whether the best value is the highest, and not the lowest.

    Returns
    -------
    DataFrame
        A row for each column of `values`. What needs more seeds than there are is NaN. The columns are:

        - `n`, `mean` and `std`, the sample standard deviation;
        - `ci_low` and `ci_high`, Student's 95% interval for the mean;
        - `median`, `iqm` (the interquartile mean, from four seeds up), `min` and `max`;
        - `best`, and `expected_best`: the mean of the best among n draws from the values (Dodge et al., 2019).

    Examples
    --------
    >>> from multirun_analysis import describe
    >>> describe([1.0, 2.0, 3.0])[["n", "mean", "std", "ci_low", "ci_high", "best"]].round(2)
       n  mean  std  ci_low  ci_high  best
    0  3   2.0  1.0   -0.48     4.48   1.0
    """
    array = np.asarray(values, float)
    return pd.DataFrame(_statistics(array.reshape(len(array), -1), higher_better))


def _statistics(values: np.ndarray, higher_better: ArrayLike) -> dict[str, np.ndarray]:
    """Compute each of `STATISTICS` for each column of `values` (seeds, metrics)."""
    n, columns = values.shape
    undefined = np.full(columns, np.nan)
    # Taken about the first value, so that equal values have a spread of exactly 0.
    offsets = values - values[0]
    mean = values[0] + offsets.mean(axis=0)
    std = offsets.std(axis=0, ddof=1) if n > 1 else undefined
    margin = half_width(std, n)
    ascending = np.sort(values, axis=0)
    worst_first = np.where(higher_better, ascending, ascending[::-1])
    # The best of n draws is among the i worst values with probability (i / n)ⁿ.
    chance_of_being_best = np.diff((np.arange(n + 1) / n) ** n)
    return {
        "n": np.full(columns, n),
        "mean": mean,
        "std": std,
        "ci_low": mean - margin,
        "ci_high": mean + margin,
        "median": np.median(values, axis=0),
        "iqm": stats.trim_mean(values, 0.25, axis=0) if n >= 4 else undefined,
        "min": ascending[0],
        "max": ascending[-1],
        "best": worst_first[-1],
        "expected_best": chance_of_being_best @ worst_first,
    }


def seed_names(runs: pd.DataFrame) -> pd.Series:
    """Name each run's seed: by one number, or as `init_seed/shuffle_seed` where those differ."""
    init = runs["init_seed"].astype(str)
    shuffle = runs["shuffle_seed"].astype(str)
    return init.where(init == shuffle, init + "/" + shuffle)


def summarize(results: Results) -> pd.DataFrame:
    """Describe each configuration's final metrics over its finished seeds.

    Parameters
    ----------
    results : Results
        From `load`.

    Returns
    -------
    DataFrame
        A row for each configuration and metric. Its columns are the factors, `metric`, those of `describe`,
        `best_seed`, the counts `diverged`, `failed`, `unfinished`, `missing` and `damaged`, and `configuration`.
        A configuration in which nothing finished has one row, with n = 0.

    Examples
    --------
    >>> from multirun_analysis import load, summarize
    >>> errors = summarize(load("demo")).query("metric == 'loss/test'")
    >>> errors["n"].tolist(), list(errors.columns[:8])
    ([3, 3, 3, 3], ['k', 'schedule', 'metric', 'n', 'mean', 'std', 'ci_low', 'ci_high'])
    """
    rows = []
    all_runs = results.runs.assign(seed=seed_names(results.runs))
    for name, runs in all_runs.groupby("configuration", sort=False):
        levels = {factor: runs[factor].iloc[0] for factor in results.factors}
        counts = runs["status"].value_counts()
        lost = {status: counts.get(status, 0) for status in NOT_FINISHED}
        by_metric = _describe_metrics(runs[runs["status"] == "finished"], results.metrics)
        if not by_metric:  # the counts still need a row
            by_metric = {TEST_ERROR: {"n": 0}}
        for metric, statistics in by_metric.items():
            rows.append({**levels, "metric": metric, **statistics, **lost, "configuration": name})
    columns = [*results.factors, "metric", *STATISTICS, "best_seed", *NOT_FINISHED, "configuration"]
    return pd.DataFrame(rows, columns=columns)


def _describe_metrics(runs: pd.DataFrame, metrics: list[str]) -> dict[str, dict[str, object]]:
    """Compute each metric's statistics and best seed, over those of one configuration's runs that have it."""
    values = runs[metrics].to_numpy(float)
    if not values.size:
        return {}
    seeds = runs["seed"].to_numpy()
    measured = ~np.isnan(values.T)  # (metrics, runs)
    described = {}
    # Metrics that the same runs have are done in one go, for speed. Nearly always that is all of them.
    for run_mask in np.unique(measured, axis=0):
        if not run_mask.any():
            continue
        columns = np.flatnonzero((measured == run_mask).all(axis=1))
        names = [metrics[column] for column in columns]
        block = values[run_mask][:, columns]
        statistics = _statistics(block, [higher_is_better(name) for name in names])
        best_rows = (block == statistics["best"]).argmax(axis=0)
        statistics["best_seed"] = seeds[run_mask][best_rows]
        for index, name in enumerate(names):
            described[name] = {key: column[index] for key, column in statistics.items()}
    return {name: described[name] for name in metrics if name in described}


def over_seeds(tidy: pd.DataFrame, along: str, columns: Sequence[str]) -> pd.DataFrame:
    """Average each of `columns` over the seeds, with an interval, for each configuration and value of `along`."""
    order = ["configuration", "metric", along, "n", "mean", "std", "ci_low", "ci_high", "min", "max"]
    grouped = tidy.groupby(["configuration", along], sort=False)
    parts = []
    for metric in columns:
        part = grouped[metric].agg(n="count", mean="mean", std="std", min="min", max="max").query("n > 0")
        margin = half_width(part["std"], part["n"])
        parts.append(part.assign(metric=metric, ci_low=part["mean"] - margin, ci_high=part["mean"] + margin))
    return pd.concat(parts).reset_index()[order] if parts else pd.DataFrame(columns=order)


def curves(results: Results) -> pd.DataFrame:
    """Average each configuration's learning curves over its seeds.

    A run that converged early keeps its last values until the longest run of its configuration ends.

    Parameters
    ----------
    results : Results
        From `load`.

    Returns
    -------
    DataFrame
        A row for each configuration, metric and epoch. Its columns are `configuration`, `metric`, `epoch`, and `n`,
        `mean`, `std`, `ci_low`, `ci_high`, `min` and `max` as in `describe`. `figures.bands` draws it.

    Examples
    --------
    >>> from multirun_analysis import curves, load
    >>> line = curves(load("demo")).query("configuration == 'k=2 schedule=cosine' and metric == 'loss/test'")
    >>> line["epoch"].tolist(), line["n"].tolist()
    ([0, 1, 2, 3], [3, 3, 3, 3])
    """
    history = _carried_forward(results.history)
    return over_seeds(history, "epoch", [name for name in results.metrics if name in history])


def _carried_forward(history: pd.DataFrame) -> pd.DataFrame:
    """Repeat each run's last row up to its configuration's last epoch, so that no seed drops out of a mean."""
    last_rows = history.drop_duplicates("run_id", keep="last")
    last_epoch = last_rows.groupby("configuration")["epoch"].transform("max")
    epochs_lacking = (last_epoch - last_rows["epoch"]).astype(int)
    copies = last_rows.loc[last_rows.index.repeat(epochs_lacking)]
    epochs_after_end = copies.groupby("run_id").cumcount().to_numpy() + 1
    copies = copies.assign(epoch=copies["epoch"] + epochs_after_end)
    return pd.concat([history, copies]).sort_values("epoch", kind="stable")
