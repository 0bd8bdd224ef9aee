"""python -m lae.train [-m] [overrides]"""

import gc
import os
import sys

from lae.runner import processes

NEEDS_NO_WORKERS = ("-h", "--help", "dry_run=", "compute.scheduler=", "hydra/")

# Before any other import, because the workers' import of PyTorch is what a sweep waits for longest.
if __name__ == "__main__" and not any(word.startswith(NEEDS_NO_WORKERS) for word in sys.argv):
    processes.warm_up()

import hydra
from omegaconf import DictConfig

from lae.config import CONFIG_DIR
from lae.errors import LaeError, cause, exit_on_error
from lae.overrides import expand_geomspace
from lae.passwords import mask_override
from lae.typos import explained


@hydra.main(version_base="1.3", config_path=str(CONFIG_DIR), config_name="config")
def main(config: DictConfig) -> float | None:
    """Train one run, and return its error for a sweeper to minimise."""
    from lae.cli.entry import run_job

    return run_job(config)


def _for_hydra(words: list[str]) -> list[str]:
    """The command line as Hydra is to see it. Its parser refuses overrides on both sides of -m."""
    multirun = [word for word in words if word in ("-m", "--multirun")]
    return multirun[:1] + [mask_override(expand_geomspace(word)) for word in words if word not in multirun]


if __name__ == "__main__":
    gc.set_threshold(100_000)  # the default spends a quarter of MLflow's start-up looking for garbage
    os.environ["HYDRA_FULL_ERROR"] = "1"  # Hydra then raises its errors, where it would print them
    with exit_on_error(), explained():
        try:
            sys.argv[1:] = _for_hydra(sys.argv[1:])
            main()
        except ValueError as error:
            if not str(error).startswith("Only one of"):  # Hydra's word on flags that clash
                raise
            raise LaeError(f"{cause(error)}. To see a sweep's runs, add dry_run=true.") from None
        finally:
            gc.freeze()  # nothing is worth collecting on the way out
