"""Workers on a Dask cluster. They get the data and the runs' state over the wire, and touch no store or disk."""

import concurrent.futures
import logging
import threading
from dataclasses import replace
from typing import Any

from lae.data.dataset import Dataset
from lae.errors import LaeError, cause
from lae.progress import Progress
from lae.sweep.identity import code_fingerprint
from lae.sweep.workers import Runs, WorkerLostError, advance_here

try:
    import distributed
except ImportError as error:
    raise LaeError("compute.scheduler needs Dask: install lae with its `dask` extra") from error


class Cluster:
    """One object serves every lane of the dispatcher. The scheduler chooses the worker."""

    def __init__(self, address: str) -> None:
        logging.getLogger("distributed").setLevel(logging.CRITICAL)
        self._address, self._scattered = address, dict[Dataset, Any]()
        self._lock = threading.Lock()
        try:
            self._client = distributed.Client(address, timeout=5, set_as_default=False)
        except (OSError, ValueError) as error:
            raise LaeError(f"compute.scheduler={address}: no Dask scheduler answers ({cause(error)})") from error

    def size(self) -> int:
        return len(self._client.nthreads())

    def advance(self, data: Dataset, runs: Runs, seconds: float) -> list[Progress]:
        code = code_fingerprint(runs[0][0])
        try:
            with self._lock:
                if data not in self._scattered or self._scattered[data].status != "finished":
                    self._client.wait_for_workers(1)
                    [self._scattered[data]] = self._client.scatter([_in_memory(data)], hash=False, broadcast=True)
                remote = self._scattered[data]
            # Dask would look inside a bare list for tasks.
            return self._client.submit(_Slice(runs, seconds, code), remote, pure=False).result()
        except LaeError:
            raise
        except (distributed.KilledWorker, concurrent.futures.CancelledError, OSError) as error:
            if self._client.status == "running":
                raise WorkerLostError(f"its Dask worker was lost ({cause(error)})") from error
            raise LaeError(f"the Dask scheduler at {self._address} was lost") from error
        except Exception as error:
            raise LaeError(f"the Dask cluster at {self._address} failed: {cause(error)}") from error

    def stop(self) -> None:
        self._client.close(timeout=2)


class _Slice:
    def __init__(self, runs: Runs, seconds: float, code: str) -> None:
        self.runs, self.seconds, self.code = runs, seconds, code

    def __call__(self, data: Dataset) -> list[Progress]:
        if code_fingerprint(self.runs[0][0]) != self.code:
            raise LaeError("a Dask worker has other code than this machine: install the same lae and models on both")
        return advance_here(data, self.runs, self.seconds)


def _in_memory(data: Dataset) -> Dataset:
    """A mapped file would travel as its path."""
    source = replace(data.train.source, storage=data.train.source.values)
    return replace(data, train=replace(data.train, source=source), test=replace(data.test, source=source))
