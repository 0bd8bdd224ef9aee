"""A table from a text file, a workbook, Parquet or a DataFrame, with its features in columns."""

import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pandas as pd
lazy import pyarrow.dataset
lazy from python_calamine import CalamineError, CalamineWorkbook

from lae.data.cells import as_text
from lae.data.columns import Wanted
from lae.data.delimited import open_delimited
from lae.data.heading import Batch, Grid, Table, as_table, without_titles
from lae.data.questions import choose_part
from lae.errors import LaeError, cause

BATCH_ROWS = 8192


def open_text(path: Path, encoding: str, wanted: Wanted) -> Table:
    """Open a delimited or aligned text file."""
    return _from_grid(open_delimited(path, encoding), wanted)


def open_workbook(path: Path, sheet: str | None, wanted: Wanted) -> Table:
    """Read one sheet of a workbook. A formula gives the value that was saved with it."""
    try:
        workbook = CalamineWorkbook.from_path(path)
        sheets = {name: workbook.get_sheet_by_name(name, load_merged_cells=False) for name in workbook.sheet_names}
    except CalamineError as error:
        raise LaeError(f"it cannot be read as a workbook: {cause(error)}") from error
    shapes = {name: (cells.height, cells.width) for name, cells in sheets.items() if cells.height}
    if not shapes:
        raise LaeError("there are no rows of data")
    name, questions = choose_part("sheet", shapes, sheet, wanted.run.sheet if wanted.run else None)
    columns = zip(*sheets[name].to_python(), strict=True)
    batch = [pa.array(map(_cell_text, column), pa.string()) for column in columns]
    table = _from_grid(Grid(iter([batch]), notes=[f"Sheet: {name}."]), wanted)
    table.questions[:0] = questions
    return table


def _cell_text(cell: Any) -> str | None:
    """A workbook has no integers, so 3.0 is written as 3."""
    return (repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)) or None


def open_parquet(files: list[Path], folder: Path | None, wanted: Wanted) -> Table:
    """Open Parquet files as one table. Subfolders of `folder` with names such as year=2024 give columns."""
    partitions = {"partitioning": "hive", "partition_base_dir": str(folder)} if folder else {}
    dataset = pyarrow.dataset.dataset(list(map(str, files)), format="parquet", **partitions)
    names = dataset.schema.names
    first, *others = dataset.get_fragments()
    for fragment in others:
        if set(fragment.physical_schema.names) != set(first.physical_schema.names):
            raise LaeError(f"{Path(fragment.path).name} has other columns than {files[0].name}")
    marked = (dataset.schema.pandas_metadata or {}).get("index_columns", [])
    index = tuple(column for column, name in enumerate(names) if name in marked)
    batches = dataset.to_batches(batch_size=BATCH_ROWS, batch_readahead=1, fragment_readahead=1, use_threads=False)
    table = Table(names, True, _in_full_batches(batches), is_typed=True, index=index)
    if in_folders := set(names) - set(first.physical_schema.names):
        table.notes.append(f"From the subfolders' names: {', '.join(sorted(in_folders))}.")
    return _turned(table, wanted) if wanted.transpose else table


def _in_full_batches(batches: Iterator[pa.RecordBatch]) -> Iterator[Batch]:
    """Join small batches, so that the first shows what the columns hold even if the first file is short."""
    held: list[pa.RecordBatch] = []
    rows = 0
    for batch in itertools.chain(batches, [None]):
        if batch is not None:
            held.append(batch)
            rows += len(batch)
        if rows >= BATCH_ROWS or (batch is None and rows):
            yield [column.combine_chunks() for column in pa.Table.from_batches(held).columns]
            held = []
            rows = 0


def open_frame(frame: pd.DataFrame, wanted: Wanted) -> Table:
    """A DataFrame's columns, without its index. Labelled 0, 1, 2, ..., they count as having no names."""
    if wanted.transpose:
        frame = frame.set_index(frame.columns[0]).T if _starts_with_names(frame) else frame.T
    names = [str(label) for label in frame.columns]
    named = list(frame.columns) != list(range(len(names)))
    table = pa.table([_to_arrow(column) for _, column in frame.items()], names=names).combine_chunks()
    return Table(names, named, (batch.columns for batch in table.to_batches(BATCH_ROWS)), is_typed=True)


def _starts_with_names(frame: pd.DataFrame) -> bool:
    return bool(frame.size) and isinstance(frame.iloc[0, 0], str)


def _to_arrow(column: pd.Series) -> pa.Array:
    """A column that Arrow has no type for becomes text, so that it can be left out or its first bad cell be named."""
    try:
        return pa.array(column, from_pandas=True)
    except pa.ArrowException, TypeError, OverflowError:
        return pa.array([str(cell) for cell in column], pa.string(), mask=column.isna().to_numpy())


def _from_grid(grid: Grid, wanted: Wanted) -> Table:
    grid = without_titles(grid)
    return as_table(without_titles(_transposed(grid)) if wanted.transpose else grid, wanted)


def _turned(table: Table, wanted: Wanted) -> Table:
    """A typed table whose rows are the features. Its index names them, and its header names the new rows."""
    order = [*table.index, *(column for column in range(len(table.names)) if column not in table.index)]
    header = [pa.array([table.names[column]]) for column in order]
    rows = ([as_text(_widened(batch[column])) for column in order] for batch in table.batches)
    return as_table(_transposed(Grid(itertools.chain([header], rows))), wanted)


def _widened(cells: pa.Array) -> pa.Array:
    """As text, a float32 would be rounded to its shortest decimal."""
    return cells.cast(pa.float64()) if pa.types.is_floating(cells.type) else cells


def _transposed(grid: Grid) -> Grid:
    """The grid with its rows as columns. All of it is held in memory."""
    columns = [pa.chunked_array(parts) for parts in zip(*grid.batches, strict=True)]
    width = len(columns)
    height = len(columns[0])
    cells = pa.concat_arrays([chunk for column in columns for chunk in column.chunks])
    by_row = cells.take(np.arange(width * height).reshape(width, height).T.ravel())
    batch = [by_row[row * width : (row + 1) * width] for row in range(height)]
    return Grid(iter([batch]), grid.delimiter, grid.skipped, grid.notes)
