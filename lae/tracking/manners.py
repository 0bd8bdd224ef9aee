"""MLflow's defaults, changed only while lae calls it, so that the caller's own logging and MLflow stay as they are.

Import this before MLflow. By its defaults it would close the caller's log handlers on import, narrate to the terminal,
log a traceback for each error that it also raises, and retry an unreachable server for four minutes.
"""

import importlib
import logging
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

SETTINGS = {
    "MLFLOW_CONFIGURE_LOGGING": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
    "MLFLOW_HTTP_REQUEST_BACKOFF_FACTOR": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
    "MLFLOW_UV_AUTO_DETECT": "false",  # or the working folder's project would go into an exported model
}
LOGGERS = ("mlflow", "alembic", "urllib3")


@contextmanager
def quiet_and_quick() -> Iterator[None]:
    """For one use of MLflow. A variable that the user has set is respected."""
    unset = {name: value for name, value in SETTINGS.items() if name not in os.environ}
    levels = {logger: logger.level for logger in map(logging.getLogger, LOGGERS)} if unset else {}
    os.environ.update(unset)
    for logger in levels:
        logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        for name in unset:
            os.environ.pop(name, None)
        for logger, level in levels.items():
            logger.setLevel(level)


with quiet_and_quick(), warnings.catch_warnings():
    warnings.filterwarnings("ignore", "IProgress not found")  # from tqdm, in a notebook without widgets
    for _module in ("mlflow", "alembic.script"):
        importlib.import_module(_module)
