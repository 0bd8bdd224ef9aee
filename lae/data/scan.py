"""One pass over a table, which keeps its numbers, its labels and its row names."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from lae.data import cells
from lae.data.cells import Notation
from lae.data.columns import AN_ID, ID_NAME, Kind, Roles, Wanted, assign, canonical
from lae.data.heading import Batch, Table
from lae.data.questions import Question
from lae.data.settle import Scan, settle
from lae.data.source import Source, collect, spans
from lae.data.threads import map_ahead
from lae.errors import LaeError
from lae.text import counted

SUMMARIES = ("total", "totals", "sum", "mean", "average", "median", "std", "stdev", "minimum", "maximum")
# These count as statistics only below one of those, since "SD" may be South Dakota and "Max" a person.
LATER_SUMMARIES = ("sd", "se", "min", "max")


def read_table(table: Table, wanted: Wanted) -> Source:
    """Read all the rows of a table."""
    head = next(table.batches, [])
    if not head or not len(head[0]) or (not table.is_typed and _blank(head).all()):
        raise LaeError("there are no rows of data")
    kinds = [cells.kind_of(column) for column in head]
    loose = Notation("comma" if wanted.decimal == "comma" else "point")
    roles, columns = assign(table.names, table.named, wanted, kinds, lambda at: loose.parse(head[at]), table.index)
    notation = _notation(table, [head[column] for column in columns], wanted)
    naming = _naming_column(table, roles, kinds, head)

    if notation.decimal != "comma" and (plain := cells.plain_type([head[column] for column in columns])):
        table.expect(dict.fromkeys(columns, plain))
    reader = _Pass(table, roles, columns, notation, naming)
    scan = reader.scan(itertools.chain([head], table.batches))
    if not table.is_typed and (footnotes := _blank_footnotes(scan)):
        table.notes.append(f"Skipped {counted(footnotes, 'row')} of notes or statistics below the table.")
    _refuse_a_total(scan)
    source = settle(scan, wanted)

    notes = [*table.notes, *source.notes]
    rows, features = source.values.shape
    if features > 2 * rows and naming is not None and not wanted.transpose and not wanted.run:
        notes.append("If each row is a feature, add dataset.transpose=true.")
    return replace(
        source,
        notes=(*notes, *roles.describe()),
        row_names_title="row" if naming is None else _title(table, naming),
        reading=replace(source.reading, header=table.named, decimal=notation.decimal),
    )


def _notation(table: Table, features: Sequence[pa.Array], wanted: Wanted) -> Notation:
    if not table.delimiter:
        return Notation()
    if wanted.decimal:
        return Notation(wanted.decimal, grouped=True)
    return cells.notation_of(features, table.delimiter, wanted.run.reading.decimal if wanted.run else None)


def _naming_column(table: Table, roles: Roles, kinds: Sequence[Kind], head: Batch) -> int | None:
    """The column of row names: the file's own index, an id, or one that is first or called name and hardly repeats."""
    unused = sorted(roles.left_out)
    candidates = [column for column in table.index if column in unused]
    candidates += [column for column in unused if ID_NAME.fullmatch(table.names[column])]
    candidates += [column for column in unused if column == 0 or canonical(table.names[column]).endswith("name")]
    candidates += [column for column in unused if kinds[column] == "names" and not table.named]
    for column in candidates:
        text = cells.filled(head[column])
        is_marked = column in table.index or roles.left_out[column] == AN_ID
        is_position = _title(table, column) == "row" and text.to_pylist() == list(map(str, range(len(text))))
        if not is_position and (is_marked or 2 * len(text.unique()) > len(head[column])):
            return column
    return None


def _title(table: Table, column: int) -> str:
    name = table.names[column]
    return name if table.named and not name.startswith(("Unnamed: ", "__index_level_")) else "row"


def _blank(batch: Batch) -> np.ndarray:
    """For each row, whether all its cells are empty."""
    if not all(column.null_count for column in batch):
        return np.zeros(len(batch[0]), bool)
    return np.all([column.is_null().to_numpy(zero_copy_only=False) for column in batch], axis=0)


class _Pass:
    """It turns batches into numbers, and keeps what is needed to say which cells were none."""

    def __init__(self, table: Table, roles: Roles, columns: list[int], notation: Notation, naming: int | None) -> None:
        self.table = table
        self.roles = roles
        self.columns = columns
        self.notation = notation
        self.naming = naming
        self.rows = 0
        self.blank: list[np.ndarray] = []
        self.text: dict[int, list[np.ndarray]] = {column: [] for column in (roles.label, naming) if column is not None}
        self.words: dict[int, int] = {}
        self.first_gaps: dict[int, str] = {}
        self.questions = list(table.questions)

    def scan(self, batches: Iterator[Batch]) -> Scan:
        storage = collect(itertools.starmap(self._keep, map_ahead(self._convert, batches)), np.float64)
        text: dict[int | None, np.ndarray] = {column: np.concatenate(parts) for column, parts in self.text.items()}
        return Scan(
            storage,
            self.columns,
            self.roles,
            np.concatenate(self.blank),
            text.get(self.roles.label),
            text.get(self.naming),
            self.words,
            self.first_gaps,
            self.questions,
        )

    def _convert(self, batch: Batch) -> tuple[Batch, np.ndarray]:
        """The batch, with its numbers shaped (columns, rows)."""
        return batch, self.notation.parse_all([batch[column] for column in self.columns])

    def _keep(self, batch: Batch, by_column: np.ndarray) -> np.ndarray:
        blank = np.zeros(len(batch[0]), bool) if self.table.is_typed else _blank(batch)
        for column, parts in self.text.items():
            parts.append(np.array(cells.as_text(batch[column]).to_pylist(), dtype=str))
        for place in np.flatnonzero(~(np.isfinite(by_column) | blank).all(axis=1)).tolist():
            column = self.columns[place]
            self._look_at_gaps(batch[column], by_column[place], blank, column)
        self.blank.append(blank)
        self.rows += len(blank)
        return by_column.T

    def _look_at_gaps(self, column_cells: pa.Array, values: np.ndarray, blank: np.ndarray, column: int) -> None:
        """Count the words among the cells that gave no number. Those that may be thousands are read so, and asked."""
        rows = np.flatnonzero(~np.isfinite(values) & ~blank)
        text = cells.as_text(column_cells.take(rows))
        if self.table.delimiter and not self.notation.grouped:
            as_grouped = replace(self.notation, grouped=True).parse(text)
            mended = np.isfinite(as_grouped)
            if mended.any():  # only text can be; numbers that Arrow parsed are read-only
                values[rows[mended]] = as_grouped[mended]
                self._ask_for_the_mark(rows[mended][0], column, text.filter(mended)[0].as_py())
            text = text.filter(~mended)
        if len(text):
            self.first_gaps.setdefault(column, text[0].as_py())
            self.words[column] = self.words.get(column, 0) + len(cells.filled(text))

    def _ask_for_the_mark(self, row: int, column: int, cell: str) -> None:
        if not any("decimal" in question.settings for question in self.questions):
            where = f"row {self.rows + row + 1}, column {self.table.names[column]!r}"
            doubt = f"{where} holds {cell!r}, with a mark for decimals or thousands (dataset.decimal)"
            self.questions.append(Question(doubt, {"decimal": self.notation.decimal or "point"}))


def _blank_footnotes(scan: Scan) -> int:
    """Mark as blank the last rows that hold no number or are named as statistics, and count them."""

    def is_summary(row: int) -> bool:
        if scan.row_names is None:
            return False
        *earlier, name = map(canonical, scan.row_names[max(row - 4, 0) : row + 1])
        return name in SUMMARIES or (name in LATER_SUMMARIES and not set(earlier).isdisjoint(SUMMARIES))

    end = len(scan.blank)
    while end and (is_summary(end - 1) or np.isnan(scan.values[end - 1]).all()):
        end -= 1
    if not end:
        return 0
    count = int((~scan.blank[end:]).sum())
    scan.blank[end:] = True
    return count


def _refuse_a_total(scan: Scan) -> None:
    last = int(np.flatnonzero(~scan.blank)[-1])
    if last < 10:
        return
    with np.errstate(all="ignore"):
        sums = sum(np.nansum(scan.values[span], axis=0) for span in spans(last, len(scan.columns)))
        matches = np.isclose(scan.values[last], sums, rtol=1e-3, atol=0)[sums != 0]
    if matches.sum() > max(1, len(matches) / 2):
        raise LaeError(f"row {last + 1}, the last, is the total of the others: remove it")
