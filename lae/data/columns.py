"""Which columns are features, which is the label and which are left out, as far as settings and names settle it."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from lae.data.source import DecimalMark, Missing, Reading
from lae.errors import LaeError
from lae.text import both_ends

LABEL_NAMES = ("label", "target", "class")
# These name the label if the column holds text or a few whole numbers.
CLASS_NAMES = ("labels", "targets", "classes", "y", "species", "variety", "cultivar", "diagnosis", "outcome", "digit")
ID_NAME = re.compile(
    r"(?i:(.*[_ .-])?(id|uuid)|index|idx|row[_.]?(number|num|no|names?)?|unnamed: 0|__index_level_\d+__)"
    r"|.*[a-z](Id|ID)"
)
AN_ID = "looks like a row index or an id"
MOST_CLASSES = 30

# "names" is text that differs in nearly every row, and "classes" is text with few values.
Kind = Literal["numbers", "names", "classes", "text"]


def canonical(name: str) -> str:
    """The spelling by which names are compared."""
    return name.strip().casefold()


@dataclass(frozen=True)
class Trained:
    """What a trained run knows of its data, by which new rows are read alike."""

    names: tuple[str, ...]  # of its features, if they had any
    count: int  # of its features
    reading: Reading = field(default_factory=Reading)
    exclude: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    sheet: str | None = None
    array: str | None = None


@dataclass(frozen=True)
class Wanted:
    """What the user said about a table. Without a header, a column's name is its position from 0."""

    label: str | None = None
    exclude: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    header: bool | None = None
    decimal: DecimalMark | None = None
    missing: Missing = "refuse"
    transpose: bool = False
    run: Trained | None = None  # that the rows are read for


@dataclass
class Roles:
    """The role of each column, by its position."""

    names: Sequence[str]
    named: bool  # if not, the names are the positions
    label: int | None
    left_out: dict[int, str]  # column to reason
    settled: set[int]  # the features that are beyond question
    label_is_guessed: bool = False  # it is a column of text, with nothing else to show for it
    has_other_labels: bool = False  # they are in another array

    @property
    def has_sure_label(self) -> bool:
        return self.has_other_labels or (self.label is not None and not self.label_is_guessed)

    @property
    def features(self) -> list[int]:
        return [column for column in range(len(self.names)) if column != self.label and column not in self.left_out]

    @property
    def unsettled(self) -> list[int]:
        """The features that only their values can still show to be something else."""
        return [column for column in self.features if column not in self.settled]

    def require_features(self) -> None:
        if not self.features:
            raise LaeError(f"no feature is left. {self.describe()[1]} See dataset.keep and dataset.transpose.")

    def describe(self) -> tuple[str, str]:
        """Two notes for the user: the features, and then the label with the columns left out."""
        label = "none" if self.label is None else self.names[self.label]
        left_out = [f"{self.names[column]} ({reason})" for column, reason in sorted(self.left_out.items())]
        return (
            f"Features: {both_ends([self.names[column] for column in self.features])}",
            f"Label: {label}. Left out: {both_ends(left_out) or 'nothing'}.",
        )


def assign(
    names: Sequence[str],
    named: bool,
    wanted: Wanted,
    kinds: Sequence[Kind],
    head: Callable[[int], np.ndarray],
    index: Sequence[int] = (),
) -> tuple[Roles, list[int]]:
    """Give each column its role, and list the features in their order.

    `head` gives a column's first numbers, and `index` has the columns that the file marks as row names.
    """
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise LaeError(f"more than one column is named {repeated[0]!r}: give each its own name")
    find = finder(names)
    label = None if wanted.label is None else find(wanted.label)
    left_out = dict.fromkeys(map(find, wanted.exclude), "excluded")
    roles = Roles(names, named, label, left_out, settled=set(map(find, wanted.keep)))
    if wanted.run:
        features = _features_of(wanted.run, roles)
        if features:
            others = sorted(set(range(len(names))) - set(features))
            if label is None:
                label_names = map(canonical, filter(None, (wanted.run.reading.label, *LABEL_NAMES)))
                by_name = {canonical(names[column]): column for column in others if column not in left_out}
                roles.label = next((by_name[name] for name in label_names if name in by_name), None)
            roles.settled = set(features)
            roles.left_out = {column: "no feature of the run" for column in others if column != roles.label}
            return roles, features
        trained_label = wanted.run.reading.label
        if label is None and trained_label is not None and trained_label in names:
            roles.label = find(trained_label)
        roles.settled |= {column for column, name in enumerate(names) if name in wanted.run.keep}
        roles.left_out |= {column: "as in training" for column in roles.features if names[column] in wanted.run.exclude}

    if roles.label is None:
        roles.label = _label_by_name(roles, kinds, head)
    for column in roles.unsettled:
        if column in index or ID_NAME.fullmatch(names[column]):
            roles.left_out[column] = AN_ID
    if roles.label is None and (classes := [column for column in roles.unsettled if kinds[column] == "classes"]):
        roles.label = classes[-1] if classes[-1] == len(names) - 1 else classes[0]
        roles.label_is_guessed = True
    roles.left_out |= {column: "text" for column in roles.unsettled if kinds[column] != "numbers"}
    roles.require_features()
    return roles, roles.features


def _features_of(run: Trained, roles: Roles) -> list[int]:
    """The columns that are a trained run's features, or none if neither their names nor their number shows it."""
    if run.names and roles.named:
        return list(map(finder(roles.names), run.names))
    if len(roles.features) == run.count:
        return roles.features
    if len(roles.names) == run.reading.columns and not roles.named:
        return [column for column in roles.features if column not in run.reading.unused]
    return []


def _label_by_name(roles: Roles, kinds: Sequence[Kind], head: Callable[[int], np.ndarray]) -> int | None:
    names = {column: canonical(roles.names[column]) for column in roles.unsettled}
    for column, name in names.items():
        if name in LABEL_NAMES:
            return column
    for column, name in names.items():
        is_candidate = name in CLASS_NAMES and not is_coordinate(name, roles.names)
        if is_candidate and (kinds[column] != "numbers" or classes_in(head(column))):
            return column
    return None


def is_coordinate(name: str, names: Sequence[str]) -> bool:
    """Whether a column is the y beside an x."""
    return canonical(name) == "y" and "x" in map(canonical, names)


def classes_in(values: np.ndarray) -> list[int]:
    """A column's distinct values if they are a few whole numbers, each of which repeats on average. Else none."""
    values = values[np.isfinite(values)]
    distinct = np.unique(values)
    if len(distinct) > min(MOST_CLASSES, len(values) / 3) or (distinct % 1).any():
        return []
    return list(map(int, distinct))


def finder(names: Sequence[str]) -> Callable[[str], int]:
    """A function from a name to its position. Letter case counts only where it tells two columns apart."""
    exact = {name: column for column, name in enumerate(names)}
    loose = {canonical(name): column for column, name in enumerate(names)}
    spellings = Counter(map(canonical, names))

    def find(name: str) -> int:
        if name in exact:
            return exact[name]
        if spellings[canonical(name)] != 1:
            raise LaeError(f"there is no column {name!r}. The columns are {both_ends(names)}")
        return loose[canonical(name)]

    return find
