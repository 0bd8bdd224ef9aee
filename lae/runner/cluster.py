"""Workers on a Dask cluster. They get the data and the runs' state over the wire, and touch no store or disk."""

import concurrent.futures
import logging
import threading
import time
from collections.abc import Callable
from typing import Any

from lae.checkpoint import Progress
from lae.data.recipe import Recipe
from lae.errors import LaeError, cause
from lae.runner.workers import Slice, WorkerLostError, advance_here

try:
    import distributed
except ImportError as error:
    raise LaeError("compute.scheduler needs Dask: install lae with its `dask` extra") from error


LOGGER = logging.getLogger("distributed")
SECONDS_BETWEEN_LOOKS = 1
DATASETS_KEPT = 8  # on the workers, beside those in use


class Cluster:
    """One object serves every lane of the dispatcher. The scheduler chooses the worker."""

    def __init__(self, address: str, say: Callable[[str], None]) -> None:
        self._log_level = LOGGER.level
        LOGGER.setLevel(logging.CRITICAL)  # it would log a traceback for each loss that is handled here
        self._address = address
        self._say = say
        self._is_empty = False
        self._scattered: dict[Recipe, Any] = {}
        self._lock = threading.Lock()
        try:
            self._client = distributed.Client(address, timeout=5, set_as_default=False)
        except (OSError, ValueError) as error:
            LOGGER.setLevel(self._log_level)
            raise LaeError(f"compute.scheduler={address}: no Dask scheduler answers ({cause(error)})") from error

    def size(self) -> int:
        """The number of workers. It tells the user whenever that has fallen to none."""
        count = len(self._client.nthreads())
        was_empty, self._is_empty = self._is_empty, count == 0
        if self._is_empty and not was_empty:
            self._say(f"The cluster at {self._address} has no workers. Waiting for one; Ctrl-C stops the sweep.")
        return count

    def advance(self, recipe: Recipe, work: Slice) -> list[Progress]:
        try:
            future = self._client.submit(_Task(work), self._scatter(recipe), pure=False)
            while not _has_ended(future):
                self.size()
            return future.result()
        except LaeError:
            raise
        except (distributed.KilledWorker, concurrent.futures.CancelledError, OSError) as error:
            if self._client.status == "running":
                raise WorkerLostError(f"its Dask worker was lost ({cause(error)})") from error
            raise LaeError(f"the Dask scheduler at {self._address} was lost") from error
        except Exception as error:
            raise LaeError(f"the Dask cluster at {self._address} failed: {cause(error)}") from error

    def _scatter(self, recipe: Recipe) -> Any:
        with self._lock:
            remote = self._scattered.pop(recipe, None)
            if remote is None or remote.status != "finished":
                while not self.size():
                    time.sleep(SECONDS_BETWEEN_LOOKS)
                [remote] = self._client.scatter([recipe.in_memory()], hash=False, broadcast=True)
            self._scattered[recipe] = remote
            if len(self._scattered) > DATASETS_KEPT:
                del self._scattered[next(iter(self._scattered))]  # the one used longest ago
            return remote

    def stop(self) -> None:
        self._client.close(timeout=2)
        LOGGER.setLevel(self._log_level)


class _Task:
    """Dask would take a dataclass apart, to look for tasks in it."""

    def __init__(self, work: Slice) -> None:
        self.work = work

    def __call__(self, recipe: Recipe) -> list[Progress]:
        return advance_here(recipe, self.work)


def _has_ended(future: Any) -> bool:
    try:
        future.exception(timeout=SECONDS_BETWEEN_LOOKS)
    except TimeoutError:
        return False
    return True
