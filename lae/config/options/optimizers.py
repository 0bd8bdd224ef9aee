"""The `optimizer` group. The steps themselves are in `lae.engine.updates`."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, ClassVar

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from lae.config.options.base import Custom, Option
from lae.config.schedules import Constant
from lae.data.dataset import Dataset
from lae.data.rows import Sizes

if TYPE_CHECKING:
    from lae.config.spec import RunSpec

Decay = Annotated[float, Field(ge=0, lt=1)]
ANY_SIZE: Sizes = 0, math.inf


@dataclass(frozen=True)
class Optimizer(Option):
    """Rates are in the model's units, unless they are said to be on the user's numbers."""

    def first_rate(self, spec: RunSpec, data: Dataset) -> float:
        """The rate that the schedule starts from."""
        raise NotImplementedError

    def on_users_numbers(self, rate: float, data: Dataset) -> float:
        """The rate that would move the weights alike on the undivided rows."""
        return rate

    def sizes(self, spec: RunSpec) -> Sizes:
        """The range of root mean squares that suits it. Other data is divided by a power of two."""
        return 1 / 16, 4

    @property
    def chooses_its_rate(self) -> bool:
        return False

    @property
    def steps_per_batch(self) -> int:
        return 1

    @property
    def remembered_steps(self) -> int:
        return 0


@dataclass(frozen=True)
class Adam(Optimizer):
    """As `torch.optim.Adam`."""

    lr: PositiveFloat
    betas: tuple[Decay, Decay]
    eps: PositiveFloat
    weight_decay: NonNegativeFloat
    decouples_decay: ClassVar[bool] = False

    def first_rate(self, spec: RunSpec, data: Dataset) -> float:
        return self.lr


@dataclass(frozen=True)
class AdamW(Adam):
    """As `torch.optim.AdamW`."""

    decouples_decay: ClassVar[bool] = True


@dataclass(frozen=True)
class Sgd(Optimizer):
    """As `torch.optim.SGD`. With no `lr`, a stable one is chosen for the data."""

    lr: PositiveFloat | None
    momentum: Decay
    weight_decay: NonNegativeFloat

    @property
    def chooses_its_rate(self) -> bool:
        return self.lr is None

    def sizes(self, spec: RunSpec) -> Sizes:
        if self.lr is not None:  # a divisor would change what it means
            return ANY_SIZE
        if spec.is_custom:  # a user's code sees the same rows under every optimizer
            return super().sizes(spec)
        return 1 / 4, 4  # on smaller data the biases would hold the rate down

    def on_users_numbers(self, rate: float, data: Dataset) -> float:
        return rate / data.unit**2

    def first_rate(self, spec: RunSpec, data: Dataset) -> float:
        if self.lr is not None:
            return self.lr
        moment = _largest_moment(data, spec.batch_size)
        if spec.architecture.has_bias:  # which is the weight of a feature that is always 1
            moment += 1
        features = data.train.features
        late = 8 * moment / features  # the error's largest second derivative at the optimum
        sharpest = max(late, spec.architecture.first_curvature(moment, features, spec.k))
        if not spec.architecture.is_linear:  # it need not flatten on the way
            late = sharpest
        # With momentum β, steps are stable below 2(1 + β) / curvature, and a batch's noise carries 1 / (1 − β) as far.
        return min(0.8 * (1 + self.momentum) / sharpest, 4 * (1 - self.momentum) / late)


def _largest_moment(data: Dataset, batch_size: int | None) -> float:
    """Roughly the largest eigenvalue of XᵀX / n, over all the batches."""
    moment = float(data.pca.eigenvalues[0] + data.mean @ data.mean)
    rows = len(data.train)
    if batch_size is None or batch_size >= rows:
        return moment
    smallest_batch = rows % batch_size or batch_size
    return moment + data.longest_row / smallest_batch


@dataclass(frozen=True)
class StockOptimizer(Custom, Optimizer):
    """Any subclass of `torch.optim.Optimizer`, made as `target(parameters, **arguments)`."""

    def first_rate(self, spec: RunSpec, data: Dataset) -> float:
        return self.arguments["lr"]

    def sizes(self, spec: RunSpec) -> Sizes:
        return ANY_SIZE  # a divisor might change what its settings mean


@dataclass(frozen=True)
class Lbfgs(Optimizer):
    """As `torch.optim.LBFGS` with a strong Wolfe line search, on the full batch."""

    iterations: PositiveInt  # in each epoch
    history: PositiveInt
    tolerance: NonNegativeFloat  # stop once an epoch lowers the objective by less than this share of the variance

    def first_rate(self, spec: RunSpec, data: Dataset) -> float:
        return 1.0  # where each line search starts

    @property
    def steps_per_batch(self) -> int:
        return self.iterations

    @property
    def remembered_steps(self) -> int:
        return self.history

    def conflict(self, spec: RunSpec) -> str | None:
        if spec.batch_size is not None:
            return f"batch_size={spec.batch_size}: L-BFGS's line search needs the full batch, batch_size=null"
        if type(spec.schedule) is not Constant:
            return f"{spec.chosen('schedule')}: L-BFGS chooses its own step sizes, and takes schedule=constant"
        if spec.dtype != "float64":
            return f"dtype={spec.dtype}: L-BFGS stalls unless dtype=float64"
        if spec.objective.draws_noise(spec):
            return f"{spec.chosen('objective')} draws noise for this model, so L-BFGS has no line to search: use adam"
        if not spec.objective.is_a_loss:
            return (
                f"{spec.chosen('objective')} is the gradient of no loss, so L-BFGS has no line to search: "
                "use optimizer=adam or sgd"
            )
        return None
