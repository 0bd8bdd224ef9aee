"""Each configuration over its seeds."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import stats

from multirun_analysis.load import STATUSES, Results
from multirun_analysis.metrics import higher_is_better

CONFIDENCE = 0.95
STATISTICS = ("n", "mean", "std", "ci_low", "ci_high", "median", "iqm", "min", "max", "best", "expected_best")


def half_width(std: ArrayLike, n: ArrayLike) -> np.ndarray:
    """Of Student's t interval for the mean; NaN for one seed. A bootstrap over so few values is too narrow."""
    return stats.t.ppf((1 + CONFIDENCE) / 2, np.asarray(n) - 1) * np.asarray(std) / np.sqrt(n)


def describe(values: ArrayLike, higher_better: bool = False) -> pd.DataFrame:
    """The statistics of each column of `values` (seeds, metrics), or of one vector. What n cannot give is NaN.

    `expected_best` is the mean of the best among n draws from the values themselves (Dodge et al., 2019).
    """
    return pd.DataFrame(_statistics(np.asarray(values, float).reshape(len(np.asarray(values)), -1), higher_better))


def _statistics(values: np.ndarray, higher_better: ArrayLike) -> dict[str, np.ndarray]:
    n, ordered, nothing = len(values), np.sort(values, axis=0), np.full(values.shape[1], np.nan)
    # Taken about the first value, so that equal values have a spread of exactly 0.
    mean = values[0] + (values - values[0]).mean(axis=0)
    std = (values - values[0]).std(axis=0, ddof=1) if n > 1 else nothing
    margin, worst_first = half_width(std, n), np.where(higher_better, ordered, ordered[::-1])
    columns = (
        np.full(len(mean), n),
        mean,
        std,
        mean - margin,
        mean + margin,
        np.median(values, axis=0),
        stats.trim_mean(values, 0.25, axis=0) if n >= 4 else nothing,
        ordered[0],
        ordered[-1],
        worst_first[-1],
        np.diff((np.arange(n + 1) / n) ** n) @ worst_first,
    )
    return dict(zip(STATISTICS, columns, strict=True))


def seed_names(runs: pd.DataFrame) -> pd.Series:
    """The seed, or `init_seed/shuffle_seed` where those differ."""
    init, shuffle = runs["init_seed"].astype(str), runs["shuffle_seed"].astype(str)
    return init.where(init == shuffle, init + "/" + shuffle)


def summarize(results: Results) -> pd.DataFrame:
    """A row for each configuration and metric, which also counts the runs that did not finish."""
    rows = []
    for name, runs in results.runs.assign(seed=seed_names(results.runs)).groupby("configuration", sort=False):
        finished, counts = runs[runs["status"] == "finished"], runs["status"].value_counts()
        levels = {factor: runs[factor].iloc[0] for factor in results.factors}
        rest = {status: counts.get(status, 0) for status in STATUSES[1:]} | {"configuration": name}
        values, seeds = finished[results.metrics].to_numpy(float), finished["seed"].to_numpy()
        present, own = ~np.isnan(values), dict[int, dict[str, object]]()
        # Nearly always all the metrics come from the same seeds, and are done in one go.
        for pattern in np.unique(present.T, axis=0) if values.size else ():
            if pattern.any():
                at = np.flatnonzero((pattern == present.T).all(axis=1))
                block = values[pattern][:, at]
                found = _statistics(block, [higher_is_better(results.metrics[column]) for column in at])
                found["best_seed"] = seeds[pattern][(block == found["best"]).argmax(axis=0)]
                own |= {int(column): {key: found[key][i] for key in found} for i, column in enumerate(at)}
        described = {results.metrics[column]: own[column] for column in sorted(own)} or {"loss/test": {"n": 0}}
        rows += [levels | {"metric": metric} | found | rest for metric, found in described.items()]
    return pd.DataFrame(
        rows, columns=[*results.factors, "metric", *STATISTICS, "best_seed", *STATUSES[1:], "configuration"]
    )


def over_seeds(tidy: pd.DataFrame, along: str, columns: Sequence[str]) -> pd.DataFrame:
    """A row for each configuration, metric and value of `along`, with the mean over seeds and its interval."""
    grouped, parts = tidy.groupby(["configuration", along], sort=False), []
    for metric in columns:
        part = grouped[metric].agg(n="count", mean="mean", std="std", min="min", max="max").query("n > 0")
        margin = half_width(part["std"], part["n"])
        parts.append(part.assign(metric=metric, ci_low=part["mean"] - margin, ci_high=part["mean"] + margin))
    order = ["configuration", "metric", along, "n", "mean", "std", "ci_low", "ci_high", "min", "max"]
    return pd.concat(parts).reset_index()[order] if parts else pd.DataFrame(columns=order)


def curves(results: Results) -> pd.DataFrame:
    """`over_seeds` for every metric and epoch. A run that converged early keeps its last values."""
    history = results.history
    last = history.drop_duplicates("run_id", keep="last")
    lacking = (last.groupby("configuration")["epoch"].transform("max") - last["epoch"]).astype(int)
    carried = last.loc[last.index.repeat(lacking)]
    carried = carried.assign(epoch=carried["epoch"] + carried.groupby("run_id").cumcount().to_numpy() + 1)
    whole = pd.concat([history, carried]).sort_values("epoch", kind="stable")
    return over_seeds(whole, "epoch", [name for name in results.metrics if name in history])
