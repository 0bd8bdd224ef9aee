"""Tables for people, and as CSV, Markdown and LaTeX in which users' text stays text."""

import math
import re
from collections.abc import Sequence

import pandas as pd

from lae.text import spreadsheet_text
from multirun_analysis.load import STATUSES, Results
from multirun_analysis.metrics import title

LATEX = {
    **{symbol: f"\\{symbol}" for symbol in "&%$#_{}"},
    **{symbol: f"{{{symbol}}}" for symbol in "[]*"},  # after \\ or \midrule they would be options
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "°": r"$^\circ$",
    "\n": " ",
    "\r": " ",
}


def number(value: float, digits: int = 4) -> str:
    return "" if pd.isna(value) else f"{value:.{digits}g}"


def mean_and_std(mean: float, std: float) -> str:
    """The deviation to two digits, and the mean to the same place."""
    if not std > 1e-6 * abs(mean):
        return number(mean, 6)
    places = max(0, 1 - math.floor(math.log10(std)))
    if places <= 8 and max(abs(mean), std) >= 1e-4:
        return f"{mean:.{places}f} ± {std:.{places}f}"
    return f"{mean:.{places + math.floor(math.log10(max(abs(mean), std)))}e} ± {std:.1e}"


def overview(results: Results, summary: pd.DataFrame, metrics: Sequence[str]) -> pd.DataFrame:
    """A row for each configuration, with mean ± std of each metric, as text."""
    counts = pd.crosstab(results.runs["configuration"], results.runs["status"]).reindex(columns=STATUSES, fill_value=0)
    table = results.configurations.astype(str).assign(n=counts["finished"].astype(str))
    for status in STATUSES[1:]:
        if counts[status].any():
            table[status] = counts[status].astype(str)
    for metric in metrics:
        own = summary[summary["metric"] == metric].set_index("configuration")
        if len(own):
            table[title(metric)] = pd.Series(map(mean_and_std, own["mean"], own["std"]), own.index)
    return table.fillna("").reset_index(drop=True)


def to_csv(table: pd.DataFrame) -> str:
    def safe(cell: object) -> object:
        return spreadsheet_text(cell) if isinstance(cell, str) else cell

    text = {name: column.map(safe) for name, column in table.items() if not pd.api.types.is_numeric_dtype(column)}
    return table.assign(**text).rename(columns=safe).to_csv(index=False, lineterminator="\n")


def markdown_text(text: str) -> str:
    escaped = re.sub(r"[\\`*\[\]|$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.splitlines()))
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def to_markdown(table: pd.DataFrame) -> str:
    header, *body = ([markdown_text(str(cell)) for cell in row] for row in [table.columns, *table.to_numpy()])
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *body])


def to_latex(table: pd.DataFrame, caption: str) -> str:
    escapes = str.maketrans(LATEX)
    header, *body = (
        " & ".join(str(cell).translate(escapes) for cell in row) + r" \\" for row in [table.columns, *table.to_numpy()]
    )
    lines = [r"% Needs \usepackage{booktabs}.", r"\begin{table}", r"\centering\small"]
    lines += [rf"\caption{{{caption.translate(escapes)}}}", rf"\begin{{tabular}}{{{'l' * table.shape[1]}}}"]
    lines += [r"\toprule", header, r"\midrule", *body, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
    return "\n".join(lines)
