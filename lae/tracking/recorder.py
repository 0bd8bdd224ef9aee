"""Writes one launch into the store: its sweep, and each run as it goes."""

import contextlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import yaml

from lae.checkpoint import Progress, to_npz
from lae.errors import LaeError
from lae.passwords import masked
from lae.tracking import description, names
from lae.tracking.description import Fate
from lae.tracking.earlier import find_earlier
from lae.tracking.liveness import Owner
from lae.tracking.manifest import Planned, read_plan, write_plan
from lae.tracking.people import user_name
from lae.tracking.points import new_points
from lae.tracking.store import DeletedError, Store, StoredRun, has_tag
from lae.tracking.upkeep import describe_from_store, mend
from lae.tracking.views import write_view


class Recorder:
    """Call `begin`, then `claim` and `record` as often as needed, then `end`."""

    def __init__(
        self, store: Store, experiment: str, artifacts: str | None, tags: Mapping[str, str], say: Callable[[str], None]
    ) -> None:
        """A new experiment keeps its files at `artifacts`. Every run gets the `tags`."""
        self.store = store
        self._say = say
        self._tags = {names.USER: user_name(), "mlflow.source.name": "lae.train", **tags}
        with store.guard(), store.lock():
            experiment_id = store.experiment(experiment)
            if experiment_id is None and artifacts and not store.location.database:
                say(f"The files of the new experiment {experiment!r} go to {masked(artifacts)} (tracking.artifacts).")
            self.experiment_id = experiment_id or store.create_experiment(experiment, artifacts)
            self._owner = Owner(store.location)
        self._open: dict[str, StoredRun] = {}  # by identity
        self._logged: dict[str, dict[str, set[int]]] = {}  # by identity and metric, the steps
        self._planned: list[Planned] = []
        self._fates: dict[str, Fate] = {}  # by identity
        self._shared = False
        self._claims = 0

    def begin(self, name: str, command: str, shared_launch: str | None) -> None:
        """Open the sweep. The jobs of a stock Hydra launcher name one `shared_launch`, and share its sweep."""
        store = self.store
        self._shared = shared_launch is not None
        owned = {names.OWNER: self._owner.tag}
        with store.guard(), store.lock():
            mend(store)
            opened = []
            if shared_launch:
                opened = store.search("sweep", has_tag(names.LAUNCH, shared_launch), experiment_id=self.experiment_id)
            if opened:
                self.sweep = opened[0]
                store.log(self.sweep, tags=owned)
                store.set_status(self.sweep, "RUNNING")
            else:
                tags = {names.COMMAND: command[:5000], names.LAUNCH: shared_launch or self._owner.tag, **self._tags}
                self.sweep = store.create(self.experiment_id, "sweep", name, tags | owned)
                store.log(self.sweep, tags=description.of_sweep(store, self.sweep))

    def claim(self, runs: Sequence[Planned], reuse: bool) -> dict[str, StoredRun]:
        """Add runs to the sweep, and take over those that were interrupted. Returns what the store has, by identity."""
        store = self.store
        self._claims += 1
        self._planned += runs
        self._fates |= {run.identity: Fate(run.name) for run in runs}
        with store.guard(), store.lock():
            write_plan(store, self.sweep, f"{self._owner.tag}-{self._claims:05}", runs)
            with contextlib.suppress(LaeError):  # a server may let us add runs, and yet not tag the experiment
                write_view(store, self.sweep, read_plan(store, self.sweep) if self._shared else self._planned)
            earlier = find_earlier(store, self.experiment_id, runs, self._tags.get(names.RERUN, "")) if reuse else {}
            for stored in earlier.values():
                if stored.outcome in ("unfinished", "failed"):
                    self.reopen(stored)
        return earlier

    def reopen(self, stored: StoredRun) -> None:
        """Take over a run that did not get to its end."""
        identity = stored.tags[names.IDENTITY]
        if names.PRUNED in stored.tags:
            self.store.untag(stored, names.PRUNED)
        self.store.log(stored, tags=self._child_tags() | self._described("running", stored.tags))
        self.store.set_status(stored, "RUNNING")
        self._open[identity] = stored
        self._note(identity, "unfinished")

    def _child_tags(self) -> dict[str, str]:
        return {names.OWNER: self._owner.tag, names.PARENT: self.sweep.id, names.member(self.sweep.id): "true"}

    def _described(self, outcome: str, tags: Mapping[str, str]) -> dict[str, str]:
        return description.of_run(outcome, tags, self.sweep.tags[names.COMMAND])

    def _note(self, identity: str, outcome: str, verdict: str = "") -> None:
        self._fates[identity] = self._fates[identity]._replace(outcome=outcome, verdict=verdict)

    def include(self, reused: StoredRun, tags: Mapping[str, str]) -> None:
        """Give the `tags` to a run of an earlier sweep, and make it our child, so that it outlives that sweep."""
        wanted = {names.member(self.sweep.id): "true", names.PARENT: self.sweep.id, **tags}
        wanted[names.ORDER] = names.sort_key(reused.name)
        wanted |= self._described(reused.outcome, reused.tags | wanted)
        with contextlib.suppress(DeletedError):  # a report then counts it as missing
            self.store.log(reused, tags={key: value for key, value in wanted.items() if reused.tags.get(key) != value})
            self._note(reused.tags[names.IDENTITY], reused.outcome, tags.get(names.VERDICT, ""))

    def record(self, planned: Planned, config: dict[str, Any], progress: Progress, tags: Mapping[str, str]) -> str:
        """Log what the store lacks, and return the run's id. A run that was deleted meanwhile is recorded anew."""
        try:
            return self._record(planned, config, progress, dict(tags))
        except DeletedError:
            del self._open[planned.identity]
            self._logged.pop(planned.identity, None)
        try:
            self.store.log(self.sweep, tags={names.OWNER: self._owner.tag})
        except DeletedError as error:
            raise LaeError("this sweep was deleted in MLflow") from error
        self._say(f"{planned.name} was deleted in MLflow while it trained, and goes on as a new run.")
        return self._record(planned, config, progress, dict(tags))

    def _record(self, planned: Planned, config: dict[str, Any], progress: Progress, tags: dict[str, str]) -> str:
        """The status comes last, so a FINISHED run is whole."""
        store = self.store
        identity = planned.identity
        ended = progress.status != "unfinished"
        files = {}
        if ended or identity not in self._logged:
            files[names.CONFIG] = yaml.dump(config, Dumper=yaml.CSafeDumper, sort_keys=False).encode()
        if ended:
            files |= progress.files | {names.HISTORY: to_npz(progress.history)}
        if progress.error:
            tags |= {names.FAILURE: progress.status, names.ERROR: progress.error}
        if progress.status == "pruned":
            tags[names.PRUNED] = "true"
        if progress.status == "finished":
            tags[names.SIZES] = json.dumps({name: len(content) for name, content in files.items()})
        self._note(identity, progress.status, tags.get(names.VERDICT, ""))

        run = self._open.get(identity)
        if run and ended:  # read again: the user may have typed in its description
            tags |= self._described(progress.status, store.get(run.id).tags | tags)
        if run is None:
            tags |= self._described(progress.status if ended else "running", tags)
            tags |= planned.tags | self._child_tags() | self._tags | {names.ORDER: names.sort_key(planned.name)}
            run = store.create(self.experiment_id, "run", planned.name, tags)
            self._open[identity] = run
            self._logged[identity] = {}
            tags = {}  # they cost a query less this way
        elif identity not in self._logged:  # an earlier launch began it
            self._logged[identity] = store.logged_steps(run)
            tags |= planned.tags
            for key in {names.FAILURE, names.ERROR} & run.tags.keys():
                store.untag(run, key)
        params = {key: value for key, value in (planned.params | progress.params).items() if key not in run.params}
        with store.writing(run, files):
            store.log(run, new_points(progress, config["epochs"], self._logged[identity]), params, tags)
        run.params.update(params)
        if ended:
            store.set_status(run, {"finished": "FINISHED", "pruned": "KILLED"}.get(progress.status, "FAILED"))
            del self._open[identity], self._logged[identity]
        return run.id

    def abandon(self, planned: Planned) -> str:
        """Mark an open run KILLED. Returns its id, or nothing if it never reached the store."""
        run = self._open.pop(planned.identity, None)
        self._logged.pop(planned.identity, None)
        if run is None:
            return ""
        self._mark_stopped(run)
        return run.id

    def _mark_stopped(self, run: StoredRun) -> None:
        with contextlib.suppress(DeletedError):
            self.store.log(run, tags=self._described("unfinished", self.store.get(run.id).tags))
            self.store.set_status(run, "KILLED")

    def end(self, status: str) -> None:
        """Whatever is still open was interrupted. If the store fails here, the next launch mends the statuses."""
        try:
            for run in self._open.values():
                self._mark_stopped(run)
            with contextlib.suppress(DeletedError):
                if self._shared:
                    with self.store.lock():
                        self._end_shared(status)
                else:
                    sweep = self.store.get(self.sweep.id)
                    self.store.log(sweep, tags=description.of_sweep(self.store, sweep, list(self._fates.values())))
                    self.store.set_status(sweep, status)
        finally:
            self._owner.release()

    def _end_shared(self, status: str) -> None:
        """The sweep takes the status of its worst job, and stays with a job that is still at work."""
        runs = self.store.search("run", has_tag(names.member(self.sweep.id), "true"), experiment_id=self.experiment_id)
        if living := [run for run in runs if run.status == "RUNNING"]:
            self.store.log(self.sweep, tags={names.OWNER: living[0].tags[names.OWNER]})
        else:
            describe_from_store(self.store, self.sweep)
            statuses = {status, *(run.status for run in runs)}
            self.store.set_status(self.sweep, next(bad for bad in ("KILLED", "FAILED", "FINISHED") if bad in statuses))
