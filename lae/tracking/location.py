"""Where a store is, and the files that go with it. This needs no MLflow, whose import takes a second."""

import hashlib
import os
import socket
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from platformdirs import user_state_path

from lae.errors import LaeError
from lae.text import without_passwords

SQLITE = "sqlite:///"
STORE_HELP = "default: MLFLOW_TRACKING_URI, else mlflow.db in this folder"


@dataclass(frozen=True)
class Location:
    uri: str
    database: Path | None  # the file, if the store is SQLite

    @classmethod
    def of(cls, uri: str | None = None) -> Self:
        uri = uri or os.environ.get("MLFLOW_TRACKING_URI") or "mlflow.db"
        if uri.startswith(SQLITE) or ("://" not in uri and uri.endswith((".db", ".sqlite", ".sqlite3"))):
            database = Path(uri.removeprefix(SQLITE)).expanduser().resolve()
            return cls(f"{SQLITE}{database}", database)
        if uri.startswith("file:") or ("://" not in uri and uri != "databricks"):
            raise LaeError(
                f"the store {uri!r} is a folder, and MLflow no longer keeps runs in one: "
                "give a database, such as sqlite:///mlflow.db, or a server, such as http://localhost:5000"
            )
        return cls(uri.rstrip("/"), None)

    def __str__(self) -> str:
        return str(self.database or without_passwords(self.uri))

    @property
    def is_new(self) -> bool:
        return self.database is not None and not (self.database.exists() and self.database.stat().st_size)

    @property
    def is_server(self) -> bool:
        return self.uri.startswith(("http://", "https://"))

    @property
    def artifacts(self) -> Path | None:
        return self.database and self.database.with_name("mlartifacts")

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
