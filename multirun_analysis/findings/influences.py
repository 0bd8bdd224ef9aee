"""Sentences on what each factor does, and on where the variance comes from."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from lae import metrics
from lae.factors import label
from lae.metrics import AXIS_DISTANCE, LARGEST_ANGLE, MEAN_ANGLE, TEST_ERROR, TRAIN_ERROR
from lae.text import counted
from multirun_analysis.effects import SIGNIFICANT
from multirun_analysis.focus import companions
from multirun_analysis.formats import bare_title, unit
from multirun_analysis.results import Results

# A distance, and an angle, that only the optimizer's tolerance sets.
ROUNDING = 1e-4
ROUNDING_DEGREES = 0.01
# What the better level of a factor does. Of the angles, a later one is told only if it says something else.
GAINS = {
    metrics.STEPS_TO_LIMIT: "reaches the subspace sooner",
    MEAN_ANGLE: "comes nearer to PCA's subspace",
    LARGEST_ANGLE: "finds the last direction better",
    AXIS_DISTANCE: "comes nearer to PCA's axes",
    TEST_ERROR: "fits the test rows better",
    TRAIN_ERROR: "fits the training rows better",
    metrics.ELBO: "reaches a higher ELBO",
    metrics.ACCURACY: "gives better codes for a classifier",
}


def of_factor(results: Results, effects: pd.DataFrame, factor: str) -> list[str]:
    """Say what a factor does, or that the seeds cannot tell. `effects` must have its parts."""
    rows = effects[effects["factor"] == factor]
    # That a larger k fits better is no news, and errors on other data or in other units do not compare.
    if factor == "k" or factor.startswith(("data", "preprocess")):
        rows = rows[~rows["metric"].isin([TEST_ERROR, TRAIN_ERROR])]
    if rows["p"].isna().all():
        return []
    real = rows[(rows["p_holm"] < SIGNIFICANT) & (rows["difference"].abs() > 1e-6 * rows["at_worst"].abs())]
    sentences = [*_real_effects(real), *_noise(rows, real, factor)]
    if sentences:
        sentences += _companions(results, factor)
    return sentences


def _real_effects(real: pd.DataFrame) -> Iterator[str]:
    """Give a sentence for each metric in which one factor has an effect of any interest."""
    limits = np.where(real["metric"].map(unit) == "°", ROUNDING_DEGREES, ROUNDING)
    is_rounding = real["metric"].map(metrics.is_geometric).astype(bool) & (real["at_worst"] < limits)
    shown = real[~is_rounding]
    affected = shown["metric"].unique()
    worded = [*(metric for metric in GAINS if metric in affected), *filter(metrics.is_users, affected)]
    winners: dict[str, set[str]] = defaultdict(set)
    for metric in worded or affected[:1]:
        told = _telling_rows(shown[shown["metric"] == metric])
        winners[metric] = {row.best for row in told}
        is_told_already = metric == LARGEST_ANGLE and winners[metric] <= winners[MEAN_ANGLE]
        if not is_told_already:
            yield " But ".join(_effect(row, first=row is told[0]) for row in told)


def _noise(rows: pd.DataFrame, real: pd.DataFrame, factor: str) -> Iterator[str]:
    """Say if none of a factor's effects on the angles is real. Without angles, it goes by all the metrics."""
    angles = rows[rows["metric"].isin([MEAN_ANGLE, LARGEST_ANGLE, metrics.GRASSMANN])]
    deciding = angles if len(angles) else rows
    if deciding.index.isin(real.index).any():
        return
    sentence = f"These seeds cannot tell an effect of {factor}{' on the angles' if len(angles) else ''} from noise."
    if deciding["p"].min() < 2 * SIGNIFICANT:
        sentence += " It is a close call, which more seeds would settle."
    yield sentence


def _telling_rows(real: pd.DataFrame) -> list[Any]:
    """Choose the whole grid if its runs mostly agree, or else its clearest part, and then any part that reverses it."""
    rows = sorted(real.itertuples(), key=lambda row: (row.wins < 0.8 * row.pairs, row.given != "", row.p))
    return rows[:1] + [row for row in rows if row.best == rows[0].worst][:1]


def _effect(row: Any, first: bool) -> str:
    where = f"{'At' if first else 'at'} {row.given}, " if row.given else ""
    gain = GAINS.get(row.metric, f"gives a lower {bare_title(row.metric)}")
    digits = 3 if pd.notna(row.ratio) else 3 + int(np.log10(max(1, abs(row.at_worst / row.difference))))
    style = ",.0f" if row.metric == metrics.STEPS_TO_LIMIT else f".{digits}g"
    best, worst = (f"{value:{style}}{unit(row.metric)}" for value in (row.at_best, row.at_worst))
    return (
        f"{where}{row.factor}={row.best} {gain} than {row.worst}, in {row.wins} of {counted(row.pairs, 'pair')}: "
        f"the {bare_title(row.metric)} is {best} against {worst}."
    )


def _companions(results: Results, factor: str) -> Iterator[str]:
    """Say what else changes with a factor, since its effect is theirs too."""
    keys = companions(results, factor)
    if not keys:
        return
    by_level = {params[factor]: label(params, keys) for params in results.params.values() if factor in params}
    if len(by_level) <= 3:
        listed = ", and ".join(f"{factor}={level} comes with {settings}" for level, settings in by_level.items())
    else:
        listed = f"{' and '.join(keys)} changed with {factor}"
    yield f"Here {listed}. Any effect of {factor} is that of all these together."


def variance_sources(shares: pd.DataFrame, metric: str) -> Iterator[str]:
    """Say where the metric's variance comes from, if it has more than one source."""
    sources = shares[shares["metric"] == metric]
    if len(sources) > 1:
        parts = ", ".join(f"{row.source} {row.share:.0%}" for row in sources.itertuples())
        scale = "'s logarithm" if metrics.is_geometric(metric) else ""
        yield f"The variance of the {bare_title(metric)}{scale} comes from: {parts}."
