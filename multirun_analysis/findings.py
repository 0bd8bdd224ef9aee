"""The few sentences that open a report, computed from its tables."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from lae.metrics import MEAN_ANGLE, PCA_TEST_ERROR, PCA_TRAIN_ERROR, TEST_ERROR, title
from lae.text import counted
from multirun_analysis.effects import seeds_are_crossed
from multirun_analysis.formats import mean_and_std
from multirun_analysis.results import NOT_FINISHED, Results

SIGNIFICANT = 0.05
NEXT_TO_NOTHING = 0.05  # of PCA's error
AGREE_DEG = 5


def findings(
    results: Results, summary: pd.DataFrame, contrasts: pd.DataFrame, shares: pd.DataFrame, agreement: pd.DataFrame
) -> list[str]:
    """Return the sentences, in the order in which the report shows them."""
    sentences = [_count(results), *_caveats(results)]
    if results.finished.empty:
        return sentences
    sentences += _angles(summary)
    sentences += _errors(summary)
    sentences += _effects(contrasts, MEAN_ANGLE)
    sentences += _effects(contrasts[contrasts["factor"] != "k"], TEST_ERROR)  # that a larger k fits better is no news
    sentences += _shares(shares, MEAN_ANGLE if MEAN_ANGLE in results.metrics else TEST_ERROR)
    sentences += _agreement(agreement)
    return sentences


def _count(results: Results) -> str:
    """Say how many runs there are, and how they ended."""
    sizes = results.runs.groupby("configuration").size()
    seeds = counted(sizes.max(), "seed") if sizes.nunique() == 1 else f"{sizes.min()} to {sizes.max()} seeds"
    counts = results.runs["status"].value_counts()
    lost = ", ".join(f"{counts[status]:,} {status}" for status in NOT_FINISHED if status in counts)
    tally = f"{len(results.finished):,} finished; {lost}, and these are in no mean" if lost else "all finished"
    return f"{counted(len(results.runs), 'run')}, of {counted(len(sizes), 'configuration')} with {seeds}: {tally}."


def _caveats(results: Results) -> Iterator[str]:
    """Say what a reader must know of these runs before trusting the numbers."""
    if (results.runs["status"] == "damaged").any():
        yield "A damaged run has lost some of its files. Repeat its sweep's command to train it again."
    if results.superseded:
        yield f"{counted(results.superseded, 'other run')} of the same configurations and seeds gave way to newer ones."
    if results.runs["configuration"].is_unique:
        yield "With one seed there is no spread, and no difference can be told from noise: add seed=0,1,2."
    if seeds_are_crossed(results.finished):
        yield "Runs share an init_seed or a shuffle_seed, so the intervals leave out part of the noise between seeds."
    for factor in results.factors:
        if factor in ("code", "config", "data"):
            yield f"The runs come from different {factor}, so they are kept apart under the factor “{factor}”."


def _angles(summary: pd.DataFrame) -> Iterator[str]:
    """Name the configurations nearest to PCA's subspace and furthest from it."""
    ranked = summary[summary["metric"] == MEAN_ANGLE].sort_values("mean")
    angles = [f"{mean_and_std(row['mean'], row['std'])}° for {row['configuration']}" for _, row in ranked.iterrows()]
    if angles:
        span = f"is {angles[0]}" if len(angles) == 1 else f"runs from {angles[0]} to {angles[-1]}"
        yield f"The decoder's mean angle to PCA's subspace {span}."


def _errors(summary: pd.DataFrame) -> Iterator[str]:
    """Compare the test errors with PCA's: the linear models' together, and the nonlinear ones' one by one."""
    means = summary[summary["n"] > 0].pivot(index="configuration", columns="metric", values="mean")
    means = means[(means[PCA_TRAIN_ERROR] > 0) & (means[PCA_TEST_ERROR] > 0)]  # at k = rank, both errors are rounding
    ratios = means[TEST_ERROR] / means[PCA_TEST_ERROR]
    is_linear = means[MEAN_ANGLE].notna() if MEAN_ANGLE in means else pd.Series(False, means.index)
    if is_linear.any():
        excess = 100 * (ratios[is_linear] - 1)
        low, high = f"{excess.min():+z.2f}%", f"{excess.max():+z.2f}%"
        span = low if low == high else f"{low} to {high}"
        yield f"The linear models' test error differs from PCA's by {span}."
    nonlinear = ratios[~is_linear].sort_values()
    if len(nonlinear) > 4:
        nonlinear = nonlinear.iloc[[0, -1]]  # the best and the worst
    for name, ratio in nonlinear.items():
        verdict = _against_pca(ratio)
        yield f"The nonlinear model ({name}) {verdict}: its test error is {100 * ratio:.3g}% of PCA's at the same k."


def _against_pca(ratio: float) -> str:
    """Put a model's error, as a multiple of PCA's, into words."""
    if ratio < 1 - NEXT_TO_NOTHING:
        return "beats PCA"
    if ratio <= 1 + NEXT_TO_NOTHING:
        return "gains next to nothing over PCA"
    return "gains nothing over PCA"


def _effects(contrasts: pd.DataFrame, metric: str) -> Iterator[str]:
    """Say for each factor whether it changes the metric by more than the seeds do."""
    quantity = _title_without_unit(metric)
    unit = "°" if metric == MEAN_ANGLE else ""
    tested = contrasts[contrasts["metric"] == metric].dropna(subset="p")
    for factor, group in tested.groupby("factor", sort=False):
        tried = counted(len(group), "contrast")
        real = group[group["p_holm"] < SIGNIFICANT]
        if real.empty:
            yield f"These seeds cannot tell an effect of {factor} on the {quantity} from noise ({tried})."
            continue
        largest = real.loc[real["difference"].abs().idxmax()]
        where = f" at {largest['given']}" if largest["given"] else ""
        yield (
            f"{factor} changes the {quantity} beyond seed noise in {len(real)} of {tried}. "
            f"The largest is {largest['difference']:+.3g}{unit} "
            f"(95% interval {largest['ci_low']:.3g} to {largest['ci_high']:.3g}), "
            f"from {largest['a']} to {largest['b']}{where}."
        )


def _shares(shares: pd.DataFrame, metric: str) -> Iterator[str]:
    """Say where the metric's variance comes from, if it has more than one source."""
    sources = shares[shares["metric"] == metric]
    if len(sources) > 1:
        parts = ", ".join(f"{row.source} {row.share:.0%}" for row in sources.itertuples())
        yield f"The variance of the {_title_without_unit(metric)} comes from: {parts}."


def _agreement(agreement: pd.DataFrame) -> Iterator[str]:
    """Say in which configurations the seeds find the same subspace, and the same axes in it."""
    same_subspace = agreement["subspace_deg"] < AGREE_DEG
    same_axes = agreement["axes_deg"] < AGREE_DEG
    verdicts = np.select(
        [same_subspace & same_axes, same_subspace],
        ["agree on the subspace and the axes", "agree on the subspace but not the axes"],
        "disagree even on the subspace",
    )
    parts = []
    for verdict, group in agreement.groupby(verdicts):
        which = "; ".join(group["configuration"]) if len(group) <= 3 else counted(len(group), "configuration")
        parts.append(f"{verdict} for {which}")
    if parts:
        yield f"With {AGREE_DEG}° as the limit, seeds {', and '.join(parts)}."


def _title_without_unit(metric: str) -> str:
    """Return the metric's title as it stands in a sentence."""
    return title(metric).removesuffix(" (°)")
