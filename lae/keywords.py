"""From Python's keyword arguments to a checked request, by way of the overrides that the command line would take."""

import shutil
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from lae import notebook_code
from lae.config import GROUPS, built_in_options
from lae.config.options.base import asked_for, signature_of
from lae.config.parse import CALLABLE_GROUPS, OFFERED
from lae.errors import LaeError
from lae.grid import Request, compose
from lae.overrides import as_override_value, is_interval
from lae.usercode import Sources

LISTS = ("metrics", "save_epochs")  # whose one value is a list, so that only a list of lists is an axis


def request_of(
    settings: Mapping[str, Any], cases: Sequence[Mapping[str, Any]] = (), config_dir: str | Path | None = None
) -> Request:
    """A list, a range or an array is an axis of the grid. A class or function is a user's architecture or objective."""
    folders = [] if config_dir is None else [Path(config_dir).expanduser()]
    if folders and not folders[0].is_dir():
        raise LaeError(f"config_dir={config_dir}: there is no such folder")
    if isinstance(cases, Mapping) or not all(isinstance(case, Mapping) for case in cases):
        raise LaeError('cases must be a list of dicts, such as [{"k": 2, "epochs": 10}, {"k": 4}]')
    folder = Path(tempfile.mkdtemp())
    writer = _Writer(folder)
    weakref.finalize(writer.sources, shutil.rmtree, folder, ignore_errors=True)  # a search goes on composing with it
    overrides = [f"{key}={writer.axis(key, values)}" for key, values in settings.items()]
    if cases:
        overrides.append(f"cases=[{','.join(map(writer.case, cases))}]")
    return compose(overrides, [*folders, folder], writer.sources)


class _Writer:
    """Writes values in Hydra's grammar. A class or function becomes an option, with a YAML file in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.sources = Sources()
        self._folder = folder
        self._names: dict[Any, str] = {}

    def axis(self, key: str, values: Any) -> str:
        if is_interval(values):
            return values
        if isinstance(values, range):  # Hydra's own, so that a huge one is refused before it is written out
            return f"range({values.start},{values.stop},{values.step})"
        if isinstance(values, np.ndarray):
            # np.geomspace gives 0.0010000000000000002, which would be another run than 0.001.
            values = [
                float(f"{value:.12g}") if isinstance(value, float) else value
                for value in np.atleast_1d(values).tolist()
            ]
        if key in LISTS and isinstance(values, list) and not any(isinstance(value, list | tuple) for value in values):
            values = tuple(values)
        if not isinstance(values, list):
            values = [values]
        if not values:
            raise LaeError(f"the grid is empty: {key} has no value")
        return ",".join(self._value(key, value) for value in values)

    def case(self, settings: Mapping[str, Any]) -> str:
        pairs = (f"{key}:{as_override_value(self.axis(key, values))}" for key, values in settings.items())
        return f"{{{','.join(pairs)}}}"

    def _value(self, key: str, value: Any) -> str:
        if key in GROUPS and value is None:
            raise LaeError(f"{key} needs one of its options: {', '.join(built_in_options(key))}")
        if key in CALLABLE_GROUPS and callable(value):
            if value not in self._names:
                self._names[value] = self._add_option(key, value)
            return as_override_value(self._names[value])
        if key == "metrics":
            listed = value if isinstance(value, list | tuple) else [value]
            value = [notebook_code.target_of(metric, self.sources) if callable(metric) else metric for metric in listed]
        try:
            return as_override_value(value)
        except LaeError as error:
            raise LaeError(f"{key}: {error}") from None

    def _add_option(self, group: str, factory: Any) -> str:
        """Its arguments become its settings, so that they can be set and swept."""
        option = {"_target_": notebook_code.target_of(factory, self.sources)}
        from_engine = CALLABLE_GROUPS[group] | asked_for(factory, OFFERED)
        for name, parameter in signature_of(factory).parameters.items():
            if name in from_engine or parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                continue
            if parameter.default is parameter.empty:
                option[name] = "???"
            elif _is_plain(parameter.default):
                option[name] = parameter.default
        name = notebook_code.name_of(factory)
        while name in self._names.values() or name in built_in_options(group):
            name += "_"
        path = self._folder / group / f"{name}.yaml"
        path.parent.mkdir(exist_ok=True)
        path.write_text(yaml.safe_dump(option), "utf-8")
        return name


def _is_plain(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_plain, value))
    return type(value) in (bool, int, float, str, type(None))
