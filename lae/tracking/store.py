"""An open MLflow store: safe creation, paged searches, files, and errors that a user can read."""

import functools
import os
import re
import sqlite3
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from lae.tracking.manners import quiet_and_quick  # isort: split

import sqlalchemy
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, Run, RunTag, ViewType
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.rest_utils import http_request

from lae.checkpoint import Arrays, from_npz
from lae.diagnosis.evidence import Evidence
from lae.disk import write_durably
from lae.errors import LaeError, cause
from lae.passwords import without_passwords
from lae.tracking import database, names
from lae.tracking.location import Location

Point = tuple[str, float, int]  # a metric's name, value and step
LONGEST_TAG = 8000  # MLflow's limit


class NoStoreError(LaeError):
    """Nothing has been stored at this location yet."""


class DeletedError(LaeError):
    """Somebody has deleted the run that was being written to."""


@dataclass(frozen=True)
class StoredRun:
    """A sweep, a training run or a summary, as MLflow has it."""

    id: str
    experiment_id: str
    name: str
    status: str  # MLflow's: RUNNING, FINISHED, FAILED or KILLED
    start_time: int  # in milliseconds
    artifact_uri: str
    params: dict[str, str]
    metrics: dict[str, float]  # the last value of each
    tags: dict[str, str]
    damage: str = ""  # what is wrong with a finished run's files, once `inspected` has looked

    @classmethod
    def of(cls, run: Run) -> Self:
        info = run.info
        data = run.data
        if int(data.tags.get(names.FORMAT, 0)) > names.FORMAT_VERSION:
            raise LaeError(f"run {info.run_id} was stored by a newer lae (format {data.tags[names.FORMAT]}): upgrade")
        about = info.run_id, info.experiment_id, info.run_name, info.status, info.start_time, info.artifact_uri
        return cls(*about, data.params, data.metrics, data.tags)

    @property
    def outcome(self) -> str:
        """finished, diverged, failed, pruned, unfinished or damaged."""
        if self.damage:
            return "damaged"
        if self.status == "FAILED":
            return self.tags.get(names.FAILURE, "failed")
        if self.status == "KILLED" and names.PRUNED in self.tags:
            return "pruned"
        return "finished" if self.status == "FINISHED" else "unfinished"

    @property
    def is_settled(self) -> bool:
        """Whether training it again could only give the same."""
        return self.outcome in ("finished", "diverged")


class Store:
    """With `create`, a missing store is made. With `read_only`, not even a moved one is written to."""

    def __init__(self, location: Location, create: bool = False, read_only: bool = False) -> None:
        self.location = location
        self.uri = database.sqlite_uri(location.database) if location.database else location.uri
        with self.guard():
            if location.is_server:  # MLflow would retry for minutes
                http_request(get_default_host_creds(location.uri), "/health", "GET", max_retries=0, timeout=5)
            elif location.is_sql and create:
                with self.lock():
                    self._create_unless_there()
            elif location.is_sql and not self._is_there():
                remedy = "run a sweep in this folder first, or name the store"
                if location.state.exists():
                    remedy = "its first sweep is still starting, or was stopped early and must be run again"
                raise NoStoreError(f"there is no store at {location}: {remedy}")
            if location.database and location.artifacts and not read_only and os.access(location.database, os.W_OK):
                database.follow_move(location.database, location.artifacts)
            self.client = MlflowClient(self.uri)

    def _is_there(self) -> bool:
        return not self.location.is_new and database.holds_a_store(self.location, self.uri)

    def _create_unless_there(self) -> None:
        if self._is_there():
            return
        if self.location.database:
            database.create_sqlite(self.location.database, self.location.state)
        else:
            MlflowClient(self.uri)

    @contextmanager
    def guard(self) -> Iterator[None]:
        """Around every use of MLflow. It turns each library's errors into ours."""
        try:
            with quiet_and_quick():
                yield
        except (MlflowException, sqlalchemy.exc.SQLAlchemyError, sqlite3.Error, OSError, ImportError) as error:
            deleted = re.search(r"run \w+ must be in (the )?'active'|Run with id=\w+ not found", str(error))
            kind = DeletedError if deleted else LaeError
            raise kind(f"the store at {self.location} failed: {_reason(error)}") from error

    def lock(self, name: str = "store") -> FileLock:
        """Held to create things or take them over, which launches would otherwise race to do."""
        self.location.state.mkdir(parents=True, exist_ok=True)
        return FileLock(self.location.state / f"{name}.lock")

    def experiment(self, name: str) -> str | None:
        """Its id, if there is one of that name."""
        with self.guard():
            experiment: Experiment | None = self.client.get_experiment_by_name(name)
        if experiment and experiment.lifecycle_stage == "deleted":
            raise LaeError(
                f"the experiment {name!r} was deleted, and MLflow keeps its name: choose another with "
                f"tracking.experiment=NAME, or run `mlflow experiments restore -x {experiment.experiment_id}`"
            )
        return experiment.experiment_id if experiment else None

    def create_experiment(self, name: str, artifacts: str | None) -> str:
        """Its tag makes the UI open in the view for training."""
        with self.guard():
            return self.client.create_experiment(name, artifacts, {"mlflow.experimentKind": "custom_model_development"})

    def tag_experiment(self, experiment_id: str, key: str, value: str) -> None:
        with self.guard():
            self.client.set_experiment_tag(experiment_id, key, value)

    def search(
        self, kind: str, *conditions: str, experiment_id: str | None = None, deleted: bool = False
    ) -> list[StoredRun]:
        """Oldest first, in one experiment or in all."""
        stage = ViewType.DELETED_ONLY if deleted else ViewType.ACTIVE_ONLY
        query = " AND ".join([has_tag(names.KIND, kind), *conditions])
        with self.guard():
            experiments: list[Any] = [experiment_id]
            if experiment_id is None:
                experiments = [experiment.experiment_id for experiment in _all_pages(self.client.search_experiments)]
            search = functools.partial(
                self.client.search_runs, experiments, query, stage, 1000, ["attributes.start_time ASC"]
            )
            # By id, since a run that is created meanwhile can push another onto two pages.
            runs = {run.info.run_id: StoredRun.of(run) for run in _all_pages(search)} if experiments else {}
        return list(runs.values())

    def get(self, run_id: str) -> StoredRun:
        with self.guard():
            return StoredRun.of(self.client.get_run(run_id))

    def create(
        self, experiment_id: str, kind: str, name: str, tags: Mapping[str, str], start_time: int | None = None
    ) -> StoredRun:
        tags = {names.FORMAT: str(names.FORMAT_VERSION), names.KIND: kind, **tags}
        with self.guard():
            return StoredRun.of(self.client.create_run(experiment_id, start_time, tags, name[:250]))

    def log(
        self,
        run: StoredRun,
        points: Iterable[Point] = (),
        params: Mapping[str, str] | None = None,
        tags: Mapping[str, str] | None = None,
    ) -> None:
        now = time.time_ns() // 1_000_000
        with self.guard():
            self.client.log_batch(
                run.id,
                [Metric(key, value, now, step) for key, value, step in points],
                [Param(key, value[:6000]) for key, value in (params or {}).items()],
                [RunTag(key, value[:LONGEST_TAG]) for key, value in (tags or {}).items()],
                synchronous=True,
            )

    def logged_steps(self, run: StoredRun) -> dict[str, set[int]]:
        with self.guard():
            return {key: {point.step for point in self.client.get_metric_history(run.id, key)} for key in run.metrics}

    def set_status(self, run: StoredRun, status: str) -> None:
        with self.guard():
            if status == "RUNNING":
                self.client.update_run(run.id, status)
            else:
                self.client.set_terminated(run.id, status)

    def untag(self, run: StoredRun, key: str) -> None:
        with self.guard():
            self.client.delete_tag(run.id, key)

    def delete(self, run: StoredRun) -> None:
        with self.guard():
            self.client.delete_run(run.id)

    def restore(self, run: StoredRun) -> None:
        with self.guard():
            self.client.restore_run(run.id)

    def _folder(self, run: StoredRun) -> Path | None:
        """A run's files, if they are on a disk. Beside SQLite, they are found even in a read-only copy."""
        if self.location.artifacts and run.artifact_uri.endswith(f"/mlartifacts/{run.id}/artifacts"):
            return self.location.artifacts / run.id / "artifacts"
        is_path = run.artifact_uri.startswith(("file:", "/"))
        return Path(local_file_uri_to_path(run.artifact_uri)) if is_path else None

    def has_on_disk(self, run: StoredRun) -> bool:
        return self._folder(run) is not None

    def _repository(self, run: StoredRun) -> ArtifactRepository:
        return get_artifact_repository(run.artifact_uri, tracking_uri=self.location.uri)

    def write(self, run: StoredRun, files: Mapping[str, bytes]) -> None:
        with self.guard():
            if folder := self._folder(run):
                write_durably(folder, files)
                return
            with tempfile.TemporaryDirectory() as staging:
                write_durably(Path(staging), files)
                self._repository(run).log_artifacts(staging)

    @contextmanager
    def writing(self, run: StoredRun, files: Mapping[str, bytes]) -> Iterator[None]:
        """`write`, done by the end of the block. The wait for a disk passes while the block runs."""
        folder = self._folder(run)
        if folder is None:
            yield
            if files:
                self.write(run, files)
            return
        with self.guard(), ThreadPoolExecutor(1) as aside:
            written = aside.submit(write_durably, folder, files)
            yield
            written.result()

    def read(self, run: StoredRun, name: str) -> bytes:
        with self.guard():
            if folder := self._folder(run):
                return (folder / name).read_bytes()
            with tempfile.TemporaryDirectory() as staging:
                return Path(self._repository(run).download_artifacts(name, staging)).read_bytes()

    def arrays(self, run: StoredRun, name: str) -> Arrays:
        """The content of one of a finished run's .npz files."""
        try:
            return from_npz(self.read(run, name))
        except zipfile.BadZipFile as error:  # on a server, only the sizes were checked
            raise LaeError(f"{name} of run {run.id} is damaged: delete that run, and repeat its sweep") from error

    def evidence(self, run: StoredRun) -> Evidence:
        """What there is to judge a finished run by."""
        return Evidence(run.params, run.metrics, functools.partial(self.arrays, run))

    def sizes(self, run: StoredRun, within: str = "") -> dict[str, int | None]:
        """The size of each file in one of the run's folders, by its name. A server may not tell."""
        with self.guard():
            if folder := self._folder(run):
                return {path.name: path.stat().st_size for path in (folder / within).glob("[!.]*")}
            listed = self._repository(run).list_artifacts(within or None)
            return {Path(file.path).name: file.file_size for file in listed if not file.is_dir}


def has_tag(key: str, value: str) -> str:
    """A search condition. The value is one of our own ids, never a user's text."""
    return f"tags.`{key}` = '{value}'"


def _all_pages(search: Callable[..., Any]) -> Iterator[Any]:
    page = search()
    yield from page
    while page.token:
        page = search(page_token=page.token)
        yield from page


def _reason(error: Exception) -> str:
    text = str(error)
    if refusal := re.search(r"SSLError\(.*?(\[SSL.*?) \(_ssl", text):
        advice = ". Name its certificate in MLFLOW_TRACKING_SERVER_CERT_PATH" if "CERTIFICATE" in text else ""
        return f"no TLS connection to the server could be made: {refusal[1]}{advice}"
    if "NameResolutionError" in text:
        return "no host has that name"
    if re.search(r"Max retries exceeded|API request to \S+ failed with (timeout )?exception", text):
        return "the server does not answer"
    if "got unsupported URI" in text:
        return "no installed plugin of MLflow's opens an address of this kind"
    return without_passwords(cause(error))
