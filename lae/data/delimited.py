"""A text file cut into cells. Arrow parses it, in blocks."""

import gzip
import itertools
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import pyarrow as pa
import pyarrow.csv

from lae.data import layout
from lae.data.aligned import Alignment
from lae.data.heading import Batch, Grid
from lae.data.layout import Sample
from lae.data.threads import map_ahead
from lae.errors import LaeError
from lae.text import counted

BLOCK_CHARACTERS = 1 << 22
MOST_LINES_IN_A_CELL = 1000


def open_delimited(path: Path, encoding: str) -> Grid:
    """Open a text file, which may be compressed with gzip. It is read once, so it may be a pipe."""
    try:
        "".encode(encoding)
    except LookupError:
        raise LaeError(f"there is no text encoding {encoding!r}: name one such as cp1252 or utf-16") from None
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    blocks = _blocks(lambda: opener(path, "rt", encoding=encoding))
    first_block = next(blocks, "").removeprefix("\ufeff")
    sample, names, titles = layout.find_layout(first_block)

    notes: list[str] = []
    body = first_block.split("\n", sample.start)[-1]
    types: dict[int, pa.DataType] = {}
    batches = _parse(body, blocks, sample, types, notes)
    if names:
        head = next(batches)
        head = [pa.concat_arrays([pa.array([name or None], pa.string()), head[at]]) for at, name in enumerate(names)]
        batches = itertools.chain([head], batches)
    return Grid(batches, sample.delimiter, titles, notes, types.update)


def _blocks(open_file: Callable[[], IO[str]]) -> Iterator[str]:
    """The text in blocks of whole rows."""
    with open_file() as file:
        while block := file.read(BLOCK_CHARACTERS) + "".join(itertools.islice(file, layout.SAMPLE_LINES)):
            in_quotes = '"' in block and block.count('"') % 2 == 1
            rest: list[str] = []
            while in_quotes and len(rest) < MOST_LINES_IN_A_CELL and (line := file.readline()):
                rest.append(line)
                in_quotes = line.count('"') % 2 == 0
            yield block + "".join(rest)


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


def _aligned_lines(block: str, alignment: Alignment, width: int, remarks: list[str]) -> Iterator[str]:
    """The lines with single spaces. Sentences among them go to `remarks`."""
    is_first = True  # which may be a header, with or without padding
    for line in block.split("\n"):
        is_like_the_rows = is_first or "  " in line or not alignment.is_padded
        if not (is_like_the_rows and len(line.split()) == width) and alignment.is_remark(line):
            remarks.append(line)
        else:
            yield alignment.single_spaced(line)
        is_first = is_first and not layout.has_text(line)


def _parse_block(block: str, sample: Sample, types: dict[int, pa.DataType], remarks: list[str]) -> Batch:
    names = list(map(str, range(sample.width)))
    uneven = []
    skipped: list[str] = []

    def skip_or_stop(row: pyarrow.csv.InvalidRow) -> str:
        text = row.text.strip(" \t\x1a")  # DOS ends a file with the last
        is_remark = layout.COMMENT.match(text) or (row.actual_columns == 1 and not re.match(r"[-+.\d]", text))
        if layout.has_text(text) and not is_remark:
            uneven.append(layout.uneven_line(text, row.actual_columns, sample.width))
            return "error"
        if text:
            skipped.append(text)
        return "skip"

    if sample.alignment:
        block = "\n".join(_aligned_lines(block, sample.alignment, sample.width, skipped))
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
