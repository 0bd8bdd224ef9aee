"""Files that survive a crash whole or not at all, and temporary ones that do not outlive it."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

from platformdirs import user_cache_path
lazy from filelock import FileLock, Timeout


@contextlib.contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which replaces `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield draft
        sync_file(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_then_rename(path: Path, content: bytes) -> None:
    """Write a file so that nobody ever reads half of it."""
    with drafted(path) as draft:
        draft.write_bytes(content)


def write_durably(folder: Path, files: Mapping[str, bytes]) -> None:
    """Write files by their relative names. On return they are on the disk, and so are the folders that name them."""
    changed = set()
    for name, content in files.items():
        path = folder / name
        changed.add(path.parent)
        changed.update(parent.parent for parent in path.parents if not parent.exists())
        write_then_rename(path, content)
    for parent in changed:
        sync_folder(parent)


def sync_file(path: Path) -> None:
    """Wait until the file's content is on the disk."""
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def sync_folder(path: Path) -> None:
    """Wait until the names in the folder are on the disk."""
    with contextlib.suppress(OSError):  # Windows and some network disks cannot
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def stamp(path: Path) -> str:
    """Text that changes when the file is written to, replaced or removed."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return "missing"
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder for large temporary files. It is in the cache, because the temporary folder is often memory.

    Each is held by a lock that the system frees, so those of killed processes are known, and are removed here.
    """

    def remove(folder: Path) -> None:
        shutil.rmtree(folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            folder.with_suffix(".lock").unlink()

    cache = user_cache_path("lae", ensure_exists=True)
    for other in cache.glob("scratch-*/"):
        with contextlib.suppress(Timeout, OSError), FileLock(other.with_suffix(".lock"), blocking=False):
            remove(other)
    folder = cache / f"scratch-{uuid.uuid4().hex}"
    try:
        with FileLock(folder.with_suffix(".lock"), thread_local=False):
            folder.mkdir(mode=0o700)
            yield folder
    finally:
        remove(folder)
