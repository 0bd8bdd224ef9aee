"""The data's own principal components: how much variance each holds, and which features make it up."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lae.checkpoint import MODEL, Arrays
from lae.factors import label
from multirun_analysis.results import Results

SHARES = (0.9, 0.95, 0.99)
MOST_TOLD = 3  # datasets, in the findings


class Data(NamedTuple):
    """One dataset with its split and preprocessing."""

    name: str  # by its factors, and empty if it is the only one
    levels: dict[str, Any]
    runs: pd.DataFrame
    arrays: Arrays  # the diagnostics and the model of its run with the largest k

    @property
    def is_images(self) -> bool:
        return bool(self.arrays["image_shape"].size)

    @property
    def components(self) -> pd.DataFrame:
        eigenvalues = self.arrays["eigenvalues"]
        shares = eigenvalues / eigenvalues.sum()
        columns = {"eigenvalue": eigenvalues, "share": shares, "cumulative_share": shares.cumsum().clip(max=1)}
        return pd.DataFrame({"component": np.arange(len(shares)) + 1, **columns})

    @property
    def loadings(self) -> pd.DataFrame:
        axes = self.arrays["pca/axes"]
        table = pd.DataFrame(axes, columns=[f"PC{axis + 1}" for axis in range(axes.shape[1])])
        table.insert(0, "feature", self.arrays["feature_names"].tolist() or list(map(str, range(len(axes)))))
        return table


def datasets(results: Results) -> list[Data]:
    """Return each dataset that has a finished run."""
    factors = [factor for factor in results.factors if factor.startswith(("data", "split", "preprocess"))]
    levels_of = results.configurations[factors].to_dict("index")
    name_of = {name: label(levels, factors) for name, levels in levels_of.items()}
    all_data = []
    for name, runs in results.finished.groupby(results.finished["configuration"].map(name_of).fillna(""), sort=False):
        widest = runs.loc[runs["k"].idxmax()]
        arrays = results.arrays(widest["run_id"]) | results.arrays(widest["run_id"], MODEL)
        all_data.append(Data(name, levels_of.get(widest["configuration"], {}), runs, arrays))
    return all_data


def components(results: Results) -> pd.DataFrame:
    """List the principal components of the preprocessed training rows.

    Parameters
    ----------
    results : Results
        From `load`.

    Returns
    -------
    DataFrame
        A row for each component, up to the data's rank. Its columns are `component` (from 1), `eigenvalue` (the
        variance along it, over n), its `share` of the total variance, and `cumulative_share`. With several datasets,
        their factors come first.

    Examples
    --------
    >>> from multirun_analysis import components, load
    >>> components(load("demo"))["share"].round(2).tolist()[:3]
    [0.49, 0.23, 0.13]
    """
    return joined(datasets(results), "components")


def loadings(results: Results) -> pd.DataFrame:
    """List each feature's weight in the principal axes, which have length 1, like scikit-learn's `components_`.

    Parameters
    ----------
    results : Results
        From `load`.

    Returns
    -------
    DataFrame
        A row for each `feature`, by its name or else its position, with `PC1`, `PC2` and so on up to the largest k.
        Each axis has the sign that makes its largest weight positive. With several datasets, their factors come first.

    Examples
    --------
    >>> from multirun_analysis import load, loadings
    >>> list(loadings(load("demo")).columns)
    ['feature', 'PC1', 'PC2']
    """
    return joined(datasets(results), "loadings")


def joined(all_data: list[Data], table: str) -> pd.DataFrame:
    """Put each dataset's `components` or `loadings` below the last, behind its factors."""
    parts = []
    for data in all_data:
        rows = getattr(data, table)
        parts.append(pd.DataFrame(data.levels, rows.index).join(rows))
    return pd.concat(parts, ignore_index=True) if parts else pd.DataFrame()


def ks_to_reach(cumulative_shares: pd.Series) -> list[int]:
    """Return the smallest k that holds each of `SHARES`."""
    return (np.searchsorted(cumulative_shares, np.subtract(SHARES, 1e-12)) + 1).tolist()


def warnings(all_data: list[Data]) -> Iterator[str]:
    """Say what in the data could mislead. Where several datasets share a warning, the first stands for them."""
    first_with = {text: data for data in reversed(all_data) for text in data.arrays.get("warnings", ())}
    for text, data in list(first_with.items())[::-1][:MOST_TOLD]:
        yield f"{data.name}: {text}" if data.name else str(text)


def described(all_data: list[Data]) -> Iterator[str]:
    """Say how the variance is spread, and what the first components are made of."""
    for data in all_data[:MOST_TOLD]:
        table = data.components
        leading = " and ".join(f"{share:.1%}" for share in table["share"][:2])
        ks = ks_to_reach(table["cumulative_share"])
        sentence = f"{data.name}: " if data.name else ""
        sentence += f"PCA's first {'two components hold' if len(table) > 1 else 'component holds'} {leading} of the "
        sentence += f"variance. To reach 90%, 95% and 99% takes k = {ks[0]}, {ks[1]} and {ks[2]}."
        if data.arrays["feature_names"].size:
            weights = data.loadings.set_index("feature").iloc[:, :2]
            sentence += "".join(f" {axis} weighs most on {_heaviest(column)}." for axis, column in weights.items())
        yield sentence


def _heaviest(weights: pd.Series) -> str:
    """Name up to three features, each with at least half the largest weight."""
    sizes = weights.abs().nlargest(3)
    return ", ".join(f"{name} ({weights[name]:+.2f})" for name in sizes.index[sizes >= sizes.max() / 2])
