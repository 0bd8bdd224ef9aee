"""A text file cut into cells. Its first lines show the delimiter and where the table starts, and Arrow parses it."""

import csv
import gzip
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.csv

from lae.data.cells import is_number, is_word
from lae.data.heading import Batch, Grid, has_words_above_numbers
from lae.data.threads import map_ahead
from lae.errors import LaeError
from lae.text import counted

ALIGNED = " "  # any run of spaces and tabs
DELIMITERS = ("\t", ";", ",", "|", ALIGNED)  # of two that do equally well, the earlier is taken
SAMPLE_CHARACTERS = 1 << 16
SAMPLE_LINES = 10  # at least, however long they are
BLOCK_CHARACTERS = 1 << 22
MOST_LINES_IN_A_CELL = 1000
COMMENT = re.compile(r"\s*[#%]")


@dataclass(frozen=True)
class Sample:
    """The first lines, as one delimiter cuts them."""

    delimiter: str
    rows: list[list[str]]
    width: int  # of the table: the rows of this width hold the most numbers
    start: int  # the table's first line
    numbers: int  # how many of the table's cells are numbers
    is_even: bool  # whether all the lines from `start` have that width


def open_delimited(path: Path, encoding: str) -> Grid:
    """Open a text file, which may be compressed with gzip. It is read once, so it may be a pipe."""
    try:
        "".encode(encoding)
    except LookupError:
        raise LaeError(f"there is no text encoding {encoding!r}: name one such as cp1252 or utf-16") from None
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    blocks = _blocks(lambda: opener(path, "rt", encoding=encoding))
    first_block = next(blocks, "").removeprefix("\ufeff")
    lines = _first_lines(first_block)
    if not any(map(str.strip, lines)):
        raise LaeError("there are no rows of data")
    sample = _best_sample(lines)
    above = [position for position in range(sample.start) if lines[position].strip()]
    names = _uneven_header(lines[above[-1]], sample) if above else None
    titles = above[:-1] if names else above
    for position in titles:
        _refuse_data(lines[position], sample)

    notes: list[str] = []
    body = first_block.split("\n", sample.start)[-1]
    types: dict[int, pa.DataType] = {}
    batches = _parse(body, blocks, sample, types, notes)
    if names:
        head = next(batches)
        head = [pa.concat_arrays([pa.array([name or None], pa.string()), head[at]]) for at, name in enumerate(names)]
        batches = itertools.chain([head], batches)
    return Grid(batches, sample.delimiter, len(titles), notes, types.update)


def _blocks(open_file: Callable[[], IO[str]]) -> Iterator[str]:
    """The text in blocks of whole rows."""
    with open_file() as file:
        while block := file.read(BLOCK_CHARACTERS) + "".join(itertools.islice(file, SAMPLE_LINES)):
            in_quotes = '"' in block and block.count('"') % 2 == 1
            rest: list[str] = []
            while in_quotes and len(rest) < MOST_LINES_IN_A_CELL and (line := file.readline()):
                rest.append(line)
                in_quotes = line.count('"') % 2 == 0
            yield block + "".join(rest)


def _first_lines(block: str) -> list[str]:
    count = max(SAMPLE_LINES, block.count("\n", 0, SAMPLE_CHARACTERS) + 1)
    return block.split("\n", count)[:count]


def _cut(line: str, delimiter: str) -> list[str]:
    if delimiter == ALIGNED:
        line = " ".join(line.split())
    if '"' not in line or len(line) > csv.field_size_limit():
        return [cell.strip(' "') for cell in line.split(delimiter)]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))]


def _sample(lines: list[str], delimiter: str) -> Sample:
    rows = [_cut(line, delimiter) for line in lines]
    numbers = [0 if _is_comment(line) else sum(map(is_number, row)) for line, row in zip(lines, rows, strict=True)]
    filled = [position for position, line in enumerate(lines) if line.strip()]
    numbers_by_width = Counter[int]()
    for position in filled:
        numbers_by_width[len(rows[position])] += numbers[position]
    [(width, total)] = numbers_by_width.most_common(1)

    fits = [len(row) == width and not _is_comment(line) for line, row in zip(lines, rows, strict=True)]
    first_numbers = next((position for position in filled if fits[position] and numbers[position]), 0)
    start = max((position + 1 for position in filled if position < first_numbers and not fits[position]), default=0)
    is_even = all(fits[position] for position in filled if position >= start)
    return Sample(delimiter, rows, width, start, total, is_even)


def _is_comment(line: str) -> bool:
    """Whether a line starts with "# " or "% ". A header's "# of rooms" is a name."""
    return bool(re.match(r"\s*[#%]+( (?!of )|$)", line))


def _best_sample(lines: list[str]) -> Sample:
    """The delimiter that leaves the most numbers, and then the fewest other cells."""
    used = [mark for mark in DELIMITERS if mark == ALIGNED or any(mark in line for line in lines)]
    samples = [_sample(lines, delimiter) for delimiter in used]
    if any(sample.is_even and sample.width > 1 and 2 * sample.numbers >= _cells(sample) for sample in samples[:-1]):
        aligned = samples[-1]
        if aligned.numbers < _cells(aligned) or "\t" in used:  # its spaces lie in text, or between thousands
            samples.pop()
    if not any(sample.numbers for sample in samples):
        return samples[0]
    return max(samples, key=lambda sample: (sample.numbers, sample.is_even, -sample.width))


def _cells(sample: Sample) -> int:
    """The number of filled cells in the table's rows of data."""
    rows = [row for row in sample.rows[sample.start :] if len(row) == sample.width and any(map(is_number, row))]
    return sum(bool(cell) for row in rows for cell in row)


def _uneven_header(line: str, sample: Sample) -> list[str] | None:
    """The names in the line above the table, if it is a header: behind a "#", or one cell too short or too long."""
    rows = [row for row in sample.rows[sample.start :] if len(row) == sample.width and any(row)]
    if not rows or has_words_above_numbers(rows):
        return None
    names = _cut(line.lstrip("#% "), sample.delimiter)
    if len(names) == sample.width or (len(names) == sample.width + 1 and not names[-1]):
        return names[: sample.width]
    if len(names) != sample.width - 1 or _is_comment(line):
        return None
    if not any(row[-1] for row in rows):  # each row ends in a delimiter
        return [*names, ""]
    # R writes no name above the row names.
    firsts = [row[0] for row in rows]
    are_names = all(cell.isdecimal() or is_word(cell) for cell in firsts) and len(set(firsts)) == len(firsts)
    is_quoted = line.lstrip().startswith('"')
    return ["", *names] if are_names and (is_quoted or (len(names) > 1 and not all(map(is_number, names)))) else None


def _refuse_data(line: str, sample: Sample) -> None:
    """Refuse to skip a line above the table that looks like a row of it."""
    cells = _cut(line, sample.delimiter)
    numbers = sum(map(is_number, cells))
    if numbers > 1 and 2 * numbers > min(len(cells), sample.width) and not COMMENT.match(line):
        raise _uneven(line, len(cells), sample.width)


def _uneven(line: str, columns: int, width: int) -> LaeError:
    return LaeError(f"the line {line.strip()[:60]!r} has {counted(columns, 'column')}, and the table {width:,} columns")


def _parse(
    first: str, others: Iterator[str], sample: Sample, types: dict[int, pa.DataType], notes: list[str]
) -> Iterator[Batch]:
    """Each block's cells, with null for an empty one. Remarks among the rows are skipped, and go to `notes`.

    Cells are text, but for the columns that have been given `types` meanwhile, as long as their cells fit those.
    """
    remarks: list[str] = []

    def parse(block: str) -> Batch:
        try:
            return _parse_block(block, sample, types.copy(), remarks)
        except pa.ArrowInvalid:
            types.clear()
            return _parse_block(block, sample, {}, remarks)

    yield parse(first)
    yield from map_ahead(parse, others)
    if remarks:
        notes.append(f"Skipped {counted(len(remarks), 'line')} of remarks among the rows.")


def _parse_block(block: str, sample: Sample, types: dict[int, pa.DataType], remarks: list[str]) -> Batch:
    names = list(map(str, range(sample.width)))
    uneven = []
    skipped = []

    def skip_or_stop(row: pyarrow.csv.InvalidRow) -> str:
        text = row.text.strip(" \t\x1a")  # DOS ends a file with the last
        is_remark = COMMENT.match(text) or (row.actual_columns == 1 and not re.match(r"[-+.\d]", text))
        if not is_remark and text:
            uneven.append(_uneven(text, row.actual_columns, sample.width))
            return "error"
        if text:
            skipped.append(text)
        return "skip"

    if sample.delimiter == ALIGNED:
        block = "\n".join(" ".join(line.split()) for line in block.split("\n"))
    content = block.encode() + b"\n"
    reading = pyarrow.csv.ReadOptions(use_threads=False, block_size=len(content) + 1, column_names=names)
    parsing = pyarrow.csv.ParseOptions(
        delimiter=sample.delimiter, newlines_in_values='"' in block, invalid_row_handler=skip_or_stop
    )
    by_name = {name: types.get(column, pa.string()) for column, name in enumerate(names)}
    converting = pyarrow.csv.ConvertOptions(
        check_utf8=False, column_types=by_name, null_values=[""], strings_can_be_null=True
    )
    try:
        table = pyarrow.csv.read_csv(pa.BufferReader(content), reading, parsing, converting)
    except pa.ArrowInvalid as error:
        raise (uneven[0] if uneven else error) from None
    batch = [column.chunk(0) if column.num_chunks == 1 else column.combine_chunks() for column in table.columns]
    last_cell = batch[-1][-1].as_py() if len(table) else None
    if isinstance(last_cell, str) and last_cell.endswith("\n") and block.count('"') % 2:
        raise LaeError(f"the quote before {last_cell[:40]!r} is not closed")
    remarks += skipped
    return batch
