"""Finding a sweep by its id or its name, or as the latest."""

from collections.abc import Sequence

from lae.errors import LaeError
from lae.tracking.people import mine, user_name
from lae.tracking.store import Store, StoredRun

SHORTEST_ID = 6  # characters from the start of a sweep's id that may stand for all of it


def all_sweeps(store: Store) -> list[StoredRun]:
    """Return all the store's sweeps, oldest first, and refuse a store that has none."""
    sweeps = store.search("sweep")
    if not sweeps:
        raise LaeError(f"the store at {store.location} holds no sweep: run one with `python -m lae.train`")
    return sweeps


def choose(store: Store, keys: Sequence[str]) -> list[StoredRun]:
    """Return the sweeps that the keys name, each once, or the user's latest if there are no keys."""
    sweeps = all_sweeps(store)
    if not keys:
        return [_latest(store, sweeps)]
    named = [_find(sweeps, key) for key in keys]
    return list({sweep.id: sweep for sweep in named}.values())


def _latest(store: Store, sweeps: Sequence[StoredRun]) -> StoredRun:
    """Return the user's latest sweep. In a database file that has none of theirs, anybody's will do."""
    if yours := mine(sweeps):
        return yours[-1]
    if store.location.database:  # a file that somebody handed over
        return sweeps[-1]
    raise LaeError(
        f"the store at {store.location} holds no sweep of {user_name()}'s. "
        "Name another person's with --sweep: `python -m multirun_analysis list` shows them all"
    )


def _find(sweeps: Sequence[StoredRun], key: str) -> StoredRun:
    """Return the sweep with this name or id, or the only one whose id starts so."""
    named = [sweep for sweep in sweeps if key in (sweep.id, sweep.name)]
    if named:
        return (mine(named) or named)[-1]
    by_prefix = [sweep for sweep in sweeps if sweep.id.startswith(key)]
    if len(by_prefix) == 1 and len(key) >= SHORTEST_ID:
        return by_prefix[0]
    raise LaeError(f"no sweep has the id or name {key!r}: `python -m multirun_analysis list` shows them all")
