"""Fills the docs' tables and draws their figures, from the presets' runs in the store.

Name tables or figures on the command line to make only those.
"""

import functools
import re
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from calibration import coverage, false_alarms
from matplotlib.figure import Figure
from scipy import stats

from lae.errors import exit_on_error
from lae.metrics import (
    ACCURACY,
    ACTIVE_UNITS,
    AXIS_ANGLES,
    AXIS_DISTANCE,
    EIGENVALUE_ERROR,
    ELBO,
    ENCODER_LOW_VARIANCE_SHARE,
    ENCODER_MEAN_ANGLE,
    FIT_LARGEST_ANGLE,
    HELD_OUT_LARGEST_ANGLE,
    HELD_OUT_MEAN_ANGLE,
    LARGEST_ANGLE,
    LIKELIHOOD,
    MEAN_ANGLE,
    MEAN_ANGLE_FLOOR,
    NONLINEAR_SHARE,
    PCA_TEST_ERROR,
    TEST_ERROR,
    UNIT_ANGLE,
    title,
)
from lae.tracking import names
from multirun_analysis import (
    contrasts,
    convergence,
    curves,
    describe,
    figures,
    formats,
    load,
    seed_agreement,
    summarize,
    verdicts,
)
from multirun_analysis.effects import SIGNIFICANT
from multirun_analysis.figures.comparisons import relative_gaps

DOCS = Path(__file__).parents[1] / "docs"
# The study's figures at k = 8, 32, 64 and 128.
PUBLISHED = {
    "paper1": {
        TEST_ERROR: ["0.038529", "0.017383", "0.009470", "0.004526"],
        ENCODER_MEAN_ANGLE: ["49.65", "30.45", "25.24", "21.52"],
        ACCURACY: ["0.7730", "0.8775", "0.8970", "0.9000"],
    },
    "paper2": {
        TEST_ERROR: ["0.038359", "0.017537", "0.009530", "0.004514"],
        ENCODER_MEAN_ANGLE: ["4.53", "2.70", "2.89", "3.51"],
        ACCURACY: ["0.7745", "0.8830", "0.8985", "0.8965"],
    },
}
PUBLISHED_BEST_ANGLES = ["6.36", "0.28", "0.16", "0.12"]
TWO_CHANGES_AT_ONCE = ({"untied_bias", "tied"}, {"untied", "tied_bias"})  # tying and biases

preset = functools.cache(load)


def overview(name: str, *metrics: str) -> pd.DataFrame:
    """Tabulate mean ± std of some metrics, for each configuration of a preset."""
    return formats.overview(preset(name), summarize(preset(name)), metrics)


def beside_published(name: str) -> pd.DataFrame:
    """Tabulate a preset's results, each beside the study's figure."""
    columns = [overview(name)]
    for metric, published in PUBLISHED[name].items():
        columns += [overview(name, metric).iloc[:, -1], pd.Series(published, name="published")]
    return pd.concat(columns, axis=1)


def best_of_experiment_3() -> pd.DataFrame:
    """Tabulate the recipe with the smallest mean angle at each k."""
    runs = preset("paper3").finished
    best = runs.loc[runs.groupby("k")[MEAN_ANGLE].idxmin()].reset_index()
    constant = runs.query("schedule == 'constant'").groupby("k")[MEAN_ANGLE]
    return best[["k", "epochs", "init", "schedule"]].assign(
        **{
            "best mean angle (°)": best[MEAN_ANGLE].map(formats.number, digits=3),
            "published": PUBLISHED_BEST_ANGLES,
            "floor (°)": best[MEAN_ANGLE_FLOOR].map(formats.number, digits=3),
            "at a constant rate (°)": [f"{angles.min():.2f} to {angles.max():.2f}" for _, angles in constant],
        }
    )


def ratios(name: str, factor: str, *metrics: str) -> pd.DataFrame:
    """Tabulate a factor's contrasts, with a column for each metric."""
    rows = []
    for contrast in contrasts(preset(name), metrics).itertuples():
        if contrast.factor != factor or {contrast.a, contrast.b} in TWO_CHANGES_AT_ONCE:
            continue
        mark = " †" if contrast.p_holm < SIGNIFICANT else ""
        rows.append(
            {
                "at": contrast.given,
                "change": f"{contrast.a} → {contrast.b}",
                "heading": f"ratio of the {formats.bare_title(contrast.metric)}",
                "text": f"{contrast.ratio:.3g} ({contrast.ci_low:.3g} to {contrast.ci_high:.3g}){mark}",
            }
        )
    return pd.DataFrame(rows).pivot_table("text", ["at", "change"], "heading", "first", sort=False).reset_index()


def eigenvalues(name: str) -> np.ndarray:
    """Return the eigenvalues of a preset's one dataset."""
    results = preset(name)
    return results.arrays(results.finished["run_id"].iloc[0])["eigenvalues"]


def eigengap() -> pd.DataFrame:
    """Tabulate how the angles correlate with the eigengap, and with k."""
    means = preset("eigengap").finished.groupby("k")[[MEAN_ANGLE, LARGEST_ANGLE]].mean()
    gaps = relative_gaps(eigenvalues("eigengap"))[means.index - 1]
    rows = []
    for metric in (MEAN_ANGLE, LARGEST_ANGLE):
        row = {"over 32 values of k": title(metric)}
        for name, values in {"the gap": gaps, "k": means.index}.items():
            # Pearson's of the ranks is Spearman's, and SciPy gives it an interval.
            correlation = stats.pearsonr(stats.rankdata(values), stats.rankdata(means[metric]))
            low, high = correlation.confidence_interval()
            row[f"rank correlation with {name}"] = f"{correlation.statistic:+.2f} ({low:.2f} to {high:.2f})"
        rows.append(row)
    return pd.DataFrame(rows)


def axes() -> pd.DataFrame:
    """Tabulate how near each objective comes to PCA's axes, and how well its seeds agree."""
    table = overview("axes", AXIS_DISTANCE, UNIT_ANGLE, EIGENVALUE_ERROR)
    agreement = seed_agreement(preset("axes"))[["subspace_max_deg", "axes_max_deg"]].map(formats.number, digits=2)
    headings = ["largest between seeds' subspaces (°)", "largest between their axes (°)"]
    return table.join(agreement.set_axis(headings, axis=1))


def steps_by_gap_and_k() -> pd.DataFrame:
    """Tabulate the median steps to the subspace, with a column for each gap."""
    table = convergence(preset("gap_or_k")).pivot(
        index=["optimizer", "k"], columns="dataset.gap", values="median_steps"
    )
    return table.map("{:,.0f}".format).rename(columns="gap {:.0%}".format).reset_index()


def exponents() -> pd.DataFrame:
    """Fit steps ∝ gapᵃ kᵇ to each seed's runs, and tabulate the exponents' means with their intervals."""
    rows = []
    for optimizer, runs in verdicts(preset("gap_or_k")).groupby("optimizer"):
        fits = []
        for _, of_seed in runs.groupby("seed"):
            design = np.log(of_seed[["dataset.gap", "k"]].to_numpy(float))
            steps = np.log(of_seed["steps_to_limit"].to_numpy(float))
            fits.append(np.linalg.lstsq(np.column_stack([design, np.ones(len(design))]), steps)[0][:2])
        cells = [f"{row.mean:+.2f} ({row.ci_low:.2f} to {row.ci_high:.2f})" for row in describe(fits).itertuples()]
        rows.append([optimizer, *cells])
    return pd.DataFrame(rows, columns=["optimizer", "exponent of the gap", "exponent of k"])


def rate_law() -> pd.DataFrame:
    """Tabulate the predicted rates beside the measured ones."""
    rows = []
    for (architecture, gap), runs in verdicts(preset("rate_law")).groupby(["architecture", "dataset.gap"]):
        measured = runs["rate_measured"]
        numbers = runs["rate_predicted"].median(), measured.median(), measured.min(), measured.max()
        predicted, median, low, high = map(formats.number, numbers)
        rows.append([architecture, gap, predicted, median, f"{low} to {high}"])
    return pd.DataFrame(rows, columns=["architecture", "gap", "predicted", "measured (median)", "range over 5 seeds"])


def last_direction() -> pd.DataFrame:
    """Tabulate the typical mean angle beside the number of seeds that find every direction."""
    results = preset("last_direction")
    angles = summarize(results).query("metric == @MEAN_ANGLE")
    intervals = [f"{row.centre:.2f} ({row.ci_low:.2f} to {row.ci_high:.2f})" for row in angles.itertuples()]
    table = convergence(results)[["k", "schedule", "n", "reached"]].assign(**{"mean angle (°)": intervals})
    return table.rename(columns={"reached": "seeds that learnt the subspace"})


def tuned() -> pd.DataFrame:
    """Tabulate each search's winner: in its trial, and on fresh seeds beside the default settings."""
    results = preset("tuned")
    runs = verdicts(results)
    configuration = runs["run_id"].map(lambda run_id: results.stored[run_id].tags[names.CONFIGURATION])
    rows = []
    for search in results.searches:
        trial = search.trials[search.winner]
        row = {"k": search.name.removeprefix("k="), **trial.settings, "in its trial (°)": f"{trial.value:.2g}"}
        for heading, which in {"on fresh seeds (°)": search.final, "default settings (°)": search.baseline}.items():
            angles = runs.loc[configuration == which, LARGEST_ANGLE]
            row[heading] = f"{angles.median():.2g} ({angles.min():.2g} to {angles.max():.2g})"
        rows.append(row)
    return pd.DataFrame(rows)


def gain() -> pd.DataFrame:
    """Tabulate an `mlp`'s error as a share of PCA's, and how near its best linear fit comes to PCA's subspace."""
    results = preset("gain")
    rows = []
    for (dataset, k), runs in results.finished.groupby(["dataset", "k"], sort=False):
        angles = [results.arrays(run_id, names.HISTORY)[FIT_LARGEST_ANGLE] for run_id in runs["run_id"]]
        columns = {
            "test error, as a share of PCA's": (runs[TEST_ERROR] / runs[PCA_TEST_ERROR]).map("{:.0%}".format),
            "nonlinear share": runs[NONLINEAR_SHARE].map("{:.0%}".format),
            "fit's largest angle at its lowest (°)": [f"{curve.min():.0f}" for curve in angles],
            "in epoch": [str(curve.argmin()) for curve in angles],
            "at the end (°)": [f"{curve[-1]:.0f}" for curve in angles],
        }
        rows.append({"dataset": dataset, "k": k} | {heading: ", ".join(cells) for heading, cells in columns.items()})
    return pd.DataFrame(rows)


TABLES: dict[str, Callable[[], pd.DataFrame]] = {  # by the names in the pages' markers
    "paper1": lambda: beside_published("paper1"),
    "paper2": lambda: beside_published("paper2"),
    "paper3": best_of_experiment_3,
    "sensitivity": lambda: overview("sensitivity", TEST_ERROR, MEAN_ANGLE),
    "centring": lambda: overview("centring", MEAN_ANGLE, MEAN_ANGLE_FLOOR, LARGEST_ANGLE),
    "centring_ratios": lambda: ratios("centring", "preprocess", MEAN_ANGLE),
    "tying": lambda: ratios("tying", "architecture", MEAN_ANGLE, ENCODER_MEAN_ANGLE),
    "encoder": lambda: overview("encoder", ENCODER_MEAN_ANGLE, MEAN_ANGLE, ENCODER_LOW_VARIANCE_SHARE, TEST_ERROR),
    "rows": lambda: overview("rows", MEAN_ANGLE, TEST_ERROR, PCA_TEST_ERROR),
    "official": lambda: overview("official", MEAN_ANGLE, TEST_ERROR, PCA_TEST_ERROR),
    "eigengap": eigengap,
    "gap_or_k": steps_by_gap_and_k,
    "exponents": exponents,
    "rate_law": rate_law,
    "last_direction": last_direction,
    "uncertainty": lambda: overview(
        "uncertainty", MEAN_ANGLE, HELD_OUT_MEAN_ANGLE, LARGEST_ANGLE, HELD_OUT_LARGEST_ANGLE
    ),
    "fashion": lambda: overview("fashion", MEAN_ANGLE, TEST_ERROR, PCA_TEST_ERROR),
    "exact": lambda: overview("exact", MEAN_ANGLE, LARGEST_ANGLE),
    "tuned": tuned,
    "axes": axes,
    "collapse": lambda: overview("collapse", ACTIVE_UNITS, ELBO, LIKELIHOOD),
    "gain": gain,
    "nonlinear": lambda: overview("nonlinear", TEST_ERROR, PCA_TEST_ERROR),
    "coverage": lambda: coverage(preset("last_direction")),
    "false_alarms": lambda: false_alarms(preset("last_direction")),
}


def centring_figure() -> Figure:
    """Draw the mean angle by epoch, above its floor."""
    centring = preset("centring")
    floors = centring.finished.groupby("configuration")[MEAN_ANGLE_FLOOR].mean()
    return figures.bands(curves(centring), centring.configurations, MEAN_ANGLE, floors)


def order_figure() -> Figure:
    """Draw the order in which one seed learns the axes, under each schedule."""
    results = preset("last_direction")
    runs = results.finished.query("k == 32 and seed == 0")
    histories = {run.configuration: results.arrays(run.run_id, names.HISTORY) for run in runs.itertuples()}
    return figures.axis_order({name: history[AXIS_ANGLES] for name, history in histories.items()})


FIGURES: dict[str, Callable[[], Figure]] = {  # by the names of their files
    "centring.png": centring_figure,
    "order.png": order_figure,
    "eigengap.png": lambda: figures.eigenspectrum({"": (eigenvalues("eigengap"), preset("eigengap").finished)}),
    "agreement.png": lambda: figures.agreement(seed_agreement(preset("axes"))),
}


def fill_table(name: str) -> None:
    """Replace the table under its marker, on whichever page that is."""
    marker = f"<!-- table: {name} -->\n"
    [page] = [page for page in DOCS.glob("*.md") if marker in page.read_text()]
    table = formats.to_markdown(TABLES[name]())
    page.write_text(re.sub(rf"{marker}(?:\|.*\n)*", lambda _: marker + table, page.read_text()))


if __name__ == "__main__":
    with exit_on_error():
        for name in sys.argv[1:] or [*TABLES, *FIGURES]:
            if name in TABLES:
                fill_table(name)
            else:
                (DOCS / "figures" / name).write_bytes(figures.save(FIGURES[name](), ["png"])["png"])
