"""From the numbers that were read to a source: one refusal for all that is open, or else the features of each row."""

from dataclasses import dataclass, field

import numpy as np

from lae.data import doubts, missing
from lae.data.columns import Roles, Wanted
from lae.data.doubts import Doubt, Numbers
from lae.data.questions import OpenQuestions, Question
from lae.data.source import Mapped, Reading, Source, collect, spans
from lae.errors import LaeError
from lae.text import counted


@dataclass
class Scan:
    """What one pass over a table or an array has found."""

    storage: np.ndarray | Mapped  # (n, len(columns)), not finite where a cell is missing
    columns: list[int]  # the table's columns that may be features, in their order
    roles: Roles
    blank: np.ndarray  # for each row, whether all its cells are empty
    labels: np.ndarray | None = None
    row_names: np.ndarray | None = None
    words: dict[int, int] = field(default_factory=dict)  # by column, its cells that are neither numbers nor missing
    first_gaps: dict[int, str] = field(default_factory=dict)  # by column, the text of its first missing cell
    questions: list[Question] = field(default_factory=list)

    @property
    def values(self) -> np.ndarray:
        return self.storage.array if isinstance(self.storage, Mapped) else self.storage


def settle(scan: Scan, wanted: Wanted) -> Source:
    """Keep the features, and the rows that are wanted. It raises `OpenQuestions` if anything is open."""
    roles = scan.roles
    values = scan.values
    by_row, by_column = missing.count(values)
    gaps = dict(zip(scan.columns, (by_column - missing.count(values[scan.blank])[1]).tolist(), strict=True))
    questions = scan.questions + _settle_columns(scan, gaps, wanted)

    features = set(roles.features)
    places = [place for place, column in enumerate(scan.columns) if column in features]
    if len(places) < len(scan.columns):
        by_row, _ = missing.count(values, places)
    by_row[scan.blank] = 0
    by_name = {roles.names[column]: gaps[column] for column in roles.features if gaps[column]}
    if by_name and wanted.missing == "refuse":
        first = _first_gap(scan, places, int(np.flatnonzero(by_row)[0]))
        questions.append(missing.ask(by_row[~scan.blank], by_name, first, can_fill=wanted.run is None))
    if questions:
        raise OpenQuestions("", questions)
    roles.require_features()

    skipped = scan.blank | (by_row > 0) if wanted.missing == "drop" else scan.blank
    if skipped.all():
        raise LaeError("every row has a missing cell: use dataset.missing=median, or exclude the emptiest columns")
    kept = ~skipped
    storage = scan.storage
    if len(places) < len(scan.columns) or skipped.any():
        storage = collect(np.ascontiguousarray(values[span][kept[span]][:, places]) for span in spans(*values.shape))
    unused = tuple(column for column in range(len(roles.names)) if column not in features)
    label = None if roles.label is None else roles.names[roles.label]
    return Source(
        storage,
        None if scan.labels is None else scan.labels[kept],
        names=tuple(roles.names[scan.columns[place]] for place in places) if roles.named else (),
        notes=_note_on_gaps(by_row, wanted),
        row_names=() if scan.row_names is None else tuple(scan.row_names[kept].tolist()),
        empty_rows=tuple(kept.cumsum()[skipped].tolist()),
        empty_row_names=() if scan.row_names is None else tuple(scan.row_names[skipped].tolist()),
        reading=Reading(label=label, columns=len(roles.names), unused=unused),
    )


def _settle_columns(scan: Scan, gaps: dict[int, int], wanted: Wanted) -> list[Question]:
    """Leave out the columns that surely are no features, and ask about the doubtful ones."""
    roles = scan.roles
    rows = int((~scan.blank).sum())
    doubtful = []
    for column in roles.unsettled:
        words = scan.words.get(column, 0)
        if gaps[column] == rows and not words:
            roles.left_out[column] = "empty"
        elif words > max(1, (rows - gaps[column]) / 4) or gaps[column] == rows:
            doubtful.append(Doubt(column, "text", f"{words:,} of {rows:,} cells are no numbers", "exclude"))
        elif gaps[column] > max(1, rows / 2) and wanted.missing == "refuse":
            doubtful.append(Doubt(column, "too empty to use", f"{gaps[column]:,} of {rows:,} missing", "exclude"))
    if not roles.unsettled:
        return []
    numbers = Numbers(scan.values, scan.columns)
    doubtful += doubts.leave_out_counters(roles, numbers)
    if wanted.run:  # its features are fixed, so an answer could change nothing
        surplus = len(roles.features) - wanted.run.count
        suspects = dict.fromkeys(doubt.column for doubt in doubtful + doubts.ids_and_targets(roles, numbers))
        if len(suspects) == surplus:
            roles.left_out |= dict.fromkeys(suspects, "looks like no feature")
        return []
    return doubts.ask(doubtful + doubts.ids_and_targets(roles, numbers), roles, wanted)


def _first_gap(scan: Scan, places: list[int], row: int) -> str:
    place = places[int(np.isfinite(scan.values[row, places]).argmin())]
    column = scan.columns[place]
    where = f"row {row + 1}, column {scan.roles.names[column]!r}"
    if column not in scan.first_gaps:
        return f"{where} holds {scan.values[row, place]}"
    return f"{where} holds {scan.first_gaps[column][:30]!r}" if scan.first_gaps[column] else f"{where} is empty"


def _note_on_gaps(by_row: np.ndarray, wanted: Wanted) -> tuple[str, ...]:
    if not by_row.any():
        return ()
    if wanted.missing == "drop":
        return (f"Dropped {counted(int(np.count_nonzero(by_row)), 'row')} with a missing cell.",)
    return (f"Filled {counted(int(by_row.sum()), 'missing cell')} with the training rows' medians.",)
