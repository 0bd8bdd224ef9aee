"""Whether each factor matters, tested over the whole grid with the seed as a block."""

from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from scipy import special

from lae.factors import label
from lae.metrics import higher_is_better, is_geometric
from multirun_analysis.focus import main_metrics, separate_factors
from multirun_analysis.results import Results
from multirun_analysis.statistics import finite_exp, half_width, on_scale, seed_names

SIGNIFICANT = 0.05
MOST_LEVELS = 10  # a factor with more does not divide the grid into parts
COLUMNS = "metric factor given best worst at_best at_worst difference ratio ci_low ci_high wins pairs p".split()  # noqa: SIM905


def effects(results: Results, metrics: Sequence[str] | None = None, parts: bool = False) -> pd.DataFrame:
    """Test whether each factor changes each metric, anywhere in the grid.

    The levels are compared over the whole grid, and also within each level of each other factor, since an effect may
    help in one part and harm in another. docs/reports.md gives the method.

    Parameters
    ----------
    results : Results
        From `load`.
    metrics : sequence of str, optional
        By default the test error, the mean and the largest angle and the Grassmann distance, and the encoder's mean
        angle, the accuracy and the axis-alignment distance where these add something.
    parts : bool
        Add a row for each of those parts of the grid, and the column `given` that names it.

    Returns
    -------
    DataFrame
        A row for each metric and factor. The columns are:

        - `metric` and `factor`;
        - `best` and `worst`: two of its levels, with the metric's centres there as `at_best` and `at_worst`;
        - `difference`: at_best − at_worst, and `ratio`: for an angle or a distance, at_best / at_worst;
        - `ci_low` and `ci_high`: the 95% interval of the ratio if there is one, and else of the difference;
        - `wins`: in how many of the `pairs` of runs, alike in all else, the best level beats the worst;
        - `p`: for the factor having no effect anywhere, or with `parts` none in that row. It is NaN for one seed;
        - `p_holm`: that after Holm's correction for all the metrics of that factor.

    Examples
    --------
    >>> from multirun_analysis import effects, load
    >>> effects(load("demo"), ["decoder/angle_mean_deg"])[["factor", "pairs"]]
         factor  pairs
    0         k      6
    1  schedule      6
    """
    factors = separate_factors(results)
    runs = results.finished.assign(seed=seed_names(results.finished))
    rows = []
    for metric in main_metrics(results) if metrics is None else metrics:
        measured = runs[[*factors, "seed"]].assign(value=on_scale(runs[metric], metric)).dropna(subset="value")
        for factor in factors:
            attached = _attached_settings(results.configurations[factors], factor)
            others = [other for other in factors if other not in (factor, *attached)]
            levels = measured[factor]
            if attached:
                levels = [f"{run[factor]} {label(run, attached)}".strip() for run in measured.to_dict("records")]
            table = measured.assign(level=levels).pivot(index=[*others, "seed"], columns="level", values="value")
            rows += [{"metric": metric, "factor": factor, **row} for row in _compare_everywhere(table, metric)]
    comparisons = pd.DataFrame(rows, columns=COLUMNS).astype({"p": float})

    by_factor = without_parts(comparisons)
    if not parts:
        return by_factor
    # A part counts only if its factor does.
    return comparisons.assign(p_holm=np.maximum(comparisons["p"], p_of_factor(comparisons, by_factor)))


def without_parts(by_part: pd.DataFrame) -> pd.DataFrame:
    """Reduce `effects` with its parts to a row for each metric and factor, which has the smallest p of them all."""
    whole_grid = by_part[by_part["given"] == ""].drop(columns="given")
    whole_grid["p"] = by_part.groupby(["metric", "factor"])["p"].transform("min")
    whole_grid["p_holm"] = whole_grid.groupby("factor")["p"].transform(lambda p: holm(p.to_numpy()))
    return whole_grid.reset_index(drop=True)


def p_of_factor(rows: pd.DataFrame, by_factor: pd.DataFrame) -> np.ndarray:
    """Look up `p_holm` in `effects` without its parts, for each row's metric and factor. It is NaN if there is none."""
    keys = ["metric", "factor"]
    return by_factor.set_index(keys)["p_holm"].reindex(pd.MultiIndex.from_frame(rows[keys])).to_numpy(float)


def _attached_settings(configurations: pd.DataFrame, factor: str) -> list[str]:
    """Return a group's settings that not all its options share, as with SGD's and Adam's rates. They go with it."""
    return [
        key
        for key in configurations
        if key.startswith(f"{factor}.") and configurations.groupby(factor)[key].agg(frozenset).nunique() > 1
    ]


def _compare_everywhere(table: pd.DataFrame, metric: str) -> Iterator[dict[str, object]]:
    """Compare a factor's levels, which are the table's columns, over all its rows and then over each part."""
    table = _complete(table)
    if table.shape[1] < 2:
        return
    values = table.to_numpy()
    levels = list(map(str, table.columns))
    settings = table.index.to_frame(index=False)
    # Runs of one seed and one k start from the same weights and share their luck, so together they count once.
    shared = ["seed", "k"] if "k" in settings and settings["seed"].nunique() > 1 else ["seed"]
    blocks = settings.groupby(shared).ngroup().to_numpy()
    parts = {
        f"{other}={level}": column.to_numpy() == level
        for other, column in settings.drop(columns="seed").items()
        if 1 < column.nunique() <= MOST_LEVELS
        for level in column.unique()
    }
    # Bonferroni's correction. The whole grid gets 80% of the chance of a false alarm, and the parts share the rest.
    yield {"given": "", **_compare(values, levels, blocks, metric, 1 / 0.8 if parts else 1)}
    for given, rows in parts.items():
        yield {"given": given, **_compare(values[rows], levels, blocks[rows], metric, len(parts) / 0.2)}


def _complete(table: pd.DataFrame) -> pd.DataFrame:
    """Keep the rows that have every level. A level that would cost over half of the comparable rows goes instead."""
    while table.shape[1] > 1:
        present = table.notna().sum(axis=1)
        if (present == table.shape[1]).sum() >= max(1, (present > 1).sum() / 2):
            return table.dropna()
        table = table.drop(columns=table[present > 1].count().idxmin())
    return table


def _compare(
    values: np.ndarray, levels: list[str], blocks: np.ndarray, metric: str, correction: float
) -> dict[str, object]:
    """Compute one row of `effects`, from `values` (rows, levels) on the metric's scale and the block of each row."""
    by_block = np.array([values[blocks == block].mean(axis=0) for block in np.unique(blocks)])
    centres = by_block.mean(axis=0)
    sign = -1 if higher_is_better(metric) else 1
    best, *_, worst = np.argsort(sign * centres, kind="stable")
    if is_geometric(metric):
        centres = np.exp(centres)
    return {
        "best": levels[best],
        "worst": levels[worst],
        "at_best": centres[best],
        "at_worst": centres[worst],
        "difference": centres[best] - centres[worst],
        **size_and_interval(by_block[:, best] - by_block[:, worst], metric),
        "wins": (sign * values[:, best] < sign * values[:, worst]).sum(),
        "pairs": len(values),
        "p": np.minimum(1, correction * blocked_p(by_block)),
    }


def size_and_interval(differences: np.ndarray, metric: str) -> dict[str, float]:
    """Return the interval of some differences' mean. Those of logarithms give a ratio, and the interval of that."""
    n = len(differences)
    mean = differences.mean()
    # Taken about the first difference, so that equal ones have a spread of exactly 0.
    margin = half_width((differences - differences[0]).std(ddof=1), n) if n > 1 else np.nan
    if not is_geometric(metric):
        return {"ci_low": mean - margin, "ci_high": mean + margin}
    ratio, low, high = finite_exp([mean, mean - margin, mean + margin])
    return {"ratio": ratio, "ci_low": low, "ci_high": high}


def blocked_p(values: np.ndarray) -> float:
    """Test whether the levels differ in `values` (blocks, levels), by the analysis of variance.

    For two levels this is the paired t test. It gives NaN where there is no noise to test against.
    """
    blocks, levels = values.shape
    within_blocks = values - values.mean(axis=1, keepdims=True)
    level_means = within_blocks.mean(axis=0)
    noise = within_blocks - level_means
    if blocks < 2 or np.abs(noise).max() <= 1e-14 * np.abs(values).max():
        return np.nan
    statistic = blocks * (blocks - 1) * (level_means**2).sum() / (noise**2).sum()
    return special.fdtrc(levels - 1, (blocks - 1) * (levels - 1), statistic)


def holm(p: np.ndarray) -> np.ndarray:
    """Adjust p-values by Holm's step-down method, which SciPy lacks. NaN stays NaN, and is not counted."""
    tests = np.isfinite(p).sum()
    smallest_first = np.argsort(p)[:tests]  # NaN sorts last
    scaled = p[smallest_first] * np.arange(tests, 0, -1)
    adjusted = np.full(len(p), np.nan)
    adjusted[smallest_first] = np.minimum(1, np.maximum.accumulate(scaled))
    return adjusted
