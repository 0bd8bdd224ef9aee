"""Which figures a report shows, and what to say under each."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lae.checkpoint import Arrays
from lae.metrics import AXIS_ANGLES, AXIS_DISTANCE, GRASSMANN, MEAN_ANGLE, METRICS
from lae.tracking import names
from multirun_analysis import figures
from multirun_analysis.agreement import has_subspaces, unit_diagnostics, with_subspace
from multirun_analysis.components import MOST_TOLD, Data
from multirun_analysis.figures.style import COLOURS, evenly, wrapped
from multirun_analysis.focus import main_error, main_metrics
from multirun_analysis.rate_law import descent
from multirun_analysis.results import Results
from multirun_analysis.statistics import over_seeds, seed_names

MOST_EXAMPLES = 6
MOST_PROJECTIONS = 4
MOST_UNIT_CURVES = 48  # configurations, since a file is read for each of their runs
# The sections of report.html.jinja that hold figures.
TRAINING, FINAL, AXES, LEARNT, DATA = "Training", "Final results", "Axes", "What was learnt", "The data"
# By the figure's name, which is also its files' name.
CAPTIONS = {
    "loss": (
        "Mean squared error. The first tenth of training may lie above the frame. "
        "Here and below, errors, angles and distances are on logarithmic axes, lines are means over seeds "
        "(geometric ones for angles and distances), and bands their 95% intervals, "
        "cut off at a tenth of the lowest seed."
    ),
    "angle": "The mean principal angle between the decoder's subspace and PCA's.",
    "distance": "The geodesic distance between the two subspaces, which the largest angles rule.",
    "decoder_angle_max_deg": "The largest principal angle. It stays high for as long as one direction is missing.",
    "axis_order": (
        "Each principal axis's angle to the learnt subspace, for the first seed. "
        "A dark band that reaches the right edge is a direction that was not found."
    ),
    "rate_law": (
        "SGD's largest angle θ, for the first seed. Late in training, ln tan θ should fall at a rate for each step "
        "that follows from the gap at k. The predicted line is shifted to meet the run."
    ),
    "results": "Every seed is a dot, and a dash marks their mean, which is geometric for angles and distances.",
    "spectrum": "All k final angles, ascending. A jump at the right is a few directions that were not found.",
    "encoder_decoder": (
        "A dot for each run; tied weights lie on the diagonal. The low-variance share is the part of the encoder's "
        "squared weights outside the directions that hold 99% of the variance, where the gradient is faint."
    ),
    "eigenspectrum": (
        "The smaller the gap after the k-th eigenvalue, the less the loss cares which direction comes last."
    ),
    "scree": "The share of the training rows' variance that each component holds. components.csv has them all.",
    "loadings": "Each feature's weight in the first principal axes. loadings.csv has them all.",
    "biplot": (
        "Rows in the plane of the first two components: the test rows, if there are any. "
        "An arrow shows which way a row moves when that feature rises."
    ),
    "agreement": (
        "Seeds that find one subspace may still choose different axes in it. Unrelated axes lie near 90° apart."
    ),
    "axis_distance": "The axis-alignment distance is 0 when every principal axis has a unit along it, in any order.",
    "unit_angles": "The angle of unit j to the j-th principal axis.",
    "prefix_overlap": "How much of the top-j subspace the first j units span: 1 throughout if in order.",
    "code_covariance": (
        "The covariance of the codes over the training rows. PCA's is diagonal and falls from left to right."
    ),
    "bases": "The first decoder units above PCA's axes. Plain training finds a mixture of the axes, not each one.",
    "projection": (
        "Rows by label: the test rows, if there are any. Codes of more than two units are shown in the plane "
        "where they spread most. Nothing fixes their axes, so the picture may be PCA's turned or mirrored."
    ),
    "plane": "Rows and their reconstructions: the test rows, if there are any.",
}


@dataclass(frozen=True)
class Exhibit:
    """A figure, with its place in the report."""

    section: str
    name: str
    figure: Figure

    @property
    def caption(self) -> str:
        """What the report says under the figure."""
        return CAPTIONS.get(self.name.partition("-")[0], "The same for another metric, as its axis says.")


def examples(results: Results) -> dict[str, str]:
    """Choose runs to show singly, and return their ids by name.

    Each is the first seed of a configuration. They are evenly spread, and not picked for their results.
    """
    return dict(evenly(list(first_seeds(results.finished).items()), MOST_EXAMPLES))


def first_seeds(runs: pd.DataFrame) -> dict[str, str]:
    """Return the id of each configuration's first run, by that run's name."""
    firsts = runs.drop_duplicates("configuration")
    titles = firsts["configuration"] + " seed=" + seed_names(firsts)
    return dict(zip(titles, firsts["run_id"], strict=True))


def exhibits(
    results: Results, curves: pd.DataFrame, agreement: pd.DataFrame, found: list[Data], limit: float
) -> Iterator[Exhibit]:
    """Draw each figure that these runs have the data for, in the report's order."""
    if results.finished.empty:
        return
    yield from _training(results, curves)
    yield from _ways_to_the_subspace(results, limit)
    yield from _final_results(results)
    if has_subspaces(results):
        yield from _axes(results, curves, agreement)
    yield from _single_runs(results)
    yield from _data(found)


def _training(results: Results, curves: pd.DataFrame) -> Iterator[Exhibit]:
    """Draw the learning curves, each above its floor."""
    means = results.finished.groupby("configuration")[results.metrics].mean()
    file_names = {main_error(results): "loss", MEAN_ANGLE: "angle", GRASSMANN: "distance"}
    for declared in METRICS.values():
        if declared.each_epoch and declared.table == "summary":
            file_names.setdefault(declared.name, declared.name.replace("/", "_"))
    for metric, name in file_names.items():
        if metric in results.metrics:
            floors = means.get(METRICS[metric].floor)
            yield Exhibit(TRAINING, name, figures.bands(curves, results.configurations, metric, floors))


def _ways_to_the_subspace(results: Results, limit: float) -> Iterator[Exhibit]:
    """Draw the order in which some linear runs learnt the axes, and how fast SGD closed the last angle."""
    firsts = first_seeds(with_subspace(results))
    shown = evenly(list(firsts.items()), MOST_EXAMPLES)
    histories = {name: results.arrays(run_id, names.HISTORY) for name, run_id in shown}
    if angles := {name: history[AXIS_ANGLES] for name, history in _having(histories, AXIS_ANGLES).items()}:
        yield Exhibit(TRAINING, "axis_order", figures.axis_order(angles, limit))
    laws = [(name, law) for name, run_id in firsts.items() if (law := descent(results.evidence(run_id)))]
    if laws:
        yield Exhibit(TRAINING, "rate_law", figures.descents(dict(evenly(laws, MOST_EXAMPLES))))


def _final_results(results: Results) -> Iterator[Exhibit]:
    """Draw where the runs ended, and the eigenvalues of their data."""
    runs = results.finished
    configurations = results.configurations
    factor = "k" if "k" in results.factors or not results.factors else results.factors[-1]
    metrics = [metric for metric in main_metrics(results) if metric != GRASSMANN]  # it looks like the largest angle
    yield Exhibit(FINAL, "results", figures.against_factor(runs, configurations, metrics, factor))
    if has_subspaces(results):
        angles = over_seeds(results.final_angles, "index", ["angle_deg"], geometric=True)
        figure = figures.bands(
            angles, configurations, "angle_deg", along="index", label="principal angle (°)", ceiling=90
        )
        yield Exhibit(FINAL, "spectrum", figure)
        yield Exhibit(FINAL, "encoder_decoder", figures.encoder_against_decoder(runs, configurations))


def _data(found: list[Data]) -> Iterator[Exhibit]:
    """Draw the components of the first few datasets, and the eigenvalues of several together."""
    for number, data in enumerate(found[:MOST_TOLD], 1):
        drawn = {"scree": figures.scree(data.components)}
        if not data.is_images:  # whose axes are shown as pictures
            drawn["loadings"] = figures.loading_bars(data.loadings)
            if data.arrays.get("projection/pca", np.empty((0, 0))).shape[1] == 2:
                drawn["biplot"] = figures.biplot(data.arrays, data.loadings)
        for name, figure in drawn.items():
            if data.name:
                figure.suptitle(wrapped(data.name, 80), fontsize=9)
            yield Exhibit(DATA, f"{name}-{number}" if number > 1 else name, figure)
    spectra = {data.name: (data.arrays["eigenvalues"], data.runs) for data in evenly(found, len(COLOURS))}
    yield Exhibit(DATA, "eigenspectrum", figures.eigenspectrum(spectra))


def _axes(results: Results, curves: pd.DataFrame, agreement: pd.DataFrame) -> Iterator[Exhibit]:
    """Draw how the linear models' single units lie within their subspaces."""
    configurations = results.configurations
    if len(agreement):
        yield Exhibit(AXES, "agreement", figures.agreement(agreement))
    yield Exhibit(AXES, "axis_distance", figures.bands(curves, configurations, AXIS_DISTANCE))

    shown = evenly(list(results.final_angles["configuration"].unique()), MOST_UNIT_CURVES)
    diagnostics = unit_diagnostics(results, shown)
    units = over_seeds(diagnostics, "unit", ["unit_angles_deg"], geometric=True)
    figure = figures.bands(
        units, configurations, "unit_angles_deg", along="unit", label="angle to own axis (°)", ceiling=90
    )
    yield Exhibit(AXES, "unit_angles", figure)
    units = over_seeds(diagnostics, "unit", ["prefix_overlap"])
    figure = figures.bands(units, configurations, "prefix_overlap", along="unit", label="overlap", log=False, ceiling=1)
    yield Exhibit(AXES, "prefix_overlap", figure)


def _single_runs(results: Results) -> Iterator[Exhibit]:
    """Draw what a few example runs learnt."""
    runs = {
        name: results.arrays(run_id) | results.arrays(run_id, names.MODEL) for name, run_id in examples(results).items()
    }
    yield Exhibit(AXES, "code_covariance", figures.code_covariances(runs))
    if linear := _having(runs, "decoder"):
        yield Exhibit(LEARNT, "bases", figures.bases(linear))
    if labelled := _having(runs, "labels"):
        shown = dict(evenly(list(labelled.items()), MOST_PROJECTIONS))
        yield Exhibit(LEARNT, "projection", figures.projections(shown))
    if planar := _having(runs, "plane/data"):
        yield Exhibit(LEARNT, "plane", figures.planes(planar))


def _having(runs: dict[str, Arrays], key: str) -> dict[str, Arrays]:
    """Keep the runs that have an array of this name."""
    return {name: arrays for name, arrays in runs.items() if key in arrays}
