"""How each configuration is drawn. It is decided once, so that a colour means the same in every figure."""

from dataclasses import dataclass, field

import pandas as pd

from lae import factors
from multirun_analysis.figures import style
from multirun_analysis.focus import ranking
from multirun_analysis.results import Results

BEST_SHOWN = 6  # of more series than there are colours


@dataclass(frozen=True)
class Key:
    """One factor is told by a panel or a place on an axis, and the others by the colour. All is by configuration."""

    panel_factor: str | None
    looks: dict[str, style.Look]  # with a `gid` that the report's page finds its marks by
    finished: dict[str, tuple[int, int]] = field(default_factory=dict)  # so many of so many, where that is not all
    iterations: dict[str, int] = field(default_factory=dict)  # in an epoch of L-BFGS


def key(results: Results) -> Key:
    """Choose how the figures draw each configuration, as the report does.

    Parameters
    ----------
    results : Results
        From `load`.

    Returns
    -------
    Key
        To pass to `bands`, `against_factor` and `encoder_against_decoder`. They then use the same colours, say where
        runs did not finish, and give L-BFGS panels of its own.

    Examples
    --------
    >>> from multirun_analysis import figures, load
    >>> figures.key(load("demo")).looks["k=2 schedule=cosine"]["label"]
    'schedule=cosine'
    """
    plain = plain_key(results.configurations, ranking(results)["place"])
    counts = results.runs["status"].eq("finished").groupby(results.runs["configuration"]).agg(["sum", "size"])
    finished = {name: (done, total) for name, done, total in counts.itertuples() if done < total}
    iterations = {
        name: int(params["optimizer.iterations"])
        for name, params in results.params.items()
        if "optimizer.iterations" in params
    }
    return Key(plain.panel_factor, plain.looks, finished, iterations)


def plain_key(configurations: pd.DataFrame, places: pd.Series | None = None, factor: str | None = None) -> Key:
    """Make a key from the factors alone. Of too many series, those with the lowest mean `places` get a colour."""
    factor = factor if factor in configurations else _panel_factor(configurations)
    others = configurations.drop(columns=factor or [])
    series = {name: factors.label(others.loc[name].to_dict(), others.columns) for name in configurations.index}
    distinct = list(dict.fromkeys(series.values()))
    coloured = distinct
    if len(distinct) > len(style.COLOURS):
        ranked = distinct if places is None else list(places.groupby(series).mean().sort_values(kind="stable").index)
        coloured = ranked[:BEST_SHOWN]
    grey = {"color": style.GREY, "zorder": 1, "marker": ".", "label": f"{len(distinct) - len(coloured)} others"}
    by_series = {
        label: {"color": colour, "zorder": 3, "marker": marker, "label": label}
        for label, colour, marker in zip(coloured, style.COLOURS, style.MARKERS, strict=False)
    }
    looks = {name: by_series.get(label, grey) | {"gid": f"c{at}"} for at, (name, label) in enumerate(series.items())}
    return Key(factor, looks)


def _panel_factor(configurations: pd.DataFrame) -> str | None:
    """Choose k, or else the first of several factors."""
    if "k" in configurations:
        return "k"
    return configurations.columns[0] if len(configurations.columns) > 1 else None
