"""The two ways in from Hydra: one job, or a whole grid."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobStatus, env_override
from hydra.experimental.callback import Callback
from hydra.types import HydraContext, RunMode, TaskFunction
from omegaconf import DictConfig, OmegaConf

from lae import grid, metrics
from lae.cli.launch import UnfinishedError, launch
from lae.data.splits import VALIDATION, VALIDATION_FRACTION
from lae.errors import LaeError
from lae.runner.events import Ended
from lae.runner.identity import digest
from lae.runner.plan import plan
from lae.typos import NEEDS_OUR_SWEEPER

BASIC_LAUNCHER = "hydra._internal.core_plugins.basic_launcher.BasicLauncher"
GRID_SWEEPERS = ("hydra._internal.core_plugins.basic_sweeper.BasicSweeper", "hydra_plugins.lae_sweeper.GridSweeper")


def run_job(config: DictConfig) -> float | None:
    """A single run, or one job of a stock sweeper or launcher.

    Returns its validation error, or with no such rows its test or training error. A dry run returns nothing. For a
    sweeper that minimises, there are validation rows, and a run that diverges gives infinity.
    """
    if config.cases or "search" in config:
        raise LaeError(NEEDS_OUR_SWEEPER)
    hydra = HydraConfig.get()
    minimises = hydra.mode == RunMode.MULTIRUN and hydra.sweeper._target_ not in GRID_SWEEPERS
    has_chosen_rows = any(VALIDATION in line for line in hydra.overrides.task)
    if minimises and not has_chosen_rows and config.split.get("validation_fraction") == 0:
        config.split.validation_fraction = VALIDATION_FRACTION
    jobs = [grid.resolve(config, hydra)]
    try:
        outcomes = _launch_job(jobs, hydra)
    except UnfinishedError as error:
        if minimises and error.outcomes[0].status == "diverged":
            return math.inf
        raise
    if not outcomes:
        return None
    results = outcomes[0].metrics
    return results.get(metrics.VALIDATION_ERROR, results.get(metrics.TEST_ERROR, results[metrics.TRAIN_ERROR]))


def _launch_job(jobs: list[grid.Job], hydra: Any) -> list[Ended]:
    if hydra.mode != RunMode.MULTIRUN:
        return launch(grid.request(jobs, hydra, hydra.overrides.task, multirun=False))
    saved = Path(hydra.runtime.cwd, hydra.sweep.dir, "multirun.yaml")  # the only record of the launch's overrides
    overrides = OmegaConf.load(saved).hydra.overrides if saved.exists() else hydra.overrides
    request = grid.request(jobs, hydra, [*overrides.task, *overrides.hydra], multirun=True)
    return launch(request, digest([str(saved), saved.exists() and saved.stat().st_mtime_ns]), inline=True)


def run_grid(context: HydraContext, task: TaskFunction, config: DictConfig, arguments: Sequence[str]) -> None:
    """A whole sweep under -m: in one launch, unless it needs a launcher of Hydra's."""
    expanded = grid.Grid(context.config_loader, config)
    request = expanded.request(arguments)
    if request.settings.search:
        if config.hydra.launcher._target_ != BASIC_LAUNCHER:
            raise LaeError("a search has workers of its own: leave out hydra/launcher, and see compute.scheduler")
        with env_override({str(name): str(value) for name, value in config.hydra.job.env_set.items()}):
            launch(request)
        return
    # Callbacks, and variables that differ between jobs, need each run to be a job of Hydra's own.
    job_by_job = len(expanded.environments) > 1 or _has_job_callbacks(context)
    if request.settings.dry_run or (config.hydra.launcher._target_ == BASIC_LAUNCHER and not job_by_job):
        with env_override(expanded.environments[0]):
            launch(request)
        return

    jobs = expanded.jobs(arguments)
    plan(request.specs)  # to refuse a bad grid before any job starts
    folder = Path(config.hydra.sweep.dir)
    folder.mkdir(parents=True, exist_ok=True)
    OmegaConf.save(config, folder / "multirun.yaml")
    launcher = Plugins.instance().instantiate_launcher(hydra_context=context, task_function=task, config=config)
    results = launcher.launch([[*job, "cases=null"] for job in jobs], initial_job_idx=0)
    if failed := [result for result in results if result.status is not JobStatus.COMPLETED]:
        lines = (f"\n  {' '.join(list(result.overrides or ())[:-1])}: {result._return_value}" for result in failed)
        raise LaeError(f"{len(failed)} of {len(jobs)} jobs did not finish{''.join(lines)}")


def _has_job_callbacks(context: HydraContext) -> bool:
    return any(
        getattr(type(callback), event, None) is not getattr(Callback, event)
        for callback in context.callbacks.callbacks
        for event in ("on_job_start", "on_job_end")
    )
