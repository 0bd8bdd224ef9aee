"""The two ways in from Hydra: one job, or a whole grid."""

from collections.abc import Sequence
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobStatus, env_override
from hydra.experimental.callback import Callback
from hydra.types import HydraContext, RunMode, TaskFunction
from omegaconf import DictConfig, OmegaConf

from lae import grid, metrics
from lae.cli.launch import launch
from lae.errors import LaeError
from lae.runner.identity import digest
from lae.runner.plan import plan
from lae.typos import NEEDS_OUR_SWEEPER

BASIC_LAUNCHER = "hydra._internal.core_plugins.basic_launcher.BasicLauncher"


def run_job(config: DictConfig) -> float | None:
    """A single run, or one job of a stock sweeper or launcher.

    Returns its test error, or its training error if it has no test rows. A dry run returns nothing.
    """
    if config.cases:
        raise LaeError(NEEDS_OUR_SWEEPER)
    hydra = HydraConfig.get()
    jobs = [grid.resolve(config, hydra)]
    if hydra.mode == RunMode.MULTIRUN:
        saved = Path(hydra.runtime.cwd, hydra.sweep.dir, "multirun.yaml")  # the only record of the launch's overrides
        overrides = OmegaConf.load(saved).hydra.overrides if saved.exists() else hydra.overrides
        request = grid.request(jobs, hydra, [*overrides.task, *overrides.hydra], multirun=True)
        launch_id = digest([str(saved), saved.exists() and saved.stat().st_mtime_ns])
        outcomes = launch(request, launch_id, inline=True)
    else:
        outcomes = launch(grid.request(jobs, hydra, hydra.overrides.task, multirun=False))
    if not outcomes:
        return None
    results = outcomes[0].metrics
    return results.get(metrics.TEST_ERROR, results[metrics.TRAIN_ERROR])


def run_grid(context: HydraContext, task: TaskFunction, config: DictConfig, arguments: Sequence[str]) -> None:
    """A whole sweep under -m: in one launch, unless it needs a launcher of Hydra's."""
    expanded = grid.Grid(context.config_loader, config)
    jobs = expanded.jobs(arguments)
    request = grid.request(expanded.resolve_all(jobs), config.hydra, arguments, multirun=True)
    # Callbacks, and variables that differ between jobs, need each run to be a job of Hydra's own.
    job_by_job = len(expanded.environments) > 1 or _has_job_callbacks(context)
    if request.settings.dry_run or (config.hydra.launcher._target_ == BASIC_LAUNCHER and not job_by_job):
        with env_override(expanded.environments[0]):
            launch(request)
        return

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
