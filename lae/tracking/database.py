"""What MLflow's client would do wrongly to a database, or cannot do: create it, check its schema, follow a move."""

import os
import shlex
import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

import mlflow
import sqlalchemy
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

from lae.disk import sync_file, sync_folder
from lae.errors import LaeError
from lae.passwords import masked
from lae.tracking import names
from lae.tracking.location import SQLITE, Location

MIGRATIONS = Path(mlflow.__file__).parent / "store" / "db_migrations"


def sqlite_uri(path: Path) -> str:
    """SQLAlchemy decodes the path in an address."""
    return SQLITE + "".join(quote(letter) if letter in "%?" else letter for letter in str(path))


def create_sqlite(path: Path, drafts: Path) -> None:
    """Build it aside, then rename: one that is killed amid its migrations never opens again."""
    for leftover in drafts.glob("draft-*"):
        leftover.unlink()
    draft = drafts / f"draft-{os.getpid()}-{time.time_ns()}.db"
    with _drafting():
        mlflow.MlflowClient(sqlite_uri(draft))
    sync_file(draft)
    draft.replace(path)
    sync_folder(path.parent)


@contextmanager
def _drafting() -> Iterator[None]:
    """Waiting for the disk after each migration would double their time. Windows renames no file that is open."""
    engines = set()

    def relax(connection: sqlite3.Connection, _: object) -> None:
        connection.executescript("PRAGMA synchronous = OFF; PRAGMA journal_mode = MEMORY")

    def remember(connection: sqlalchemy.Connection) -> None:
        engines.add(connection.engine)

    sqlalchemy.event.listen(sqlalchemy.Engine, "connect", relax)
    sqlalchemy.event.listen(sqlalchemy.Engine, "engine_connect", remember)
    try:
        yield
    finally:
        sqlalchemy.event.remove(sqlalchemy.Engine, "connect", relax)
        sqlalchemy.event.remove(sqlalchemy.Engine, "engine_connect", remember)
        for engine in engines:
            engine.dispose()


def holds_a_store(location: Location, uri: str) -> bool:
    """Whether the database has MLflow's tables. It refuses those of another version, which MLflow would migrate."""
    with sqlalchemy.create_engine(uri, poolclass=sqlalchemy.NullPool).connect() as connection:
        if location.database:  # MLflow would add its tables to any SQLite file
            connection.exec_driver_sql("PRAGMA busy_timeout = 20000")
            connection.exec_driver_sql("SELECT 1 FROM experiments, runs LIMIT 1")
        elif not sqlalchemy.inspect(connection).has_table("experiments"):
            return False
        revision = MigrationContext.configure(connection).get_current_revision()
    migrations = ScriptDirectory(str(MIGRATIONS))
    if revision == migrations.get_current_head():
        return True
    if revision is None or revision in {script.revision for script in migrations.walk_revisions()}:
        raise LaeError(
            f"the store at {location} was made by an MLflow older than this one ({mlflow.__version__}), and is left "
            "as it is. Once upgraded, it no longer opens in the older one. To upgrade it, back it up and run: "
            f"mlflow db upgrade {shlex.quote(masked(uri))}"
        )
    raise LaeError(
        f"the store at {location} was made by an MLflow newer than this one ({mlflow.__version__}): "
        "run pip install --upgrade mlflow"
    )


def follow_move(database: Path, artifacts: Path) -> None:
    """Point a store that was moved or copied at the files beside it.

    MLflow holds absolute addresses and has no call to change them. Its UI lists files there, and `mlflow gc` deletes.
    """
    here = artifacts.as_uri()
    with closing(sqlite3.connect(database, timeout=20)) as connection, connection:
        moved = connection.execute(
            "SELECT experiment_id FROM experiments "
            "WHERE artifact_location LIKE 'file:%/mlartifacts' AND artifact_location != ? "
            "AND experiment_id IN (SELECT experiment_id FROM runs JOIN tags USING (run_uuid) WHERE key = ?)",
            (here, names.KIND),
        ).fetchall()
        for (experiment_id,) in moved:
            values = {"here": here, "id": experiment_id}
            connection.execute("UPDATE experiments SET artifact_location = :here WHERE experiment_id = :id", values)
            connection.execute(
                "UPDATE runs SET artifact_uri = :here || '/' || run_uuid || '/artifacts' "
                "WHERE experiment_id = :id AND artifact_uri LIKE '%/mlartifacts/' || run_uuid || '/artifacts'",
                values,
            )
