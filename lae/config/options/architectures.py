"""The `architecture` group. The modules themselves are in `lae.engine.models`."""

from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from pydantic import Field, PositiveInt

from lae.config.options.base import Custom, Option


@dataclass(frozen=True)
class Architecture(Option):
    """Its defaults are the cautious guesses that hold for a model of unknown shape."""

    is_linear: ClassVar[bool] = False  # one of the built-in four; a user's subclass of them may compute anything

    @property
    def has_bias(self) -> bool:
        return True

    def weight_rows(self, k: int) -> int:
        """How many rows of weights it has that are as long as a row of data. Its cost follows from that."""
        return 2 * k

    def first_curvature(self, moment: float, features: int, k: int) -> float:
        """Roughly the largest second derivative of the error at the initial weights.

        `moment` is the largest eigenvalue of XᵀX / n.
        """
        return _curvature_of_hidden_layer(256, moment, features, k)


@dataclass(frozen=True)
class Linear(Architecture):
    """One linear map on each side. With `tied` weights the decoder is the encoder's transpose."""

    tied: bool
    bias: bool
    is_linear: ClassVar[bool] = True

    @property
    def has_bias(self) -> bool:
        return self.bias

    def weight_rows(self, k: int) -> int:
        return k if self.tied else 2 * k

    def first_curvature(self, moment: float, features: int, k: int) -> float:
        decoder_norm_squared = 1 if self.tied else (features**0.5 + k**0.5) ** 2 / (3 * k)
        return 2 * moment * decoder_norm_squared / features


@dataclass(frozen=True)
class Mlp(Architecture):
    """Hidden layers of these `widths` in the encoder, and their mirror image in the decoder."""

    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=1)]
    activation: Literal["relu", "tanh", "gelu", "silu", "elu", "sigmoid"]

    def weight_rows(self, k: int) -> int:
        return 2 * self.widths[0]

    def first_curvature(self, moment: float, features: int, k: int) -> float:
        return _curvature_of_hidden_layer(max(self.widths), moment, features, k)


@dataclass(frozen=True)
class CustomModel(Custom, Architecture):
    """A user's module, made as `target(features=..., k=..., **arguments)`. It may ask for `image_shape`."""


def _curvature_of_hidden_layer(width: int, moment: float, features: int, k: int) -> float:
    # Its outputs have a squared length of about width / (6 · inputs) times that of its inputs.
    return 8 * (moment * (1 + width / (6 * features)) + width / (24 * k)) / features
