"""The user's own data: which reader takes a file or a folder, and with which settings."""

import re
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

lazy import pandas as pd

from lae.data import arrays
from lae.data.columns import Trained, Wanted
from lae.data.questions import OpenQuestions
from lae.data.source import DecimalMark, Missing, Source
from lae.errors import LaeError, cause
from lae.text import counted
lazy from lae.data import scan, tables
lazy from lae.data.images import read_images

PARQUET_SUFFIXES = (".parquet", ".pq")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
ARCHIVE_SUFFIXES = (".npz", ".mat")


@dataclass(frozen=True)
class File:
    """The option `dataset=file`: where the rows are, and what the user says about them."""

    TARGET: ClassVar[str] = "lae.data.files.File"  # as stored configs name it

    path: str = field(metadata={"identity": False})
    label: str | None = None
    exclude: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    header: bool | None = None
    decimal: DecimalMark | None = None
    missing: Missing = "refuse"
    transpose: bool = False
    sheet: str | None = None
    array: str | None = None
    encoding: str = "utf-8"

    def read(self, run: Trained | None = None) -> Source:
        """Read the rows at `path`, for training or for a trained `run`.

        With `missing="median"` the missing cells are still NaN, because the medians depend on the split.
        """
        path = Path(self.path).expanduser()
        return _checked(str(path), lambda: self._read_path(path, self._wanted(run)))

    def take(self, rows: Any) -> Source:
        """Copy rows that are given in memory. `path` is then only their name in messages.

        An array gives what its .npy file would, and a DataFrame what its Parquet file would without the index.
        """
        return _checked(self.path, lambda: _take(rows, self._wanted(None)))

    def _wanted(self, run: Trained | None) -> Wanted:
        return Wanted(self.label, self.exclude, self.keep, self.header, self.decimal, self.missing, self.transpose, run)

    def _read_path(self, path: Path, wanted: Wanted) -> Source:
        suffix = path.suffix.lower()
        if not path.exists():
            raise LaeError("there is no such file or folder")
        if self.sheet is not None and suffix not in WORKBOOK_SUFFIXES:
            raise LaeError(f"only a workbook ({', '.join(WORKBOOK_SUFFIXES)}) has a sheet to choose")
        if self.array is not None and suffix not in ARCHIVE_SUFFIXES:
            raise LaeError(f"only an {' or '.join(ARCHIVE_SUFFIXES)} file has an array to choose")
        parts = _parquet_files(path) if path.is_dir() else []
        if path.is_dir() and not parts:
            return read_images(path)
        if suffix in (".npy", ".npz"):
            return arrays.read_numpy(path, self.array, wanted)
        if suffix == ".mat":
            return arrays.read_matlab(path, self.array, wanted)

        if parts:
            table = tables.open_parquet(parts, path, wanted)
        elif suffix in PARQUET_SUFFIXES:
            table = tables.open_parquet([path], None, wanted)
        elif suffix in WORKBOOK_SUFFIXES:
            table = tables.open_workbook(path, self.sheet, wanted)
        else:
            table = tables.open_text(path, self.encoding, wanted)
        return scan.read_table(table, wanted)


def _parquet_files(folder: Path) -> list[Path]:
    """In the order of their names, with part-2 before part-10. Hidden files and _metadata are no data."""
    files = [path for path in folder.rglob("*") if path.suffix.lower() in PARQUET_SUFFIXES and path.is_file()]
    shown = [path for path in files if not any(part[0] in "._" for part in path.relative_to(folder).parts)]
    return sorted(shown, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(20), path.as_posix()))


def _take(rows: Any, wanted: Wanted) -> Source:
    if not isinstance(rows, pd.DataFrame):
        return arrays.take_array(rows, wanted)
    return scan.read_table(tables.open_frame(rows, wanted), wanted)


def _checked(name: str, load: Callable[[], Source]) -> Source:
    """Call `load`, and put `name` into the first note and into any error."""
    try:
        source = load()
    except OpenQuestions as error:
        raise OpenQuestions(name, error.questions) from None
    except UnicodeError as error:
        raise LaeError(
            f"{name}: it is not UTF-8 text, or not in the encoding given. If it is a table of text, name its encoding, "
            "as in dataset.encoding=cp1252 or utf-16. The other formats are .xlsx, .parquet, .npy, .npz and .mat."
        ) from error
    except (LaeError, OSError, ValueError, EOFError, NotImplementedError, zipfile.BadZipFile, zlib.error) as error:
        raise LaeError(f"{name}: {cause(error)}") from error
    rows, features = source.values.shape
    return replace(
        source, notes=(f"Read {name}: {counted(rows, 'row')} of {counted(features, 'feature')}.", *source.notes)
    )
