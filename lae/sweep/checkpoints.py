"""Checkpoints on the launching machine's disk, named by identity."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

from lae.errors import LaeError
from lae.files import write_then_rename
from lae.progress import Progress
from lae.sweep.plan import Run


@dataclass(frozen=True)
class Checkpoints:
    folder: Path

    def _path(self, run: Run) -> Path:
        return self.folder / f"{run.planned.identity}.npz"

    def load(self, run: Run) -> Progress:
        try:
            return Progress.from_bytes(self._path(run).read_bytes())
        except (OSError, EOFError, ValueError, zipfile.BadZipFile):  # none, or one torn by a power cut
            return Progress()

    def save(self, run: Run, progress: Progress) -> None:
        try:
            write_then_rename(self._path(run), progress.to_bytes())
        except OSError as error:
            raise LaeError(f"a checkpoint cannot be written to {self.folder}: {error.strerror}") from error

    def discard(self, run: Run) -> None:
        self._path(run).unlink(missing_ok=True)
