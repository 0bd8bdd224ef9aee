"""What each factor does, and how that compares with the noise between seeds."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse, stats
from scipy.sparse.linalg import lsqr

from lae.factors import label
from multirun_analysis.load import Results
from multirun_analysis.metrics import higher_is_better
from multirun_analysis.statistics import half_width, seed_names

ALL_PAIRS_UP_TO = 4  # levels of a factor; with more, each is compared with the next
CONTRAST_COLUMNS = "metric factor a b given n difference ci_low ci_high p p_holm probability_of_improvement".split()  # noqa: SIM905


def main_metrics(results: Results) -> list[str]:
    """The metrics that tell these runs apart without repeating each other."""
    runs, wanted = results.finished, ["loss/test", "decoder/angle_mean_deg", "accuracy/codes"]
    if "encoder/angle_mean_deg" in runs and not runs["encoder/angle_mean_deg"].equals(runs["decoder/angle_mean_deg"]):
        wanted.insert(2, "encoder/angle_mean_deg")
    if any(params["objective"] != "mse" for params in results.params.values()):
        wanted.append("axes/distance")
    return [metric for metric in wanted if metric in results.metrics]


def holm(p: np.ndarray) -> np.ndarray:
    """Holm's step-down adjustment, which SciPy lacks. NaN stays NaN, and is not counted."""
    order = np.argsort(p)[: np.isfinite(p).sum()]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.minimum(1, np.maximum.accumulate(p[order] * np.arange(len(order), 0, -1)))
    return adjusted


def contrasts(results: Results, metrics: Sequence[str] | None = None) -> pd.DataFrame:
    """Level b less level a of one factor, with the others fixed and the runs paired by seed.

    `p` is the paired t test's, and `p_holm` allows for all the contrasts of that metric.
    `probability_of_improvement` is the chance that a run at b beats a run at a (Agarwal et al., 2021).
    """
    runs, pairs, rows = results.finished.assign(seed=seed_names(results.finished)), list(_pairs(results)), []
    for metric in main_metrics(results) if metrics is None else metrics:
        table = runs.pivot(index="configuration", columns="seed", values=metric).reindex(results.configurations.index)
        by_seed = dict(zip(table.index, table.to_numpy(float), strict=True))
        for description, first, second in pairs:
            both = ~np.isnan(by_seed[first] + by_seed[second])
            if both.any():
                found = _paired(by_seed[first][both], by_seed[second][both], higher_is_better(metric))
                rows.append({"metric": metric} | description | found)
    found_all = pd.DataFrame(rows, columns=CONTRAST_COLUMNS)
    return found_all.assign(p_holm=found_all.groupby("metric")["p"].transform(lambda p: holm(p.to_numpy(float))))


def _pairs(results: Results) -> Iterator[tuple[dict[str, Any], str, str]]:
    configurations = results.configurations
    for factor in results.factors:
        others = [other for other in results.factors if other != factor]
        for _, family in configurations.groupby(others, sort=False) if others else [((), configurations)]:
            given = label(family[others].to_dict("records")[0], others) if others else ""
            levels = list(family[factor].items())
            pairs = itertools.combinations(levels, 2) if len(levels) <= ALL_PAIRS_UP_TO else itertools.pairwise(levels)
            for (first, a), (second, b) in pairs:
                yield {"factor": factor, "a": str(a), "b": str(b), "given": given}, first, second


def _paired(a: np.ndarray, b: np.ndarray, higher_better: bool) -> dict[str, float]:
    differences, n = b - a, len(a)
    mean, std = differences.mean(), (differences - differences[0]).std(ddof=1) if n > 1 else np.nan
    margin = half_width(std, n)
    p = stats.ttest_rel(b, a).pvalue if std > 1e-12 * abs(mean) else np.nan  # no noise, and so no test
    b_above = stats.mannwhitneyu(b, a, method="asymptotic").statistic / n**2 if n > 1 else np.nan
    return {
        "n": n,
        "difference": mean,
        "ci_low": mean - margin,
        "ci_high": mean + margin,
        "p": p,
        "probability_of_improvement": b_above if higher_better else 1 - b_above,
    }


def variance_shares(results: Results, metrics: Sequence[str] | None = None) -> pd.DataFrame:
    """The share of each metric's sum of squares that goes to each factor, their interactions and the seeds.

    On a full grid this is the analysis of variance. Where the grid has holes, a factor gets what those before it left.
    """
    rows = []
    for metric in main_metrics(results) if metrics is None else metrics:
        runs = results.finished.dropna(subset=metric)
        if runs[metric].nunique() < 2:
            continue
        rest = (runs[metric] - runs[metric].mean()).to_numpy()
        rest, indicators = rest / np.linalg.norm(rest), []
        for source, keys in _sources(results.factors, runs).items():
            groups = runs.groupby(keys).ngroup().to_numpy()
            indicators.append(sparse.coo_array((np.ones(len(runs)), (np.arange(len(runs)), groups))))
            design = sparse.hstack(indicators, "csr")
            explained = design @ lsqr(design, rest, atol=1e-14, btol=1e-14, iter_lim=10_000)[0]
            rest = rest - explained
            rows.append({"metric": metric, "source": source, "share": explained @ explained})
    return pd.DataFrame(rows, columns=["metric", "source", "share"])


def _sources(factors: list[str], runs: pd.DataFrame) -> dict[str, list[str]]:
    """Each source of variance, with the columns whose groups measure it."""
    sources = {factor: [factor] for factor in factors if runs[factor].nunique() > 1}
    if len(sources) > 1:
        sources["interactions"] = ["configuration"]
    swept = [
        seed for seed in ("init_seed", "shuffle_seed") if (runs.groupby("configuration")[seed].nunique() > 1).any()
    ]
    everything = ["configuration", "init_seed", "shuffle_seed"]
    if seeds_are_crossed(runs) and len(swept) == 2:
        return sources | {seed: ["configuration", seed] for seed in swept} | {"init_seed × shuffle_seed": everything}
    return sources | ({"seed" if len(swept) == 2 else swept[0]: everything} if swept else {})


def seeds_are_crossed(runs: pd.DataFrame) -> bool:
    """Whether runs of one configuration share an `init_seed` or a `shuffle_seed`, and so are not independent."""
    return any(runs.duplicated(["configuration", seed]).any() for seed in ("init_seed", "shuffle_seed"))
