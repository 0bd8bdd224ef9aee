"""What stands above the rows in a grid of text: titles, and perhaps a header with the columns' names."""

import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from lae.data.cells import is_number, is_word
from lae.data.columns import Wanted, canonical
from lae.data.questions import Question
from lae.errors import LaeError
from lae.text import counted

TOP_ROWS = 50

Batch = list[pa.Array]  # some rows, as an array for each column
Row = Sequence[str]
# It tells a parser the types of some columns, so that it need not make text of their later cells.
Expect = Callable[[dict[int, pa.DataType]], None]


@dataclass
class Grid:
    """Cells of text in batches, with null for an empty one."""

    batches: Iterator[Batch]
    delimiter: str = ""  # none if the numbers were not stored as text, as in a workbook
    skipped: int = 0  # lines above it
    notes: list[str] = field(default_factory=list)  # complete once all the batches are read
    expect: Expect = lambda types: None


@dataclass
class Table:
    """Named columns that are read in batches."""

    names: list[str]
    named: bool  # if not, the names are the positions
    batches: Iterator[Batch]
    delimiter: str = ""  # of a text file
    is_typed: bool = False  # as in Parquet and DataFrames, where a row of nulls is a row and no spacer
    index: tuple[int, ...] = ()  # the columns that the file itself marks as row names
    notes: list[str] = field(default_factory=list)
    questions: list[Question] = field(default_factory=list)
    expect: Expect = lambda types: None


def without_titles(grid: Grid) -> Grid:
    """The grid without the titles above its table and the empty columns beside it, which spreadsheets save too."""
    head = next(grid.batches, [])
    used = _filled_columns(head)
    top = _top(head)
    filled = [position for position, row in enumerate(top) if any(row)]
    if not filled:
        raise LaeError("there are no rows of data")
    data = max((top[position] for position in filled[1:]), key=lambda row: sum(map(bool, row)), default=())
    titles = list(itertools.takewhile(lambda position: _is_title(top[position], data), filled[:-2]))
    titles = max(titles, _above_a_full_header(top, filled, used), key=len)
    start = titles[-1] + 1 if titles else 0
    batches = itertools.chain([[cells[start:] for cells in head]], grid.batches)
    narrowed = _narrowed(batches, used, grid.notes)

    def expect(types: dict[int, pa.DataType]) -> None:
        grid.expect({used[column]: kind for column, kind in types.items()})

    return Grid(narrowed, grid.delimiter, grid.skipped + len(titles), grid.notes, expect)


def _above_a_full_header(top: Sequence[Row], filled: list[int], used: list[int]) -> list[int]:
    """The first of the `filled` rows, if they are scattered words above a header that names all the `used` columns."""

    def is_scattered(position: int) -> bool:
        row = top[position]
        return not any(map(is_number, row)) and not all(row[column] for column in used[1:])  # an index has no name

    notes = list(itertools.takewhile(is_scattered, filled))
    below = [top[position] for position in filled[len(notes) :]]
    is_header = len(below) > 2 and all(is_word(below[0][column]) for column in used)
    return notes if is_header and any(map(is_number, below[1])) else []


def _narrowed(batches: Iterator[Batch], used: list[int], notes: list[str]) -> Iterator[Batch]:
    """The `used` columns of each batch. If another one turns out not to be empty, `notes` says so."""
    filled_later = set()
    for batch in batches:
        filled_later |= set(_filled_columns(batch)) - set(used)
        yield [batch[column] for column in used]
    if filled_later:
        notes.append(f"Skipped {counted(len(filled_later), 'column')} with no name and no cell in the first rows.")


def _filled_columns(batch: Batch) -> list[int]:
    return [column for column, cells in enumerate(batch) if cells.null_count < len(cells)]


def as_table(grid: Grid, wanted: Wanted) -> Table:
    """Take the grid's first filled row as the names, if it is a header."""
    head = next(grid.batches)
    top = _top(head)
    rows = [row for row in top if any(row)]
    named, is_sure = (wanted.header, True) if wanted.header is not None else _is_header(rows, wanted)
    questions = []
    if not is_sure:
        doubt = f"the first row ({', '.join(rows[0][:3])}, ...) could be names or data (dataset.header)"
        questions.append(Question(doubt, {"header": named}))
    if grid.skipped:
        grid.notes.append(f"Skipped {counted(grid.skipped, 'line')} above the table.")
    if named:
        names = _made_distinct([cell or f"Unnamed: {column}" for column, cell in enumerate(rows[0])])
        last = _last_header_row(rows)
        if last:
            grid.notes.append(f"Skipped {counted(last, 'row')} of words under the header, such as units.")
        start = [position for position, row in enumerate(top) if any(row)][last] + 1
        head = [cells[start:] for cells in head]
    else:
        names = list(map(str, range(len(head))))
        grid.notes.append("The first row is taken as data; dataset.header=true would make it the names.")
    batches = itertools.chain([head], grid.batches)
    return Table(names, named, batches, grid.delimiter, notes=grid.notes, questions=questions, expect=grid.expect)


def has_words_above_numbers(rows: Sequence[Row]) -> bool:
    """Whether the first row has words above at least half of the columns of numbers, as most headers do."""
    above = _above_numbers(rows)
    words = sum(map(is_word, above))
    return words > 0 and 2 * words >= len(above)


def _made_distinct(names: list[str]) -> list[str]:
    """Number the repeats, as gene, gene.1 and gene.2."""
    seen = Counter[str]()
    distinct = []
    for name in names:
        distinct.append(f"{name}.{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return distinct


def _last_header_row(rows: Sequence[Row]) -> int:
    """The position of the last row of a header that goes on below the names, with units or types."""
    wordy = len(list(itertools.takewhile(lambda row: not any(map(is_number, row)), rows[1:])))
    return wordy if 0 < wordy <= 2 and len(rows) > wordy + 1 and has_words_above_numbers(rows[1:]) else 0


def _top(head: Batch) -> list[tuple[str, ...]]:
    columns = [[(cell or "").strip() for cell in cells[:TOP_ROWS].to_pylist()] for cells in head]
    return list(zip(*columns, strict=True))


def _above_numbers(rows: Sequence[Row]) -> list[str]:
    """The first row's filled cells in the columns that have a number in one of the last rows."""
    below = rows[1:][-5:] or rows
    return [cell for column, cell in enumerate(rows[0]) if cell and any(is_number(row[column]) for row in below)]


def _is_title(row: Row, data: Row) -> bool:
    """Whether a row is a title: one cell of text, or two in a wider table, where a row of `data` has more."""
    cells = [cell for cell in row if cell]
    width = sum(map(bool, data))
    most = 2 if width > 3 else 1
    unnamed_index = width == 2 and not row[0]
    return len(cells) <= most and width > 1 and not unnamed_index and not is_number(cells[0])


def _is_header(rows: Sequence[Row], wanted: Wanted) -> tuple[bool, bool]:
    """Whether the first row is more likely names than data, and whether that is sure."""
    first = rows[0]
    above = _above_numbers(rows)
    run = wanted.run
    if run and run.names and set(map(canonical, run.names)) <= set(map(canonical, first)):
        return True, True
    if run and run.reading.header is False and not has_words_above_numbers(rows):
        return False, True
    if not above or has_words_above_numbers(rows):
        return True, True

    numbered = [cell for cell in first if is_number(cell)]
    like_pandas = len(numbered) > 1 and numbered == [str(position) for position in range(len(numbered))]
    like_counts = len(first) < 8 and all(cell.isdigit() for row in rows for cell in row)
    if like_pandas:
        return True, not like_counts
    has_whole_below = any(cell.isdigit() for row in rows[1:] for cell in row)
    whole_above_fractions = all(map(str.isdigit, numbered)) and not has_whole_below
    least = 3 if whole_above_fractions else 8
    is_axis = _is_ordered(first, least) and not all(_is_ordered(row, least) for row in rows[1:])
    is_axis |= _are_years(first) and not any(map(_are_years, rows[1:]))
    has_words = any(map(is_word, above))
    if is_axis or has_words or _is_even_axis(rows):
        return True, is_axis and has_words
    return False, True


def _are_years(row: Row) -> bool:
    numbers = [cell for cell in row if is_number(cell)]
    return len(numbers) > 1 and all(re.fullmatch(r"(1[5-9]|20)\d\d", cell) for cell in numbers)


def _steps(row: Row) -> np.ndarray:
    return np.diff([float(cell.replace(",", ".")) for cell in row if re.fullmatch(r"\d+([.,]\d+)?", cell)])


def _is_ordered(row: Row, least: int) -> bool:
    """Whether a row holds at least `least` numbers which rise or fall, as years or wavenumbers in a header do."""
    steps = _steps(row)
    return len(steps) + 1 >= least and bool((steps > 0).all() or (steps < 0).all())


def _is_even_axis(rows: Sequence[Row]) -> bool:
    """Whether the first row alone goes in equal steps. That tells a header from spectra which all rise or fall."""

    def is_even(row: Row) -> bool:
        return _is_ordered(row, 5) and bool(np.allclose(_steps(row), _steps(row)[0], rtol=0.01, atol=0))

    return is_even(rows[0]) and not any(map(is_even, rows[1:]))
