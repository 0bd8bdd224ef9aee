"""Which columns of a table are features, which is the label, and which are left out."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lae.errors import LaeError
from lae.text import abridged

LABEL_NAMES = ("label", "target", "class")
ID_NAME = re.compile(
    r"(?i:(.*[_ .-])?(id|uuid)|index|idx|row_?(number|num|no)?|unnamed: \d+|__index_level_\d+__)|.*[a-z](Id|ID)"
)


def canonical(name: str) -> str:
    """The spelling by which names are compared."""
    return name.strip().casefold()


@dataclass(frozen=True)
class Choice:
    """The role of each column, by its position."""

    features: list[int]
    label: int | None
    left_out: dict[int, str]  # column to reason


@dataclass(frozen=True)
class Wanted:
    """What the user said about the columns. Names match whatever their case, and in a file without a header a
    column's name is its position from 0."""

    label: str | None = None
    exclude: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    exactly: tuple[str, ...] = ()  # the features of a trained run, in its order
    count: int = 0  # how many features it has, for when they or the columns have no names

    def may_be_feature(self, name: str) -> bool:
        return canonical(name) not in map(canonical, (self.label or "", *self.exclude))

    def choose(self, names: Sequence[str], head: Callable[[int], np.ndarray | None]) -> Choice:
        """Give each column its role. `head` gives a column's first values, or None if they are not all numbers."""
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise LaeError(f"more than one column is named {repeated[0]!r}: give each its own name")
        find = finder(names)
        label = None if self.label is None else find(self.label)
        if self.exactly:
            features = [find(name) for name in self.exactly]
            unused = sorted(set(range(len(names))) - {label, *features})
            return Choice(features, label, dict.fromkeys(unused, "no feature of the run"))

        kept = set(map(find, self.keep))
        left_out = dict.fromkeys(map(find, self.exclude), "excluded")
        remaining = len(names) - len({label, *left_out} - {None})
        all_are_features = remaining == self.count  # a trained run needs every one, so none is guessed to be an id
        for column, name in enumerate(names):
            if all_are_features or column in kept or column in left_out or column == label:
                continue
            if canonical(name) in LABEL_NAMES and label is None:
                label = column
            elif ID_NAME.fullmatch(name) or _counts_rows(head(column), column):
                left_out[column] = "looks like a row index or an id"
        features = [column for column in range(len(names)) if column != label and column not in left_out]
        if not features:
            raise LaeError(f"no feature is left among the columns {abridged(names)}: see dataset.keep")
        return Choice(features, label, left_out)


def finder(names: Sequence[str]) -> Callable[[str], int]:
    """A function from a name to its position. Letter case counts only where it tells two columns apart."""
    exact = {name: column for column, name in enumerate(names)}
    loose = {canonical(name): column for column, name in enumerate(names)}
    spellings = Counter(map(canonical, names))

    def find(name: str) -> int:
        if name in exact:
            return exact[name]
        if spellings[canonical(name)] != 1:
            raise LaeError(f"there is no column {name!r}. The columns are {abridged(names)}")
        return loose[canonical(name)]

    return find


def _counts_rows(values: np.ndarray | None, column: int) -> bool:
    """Whether a column looks like a row index.

    That takes whole numbers which are consecutive in any order, or rise evenly, or rise at all in the first column.
    """
    if values is None or len(values) < 5 or not np.isfinite(values).all():
        return False
    values = values.astype(np.float64)
    if (values != np.round(values)).any():
        return False
    steps = np.diff(values)
    rising = len(values) >= 20 and (steps > 0).all() and (column == 0 or not np.ptp(steps))
    consecutive = (np.diff(np.sort(values)) == 1).all()
    return bool(rising or consecutive)


def describe(names: Sequence[str], choice: Choice) -> tuple[str, ...]:
    """Two notes for the user: the features, and then the label with the columns left out."""
    label = "none" if choice.label is None else names[choice.label]
    left_out = [f"{names[column]} ({reason})" for column, reason in choice.left_out.items()]
    return (
        f"Features: {abridged([names[column] for column in choice.features])}",
        f"Label: {label}. Left out: {abridged(left_out) or 'nothing'}.",
    )
