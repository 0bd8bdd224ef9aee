"""Sentences that set the models' errors, fits and bounds beside PCA's."""

from collections.abc import Iterator

import pandas as pd

from lae import metrics
from lae.metrics import LARGEST_ANGLE, MEAN_ANGLE, TEST_ERROR, TRAIN_ERROR, title
from lae.text import counted
from multirun_analysis.formats import span
from multirun_analysis.outcomes import Outcomes
from multirun_analysis.results import Results

NEXT_TO_NOTHING = 0.05  # of PCA's error
NO_CURVE = 1e-6  # a nonlinear share that rounding can give


def by_error(summary: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """Divide the summary by the error that each configuration is compared in: the test error, if it has one."""
    tested = summary.query("metric == @TEST_ERROR and n > 0")["configuration"]
    is_tested = summary["configuration"].isin(tested)
    return {TEST_ERROR: summary[is_tested], TRAIN_ERROR: summary[~is_tested]}


def linear_errors(summary: pd.DataFrame, error: str) -> Iterator[str]:
    """Compare the linear models' errors with PCA's, all together."""
    ratios = _beside_pca(summary, error).query("is_linear")["ratio"]
    if len(ratios):
        yield f"The linear models' {title(error)} differs from PCA's by {span(ratios - 1, '+z.2%')}."


def nonlinear_errors(outcomes: Outcomes, summary: pd.DataFrame, error: str) -> Iterator[str]:
    """Compare the nonlinear models' errors with PCA's, one by one."""
    means = _beside_pca(summary, error)
    nonlinear = means.query("not is_linear")["ratio"].sort_values()
    if len(nonlinear) > 4:
        nonlinear = nonlinear.iloc[[0, -1]]  # the best and the worst
    intervals = summary[summary["metric"] == error].set_index("configuration")[["ci_low", "ci_high"]]
    for name, ratio in nonlinear.items():
        low, high = intervals.loc[name] / means.loc[name, "pca"]
        claim = _claim(outcomes.by_name[name].name, low, high) if error == TEST_ERROR else ""
        model = f"The nonlinear model ({name})"
        if means.loc[name, "share"] < NO_CURVE:
            model = f"The model ({name}), whose decoder is linear in effect,"
        yield f"{model} {claim}has {100 * ratio:.3g}% of PCA's {title(error)} at the same k."


def _beside_pca(summary: pd.DataFrame, error: str) -> pd.DataFrame:
    """Return each configuration's error as a `ratio` to `pca`'s, whether it `is_linear`, and its nonlinear `share`."""
    means = summary[summary["n"] > 0].pivot(index="configuration", columns="metric", values="mean")
    floor = metrics.METRICS[error].floor
    wanted = [error, floor, metrics.PCA_TRAIN_ERROR, MEAN_ANGLE, metrics.NONLINEAR_SHARE]
    means = means.reindex(columns=list(dict.fromkeys(wanted)))
    means = means[(means[metrics.PCA_TRAIN_ERROR] > 0) & (means[floor] > 0)]  # at k = rank, both errors are rounding
    ratios = means[error] / means[floor]
    is_linear = means[MEAN_ANGLE].notna()
    share = means[metrics.NONLINEAR_SHARE]
    return pd.DataFrame({"ratio": ratios, "pca": means[floor], "is_linear": is_linear, "share": share})


def _claim(verdict: str, low: float, high: float) -> str:
    """Word the interval of a model's test error, as multiples of PCA's. One seed has none, and claims nothing."""
    if high < 1 - NEXT_TO_NOTHING:
        return "beats PCA: it "
    if verdict != "converged":
        return f"is {verdict}, so it may yet do better. As trained, it "
    if low > 1 + NEXT_TO_NOTHING:
        return "does worse than PCA with these settings: it "
    if low > 1 - NEXT_TO_NOTHING:
        return "gains next to nothing over PCA with these settings: it "
    return ""


def linear_fits(results: Results) -> Iterator[str]:
    """Say how near the models without a subspace are to PCA's, and whether they were nearer on the way."""
    runs = results.finished.reindex(columns=["run_id", MEAN_ANGLE, metrics.FIT_MEAN_ANGLE, metrics.NONLINEAR_SHARE])
    runs = runs[runs[MEAN_ANGLE].isna()].dropna(subset=metrics.FIT_MEAN_ANGLE).set_index("run_id")
    if runs.empty:
        return
    final = runs[metrics.FIT_MEAN_ANGLE]
    sentence = (
        f"The decoders' best linear fit ends {span(final, '.3g')}° from PCA's subspace in the mean angle, "
        f"and leaves {span(runs[metrics.NONLINEAR_SHARE], '.1%')} of their reconstructions unexplained."
    )
    nearest = results.history.groupby("run_id")[metrics.FIT_MEAN_ANGLE].min()[runs.index]
    turned = nearest[(nearest < 0.8 * final) & (final > 1)]
    if len(turned):
        sentence += (
            f" In {len(turned):,} of {counted(len(runs), 'run')} it was nearer on the way, at {span(turned, '.3g')}°."
        )
    yield sentence


def bounds(results: Results) -> Iterator[str]:
    """Set the VAEs' ELBO beside probabilistic PCA's likelihood, and count their active units."""
    if metrics.LIKELIHOOD not in results.metrics:
        return
    runs = results.finished.dropna(subset=metrics.LIKELIHOOD)
    gaps = runs[metrics.ELBO] - runs[metrics.LIKELIHOOD]
    collapsed = runs["k"] - runs[metrics.ACTIVE_UNITS]
    units = f"{span(collapsed, '.0f')} of the units collapsed" if collapsed.any() else "every unit is active"
    yield f"The ELBO differs from probabilistic PCA's log-likelihood by {span(gaps, '+.3g')} nats a row, and {units}."


def pcas_own_spread(results: Results) -> Iterator[str]:
    """Give the angles a scale: how far PCA lies from itself on other rows."""
    if metrics.HELD_OUT_MEAN_ANGLE not in results.metrics:
        return
    runs = results.finished.dropna(subset=metrics.HELD_OUT_MEAN_ANGLE)
    if runs.empty:
        return
    nearer = (runs[MEAN_ANGLE] < runs[metrics.HELD_OUT_MEAN_ANGLE]) & (
        runs[LARGEST_ANGLE] < runs[metrics.HELD_OUT_LARGEST_ANGLE]
    )
    yield (
        f"For scale, PCA of the test rows lies {span(runs[metrics.HELD_OUT_MEAN_ANGLE], '.3g')}° from PCA of the "
        f"training rows in the mean angle, and {span(runs[metrics.HELD_OUT_LARGEST_ANGLE], '.3g')}° in the largest. "
        f"{nearer.sum():,} of {counted(len(runs), 'run')} came nearer than that in both."
    )
