"""Whose sweep is whose, on a store that several people share."""

import getpass
import os
from collections.abc import Sequence

from lae.tracking import names
from lae.tracking.store import StoredRun


def user_name() -> str:
    """The name that logs in to the tracking server, or else the account's."""
    try:
        return os.environ.get("MLFLOW_TRACKING_USERNAME") or getpass.getuser()
    except KeyError, OSError:  # a container's user may have no name
        return "unknown"


def mine(sweeps: Sequence[StoredRun]) -> list[StoredRun]:
    """Those that this person launched."""
    name = user_name()
    return [sweep for sweep in sweeps if sweep.tags.get(names.USER) == name]
