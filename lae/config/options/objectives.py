"""The `objective` group: what training minimises.

E is the encoder (k, d), D the decoder (d, k), z a row's code, and R the squared error summed over the d features.
To add one, subclass `Objective` with its `value`, and name the class in a file in conf/objective/.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import PositiveFloat

from lae.config.options.architectures import Linear as LinearArchitecture
from lae.config.options.architectures import Mlp
from lae.config.options.base import Custom, Option

if TYPE_CHECKING:
    from torch import Tensor

    from lae.config.spec import RunSpec
    from lae.engine.losses import Terms
    from lae.engine.models import Linear


@dataclass(frozen=True)
class Objective(Option):
    """It uses tensors' methods alone, so that checking a config imports no PyTorch."""

    suits_any_model: ClassVar[bool] = False  # if not, it is for the four linear architectures
    is_a_loss: ClassVar[bool] = True  # if not, it gives a gradient, but no value that a line search could follow
    has_units: ClassVar[bool] = False  # whether its settings are in the data's units, which must then stay as they are

    def value(self, model: Linear, terms: Terms, eigenvalue: float) -> Tensor:
        """On the scale of R; the engine divides it by d.

        `terms` are those of a batch, and `eigenvalue` is the data's k-th, by which to scale a penalty.
        """
        raise NotImplementedError

    def for_data(self, eigenvalues: np.ndarray, features: int, k: int) -> Self:
        """A copy with the settings filled in that were left to follow from the data."""
        return self

    def draws_noise(self, spec: RunSpec) -> bool:
        """Whether it is known to give another value at each call."""
        return False

    def uniform_penalty(self, eigenvalue: float) -> float | None:
        """λ, if the objective is R + λ(‖E‖² + ‖D‖²)."""
        return None

    def conflict(self, spec: RunSpec) -> str | None:
        if self.suits_any_model or spec.architecture.is_linear:
            return None
        return (
            f"{spec.chosen('objective')} is for the four linear architectures, "
            f"and {spec.chosen('architecture')} takes objective=mse"
        )


class Form(NamedTuple):
    """What an objective adds to R, or how it weighs it."""

    nested: bool = False  # R becomes its mean over j with the first j units alone
    penalty: float = 0.0  # λ, on each unit's ‖Eᵢ‖² + ‖Dᵢ‖²
    penalty_rises: bool = False  # evenly over the units, up to λ
    pull: float = 0.0  # on ‖E − Dᵀ‖², which is 0 at PCA's solution
    turns: bool = False  # see `Rotation`

    def shares(self, rising: Tensor) -> Tensor:
        """(k, k), the share of the j in which two units both take part. `rising` is 1/k, 2/k, ..., 1."""
        used = rising.flip(0)
        return used.minimum(used[:, None])

    def penalties(self, rising: Tensor) -> Tensor:
        """(k,), each unit's λ."""
        return self.penalty * (rising if self.penalty_rises else rising.sign())


@dataclass(frozen=True)
class Formed(Objective):
    """An objective with a `Form`. Its gradient is known, so that its runs can share products: see `engine.stack`."""

    def form(self, eigenvalue: float) -> Form:
        """`eigenvalue` is the data's k-th."""
        raise NotImplementedError

    def value(self, model: Linear, terms: Terms, eigenvalue: float) -> Tensor:
        form = self.form(eigenvalue)
        if form.nested:
            shares = form.shares(rising(terms.cross))
            explained = 2 * (shares.diagonal() * terms.cross).sum() - (terms.codes * terms.gram * shares).sum()
            value = terms.target - explained
        else:
            value = terms.error()
        if form.penalty:
            sizes = model.encoder.square().sum(1) + terms.gram.diagonal()
            value = value + (form.penalties(rising(terms.cross)) * sizes).sum()
        if form.pull and model.decoder is not None:
            value = value + form.pull * (model.encoder - model.decoder).square().sum()
        if form.turns:
            value = value - _turn(model, terms)
        return value


@dataclass(frozen=True)
class Mse(Formed):
    """R."""

    suits_any_model: ClassVar[bool] = True

    def form(self, eigenvalue: float) -> Form:
        return Form()


@dataclass(frozen=True)
class L2(Formed):
    """R + λ(‖E‖² + ‖D‖²), with λ the `strength` times the k-th eigenvalue (Kunin et al., 2019)."""

    strength: PositiveFloat

    def __post_init__(self) -> None:
        _require_below_one(self.strength)

    def uniform_penalty(self, eigenvalue: float) -> float:
        return self.strength * eigenvalue

    def form(self, eigenvalue: float) -> Form:
        return Form(penalty=self.uniform_penalty(eigenvalue))


@dataclass(frozen=True)
class NonuniformL2(Formed):
    """R + Σ λᵢ(‖Eᵢ‖² + ‖Dᵢ‖²), with λᵢ rising evenly to `strength` times the k-th eigenvalue (Bao et al., 2020)."""

    strength: PositiveFloat

    def __post_init__(self) -> None:
        _require_below_one(self.strength)

    def form(self, eigenvalue: float) -> Form:
        return Form(penalty=self.strength * eigenvalue, penalty_rises=True)


@dataclass(frozen=True)
class Nested(Formed):
    """The mean over j of R with the first j units alone (Oftadeh et al., 2020).

    Without a pull, untied weights drift along (aEᵢ, Dᵢ / a) until they stall.
    """

    def form(self, eigenvalue: float) -> Form:
        return Form(nested=True, pull=eigenvalue)


@dataclass(frozen=True)
class Rotation(Formed):
    """R, with a gradient that also turns the units until their codes are uncorrelated (Bao et al., 2020).

    With T the strict upper triangle of z zᵀ and A = (T − Tᵀ) / 2, E's gradient loses AE and D's loses DAᵀ.
    Without a pull, untied weights stop at codes that are uncorrelated on axes that are not orthogonal.
    """

    is_a_loss: ClassVar[bool] = False

    def form(self, eigenvalue: float) -> Form:
        return Form(turns=True, pull=eigenvalue)


@dataclass(frozen=True)
class Vae(Objective):
    """The negative ELBO of a variational autoencoder whose decoder has the variance σ² = `noise`, times 2σ².

    For a linear model (Lucas et al., 2019), unit i's best posterior variance is 1 / (1 + ‖Dᵢ‖² / βσ²) for every row.
    With that put in, and less a constant, this is R + βσ² Σ (zᵢ² + ln(1 + ‖Dᵢ‖² / βσ²)).
    """

    noise: PositiveFloat | None
    beta: PositiveFloat
    has_units: ClassVar[bool] = True

    @property
    def temperature(self) -> float:
        """βσ². In a linear model, a unit collapses unless its eigenvalue is larger."""
        assert self.noise
        return self.beta * self.noise

    def for_data(self, eigenvalues: np.ndarray, features: int, k: int) -> Self:
        """With no `noise`, it takes probabilistic PCA's likeliest: the mean of the eigenvalues after the k-th."""
        likeliest = eigenvalues[k:].sum() / (features - k) if k < len(eigenvalues) else eigenvalues[-1] / 2
        return replace(self, noise=self.noise or float(likeliest))

    def value(self, model: Linear, terms: Terms, eigenvalue: float) -> Tensor:
        penalties = terms.codes.diagonal() + (terms.gram.diagonal() / self.temperature).log1p()
        return terms.error() + self.temperature * penalties.sum()

    def draws_noise(self, spec: RunSpec) -> bool:
        return not spec.architecture.is_linear

    def conflict(self, spec: RunSpec) -> str | None:
        model = spec.architecture
        if isinstance(model, Mlp) or (isinstance(model, LinearArchitecture) and not model.tied):
            return None
        return f"a VAE takes architecture=untied, untied_bias or mlp, not {spec.choice('architecture')}"


@dataclass(frozen=True)
class CustomObjective(Custom, Objective):
    """A user's function of the model and a batch, made as `target(**arguments)`."""

    suits_any_model: ClassVar[bool] = True


def _require_below_one(strength: float) -> None:
    if strength >= 1:
        raise ValueError(f"at strength={strength} the penalty collapses the last unit. It must be below 1")


def rising(like: Tensor) -> Tensor:
    """1/k, 2/k, ..., 1, for a tensor with k rows."""
    ones = like.new_ones(len(like))
    return ones.cumsum(0) / len(ones)


def skew(codes: Tensor, code_mean: Tensor | None) -> Tensor:
    """`Rotation`'s A, from the means of z zᵀ and z. A bias can take any value, so with one the mean is taken out."""
    if code_mean is not None:
        codes = codes - code_mean.outer(code_mean)
    upper = codes.triu(1)
    return (upper - upper.T) / 2


def _turn(model: Linear, terms: Terms) -> Tensor:
    """Because A is skew, this is 0, and only its gradient counts."""
    a = skew(terms.codes.detach(), None if model.code_bias is None else terms.code_mean).to(model.encoder)
    of_encoder, of_decoder = ((a @ weight.detach() * weight).sum() for weight in (model.encoder, model.decoder_rows))
    return of_encoder + of_decoder
