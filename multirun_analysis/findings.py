"""The few sentences that open a report, computed from its tables."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from lae.text import counted
from multirun_analysis.effects import seeds_are_crossed
from multirun_analysis.load import STATUSES, Results
from multirun_analysis.metrics import title
from multirun_analysis.tables import mean_and_std

ANGLE = "decoder/angle_mean_deg"
SIGNIFICANT = 0.05
NEXT_TO_NOTHING = 0.05  # of PCA's error
AGREE_DEG = 5


def findings(
    results: Results, summary: pd.DataFrame, contrasts: pd.DataFrame, shares: pd.DataFrame, agreement: pd.DataFrame
) -> list[str]:
    sentences = list(_counts(results))
    if len(results.finished):
        metric = ANGLE if ANGLE in results.metrics else "loss/test"
        sentences += [*_angles(summary), *_errors(summary)]
        for tested in dict.fromkeys([metric, "loss/test"]):
            # That a larger k has a smaller error is no news.
            telling = (contrasts["metric"] == tested) & ((contrasts["factor"] != "k") | (tested == ANGLE))
            sentences += _effects(contrasts[telling], tested)
        sentences += [*_shares(shares[shares["metric"] == metric], metric), *_agreement(agreement)]
    return sentences


def _counts(results: Results) -> Iterator[str]:
    counts, sizes = results.runs["status"].value_counts(), results.runs.groupby("configuration").size()
    seeds = counted(sizes.max(), "seed") if sizes.nunique() == 1 else f"{sizes.min()} to {sizes.max()} seeds"
    lost = ", ".join(f"{counts[status]:,} {status}" for status in STATUSES[1:] if status in counts)
    tally = f"{len(results.finished):,} finished; {lost}, and these are in no mean" if lost else "all finished"
    yield f"{counted(len(results.runs), 'run')}, of {counted(len(sizes), 'configuration')} with {seeds}: {tally}."
    if "damaged" in counts:
        yield "A damaged run has lost some of its files. Repeat its sweep's command to train it again."
    if results.superseded:
        yield f"{counted(results.superseded, 'other run')} of the same configurations and seeds gave way to newer ones."
    if sizes.max() == 1:
        yield "With one seed there is no spread, and no difference can be told from noise: add seed=0,1,2."
    if seeds_are_crossed(results.finished):
        yield "Runs share an init_seed or a shuffle_seed, so the intervals leave out part of the noise between seeds."
    for factor in {"code", "config", "data"} & set(results.factors):
        yield f"The runs come from different {factor}, so they are kept apart under the factor “{factor}”."


def _angles(summary: pd.DataFrame) -> Iterator[str]:
    ranked = summary[summary["metric"] == ANGLE].sort_values("mean")
    ends = [f"{mean_and_std(row['mean'], row['std'])}° for {row['configuration']}" for _, row in ranked.iterrows()]
    if ends:
        span = f"is {ends[0]}" if len(ends) == 1 else f"runs from {ends[0]} to {ends[-1]}"
        yield f"The decoder's mean angle to PCA's subspace {span}."


def _errors(summary: pd.DataFrame) -> Iterator[str]:
    means = summary[summary["n"] > 0].pivot(index="configuration", columns="metric", values="mean")
    means = means[(means["pca/loss_train"] > 0) & (means["pca/loss_test"] > 0)]  # at k = rank, both errors are rounding
    ratios = means["loss/test"] / means["pca/loss_test"]
    linear = means[ANGLE].notna() if ANGLE in means else pd.Series(False, means.index)
    if linear.any():
        low, high = (f"{100 * (ratio - 1):+z.2f}%" for ratio in (ratios[linear].min(), ratios[linear].max()))
        yield f"The linear models' test error differs from PCA's by {low if low == high else f'{low} to {high}'}."
    nonlinear = ratios[~linear].sort_values()
    for name, ratio in (nonlinear if len(nonlinear) <= 4 else nonlinear.iloc[[0, -1]]).items():
        if ratio < 1 - NEXT_TO_NOTHING:
            verdict = "beats PCA"
        else:
            verdict = "gains next to nothing over PCA" if ratio <= 1 + NEXT_TO_NOTHING else "gains nothing over PCA"
        yield f"The nonlinear model ({name}) {verdict}: its test error is {100 * ratio:.3g}% of PCA's at the same k."


def _effects(contrasts: pd.DataFrame, metric: str) -> Iterator[str]:
    for factor, own in contrasts.dropna(subset="p").groupby("factor", sort=False):
        real, what = own[own["p_holm"] < SIGNIFICANT], title(metric).removesuffix(" (°)")
        if real.empty:
            tried = counted(len(own), "contrast")
            yield f"These seeds cannot tell an effect of {factor} on the {what} from noise ({tried})."
            continue
        top = real.loc[real["difference"].abs().idxmax()]
        yield (
            f"{factor} changes the {what} beyond seed noise in {len(real)} of {counted(len(own), 'contrast')}. "
            f"The largest is {top['difference']:+.3g}{'°' * (metric == ANGLE)} "
            f"(95% interval {top['ci_low']:.3g} to {top['ci_high']:.3g}), "
            f"from {top['a']} to {top['b']}{f' at {top.given}' * bool(top.given)}."
        )


def _shares(shares: pd.DataFrame, metric: str) -> Iterator[str]:
    if len(shares) > 1:
        parts = ", ".join(f"{row.source} {row.share:.0%}" for row in shares.itertuples())
        yield f"The variance of the {title(metric).removesuffix(' (°)')} comes from: {parts}."


def _agreement(agreement: pd.DataFrame) -> Iterator[str]:
    on_subspace, on_axes = (agreement[column] < AGREE_DEG for column in ("subspace_deg", "axes_deg"))
    verdicts = np.select(
        [on_subspace & on_axes, on_subspace],
        ["agree on the subspace and the axes", "agree on the subspace but not the axes"],
        "disagree even on the subspace",
    )
    parts = [
        f"{verdict} for {'; '.join(own['configuration']) if len(own) <= 3 else counted(len(own), 'configuration')}"
        for verdict, own in agreement.groupby(verdicts)
    ]
    if parts:
        yield f"With {AGREE_DEG}° as the limit, seeds {', and '.join(parts)}."
