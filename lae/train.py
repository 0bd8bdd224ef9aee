"""python -m lae.train [-m] [overrides]"""

import gc
import os
import sys

import hydra
from hydra.errors import HydraException
from omegaconf import DictConfig
from omegaconf.errors import OmegaConfBaseException

from lae.config import CONFIG_DIR
from lae.errors import LaeError, cause, exit_on_error
from lae.runner import fork_server
from lae.text import without_passwords
from lae.tracking.location import UNMASKED_URI

NEEDS_NO_WORKERS = ("-h", "--help", "dry_run=", "compute.scheduler=", "hydra/")


@hydra.main(version_base="1.3", config_path=str(CONFIG_DIR), config_name="config")
def main(config: DictConfig) -> float | None:
    """Train one run, and return its test error for a sweeper to minimise."""
    from lae.cli.entry import run_job

    return run_job(config)


def _flags_first(words: list[str]) -> list[str]:
    """Hydra's parser refuses overrides on both sides of -m."""
    multirun = [word for word in words if word in ("-m", "--multirun")]
    return multirun[:1] + [word for word in words if word not in multirun]


def _without_password(word: str) -> str:
    """Hydra prints and saves its overrides, so a store's password goes round it, through the environment."""
    key, _, value = word.partition("=")
    uri = value[1:-1] if value.startswith(("'", '"')) else value.replace("\\=", "=")
    masked = without_passwords(uri)
    if key.lstrip("+") != "tracking.uri" or masked == uri or "${" in uri:
        return word
    os.environ[UNMASKED_URI] = uri
    return f"{key}='{masked}'"


if __name__ == "__main__":
    sys.argv[1:] = _flags_first([_without_password(word) for word in sys.argv[1:]])
    gc.set_threshold(100_000)  # the default spends a quarter of MLflow's start-up looking for garbage
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises its errors, where it would print them
    with exit_on_error():
        try:
            if not any(word.startswith(NEEDS_NO_WORKERS) for word in sys.argv):
                fork_server.start()  # a head start, while Hydra composes
            main()
        except HydraException as error:
            from lae.cli.typos import explain

            raise LaeError(explain(error)) from None
        except OmegaConfBaseException as error:  # in Hydra's own part of the config
            raise LaeError(f"{error.full_key}: {cause(error)}") from None
        except ValueError as error:
            if not str(error).startswith("Only one of"):  # Hydra's word on flags that clash
                raise
            raise LaeError(f"{cause(error)}. To see a sweep's runs, add dry_run=true.") from None
        finally:
            fork_server.stop()
            gc.freeze()  # nothing is worth collecting on the way out
