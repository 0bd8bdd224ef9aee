"""The report page's tables, as text."""

import numpy as np
import pandas as pd

from lae.factors import label
from lae.metrics import GRASSMANN, LARGEST_ANGLE, METRICS, TEST_ERROR, TRAIN_ERROR, is_geometric, title
from lae.text import abridged
from multirun_analysis.agreement import missed_directions
from multirun_analysis.components import Data
from multirun_analysis.effects import SIGNIFICANT, blocked_p
from multirun_analysis.focus import criterion, main_error, ranking
from multirun_analysis.formats import number
from multirun_analysis.outcomes import Outcomes
from multirun_analysis.results import Results
from multirun_analysis.statistics import on_scale, seed_names

MOST_COMPONENTS = 10
MOST_AXES = 6
MOST_FEATURES = 40


def verdicts(results: Results, outcomes: Outcomes, summary: pd.DataFrame) -> pd.DataFrame:
    """Give each configuration's verdict, main results and remedy, by its name. The best of each k comes first."""
    order = ranking(results).index
    rows = outcomes.configurations.set_index("configuration", drop=False).loc[order]
    table = results.configurations.loc[order].astype(str)
    statuses = results.runs.groupby("configuration")["status"]
    commonest_status = statuses.agg(lambda seeds: seeds.mode()[0])  # says why, if no seed finished
    tallies = {name: verdict.tally for name, verdict in outcomes.by_name.items()}
    table["verdict"] = [tallies.get(name, commonest_status[name]) for name in order]
    if len(results.finished) < len(results.runs):
        table["finished"] = rows["n"].astype(str) + " of " + statuses.size().astype(str)
    for metric in (LARGEST_ANGLE, GRASSMANN, main_error(results), METRICS[main_error(results)].floor):
        table[title(metric)] = _centres(summary, metric)
    table["time to the subspace"] = [outcomes.median_time(row) for _, row in rows.iterrows()]
    table["remedy"] = rows["remedy"]
    return without_empty_columns(table.astype(object).fillna(""))  # a column with no text at all is of floats


def winners(results: Results, outcomes: Outcomes, summary: pd.DataFrame, effects: pd.DataFrame) -> pd.DataFrame:
    """Name the best configuration of each k and dataset that has several, and how it stands to the next."""
    metric = criterion(results)
    runs = results.finished.assign(seed=seed_names(results.finished))
    with_a_place = [name for name, verdict in outcomes.by_name.items() if verdict.name != "undefined"]
    places = ranking(results)
    matters = set(effects.query("metric == @metric and p_holm < @SIGNIFICANT")["factor"])
    rows = {}
    for contest, ranked in places[places.index.isin(with_a_place)].groupby("contest", sort=False):
        if len(ranked) < 2:
            continue
        best, second = ranked.index[:2]
        differing = [
            factor for factor, levels in results.configurations.loc[ranked.index].items() if levels.nunique() > 1
        ]
        rivals = runs[runs["configuration"].isin([best, second])]
        pairs = rivals.pivot(index="seed", columns="configuration", values=metric)[[best, second]].dropna()
        rows[best] = {
            "for": contest,
            "best": label(results.params[best], differing),
            "verdict": outcomes.by_name[best].tally,
            title(metric): _centres(summary, metric)[best],
            "against the next": _lead(pairs, metric, has_an_effect=not matters.isdisjoint(differing)),
            "which is": label(results.params[second], differing),
        }
    return without_empty_columns(pd.DataFrame.from_dict(rows, "index"))


def _lead(pairs: pd.DataFrame, metric: str, has_an_effect: bool) -> str:
    """Say in how many seeds the first of two columns is the lower, and whether that is more than noise."""
    best, second = pairs.to_numpy().T
    if len(pairs) and (np.allclose(best, second, rtol=1e-6, atol=0) or (is_geometric(metric) and second.max() < 0.01)):
        return "as good"
    if len(pairs) < 2:
        return "too few seeds to tell"
    is_clear = has_an_effect and blocked_p(on_scale(pairs.to_numpy(), metric)) < SIGNIFICANT
    return f"better in {(best < second).sum()} of {len(pairs)} seeds, {'clearly' if is_clear else 'maybe by chance'}"


def _centres(summary: pd.DataFrame, metric: str) -> pd.Series:
    centres = summary[summary["metric"] == metric].set_index("configuration")["centre"]
    return centres.map(lambda centre: number(centre, 3 if is_geometric(metric) else 6))


def without_empty_columns(table: pd.DataFrame) -> pd.DataFrame:
    """Leave out the columns in which no row has any text."""
    return table.loc[:, table.ne("").any()]


def trials(results: Results) -> pd.DataFrame:
    """Format the trials of any searches."""
    rows = results.trials.drop(columns="metric").rename(columns={"last_epoch": "last epoch", "run_id": "run"})
    return rows.assign(value=rows["value"].map(lambda value: number(value, 6))).fillna("")


def effects(by_part: pd.DataFrame) -> pd.DataFrame:
    """Format each factor's test over the whole grid, and the parts in which its effect is real."""
    rows = by_part[(by_part["given"] == "") | (by_part["p_holm"] < SIGNIFICANT)]
    return pd.DataFrame(
        {
            "metric": rows["metric"].map(title),
            "factor": rows["factor"],
            "where": rows["given"].replace("", "the whole grid"),
            "best": rows["best"],
            "worst": rows["worst"],
            "best against worst": [
                f"{row.difference:+.3g}" if pd.isna(row.ratio) else f"× {row.ratio:.3g}" for row in rows.itertuples()
            ],
            "95% interval": _spans(*(rows[end].map(lambda value: number(value, 3)) for end in ("ci_low", "ci_high"))),
            "wins": [f"{row.wins} of {row.pairs}" for row in rows.itertuples()],
            "corrected p": rows["p_holm"].map(lambda p: number(p, 2)),
            "verdict": rows["p_holm"].map(_verdict),
        }
    )


def components(data: Data) -> pd.DataFrame:
    """Format the first components' variances."""
    rows = data.components[:MOST_COMPONENTS]
    shares = {name.replace("_", " "): rows[name].map("{:.2%}".format) for name in ("share", "cumulative_share")}
    return rows[["component"]].assign(eigenvalue=rows["eigenvalue"].map(number), **shares)


def loadings(data: Data) -> pd.DataFrame:
    """Format the first axes' weights, of the features that weigh most in them. Images get no rows."""
    weights = data.loadings.set_index("feature").iloc[:, :MOST_AXES]
    is_heavy = weights.abs().max(axis=1).rank(method="first", ascending=False) <= MOST_FEATURES
    return weights[is_heavy & (not data.is_images)].map("{:+z.3f}".format).reset_index()


def lost(results: Results) -> pd.DataFrame:
    """List the runs that did not finish, and why."""
    lost = results.runs.assign(seed=seed_names(results.runs)).query("status != 'finished'")
    return lost[["configuration", "seed", "status", "error"]]


def missed(results: Results) -> pd.DataFrame:
    """List the runs that missed principal directions, with the first few of those as text."""
    runs = missed_directions(results)
    return runs.assign(missed=[abridged(list(map(str, directions)), 12) for directions in runs["missed"]])


def statistics(summary: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Format one metric's statistics, with a row for each configuration."""
    rows = summary[summary["metric"] == metric]
    digits = 6 if metric in (TEST_ERROR, TRAIN_ERROR) else 3  # errors near PCA's differ only in their later digits
    text = rows.drop(columns="n").select_dtypes(float).map(number, digits=digits)
    return pd.DataFrame(
        {
            "configuration": rows["configuration"],
            "n": rows["n"],
            "mean": text["mean"],
            "std": rows["std"].map(lambda std: number(std, 2)),
            **({"geometric mean": text["centre"]} if is_geometric(metric) else {}),
            "95% interval": _spans(text["ci_low"], text["ci_high"]),
            "median": text["median"],
            "interquartile mean": text["iqm"],
            "range": _spans(text["min"], text["max"]),
            "best": text["best"],
            "its seed": rows["best_seed"],
            "expected best of n": text["expected_best"],
        }
    )


def contrasts(rows: pd.DataFrame) -> pd.DataFrame:
    """Format one metric's contrasts."""
    text = rows.select_dtypes(float).map(number, digits=3)
    size = {"b / a": text["ratio"]} if rows["ratio"].notna().any() else {"b − a": text["difference"]}
    columns = {
        **size,
        "95% interval": _spans(text["ci_low"], text["ci_high"]),
        "P(b better)": text["probability_of_improvement"],
        "Holm's p": text["p_holm"],
        "verdict": rows["p_holm"].map(_verdict),
    }
    return rows[["factor", "a", "b", "given", "n"]].assign(**columns)


def _verdict(p_holm: float) -> str:
    """Put a corrected p-value into words."""
    if pd.isna(p_holm):
        return ""
    return "real" if p_holm < SIGNIFICANT else "could be noise"


def shares(shares: pd.DataFrame) -> pd.DataFrame:
    """Format the shares of variance, with a row for each metric and a column for each source."""
    rows = [
        {"metric": title(metric)} | {row.source: f"{row.share:.1%}" for row in sources.itertuples()}
        for metric, sources in shares.groupby("metric", sort=False)
    ]
    return pd.DataFrame(rows).fillna("")


def _spans(lows: pd.Series, highs: pd.Series) -> list[str]:
    """Join two columns of text as "low to high", and leave empty what is empty."""
    return [f"{low} to {high}" if low else "" for low, high in zip(lows, highs, strict=True)]
