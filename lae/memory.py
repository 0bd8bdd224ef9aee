"""How much memory this process may still take. A container or a cluster's job may allow less than the machine has."""

import re
from collections.abc import Iterator
from pathlib import Path

import psutil

from lae.errors import LaeError

MEMBERSHIP = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")
# For cgroups v2 and v1: the files of the limit and of the use, and the prefix of the totals in memory.stat.
FILES = {
    "": ("memory.max", "memory.current", ""),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
}


def available_memory() -> int:
    """In bytes."""
    return min([psutil.virtual_memory().available, *_room_in_cgroups()])


def require_memory(needed: float, what: str, remedy: str) -> None:
    """Refuse `what` unless `needed` bytes are free."""
    if needed > (available := available_memory()):
        raise LaeError(
            f"{what} needs {needed / 1e9:,.1f} GB of memory, and {available / 1e9:,.1f} GB is free: {remedy}"
        )


def _room_in_cgroups() -> Iterator[int]:
    """Under each limit on the process's own group or on one above it."""
    memberships = MEMBERSHIP.read_text() if MEMBERSHIP.exists() else ""
    for controller, path in re.findall(r"(?m)^\d+:(memory|):/(.*)$", memberships):
        limit, use, total = FILES[controller]
        for group in (Path(path), *Path(path).parents):
            folder = CGROUPS / controller / group
            try:
                room = int((folder / limit).read_text()) - int((folder / use).read_text())
                statistics = (folder / "memory.stat").read_text()
            except OSError, ValueError:  # it has no limit, or is not to be seen from inside the container
                continue
            cached_files = re.findall(rf"(?m)^{total}(?:in)?active_file (\d+)$", statistics)  # these give way
            yield max(room + sum(map(int, cached_files)), 0)
