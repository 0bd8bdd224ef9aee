"""The `init` group: the weights that a run starts from. PyTorch is imported late, so that errors come fast."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from pydantic import PositiveFloat
lazy import torch

from lae.config.options.base import Option

if TYPE_CHECKING:
    from torch import Tensor

    from lae.config.spec import RunSpec


@dataclass(frozen=True)
class Init(Option):
    """Random weights are drawn in float32, so that both dtypes start from the same place."""

    def apply(self, model: Any, axes: np.ndarray, mean: np.ndarray) -> None:
        """Set a new model's weights. `axes` (features, k) are PCA's, and `mean` is the training rows'."""


@dataclass(frozen=True)
class DefaultInit(Init):
    """The module's own."""


@dataclass(frozen=True)
class OrthogonalInit(Init):
    """Each matrix gets orthonormal rows or columns, whichever are fewer."""

    def apply(self, model: Any, axes: np.ndarray, mean: np.ndarray) -> None:
        for weight in _matrices(model):
            weight.copy_(torch.nn.init.orthogonal_(torch.empty(weight.shape)))


@dataclass(frozen=True)
class NormalInit(Init):
    """Each entry of each matrix is normal, with the deviation `std`."""

    std: PositiveFloat

    def apply(self, model: Any, axes: np.ndarray, mean: np.ndarray) -> None:
        for weight in _matrices(model):
            weight.copy_(torch.randn(weight.shape) * self.std)


@dataclass(frozen=True)
class PcaInit(Init):
    """PCA's own solution, biases included."""

    def apply(self, model: Any, axes: np.ndarray, mean: np.ndarray) -> None:
        model.become_pca(axes, mean)

    def conflict(self, spec: RunSpec) -> str | None:
        if spec.architecture.is_linear:
            return None
        return f"init=pca is for the four linear architectures, not {spec.chosen('architecture')}"


def _matrices(model: Any) -> list[Tensor]:
    """Biases and frozen weights are left out, and keep the module's own values."""
    return [weight.detach() for weight in model.parameters() if weight.requires_grad and weight.ndim > 1]
