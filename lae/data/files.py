"""The user's own data: a table, an array or a folder of images."""

import re
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from lae.data.columns import LABEL_NAMES, Wanted, describe
from lae.data.images import read_images
from lae.data.source import IN_MEMORY_BYTES, Mapped, Source, collect, spans
from lae.disk import scratch_folder, stamp
from lae.errors import LaeError, cause
from lae.text import abridged

TEXT_SUFFIXES = {".csv", ".tsv", ".txt", ".tab", ".dat", ".gz", ""}


@dataclass(frozen=True)
class File:
    """The option `dataset=file`: where the rows are, and what the user says about their columns."""

    path: str = field(metadata={"identity": False})
    label: str | None = None
    exclude: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    header: bool | None = None
    decimal: Literal["point", "comma"] | None = None

    def read(self, exactly: tuple[str, ...] = (), count: int = 0) -> Source:
        """Read the rows at `path`. A trained run passes the names (`exactly`) and the `count` of its features."""
        path = Path(self.path).expanduser()
        wanted = Wanted(self.label, self.exclude, self.keep, exactly, count)
        return _checked(str(path), lambda: self._read_path(path, wanted))

    def take(self, rows: Any) -> Source:
        """Copy rows that are given in memory. `path` is then only their name in messages.

        An array gives what its .npy file would, and a DataFrame what its Parquet file would without the index.
        """
        wanted = Wanted(self.label, self.exclude, self.keep)
        return _checked(self.path, lambda: _take(rows, wanted))

    def _read_path(self, path: Path, wanted: Wanted) -> Source:
        if not path.exists():
            raise LaeError("there is no such file or folder")
        if path.is_dir():
            return read_images(path)
        if path.suffix.lower() in (".npy", ".npz"):
            return _read_array(path, replace(wanted, exactly=()))
        with scratch_folder() as scratch:
            return self._read_table(path, wanted, scratch)

    def _read_table(self, path: Path, wanted: Wanted, scratch: Path) -> Source:
        import duckdb

        from lae.data import tables

        try:
            if path.suffix.lower() in (".parquet", ".pq"):
                table = tables.open_parquet(path)
            elif path.suffix.lower() in TEXT_SUFFIXES:
                decimal = {"point": ".", "comma": ","}.get(self.decimal or "")
                table = tables.open_delimited(path, self.header, decimal, wanted, scratch)
            else:
                raise LaeError("give a .csv, .tsv (also .gz), .parquet, .npy or .npz file, or a folder of images")
            return table.to_source(wanted if table.named else replace(wanted, exactly=()))
        except UnicodeDecodeError as error:
            raise LaeError("it is not UTF-8 text: save it again as CSV in UTF-8") from error
        except (duckdb.Error, OSError) as error:  # Arrow passes DuckDB's errors on as OSError
            if "CSV" not in str(error):
                raise LaeError(cause(error)) from error
            line = re.search(r"Original Line: (.{0,60})", str(error))
            where = f", as in the line {line[1]!r}" if line else ""
            raise LaeError(f"its rows differ in their number of columns, or a quote is not closed{where}") from error


def _checked(name: str, load: Callable[[], Source]) -> Source:
    """Call `load`, refuse values that are not finite, and put `name` into the first note and into any error."""
    try:
        source = load()
        source.require_finite()
    except (LaeError, OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise LaeError(f"{name}: {cause(error)}") from error
    rows, features = source.values.shape
    return replace(source, notes=(f"Read {name}: {rows:,} rows of {features:,} features.", *source.notes))


def _take(rows: Any, wanted: Wanted) -> Source:
    import pandas as pd

    if isinstance(rows, pd.DataFrame):
        from lae.data import tables

        return tables.open_frame(rows).to_source(wanted)
    if np.ma.is_masked(rows):
        raise LaeError("some values are masked: fill in or remove them")
    try:
        array = np.asarray(rows)
    except (TypeError, ValueError, RuntimeError) as error:
        raise LaeError(f"expected an array or a DataFrame of numbers: {cause(error)}") from error
    return _from_array(array, None, wanted, store=_copy)


def _copy(matrix: np.ndarray) -> np.ndarray | Mapped:
    if matrix.nbytes <= IN_MEMORY_BYTES:
        return matrix.copy(order="A")  # the layout that np.save keeps
    return collect(matrix[span] for span in spans(*matrix.shape))


def _read_array(path: Path, wanted: Wanted) -> Source:
    """Read an .npy or .npz file. A large .npy file stays on disk."""
    stamp_before = stamp(path)
    array = np.load(path, mmap_mode="r")
    labels = None
    if isinstance(array, np.lib.npyio.NpzFile):
        with array as archive:
            array, labels = _pick_arrays(archive, wanted)
        if labels is not None:
            wanted = replace(wanted, label=None)
    elif array.nbytes <= IN_MEMORY_BYTES:  # from here on, the user may save other data over it
        array = np.load(path)

    def map_if_on_disk(matrix: np.ndarray) -> np.ndarray | Mapped:
        if not (isinstance(array, np.memmap) and np.shares_memory(array[:1], matrix[:1])):
            return matrix
        return Mapped(path.resolve(), array.dtype, matrix.shape, array.offset, "F" if np.isfortran(matrix) else "C")

    return _from_array(array, labels, wanted, store=map_if_on_disk, file_stamp=stamp_before)


def _from_array(
    array: np.ndarray,
    labels: np.ndarray | None,
    wanted: Wanted,
    store: Callable[[np.ndarray], np.ndarray | Mapped],
    file_stamp: str = "",
) -> Source:
    """Understand an array, whose first axis counts the rows, as images or as columns to choose from.

    If every column is a feature, `store` makes the source's storage from the (n, d) matrix.
    """
    if array.dtype.kind not in "biuf" or array.ndim < 2 or not array.size:
        raise LaeError(f"expected real numbers shaped (rows, features), got {array.dtype} shaped {array.shape}")
    matrix = array.reshape(len(array), -1)
    if array.ndim == 3 or (array.ndim == 4 and array.shape[3] in (1, 3)):
        shape = array.shape[1:3] if array.shape[3:] == (1,) else array.shape[1:]
        full_scale = 255.0 if array.dtype == np.uint8 else 1.0
        return Source(store(matrix), labels, image_shape=shape, full_scale=full_scale, stamp=file_stamp)

    names = [str(column) for column in range(matrix.shape[1])]
    head = np.array(matrix[: max(32, (1 << 22) // len(names))]).T
    choice = wanted.choose(names, lambda column: head[column])
    if choice.label is not None:
        labels = np.array(matrix[:, choice.label])
    notes = describe(names, choice)[1:] if labels is None or choice.left_out else ()
    if len(choice.features) == len(names):
        return Source(store(matrix), labels, notes=notes, stamp=file_stamp)
    features = collect(matrix[span, choice.features] for span in spans(*matrix.shape))
    return Source(features, labels, notes=notes)  # a copy, which no change to the file can reach


def _pick_arrays(archive: np.lib.npyio.NpzFile, wanted: Wanted) -> tuple[np.ndarray, np.ndarray | None]:
    """The archive's one matrix, and its labels if it has any."""
    asked = (wanted.label,) if wanted.label else (*LABEL_NAMES, "labels", "y")
    label = next((name for name in archive.files if name in asked or name.lower() in asked), None)
    arrays = {name: archive[name] for name in archive.files if name != label}
    matrices = [name for name, array in arrays.items() if array.ndim > 1]
    if len(matrices) != 1:
        raise LaeError(f"expected one matrix, and perhaps its labels, but the arrays are {abridged(archive.files)}")
    array = arrays[matrices[0]]
    labels = archive[label] if label else None
    if labels is not None and labels.size != len(array):
        raise LaeError(f"{label!r} has shape {labels.shape}, and there are {len(array):,} rows")
    return array, None if labels is None else labels.ravel()
