"""What a sweep set out to run, stored with it so that a run that never began can be counted as missing."""

import contextlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from lae.tracking import names

if TYPE_CHECKING:
    from lae.tracking.store import Store, StoredRun


@dataclass(frozen=True)
class Planned:
    """A run as the store is to know it."""

    name: str
    params: dict[str, str]
    tags: dict[str, str]  # its identity, configuration, data and code

    @property
    def identity(self) -> str:
        return self.tags[names.IDENTITY]


def write_plan(store: Store, sweep: StoredRun, launch: str, runs: Sequence[Planned]) -> None:
    """Add a file of planned runs to the sweep, named for the `launch` that planned them."""
    store.write(sweep, {f"{names.PLANS}/{launch}.json": json.dumps([vars(run) for run in runs]).encode()})


def read_plan(store: Store, sweep: StoredRun) -> list[Planned]:
    """A damaged file is passed over. The runs that began say themselves what they are."""
    runs = []
    for name in sorted(store.sizes(sweep, names.PLANS)):
        with contextlib.suppress(ValueError):
            runs += [Planned(**entry) for entry in json.loads(store.read(sweep, f"{names.PLANS}/{name}"))]
    return runs
