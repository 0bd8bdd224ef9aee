"""Each configuration over its seeds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import special  # scipy.stats takes ten times as long to import

from lae.metrics import METRICS, higher_is_better, is_geometric
from multirun_analysis.focus import main_error
from multirun_analysis.results import NOT_FINISHED, Results

CONFIDENCE = 0.95
STATISTICS = ("n", "mean", "std", "ci_low", "ci_high", "median", "iqm", "min", "max", "best", "expected_best", "centre")
SMALLEST = 1e-12  # a smaller angle or distance is rounding, and 0 has no logarithm


def logarithms(values: Any) -> Any:
    """Put angles or distances on the scale on which their statistics are taken."""
    return np.log(np.maximum(values, SMALLEST))


def finite_exp(exponents: Any) -> Any:
    """Return the exponentials, held short of overflow."""
    return np.exp(np.minimum(exponents, 700))


def on_scale(values: Any, metric: str) -> Any:
    """Return the logarithms of a geometric metric's values, and any other metric's values as they are."""
    return logarithms(values) if is_geometric(metric) else values


def ceiling(metric: str) -> float:
    """Return the most that the metric can be."""
    return METRICS[metric].ceiling if metric in METRICS else np.inf


def _geometric_interval(log_mean: Any, log_std: Any, n: Any, low: Any, high: Any) -> dict[str, Any]:
    """Turn the statistics of logarithms into the geometric mean and its interval. The values run from low to high."""
    centre = np.clip(np.exp(log_mean), low, high)
    factor = finite_exp(half_width(log_std, n))
    return {"centre": centre, "ci_low": centre / factor, "ci_high": centre * factor}


def half_width(std: ArrayLike, n: ArrayLike) -> np.ndarray:
    """Return half the width of Student's t interval for a mean of n values, which is NaN for one value.

    A bootstrap interval would be too narrow over so few seeds.
    """
    quantile = special.stdtrit(np.asarray(n) - 1, (1 + CONFIDENCE) / 2)
    return quantile * np.asarray(std) / np.sqrt(np.asarray(n))


def describe(values: ArrayLike, higher_better: bool = False, geometric: bool = False) -> pd.DataFrame:
    """Compute the report's statistics for any numbers of your own.

    Parameters
    ----------
    values : array_like, shape (seeds,) or (seeds, metrics)
        Each column is described on its own.
    higher_better : bool
        Whether the best value is the highest, and not the lowest.
    geometric : bool
        Whether to take the centre and its interval on logarithms, as the report does for angles and distances.

    Returns
    -------
    DataFrame
        A row for each column of `values`. What needs more seeds than there are is NaN. The columns are:

        - `n`, `mean` and `std`, the sample standard deviation;
        - `centre`: the mean, or the geometric mean. `ci_low` and `ci_high` are Student's 95% interval for it;
        - `median`, `iqm` (the interquartile mean, from four seeds up), `min` and `max`;
        - `best`, and `expected_best`: the mean of the best among n draws from the values (Dodge et al., 2019).

    Examples
    --------
    >>> from multirun_analysis import describe
    >>> describe([1.0, 2.0, 3.0])[["n", "mean", "std", "ci_low", "ci_high", "best"]].round(2)
       n  mean  std  ci_low  ci_high  best
    0  3   2.0  1.0   -0.48     4.48   1.0
    >>> describe([1.0, 2.0, 4.0], geometric=True)[["centre", "ci_low", "ci_high"]].round(2)
       centre  ci_low  ci_high
    0     2.0    0.36    11.19
    """
    array = np.asarray(values, float)
    return pd.DataFrame(_statistics(array.reshape(len(array), -1), higher_better, geometric))


def _statistics(values: np.ndarray, higher_better: ArrayLike, geometric: ArrayLike) -> dict[str, np.ndarray]:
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
    statistics = {
        "n": np.full(columns, n),
        "mean": mean,
        "std": std,
        "ci_low": mean - margin,
        "ci_high": mean + margin,
        "median": np.median(values, axis=0),
        "iqm": ascending[n // 4 : n - n // 4].mean(axis=0) if n >= 4 else undefined,
        "min": ascending[0],
        "max": ascending[-1],
        "best": worst_first[-1],
        "expected_best": chance_of_being_best @ worst_first if n > 1 else undefined,
        "centre": mean,
    }
    logs = logarithms(values)
    log_std = (logs - logs[0]).std(axis=0, ddof=1) if n > 1 else undefined
    of_logs = _geometric_interval(logs.mean(axis=0), log_std, n, ascending[0], ascending[-1])
    return statistics | {name: np.where(geometric, column, statistics[name]) for name, column in of_logs.items()}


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
        A configuration in which nothing finished has one row, with n = 0. Angles and distances are taken as
        `geometric`, and no interval goes past the most that its metric can be.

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
            by_metric = {main_error(results): {"n": 0}}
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
        statistics = _statistics(block, [higher_is_better(name) for name in names], list(map(is_geometric, names)))
        statistics["ci_high"] = np.minimum(statistics["ci_high"], list(map(ceiling, names)))
        best_rows = (block == statistics["best"]).argmax(axis=0)
        statistics["best_seed"] = seeds[run_mask][best_rows]
        for index, name in enumerate(names):
            described[name] = {key: column[index] for key, column in statistics.items()}
    return {name: described[name] for name in metrics if name in described}


def over_seeds(tidy: pd.DataFrame, along: str, columns: Sequence[str], geometric: bool = False) -> pd.DataFrame:
    """Average each of `columns` over the seeds, with an interval, for each configuration and value of `along`.

    A metric that is declared geometric is taken on logarithms, and with `geometric` every column is.
    """
    order = ["configuration", "metric", along, "n", "mean", "std", "ci_low", "ci_high", "min", "max", "centre"]
    keys = ["configuration", along]
    grouped = tidy.groupby(keys, sort=False)
    of_logs = tidy[keys].join(logarithms(tidy[list(columns)])).groupby(keys, sort=False)
    parts = []
    for metric in columns:
        part = grouped[metric].agg(n="count", mean="mean", std="std", min="min", max="max")
        if geometric or is_geometric(metric):
            logs = of_logs[metric]
            interval = _geometric_interval(logs.mean(), logs.std(), part["n"], part["min"], part["max"])
        else:
            margin = half_width(part["std"], part["n"])
            interval = {"centre": part["mean"], "ci_low": part["mean"] - margin, "ci_high": part["mean"] + margin}
        interval["ci_high"] = interval["ci_high"].clip(upper=ceiling(metric))
        parts.append(part.assign(metric=metric, **interval).query("n > 0"))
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
        `mean`, `std`, `ci_low`, `ci_high`, `min`, `max` and `centre` as in `summarize`. `figures.bands` draws it.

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
