"""The settings of each architecture, initialisation, optimizer and objective. `lae.engine` acts on them."""

import json
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

Decay = Annotated[float, Field(ge=0, lt=1)]


@dataclass(frozen=True)
class Linear:
    tied: bool
    bias: bool


@dataclass(frozen=True)
class Mlp:
    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=1)]  # of the encoder; the decoder mirrors them
    activation: Literal["relu", "tanh", "gelu", "silu", "elu", "sigmoid"]


@dataclass(frozen=True)
class Custom:
    """A user's own module or objective."""

    target: str
    options_json: str  # text, so that a spec stays hashable

    @property
    def options(self) -> dict[str, Any]:
        return json.loads(self.options_json)


@dataclass(frozen=True)
class DefaultInit:
    pass


@dataclass(frozen=True)
class OrthogonalInit:
    pass


@dataclass(frozen=True)
class NormalInit:
    std: PositiveFloat


@dataclass(frozen=True)
class PcaInit:
    pass


@dataclass(frozen=True)
class Adam:
    lr: PositiveFloat
    betas: tuple[Decay, Decay]
    eps: PositiveFloat
    weight_decay: NonNegativeFloat


@dataclass(frozen=True)
class AdamW(Adam):
    pass


@dataclass(frozen=True)
class Sgd:
    lr: PositiveFloat | None  # None is chosen for the data
    momentum: Decay
    weight_decay: NonNegativeFloat


@dataclass(frozen=True)
class Lbfgs:
    iterations: PositiveInt  # in each epoch
    history: PositiveInt
    tolerance: NonNegativeFloat  # stop once an epoch lowers the objective by less than this share of the variance
    lr: ClassVar[float] = 1.0  # where each line search starts


@dataclass(frozen=True)
class Mse:
    pass


@dataclass(frozen=True)
class L2:
    strength: PositiveFloat  # the penalty λ as a share of the k-th eigenvalue


@dataclass(frozen=True)
class NonuniformL2:
    strength: PositiveFloat  # the last unit's penalty as a share of the k-th eigenvalue


@dataclass(frozen=True)
class Nested:
    pass


@dataclass(frozen=True)
class Rotation:
    pass


Architecture = Linear | Mlp | Custom
Init = DefaultInit | OrthogonalInit | NormalInit | PcaInit
Optimizer = Adam | Sgd | Lbfgs
Objective = Mse | L2 | NonuniformL2 | Nested | Rotation | Custom
