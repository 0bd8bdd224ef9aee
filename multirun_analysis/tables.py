"""The report page's tables, as text."""

import pandas as pd

from lae.metrics import TEST_ERROR, TRAIN_ERROR, is_geometric, title
from lae.text import abridged
from multirun_analysis.agreement import missed_directions
from multirun_analysis.components import Data
from multirun_analysis.effects import SIGNIFICANT
from multirun_analysis.formats import number
from multirun_analysis.outcomes import Outcomes
from multirun_analysis.results import Results
from multirun_analysis.statistics import seed_names

MOST_COMPONENTS = 10
MOST_AXES = 6
MOST_FEATURES = 40


def verdicts(outcomes: Outcomes) -> pd.DataFrame:
    """Give each configuration's verdict, with its time to the subspace, its cause and its remedy."""
    rows = outcomes.configurations.dropna(subset="verdict")
    table = pd.DataFrame(
        {
            "configuration": rows["configuration"],
            "verdict": [outcomes.by_name[name].tally for name in rows["configuration"]],
            "reached": [
                "" if pd.isna(count) else f"{count} of {n}" for count, n in zip(rows["reached"], rows["n"], strict=True)
            ],
            "median epochs": rows["median_epochs"].map(lambda epochs: number(epochs, 9)),
            "median steps": rows["median_steps"].map(lambda steps: number(steps, 12)),
            "cause": [cause.partition(". ")[2] for cause in rows["cause"]],  # its first sentence is the verdict
            "remedy": rows["remedy"],
        }
    )
    return table.loc[:, (table != "").any()]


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
