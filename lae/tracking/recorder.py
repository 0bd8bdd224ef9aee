"""Writes one launch into the store: its sweep, and each run as it goes."""

import getpass
from collections.abc import Mapping, Sequence
from typing import Any

import yaml

from lae.progress import Progress, to_npz
from lae.tracking import names
from lae.tracking.earlier import find_earlier
from lae.tracking.liveness import Owner, mend
from lae.tracking.plan import Planned, write_plan
from lae.tracking.store import Store, StoredRun, has_tag
from lae.tracking.summaries import describe


class Recorder:
    def __init__(self, store: Store, experiment: str, versions: Mapping[str, str]) -> None:
        self.store, self._versions = store, {names.VERSION + name: value for name, value in versions.items()}
        with store.guard(), store.lock():
            self.experiment_id = store.experiment(experiment) or store.create_experiment(experiment)
            self._owner = Owner(store.location)
        self._open: dict[str, StoredRun] = {}  # by identity
        self._logged: dict[str, dict[str, set[int]]] = {}  # by identity and metric, the steps
        self._shared = False

    def begin(
        self, name: str, command: str, runs: Sequence[Planned], reuse: bool, launch: str | None
    ) -> dict[str, StoredRun]:
        """Open the sweep, take over its interrupted runs, and return by identity those that need no training.

        The jobs of a stock Hydra launcher name one `launch`, and share its sweep.
        """
        store, self._shared = self.store, launch is not None
        owned = {names.OWNER: self._owner.tag}
        with store.guard(), store.lock():
            mend(store)
            earlier = find_earlier(store, self.experiment_id, runs) if reuse else {}
            shared = launch and store.search("sweep", has_tag(names.LAUNCH, launch), experiment_id=self.experiment_id)
            if shared:
                self.sweep = shared[0]
                store.log(self.sweep, tags=owned)
                store.set_status(self.sweep, "RUNNING")
            else:
                tags = {names.COMMAND: command[:5000], names.LAUNCH: launch or self._owner.tag, **self._common_tags()}
                self.sweep = store.create(self.experiment_id, "sweep", name, tags | owned)
                store.log(self.sweep, tags={names.DESCRIPTION: describe(self.sweep)})
            write_plan(store, self.sweep, self._owner.tag, runs)
            for identity, stored in earlier.items():
                if not stored.is_settled:
                    store.log(stored, tags=self._child_tags())
                    store.set_status(stored, "RUNNING")
                    self._open[identity] = stored
        return {identity: stored for identity, stored in earlier.items() if stored.is_settled}

    def _common_tags(self) -> dict[str, str]:
        return {"mlflow.user": _user(), "mlflow.source.name": "lae.train", **self._versions}

    def _child_tags(self) -> dict[str, str]:
        return {names.OWNER: self._owner.tag, names.PARENT: self.sweep.id, names.member(self.sweep.id): "true"}

    def include(self, reused: StoredRun) -> None:
        self.store.log(reused, tags={names.member(self.sweep.id): "true"})

    def record(self, planned: Planned, config: dict[str, Any], progress: Progress) -> str:
        """Log what the store lacks, and return the run's id. The status comes last, so a FINISHED run is whole."""
        store, identity, params = self.store, planned.identity, {}
        if identity not in self._open:
            tags = planned.tags | self._common_tags() | self._child_tags()
            self._open[identity] = store.create(self.experiment_id, "run", planned.name, tags)
        run = self._open[identity]
        if identity not in self._logged:
            self._logged[identity] = store.logged_steps(run)
            params = {key: value for key, value in planned.params.items() if key not in run.params}
            store.write(run, {names.CONFIG: yaml.safe_dump(config, sort_keys=False).encode()})
            for key in {names.FAILURE, names.ERROR} & run.tags.keys():
                store.untag(run, key)

        logged, points = self._logged[identity], []
        for key, values in progress.curves().items():
            steps = logged.setdefault(key, set())
            points += [(key, value, step) for step, value in enumerate(values.tolist()) if step not in steps]
            steps.update(range(len(values)))
        points += [(key, value, progress.epoch) for key, value in progress.metrics.items() if key not in logged]
        tags = {names.FAILURE: progress.status, names.ERROR: progress.error} if progress.error else {}
        store.log(run, points, params, tags)
        if progress.status != "unfinished":
            store.write(run, progress.files | {names.HISTORY: to_npz(progress.history)})
            store.set_status(run, "FINISHED" if progress.status == "finished" else "FAILED")
            del self._open[identity], self._logged[identity]
        return run.id

    def end(self, status: str) -> None:
        """Whatever is still open was interrupted. If the store fails here, the next launch mends the statuses."""
        try:
            for run in self._open.values():
                self.store.set_status(run, "KILLED")
            if self._shared:
                with self.store.lock():
                    self._end_shared(status)
            else:
                self.store.set_status(self.sweep, status)
        finally:
            self._owner.release()

    def _end_shared(self, status: str) -> None:
        """The sweep takes the status of its worst job, and stays with a job that is still at work."""
        runs = self.store.search("run", has_tag(names.member(self.sweep.id), "true"), experiment_id=self.experiment_id)
        if living := [run for run in runs if run.status == "RUNNING"]:
            self.store.log(self.sweep, tags={names.OWNER: living[0].tags[names.OWNER]})
        else:
            statuses = {status, *(run.status for run in runs)}
            self.store.set_status(self.sweep, next(bad for bad in ("KILLED", "FAILED", "FINISHED") if bad in statuses))


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"
