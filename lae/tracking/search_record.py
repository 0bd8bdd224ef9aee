"""What a search has decided, stored with its sweep. The trials' runs do not say which of them won."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Literal

from lae.tracking import names

if TYPE_CHECKING:
    from lae.tracking.store import Store, StoredRun

State = Literal["finished", "pruned", "diverged", "failed", "refused", "repeated"]


@dataclass
class Trial:
    """One point that was tried."""

    number: int
    settings: dict[str, str]  # those that are searched, as typed
    state: State = "refused"
    value: float | None = None  # of the metric, where it stopped
    epochs: int = 0
    run_id: str = ""
    error: str = ""


@dataclass
class SearchRecord:
    """The search for one k on one dataset."""

    name: str  # such as k=8, or empty if it is the sweep's only search
    metric: str
    scales: dict[str, Literal["linear", "log", "choice"]]  # of each setting that is searched
    trials: list[Trial] = field(default_factory=list)
    winner: int | None = None  # its number, so far
    command: str = ""  # that trains it
    final: str = ""  # the hash of the configuration that it trains on fresh seeds, once the trials are over
    baseline: str = ""  # and that of the default settings


def write_searches(store: Store, sweep: StoredRun, searches: Sequence[SearchRecord]) -> None:
    store.write(sweep, {names.SEARCH: json.dumps(list(map(asdict, searches))).encode()})


def read_searches(store: Store, sweep: StoredRun) -> list[SearchRecord]:
    """There are none if the sweep is a grid."""
    if names.SEARCH not in store.sizes(sweep):
        return []
    entries = json.loads(store.read(sweep, names.SEARCH))
    return [SearchRecord(**entry | {"trials": [Trial(**trial) for trial in entry["trials"]]}) for entry in entries]
