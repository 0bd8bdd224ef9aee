"""A run's whole scientific config, and the settings of a launch, which change no result."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, PositiveInt

from lae.config import options as o
from lae.config.schedules import Constant, Cosine, Schedule
from lae.data.rows import Preprocess
from lae.data.source import Reader
from lae.data.splits import Split
from lae.errors import LaeError

GROUPS = ("architecture", "objective", "init", "optimizer", "schedule", "dataset", "split", "preprocess")
SEEDS = ("seed", "init_seed", "shuffle_seed")
Seed = Annotated[int, Field(ge=0, lt=2**63, strict=True)]
Count = Annotated[int, Field(gt=0, strict=True)]


@dataclass(frozen=True)
class Values:
    """The settings that belong to no group."""

    k: Count
    seed: Seed
    init_seed: Seed
    shuffle_seed: Seed
    epochs: Annotated[int, Field(ge=0, le=100_000, strict=True)]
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
    def data_key(self) -> tuple[Reader, Split, Preprocess]:
        return self.dataset, self.split, self.preprocess

    @property
    def closed_form(self) -> bool:
        """Whether the run takes the hand-derived gradient, which lets it share products with other runs."""
        return isinstance(self.architecture, o.Linear) and self.objective == o.Mse() and self.batch_size is not None

    def rate(self, epoch: int) -> float:
        """The learning rate during `epoch`, which counts from 1."""
        return self.schedule(self.optimizer.lr, max(epoch - 1, 0), max(self.epochs, 1))

    def as_config(self) -> dict[str, Any]:
        """As Hydra composes it, with the name of each group's option."""
        config = {field.name: getattr(self, field.name) for field in dataclasses.fields(Values)}
        for group in GROUPS:
            option = getattr(self, group)
            custom = isinstance(option, o.Custom)
            config[group] = {
                "name": self.choice(group),
                "_target_": option.target if custom else f"{type(option).__module__}.{type(option).__qualname__}",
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
                if value["_target_"].startswith("lae."):
                    del value["_target_"]
            flat |= _flatten(key, value)
        return flat

    def check(self) -> None:
        """Refuse combinations that cannot work, with the reason."""
        linear, lbfgs = isinstance(self.architecture, o.Linear), isinstance(self.optimizer, o.Lbfgs)
        architecture, objective = (f"{group}={self.choice(group)}" for group in ("architecture", "objective"))
        strength = self.objective.strength if isinstance(self.objective, o.L2 | o.NonuniformL2) else 0
        min_lr = self.schedule.min_lr if isinstance(self.schedule, Cosine) else 0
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
            (
                min_lr > self.optimizer.lr,
                f"optimizer.lr={self.optimizer.lr} is below schedule.min_lr={min_lr}, so the rate would rise: "
                "lower schedule.min_lr",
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
