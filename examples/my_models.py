"""A model and an objective of one's own."""

from collections.abc import Callable

from torch import Tensor, nn, randn_like


class DeepLinear(nn.Module):
    """Two linear layers on each side."""

    def __init__(self, features: int, k: int, width: int) -> None:
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(features, width, bias=False), nn.Linear(width, k, bias=False))
        self.decode = nn.Sequential(nn.Linear(k, width, bias=False), nn.Linear(width, features, bias=False))

    def matrices(self) -> tuple[Tensor, Tensor]:
        return self.encode[1].weight @ self.encode[0].weight, self.decode[1].weight @ self.decode[0].weight


def denoising(noise: float) -> Callable[[nn.Module, Tensor], Tensor]:
    def loss(model: nn.Module, x: Tensor) -> Tensor:
        return nn.functional.mse_loss(model.decode(model.encode(x + noise * randn_like(x))), x)

    return loss
