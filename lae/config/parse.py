"""From a resolved config, as plain dicts, to checked dataclasses."""

import dataclasses
import functools
import json
import pkgutil
from typing import Any

from pydantic import ConfigDict, TypeAdapter, ValidationError

from lae.config import GROUPS, built_in_options
from lae.config import options as o
from lae.config.options.base import asked_for, signature_of
from lae.config.spec import RunSpec, Settings, Values, as_typed
from lae.errors import LaeError, cause
from lae.usercode import Sources

SETTINGS = [field.name for field in dataclasses.fields(Settings)]
STRICTNESS = ConfigDict(extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True)
# The groups that take any callable, with the arguments that the engine passes to it.
CALLABLE_GROUPS = {"architecture": {"features": 0, "k": 0}, "objective": {}}
OFFERED = {"features": 0, "k": 0, "image_shape": ()}  # which those get too, if they ask
# The groups that take a user's frozen dataclass, with what it must have. The others take built-in options alone.
DATACLASS_GROUPS = {"schedule": ["__call__"], "dataset": ["read"], "split": ["cut", "subset"]}


def parse(config: dict[str, Any], sources: Sources) -> tuple[RunSpec, Settings]:
    """Each group's dict holds its option's `name`, its `_target_` and the arguments for that."""
    values = dict(config)
    settings = {key: values.pop(key) for key in SETTINGS if key in values}
    options = {group: parse_option(group, values.pop(group, None), sources) for group in GROUPS}
    targets = tuple(str(config[group]["_target_"]) for group in GROUPS)
    plain = _checked(Values, values)
    functions = list(plain.metrics)
    for target in functions:
        _require_metric(target, sources)
    if isinstance(options["schedule"], o.StockSchedule):
        functions += options["schedule"].functions
    model = options["architecture"]
    spec = RunSpec(
        **vars(plain),
        **options,
        choices=tuple(str(config[group]["name"]) for group in GROUPS),
        targets=targets,
        has_subspace=model.is_linear or (isinstance(model, o.Custom) and _has_matrices(model.target, sources)),
        modules=sources.modules_of(target for target in (*targets, *functions) if not target.startswith("lae.")),
    )
    spec.check()
    return spec, parse_settings(settings)


def parse_settings(values: dict[str, Any]) -> Settings:
    """Those that hold for a whole sweep."""
    return _checked(Settings, values)


def parse_option(group: str, config: Any, sources: Sources | None = None) -> Any:
    """One group's option. Only a user's own needs `sources`."""
    if not isinstance(config, dict) or "_target_" not in config:
        raise LaeError(f"{group} needs an option with a _target_, got {as_typed(config)}")
    arguments = json.dumps(arguments_of(config), sort_keys=True)
    return _option(group, str(config["_target_"]), arguments, sources)


def arguments_of(config: dict[str, Any]) -> dict[str, Any]:
    """What an option's `_target_` is called with."""
    return {key: value for key, value in config.items() if key not in ("name", "_target_")}


@functools.lru_cache(maxsize=1024)
def _option(group: str, target: str, arguments: str, sources: Sources | None) -> Any:
    values = json.loads(arguments)
    if target in built_in_targets(group):
        return _checked(pkgutil.resolve_name(target), values, f"{group}.")
    if group not in (*CALLABLE_GROUPS, *DATACLASS_GROUPS, "optimizer") or target.startswith("lae."):
        options = ", ".join(built_in_options(group))
        advice = ". To start from weights of your own, set them in a module of your own" if group == "init" else ""
        raise LaeError(f"{group}._target_={target} is not one of {group}'s options ({options}){advice}")
    factory = _load(target, f"{group}._target_={target}", sources or Sources())
    if group == "optimizer":
        return _stock_optimizer(target, factory, values)
    if group == "schedule" and _inherits(factory, "LRScheduler"):
        return o.StockSchedule(target, arguments)
    if group in CALLABLE_GROUPS:
        try:
            signature_of(factory).bind(**asked_for(factory, OFFERED) | CALLABLE_GROUPS[group] | values)
        except TypeError as error:
            passed = ", ".join([*CALLABLE_GROUPS[group], *values])
            raise LaeError(f"{group}._target_={target} is called with ({passed}): {error}") from error
        kind = o.CustomModel if group == "architecture" else o.CustomObjective
        return kind(target, arguments)
    if not dataclasses.is_dataclass(factory) or not isinstance(factory, type) or factory.__hash__ is None:
        also = " or a scheduler of torch.optim" if group == "schedule" else ""
        raise LaeError(f"{group}._target_={target} must be a frozen dataclass{also}")
    option = _checked(factory, values, f"{group}.")
    if lacking := [name for name in DATACLASS_GROUPS[group] if not hasattr(option, name)]:
        raise LaeError(f"{group}._target_={target} needs {' and '.join(lacking)}")
    return option


def _load(target: str, called: str, sources: Sources) -> Any:
    try:
        return sources.load(target)
    except Exception as error:  # importing runs the user's code
        raise LaeError(f"{called} cannot be imported: {cause(error)}") from error


@functools.lru_cache(maxsize=64)
def _has_matrices(target: str, sources: Sources) -> bool:
    return hasattr(sources.load(target), "matrices")


def _inherits(factory: Any, name: str) -> bool:
    """Whether it is a subclass of the class of this name in `torch.optim`, which need not be imported for that."""
    bases = getattr(factory, "__mro__", ())
    return any(base.__name__ == name and base.__module__.startswith("torch.optim") for base in bases)


def _stock_optimizer(target: str, factory: Any, values: dict[str, Any]) -> o.StockOptimizer:
    """Its default rate is filled in, since schedules start from that."""
    if not _inherits(factory, "Optimizer"):
        raise LaeError(f"optimizer._target_={target} must be a subclass of torch.optim.Optimizer")
    default = getattr(signature_of(factory).parameters.get("lr"), "default", None)
    values = {"lr": default} | values
    if type(values["lr"]) not in (int, float):
        raise LaeError(f"optimizer._target_={target} needs a number as its lr")
    return o.StockOptimizer(target, json.dumps(values, sort_keys=True))


@functools.lru_cache(maxsize=64)
def _require_metric(target: str, sources: Sources) -> None:
    function = _load(target, f"the metric {target}", sources)
    try:
        signature_of(function).bind("model", "rows", "epoch")
    except TypeError as error:
        raise LaeError(f"the metric {target} is called with (model, rows, epoch): {error}") from error


def built_in_targets(group: str) -> set[str]:
    """The import paths that the YAML files in conf/ name for a group."""
    return {option["_target_"] for option in built_in_options(group).values()}


@functools.cache
def _adapter(schema: type) -> TypeAdapter[Any]:
    # A tuple hands its config down to a plain dataclass, which cannot be given one directly.
    return TypeAdapter(tuple[schema], config=STRICTNESS)  # type: ignore[valid-type]


def _checked(schema: type, values: dict[str, Any], prefix: str = "") -> Any:
    try:
        return _adapter(schema).validate_python([values])[0]
    except ValidationError as error:
        fault = error.errors()[0]
        key = prefix + ".".join(map(str, fault["loc"][1:]))
        if fault["type"] == "missing":
            raise LaeError(f"{key} needs a value") from None
        if fault["type"] == "value_error":
            raise LaeError(f"{key.rstrip('.')}: {fault['ctx']['error']}") from None
        reason = {
            "unexpected_keyword_argument": "there is no such setting",
            "tuple_type": "should be a list, such as [a,b]. In Python that is a tuple, since a list is swept",
            "string_pattern_mismatch": "should be cpu, cuda or cuda:N",
        }.get(fault["type"], fault["msg"].removeprefix("Input "))
        raise LaeError(f"{key}={as_typed(fault['input'])}: {reason}") from None
