"""Fills the tables of docs/findings.md and draws the docs' figures, from the presets' runs in the store."""

import functools
import re
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from lae.errors import exit_on_error
from lae.metrics import (
    ACCURACY,
    AXIS_DISTANCE,
    EIGENVALUE_ERROR,
    ENCODER_LOW_VARIANCE_SHARE,
    ENCODER_MEAN_ANGLE,
    LARGEST_ANGLE,
    MEAN_ANGLE,
    MEAN_ANGLE_FLOOR,
    PCA_TEST_ERROR,
    TEST_ERROR,
    UNIT_ANGLE,
    title,
)
from multirun_analysis import contrasts, curves, figures, formats, load, seed_agreement, summarize
from multirun_analysis.figures.comparisons import relative_gaps
from multirun_analysis.findings import SIGNIFICANT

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


def differences(name: str, factor: str, *metrics: str) -> pd.DataFrame:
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
                "heading": f"change in the {title(contrast.metric)}",
                "text": f"{contrast.difference:+.3g} ({contrast.ci_low:.3g} to {contrast.ci_high:.3g}){mark}",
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
    agreement = seed_agreement(preset("axes"))[["subspace_deg", "axes_deg"]].map(formats.number, digits=2)
    return table.join(agreement.set_axis(["between seeds' subspaces (°)", "between their axes (°)"], axis=1))


def all_tables() -> dict[str, pd.DataFrame]:
    """Compute the page's tables, by the names in its markers."""
    return {
        "paper1": beside_published("paper1"),
        "paper2": beside_published("paper2"),
        "paper3": best_of_experiment_3(),
        "sensitivity": overview("sensitivity", TEST_ERROR, MEAN_ANGLE),
        "centring": overview("centring", MEAN_ANGLE, MEAN_ANGLE_FLOOR, LARGEST_ANGLE),
        "centring differences": differences("centring", "preprocess", MEAN_ANGLE),
        "tying": differences("tying", "architecture", MEAN_ANGLE, ENCODER_MEAN_ANGLE),
        "encoder": overview("encoder", ENCODER_MEAN_ANGLE, MEAN_ANGLE, ENCODER_LOW_VARIANCE_SHARE, TEST_ERROR),
        "rows": overview("rows", MEAN_ANGLE, TEST_ERROR, PCA_TEST_ERROR),
        "official": overview("official", MEAN_ANGLE, TEST_ERROR, PCA_TEST_ERROR),
        "eigengap": eigengap(),
        "fashion": overview("fashion", MEAN_ANGLE, TEST_ERROR, PCA_TEST_ERROR),
        "exact": overview("exact", MEAN_ANGLE, LARGEST_ANGLE),
        "axes": axes(),
        "nonlinear": overview("nonlinear", TEST_ERROR, PCA_TEST_ERROR),
    }


def all_figures() -> dict[str, Figure]:
    """Draw the docs' figures, by the names of their files."""
    centring = preset("centring")
    floors = centring.finished.groupby("configuration")[MEAN_ANGLE_FLOOR].mean()
    return {
        "centring": figures.bands(curves(centring), centring.configurations, MEAN_ANGLE, floors),
        "eigengap": figures.eigenspectrum({"": (eigenvalues("eigengap"), preset("eigengap").finished)}),
        "agreement": figures.agreement(seed_agreement(preset("axes"))),
    }


def fill_tables(page: Path, tables: dict[str, pd.DataFrame]) -> None:
    """Replace the table under each of the page's markers."""

    def filled(marker: re.Match[str]) -> str:
        name = marker["name"]
        return f"<!-- table: {name} -->\n{formats.to_markdown(tables[name])}"

    page.write_text(re.sub(r"<!-- table: (?P<name>.+) -->\n(?:\|.*\n)*", filled, page.read_text()))


if __name__ == "__main__":
    with exit_on_error():
        fill_tables(DOCS / "findings.md", all_tables())
        for name, figure in all_figures().items():
            (DOCS / "figures" / f"{name}.png").write_bytes(figures.save(figure, ["png"])["png"])
