"""A run's whole scientific config, and the settings of a launch, which change no result."""

import dataclasses
import math
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, NonNegativeFloat, PositiveInt

from lae.config import built_in_options
from lae.config import options as o
from lae.config.schedules import Constant, Schedule
from lae.data.rows import Preprocess, Sizes
from lae.data.source import Reader
from lae.data.splits import Split
from lae.errors import LaeError

GROUPS = ("architecture", "objective", "init", "optimizer", "schedule", "dataset", "split", "preprocess")
SEEDS = ("seed", "init_seed", "shuffle_seed")
DIVISOR = "preprocess.divisor"  # a param that follows from the data, and is no setting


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


@dataclass(frozen=True)
class RunSpec(Values):
    architecture: o.Architecture
    objective: o.Objective
    init: o.Init
    optimizer: o.Optimizer
    schedule: Schedule
    dataset: Reader
    split: Split
    preprocess: Preprocess
    choices: tuple[str, ...]  # the name of the option in each of GROUPS

    def choice(self, group: str) -> str:
        return self.choices[GROUPS.index(group)]

    @property
    def is_linear(self) -> bool:
        """Whether it is one of the four built-in linear architectures. A user's subclass may compute anything."""
        return isinstance(self.architecture, o.Linear)

    @property
    def is_custom(self) -> bool:
        """Whether the model or the objective is the user's own."""
        return isinstance(self.architecture, o.Custom) or isinstance(self.objective, o.Custom)

    @property
    def sizes(self) -> Sizes:
        """Data of another size is divided by a power of two."""
        sgd = isinstance(self.optimizer, o.Sgd)
        # A divisor would change what the rate that the user gave to SGD means.
        if not self.preprocess.rescale or (sgd and self.optimizer.lr is not None):
            return 0, math.inf
        if sgd and not self.is_custom:  # on smaller data the biases would hold its rate down
            return 1 / 4, 4
        return 1 / 16, 4

    @property
    def data_key(self) -> tuple[Reader, Split, Preprocess, Sizes]:
        return self.dataset, self.split, self.preprocess, self.sizes

    @property
    def closed_form(self) -> bool:
        """Whether the run takes the hand-derived gradient, which lets it share products with other runs."""
        return self.is_linear and self.objective == o.Mse() and self.batch_size is not None

    def target(self, group: str) -> str:
        """The import path of the group's option."""
        option = getattr(self, group)
        if isinstance(option, o.Custom):
            return option.target
        return f"{type(option).__module__}.{type(option).__qualname__}"

    def as_config(self) -> dict[str, Any]:
        """As Hydra composes it, with the name of each group's option."""
        config = {field.name: getattr(self, field.name) for field in dataclasses.fields(Values)}
        for group in GROUPS:
            option = getattr(self, group)
            custom = isinstance(option, o.Custom)
            config[group] = {
                "name": self.choice(group),
                "_target_": self.target(group),
                **(option.options if custom else dataclasses.asdict(option)),
            }
        return config

    @cached_property
    def params(self) -> dict[str, str]:
        """Flat and as one would type them: `schedule` = `cosine`, `optimizer.lr` = `0.001`."""
        flat = {}
        for key, value in self.as_config().items():
            if key in GROUPS:
                flat[key] = value.pop("name")
                if value["_target_"] == built_in_options(key).get(flat[key], {}).get("_target_"):
                    del value["_target_"]  # the option's name says it
            flat |= _flatten(key, value)
        return flat | {"device": self.device_kind}

    @property
    def device_kind(self) -> str:
        """cpu or cuda. Which of several GPUs trains a run changes no result."""
        return self.device.partition(":")[0]

    def check(self) -> None:
        """Refuse combinations that cannot work, with the reason."""
        linear, lbfgs = self.is_linear, isinstance(self.optimizer, o.Lbfgs)
        architecture, objective = (f"{group}={self.choice(group)}" for group in ("architecture", "objective"))
        strength = self.objective.strength if isinstance(self.objective, o.L2 | o.NonuniformL2) else 0
        rules = [
            (
                lbfgs and self.batch_size is not None,
                f"batch_size={self.batch_size}: L-BFGS's line search needs the full batch, batch_size=null",
            ),
            (
                lbfgs and not isinstance(self.schedule, Constant),
                f"schedule={self.choice('schedule')}: L-BFGS chooses its own step sizes, and takes schedule=constant",
            ),
            (lbfgs and self.dtype != "float64", f"dtype={self.dtype}: L-BFGS stalls unless dtype=float64"),
            (
                lbfgs and isinstance(self.objective, o.Rotation),
                f"{objective} is the gradient of no loss, so L-BFGS has no line to search: use optimizer=adam or sgd",
            ),
            (
                not linear and not isinstance(self.objective, o.Mse | o.Custom),
                f"{objective} is for the four linear architectures, and {architecture} takes objective=mse",
            ),
            (
                not linear and isinstance(self.init, o.PcaInit),
                f"init=pca is for the four linear architectures, not {architecture}",
            ),
            (
                strength >= 1,
                f"objective.strength={strength}: a penalty that reaches the k-th eigenvalue collapses the last unit. "
                "It must be below 1",
            ),
        ]
        for broken, message in rules:
            if broken:
                raise LaeError(message)


def _flatten(key: str, value: Any) -> dict[str, str]:
    if not isinstance(value, dict):
        return {key: as_typed(value)}
    return {name: text for inner, item in value.items() for name, text in _flatten(f"{key}.{inner}", item).items()}


def as_typed(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{','.join(map(as_typed, value))}]"
    return "null" if value is None else str(value).lower() if isinstance(value, bool) else str(value)


@dataclass(frozen=True)
class Tracking:
    uri: str | None
    experiment: Annotated[str, Field(min_length=1, max_length=250)]
    name: Annotated[str, Field(min_length=1, max_length=250)] | None
    artifacts: str | None = None


@dataclass(frozen=True)
class Compute:
    workers: PositiveInt | None
    scheduler: str | None
    checkpoint_seconds: NonNegativeFloat


@dataclass(frozen=True)
class Settings:
    dry_run: bool
    rerun: bool
    fail_fast: bool
    tracking: Tracking
    compute: Compute
