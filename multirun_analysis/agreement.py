"""Whether different seeds learn the same thing, and what each run's single units learnt."""

import itertools

import numpy as np
import pandas as pd

from lae import axes
from lae.geometry import angles_between_bases, orthonormal_basis
from multirun_analysis.load import Results
from multirun_analysis.statistics import seed_names

MOST_SEEDS = 5  # of a configuration, since the pairs grow with their square


def with_subspace(results: Results) -> pd.DataFrame:
    runs = results.finished
    return runs.dropna(subset="axes/distance") if "axes/distance" in runs else runs[:0]


def seed_agreement(results: Results) -> pd.DataFrame:
    """For each configuration, means over pairs of seeds, in degrees.

    `subspace_deg` is the mean principal angle between two decoders, and `axes_deg` the mean angle between their
    units of the same number. Two unrelated directions lie near 90° apart.
    """
    rows = []
    for name, runs in with_subspace(results).groupby("configuration", sort=False):
        if len(runs) < 2:
            continue
        decoders = [results.arrays(run_id)["decoder"].astype(float) for run_id in runs["run_id"][:MOST_SEEDS]]
        prepared = [(axes.directions(decoder), orthonormal_basis(decoder)) for decoder in decoders]
        angles = [
            (angles_between_bases(span_a, span_b, a.shape[1]).mean(), axes.unit_angles(a, b).mean())
            for (a, span_a), (b, span_b) in itertools.combinations(prepared, 2)
        ]
        rows.append((name, len(angles), *np.degrees(np.mean(angles, axis=0))))
    return pd.DataFrame(rows, columns=["configuration", "pairs", "subspace_deg", "axes_deg"])


def missed_directions(results: Results) -> pd.DataFrame:
    """The runs whose subspace holds less than half of some top-k principal direction, numbered from 1."""
    runs = with_subspace(results)
    stuck = runs[runs["axes/missed_directions"] > 0] if len(runs) else runs
    missed = [axes.missed(results.arrays(run_id)["captured"]).tolist() for run_id in stuck["run_id"]]
    return stuck[["configuration"]].assign(seed=seed_names(stuck), missed=missed)


def unit_diagnostics(results: Results, configurations: list[str]) -> pd.DataFrame:
    """A row for each run and unit: its angle to its own axis, and the overlap of the units up to it."""
    runs = with_subspace(results)
    arrays = {run_id: results.arrays(run_id) for run_id in runs[runs["configuration"].isin(configurations)]["run_id"]}
    wanted = ("unit_angles_deg", "prefix_overlap")
    return results.stacked({run_id: {name: own[name] for name in wanted} for run_id, own in arrays.items()}, "unit", 1)
