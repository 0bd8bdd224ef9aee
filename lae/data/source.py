"""Rows as they were read, in memory or mapped from a file."""

import itertools
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import DTypeLike

from lae.disk import scratch_folder, stamp
from lae.errors import LaeError

IN_MEMORY_BYTES = 400_000_000  # larger arrays are streamed from a file

DecimalMark = Literal["point", "comma"]
Missing = Literal["refuse", "drop", "median"]


def spans(count: int, width: int, values: int = 1 << 20) -> Iterator[slice]:
    """Cut `count` rows of `width` values into slices of about `values` values."""
    step = max(1, values // width)
    return (slice(start, min(count, start + step)) for start in range(0, count, step))


class Mapped:
    """A matrix in a file. It travels to workers as its path."""

    def __init__(self, path: Path, dtype: np.dtype, shape: tuple[int, ...], offset: int = 0, order: Any = "C") -> None:
        self.path = path
        self._arguments = (path, dtype, shape, offset, order)

    @cached_property
    def array(self) -> np.ndarray:
        path, dtype, shape, offset, order = self._arguments
        return np.asarray(np.memmap(path, dtype, "r", offset, shape, order))

    def __reduce__(self) -> tuple[Any, ...]:
        return Mapped, self._arguments


def collect(chunks: Iterable[np.ndarray], widest: DTypeLike | None = None) -> np.ndarray | Mapped:
    """Stack chunks of rows, in a temporary file once they outgrow memory. Some may be narrower than the `widest`."""
    chunks = iter(chunks)
    first = next(chunks)
    features = first.shape[1]
    widest = np.dtype(widest or first.dtype)
    # Only the part that is written to takes up memory.
    stacked = np.empty((IN_MEMORY_BYTES // (widest.itemsize * max(1, features)), features), first.dtype)
    rows = 0
    for chunk in itertools.chain([first], chunks):
        if rows + len(chunk) > len(stacked):
            held = [stacked[:rows], chunk]
            del stacked
            return _spill(held, chunks, widest)
        if chunk.itemsize > stacked.itemsize:
            narrow, stacked = stacked[:rows], np.empty_like(stacked, widest)
            stacked[:rows] = narrow
        stacked[rows : rows + len(chunk)] = chunk
        rows += len(chunk)
    stacked.resize((rows, features), refcheck=False)
    return stacked


def _spill(held: list[np.ndarray], rest: Iterator[np.ndarray], dtype: np.dtype) -> Mapped:
    """Write the chunks to a file that lasts as long as the result. `held` is emptied, to free its memory."""
    with ExitStack() as cleanup:
        path = cleanup.enter_context(scratch_folder()) / "rows"
        with path.open("wb") as file:
            rows = 0
            for part in (held, rest):
                for chunk in part:
                    file.write(np.ascontiguousarray(chunk, dtype).data)
                    rows += len(chunk)
                held.clear()
        mapped = Mapped(path, dtype, (rows, chunk.shape[1]))
        weakref.finalize(mapped, cleanup.pop_all().close)
    return mapped


@dataclass(frozen=True)
class Reading:
    """What was settled in reading a file. It is stored with the model, so that new rows are read alike."""

    header: bool | None = None  # None if it was no table
    decimal: DecimalMark | None = None  # None if nothing showed it
    label: str | None = None  # its column's name
    columns: int = 0  # how many it had, features or not
    unused: tuple[int, ...] = ()  # the positions of those that were no features
    row_shape: tuple[int, ...] = ()  # of an array with more than two axes


@dataclass(frozen=True, eq=False)
class Source:
    """All the rows of a dataset, before any split or preprocessing, with what is known about them."""

    storage: np.ndarray | Mapped  # (n, d), of any real dtype
    labels: np.ndarray | None = None
    names: tuple[str, ...] = ()  # of the features, where the source names them
    image_shape: tuple[int, ...] = ()  # (height, width) or (height, width, 3)
    full_scale: float = 1.0  # the value that counts as 1, such as 255 for pixels
    official_train_rows: int = 0  # how many leading rows the makers meant for training
    notes: tuple[str, ...] = ()  # how the file was understood, for the user to check
    row_names: tuple[str, ...] = ()  # such as an id, or the file that the row came from
    row_names_title: str = "file"  # their column's name in an output
    empty_rows: tuple[int, ...] = ()  # for each row that was empty or was dropped, how many rows came before it
    empty_row_names: tuple[str, ...] = ()  # of those rows, if there are row names
    reading: Reading = field(default_factory=Reading)
    medians: np.ndarray | None = None  # (d,), of the training rows, if they stand in for missing cells
    stamp: str = ""  # of a user's file that is mapped, from before it was first read
    made_from: str = ""  # identifies made-up rows, whose last bits vary with the processor and the libraries

    @property
    def values(self) -> np.ndarray:
        return self.storage.array if isinstance(self.storage, Mapped) else self.storage

    def feature_name(self, column: int) -> str:
        return self.names[column] if self.names else str(column)

    def require_unchanged(self) -> None:
        """Refuse a mapped file that was saved over. Call it after using `values`, which shows the new content."""
        if self.stamp and isinstance(self.storage, Mapped) and stamp(self.storage.path) != self.stamp:
            raise LaeError(f"{self.storage.path} changed while it was in use, and nothing computed since is kept")

    def require_finite(self) -> None:
        """Refuse NaN and infinite values, naming the first one's row and column."""
        if self.values.dtype.kind != "f":
            return
        for span in spans(*self.values.shape):
            finite = np.isfinite(self.values[span])
            if not finite.all():
                row, column = np.argwhere(~finite)[0].tolist()
                raise LaeError(
                    f"row {span.start + row + 1}, column {self.feature_name(column)!r} holds "
                    f"{self.values[span][row, column]}: fill in or remove missing and infinite values"
                )


class Reader(Protocol):
    """An option of the `dataset` group."""

    def read(self) -> Source: ...

    def __hash__(self) -> int: ...
