"""A run's whole scientific config, and the settings of a launch, which change no result."""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt

from lae.config import GROUPS, built_in_options
from lae.config import options as o
from lae.config.options.optimizers import ANY_SIZE
from lae.config.schedules import Constant, Schedule
from lae.data.rows import Preprocess, Sizes
from lae.data.source import Reader
from lae.data.splits import Split
from lae.errors import LaeError
from lae.metrics import METRICS
from lae.usercode import Modules

SEEDS = ("seed", "init_seed", "shuffle_seed")
DIVISOR = "preprocess.divisor"  # a param that follows from the data, and is no setting


class MismatchError(LaeError):
    """Two settings that each work, but not together."""


def _digits_as_number(value: Any) -> Any:
    """`${oc.env:N}` gives text."""
    return int(value) if isinstance(value, str) and value.strip().isdecimal() else value


FROM_DIGITS = BeforeValidator(_digits_as_number)
Seed = Annotated[int, Field(ge=0, lt=2**63, strict=True), FROM_DIGITS]
Count = Annotated[int, Field(gt=0, strict=True), FROM_DIGITS]


@dataclass(frozen=True)
class Values:
    """The settings that belong to no group."""

    k: Count
    seed: Seed
    init_seed: Seed
    shuffle_seed: Seed
    epochs: Annotated[int, Field(ge=0, le=100_000, strict=True), FROM_DIGITS]
    batch_size: Count | None
    dtype: Literal["float32", "float64"]
    device: Annotated[str, Field(pattern=r"^(cpu|cuda(:\d+)?)$")]
    downstream: bool
    metrics: tuple[str, ...]
    save_epochs: tuple[Annotated[int, Field(ge=0, strict=True)], ...]


@dataclass(frozen=True)
class RunSpec(Values):
    """All that decides a run's result, apart from the content of its data."""

    architecture: o.Architecture
    objective: o.Objective
    init: o.Init
    optimizer: o.Optimizer
    schedule: Schedule
    dataset: Reader
    split: Split
    preprocess: Preprocess
    choices: tuple[str, ...]  # for each of GROUPS, its option's name
    targets: tuple[str, ...]  # and its import path
    modules: Modules = dataclasses.field(compare=False, repr=False)  # the user's code that those name
    has_subspace: bool = dataclasses.field(compare=False, repr=False)  # whether its model has `matrices`
    typed: tuple[str, ...] = dataclasses.field(default=(), compare=False, repr=False)  # the keys of its overrides
    preset: str | None = dataclasses.field(default=None, compare=False, repr=False)

    def choice(self, group: str) -> str:
        """The name of the group's option, such as `cosine`."""
        return self.choices[GROUPS.index(group)]

    def chosen(self, group: str) -> str:
        """The same as one would type it, such as `schedule=cosine`."""
        return f"{group}={self.choice(group)}"

    @property
    def is_custom(self) -> bool:
        """Whether the model or the objective is the user's own."""
        return isinstance(self.architecture, o.Custom) or isinstance(self.objective, o.Custom)

    @property
    def is_stock(self) -> bool:
        """Whether it trains with the classes of `torch.optim`."""
        return isinstance(self.optimizer, o.StockOptimizer) or isinstance(self.schedule, o.StockSchedule)

    @property
    def can_go_on(self) -> bool:
        """Whether it is the start of the same run with more epochs."""
        return type(self.schedule) is Constant

    def trains_in_row_space(self, rows: int, features: int) -> bool:
        """Whether, on training data of this size, it does as `lae.engine.row_space` says."""
        is_ours = self.architecture.is_linear and not self.is_custom
        return is_ours and isinstance(self.optimizer, o.Lbfgs) and features > rows

    @property
    def closed_form(self) -> bool:
        """Whether the run takes the hand-derived gradient, which lets it share products with other runs."""
        return self.architecture.is_linear and isinstance(self.objective, o.Formed) and self.takes_fused_steps

    @property
    def takes_fused_steps(self) -> bool:
        """Whether its optimizer is the built-in Adam, AdamW or SGD, under a schedule that is a function."""
        return isinstance(self.optimizer, o.Adam | o.Sgd) and not self.is_stock

    def batches(self, rows: int) -> int:
        """How many there are in an epoch over so many training rows."""
        return math.ceil(rows / (self.batch_size or rows))

    @property
    def sizes(self) -> Sizes:
        """Data of another size is divided by a power of two."""
        return self.optimizer.sizes(self) if self.preprocess.rescale and not self.objective.has_units else ANY_SIZE

    @property
    def data_key(self) -> tuple[Reader, Split, Preprocess, Sizes]:
        """Runs with the same key train on the same dataset."""
        return self.dataset, self.split, self.preprocess, self.sizes

    @property
    def device_kind(self) -> str:
        """cpu or cuda. Which of several GPUs trains a run changes no result."""
        return self.device.partition(":")[0]

    def as_config(self) -> dict[str, Any]:
        """As Hydra composes it, with the name of each group's option."""
        config = {field.name: getattr(self, field.name) for field in dataclasses.fields(Values)}
        for group, name, target in zip(GROUPS, self.choices, self.targets, strict=True):
            option = getattr(self, group)
            settings = option.arguments if isinstance(option, o.Custom) else dataclasses.asdict(option)
            config[group] = {"name": name, "_target_": target, **settings}
        return config

    @cached_property
    def settings(self) -> dict[str, Any]:
        """Flat, with the keys that one would type: `schedule` is "cosine", and `optimizer.lr` is 0.001."""
        flat = {}
        for key, value in self.as_config().items():
            if key in GROUPS:
                flat[key] = value.pop("name")
                if value["_target_"] == built_in_options(key).get(flat[key], {}).get("_target_"):
                    del value["_target_"]  # the option's name says it
            flat |= _flatten(key, value)
        return flat | {"device": self.device_kind}

    @cached_property
    def params(self) -> dict[str, str]:
        """The `settings` as text, for MLflow."""
        return {key: as_typed(value) for key, value in self.settings.items()}

    def check(self) -> None:
        """Refuse a combination that cannot work, with the reason."""
        for option in (self.optimizer, self.objective, self.init):
            if reason := option.conflict(self):
                raise MismatchError(reason)
        if max(self.save_epochs, default=0) > self.epochs:
            raise MismatchError(f"save_epochs={as_typed(self.save_epochs)} goes past epochs={self.epochs}")


def _flatten(key: str, value: Any) -> dict[str, Any]:
    if not isinstance(value, dict):
        return {key: value}
    flat: dict[str, Any] = {}
    for inner, item in value.items():
        flat |= _flatten(f"{key}.{inner}", item)
    return flat


def as_typed(value: Any) -> str:
    """A value as it is written on the command line."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(as_typed, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return "null" if value is None else str(value)


@dataclass(frozen=True)
class Tracking:
    """Where a sweep is stored, and under what name."""

    uri: str | None
    experiment: Annotated[str, Field(min_length=1, max_length=250)]
    name: Annotated[str, Field(min_length=1, max_length=250)] | None
    artifacts: str | None = None


@dataclass(frozen=True)
class Compute:
    """What trains a sweep."""

    workers: PositiveInt | None
    scheduler: str | None
    checkpoint_seconds: NonNegativeFloat


@dataclass(frozen=True)
class Search:
    """An option of the `search` group."""

    sampler: Literal["tpe", "random"]
    trials: Annotated[int, Field(ge=1, le=10_000, strict=True)]
    metric: str
    prune: bool
    final_seeds: Annotated[int, Field(ge=0, le=1000, strict=True)]
    seed: Annotated[int, Field(ge=0, lt=2**32, strict=True)]

    def __post_init__(self) -> None:
        allowed = [name for name, metric in METRICS.items() if metric.can_select]
        if self.metric not in allowed:
            raise ValueError(
                f"trials log no {self.metric} apart from their test rows: choose from {', '.join(allowed)}"
            )


@dataclass(frozen=True)
class Settings:
    """What holds for a whole sweep, and changes no result."""

    dry_run: bool
    rerun: bool
    fail_fast: bool
    tracking: Tracking
    compute: Compute
    search: Search | None = None
