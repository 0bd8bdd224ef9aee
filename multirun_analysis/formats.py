"""Tables for people, and as CSV and Markdown in which users' text stays text."""

import math
from collections.abc import Iterable, Sequence

import pandas as pd

from lae.metrics import METRICS, title
from lae.text import markdown_text, spreadsheet_text
from multirun_analysis.results import NOT_FINISHED, STATUSES, Results


def declared_for(table: str) -> list[str]:
    """Return the metrics whose declarations put them in this table."""
    return [metric.name for metric in METRICS.values() if metric.table == table]


def bare_title(metric: str) -> str:
    """Return the metric's title as it stands in a sentence: without its unit."""
    return title(metric).removesuffix(" (°)")


def unit(metric: str) -> str:
    """Return what follows one of the metric's values in a sentence."""
    return "°" if title(metric).endswith("(°)") else ""


def span(values: pd.Series, style: str) -> str:
    """Write "lowest to highest", or one number if those look the same."""
    low = format(values.min(), style)
    high = format(values.max(), style)
    return low if low == high else f"{low} to {high}"


def number(value: float, digits: int = 4) -> str:
    """Write a number to so many significant digits, and NaN as nothing."""
    return "" if pd.isna(value) else f"{value:.{digits}g}"


def mean_and_std(mean: float, std: float) -> str:
    """Write "mean ± std", with the deviation to two digits and the mean to the same place."""
    has_spread = std > 1e-6 * abs(mean)  # false too for the NaN of one seed
    if not has_spread:
        return number(mean, 6)
    places = max(0, 1 - math.floor(math.log10(std)))
    size = max(abs(mean), std)
    if places <= 8 and size >= 1e-4:
        return f"{mean:.{places}f} ± {std:.{places}f}"
    mantissa_places = places + math.floor(math.log10(size))
    return f"{mean:.{mantissa_places}e} ± {std:.1e}"


def overview(results: Results, summary: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """Make a table of text with a row for each configuration, and mean ± std of each metric that the runs have."""
    counts = pd.crosstab(results.runs["configuration"], results.runs["status"]).reindex(columns=STATUSES, fill_value=0)
    table = results.configurations.astype(str).assign(n=counts["finished"].astype(str))
    for status in NOT_FINISHED:
        if counts[status].any():
            table[status] = counts[status].astype(str)
    for metric in metrics:
        rows = summary[summary["metric"] == metric].set_index("configuration")
        if len(rows):
            table[title(metric)] = pd.Series(map(mean_and_std, rows["mean"], rows["std"], strict=True), rows.index)
    return table.fillna("").reset_index(drop=True)


def to_csv(table: pd.DataFrame) -> str:
    """Write a table as CSV in which no cell or heading can run as a spreadsheet's formula."""

    def safe(cell: object) -> object:
        return spreadsheet_text(cell) if isinstance(cell, str) else cell

    text = {name: column.map(safe) for name, column in table.items() if not pd.api.types.is_numeric_dtype(column)}
    return table.assign(**text).rename(columns=safe).to_csv(index=False, lineterminator="\n")


def to_markdown(table: pd.DataFrame) -> str:
    """Write a table as Markdown."""

    def line(cells: Iterable[object]) -> str:
        return "| " + " | ".join(markdown_text(str(cell)) for cell in cells) + " |\n"

    rule = ["---"] * len(table.columns)
    return "".join(line(cells) for cells in [table.columns, rule, *table.to_numpy()])
