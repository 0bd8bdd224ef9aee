"""Learning-rate schedules: pure functions of the base rate, the epochs done so far and the epochs in all.

To add one, write a frozen dataclass with such a `__call__`, and name it in a file in conf/schedule/.
"""

import math
from dataclasses import dataclass
from typing import Annotated, Protocol

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt


class Schedule(Protocol):
    """It gives the rate for the next epoch, when `done` of all the `epochs` have passed."""

    def __call__(self, lr: float, done: int, epochs: int) -> float: ...


@dataclass(frozen=True)
class Constant:
    """The base rate throughout."""

    def __call__(self, lr: float, done: int, epochs: int) -> float:
        return lr


@dataclass(frozen=True)
class Cosine:
    """min_lr + (lr − min_lr)(1 + cos πt) / 2, with t the share of the epochs done (Loshchilov and Hutter, 2017)."""

    min_lr: NonNegativeFloat

    def __call__(self, lr: float, done: int, epochs: int) -> float:
        return self.min_lr + (lr - self.min_lr) * (1 + math.cos(math.pi * done / epochs)) / 2


@dataclass(frozen=True)
class WarmupCosine(Cosine):
    """A straight rise to the full rate over `warmup_epochs`, then the cosine over the rest."""

    warmup_epochs: PositiveInt

    def __call__(self, lr: float, done: int, epochs: int) -> float:
        if done < self.warmup_epochs:
            return lr * (done + 1) / self.warmup_epochs
        return super().__call__(lr, done - self.warmup_epochs, epochs - self.warmup_epochs)


@dataclass(frozen=True)
class Step:
    """The rate is multiplied by `gamma` after every `step_size` epochs."""

    step_size: PositiveInt
    gamma: Annotated[float, Field(gt=0, le=1)]

    def __call__(self, lr: float, done: int, epochs: int) -> float:
        return lr * self.gamma ** (done // self.step_size)


@dataclass(frozen=True)
class Plateau(Constant):
    """The rate is cut whenever the error has stopped falling, and in the end the run stops: see `engine/plateau.py`."""

    patience: PositiveInt
    gain: Annotated[float, Field(ge=0, lt=1)]
    gamma: Annotated[float, Field(gt=0, le=1)]
    cuts: NonNegativeInt
