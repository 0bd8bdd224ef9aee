"""The seam between a sweep and whatever computes, and the two kinds of worker on this machine."""

import contextlib
import functools
import os
import pickle
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Protocol, Self

lazy import torch
lazy from threadpoolctl import threadpool_limits

from lae import usercode
from lae.checkpoint import Progress
from lae.config.spec import RunSpec
from lae.data.recipe import Recipe
from lae.errors import LaeError, cause
from lae.runner import processes
from lae.runner.identity import RESULTS_VERSION
lazy from lae.engine.loop import advance


@dataclass(frozen=True)
class Slice:
    """Runs to train for some seconds, with the code that their identities name."""

    results_version: int
    modules: usercode.Modules
    pickled_runs: bytes  # opened only once `modules` are in place, because a user's schedule needs them
    seconds: float
    until: float  # the epoch to stop at

    @classmethod
    def of(cls, runs: Sequence[tuple[RunSpec, Progress]], seconds: float, until: float) -> Self:
        modules = {name: module for spec, _ in runs for name, module in spec.modules.items()}
        return cls(RESULTS_VERSION, modules, pickle.dumps(runs), seconds, until)


class WorkerLostError(Exception):
    """The work can be handed in again."""


class Worker(Protocol):
    """Whatever computes."""

    def advance(self, recipe: Recipe, work: Slice) -> list[Progress]:
        """Train one slice, and return where each of its runs then stands."""

    def stop(self) -> None:
        """End at once, even amid a slice."""


@functools.cache
def _use_threads(threads: int) -> None:
    threadpool_limits(1, "blas")  # NumPy's threads would fight PyTorch's
    torch.set_num_threads(threads)


_one_at_a_time = threading.Lock()  # the engine seeds the global generators
_dataset = functools.lru_cache(maxsize=1)(Recipe.dataset)


def advance_here(recipe: Recipe, work: Slice, threads: int = 1) -> list[Progress]:
    """Train one slice in this process."""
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
        return advance(data, runs, work.seconds, work.until)


class InlineWorker:
    """For a job under a stock Hydra launcher, which has a process of its own already."""

    advance = staticmethod(advance_here)

    def stop(self) -> None:
        pass


class ProcessWorker:
    """A process on this machine. It is started when it first gets work, and again if it dies."""

    def __init__(self, threads: int, card: int | None) -> None:
        """`card` is the GPU that device=cuda means to it."""
        self._threads = threads
        self._card = card
        self._stopped = False
        self._channel: processes.Channel | None = None
        self._recipe: Recipe | None = None  # what the process holds

    def advance(self, recipe: Recipe, work: Slice) -> list[Progress]:
        channel = self._channel or self._start()
        try:
            if self._stopped:  # perhaps while it was starting
                raise EOFError
            _send(channel, (None if recipe is self._recipe else recipe, work))
            self._recipe = recipe
            answer = pickle.load(channel.answers)
        except (EOFError, OSError, pickle.UnpicklingError) as error:
            self._end()
            with contextlib.suppress(OSError):  # it would try to send what is left in its buffer
                channel.questions.close()
            raise WorkerLostError("its worker process died, perhaps for lack of memory") from error
        if isinstance(answer, LaeError):
            raise answer
        return answer

    def _start(self) -> processes.Channel:
        try:
            channel = self._channel = processes.start_worker()
            # Sent each time, because the fork server has them as they were when it started.
            _send(channel, (self._threads, self._card, Path.cwd(), sys.path, dict(os.environ)))
        except OSError as error:
            self._end()
            raise WorkerLostError(f"its worker process could not start ({cause(error)})") from error
        return channel

    def _end(self) -> None:
        channel = self._channel
        self._channel = self._recipe = None
        if channel:
            channel.end()

    def stop(self) -> None:
        self._stopped = True
        self._end()


def _send(channel: processes.Channel, message: object) -> None:
    pickle.dump(message, channel.questions, pickle.HIGHEST_PROTOCOL)
    channel.questions.flush()
