"""Where a store is, and the files that go with it. This needs no MLflow, whose import takes a second."""

import hashlib
import os
import re
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from platformdirs import user_data_path, user_state_path

from lae.errors import LaeError
from lae.passwords import masked, unmasked

SQLITE = "sqlite:///"
STORE_HELP = "default: MLFLOW_TRACKING_URI, else mlflow.db in this folder"
DATABASES = ("postgresql", "mysql", "mssql", "sqlite")  # which MLflow opens through SQLAlchemy


@dataclass(frozen=True)
class Location:
    """A store's address."""

    uri: str
    database: Path | None  # the file, if the store is SQLite

    @classmethod
    def of(cls, uri: str | None = None) -> Self:
        """By default MLFLOW_TRACKING_URI, or else mlflow.db in the working folder."""
        uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or "mlflow.db"
        uri = unmasked(uri)
        if uri.startswith(SQLITE) or ("://" not in uri and uri.endswith((".db", ".sqlite", ".sqlite3"))):
            database = Path(uri.removeprefix(SQLITE)).expanduser().resolve()
            return cls(f"{SQLITE}{database}", database)
        if uri.startswith("file:") or ("://" not in uri and not uri.startswith("databricks")):
            raise LaeError(
                f"the store {uri!r} is a folder, and MLflow no longer keeps runs in one: "
                "give a database, such as sqlite:///mlflow.db, or a server, such as http://localhost:5000"
            )
        location = cls(uri.rstrip("/"), None)
        # Libraries would take a piece of such a password for the host, look that up, and print it.
        # SQLAlchemy reads from the first colon to the first @ as the password, even if that @ is in the query.
        misleading = r"(?!\d+/)[^@]*[/?#].*@" if location.is_server else r"[^@]*@[^?]*@|\d+/[^@]*\?.*@"
        if re.match(rf"[^:]+://[^/:@]*:({misleading})", uri):
            raise LaeError(f"the password in {location} must be percent-encoded, as in %40 for @ and %2F for /")
        return location

    def __str__(self) -> str:
        return str(self.database or self.masked_uri)

    @property
    def masked_uri(self) -> str:
        """With no password."""
        return masked(self.uri)

    @property
    def is_new(self) -> bool:
        """Whether it is an SQLite file that has yet to be made."""
        return self.database is not None and not (self.database.exists() and self.database.stat().st_size)

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    @property
    def is_sql(self) -> bool:
        return re.split("[+:]", self.uri)[0] in DATABASES

    @property
    def artifacts(self) -> Path | None:
        """The folder of the runs' files, if the store is SQLite."""
        return self.database and self.database.with_name("mlartifacts")

    def place_for_files(self, wanted: str | None) -> str | None:
        """The address for a new experiment's files, or None to leave it to the server."""
        if self.artifacts:
            if wanted:
                raise LaeError(f"tracking.artifacts={wanted}: an SQLite store keeps its files beside it")
            return self.artifacts.as_uri()
        if wanted:
            return unmasked(wanted) if ":/" in wanted else Path(wanted).expanduser().resolve().as_uri()
        # A database has no folder of its own, and MLflow would take the working one.
        return (user_data_path("lae") / "artifacts").as_uri() if self.is_sql else None

    @property
    def state(self) -> Path:
        """The folder of locks and checkpoints."""
        if self.database:
            return self.database.with_name(f"{self.database.name}.lae")
        return user_state_path("lae") / _short_hash(self.uri)

    @property
    def realm(self) -> str:
        """Launches in one realm see each other's locks, so they can tell the living from the dead."""
        return "store" if self.database else _short_hash(f"{socket.gethostname()} {self.state}")


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]
