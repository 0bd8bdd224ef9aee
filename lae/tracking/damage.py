"""Whether a finished run's files are all there and whole."""

import io
import json
import zipfile
import zlib
from dataclasses import replace

from lae.tracking import names
from lae.tracking.store import Store, StoredRun


def inspected(store: Store, run: StoredRun, thorough: bool = True) -> StoredRun:
    """The run, with its `damage` filled in. Unless `thorough`, only the files' sizes are looked at."""
    if run.outcome != "finished":
        return run
    sizes = store.sizes(run)
    written = json.loads(run.tags.get(names.SIZES, "{}"))  # 0.1.0 recorded none
    # Fetching every file from a server would take longer than many a run.
    read = thorough and (store.has_on_disk(run) or not written)
    for name in names.RUN_FILES:
        if name not in sizes:
            return replace(run, damage=f"its {name} is missing")
        size = sizes[name]
        wrong_size = size == 0 or (size is not None and size != written.get(name, size))
        if wrong_size or (read and name.endswith(".npz") and not _is_whole(store.read(run, name))):
            return replace(run, damage=f"its {name} is cut short or damaged")
    return run


def _is_whole(archive: bytes) -> bool:
    try:
        return zipfile.ZipFile(io.BytesIO(archive)).testzip() is None
    except zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError:
        return False
