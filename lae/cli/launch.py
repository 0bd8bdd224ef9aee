"""One launch from start to end: plan, skip what is done, train the rest, record it."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from joblib import cpu_count

from lae.checkpoint import Progress
from lae.config.spec import RunSpec, Settings
from lae.errors import LaeError
from lae.interrupts import Interrupted, Interrupts
from lae.runner import fork_server, packing, workers
from lae.runner.checkpoint_folder import Checkpoints
from lae.runner.dispatch import Dispatcher
from lae.runner.identity import digest
from lae.runner.plan import Run, notes, plan, require_devices
from lae.runner.versions import versions
from lae.terminal import Meter, Outcome, Terminal
from lae.text import counted
from lae.tracking import names
from lae.tracking.location import Location

if TYPE_CHECKING:
    from lae.tracking.recorder import Recorder
    from lae.tracking.store import StoredRun


@dataclass(frozen=True)
class Request:
    specs: Sequence[RunSpec]
    settings: Settings
    name: str
    command: str
    launcher_job: str | None = None  # for one job of a stock launcher, what all its jobs have in common
    inline: bool = False  # train in this process, as such a job does

    @property
    def to_go_on(self) -> str:
        if self.settings.rerun and self.launcher_job:  # a job cannot tell whether the others got to the end
            return "Finished work is kept. The same command goes on with this run, and trains the finished ones again."
        return "Finished work is kept, and the same command goes on from there."


def launch(request: Request) -> list[Outcome]:
    """The outcome of each distinct run. Raises `LaeError` unless all finished, and exits on a signal."""
    try:
        with Interrupts() as interrupts, contextlib.ExitStack() as cleanup:
            return _Launch(request, interrupts, cleanup).run()
    except Interrupted as interrupt:
        with contextlib.suppress(OSError):  # the terminal may be gone
            Terminal().errors.print(f"Stopped. {request.to_go_on}")
        raise SystemExit(interrupt.exit_status) from None


class _Launch:
    def __init__(self, request: Request, interrupts: Interrupts, cleanup: contextlib.ExitStack) -> None:
        self.request, self.settings, self.interrupts, self.cleanup = request, request.settings, interrupts, cleanup
        self.terminal = Terminal()
        self.location = Location.of(self.settings.tracking.uri)
        self.artifacts = self.location.place_for_files(self.settings.tracking.artifacts)
        self.outcomes: dict[Run, Outcome] = {}
        compute = self.settings.compute
        self.lanes = compute.workers or cpu_count()
        self.cluster = None
        if not compute.scheduler:
            require_devices(request.specs)
        if self.settings.dry_run:
            return
        if compute.scheduler:
            from lae.runner.cluster import Cluster

            self.cluster = Cluster(compute.scheduler, self.terminal.say)
            cleanup.callback(self.cluster.stop)
            self.lanes = compute.workers or max(self.cluster.size(), 1)
        elif not request.inline:
            cleanup.callback(fork_server.stop)
            if fault := fork_server.start():
                self.terminal.say(f"Workers start more slowly, because {fault}.")

    def run(self) -> list[Outcome]:
        self.runs = plan(self.request.specs)
        self.terminal.say(*notes(self.runs))
        folder = self.location.state / "checkpoints" / digest(self.settings.tracking.experiment)
        self.checkpoints = Checkpoints(folder, self.runs, self.settings.rerun)
        if self.checkpoints.resumes_rerun:
            self.terminal.say("Going on with the rerun that was interrupted.")
        if self.settings.dry_run:
            self._dry_run()
            return []
        self.checkpoints.begin()
        # Where nothing can be reused, training need not wait for MLflow to start.
        head_start = self._start(self.runs) if self.location.is_new else None

        from lae.tracking.recorder import Recorder
        from lae.tracking.store import Store

        self.interrupts.check()
        store = Store(self.location, create=True)
        self.interrupts.defer()
        tags = {names.VERSION + name: version for name, version in versions().items()}
        if self.checkpoints.rerun:
            tags[names.RERUN] = self.checkpoints.rerun
        recorder = Recorder(store, self.settings.tracking.experiment, self.artifacts, tags, self.terminal.say)
        planned = [run.planned for run in self.runs]
        earlier = recorder.begin(
            self.request.name, self.request.command, planned, not head_start, self.request.launcher_job
        )
        status = "KILLED"
        try:
            settled = self._settled(earlier)
            for run in self.runs:
                if stored := settled.get(run.planned.identity):
                    self.interrupts.check()
                    recorder.include(stored)
                    self._conclude(
                        run, Outcome(stored.id, stored.outcome, stored.tags.get(names.ERROR, ""), stored.metrics, True)
                    )
            self._follow(*(head_start or self._start([run for run in self.runs if run not in self.outcomes])), recorder)
            self.checkpoints.end()
            bad = sum(outcome.status != "finished" for outcome in self.outcomes.values())
            status = "FAILED" if bad else "FINISHED"
        except LaeError as error:
            status = "FAILED"
            raise LaeError(f"{error}. {self.request.to_go_on}") from error
        finally:
            self.cleanup.close()
            with contextlib.suppress(*(() if status == "FINISHED" else (LaeError,))):  # keep the first fault in view
                recorder.end(status)

        self.terminal.summary(self.runs, self.outcomes)
        self.terminal.next_steps(self.location, recorder.sweep.id, list(self.outcomes.values()))
        if bad:
            raise LaeError(f"{bad:,} of {counted(len(self.runs), 'run')} did not finish")
        return [self.outcomes[run] for run in self.runs]

    def _pending(self, runs: Sequence[Run]) -> tuple[packing.Pack, list[packing.Pack]]:
        """Where each run stands, and the packs of those that have training left."""
        pending = [(run, self._checkpoint(run)) for run in runs]
        packs = packing.pack([member for member in pending if member[1].status == "unfinished"], self.lanes)
        done = len(self.runs) - len(runs)
        self.terminal.say(
            f"{counted(len(self.runs), 'run')}: {done:,} done already, "
            f"{len(runs):,} to train in {counted(len(packs), 'pack')}."
        )
        return pending, packs

    def _checkpoint(self, run: Run) -> Progress:
        progress = self.checkpoints.load(run)
        if progress is None and not self.settings.dry_run:
            path = self.checkpoints.set_aside(run)
            self.terminal.say(f"{run.planned.name} starts again: its checkpoint is unreadable, and is now {path}.")
        return progress or Progress()

    def _settled(self, earlier: Mapping[str, "StoredRun"]) -> dict[str, "StoredRun"]:
        """Of the stored runs, those that need no training."""
        if damaged := [stored for stored in earlier.values() if stored.damage]:
            first = damaged[0]
            self.terminal.say(
                f"Training {counted(len(damaged), 'damaged run')} again, such as {first.name}: {first.damage}."
            )
        return {identity: stored for identity, stored in earlier.items() if stored.is_settled}

    def _dry_run(self) -> None:
        settled = {}
        if not self.location.is_new:
            from lae.tracking.earlier import find_earlier
            from lae.tracking.store import NoStoreError, Store

            with contextlib.suppress(NoStoreError):
                store = Store(self.location, read_only=True)
                if experiment_id := store.experiment(self.settings.tracking.experiment):
                    planned = [run.planned for run in self.runs]
                    settled = self._settled(find_earlier(store, experiment_id, planned, self.checkpoints.rerun))
        _, packs = self._pending([run for run in self.runs if run.planned.identity not in settled])
        self.terminal.dry_run((run for run in self.runs if run.planned.identity in settled), packs)

    def _start(self, runs: Sequence[Run]) -> tuple[packing.Pack, Dispatcher]:
        pending, packs = self._pending(runs)
        lanes: Sequence[workers.Worker] = []
        if self.cluster:
            lanes = [self.cluster] * self.lanes
        elif packs:
            count = min(self.lanes, len(packs), packing.workers_that_fit(packs))
            threads = packing.useful_threads(packs, self.lanes // count)
            inline = self.request.inline
            method = fork_server.start_method()
            lanes = [workers.InlineWorker() if inline else workers.ProcessWorker(method, threads) for _ in range(count)]
        dispatcher = Dispatcher(packs, lanes, self.checkpoints, self.settings.compute.checkpoint_seconds)
        self.cleanup.callback(dispatcher.stop)
        return pending, dispatcher

    def _follow(self, pending: packing.Pack, dispatcher: Dispatcher, recorder: "Recorder") -> None:
        # These ended in an earlier launch, which did not get them into the store.
        unrecorded = [member for member in pending if member[1].status != "unfinished"]
        with Meter(self.terminal.console, pending) as meter:
            while len(self.outcomes) < len(self.runs):
                self.interrupts.check()
                if news := unrecorded.pop() if unrecorded else dispatcher.poll(timeout=0.1):
                    run, progress = news
                    run_id = recorder.record(run.planned, run.spec.as_config(), progress)
                    meter.update(run, progress)
                    if progress.status != "unfinished":
                        last = {name: float(values[-1]) for name, values in progress.curves().items()}
                        self._conclude(run, Outcome(run_id, progress.status, progress.error, last | progress.metrics))

    def _conclude(self, run: Run, outcome: Outcome) -> None:
        self.outcomes[run] = outcome
        if outcome.status != "failed":
            self.checkpoints.discard(run)
        if outcome.status != "finished":
            self.terminal.failure(run, outcome)
            if self.settings.fail_fast and not outcome.reused:
                raise LaeError("a run did not finish, and fail_fast=true")
