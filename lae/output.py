"""What `lae.apply` writes: whole or not at all, and never over a file of the user's."""

import contextlib
import hashlib
import itertools
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from platformdirs import user_state_path
lazy import pandas as pd
lazy import pyarrow as pa
lazy import pyarrow.csv
lazy import pyarrow.parquet

from lae.data.source import Source
from lae.disk import drafted, stamp, write_then_rename
from lae.errors import LaeError
from lae.text import spreadsheet_text

FORMATS = (".csv", ".parquet", ".npy")
type Chunks = Iterator[pd.DataFrame]  # indexed by the source's rows, in order


def require_free(path: Path) -> None:
    """Refuse a file or a filled folder, unless it was written here and nothing has changed it since."""
    if not path.exists() or (path.is_dir() and not any(path.iterdir())):
        return
    receipt = _receipt(path)
    if not (receipt.exists() and receipt.read_text() == _state(path)):
        raise LaeError(f"--out {path} exists, and is no earlier output of this command: add --overwrite to replace it")


def write(path: Path, chunks: Chunks, source: Source) -> None:
    """Write a row for each row of the source, in the format of the suffix.

    A table also gets each row's name and label, where the source has them.
    """
    write_format = _write_array if path.suffix.lower() == ".npy" else _write_table
    with _as_output(path), drafted(path) as draft:
        write_format(draft, chunks, source)
        source.require_unchanged()


@contextlib.contextmanager
def drafted_folder(path: Path) -> Iterator[Path]:
    """Yield a path to make a folder at, which replaces `path` only if the block succeeds."""
    with _as_output(path):
        target = path.resolve()
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as workspace:
            draft = Path(workspace, "draft")
            replaced = Path(workspace, "replaced")
            yield draft
            try:
                if target.exists():
                    target.rename(replaced)
                draft.rename(target)
            finally:
                if replaced.exists() and not target.exists():
                    replaced.rename(target)


@contextlib.contextmanager
def _as_output(path: Path) -> Iterator[None]:
    """Word the errors of a block that writes `path`, and leave a receipt for `require_free` if there are none."""
    try:
        yield
    except OSError as error:
        raise LaeError(f"{path} cannot be written: {os.strerror(error.errno) if error.errno else error}") from error
    with contextlib.suppress(OSError):  # without it, the next call only needs --overwrite
        write_then_rename(_receipt(path), _state(path).encode())


def _state(path: Path) -> str:
    """Text that changes when a file does, or any file in a folder. Python's caches do not count."""
    if not path.is_dir():
        return stamp(path)
    files = sorted(file for file in path.rglob("*") if not file.is_dir() and file.parent.name != "__pycache__")
    return "\n".join(f"{file.relative_to(path).as_posix()!a} {stamp(file)}" for file in files)


def _receipt(path: Path) -> Path:
    """The file that records the state in which `path` was written."""
    return user_state_path("lae") / "outputs" / hashlib.sha256(bytes(path.resolve())).hexdigest()[:24]


def _gaps(chunk: pd.DataFrame, source: Source) -> np.ndarray:
    """Where in the chunk the input had a row of empty cells."""
    start = chunk.index[0]
    stop = start + len(chunk)
    gaps = np.array(source.empty_rows, int)
    is_last_chunk = stop == len(source.values)
    inside = (start <= gaps) & ((gaps < stop) | is_last_chunk)
    return gaps[inside] - start


def _write_array(path: Path, chunks: Chunks, source: Source) -> None:
    """Write an .npy file with plain writes: filling a mapped file would kill the process when the disk is full."""
    first = next(chunks)
    shape = len(source.values) + len(source.empty_rows), first.shape[1]
    with path.open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<f8", "fortran_order": False, "shape": shape})
        for chunk in itertools.chain([first], chunks):
            file.write(np.insert(chunk.to_numpy("<f8"), _gaps(chunk, source), np.nan, axis=0).tobytes())


def _write_table(path: Path, chunks: Chunks, source: Source) -> None:
    first = next(chunks)
    is_csv = path.suffix.lower() == ".csv"
    text = spreadsheet_text if is_csv else str
    has_label = source.labels is not None and "label" not in first
    title = source.row_names_title
    while title in first or (title == "label" and has_label):
        title += "_"
    row_names = iter(_all_row_names(source))

    def as_table(chunk: pd.DataFrame) -> pa.Table:
        columns = {
            text(name): values.to_numpy() if values.dtype.kind in "biuf" else list(map(text, values))
            for name, values in chunk.items()
        }
        if source.labels is not None and has_label:
            columns = {"label": [text(str(label)) for label in source.labels[chunk.index]]} | columns
        table = pa.table(columns)
        if source.empty_rows:
            rows = np.insert(np.arange(len(chunk)), _gaps(chunk, source), -1)
            table = table.take(pa.array(rows, mask=rows < 0))
        if source.row_names:
            return table.add_column(0, text(title), [list(map(text, itertools.islice(row_names, len(table))))])
        if is_csv and source.empty_rows and table.num_columns == 1:  # readers would skip one empty cell's blank line
            return pa.table([table[0].fill_null(np.nan)], table.column_names)
        return table

    writer = pyarrow.csv.CSVWriter if is_csv else pyarrow.parquet.ParquetWriter
    first_table = as_table(first)
    with writer(str(path), first_table.schema) as file:
        for table in itertools.chain([first_table], map(as_table, chunks)):
            file.write_table(table)


def _all_row_names(source: Source) -> np.ndarray:
    """A name for each row of the output, the empty and the dropped ones too."""
    names = np.array(source.row_names, object)
    if not source.row_names or not source.empty_rows:
        return names
    return np.insert(names, source.empty_rows, np.array(source.empty_row_names, object))
