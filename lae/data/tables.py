"""Delimited text, Parquet and DataFrames. DuckDB finds the dialect and cuts the cells; here they become numbers."""

import bisect
import gzip
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lae.data.columns import Wanted, describe
from lae.data.source import Source, collect
from lae.errors import LaeError
from lae.text import abridged

if TYPE_CHECKING:
    import pandas as pd

BATCH_ROWS = 8192
MAX_COLUMNS = 20_000
SPACES = " \u00a0\u202f"
NUMBER = re.compile(rf"[-+−]?(\d[\d.,{SPACES}]*|[.,]\d+)([eE][-+]?\d+)?|(?i:[-+]?inf|nan|true|false)")
MAYBE_THOUSANDS = r"^\s*[-+−]?[1-9]\d{0,2},\d{3}\s*$"
SURELY_THOUSANDS = r"^\s*[-+−]?[1-9]\d{0,2}((,\d{3})+(\.\d+|,\d{3})|(\.\d{3})+,\d+)\s*$"

Batch = list[pa.Array]


@dataclass
class Table:
    """Columns that are read in batches, and how their text becomes numbers."""

    names: list[str]
    named: bool  # if not, the names are the positions
    batches: Iterator[Batch]
    decimal: str = "."
    grouped: bool = False  # whether the other mark is known to separate thousands
    notes: list[str] = field(default_factory=list)
    # For each row of empty cells read so far, the filled rows before it. These include the `heading`'s.
    empty_rows: list[int] = field(default_factory=list)
    heading: int = 0  # the rows of titles and names

    def numbers(self, cells: pa.Array) -> np.ndarray | None:
        """The cells as float64, with NaN for the empty ones, or None if one is not a number."""
        if cells.type not in (pa.string(), pa.large_string()):
            return None if pa.types.is_temporal(cells.type) else _cast(cells)
        cells = pc.utf8_trim_whitespace(cells)
        if pc.utf8_lower(cells[:1]).to_pylist() in (["true"], ["false"]):
            return _cast(cells, pa.bool_())
        plain = self._parse(cells)
        return self._parse(self._plain_digits(cells)) if plain is None else plain

    def _plain_digits(self, text: pa.Array) -> pa.Array:
        """Make a typographic minus plain, and remove thousands separators between groups of three digits."""
        text = pc.replace_substring(text, "−", "-")
        other_mark = ",.".replace(self.decimal, "") if self.grouped else ""
        separator = f"[{other_mark}{SPACES}]"
        grouped = pc.match_substring_regex(text, rf"^[-+]?[1-9]\d{{0,2}}({separator}\d{{3}})+([{self.decimal}]\d+)?$")
        return pc.if_else(grouped, pc.replace_substring_regex(text, separator, ""), text)

    def _parse(self, text: pa.Array) -> np.ndarray | None:
        if self.decimal == ".":
            return _cast(text)
        return None if pc.any(pc.match_substring(text, ".")).as_py() else _cast(pc.replace_substring(text, ",", "."))

    def to_source(self, wanted: Wanted) -> Source:
        head = next(self.batches, None)
        if head is None or not len(head[0]):
            raise LaeError("there are no rows of data")
        choice = wanted.choose(self.names, lambda column: self.numbers(head[column]))
        labels = []
        textual = [self.names[column] for column in choice.features if self.numbers(head[column][:1]) is None]
        advice = f" These columns all begin with text: {abridged(textual, 20)}." if len(textual) > 1 else ""

        def chunks() -> Iterator[np.ndarray]:
            row = 0
            for batch in itertools.chain([head], self.batches):
                if choice.label is not None:
                    labels.append(self._label(batch[choice.label], row, choice.label))
                yield np.array([self._feature(batch[column], row, column) for column in choice.features]).T.copy()
                row += len(batch[0])

        try:
            storage = collect(chunks())
        except LaeError as error:
            raise LaeError(f"{error}{advice}") from error
        source = Source(
            storage,
            np.concatenate(labels) if labels else None,
            names=tuple(self.names[column] for column in choice.features) if self.named else (),
            notes=(*self.notes, *describe(self.names, choice)),
            empty_rows=tuple(before - self.heading for before in self.empty_rows if before >= self.heading),
        )
        _refuse_a_total(source.values)
        return source

    def _label(self, cells: pa.Array, rows_before: int, column: int) -> np.ndarray:
        if cells.null_count:
            row = rows_before + pc.index(cells.is_null(), True).as_py() + 1
            raise LaeError(f"row {row}, column {self.names[column]!r} is empty, and every row needs its label")
        return np.array(pc.utf8_trim_whitespace(cells.cast(pa.string())).to_pylist(), dtype=str)

    def _feature(self, cells: pa.Array, rows_before: int, column: int) -> np.ndarray:
        def usable(values: np.ndarray | None) -> bool:
            return values is not None and bool(np.isfinite(values).all())

        values = self.numbers(cells)
        if values is not None and usable(values):
            return values
        row = bisect.bisect(range(len(cells)), False, key=lambda row: not usable(self.numbers(cells[: row + 1])))
        cell = cells[row].as_py()
        name = self.names[column]
        fault = "is empty" if cell is None else f"holds {str(cell)!r}, which is not a finite number"
        mark = " with a decimal comma (dataset.decimal)" if self.decimal == "," and cell is not None else ""
        raise LaeError(
            f"row {rows_before + row + 1}, column {name!r} {fault}{mark}. "
            "Mend the value, or name the column in dataset.label or dataset.exclude."
        )


def _refuse_a_total(values: np.ndarray) -> None:
    sums = values[:-1].sum(axis=0)
    matches = np.isclose(values[-1], sums, rtol=1e-3, atol=0)[sums != 0]
    if len(values) > 10 and matches.sum() > max(1, len(matches) / 2):
        raise LaeError(f"row {len(values)}, the last, is the total of the others: remove it")


def _cast(cells: pa.Array, *through: pa.DataType) -> np.ndarray | None:
    try:
        for kind in (*through, pa.float64()):
            cells = cells.cast(kind, safe=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None
    return cells.to_numpy(zero_copy_only=False)


def open_parquet(path: Path) -> Table:
    """Open a Parquet file without reading its rows yet."""
    file = pq.ParquetFile(path)
    batches = (batch.columns for batch in file.iter_batches(BATCH_ROWS))
    return Table(file.schema_arrow.names, True, batches)


def open_frame(frame: "pd.DataFrame") -> Table:
    """A DataFrame's columns, without its index. Labelled 0, 1, 2, ..., they count as having no names."""
    names = [str(label) for label in frame.columns]
    named = list(frame.columns) != list(range(len(names)))
    table = pa.table([_to_arrow(column) for _, column in frame.items()], names=names).combine_chunks()
    return Table(names, named, (batch.columns for batch in table.to_batches(BATCH_ROWS)))


def _to_arrow(column: "pd.Series") -> pa.Array:
    """A column that Arrow has no type for becomes text, so that it can be left out or its first bad cell be named."""
    try:
        return pa.array(column, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):
        return pa.array([str(cell) for cell in column], pa.string(), mask=column.isna().to_numpy())


def open_delimited(path: Path, header: bool | None, decimal: str | None, wanted: Wanted, scratch: Path) -> Table:
    """Find a text table's names and decimal mark. Its rows are then read from a copy in the folder `scratch`."""
    empty_rows: list[int] = []
    delimiter, skipped, batches = _cut_into_cells(path, scratch / "table", empty_rows)
    head = next(batches, None)
    if head is None:
        raise LaeError("there are no rows of data")
    if len(head) > MAX_COLUMNS:
        raise LaeError(f"{len(head):,} columns are more than a text table's limit of {MAX_COLUMNS:,}: save it as .npy")
    top = [[(cell or "").strip() for cell in column[:50].to_pylist()] for column in head]
    rows = list(zip(*top, strict=True))
    # A spreadsheet pads a title with empty cells, and may save empty columns beside the table.
    used = [column for column, cells in enumerate(top) if any(cells) or head[column].null_count < len(head[column])]
    titles = len(list(itertools.takewhile(lambda row: _is_title(row, rows[-1]), rows[:-2])))
    rows = [tuple(row[column] for column in used) for row in rows[titles:]]

    named = _is_header(rows) if header is None else header
    names = [cell or f"Unnamed: {at}" for at, cell in enumerate(rows[0])] if named else list(map(str, range(len(used))))
    body = ([batch[column] for column in used] for batch in batches)
    head = [head[column][titles + named :] for column in used]
    telling = {name: cells for name, cells in zip(names, head, strict=True) if wanted.may_be_feature(name)}
    grouped = bool(decimal) or any(_any_match(cells, SURELY_THOUSANDS) for cells in telling.values())
    decimal = decimal or _decimal_mark(telling, delimiter, grouped)
    notes = []
    if skipped + titles:
        notes.append(f"Skipped {skipped + titles} lines above the table.")
    if not named:
        notes.append("The first row is taken as data; dataset.header=true would make it the names.")
    return Table(names, named, itertools.chain([head], body), decimal, grouped, notes, empty_rows, titles + named)


def _without_blank_lines(lines: Iterable[Any]) -> Iterator[str]:
    """Drop blank lines. A line of as many tabs as the table has is a row of empty cells, and stays."""
    lines = iter(lines)
    top = list(itertools.islice(lines, 1000))
    filled = [line for line in top if not line.isspace()]
    tabs = filled[-1].count("\t") if filled else 0
    return (line for line in itertools.chain(top, lines) if not line.isspace() or line.count("\t") == tabs > 0)


def _cut_into_cells(path: Path, clean: Path, empty_rows: list[int]) -> tuple[str, int, Iterator[Batch]]:
    """The delimiter, the number of lines above the table, and its cells as text. Reading them fills `empty_rows`."""
    # DuckDB refuses mixed line ends, and takes a blank line for a row.
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig") as original:
        lines = _without_blank_lines(original)
        top = list(itertools.islice(lines, 50))
        with clean.open("w", encoding="utf-8", newline="\n") as copy:
            copy.writelines(itertools.chain(top, lines))
    filled = [line for line in top if not line.isspace()]
    if not filled:
        raise LaeError("there are no rows of data")

    connection = duckdb.connect()
    connection.execute("SET enable_progress_bar = false")
    options = """header=false, all_varchar=true, comment='', quote='"', escape='"', sample_size=2048"""
    sniff = "SELECT Delimiter, SkipRows, len(Columns) FROM sniff_csv(?, {})"
    [(delimiter, skipped, columns)] = connection.execute(sniff.format(options), [str(clean)]).fetchall()
    # Decimal commas can outvote the real delimiter, and one ragged row makes DuckDB settle for a single column.
    rivals = ""
    if columns == 1:
        rivals = ";\t, "
    elif delimiter == ",":
        rivals = ";\t"
    for mark in rivals:
        if (
            all(re.search(rf"\d{mark}[-+]?\d", line) for line in filled[-2:] if re.search(r"\d", line))
            and mark in filled[-1]
        ):
            options += f", delim='{mark}'"
            [(delimiter, skipped, _)] = connection.execute(sniff.format(options), [str(clean)]).fetchall()
            break
    for line in top[:skipped]:
        if sum(bool(NUMBER.fullmatch(cell.strip())) for cell in line.split(delimiter)) > 1:
            raise LaeError(f"the line {line.strip()[:60]!r} has another number of columns than the lines below it")

    def batches() -> Iterator[Batch]:
        with connection:
            result = connection.sql(f"FROM read_csv(?, {options})", params=[str(clean)])
            rows = 0
            for batch in result.to_arrow_reader(BATCH_ROWS):
                filled = _is_filled(batch)
                empty_rows.extend((rows + filled.cumsum()[~filled]).tolist())
                rows += filled.sum()
                if filled.any():
                    yield (batch if filled.all() else batch.filter(filled)).columns

    return delimiter, skipped, batches()


def _is_filled(batch: pa.RecordBatch) -> np.ndarray:
    """For each row, whether any of its cells holds something."""
    if not all(column.null_count for column in batch.columns):
        return np.ones(len(batch), bool)
    return np.any([column.is_valid().to_numpy(zero_copy_only=False) for column in batch.columns], axis=0)


def _is_title(row: tuple[str, ...], data: tuple[str, ...]) -> bool:
    """Whether a row is a title: one cell of text, or two in a wider table, where a row of `data` has more."""
    cells = [cell for cell in row if cell]
    width = sum(map(bool, data))
    most = 2 if width > 3 else 1
    unnamed_index = width == 2 and not row[0]
    return len(cells) <= most and width > 1 and not unnamed_index and not NUMBER.fullmatch("".join(cells[:1]))


def _is_header(rows: list[tuple[str, ...]]) -> bool:
    """Whether the first row holds names. If it could as well be data, the user is asked."""
    first, last = rows[0], rows[-1]
    above_numbers = [top for top, bottom in zip(first, last, strict=True) if NUMBER.fullmatch(bottom)]
    words = [cell for cell in above_numbers if cell and not NUMBER.fullmatch(cell)]
    if not above_numbers or (words and 2 * len(words) >= sum(map(bool, above_numbers))):
        return True
    numbered = [cell for cell in first if NUMBER.fullmatch(cell)]
    like_pandas = len(numbered) > 1 and numbered == [str(position) for position in range(len(numbered))]
    like_counts = len(first) < 8 and all(cell.isdigit() for row in rows for cell in row)
    if like_pandas and not like_counts:
        return True
    whole_above_fractions = all(map(str.isdigit, first)) and not any(cell.isdigit() for row in rows[1:] for cell in row)
    least = 3 if whole_above_fractions else 8
    if words or like_pandas or (_rises(first, least) and not all(_rises(row, least) for row in rows[1:])):
        raise LaeError(
            f"the first row ({', '.join(first[:4])}, ...) could be names or data: "
            "say which with dataset.header=true or dataset.header=false"
        )
    return False


def _rises(row: tuple[str, ...], least: int) -> bool:
    """Whether a row holds at least `least` numbers and they rise, as years or wavelengths in a header do."""
    values = [float(cell) for cell in row if re.fullmatch(r"\d+(\.\d+)?", cell)]
    return len(values) >= least and bool((np.diff(values) > 0).all())


def _any_match(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())


def _decimal_mark(columns: dict[str, pa.Array], delimiter: str, grouped: bool) -> str:
    """The decimal mark that the cells show. If a comma could as well separate thousands, the user is asked."""
    doubtful = ""
    for name, column in columns.items():
        with_comma = column.filter(
            pc.match_substring_regex(column, rf"^\s*[-+−]?[\d.{SPACES}]*,\d+([eE][-+]?\d+)?\s*$")
        )
        if len(with_comma) and not pc.all(pc.match_substring_regex(with_comma, MAYBE_THOUSANDS)).as_py():
            return ","
        if len(with_comma) and not doubtful:
            doubtful = f"{with_comma[0].as_py()!r} in column {name!r}"
    if grouped:
        return "."
    if doubtful and delimiter != ";":
        raise LaeError(
            f"the comma of {doubtful} could mark decimals or thousands: "
            "say which the decimal mark is with dataset.decimal=comma or dataset.decimal=point"
        )
    return "," if doubtful else "."
