"""Feeds packs to workers, a slice at a time. Each worker has a thread here, so none waits while the store is busy."""

import contextlib
import math
import queue
import threading
from collections import deque
from collections.abc import Sequence
from dataclasses import replace

from lae.checkpoint import Progress
from lae.runner.checkpoint_folder import Checkpoints
from lae.runner.packing import Member, Pack, groups
from lae.runner.plan import Run
from lae.runner.workers import Slice, Worker, WorkerLostError

ATTEMPTS = 3
STATE_BYTES_PER_SECOND = 10_000_000  # a larger state gets a longer slice, so that saving it stays a small share
RUNS_PER_SLICE = 10  # and so does a larger pack, each of whose runs is built and recorded anew


class Dispatcher:
    """A slice lasts about `seconds`, and ends with a checkpoint."""

    def __init__(self, checkpoints: Checkpoints, seconds: float) -> None:
        self._checkpoints = checkpoints
        self._seconds = seconds
        self._waiting: deque[Pack] = deque()
        self._changed = threading.Condition()
        self._news: queue.Queue[Member | Exception] = queue.Queue(maxsize=64)
        self._dropped: set[Run] = set()
        self.holds: dict[Run, float] = {}  # the epoch at which a run gets no further slice
        self._workers = 0
        self._idle = 0  # workers that wait for a pack
        self._stopped = False

    def add(self, packs: list[Pack], workers: Sequence[Worker]) -> None:
        """More packs to train, and more workers to train them."""
        self._workers += len(workers)
        with self._changed:
            self._waiting.extend(packs)
            self._changed.notify_all()
        for worker in workers:
            threading.Thread(target=self._feed, args=(worker,), daemon=True).start()

    def poll(self, timeout: float) -> Member | None:
        """The next news of a run, which is checkpointed already."""
        try:
            news = self._news.get(timeout=timeout)
        except queue.Empty:
            return None
        if isinstance(news, Exception):
            raise news
        return news

    def is_held(self, member: Member) -> bool:
        """Whether it is unfinished, and has come as far as it may for now."""
        run, progress = member
        return progress.status == "unfinished" and progress.epoch >= self.holds.get(run, math.inf)

    @property
    def has_idle_worker(self) -> bool:
        return self._idle > len(self._waiting)

    def drop(self, run: Run) -> None:
        """Give a run no further slice."""
        self._dropped.add(run)

    def stop(self) -> None:
        """Give no run a further slice, and let the threads end."""
        with self._changed:
            self._stopped = True
            self._changed.notify_all()

    def _feed(self, worker: Worker) -> None:
        try:
            while pack := self._next():
                self._step(worker, pack)
        except Exception as error:
            self._tell(error)

    def _tell(self, news: Member | Exception) -> None:
        while not self._stopped:
            with contextlib.suppress(queue.Full):
                self._news.put(news, timeout=1)
                return

    def _next(self) -> Pack:
        """It waits for a pack. There is none once the dispatcher is stopped."""
        with self._changed:
            while True:
                self._idle += 1
                self._changed.wait_for(lambda: self._waiting or self._stopped)
                self._idle -= 1
                if self._stopped:
                    return []
                if pack := [member for member in self._waiting.popleft() if member.run not in self._dropped]:
                    return pack

    def _step(self, worker: Worker, pack: Pack) -> None:
        results = self._advance(worker, pack)
        advanced = [Member(member.run, progress) for member, progress in zip(pack, results, strict=True)]
        # Settled before anyone is told, and so before a hold can be moved.
        goes_on = {
            member.run: member.progress.status == "unfinished" and not self.is_held(member) for member in advanced
        }
        for run, progress in advanced:
            if progress.status != "failed":
                self._checkpoints.save(run, progress)
            self._tell(Member(run, replace(progress, state=b"")))
        with self._changed:
            for rest in groups(member for member in advanced if goes_on[member.run]):
                # The last few packs take turns, so that the workers end together.
                if len(self._waiting) < self._workers:
                    self._waiting.append(rest)
                else:
                    self._waiting.appendleft(rest)
            self._changed.notify_all()

    def _advance(self, worker: Worker, pack: Pack) -> list[Progress]:
        state_bytes = sum(len(member.progress.state) for member in pack)
        seconds = self._seconds * max(1, state_bytes / STATE_BYTES_PER_SECOND, len(pack) / RUNS_PER_SLICE)
        work = Slice.of(
            [(run.spec, progress) for run, progress in pack],
            seconds,
            min(self.holds.get(run, math.inf) for run, _ in pack),
        )
        recipe = pack[0].run.recipe
        for _ in range(ATTEMPTS):
            try:
                return worker.advance(recipe, work)
            except WorkerLostError as error:
                if self._stopped:
                    raise
                reason = f"{ATTEMPTS} times in a row, {error}"
            finally:
                recipe.source.require_unchanged()
        return [replace(member.progress, status="failed", error=reason) for member in pack]
