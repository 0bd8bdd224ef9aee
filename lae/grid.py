"""From Hydra's overrides to each job's config.

Hydra's stock sweeper composes every job anew. Here each combination of groups is composed once, and the plain values
that are swept are set on it.
"""

import functools
import itertools
import math
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl
from hydra._internal.utils import create_config_search_path
from hydra.core.config_loader import ConfigLoader
from hydra.core.config_search_path import SearchPathQuery
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, OverrideType
from hydra.core.utils import env_override, setup_globals
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf, flag_override
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from lae.config import CONFIG_DIR, GROUPS
from lae.config.converging import until_converged
from lae.config.parse import SETTINGS, parse, parse_settings
from lae.config.spec import MismatchError, RunSpec, Settings, as_typed
from lae.errors import LaeError, cause
from lae.overrides import LOG_SPACING, PAIRING, expand_geomspace
from lae.passwords import without_passwords
from lae.space import Axes, Interval, Space, spaces
from lae.typos import explained
from lae.usercode import Sources

MAX_RUNS = 20_000
NO_PART_OF_A_NAME = ("tracking", "compute", "rerun", "fail_fast", "dry_run", "hydra.job.env_set")


class Job(NamedTuple):
    """One point of a grid, checked."""

    spec: RunSpec
    settings: Settings


@dataclass(frozen=True)
class Request:
    """All that a runner needs for a sweep."""

    specs: Sequence[RunSpec]
    settings: Settings
    name: str
    command: str  # that repeats it
    spaces: Sequence[Space] = ()  # of a search, which has no `specs`


def compose(overrides: Sequence[str], config_dirs: Sequence[Path] = (), sources: Sources | None = None) -> Request:
    """Check a whole grid, as `python -m lae.train -m` does. It needs no Hydra app, and disturbs none.

    Parameters
    ----------
    overrides : sequence of str
        As on the command line.
    config_dirs : sequence of Path
        Folders with options and presets of the user's.
    sources : Sources, optional
        The user's code, if some of it has no file.

    Returns
    -------
    Request

    Examples
    --------
    >>> [spec.k for spec in compose(["k=8,32", "schedule=constant"]).specs]
    [8, 32]
    """
    setup_globals()
    search_path = create_config_search_path(str(CONFIG_DIR))
    for folder in config_dirs:
        search_path.prepend("command-line", f"file://{folder.resolve()}", SearchPathQuery(provider="schema"))
    loader = ConfigLoaderImpl(search_path)
    overrides = [expand_geomspace(override) for override in overrides]
    with explained():
        master = loader.load_configuration("config", overrides, RunMode.MULTIRUN)
        return Grid(loader, master, sources).request(overrides)


def resolve(config: DictConfig, hydra: Any, sources: Sources | None = None) -> Job:
    """One composed config, checked. `hydra` is its node of that name."""
    sources = sources or Sources()
    plain = _plain_config(config, [key for key in config if key not in ("hydra", "cases")])
    for group in GROUPS:
        if isinstance(plain.get(group), dict):
            plain[group]["name"] = hydra.runtime.choices.get(group)
    spec, settings = parse(plain, sources)
    typed = tuple(line.partition("=")[0].lstrip("+~") for line in hydra.overrides.task)
    spec = replace(spec, typed=typed, preset=hydra.runtime.choices.get("experiment"))
    return Job(until_converged(spec, {*typed, *_set_in_files(hydra)}), settings)


def _set_in_files(hydra: Any) -> set[str]:
    """The keys that a preset sets, or a YAML file of the user's."""
    folders = tuple(source.path for source in hydra.runtime.config_sources if source.schema == "file")
    choices = tuple(_plain(hydra.runtime.choices).items())
    return {key for path in _users_files(folders, choices) for key in _keys_in(path)}


@functools.lru_cache(maxsize=64)
def _users_files(folders: tuple[str, ...], choices: tuple[tuple[str, str], ...]) -> list[Path]:
    """Where the chosen options may lie, but for the built-in ones that are no presets."""
    paths = [(group, Path(folder, group, f"{name}.yaml")) for folder in folders for group, name in choices]
    return [path for group, path in paths if group == "experiment" or not path.is_relative_to(CONFIG_DIR)]


@functools.lru_cache(maxsize=64)
def _read_keys(path: Path, changed: int) -> set[str]:
    """The top-level keys of a YAML file, those of its split, and the groups that its defaults choose."""
    content = yaml.safe_load(path.read_bytes()) or {}
    entries = [entry for entry in content.get("defaults", ()) if isinstance(entry, dict)]
    groups = {key.rpartition("/")[2] for entry in entries for key in entry}
    nested = {f"{key}.{inner}" for key, value in content.items() if key == "split" for inner in value}
    return {*map(str, content), *nested, *groups}


def _keys_in(path: Path) -> set[str]:
    return _read_keys(path, path.stat().st_mtime_ns) if path.is_file() else set()


def _plain_config(config: DictConfig, keys: Sequence[Any]) -> dict[str, Any]:
    try:
        return {str(key): _plain(config[key]) for key in keys}
    except MissingMandatoryValue as error:
        raise LaeError(f"{error.full_key} needs a value") from None
    except OmegaConfBaseException as error:
        raise LaeError(f"{error.full_key}: {cause(error)}") from None


def _plain(value: Any) -> Any:
    return OmegaConf.to_container(value, resolve=True, throw_on_missing=True) if OmegaConf.is_config(value) else value


def request(jobs: Sequence[Job], hydra: Any, overrides: Sequence[str], multirun: bool) -> Request:
    """`hydra` is the config's node of that name, and `overrides` are those of the whole launch."""
    settings = jobs[0].settings
    if any(job.settings != settings for job in jobs):
        raise LaeError("dry_run, rerun, fail_fast, tracking and compute hold for a whole sweep, and cannot be swept")
    return _request([job.spec for job in jobs], settings, hydra, overrides, multirun)


def _request(specs: list[RunSpec], settings: Settings, hydra: Any, overrides: Sequence[str], multirun: bool) -> Request:
    science = [line for line in overrides if not line.lstrip("+").startswith(NO_PART_OF_A_NAME)]
    preset = hydra.runtime.choices.get("experiment")
    name = settings.tracking.name or preset or " ".join(science) or "defaults"
    words = ["-m"] if multirun else []
    for source in hydra.runtime.config_sources:
        if source.provider == "command-line":
            words.append(f"--config-dir={source.path}")
    command = without_passwords(f"python -m lae.train {shlex.join([*words, *overrides])}".strip())
    return Request(specs, settings, name, command)


class Grid:
    """The jobs of one launch. `master` is the config that Hydra composed for the launch as a whole."""

    def __init__(self, loader: ConfigLoader, master: DictConfig, sources: Sources | None = None) -> None:
        self.environments: list[dict[str, str]] = []  # the distinct values of hydra.job.env_set so far
        self._loader = loader
        self._master = master
        self._sources = sources or Sources()
        self._parser = OverridesParser.create(config_loader=loader)
        self._templates: dict[tuple[tuple[str, ...], ...], DictConfig] = {}
        self._parsed: dict[str, Override] = {}
        self._groups = set(master.hydra.runtime.choices) | set(GROUPS) | {"experiment", "search"}

    def request(self, arguments: Sequence[str]) -> Request:
        """The whole launch, checked: a grid, or a search."""
        hydra = self._master.hydra
        if not self._is_a_search(arguments):
            grid = request(self.resolve_all(self.jobs(arguments)), hydra, arguments, multirun=True)
            return replace(grid, settings=replace(grid.settings, search=None))
        grids = self._grids(arguments)
        fixed = []
        for key, axis in grids[0].items():
            if key.startswith(("search", "experiment", *NO_PART_OF_A_NAME)):
                if isinstance(axis, Interval) or len(axis) != 1:
                    raise LaeError(f"{key} holds for the whole search, and takes one value")
                fixed += axis
        settings = parse_settings(_plain_config(self._loader.load_sweep_config(self._master, fixed), SETTINGS))
        assert settings.search
        by_an_error = settings.search.metric.startswith("loss/")
        searches = spaces(grids, by_an_error, self._resolve_trial)
        return replace(_request([], settings, hydra, arguments, multirun=True), spaces=searches)

    def _is_a_search(self, arguments: Sequence[str]) -> bool:
        """A preset's is none once the command line sets all that it leaves open, as its winner's command does."""
        if "search" not in self._master:
            return False
        given = self._axes(arguments)
        left_open = self._axes_of(_plain(self._master.hydra.sweeper.params) or {})
        return "search" in given or not left_open or not left_open.keys() <= given.keys() or _has_interval(given)

    def _resolve_trial(self, job: tuple[str, ...]) -> RunSpec:
        with explained():
            return self._resolve(job, 0).spec

    def jobs(self, arguments: Sequence[str]) -> list[tuple[str, ...]]:
        """The overrides of each job of a grid."""
        grids = []
        for axes in self._grids(arguments):
            for key, axis in axes.items():
                if isinstance(axis, Interval):
                    raise LaeError(
                        f"{key} is given an interval, which needs search=tpe. A grid takes lists and ranges, such as "
                        f"1,2,3 or range(3). {LOG_SPACING}"
                    )
            grids.append([axis for axis in axes.values() if isinstance(axis, list)])
        if sum(math.prod(map(len, grid)) for grid in grids) > MAX_RUNS:
            raise LaeError(f"the grid has more than the limit of {MAX_RUNS:,} runs: split it into several sweeps")
        jobs = [job for grid in grids for job in itertools.product(*grid)]
        if not jobs:
            raise LaeError("the grid is empty: one of its ranges holds no value")
        return jobs

    def _grids(self, arguments: Sequence[str]) -> list[Axes]:
        """One for each case. A preset brings its own grid and cases, and the command line wins over both."""
        given = self._axes(arguments)
        given.pop("cases", None)
        given_cases = [self._axes_of(case) for case in _cases(_plain(self._master.cases))]
        grids = []
        for preset, sweeper in self._presets(given):
            for case, given_case in itertools.product(_cases(sweeper["cases"]), given_cases):
                grids.append(self._axes_of((sweeper["params"] or {}) | case) | given | given_case | preset)
        return grids

    def _presets(self, given: Axes) -> Iterator[tuple[Axes, Any]]:
        """The override that chooses each preset, and that preset's `hydra.sweeper`."""
        presets = given.get("experiment")
        if not isinstance(presets, list) or len(presets) < 2:
            yield {}, _plain(self._master.hydra.sweeper)
            return
        for line in presets:
            yield {"experiment": [line]}, _plain(self._loader.load_sweep_config(self._master, [line]).hydra.sweeper)

    def _axes_of(self, settings: Mapping[str, Any]) -> Axes:
        return self._axes([expand_geomspace(f"{key}={as_typed(value)}") for key, value in settings.items()])

    def _axes(self, arguments: Sequence[str]) -> Axes:
        axes: Axes = {}
        for override in self._parser.parse_overrides(list(arguments)):
            written = override.get_key_element()
            key = written.lstrip("+")
            if not override.is_sweep_override():
                axes[key] = [str(override.input_line)]
            elif override.is_discrete_sweep():
                values = itertools.islice(override.sweep_string_iterator(), MAX_RUNS + 1)
                axes[key] = [f"{written}={value}" for value in values]
            else:
                axes[key] = Interval.of(override)
        return axes

    def resolve_all(self, jobs: Sequence[tuple[str, ...]]) -> list[Job]:
        """The config that Hydra would give to each job, checked."""
        try:
            return [self._resolve(job, number) for number, job in enumerate(jobs)]
        except MismatchError as error:
            if len(jobs) == 1:
                raise
            raise LaeError(f"{error}. {PAIRING}") from None

    def _is_plain(self, line: str) -> bool:
        """Whether an override only changes a value, so that it needs no composing."""
        if line not in self._parsed:
            self._parsed[line] = self._parser.parse_override(line)
        override = self._parsed[line]
        changes_a_value = override.type is OverrideType.CHANGE and not isinstance(override.value(), dict)
        return changes_a_value and override.package is None and override.key_or_group not in self._groups

    def _resolve(self, job: tuple[str, ...], number: int) -> Job:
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
        return resolve(config, config.hydra, self._sources)

    def _resolve_as_a_job(self, config: DictConfig, number: int) -> Job:
        with flag_override(config.hydra, "readonly", False):
            config.hydra.job.id = config.hydra.job.num = number
        outer = HydraConfig.instance().cfg
        HydraConfig.instance().set_config(config)
        try:
            environment = {str(name): str(value) for name, value in config.hydra.job.env_set.items()}
            self._note_environment(environment)
            with env_override(environment):
                return resolve(config, config.hydra, self._sources)
        finally:
            HydraConfig.instance().cfg = outer

    def _note_environment(self, environment: dict[str, str]) -> None:
        if environment not in self.environments:
            self.environments.append(environment)


def _has_interval(axes: Axes) -> bool:
    return any(isinstance(axis, Interval) for axis in axes.values())


def _cases(cases: Any) -> list[dict[str, Any]]:
    """With no cases, the grid is its own one case."""
    if cases and not (isinstance(cases, list) and all(isinstance(case, dict) for case in cases)):
        raise LaeError(f"cases must be a list of sets of settings, got {as_typed(cases)}. {PAIRING}")
    return cases or [{}]


def _needs_hydra(config: DictConfig) -> bool:
    """Whether it sets variables or reads `${hydra:...}`, either of which may differ from job to job."""
    settings = str([value for key, value in config.items_ex(resolve=False) if key != "hydra"])
    return bool(config.hydra.job.env_set) or "${hydra:" in settings
