"""An open MLflow store: safe creation, paged searches, files, and errors that a user can read."""

import os
import re
import sqlite3
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self
from urllib.parse import quote

import sqlalchemy
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment, Metric, Param, Run, RunTag, ViewType
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request

from lae.errors import LaeError, cause
from lae.files import write_then_rename
from lae.text import without_passwords
from lae.tracking import names
from lae.tracking.location import SQLITE, Location

Point = tuple[str, float, int]  # a metric's name, value and step


@dataclass(frozen=True)
class StoredRun:
    id: str
    experiment_id: str
    name: str
    status: str  # MLflow's: RUNNING, FINISHED, FAILED or KILLED
    start_time: int  # in milliseconds
    artifact_uri: str
    params: dict[str, str]
    metrics: dict[str, float]  # the last value of each
    tags: dict[str, str]

    @classmethod
    def of(cls, run: Run) -> Self:
        info, data = run.info, run.data
        if int(data.tags.get(names.FORMAT, 0)) > names.FORMAT_VERSION:
            raise LaeError(f"run {info.run_id} was stored by a newer lae (format {data.tags[names.FORMAT]}): upgrade")
        identity = info.run_id, info.experiment_id, info.run_name, info.status, info.start_time, info.artifact_uri
        return cls(*identity, data.params, data.metrics, data.tags)

    @property
    def outcome(self) -> str:
        """finished, diverged, failed or unfinished."""
        if self.status == "FAILED":
            return self.tags.get(names.FAILURE, "failed")
        return "finished" if self.status == "FINISHED" else "unfinished"

    @property
    def is_settled(self) -> bool:
        """Whether training it again could only give the same."""
        return self.outcome in ("finished", "diverged")


class Store:
    def __init__(self, location: Location, create: bool = False) -> None:
        self.location = location
        self.uri = _sqlite_uri(location.database) if location.database else location.uri
        with self.guard():
            if location.is_new and not create:
                remedy = "run a sweep in this folder first, or name the store"
                if location.state.exists():
                    remedy = "its first sweep is still starting, or was stopped early and must be run again"
                raise LaeError(f"there is no store at {location}: {remedy}")
            if location.is_new:
                self._create_database()
            self._require_reachable()
            self.client = MlflowClient(self.uri)

    @contextmanager
    def guard(self) -> Iterator[None]:
        try:
            yield
        except (MlflowException, sqlalchemy.exc.SQLAlchemyError, sqlite3.Error, OSError, ImportError) as error:
            lost = re.search(r"Max retries exceeded|API request to \S+ failed with (timeout )?exception", str(error))
            reason = "the server does not answer" if lost else without_passwords(cause(error))
            raise LaeError(f"the store at {self.location} failed: {reason}") from error

    def lock(self, name: str = "store") -> FileLock:
        """Held to create things or take them over, which launches would otherwise race to do."""
        self.location.state.mkdir(parents=True, exist_ok=True)
        return FileLock(self.location.state / f"{name}.lock")

    def _create_database(self) -> None:
        """Build it aside, then rename: one that is killed amid its migrations never opens again."""
        assert self.location.database
        with self.lock():
            if self.location.is_new:
                for leftover in self.location.state.glob("draft-*"):
                    leftover.unlink()
                draft = self.location.state / f"draft-{os.getpid()}-{time.time_ns()}.db"
                with _without_syncing():
                    MlflowClient(_sqlite_uri(draft))
                with draft.open("r+b") as file:
                    os.fsync(file.fileno())
                draft.replace(self.location.database)

    def _require_reachable(self) -> None:
        """MLflow would retry for minutes, and would add its tables to any SQLite file."""
        if self.location.database:
            with closing(sqlite3.connect(self.location.database, timeout=20)) as connection:
                connection.execute("SELECT 1 FROM experiments, runs LIMIT 1")
        elif self.location.is_server:
            http_request(get_default_host_creds(self.location.uri), "/health", "GET", max_retries=0, timeout=5)
        elif not self.location.uri.startswith("databricks"):
            sqlalchemy.create_engine(self.location.uri).connect().close()

    def experiment(self, name: str) -> str | None:
        with self.guard():
            found: Experiment | None = self.client.get_experiment_by_name(name)
        if found and found.lifecycle_stage == "deleted":
            raise LaeError(
                f"the experiment {name!r} was deleted, and MLflow keeps its name: choose another with "
                f"tracking.experiment=NAME, or run `mlflow experiments restore -x {found.experiment_id}`"
            )
        return found.experiment_id if found else None

    def create_experiment(self, name: str) -> str:
        artifacts = self.location.artifacts.as_uri() if self.location.artifacts else None
        with self.guard():
            return self.client.create_experiment(name, artifacts, {"mlflow.experimentKind": "custom_model_development"})

    def search(self, kind: str, *conditions: str, experiment_id: str | None = None) -> list[StoredRun]:
        """Oldest first, in one experiment or in all."""
        found, token = dict[str, StoredRun](), None
        query = " AND ".join([has_tag(names.KIND, kind), *conditions])
        with self.guard():
            experiments = [experiment_id] if experiment_id else list(self._experiment_ids())
            while experiments:
                page = self.client.search_runs(
                    experiments, query, ViewType.ACTIVE_ONLY, 1000, ["attributes.start_time ASC"], token
                )
                found |= {run.info.run_id: StoredRun.of(run) for run in page}
                if not (token := page.token):
                    break
        return list(found.values())

    def _experiment_ids(self) -> Iterator[str]:
        token = None
        while True:
            page = self.client.search_experiments(page_token=token)
            yield from (experiment.experiment_id for experiment in page)
            if not (token := page.token):
                return

    def get(self, run_id: str) -> StoredRun:
        with self.guard():
            return StoredRun.of(self.client.get_run(run_id))

    def create(self, experiment_id: str, kind: str, name: str, tags: Mapping[str, str]) -> StoredRun:
        tags = {names.FORMAT: str(names.FORMAT_VERSION), names.KIND: kind, **tags}
        with self.guard():
            return StoredRun.of(self.client.create_run(experiment_id, tags=tags, run_name=name[:250]))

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
                [RunTag(key, value[:5000]) for key, value in (tags or {}).items()],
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

    def _folder(self, run: StoredRun) -> Path | None:
        """A run's files beside the database, where they are found even after both were moved."""
        ours = self.location.artifacts and run.artifact_uri.endswith(f"/mlartifacts/{run.id}/artifacts")
        return self.location.artifacts / run.id / "artifacts" if ours and self.location.artifacts else None

    def _repository(self, run: StoredRun) -> ArtifactRepository:
        return get_artifact_repository(run.artifact_uri, tracking_uri=self.location.uri)

    def write(self, run: StoredRun, files: Mapping[str, bytes]) -> None:
        with self.guard():
            if folder := self._folder(run):
                _write_all(folder, files)
                return
            with tempfile.TemporaryDirectory() as staging:
                _write_all(Path(staging), files)
                self._repository(run).log_artifacts(staging)

    def read(self, run: StoredRun, name: str) -> bytes:
        with self.guard():
            if folder := self._folder(run):
                return (folder / name).read_bytes()
            with tempfile.TemporaryDirectory() as staging:
                return Path(self._repository(run).download_artifacts(name, staging)).read_bytes()

    def list_files(self, run: StoredRun, within: str) -> list[str]:
        with self.guard():
            if folder := self._folder(run):
                return [f"{within}/{path.name}" for path in sorted(folder.glob(f"{within}/[!.]*"))]
            return [file.path for file in self._repository(run).list_artifacts(within)]


def has_tag(key: str, value: str) -> str:
    """A search condition. The value is one of our own ids, never a user's text."""
    return f"tags.`{key}` = '{value}'"


@contextmanager
def _without_syncing() -> Iterator[None]:
    """For a draft. Waiting for the disk after each of MLflow's migrations would double their time."""

    def relax(connection: sqlite3.Connection, _: object) -> None:
        connection.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY")

    sqlalchemy.event.listen(sqlalchemy.Engine, "connect", relax)
    try:
        yield
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "connect", relax)


def _sqlite_uri(path: Path) -> str:
    return SQLITE + "".join(quote(letter) if letter in "%?" else letter for letter in str(path))


def _write_all(folder: Path, files: Mapping[str, bytes]) -> None:
    for name, content in files.items():
        write_then_rename(folder / name, content)
