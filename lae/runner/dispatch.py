"""Feeds packs to workers, a slice at a time. Each worker has a thread here, so none waits while the store is busy."""

import queue
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from lae.checkpoint import Progress
from lae.runner.checkpoint_folder import Checkpoints
from lae.runner.packing import Pack, groups
from lae.runner.plan import Run
from lae.runner.workers import Slice, Worker, WorkerLostError

ATTEMPTS = 3
STATE_BYTES_PER_SECOND = 10_000_000  # a larger state gets a longer slice, so that saving it stays a small share


class Dispatcher:
    def __init__(self, packs: list[Pack], workers: Sequence[Worker], checkpoints: Checkpoints, seconds: float) -> None:
        self._waiting, self._workers = deque(packs), workers
        self._checkpoints, self._seconds = checkpoints, seconds
        self._events: queue.Queue[tuple[Run, Progress] | Exception] = queue.Queue(maxsize=64)
        self._stopped = False
        for worker in workers:
            threading.Thread(target=self._feed, args=(worker,), daemon=True).start()

    def poll(self, timeout: float) -> tuple[Run, Progress] | None:
        """The next news of a run, which is checkpointed already."""
        try:
            event = self._events.get(timeout=timeout)
        except queue.Empty:
            return None
        if isinstance(event, Exception):
            raise event
        return event

    def stop(self) -> None:
        self._stopped = True
        for worker in self._workers:
            worker.stop()

    def _feed(self, worker: Worker) -> None:
        try:
            while pack := self._next():
                self._step(worker, pack)
        except Exception as error:
            self._events.put(error)

    def _next(self) -> Pack | None:
        try:
            return None if self._stopped else self._waiting.popleft()
        except IndexError:
            return None

    def _step(self, worker: Worker, pack: Pack) -> None:
        advanced = list(zip((run for run, _ in pack), self._advance(worker, pack), strict=True))
        for run, progress in advanced:
            if progress.status != "failed":
                self._checkpoints.save(run, progress)
            self._events.put((run, replace(progress, state=b"")))
        for rest in groups(member for member in advanced if member[1].status == "unfinished"):
            # The last few packs take turns, so that the workers end together.
            if len(self._waiting) < len(self._workers):
                self._waiting.append(rest)
            else:
                self._waiting.appendleft(rest)

    def _advance(self, worker: Worker, pack: Pack) -> list[Progress]:
        seconds = self._seconds * max(1, sum(len(progress.state) for _, progress in pack) / STATE_BYTES_PER_SECOND)
        lead, _ = pack[0]
        work = Slice.of([(run.spec, progress) for run, progress in pack], seconds)
        for _ in range(ATTEMPTS):
            try:
                return worker.advance(lead.recipe, work)
            except WorkerLostError as error:
                if self._stopped:
                    raise
                reason = f"{ATTEMPTS} times in a row, {error}"
            finally:
                lead.recipe.source.require_unchanged()
        return [replace(progress, status="failed", error=reason) for _, progress in pack]
