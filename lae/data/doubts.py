"""Columns of numbers that may be an id, a class or a target. A row index is left out, and the rest are asked about."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from lae.data.columns import AN_ID, CLASS_NAMES, LABEL_NAMES, Roles, Wanted, canonical, classes_in, is_coordinate
from lae.data.questions import Question
from lae.text import abridged

CLOCK_NAMES = ("t", "time", "timestamp", "date", "step", "frame")
ID_WORDS = ("no", "nr", "number", "code", "key", "serial", "subject", "patient", "participant", "sample", "obs", "date")
CLASS_WORDS = ("category", "group", "type", "kind", "cluster", "status", "quality", "survived", "churn", "anomaly")
TARGET_WORDS = (*LABEL_NAMES, *CLASS_NAMES, "response")
FEWEST_ROWS = 10  # fewer show nothing of a column's role
SAMPLE_ROWS = 1000
SAMPLE_COLUMNS = 64


@dataclass(frozen=True)
class Doubt:
    """A column that is asked about."""

    column: int
    suspicion: str  # completes "may be"
    evidence: str
    answer: Literal["label", "exclude", "keep"]  # the likeliest


class Numbers:
    """The numbers of some of a table's columns, with NaN for a missing one."""

    def __init__(self, values: np.ndarray, columns: Sequence[int]) -> None:
        self.values = values
        self.place = {column: place for place, column in enumerate(columns)}

    def of(self, column: int) -> np.ndarray:
        """A column's finite values."""
        values = self.values[:, self.place[column]].astype(np.float64)
        return values[np.isfinite(values)]

    def samples(self, without: int) -> list[np.ndarray]:
        """Finite values from evenly spaced rows of evenly spaced columns, other than one."""
        places = [place for column, place in self.place.items() if column != without]
        rows = self.values[:: len(self.values) // SAMPLE_ROWS + 1, places[:: len(places) // SAMPLE_COLUMNS + 1]]
        return [column[np.isfinite(column)] for column in rows.T.astype(np.float64)]


def leave_out_counters(roles: Roles, numbers: Numbers) -> list[Doubt]:
    """Leave out the columns that surely count the rows. Those that might be measured in even steps are doubts."""
    head = np.sort(numbers.values[: min(SAMPLE_ROWS, max(32, (1 << 22) // len(numbers.place)))], axis=0)
    with np.errstate(invalid="ignore"):
        may_count = ~((head[1:] == head[:-1]) | (head[1:] % 1 > 0)).any(axis=0)
    doubts = []
    for column in roles.unsettled:
        if not may_count[numbers.place[column]]:
            continue
        values = numbers.of(column)
        if len(values) < 5 or (values % 1).any():
            continue
        steps = np.diff(values)
        is_consecutive = (np.diff(np.sort(values)) == 1).all()
        if not is_consecutive and (len(values) < 20 or steps[0] <= 0 or np.ptp(steps)):
            continue
        is_index = is_consecutive and values.min() in (0, 1) and (column == 0 or len(values) >= 20)
        if is_index or canonical(roles.names[column]) in CLOCK_NAMES or _last_word(roles.names[column]) in ID_WORDS:
            roles.left_out[column] = AN_ID
        else:
            evidence = f"{values.min():.0f} to {values.max():.0f} in even steps"
            is_measured = roles.named and canonical(roles.names[column]) not in ("year", "yr")
            doubts.append(Doubt(column, "a row index", evidence, "keep" if is_measured else "exclude"))
    return doubts


def ids_and_targets(roles: Roles, numbers: Numbers) -> list[Doubt]:
    """The features that their names, or their values at an edge of the table, make doubtful."""
    if len(numbers.values) < FEWEST_ROWS or len(roles.features) < 2:
        return []
    unsettled = roles.unsettled
    doubts = []
    if roles.named:
        doubts += [doubt for column in unsettled if (doubt := _by_name(column, roles, numbers))]
        doubts += _outside_a_series(roles)
    else:
        doubts += _leading_id(roles, numbers)

    is_spectrum = "0" not in roles.names and all(re.fullmatch(r"[\d.,]+", name) for name in roles.names)
    if not roles.has_sure_label and not is_spectrum:
        starts_with_id = 0 in roles.left_out or any(doubt.column == 0 for doubt in doubts)
        first = 1 if starts_with_id and not roles.named else 0
        for column in dict.fromkeys([len(roles.names) - 1, first]):
            if column in unsettled and (classes := _classes_apart(column, roles, numbers)):
                doubts.append(Doubt(column, "a class", _span(classes), "label"))
    return doubts


def ask(doubts: Sequence[Doubt], roles: Roles, wanted: Wanted) -> list[Question]:
    """A question for each suspicion. The roles are changed to the likeliest answers, which the rest then builds on."""
    settings: dict[str, Any] = {}
    evidence = defaultdict(list)
    asked = set()
    has_label = roles.has_sure_label
    for doubt in doubts:
        if doubt.column in asked:
            continue
        asked.add(doubt.column)
        name = roles.names[doubt.column]
        evidence[doubt.suspicion].append(f"{name!r} ({doubt.evidence})")
        if doubt.answer == "label" and not has_label:
            settings["label"] = name
            has_label = True
        else:
            key = "keep" if doubt.answer == "keep" else "exclude"
            settings[key] = (*settings.get(key, getattr(wanted, key)), name)
        if doubt.answer != "keep":
            roles.left_out[doubt.column] = doubt.suspicion
    return [
        Question(f"{'column' if len(listed) == 1 else 'columns'} {abridged(listed, 3)} may be {suspicion}", settings)
        for suspicion, listed in evidence.items()
    ]


def _last_word(name: str) -> str:
    """As in "Sample code number", "class_label" or "WineType"."""
    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+", name)
    return words[-1].lower() if words else ""


def _by_name(column: int, roles: Roles, numbers: Numbers) -> Doubt | None:
    name = roles.names[column]
    if name.startswith("Unnamed: "):
        return Doubt(column, "no feature", "it has no name", "exclude")
    word = _last_word(name)
    is_y = word == "y" and (canonical(name) != "y" or is_coordinate(name, roles.names))  # as in "accel_y"
    if is_y or word not in (*ID_WORDS, *CLASS_WORDS, *TARGET_WORDS):
        return None
    values = numbers.of(column)
    if word in ID_WORDS:
        return None if (values % 1).any() else Doubt(column, "an id", "by its name", "exclude")
    if classes := classes_in(values):
        return Doubt(column, "a class", _span(classes), "label")
    return Doubt(column, "a target", "by its name", "label") if word in TARGET_WORDS else None


def _outside_a_series(roles: Roles) -> list[Doubt]:
    """The few columns whose names stand apart from a long numbered series, as `sugar` does among wavelengths."""
    stems = [re.sub(r"\d+([.,]\d+)?", "#", name) for name in roles.names]
    [(stem, count)] = Counter(stems).most_common(1)
    others = [column for column in roles.unsettled if "#" not in stems[column]]
    has_label = roles.has_sure_label
    if count < max(8, 4 * len(others)) or (has_label and stem != "#"):
        return []
    return [Doubt(column, "a target", f"named unlike {count:,} others", "label") for column in reversed(others)]


def _leading_id(roles: Roles, numbers: Numbers) -> list[Doubt]:
    """Without names, the first column of numbers may be an id, unless the table has one already."""
    first = roles.features[0]
    if first not in roles.unsettled or AN_ID in roles.left_out.values():
        return []
    values = numbers.of(first)
    if not _is_id(values) or _mostly(_is_id, numbers.samples(without=first)):
        return []
    return [Doubt(first, "an id", f"{len(np.unique(values)):,} different whole numbers", "exclude")]


def _is_id(values: np.ndarray) -> bool:
    """Whether a column holds whole numbers that hardly repeat."""
    return not (values % 1).any() and len(np.unique(values)) > 0.9 * len(values)


def _mostly(test: Callable[[np.ndarray], object], columns: Sequence[np.ndarray]) -> bool:
    return 2 * sum(bool(test(values)) for values in columns) > len(columns)


def _classes_apart(column: int, roles: Roles, numbers: Numbers) -> list[int]:
    """A column's classes, unless it is one of many such, as in a questionnaire or an image."""
    classes = classes_in(numbers.of(column))
    if len(classes) < 2:
        return []
    are_codes = len(classes) == 2 or (classes[0] in (0, 1) and classes[-1] - classes[0] < len(classes))
    others = numbers.samples(without=column)
    if roles.named:
        return classes if are_codes and not _mostly(classes_in, others) else []
    if not _mostly(lambda values: not (values % 1).any(), others):
        return classes
    ranges = Counter((values.min(), values.max()) for values in others if len(values) and np.ptp(values))
    is_usual_range = 4 * ranges[classes[0], classes[-1]] > ranges.total()
    is_dark_pixel = len(others) > 32 and np.mean(numbers.of(column) == 0) > 0.99
    is_gapless = classes[-1] - classes[0] <= len(classes)
    return classes if (are_codes or is_gapless) and not is_usual_range and not is_dark_pixel else []


def _span(classes: Sequence[int]) -> str:
    return f"{len(classes)} whole numbers from {classes[0]} to {classes[-1]}"
