"""Checkpoints on the launching machine's disk, named by identity, and the mark of an unfinished rerun."""

import uuid
from collections.abc import Sequence
from pathlib import Path

from lae.checkpoint import Progress
from lae.disk import write_durably
from lae.errors import LaeError
from lae.runner.identity import digest
from lae.runner.plan import Run


class Checkpoints:
    """Those of one launch. A rerun has its own, so that it never goes on from an earlier sweep's."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.rerun = ""  # an id that the launches of one rerun share, until one of them gets to the end

    def join_rerun(self, runs: Sequence[Run], write: bool) -> bool:
        """Begin a rerun of these runs. Returns whether it goes on with one that was interrupted."""
        self._mark = self.folder / f"rerun-{digest(sorted(run.planned.identity for run in runs))}"
        if self._mark.exists():
            self.rerun = self._mark.read_text()
            return True
        self.rerun = uuid.uuid4().hex
        if write:
            self._write(self._mark, self.rerun.encode())
        return False

    def end_rerun(self) -> None:
        """Every run has its outcome, so the next `rerun=true` starts anew."""
        if self.rerun:
            self._mark.unlink(missing_ok=True)
            for path in self.folder.glob(f"*{self.rerun}.npz"):
                path.unlink(missing_ok=True)

    def _path(self, run: Run) -> Path:
        return self.folder / f"{run.planned.identity}{self.rerun}.npz"

    def load(self, run: Run) -> Progress | None:
        """Where the run stands, or None if its checkpoint cannot be read."""
        try:
            return Progress.from_bytes(self._path(run).read_bytes())
        except FileNotFoundError, NotADirectoryError:
            return Progress()
        except Exception:  # damaged bytes can make the readers raise almost anything
            return None

    def set_aside(self, run: Run) -> Path:
        """Move an unreadable checkpoint out of the way, and return where it now is."""
        path = self._path(run)
        return path.replace(path.with_suffix(f".unreadable-{uuid.uuid4().hex[:8]}"))

    def save(self, run: Run, progress: Progress) -> None:
        """Replace the run's checkpoint. On return it is on the disk."""
        self._write(self._path(run), progress.to_bytes())

    def _write(self, path: Path, content: bytes) -> None:
        try:
            write_durably(self.folder, {path.name: content})
        except OSError as error:
            raise LaeError(f"a checkpoint cannot be written to {self.folder}: {error.strerror}") from error

    def discard(self, run: Run) -> None:
        """Remove the checkpoint of a run that is whole in the store."""
        self._path(run).unlink(missing_ok=True)
