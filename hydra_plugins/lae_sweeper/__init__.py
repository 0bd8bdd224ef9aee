"""The sweeper that hands a whole grid to lae's runner. Every Hydra app imports this file, so it imports little."""

from dataclasses import dataclass
from typing import Any

from hydra.core.config_store import ConfigStore
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig


@dataclass
class GridSweeperConfig:
    _target_: str = "hydra_plugins.lae_sweeper.GridSweeper"
    params: dict[str, str] | None = None  # the grid, as for Hydra's basic sweeper
    cases: list[Any] | None = None  # several grids, each laid over `params`


class GridSweeper(Sweeper):
    def __init__(self, **_: Any) -> None:
        """The grid is read from the config, where each preset of a sweep has its own."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._launch = hydra_context, task_function, config

    def sweep(self, arguments: list[str]) -> None:
        from lae.cli.entry import run_grid

        run_grid(*self._launch, arguments)


ConfigStore.instance().store(group="hydra/sweeper", name="lae", node=GridSweeperConfig, provider="lae")
