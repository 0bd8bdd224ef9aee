"""The runner: it plans runs, skips those that are done, trains the rest and records them.

It prints nothing, handles no signal and never exits. The command line and `lae.sweep` are its users.
"""

import contextlib
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

from lae.checkpoint import Arrays, Progress
from lae.config.spec import RunSpec, Settings
from lae.diagnosis.evidence import Evidence
from lae.diagnosis.verdicts import Verdict, judge, over_seeds
from lae.errors import LaeError
from lae.runner import packing
from lae.runner.checkpoint_folder import Checkpoints
from lae.runner.dispatch import Dispatcher
from lae.runner.events import Advanced, Ended, Event, Note, Opened, Queued, Waiting
from lae.runner.identity import digest
from lae.runner.packing import Member
from lae.runner.plan import Planner, Run, notes
from lae.runner.pool import Pool
from lae.runner.versions import versions
from lae.text import counted
from lae.tracking import names
from lae.tracking.location import Location
from lae.tracking.search_record import SearchRecord, write_searches
lazy from lae.tracking.earlier import find_earlier, find_starts
lazy from lae.tracking.recorder import Recorder
lazy from lae.tracking.store import NoStoreError, Store, StoredRun


class Runner:
    """One sweep. Runs can be submitted while others train, and stopped one by one.

    Use it from one thread, as a context manager. Workers train in the background, but the store is written to only
    while you iterate over `events`.

    Parameters
    ----------
    settings : Settings
        The store, the workers, and whether this is a dry run or a rerun.
    name, command : str
        The sweep's name in MLflow, and how to repeat it.
    shared_launch : str, optional
        Runners that give the same text share one sweep, as the jobs of a stock Hydra launcher do.
    inline : bool
        Train in this process, and not in workers.

    Attributes
    ----------
    runs : list of Run
        All that were submitted, in order.
    outcomes : dict of Run to Ended
        Of those that have ended.
    expects_more : bool
        Set it while more runs are to come. The sweep then does not count as finished if it is closed.

    Examples
    --------
    >>> from lae.grid import compose
    >>> from lae.runner.events import Advanced
    >>> request = compose(["dataset=line", "optimizer=adam", "epochs=2,100000", "compute.checkpoint_seconds=0"])
    >>> with Runner(request.settings, request.name, request.command) as runner:
    ...     short, long = runner.submit(request.specs)
    ...     for event in runner.events():
    ...         if isinstance(event, Advanced) and event.run is long:
    ...             runner.stop(long)
    >>> runner.outcomes[short].status, runner.outcomes[long].status
    ('finished', 'stopped')
    """

    def __init__(
        self, settings: Settings, name: str, command: str, shared_launch: str | None = None, inline: bool = False
    ) -> None:
        self.settings = settings
        self.location = Location.of(settings.tracking.uri)
        self.runs: list[Run] = []
        self.outcomes: dict[Run, Ended] = {}
        self.expects_more = False
        self._planner = Planner()
        self._said: set[str] = set()
        self._paused: dict[Run, Progress] = {}  # without its state, which is in its checkpoint
        self._dormant: dict[Run, StoredRun] = {}  # an earlier launch pruned them, and they stay so unless resumed
        self._curves: dict[Run, Arrays] = {}  # of the runs that have a hold
        self._sweep = name, command, shared_launch
        self._artifacts = self.location.place_for_files(settings.tracking.artifacts)
        self._by_identity: dict[str, Run] = {}
        self._events: deque[Event] = deque()
        self._submitted: deque[list[Run]] = deque()  # not yet looked up in the store
        self._started: set[Run] = set()
        self._unrecorded: deque[Member] = deque()  # they ended in a launch that did not get them into the store
        self._reusable: deque[tuple[Run, StoredRun]] = deque()
        self._has_new_failure = False
        self._store_was_new = False
        self._recorder: Recorder | None = None
        folder = self.location.state / "checkpoints" / digest(settings.tracking.experiment)
        self._checkpoints = Checkpoints(folder)
        self._pool = Pool(settings, inline, self._note)
        self._dispatcher = Dispatcher(self._checkpoints, settings.compute.checkpoint_seconds)

    @property
    def sweep_id(self) -> str:
        """The id of the sweep's own run in MLflow, or nothing before the store is open."""
        return self._recorder.sweep.id if self._recorder else ""

    @property
    def has_idle_worker(self) -> bool:
        """Whether a worker has nothing to train, so that the caller's own work would hold up no run."""
        return self._dispatcher.has_idle_worker

    def plan(self, spec: RunSpec, rows: Any = None) -> Run:
        """Check one spec against its data, as `submit` would, and queue nothing."""
        return self._planner.plan([spec], rows)[0]

    def submit(
        self,
        specs: Sequence[RunSpec],
        rows: Any = None,
        tags: Sequence[Mapping[str, str]] = (),
        until: float | None = None,
    ) -> list[Run]:
        """Check the specs against their data, and queue them.

        Parameters
        ----------
        specs : sequence of RunSpec
        rows : array or DataFrame, optional
            The data, in place of the file that the specs name.
        tags : sequence of dict, optional
            More tags for each spec's run.
        until : float, optional
            Makes them trials, which pause at this epoch until they are resumed or pruned, and whose `curves` are kept.

        Returns
        -------
        list of Run
            Each distinct run once. One that was submitted before is the same object, and is not queued again.
        """
        self._pool.take_on_devices(specs)
        planned = self._planner.plan(specs, rows, tags)
        new = [run for run in planned if run.planned.identity not in self._by_identity]
        self._events.extend(Note(text) for text in notes(new) if text not in self._said)
        self._said.update(notes(new))
        if until is not None:
            self._dispatcher.holds |= dict.fromkeys(new, until)
        is_first = not self.runs
        if is_first and self.settings.rerun and self._checkpoints.join_rerun(new, write=not self.settings.dry_run):
            self._note("Going on with the rerun that was interrupted.")
        self.runs += new
        self._by_identity |= {run.planned.identity: run for run in new}
        self._submitted.append(new)
        if is_first:
            self._store_was_new = self.location.is_new
        # Then nothing can be reused, so neither the first runs nor a search's later trials need wait for the store.
        if self._store_was_new and (is_first or until is not None):
            self._queue(new)
        return [self._by_identity[run.planned.identity] for run in planned]

    def events(self) -> Iterator[Event]:
        """Record what the workers do, and tell of it, until every run that was submitted has ended or paused."""
        while True:
            if self._events:
                yield self._events.popleft()
            elif self._submitted and self.settings.dry_run:
                self._preview(self._submitted.popleft())
            elif self._submitted and not self._recorder:
                yield from self._open()
            elif self._submitted:
                self._take_on(self._submitted.popleft())
            elif self.settings.dry_run or len(self.outcomes) + len(self._paused) == len(self.runs):
                return
            elif self.settings.fail_fast and self._has_new_failure:
                raise LaeError("a run did not finish, and fail_fast=true")
            else:
                self._record_news()

    def stop(self, run: Run) -> None:
        """End one run where it is. It keeps its checkpoint, so a later sweep goes on from there."""
        if run not in self.outcomes:
            self._dispatcher.drop(run)
            run_id = self._recorder.abandon(run.planned) if self._recorder else ""
            self._end(Ended(run, run_id, "stopped", "", {}))

    def curves(self, run: Run) -> Arrays:
        """A trial's metrics at each epoch so far."""
        return self._curves.get(run, {})

    def resume(self, runs: Sequence[Run], until: float) -> None:
        """Let paused trials go on to a later epoch."""
        assert self._recorder
        self._dispatcher.holds |= dict.fromkeys(runs, until)
        behind = [run for run in runs if run in self._paused and self._paused[run].epoch < until]
        for run in behind:
            del self._paused[run]
            if stored := self._dormant.pop(run, None):
                self._recorder.reopen(stored)
        if behind:
            self._queue(behind)

    def prune(self, run: Run) -> None:
        """End a paused trial for good. One that has ended already stays as it is."""
        assert self._recorder
        progress = self._paused.pop(run, None)
        if progress is None:
            return
        if stored := self._dormant.pop(run, None):
            self._recorder.include(stored, run.planned.tags)
            self._end(Ended(run, stored.id, "pruned", "", {}, reused=True))
        else:
            run_id = self._recorder.record(run.planned, run.spec.as_config(), replace(progress, status="pruned"), {})
            self._end(Ended(run, run_id, "pruned", "", {}))

    def store_searches(self, searches: Sequence[SearchRecord]) -> None:
        """Keep what the searches have decided with the sweep."""
        assert self._recorder
        write_searches(self._recorder.store, self._recorder.sweep, searches)

    def close(self, failed: bool = False) -> None:
        """End the workers, and give the sweep its status. The runs that are still open are marked KILLED."""
        self._dispatcher.stop()
        self._pool.close()
        if not self._recorder:
            return
        statuses = {outcome.status for outcome in self.outcomes.values()}
        is_complete = len(self.outcomes) == len(self.runs) and "stopped" not in statuses and not self.expects_more
        if is_complete:
            self._checkpoints.end_rerun()
        if failed or (is_complete and any(outcome.is_a_failure for outcome in self.outcomes.values())):
            self._recorder.end("FAILED")
        else:
            self._recorder.end("FINISHED" if is_complete else "KILLED")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if error is None:
            self.close()
            return
        with contextlib.suppress(LaeError):  # keep the first fault in view
            self.close(failed=isinstance(error, Exception))

    def _note(self, text: str) -> None:
        self._events.append(Note(text))

    def _open(self) -> Iterator[Event]:
        yield Waiting()
        store = Store(self.location, create=True)  # importing MLflow takes a second or two, in which the workers start
        yield Opened()
        tags = {names.VERSION + name: version for name, version in versions().items()}
        if self._checkpoints.rerun:
            tags[names.RERUN] = self._checkpoints.rerun
        recorder = Recorder(store, self.settings.tracking.experiment, self._artifacts, tags, self._note)
        recorder.begin(*self._sweep)
        self._recorder = recorder

    def _preview(self, runs: list[Run]) -> None:
        """A dry run's look at the store."""
        if self._started.issuperset(runs):
            return
        with contextlib.suppress(NoStoreError):
            store = Store(self.location, read_only=True)
            if experiment_id := store.experiment(self.settings.tracking.experiment):
                earlier = find_earlier(store, experiment_id, [run.planned for run in runs], self._checkpoints.rerun)
                self._queue_the_rest(runs, earlier, store, experiment_id)
                return
        self._queue(runs)

    def _take_on(self, runs: list[Run]) -> None:
        """Reuse what the store has of these runs, and queue the rest."""
        recorder = self._recorder
        assert recorder
        runs = [run for run in runs if run not in self.outcomes]
        has_head_start = not self._started.isdisjoint(runs)
        earlier = recorder.claim([run.planned for run in runs], reuse=not has_head_start)
        if has_head_start:
            return
        for run in runs:
            stored = earlier.get(run.planned.identity)
            if stored and stored.outcome == "pruned":
                self._take_on_pruned(run, stored)
        awake = [run for run in runs if run not in self._dormant]
        self._reusable.extend(self._queue_the_rest(awake, earlier, recorder.store, recorder.experiment_id).items())

    def _take_on_pruned(self, run: Run, stored: StoredRun) -> None:
        """If it has come far enough, its curves will do. Otherwise it trains again from the start."""
        assert self._recorder
        with contextlib.suppress(LaeError):  # its file is lost
            progress = Progress(history=self._recorder.store.arrays(stored, names.HISTORY))
            if self._dispatcher.is_held(Member(run, progress)):
                self._dormant[run] = stored
                self._pause(run, progress)
                return
        self._recorder.reopen(stored)

    def _pause(self, run: Run, progress: Progress) -> None:
        self._paused[run] = progress
        self._curves[run] = progress.curves()

    def _queue_the_rest(
        self, runs: list[Run], earlier: Mapping[str, StoredRun], store: Store, experiment_id: str
    ) -> dict[Run, StoredRun]:
        """Queue the runs that need training, and return the others."""
        if damaged := [stored for stored in earlier.values() if stored.damage]:
            example = f"{damaged[0].name}: {damaged[0].damage}"
            self._note(f"Training {counted(len(damaged), 'damaged run')} again, such as {example}.")
        pairs = ((run, earlier.get(run.planned.identity)) for run in runs)
        settled = {run: stored for run, stored in pairs if stored and stored.is_settled}
        rest = [run for run in runs if run not in settled]
        starts = {} if self.settings.rerun else find_starts(store, experiment_id, [run.planned for run in rest])
        if starts:
            self._note(f"Going on from the end of {counted(len(starts), 'shorter run')}.")
        self._queue(rest, list(settled), starts)
        return settled

    def _queue(self, runs: list[Run], done: Sequence[Run] = (), starts: Mapping[str, Progress] = {}) -> None:
        pending = []
        for run in runs:
            places = self._checkpoint(run), starts.get(run.planned.identity, Progress())
            pending.append(Member(run, max(places, key=lambda progress: progress.epoch)))
        held = [member for member in pending if self._dispatcher.is_held(member)]
        for member in held:
            self._pause(*member)
        unfinished = [
            member for member in pending if member.progress.status == "unfinished" and member.run not in self._paused
        ]
        packs = packing.pack(unfinished, self._pool.lanes, self._pool.card_bytes)
        self._started.update(runs)
        self._events.append(Queued(list(done), pending, packs))
        if not self.settings.dry_run:
            self._unrecorded.extend(member for member in pending if member.progress.status != "unfinished")
            self._dispatcher.add(packs, self._pool.more_workers(packs))

    def _checkpoint(self, run: Run) -> Progress:
        progress = self._checkpoints.load(run)
        if progress is None and not self.settings.dry_run:
            path = self._checkpoints.set_aside(run)
            self._note(f"{run.planned.name} starts again: its checkpoint is unreadable, and is now {path}.")
        return progress or Progress()

    def _record_news(self) -> None:
        """One write to the store, or a short wait for something to write."""
        assert self._recorder
        if self._reusable:
            self._reuse(*self._reusable.popleft())
            return
        news = self._unrecorded.popleft() if self._unrecorded else self._dispatcher.poll(timeout=0.02)
        if news is None or news.run in self.outcomes:
            self._events.append(Waiting())
            return
        run, progress = news
        if self._dispatcher.is_held(news):  # it is recorded with its next news, which spares the store a call
            self._pause(run, progress)
            return
        if run in self._dispatcher.holds:
            self._curves[run] = progress.curves()
        results = progress.results()
        verdict = judge(Evidence(run.spec.params, results, progress.arrays)) if results else None
        run_id = self._recorder.record(run.planned, run.spec.as_config(), progress, _tags(verdict))
        self._events.append(Advanced(run, progress))
        if progress.status != "unfinished":
            self._end(Ended(run, run_id, progress.status, progress.error, results, verdict))

    def _reuse(self, run: Run, stored: StoredRun) -> None:
        assert self._recorder
        if run in self.outcomes:
            return
        evidence = self._recorder.store.evidence(stored)
        verdict = judge(evidence) if stored.outcome == "finished" else None
        if run in self._dispatcher.holds:
            self._curves[run] = Progress(history=evidence.history).curves()
        self._recorder.include(stored, run.planned.tags | _tags(verdict))
        if verdict:
            self._end(Ended(run, stored.id, "finished", "", stored.metrics, verdict, reused=True))
        else:
            self._end(Ended(run, stored.id, "diverged", stored.tags.get(names.ERROR, ""), {}, reused=True))

    def _end(self, outcome: Ended) -> None:
        self.outcomes[outcome.run] = outcome
        self._events.append(outcome)
        if outcome.status in ("finished", "diverged", "pruned"):
            self._checkpoints.discard(outcome.run)
        if outcome.is_a_failure and not outcome.reused:
            self._has_new_failure = True


def _tags(verdict: Verdict | None) -> dict[str, str]:
    return names.verdict_tags(over_seeds([verdict])) if verdict else {}
