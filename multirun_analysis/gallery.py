"""Which figures a report shows, and what to say under each."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from lae.checkpoint import Arrays
from lae.metrics import (
    AXIS_ANGLES,
    AXIS_DISTANCE,
    GRASSMANN,
    LARGEST_ANGLE,
    MEAN_ANGLE,
    METRICS,
    STEPS_TO_LIMIT,
    higher_is_better,
    is_users,
)
from lae.tracking import names
from multirun_analysis import figures
from multirun_analysis.agreement import has_subspaces, unit_diagnostics, with_subspace
from multirun_analysis.components import MOST_TOLD, Data
from multirun_analysis.figures.key import Key
from multirun_analysis.figures.style import LABEL_COLOURS, MOST_PANELS, evenly, styled, wrapped
from multirun_analysis.focus import has_untied_weights, main_error, main_metrics, seeks_axes
from multirun_analysis.rate_law import descent
from multirun_analysis.results import Results
from multirun_analysis.searches import importances
from multirun_analysis.statistics import over_seeds, seed_names

MOST_EXAMPLES = 4
MOST_CURVES = 40
MOST_SEARCHES = 8
FEWEST_EPOCHS = 4  # that can show an order
MOST_UNIT_CURVES = 48  # configurations, since a file is read for each of their runs
# The sections of the page that hold figures.
SEARCH, EVIDENCE, TRAINING, AXES, LEARNT, DATA = "search", "evidence", "training", "axes", "learnt", "data"
# By the figure's name, which is also its files' name.
CAPTIONS = {
    "best_so_far": "Each trial. A pruned one had fewer epochs, so its value does not compare with a finished one's.",
    "settings": "The same against each setting. If the best lie at an end of an interval, widen it.",
    "importance": "How much each setting decided the trials' ranks, within the ranges that were searched.",
    "loss": "The mean squared error. The first tenth of training may lie above the frame.",
    "decoder_angle_max_deg": "The largest angle to PCA's subspace. It stays high while one direction is missing.",
    "angle": "The mean principal angle between the decoder's subspace and PCA's.",
    "distance": "The geodesic distance between the two subspaces, which the largest angles rule.",
    "fit_angle_mean_deg": "The mean angle between PCA's subspace and the decoder's best linear fit over the codes.",
    "fit_angle_max_deg": "The largest angle of that fit.",
    "fit_nonlinear_share": "The share of the reconstructions' variance that this fit leaves unexplained.",
    "objective_loss": "What training minimised. Different objectives do not compare.",
    "objective_elbo": "The ELBO for a training row. A linear model's best is probabilistic PCA's log-likelihood.",
    "objective_active_units": "The units whose posterior mean has a variance of over 0.01.",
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
        "A dot for each run. Tied weights lie on the diagonal. The low-variance share is the part of the encoder's "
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
    "bases": "The first decoder units above PCA's axes. Under mse they are mixtures of the axes.",
    "projection": (
        "Rows by label: the test rows, if there are any. Codes of more than two units are shown in the plane "
        "where they spread most. Nothing fixes their axes, so the picture may be PCA's turned or mirrored."
    ),
    "plane": "Rows and their reconstructions: the test rows, if there are any.",
}


@dataclass(frozen=True)
class Exhibit:
    """A figure that is yet to be drawn, with its place in the report."""

    section: str
    name: str
    draw: Callable[[], Figure]

    @property
    def caption(self) -> str:
        """What the report says under the figure."""
        return CAPTIONS.get(self.name.partition("-")[0], "The metric that its axis names, at each epoch.")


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
    results: Results, key: Key, curves: pd.DataFrame, agreement: pd.DataFrame, all_data: list[Data], limit: float
) -> Iterator[Exhibit]:
    """List the figures that say something of these runs, in the report's order."""
    yield from _searches(results)
    if results.finished.empty:
        return
    yield from _training(results, key, curves)
    yield from _ways_to_the_subspace(results, limit)
    yield from _final_results(results, key)
    if has_subspaces(results) and seeks_axes(results):
        yield from _axes(results, key, curves, agreement)
    yield from _codes(results)
    yield from _data(all_data)


def _searches(results: Results) -> Iterator[Exhibit]:
    """The trials of the first few searches."""
    start = 0
    for number, search in enumerate(results.searches[:MOST_SEARCHES], 1):
        trials = results.trials[start : start + len(search.trials)]
        start += len(trials)
        if trials["value"].isna().all():
            continue
        tried = {key: scale for key, scale in search.scales.items() if trials[key].notna().any()}
        drawings = {
            "best_so_far": partial(figures.best_so_far, trials),
            "settings": partial(figures.against_settings, trials, dict(list(tried.items())[:MOST_PANELS])),
        }
        if len(shares := importances(search)):
            drawings["importance"] = partial(figures.importance_bars, shares)
        yield from _series(SEARCH, drawings, number, search.name)


def _training(results: Results, key: Key, curves: pd.DataFrame) -> Iterator[Exhibit]:
    """The learning curves, each above its floor."""
    means = results.finished.groupby("configuration")[results.metrics].mean()
    leading = {LARGEST_ANGLE: "decoder_angle_max_deg", main_error(results): "loss"}
    file_names = dict(leading)
    if results.finished["k"].max() > 1:  # or else there is one angle
        file_names |= {MEAN_ANGLE: "angle", GRASSMANN: "distance"}
    for declared in METRICS.values():
        if declared.each_epoch and declared.table == "summary" and declared.name != GRASSMANN:
            file_names.setdefault(declared.name, declared.name.replace("/", "_"))
    for metric in filter(is_users, results.metrics):
        file_names[metric] = re.sub(r"\W", "_", metric)
    for metric, name in list(file_names.items())[:MOST_CURVES]:
        if metric in results.metrics:
            floors = means.get(METRICS[metric].floor) if metric in METRICS else None
            arguments = curves, results.configurations, metric, floors
            draw = partial(figures.bands, *arguments, log=not higher_is_better(metric), key=key, seeds=results.history)
            yield Exhibit(EVIDENCE if metric in leading else TRAINING, name, draw)


def _ways_to_the_subspace(results: Results, limit: float) -> Iterator[Exhibit]:
    """The order in which some linear runs learnt the axes, and how fast SGD closed the last angle."""
    linear = with_subspace(results)
    shown = evenly(list(first_seeds(linear.query("k > 1")).items()), MOST_EXAMPLES)
    histories = {name: results.arrays(run_id, names.HISTORY) for name, run_id in shown}
    angles = {name: history[AXIS_ANGLES] for name, history in _having(histories, AXIS_ANGLES).items()}
    if any(len(by_epoch) > FEWEST_EPOCHS for by_epoch in angles.values()):
        yield Exhibit(TRAINING, "axis_order", partial(figures.axis_order, angles, limit))
    laws = [(name, law) for name, run_id in first_seeds(linear).items() if (law := descent(results.evidence(run_id)))]
    if laws:
        yield Exhibit(TRAINING, "rate_law", partial(figures.descents, dict(evenly(laws, MOST_EXAMPLES))))


def _final_results(results: Results, key: Key) -> Iterator[Exhibit]:
    """Where the runs ended."""
    runs = results.finished
    configurations = results.configurations
    if len(runs) > 1:
        factor = key.panel_factor or [*results.factors, "k"][0]
        # The distance looks like the largest angle.
        metrics = [metric for metric in main_metrics(results) if metric not in (GRASSMANN, STEPS_TO_LIMIT)]
        yield Exhibit(EVIDENCE, "results", partial(figures.against_factor, runs, configurations, metrics, factor, key))
    if has_subspaces(results) and runs["k"].max() > 2:
        angles = results.final_angles.rename(columns={"index": "angle's rank"})
        estimates = over_seeds(angles, "angle's rank", ["angle_deg"], geometric=True)
        draw = partial(figures.bands, estimates, configurations, "angle_deg", along="angle's rank", ceiling=90)
        yield Exhibit(TRAINING, "spectrum", partial(draw, label="principal angle (°)", key=key, seeds=angles))
    if has_untied_weights(results):
        yield Exhibit(TRAINING, "encoder_decoder", partial(figures.encoder_against_decoder, runs, configurations, key))


def _data(all_data: list[Data]) -> Iterator[Exhibit]:
    """The components of the first few datasets, and the eigenvalues of several together."""
    for number, data in enumerate(all_data[:MOST_TOLD], 1):
        drawings = {"scree": partial(figures.scree, data.components)}
        if not data.is_images:
            drawings["loadings"] = partial(figures.loading_bars, data.loadings)
            if data.arrays.get("projection/pca", np.empty((0, 0))).shape[1] == 2:
                drawings["biplot"] = partial(figures.biplot, data.arrays, data.loadings)
        yield from _series(DATA, drawings, number, data.name)
    spectra = {data.name: (data.arrays["eigenvalues"], data.runs) for data in evenly(all_data, len(LABEL_COLOURS))}
    yield Exhibit(DATA, "eigenspectrum", partial(figures.eigenspectrum, spectra))


def _series(section: str, drawings: Mapping[str, Callable[[], Figure]], number: int, heading: str) -> Iterator[Exhibit]:
    """The figures of one search or dataset, under its heading. From the second on, its number ends their names."""
    suffix = f"-{number}" if number > 1 else ""
    for name, draw in drawings.items():
        yield Exhibit(section, name + suffix, partial(_titled, draw, heading))


@styled
def _titled(draw: Callable[[], Figure], heading: str) -> Figure:
    figure = draw()
    if heading:
        figure.suptitle(wrapped(heading, 64))
    return figure


def _axes(results: Results, key: Key, curves: pd.DataFrame, agreement: pd.DataFrame) -> Iterator[Exhibit]:
    """How the linear models' single units lie within their subspaces."""
    bands = partial(figures.bands, configurations=results.configurations, key=key)
    if len(agreement):
        yield Exhibit(AXES, "agreement", partial(figures.agreement, agreement))
    yield Exhibit(AXES, "axis_distance", partial(bands, curves, metric=AXIS_DISTANCE, seeds=results.history))

    units = unit_diagnostics(results, evenly(list(results.final_angles["configuration"].unique()), MOST_UNIT_CURVES))
    by_unit = partial(bands, along="unit", seeds=units)
    angles = over_seeds(units, "unit", ["unit_angles_deg"], geometric=True)
    draw = partial(by_unit, angles, metric="unit_angles_deg", label="angle to own axis (°)", ceiling=90)
    yield Exhibit(AXES, "unit_angles", draw)
    overlaps = over_seeds(units, "unit", ["prefix_overlap"])
    draw = partial(by_unit, overlaps, metric="prefix_overlap", label="overlap", log=False, ceiling=1)
    yield Exhibit(AXES, "prefix_overlap", draw)

    runs = _arrays(results, examples(results))
    yield Exhibit(AXES, "code_covariance", partial(figures.code_covariances, runs))
    if of_images := {name: arrays for name, arrays in _having(runs, "decoder").items() if arrays["image_shape"].size}:
        yield Exhibit(AXES, "bases", partial(figures.bases, of_images))


def _codes(results: Results) -> Iterator[Exhibit]:
    """The codes of one run of each kind of model, at the k nearest to 2, which a plane shows whole."""
    runs = results.finished
    nearest = runs.iloc[np.argsort(np.abs(runs["k"] - 2.4), kind="stable")]
    kinds = [factor for factor in results.factors if factor in ("dataset", "dataset.path", "architecture", "objective")]
    distinct = first_seeds(nearest.drop_duplicates(kinds) if kinds else nearest[:1])
    shown = _arrays(results, dict(evenly(list(distinct.items()), MOST_EXAMPLES)))
    if labelled := _having(shown, "labels"):
        yield Exhibit(LEARNT, "projection", partial(figures.projections, labelled))
    if planar := _having(shown, "plane/data"):
        yield Exhibit(LEARNT, "plane", partial(figures.planes, planar))


def _arrays(results: Results, run_ids: dict[str, str]) -> dict[str, Arrays]:
    return {name: results.arrays(run_id) | results.arrays(run_id, names.MODEL) for name, run_id in run_ids.items()}


def _having(runs: dict[str, Arrays], key: str) -> dict[str, Arrays]:
    """Keep the runs that have an array of this name."""
    return {name: arrays for name, arrays in runs.items() if key in arrays}
