"""A run's checkpoint: all that the engine hands back about it, and the form in which that is stored."""

import io
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self, get_args

import numpy as np

Status = Literal["unfinished", "finished", "diverged", "failed", "pruned"]
Arrays = dict[str, np.ndarray]
MODEL, DIAGNOSTICS, PICTURE = "model.npz", "diagnostics.npz", "reconstructions.png"  # a finished run's files
HISTORY = "history.npz"  # which any run that has ended has too
STATE = "state.pt"  # of a finished run that could go on


def model_at(epoch: int | str) -> str:
    """The name of the file that `save_epochs` keeps of an epoch."""
    return f"model-epoch{epoch}.npz"


def to_npz(arrays: Mapping[str, Any]) -> bytes:
    """The content of an .npz file with no pickle in it."""
    buffer = io.BytesIO()
    np.savez(buffer, allow_pickle=False, **arrays)
    return buffer.getvalue()


def from_npz(content: bytes) -> Arrays:
    """All the arrays of an .npz file."""
    with np.load(io.BytesIO(content)) as archive:
        return dict(archive)


def section(arrays: Arrays, prefix: str) -> Arrays:
    """The arrays whose names begin with `prefix`, under the rest of their names."""
    return {name.removeprefix(prefix): array for name, array in arrays.items() if name.startswith(prefix)}


@dataclass(frozen=True)
class Progress:
    """Where a run stands. The default is that of one that has not begun."""

    status: Status = "unfinished"
    error: str = ""
    history: Arrays = field(default_factory=dict)  # a row for each epoch from 0, with NaN where there is no value
    state: bytes = b""  # weights and optimizer, which only the engine reads
    metrics: dict[str, float] = field(default_factory=dict)  # measured once, at the end
    files: dict[str, bytes] = field(default_factory=dict)
    params: dict[str, str] = field(default_factory=dict)  # those that follow from the data

    @property
    def epoch(self) -> int:
        """The last epoch measured, or −1 before the start."""
        return len(self.history.get("lr", ())) - 1

    def curves(self) -> Arrays:
        """The part of the history that has one number for each epoch."""
        return {name: values for name, values in self.history.items() if values.ndim == 1}

    def results(self) -> dict[str, float]:
        """The last value of each metric, if the run has finished."""
        if self.status != "finished":
            return {}
        measured = {name: values[~np.isnan(values)] for name, values in self.curves().items()}
        return {name: float(values[-1]) for name, values in measured.items() if len(values)} | self.metrics

    def arrays(self, file: str) -> Arrays:
        """The content of one of a finished run's .npz files."""
        return self.history if file == HISTORY else from_npz(self.files[file])

    def to_bytes(self) -> bytes:
        blobs = {"state": self.state} | {f"files/{name}": content for name, content in self.files.items()}
        header = {"status": self.status, "error": self.error, "metrics": self.metrics, "params": self.params}
        return to_npz(
            {"header": json.dumps(header)}
            | {f"history/{name}": values for name, values in self.history.items()}
            | {name: np.frombuffer(content, np.uint8) for name, content in blobs.items()}
        )

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        arrays = from_npz(content)
        progress = cls(
            **json.loads(str(arrays["header"])),
            history=section(arrays, "history/"),
            state=arrays["state"].tobytes(),
            files={name: array.tobytes() for name, array in section(arrays, "files/").items()},
        )
        if progress.status not in get_args(Status) or (progress.status == "finished" and MODEL not in progress.files):
            raise ValueError("this is no whole checkpoint")
        return progress
