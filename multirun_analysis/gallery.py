"""Which figures a report shows, and what to say under each."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd
from matplotlib.figure import Figure

from lae.tracking import names
from multirun_analysis import figures
from multirun_analysis.agreement import unit_diagnostics
from multirun_analysis.effects import main_metrics
from multirun_analysis.figures.style import COLOURS, evenly, series_names
from multirun_analysis.load import Results
from multirun_analysis.metrics import FLOORS
from multirun_analysis.statistics import over_seeds, seed_names

MOST_EXAMPLES = 6
BANDS = (
    "Here and below, errors, angles and distances are on logarithmic axes, lines are means over seeds, "
    "and bands their 95% intervals, cut off at a tenth of the lowest seed."
)
CURVES = {
    "loss/test": (
        "loss",
        f"Mean squared error on the test rows. The first tenth of training may lie above the frame. {BANDS}",
    ),
    "decoder/angle_mean_deg": ("angle", "The mean principal angle between the decoder's subspace and PCA's."),
    "decoder/grassmann": (
        "distance",
        "The geodesic distance between the two subspaces, which the largest angles rule.",
    ),
}


@dataclass(frozen=True)
class Exhibit:
    section: str
    name: str
    caption: str
    figure: Figure


def examples(results: Results) -> dict[str, str]:
    """Run ids by name: the first seed of a few configurations, evenly spread and not picked for their results."""
    firsts = results.finished.drop_duplicates("configuration")
    titles = firsts["configuration"] + " seed=" + seed_names(firsts)
    return dict(evenly(list(zip(titles, firsts["run_id"], strict=True)), MOST_EXAMPLES))


def exhibits(results: Results, curves: pd.DataFrame, agreement: pd.DataFrame) -> Iterator[Exhibit]:
    runs, configurations = results.finished, results.configurations
    if runs.empty:
        return
    means, linear = runs.groupby("configuration")[results.metrics].mean(), "axes/distance" in runs
    for metric, (name, caption) in CURVES.items():
        if metric in runs:
            yield Exhibit(
                "Training", name, caption, figures.bands(curves, configurations, metric, means.get(FLOORS[metric]))
            )

    factor = "k" if "k" in results.factors or not results.factors else results.factors[-1]
    metrics = [*main_metrics(results), *["decoder/angle_max_deg"] * linear]
    caption = "Every seed is a dot, and a dash marks their mean."
    yield Exhibit("Final results", "results", caption, figures.against_factor(runs, configurations, metrics, factor))
    if linear:
        spectrum = over_seeds(results.final_angles, "index", ["angle_deg"])
        figure = figures.bands(spectrum, configurations, "angle_deg", along="index", label="principal angle (°)")
        caption = "All k final angles, ascending. A jump at the right is a few directions that were not found."
        yield Exhibit("Final results", "spectrum", caption, figure)
        caption = (
            "A dot for each run; tied weights lie on the diagonal. The low-variance share is the part of the encoder's "
            "squared weights outside the directions that hold 99% of the variance, where the gradient is faint."
        )
        yield Exhibit(
            "Final results", "encoder_decoder", caption, figures.encoder_against_decoder(runs, configurations)
        )
    caption = "The smaller the gap after the k-th eigenvalue, the less the loss cares which direction comes last."
    yield Exhibit("Final results", "eigenspectrum", caption, _eigenspectrum(results))

    shown = {
        name: results.arrays(run_id) | results.arrays(run_id, names.MODEL) for name, run_id in examples(results).items()
    }

    def having(key: str) -> dict[str, dict]:  # type: ignore[type-arg]
        return {name: arrays for name, arrays in shown.items() if key in arrays}

    if linear:
        yield from _axes(results, curves, agreement)
    caption = "The covariance of the codes over the training rows. PCA's is diagonal and falls from left to right."
    yield Exhibit("Axes", "code_covariance", caption, figures.code_covariances(shown))
    if own := having("decoder"):
        caption = "The first decoder units above PCA's axes. Plain training finds a mixture of the axes, not each one."
        yield Exhibit("What was learnt", "bases", caption, figures.bases(own))
    if own := dict(evenly(list(having("labels").items()), 4)):
        caption = (
            "Test rows by label. Codes of more than two units are shown in the plane where they spread most. "
            "Nothing fixes their axes, so the picture may be PCA's turned or mirrored."
        )
        yield Exhibit("What was learnt", "projection", caption, figures.projections(own))
    if own := having("plane/data"):
        yield Exhibit("What was learnt", "plane", "The test rows and their reconstructions.", figures.planes(own))


def _eigenspectrum(results: Results) -> Figure:
    about_data = [factor for factor in results.factors if factor.startswith(("data", "split", "preprocess"))]
    datasets = results.finished["configuration"].map(series_names(results.configurations[about_data]))
    groups = evenly(list(results.finished.groupby(datasets, sort=False)), len(COLOURS))
    return figures.eigenspectrum(
        {name: (results.arrays(own["run_id"].iloc[0])["eigenvalues"], own) for name, own in groups}
    )


def _axes(results: Results, curves: pd.DataFrame, agreement: pd.DataFrame) -> Iterator[Exhibit]:
    configurations = results.configurations
    if len(agreement):
        caption = (
            "Seeds that find one subspace may still choose different axes in it. Unrelated axes lie near 90° apart."
        )
        yield Exhibit("Axes", "agreement", caption, figures.agreement(agreement))
    caption = "The axis-alignment distance is 0 when every principal axis has a unit along it, in any order."
    yield Exhibit("Axes", "axis_distance", caption, figures.bands(curves, configurations, "axes/distance"))
    units = unit_diagnostics(results, evenly(list(results.final_angles["configuration"].unique()), 48))
    estimates = over_seeds(units, "unit", ["unit_angles_deg", "prefix_overlap"])
    for metric, label, caption in (
        ("unit_angles_deg", "angle to own axis (°)", "The angle of unit j to the j-th principal axis."),
        (
            "prefix_overlap",
            "overlap",
            "How much of the top-j subspace the first j units span: 1 throughout if in order.",
        ),
    ):
        figure = figures.bands(estimates, configurations, metric, along="unit", label=label, log=label != "overlap")
        yield Exhibit("Axes", metric.removesuffix("_deg"), caption, figure)
