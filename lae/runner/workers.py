"""The seam between a sweep and whatever computes, and the two kinds of worker on this machine."""

import contextlib
import functools
import multiprocessing
import os
import pickle
import signal
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from typing import Any, Protocol, Self

from lae import usercode
from lae.checkpoint import Progress
from lae.config.spec import RunSpec
from lae.data.recipe import Recipe
from lae.errors import LaeError, cause
from lae.runner.identity import RESULTS_VERSION, users_modules


@dataclass(frozen=True)
class Slice:
    """Runs to train for some seconds, with the code that their identities name."""

    results_version: int
    modules: usercode.Modules
    pickled_runs: bytes  # opened only once `modules` are in place, because a user's schedule needs them
    seconds: float

    @classmethod
    def of(cls, runs: Sequence[tuple[RunSpec, Progress]], seconds: float) -> Self:
        modules = {name: module for spec, _ in runs for name, module in users_modules(spec).items()}
        return cls(RESULTS_VERSION, modules, pickle.dumps(runs), seconds)


class WorkerLostError(Exception):
    """The work can be handed in again."""


class Worker(Protocol):
    def advance(self, recipe: Recipe, work: Slice) -> list[Progress]: ...

    def stop(self) -> None: ...


@functools.cache
def _use_threads(threads: int) -> None:
    import torch
    from threadpoolctl import threadpool_limits

    # NumPy's and SciPy's threads would fight PyTorch's. SciPy is loaded later, if at all, and reads the variable.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    threadpool_limits(1, "blas")
    torch.set_num_threads(threads)


_one_at_a_time = threading.Lock()  # the engine seeds the global generators
_dataset = functools.lru_cache(maxsize=1)(Recipe.dataset)


def advance_here(recipe: Recipe, work: Slice, threads: int = 1) -> list[Progress]:
    from lae.engine.loop import advance

    if work.results_version != RESULTS_VERSION:
        raise LaeError("a worker has another version of lae than this launch: install the same one everywhere")
    with _one_at_a_time:
        _use_threads(threads)
        usercode.adopt(work.modules)
        runs = pickle.loads(work.pickled_runs)
        try:
            data = _dataset(recipe)
        except LaeError as error:
            return [replace(progress, status="failed", error=str(error)) for _, progress in runs]
        return advance(data, runs, work.seconds)


class InlineWorker:
    """For a job under a stock Hydra launcher, which has a process of its own already."""

    advance = staticmethod(advance_here)

    def stop(self) -> None:
        pass


class ProcessWorker:
    def __init__(self, start_method: str, threads: int) -> None:
        self._context: Any = multiprocessing.get_context(start_method)
        self._threads = threads
        self._stopped = False
        self._process: BaseProcess | None = None
        self._recipe: Recipe | None = None  # what the process holds

    def advance(self, recipe: Recipe, work: Slice) -> list[Progress]:
        try:
            if self._stopped:
                raise WorkerLostError("its worker was stopped")
            if self._process is None:
                self._start()
            self._connection.send((None if recipe is self._recipe else recipe, work))
            self._recipe = recipe
            answer = self._connection.recv()
        except (EOFError, OSError) as error:
            fate = "died, perhaps for lack of memory" if self._process else f"could not start ({cause(error)})"
            self._kill()
            raise WorkerLostError(f"its worker process {fate}") from error
        if isinstance(answer, LaeError):
            raise answer
        return answer

    def _start(self) -> None:
        self._connection, theirs = self._context.Pipe()
        with theirs:
            # The fork server's environment dates from before Hydra set its variables.
            process = self._context.Process(target=_serve, args=(theirs, self._threads, dict(os.environ)), daemon=True)
            process.start()
        self._process = process

    def _kill(self) -> None:
        process, self._process, self._recipe = self._process, None, None
        if process:
            process.kill()

    def stop(self) -> None:
        self._stopped = True
        self._kill()


def _serve(connection: Connection, threads: int, environment: dict[str, str]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the launcher's to handle
    os.environ.update(environment)
    threading.Thread(target=_die_with_launcher, daemon=True).start()
    with contextlib.suppress(EOFError, OSError):
        recipe, work = connection.recv()
        while True:
            try:
                connection.send(advance_here(recipe, work, threads))
            except LaeError as error:
                connection.send(error)
            other, work = connection.recv()
            recipe = other or recipe


def _die_with_launcher() -> None:
    launcher = multiprocessing.parent_process()
    assert launcher
    launcher.join()
    os._exit(1)
