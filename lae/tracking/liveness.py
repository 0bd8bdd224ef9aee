"""Telling a living launch from a dead one. Each holds a file lock, which the system frees however it ends."""

import uuid

from filelock import FileLock, Timeout

from lae.tracking.location import Location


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


def is_dead(location: Location, tag: str) -> bool:
    """Whether the launch with this owner's tag is known to have ended."""
    realm, _, token = tag.partition("-")
    if realm != location.realm or not token.isalnum():
        return False  # another machine's, whose lock cannot be seen from here
    try:
        with _lock(location, tag):
            (location.state / f"{tag}.lock").unlink(missing_ok=True)
    except Timeout:
        return False
    return True
