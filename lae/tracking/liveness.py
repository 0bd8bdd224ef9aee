"""Telling a living launch from a dead one. Each holds a file lock, which the system frees however it ends."""

import contextlib
import uuid

from filelock import FileLock, Timeout

from lae.tracking import names
from lae.tracking.location import Location
from lae.tracking.store import DeletedError, Store


class Owner:
    """This launch's lock. Its `tag` is on every run that the launch has open."""

    def __init__(self, location: Location) -> None:
        self.tag = f"{location.realm}-{uuid.uuid4().hex}"
        self._location = location
        self._lock = _lock(location, self.tag)
        self._lock.acquire()

    def release(self) -> None:
        self._lock.release()
        (self._location.state / f"{self.tag}.lock").unlink(missing_ok=True)


def _lock(location: Location, tag: str) -> FileLock:
    return FileLock(location.state / f"{tag}.lock", blocking=False)


def _is_dead(location: Location, tag: str) -> bool:
    realm, _, token = tag.partition("-")
    if realm != location.realm or not token.isalnum():
        return False  # another machine's, whose lock cannot be seen from here
    try:
        with _lock(location, tag):
            (location.state / f"{tag}.lock").unlink(missing_ok=True)
    except Timeout:
        return False
    return True


def mend(store: Store) -> None:
    """Mark as KILLED whatever a dead launch left RUNNING. Call it under the store's lock."""
    for kind in ("run", "sweep"):
        for run in store.search(kind, "attributes.status = 'RUNNING'"):
            # Read again: its launch may have finished it and ended since the search.
            if _is_dead(store.location, run.tags.get(names.OWNER, "")) and store.get(run.id).status == "RUNNING":
                with contextlib.suppress(DeletedError):
                    store.set_status(run, "KILLED")
