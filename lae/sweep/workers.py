"""The seam between a sweep and whatever computes, and the two kinds of worker on this machine."""

import contextlib
import functools
import multiprocessing
import os
import signal
import threading
from collections.abc import Sequence
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Protocol

from lae.config.spec import RunSpec
from lae.data.dataset import Dataset
from lae.progress import Progress

Runs = Sequence[tuple[RunSpec, Progress]]


class WorkerLostError(Exception):
    """The work can be handed in again."""


class Worker(Protocol):
    def advance(self, data: Dataset, runs: Runs, seconds: float) -> list[Progress]: ...

    def stop(self) -> None: ...


@functools.cache
def _use_threads(threads: int) -> None:
    import torch
    from threadpoolctl import threadpool_limits

    # NumPy's and SciPy's threads would fight PyTorch's. SciPy is loaded later, if at all, and reads the variable.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    threadpool_limits(1, "blas")
    torch.set_num_threads(threads)


_one_at_a_time = threading.Lock()  # the engine seeds PyTorch's global generator


def advance_here(data: Dataset, runs: Runs, seconds: float, threads: int = 1) -> list[Progress]:
    from lae.engine.loop import advance

    with _one_at_a_time:
        _use_threads(threads)
        return advance(data, runs, seconds)


class InlineWorker:
    """For a job under a stock Hydra launcher, which has a process of its own already."""

    advance = staticmethod(advance_here)

    def stop(self) -> None:
        pass


class ProcessWorker:
    def __init__(self, threads: int) -> None:
        self._threads, self._stopped = threads, False
        self._process: BaseProcess | None = None
        self._data: Dataset | None = None  # what the process holds

    def advance(self, data: Dataset, runs: Runs, seconds: float) -> list[Progress]:
        try:
            if self._process is None and not self._stopped:
                self._start()
            self._connection.send((None if data is self._data else data, runs, seconds))
            self._data = data
            return self._connection.recv()
        except (EOFError, OSError) as error:
            self._kill()
            raise WorkerLostError("its worker process died, perhaps for lack of memory") from error

    def _start(self) -> None:
        context = multiprocessing.get_context("forkserver")
        self._connection, theirs = context.Pipe()
        with theirs:
            process = context.Process(target=_serve, args=(theirs, self._threads), daemon=True)
            process.start()
        self._process = process

    def _kill(self) -> None:
        process, self._process, self._data = self._process, None, None
        if process:
            process.kill()

    def stop(self) -> None:
        self._stopped = True
        self._kill()


def _serve(connection: Connection, threads: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the launcher's to handle
    threading.Thread(target=_die_with_launcher, daemon=True).start()
    with contextlib.suppress(EOFError, OSError):
        data, runs, seconds = connection.recv()
        while True:
            connection.send(advance_here(data, runs, seconds, threads))
            other, runs, seconds = connection.recv()
            data = other or data


def _die_with_launcher() -> None:
    launcher = multiprocessing.parent_process()
    assert launcher
    launcher.join()
    os._exit(1)
