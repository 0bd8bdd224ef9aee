"""Whether different seeds learn the same thing, and what each run's single units learnt."""

import itertools
from typing import NamedTuple

import numpy as np
import pandas as pd

from lae import axes
from lae.geometry import angles_between_bases, orthonormal_basis
from lae.metrics import AXIS_DISTANCE, MISSED_DIRECTIONS
from multirun_analysis.results import Results
from multirun_analysis.statistics import seed_names

MOST_SEEDS = 5  # of a configuration, since the pairs grow with their square


class _Decoder(NamedTuple):
    """One run's decoder, in the two forms that are compared."""

    units: np.ndarray  # (features, k), each of length 1
    basis: np.ndarray  # (features, rank), orthonormal


def has_subspaces(results: Results) -> bool:
    """Tell whether any finished run is of a linear model. Only those have a subspace and axes."""
    return AXIS_DISTANCE in results.runs


def with_subspace(results: Results) -> pd.DataFrame:
    """Return the finished runs of linear models."""
    runs = results.finished
    return runs.dropna(subset=AXIS_DISTANCE) if has_subspaces(results) else runs[:0]


def seed_agreement(results: Results) -> pd.DataFrame:
    """Measure how far apart the decoders of different seeds are, as subspaces and unit by unit.

    Parameters
    ----------
    results : Results
        From `load`.

    Returns
    -------
    DataFrame
        A row for each `configuration` of a linear model with at least two finished seeds. The other columns are:

        - `pairs`: how many pairs of its first five seeds the angles are averaged over;
        - `subspace_deg`: the mean principal angle between two decoders, in degrees;
        - `axes_deg`: the mean angle between their units of the same number. Unrelated units lie near 90° apart;
        - `subspace_max_deg` and `axes_max_deg`: the largest such angle in any pair, which the report goes by.

    Examples
    --------
    >>> from multirun_analysis import load, seed_agreement
    >>> agreement = seed_agreement(load("demo"))
    >>> agreement["pairs"].tolist(), bool((agreement["subspace_max_deg"] >= agreement["subspace_deg"]).all())
    ([3, 3, 3, 3], True)
    """
    rows = []
    for name, runs in with_subspace(results).groupby("configuration", sort=False):
        if len(runs) < 2:
            continue
        decoders = [_read_decoder(results, run_id) for run_id in runs["run_id"][:MOST_SEEDS]]
        angles = np.degrees([_angles(a, b) for a, b in itertools.combinations(decoders, 2)])  # (pairs, 2, k)
        rows.append((name, len(angles), *angles.mean(axis=(0, 2)), *angles.max(axis=(0, 2))))
    columns = ["configuration", "pairs", "subspace_deg", "axes_deg", "subspace_max_deg", "axes_max_deg"]
    return pd.DataFrame(rows, columns=columns)


def _read_decoder(results: Results, run_id: str) -> _Decoder:
    """Fetch a run's decoder, and prepare it once for all the pairs that it is in."""
    weights = results.arrays(run_id)["decoder"].astype(float)
    return _Decoder(axes.directions(weights), orthonormal_basis(weights))


def _angles(a: _Decoder, b: _Decoder) -> tuple[np.ndarray, np.ndarray]:
    """Return the k angles between two decoders' subspaces and those between their units, in radians."""
    k = a.units.shape[1]
    return angles_between_bases(a.basis, b.basis, k), axes.unit_angles(a.units, b.units)


def missed_directions(results: Results) -> pd.DataFrame:
    """List the runs whose subspace holds less than half of some top-k principal direction, with those directions."""
    runs = with_subspace(results)
    stuck = runs[runs[MISSED_DIRECTIONS] > 0] if len(runs) else runs
    missed = [axes.missed(results.arrays(run_id)["captured"]).tolist() for run_id in stuck["run_id"]]
    return stuck[["configuration"]].assign(seed=seed_names(stuck), missed=missed)


def unit_diagnostics(results: Results, configurations: list[str]) -> pd.DataFrame:
    """Return a row for each run and unit j: its angle to the j-th axis, and the overlap of the first j units."""
    runs = with_subspace(results)
    columns = {}
    for run_id in runs.loc[runs["configuration"].isin(configurations), "run_id"]:
        arrays = results.arrays(run_id)
        columns[run_id] = {name: arrays[name] for name in ("unit_angles_deg", "prefix_overlap")}
    return results.stacked(columns, "unit", 1)
