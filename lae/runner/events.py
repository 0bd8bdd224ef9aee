"""What a runner tells its user."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from lae.checkpoint import Progress
from lae.diagnosis.verdicts import Verdict
from lae.runner.packing import Member, Pack
from lae.runner.plan import Run
from lae.tracking import names


@dataclass(frozen=True)
class Note:
    """A sentence for the person who waits, such as how the data was read."""

    text: str


@dataclass(frozen=True)
class Opened:
    """The store is open. From now on the runner writes to it, always between two events."""


@dataclass(frozen=True)
class Queued:
    """What one `submit` came to."""

    done: list[Run]  # in the store already
    pending: list[Member]  # the others, and where they stand
    packs: list[Pack]  # of those that have training left


@dataclass(frozen=True)
class Advanced:
    """A run has trained for some epochs more. They are checkpointed, and in the store."""

    run: Run
    progress: Progress


@dataclass(frozen=True)
class Ended:
    """A run's outcome."""

    run: Run
    run_id: str  # empty if it was stopped before it reached the store
    status: Literal["finished", "diverged", "failed", "stopped", "pruned"]
    error: str
    metrics: Mapping[str, float]  # the last value of each, if it finished
    verdict: Verdict | None = None  # if it finished
    reused: bool = False  # whether it ended in an earlier sweep

    @property
    def is_a_failure(self) -> bool:
        """For a search's trial, diverging is a result."""
        return self.status == "failed" or (self.status == "diverged" and names.TRIAL not in self.run.planned.tags)


@dataclass(frozen=True)
class Waiting:
    """Nothing has happened for a moment. It gives the caller a turn, to look for an interrupt, say."""


Event = Note | Opened | Queued | Advanced | Ended | Waiting
