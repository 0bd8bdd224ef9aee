"""Fills the tables of docs/findings.md and draws the docs' figures, from the presets' runs in the store."""

import functools
import re
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from scipy import stats

from lae.errors import exit_on_error
from multirun_analysis import contrasts, curves, figures, load, seed_agreement, summarize, tables
from multirun_analysis.figures.comparisons import relative_gaps
from multirun_analysis.metrics import title

DOCS = Path(__file__).parents[1] / "docs"
ERROR, PCA, ACCURACY = "loss/test", "pca/loss_test", "accuracy/codes"
ANGLE, LARGEST, ENCODER = "decoder/angle_mean_deg", "decoder/angle_max_deg", "encoder/angle_mean_deg"
FLOOR = "floor/angle_mean_deg"
# The study's figures at k = 8, 32, 64 and 128.
PUBLISHED = {
    "paper1": {
        ERROR: ["0.038529", "0.017383", "0.009470", "0.004526"],
        ENCODER: ["49.65", "30.45", "25.24", "21.52"],
        ACCURACY: ["0.7730", "0.8775", "0.8970", "0.9000"],
    },
    "paper2": {
        ERROR: ["0.038359", "0.017537", "0.009530", "0.004514"],
        ENCODER: ["4.53", "2.70", "2.89", "3.51"],
        ACCURACY: ["0.7745", "0.8830", "0.8985", "0.8965"],
    },
}
PUBLISHED_BEST_ANGLES = ["6.36", "0.28", "0.16", "0.12"]

preset = functools.cache(load)


def overview(name: str, *metrics: str) -> pd.DataFrame:
    return tables.overview(preset(name), summarize(preset(name)), metrics)


def beside_published(name: str) -> pd.DataFrame:
    columns = [overview(name)]
    for metric, published in PUBLISHED[name].items():
        columns += [overview(name, metric).iloc[:, -1], pd.Series(published, name="published")]
    return pd.concat(columns, axis=1)


def best_of_experiment_3() -> pd.DataFrame:
    runs = preset("paper3").finished
    best = runs.loc[runs.groupby("k")[ANGLE].idxmin()].reset_index()
    constant = runs.query("schedule == 'constant'").groupby("k")[ANGLE]
    return best[["k", "epochs", "init", "schedule"]].assign(
        **{
            "best mean angle (°)": best[ANGLE].map(tables.number, digits=3),
            "published": PUBLISHED_BEST_ANGLES,
            "floor (°)": best[FLOOR].map(tables.number, digits=3),
            "at a constant rate (°)": [f"{own.min():.2f} to {own.max():.2f}" for _, own in constant],
        }
    )


def differences(name: str, factor: str, *metrics: str) -> pd.DataFrame:
    """Paired by seed. Pairs that change tying and biases at once are left out."""
    found = contrasts(preset(name), metrics).query("factor == @factor")
    both = [{a, b} in ({"untied_bias", "tied"}, {"untied", "tied_bias"}) for a, b in found[["a", "b"]].to_numpy()]
    found = found[[not each for each in both]]
    text = [
        f"{row.difference:+.3g} ({row.ci_low:.3g} to {row.ci_high:.3g}){' †' * (row.p_holm < 0.05)}"
        for row in found.itertuples()
    ]
    found = found.assign(text=text, change=found["a"] + " → " + found["b"])
    wide = found.pivot_table("text", ["given", "change"], "metric", "first", sort=False)
    return (
        wide.rename(columns=lambda metric: f"change in the {title(metric)}")
        .reset_index()
        .rename(columns={"given": "at"})
    )


def eigengap() -> pd.DataFrame:
    results = preset("eigengap")
    means = results.finished.groupby("k")[[ANGLE, LARGEST]].mean()
    gaps = relative_gaps(results.arrays(results.finished["run_id"].iloc[0])["eigenvalues"])[means.index - 1]
    rows = []
    for metric in (ANGLE, LARGEST):
        row = {"over 32 values of k": title(metric)}
        for name, values in {"the gap": gaps, "k": means.index}.items():
            found = stats.pearsonr(stats.rankdata(values), stats.rankdata(means[metric]))
            low, high = found.confidence_interval()
            row[f"rank correlation with {name}"] = f"{found.statistic:+.2f} ({low:.2f} to {high:.2f})"
        rows.append(row)
    return pd.DataFrame(rows)


def axes() -> pd.DataFrame:
    table = overview("axes", "axes/distance", "axes/unit_angle_mean_deg", "l2/eigenvalue_error")
    agreement = seed_agreement(preset("axes"))[["subspace_deg", "axes_deg"]].map(tables.number, digits=2)
    return table.join(agreement.set_axis(["between seeds' subspaces (°)", "between their axes (°)"], axis=1))


def all_tables() -> dict[str, pd.DataFrame]:
    return {
        "paper1": beside_published("paper1"),
        "paper2": beside_published("paper2"),
        "paper3": best_of_experiment_3(),
        "sensitivity": overview("sensitivity", ERROR, ANGLE),
        "centring": overview("centring", ANGLE, FLOOR, LARGEST),
        "centring differences": differences("centring", "preprocess", ANGLE),
        "tying": differences("tying", "architecture", ANGLE, ENCODER),
        "encoder": overview("encoder", ENCODER, ANGLE, "encoder/low_variance_share", ERROR),
        "rows": overview("rows", ANGLE, ERROR, PCA),
        "official": overview("official", ANGLE, ERROR, PCA),
        "eigengap": eigengap(),
        "fashion": overview("fashion", ANGLE, ERROR, PCA),
        "exact": overview("exact", ANGLE, LARGEST),
        "axes": axes(),
        "nonlinear": overview("nonlinear", ERROR, PCA),
    }


def all_figures() -> dict[str, Figure]:
    def angle_curves(name: str) -> Figure:
        floors = preset(name).finished.groupby("configuration").mean(numeric_only=True).get(FLOOR)
        return figures.bands(curves(preset(name)), preset(name).configurations, ANGLE, floors)

    runs = preset("eigengap").finished
    return {
        "centring": angle_curves("centring"),
        "eigengap": figures.eigenspectrum(
            {"": (preset("eigengap").arrays(runs["run_id"].iloc[0])["eigenvalues"], runs)}
        ),
        "agreement": figures.agreement(seed_agreement(preset("axes"))),
    }


if __name__ == "__main__":
    with exit_on_error():
        found, page = all_tables(), DOCS / "findings.md"
        page.write_text(
            re.sub(
                r"<!-- table: (.+) -->\n(?:\|.*\n)*",
                lambda match: f"<!-- table: {match[1]} -->\n{tables.to_markdown(found[match[1]])}",
                page.read_text(),
            )
        )
        for name, figure in all_figures().items():
            (DOCS / "figures" / f"{name}.png").write_bytes(figures.save(figure, ["png"])["png"])
