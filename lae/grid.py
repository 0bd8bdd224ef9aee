"""From Hydra's overrides to each job's config.

Hydra's stock sweeper composes every job anew. Here each combination of groups is composed once, and the plain values
that are swept are set on it.
"""

import itertools
import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from hydra.core.config_loader import ConfigLoader
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, OverrideType
from hydra.core.utils import env_override
from omegaconf import DictConfig, OmegaConf, flag_override
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from lae.cli.launch import Request
from lae.config.parse import parse
from lae.config.spec import GROUPS, RunSpec, Settings, as_typed
from lae.errors import LaeError, cause
from lae.text import without_passwords

MAX_RUNS = 20_000
NO_PART_OF_A_NAME = ("tracking.", "compute.", "rerun=", "fail_fast=", "hydra.job.env_set", "dry_run=")
Jobs = Sequence[tuple[RunSpec, Settings]]
Axes = dict[str, list[str]]  # each key, with an override for each of its values


def resolve(config: DictConfig, choices: Mapping[str, str]) -> tuple[RunSpec, Settings]:
    try:
        plain: dict[str, Any] = {
            str(key): OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
            if OmegaConf.is_config(value := config[key])
            else value
            for key in config
            if key != "hydra"
        }
    except MissingMandatoryValue as error:
        raise LaeError(f"{error.full_key} needs a value") from None
    except OmegaConfBaseException as error:
        raise LaeError(f"{error.full_key}: {cause(error)}") from None
    for group in GROUPS:
        if isinstance(plain.get(group), dict):
            plain[group]["name"] = choices.get(group)
    return parse(plain)


def request(jobs: Jobs, hydra: Any, overrides: Sequence[str], multirun: bool) -> Request:
    """`hydra` is the config's node of that name, and `overrides` are those of the whole launch."""
    specs, settings = zip(*jobs, strict=True)
    if len(set(settings)) > 1:
        raise LaeError("dry_run, rerun, fail_fast, tracking and compute hold for a whole sweep, and cannot be swept")
    science = [line for line in overrides if not line.lstrip("+").startswith(NO_PART_OF_A_NAME)]
    preset = hydra.runtime.choices.get("experiment")
    name = settings[0].tracking.name or preset or " ".join(science) or "defaults"
    folders = [source.path for source in hydra.runtime.config_sources if source.provider == "command-line"]
    words = [*["-m"] * multirun, *(f"--config-dir={folder}" for folder in folders), *overrides]
    return Request(specs, settings[0], name, without_passwords(f"python -m lae.train {shlex.join(words)}".strip()))


class Grid:
    def __init__(self, loader: ConfigLoader, master: DictConfig) -> None:
        self._loader, self._master = loader, master
        self._parser = OverridesParser.create(config_loader=loader)
        self._templates: dict[tuple[tuple[str, ...], ...], DictConfig] = {}
        self.environments: list[dict[str, str]] = []  # the distinct values of hydra.job.env_set so far
        self._parsed: dict[str, Override] = {}
        self._groups = set(master.hydra.runtime.choices) | set(GROUPS) | {"experiment"}

    def jobs(self, arguments: Sequence[str]) -> list[tuple[str, ...]]:
        """The overrides of each job. Each preset brings its own grid, and the command line wins over it."""
        given = self._axes(arguments)
        grids = [
            self._axes([f"{key}={as_typed(value)}" for key, value in case.items()]) | given | preset
            for preset, sweeper in self._presets(given)
            for case in ((sweeper["params"] or {}) | case for case in sweeper["cases"] or [{}])
        ]
        if sum(math.prod(map(len, grid.values())) for grid in grids) > MAX_RUNS:
            raise LaeError(f"the grid has more than the limit of {MAX_RUNS:,} runs: split it into several sweeps")
        jobs = [job for grid in grids for job in itertools.product(*grid.values())]
        if not jobs:
            raise LaeError("the grid is empty: one of its ranges holds no value")
        return jobs

    def _presets(self, given: Axes) -> Iterator[tuple[Axes, Any]]:
        if len(given.get("experiment", ())) < 2:
            yield {}, OmegaConf.to_container(self._master.hydra.sweeper, resolve=True)
            return
        for line in given["experiment"]:
            sweeper = self._loader.load_sweep_config(self._master, [line]).hydra.sweeper
            yield {"experiment": [line]}, OmegaConf.to_container(sweeper, resolve=True)

    def _axes(self, arguments: Sequence[str]) -> Axes:
        axes = {}
        for override in self._parser.parse_overrides(list(arguments)):
            written = override.get_key_element()
            key = written.lstrip("+")
            if not override.is_sweep_override():
                axes[key] = [str(override.input_line)]
            elif override.is_discrete_sweep():
                axes[key] = [
                    f"{written}={value}" for value in itertools.islice(override.sweep_string_iterator(), MAX_RUNS + 1)
                ]
            else:
                raise LaeError(f"{override.input_line}: a grid takes lists and ranges, such as 1,2,3 or range(3)")
        return axes

    def _is_plain(self, line: str) -> bool:
        if line not in self._parsed:
            self._parsed[line] = self._parser.parse_override(line)
        override = self._parsed[line]
        changes_a_value = override.type is OverrideType.CHANGE and not isinstance(override.value(), dict)
        return changes_a_value and override.package is None and override.key_or_group not in self._groups

    def resolve(self, job: tuple[str, ...], number: int = 0) -> tuple[RunSpec, Settings]:
        """The config that Hydra would give to the job of this `number`."""
        plain = [self._parsed[line] for line in job if self._is_plain(line)]
        others = tuple(line for line in job if not self._is_plain(line))
        # Jobs that set the same keys can take turns on one copy, which saves copying it for each.
        template = others, tuple(override.key_or_group for override in plain)
        if template not in self._templates:
            config = self._loader.load_sweep_config(self._master, list(job))
            if _needs_hydra(config):
                return self._resolve_as_a_job(config, number)
            self._templates[template] = config
            self._note_environment({})
        config = self._templates[template]
        for override in plain:
            OmegaConf.update(config, override.key_or_group, override.value())
        return resolve(config, config.hydra.runtime.choices)

    def _resolve_as_a_job(self, config: DictConfig, number: int) -> tuple[RunSpec, Settings]:
        with flag_override(config.hydra, "readonly", False):
            config.hydra.job.id = config.hydra.job.num = number
        outer = HydraConfig.instance().cfg
        HydraConfig.instance().set_config(config)
        try:
            environment = {str(name): str(value) for name, value in config.hydra.job.env_set.items()}
            self._note_environment(environment)
            with env_override(environment):
                return resolve(config, config.hydra.runtime.choices)
        except OmegaConfBaseException as error:
            raise LaeError(f"{error.full_key}: {cause(error)}") from None
        finally:
            HydraConfig.instance().cfg = outer

    def _note_environment(self, environment: dict[str, str]) -> None:
        if environment not in self.environments:
            self.environments.append(environment)


def _needs_hydra(config: DictConfig) -> bool:
    """Whether it sets variables or reads `${hydra:...}`, either of which may differ from job to job."""
    settings = str([value for key, value in config.items_ex(resolve=False) if key != "hydra"])
    return bool(config.hydra.job.env_set) or "${hydra:" in settings
