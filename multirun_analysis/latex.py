"""A table as LaTeX that fits the page of an `article`, with booktabs alone. Users' text stays text."""

import re
import string
import textwrap
from collections.abc import Iterator, Sequence

import pandas as pd

ESCAPES = str.maketrans(
    {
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
)
# Widths are in ems of \footnotesize, and err on the wide side.
LINE_WIDTH = 40
COLUMN_GAP = 1
WIDEST_KEYS = 20  # of the columns that every part of a table repeats
MOST_LINES = 40  # of one part
MOST_FLOATS = 12  # that LaTeX is left to hold back at once

Column = list[list[str]]  # its heading and its cells, each as lines


def to_latex(table: pd.DataFrame, keys: int, caption: str) -> str:
    """Write the table in as many parts as it takes. Each part starts with the first `keys` columns."""
    repeated = [_column(str(name), cells, 14) for name, cells in table.iloc[:, :keys].items()]
    if sum(map(_column_width, repeated)) > WIDEST_KEYS:
        levels = table.iloc[:, :keys].to_dict("records")
        names = [" ".join(f"{key}={value}" for key, value in row.items() if value) for row in levels]
        repeated = [_column("configuration", names, WIDEST_KEYS - COLUMN_GAP)]
    others = [_column(str(name), cells, 18) for name, cells in table.iloc[:, keys:].items()]

    room = LINE_WIDTH - sum(map(_column_width, repeated))
    groups = _groups([_column_width(column) for column in others], room)
    heights = [max(len(column[row + 1]) for column in repeated + others) for row in range(len(table))]
    parts = [(rows, group) for group in groups for rows in _groups(heights, MOST_LINES)]
    lines = [r"% Needs \usepackage{booktabs}."]
    for number, (rows, group) in enumerate(parts, 1):
        columns = [[column[0], *column[1:][rows]] for column in repeated + others[group]]
        lines += _float(columns, caption if len(parts) == 1 else f"{caption} Part {number} of {len(parts)}.")
        if number % MOST_FLOATS == 0:
            lines.append(r"\clearpage")
    return "\n".join(lines) + "\n"


def _width(text: str) -> float:
    """An upper bound, in Computer Modern."""
    return sum(_letter_width(letter) for letter in text)


def _letter_width(letter: str) -> float:
    if letter in " .,:;'ijl":
        return 0.35
    if letter in "-()ft":
        return 0.4
    if letter in string.digits:
        return 0.5
    if letter in string.ascii_lowercase and letter not in "mw":
        return 0.56
    return 1.03 if letter in "MW" else 0.84


def _lines(text: str, most: float) -> list[str]:
    """Break text into lines of at most this width."""
    letters = max(1, len(text))
    while letters > 1 and max(map(_width, textwrap.wrap(text, letters)), default=0) > most:
        letters -= 1
    return textwrap.wrap(text, letters) or [""]


def _column(heading: str, cells: Sequence[object], most: float) -> Column:
    """The heading is broken to the cells' width, but not within a word that fits."""
    body = [_lines(str(cell), most) for cell in cells]
    longest_word = min(most, max(map(_width, heading.split()), default=0))
    return [_lines(heading, max(longest_word, _column_width(body) - COLUMN_GAP)), *body]


def _column_width(column: Column) -> float:
    return COLUMN_GAP + max((_width(line) for cell in column for line in cell), default=0)


def _groups(sizes: Sequence[float], room: float) -> Iterator[slice]:
    """Cut a sequence into runs whose sizes add up to no more than `room`."""
    start = 0
    for stop in range(1, len(sizes)):
        if sum(sizes[start : stop + 1]) > room:
            yield slice(start, stop)
            start = stop
    yield slice(start, None)


def _float(columns: list[Column], caption: str) -> list[str]:
    heading, *body = zip(*columns, strict=True)
    # A path has no spaces to break the line at.
    words = re.split(r"(\S{12})(?=\S{9})", textwrap.shorten(caption, 400))
    breakable = "".join(
        word.translate(ESCAPES) + (r"\hspace{0pt plus 2em}" if at % 2 else "") for at, word in enumerate(words)
    )
    return [
        r"\begin{table}",
        r"\centering\sloppy",
        rf"\caption{{{breakable}}}",
        r"\smallskip\footnotesize\setlength{\tabcolsep}{0.5em}",
        rf"\begin{{tabular}}{{{'l' * len(columns)}}}",
        r"\toprule",
        _row(heading, "b"),
        r"\midrule",
        *(_row(row, "t") for row in body),
        r"\bottomrule",
        r"\end{tabular}",
        r"\end{table}",
    ]


def _row(cells: Sequence[list[str]], alignment: str) -> str:
    texts = []
    for lines in cells:
        text = r"\\".join(line.translate(ESCAPES) for line in lines)
        if len(lines) > 1:
            text = rf"\begin{{tabular}}[{alignment}]{{@{{}}l@{{}}}}{text}\end{{tabular}}"
        texts.append(text)
    return " & ".join(texts) + r" \\"
