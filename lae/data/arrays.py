"""An array whose first axis counts the rows: from memory, or from an .npy, .npz or .mat file."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
lazy import scipy.io
lazy import scipy.sparse

from lae.data.columns import CLASS_NAMES, LABEL_NAMES, Kind, Roles, Wanted, assign
from lae.data.questions import Question, choose_part
from lae.data.settle import Scan, settle
from lae.data.source import IN_MEMORY_BYTES, Mapped, Source, collect, spans
from lae.disk import stamp
from lae.errors import LaeError, cause
from lae.memory import require_memory
from lae.text import abridged

Store = Callable[[np.ndarray], np.ndarray | Mapped]  # it makes a source's storage from a matrix


def take_array(rows: Any, wanted: Wanted) -> Source:
    """Copy an array, or anything that NumPy makes one of."""
    if np.ma.is_masked(rows):
        raise LaeError("some values are masked: fill in or remove them")
    try:
        array = np.asarray(rows)
    except (TypeError, ValueError, RuntimeError) as error:
        raise LaeError(f"expected an array or a DataFrame of numbers: {cause(error)}") from error
    return _from_array(array, wanted, _copy)


def _copy(matrix: np.ndarray) -> np.ndarray | Mapped:
    if matrix.nbytes <= IN_MEMORY_BYTES:
        return matrix.copy(order="A")  # the layout that np.save keeps
    return collect(matrix[span] for span in spans(*matrix.shape))


def read_numpy(path: Path, name: str | None, wanted: Wanted) -> Source:
    """Read an .npy file, or the array `name` of an .npz file. A large .npy file stays on disk."""
    stamp_before = stamp(path)
    array = np.load(path, mmap_mode="r")
    if isinstance(array, np.lib.npyio.NpzFile):
        arrays = {}
        with array as archive:
            for member in archive.files:
                with contextlib.suppress(ValueError):  # it holds a pickle, which is never loaded
                    arrays[member] = archive[member]
        return _from_archive(arrays, name, wanted)
    if array.nbytes <= IN_MEMORY_BYTES:  # from here on, the user may save other data over it
        array = np.load(path)

    def map_if_on_disk(matrix: np.ndarray) -> np.ndarray | Mapped:
        if not (isinstance(array, np.memmap) and np.shares_memory(array[:1], matrix[:1])):
            return matrix
        return Mapped(path.resolve(), array.dtype, matrix.shape, array.offset, "F" if matrix.flags.fnc else "C")

    source = _from_array(array, wanted, map_if_on_disk)
    is_in_place = isinstance(source.storage, Mapped) and source.storage.path == path.resolve()
    return replace(source, stamp=stamp_before) if is_in_place else source


def read_matlab(path: Path, name: str | None, wanted: Wanted) -> Source:
    """Read the array `name` of a .mat file. A field of a struct is named struct.field."""
    try:
        variables = scipy.io.loadmat(path, simplify_cells=True)
    except NotImplementedError as error:
        raise LaeError("it is in MATLAB's format 7.3: save it with save(..., '-v7')") from error
    except (scipy.io.matlab.MatReadError, IndexError, TypeError) as error:
        raise LaeError(f"it cannot be read as a .mat file: {cause(error)}") from error
    arrays = {}
    pending = [(key, value) for key, value in variables.items() if not key.startswith("__")]
    for key, value in pending:
        if isinstance(value, dict):
            pending += [(f"{key}.{field}", inner) for field, inner in value.items()]
        elif scipy.sparse.issparse(value):
            require_memory(8 * math.prod(value.shape), f"the sparse matrix {key}, made dense,", "save fewer rows")
            arrays[key] = value.toarray()
        elif isinstance(value, np.ndarray):
            is_text = value.dtype == object and all(isinstance(cell, str) for cell in value.flat)
            arrays[key] = value.astype(str) if is_text else value
    return _from_archive(arrays, name, wanted)


def _from_archive(arrays: dict[str, np.ndarray], name: str | None, wanted: Wanted) -> Source:
    """One of several arrays as the rows, and perhaps another as their labels."""
    label_names = (wanted.label,) if wanted.label else (*LABEL_NAMES, *CLASS_NAMES)
    labelling = [key for key in arrays if key != name and (key in label_names or key.lower() in label_names)]
    numeric = {key: array.shape for key, array in arrays.items() if array.ndim > 1 and array.dtype.kind in "biuf"}
    shapes = {key: shape for key, shape in numeric.items() if key not in labelling} or numeric
    if not shapes:
        raise LaeError(f"expected a matrix of real numbers, but the arrays are: {abridged(list(arrays)) or 'none'}")
    name, questions = choose_part("array", shapes, name, wanted.run.array if wanted.run else None)
    array = arrays[name]
    rows = array.shape[-1] if wanted.transpose else len(array)
    if not wanted.label:  # as y_train goes with x_train
        labelling += [key for key in arrays if name[0] in "xX" and key.lower() == f"y{name[1:].lower()}"]
    fitting = [key for key in labelling if key != name and arrays[key].size == rows]
    if labelling and not fitting and (wanted.label or arrays[labelling[0]].ndim == 1):
        key = labelling[0]
        turned = " If the features are in rows, add dataset.transpose=true." if arrays[key].size in array.shape else ""
        raise LaeError(f"{key!r} has shape {arrays[key].shape}, and there are {rows:,} rows.{turned}")
    labels = arrays[fitting[0]].ravel() if fitting else None
    source = _from_array(array, replace(wanted, label=None) if fitting else wanted, lambda m: m, labels, questions)
    return replace(source, notes=(f"Array: {name}. Labels: {fitting[0] if fitting else 'no array'}.", *source.notes))


def _from_array(
    array: np.ndarray,
    wanted: Wanted,
    store: Store,
    labels: np.ndarray | None = None,
    questions: Sequence[Question] = (),
) -> Source:
    """Understand an array as images, or as columns to choose from."""
    if array.dtype.kind not in "biuf" or array.ndim < 2 or not array.size:
        raise LaeError(f"expected real numbers shaped (rows, features), got {array.dtype} shaped {array.shape}")
    if wanted.transpose:
        array = np.moveaxis(array, -1, 0)
    matrix = array.reshape(len(array), -1)
    names = [str(column) for column in range(matrix.shape[1])]
    is_images = array.ndim == 3 or (array.ndim == 4 and array.shape[3] in (1, 3))
    if is_images:
        roles = Roles(names, False, None, {}, settled=set(range(len(names))))
        columns = roles.features
    else:
        kinds: list[Kind] = ["numbers"] * len(names)
        roles, columns = assign(names, False, wanted, kinds, lambda column: matrix[:, column])
    if roles.label is not None:
        labels = np.array(matrix[:, roles.label])
    roles.has_other_labels = labels is not None

    if len(columns) == len(names):
        storage = store(matrix)
    else:
        storage = collect(matrix[span, columns] for span in spans(*matrix.shape))
    blank = np.zeros(len(matrix), bool)
    source = settle(Scan(storage, columns, roles, blank, labels, questions=list(questions)), wanted)
    source = replace(source, reading=replace(source.reading, row_shape=array.shape[1:] if array.ndim > 2 else ()))
    if is_images:
        shape = array.shape[1:3] if array.shape[3:] == (1,) else array.shape[1:]
        return replace(source, image_shape=shape, full_scale=255.0 if array.dtype == np.uint8 else 1.0)
    if labels is None or roles.left_out:
        return replace(source, notes=(*source.notes, roles.describe()[1]))
    return source
