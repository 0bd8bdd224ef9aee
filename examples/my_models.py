"""Models, objectives and a metric of one's own."""

from collections.abc import Callable
from math import prod

from torch import Tensor, func, nn, randn_like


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


class Convolutional(nn.Module):
    """For grey images whose sides are multiples of 4."""

    def __init__(self, k: int, image_shape: tuple[int, int], channels: int, **_: int) -> None:
        super().__init__()
        small = 2 * channels, image_shape[0] // 4, image_shape[1] // 4
        down = [nn.Conv2d(1, channels, 4, 2, 1), nn.ReLU(), nn.Conv2d(channels, small[0], 4, 2, 1), nn.ReLU()]
        up = [nn.ConvTranspose2d(small[0], channels, 4, 2, 1), nn.ReLU(), nn.ConvTranspose2d(channels, 1, 4, 2, 1)]
        self.encode = nn.Sequential(nn.Unflatten(1, (1, *image_shape)), *down, nn.Flatten(), nn.Linear(prod(small), k))
        self.decode = nn.Sequential(nn.Linear(k, prod(small)), nn.ReLU(), nn.Unflatten(1, small), *up, nn.Flatten())


def sparse(strength: float) -> Callable[[nn.Module, Tensor, int], dict[str, Tensor]]:
    def loss(model: nn.Module, x: Tensor, epoch: int) -> dict[str, Tensor]:
        code = model.encode(x)
        error, l1 = nn.functional.mse_loss(model.decode(code), x), code.abs().mean()
        return {"loss": error + strength * min(1, epoch / 10) * l1, "error": error, "l1": l1}

    return loss


def contractive(strength: float) -> Callable[[nn.Module, Tensor], dict[str, Tensor]]:
    def loss(model: nn.Module, x: Tensor) -> dict[str, Tensor]:
        code, pull_back = func.vjp(model.encode, x)
        [slopes] = pull_back(randn_like(code))  # on average, their squares sum to those of the Jacobian
        contraction = slopes.square().sum(1).mean()
        return {"loss": nn.functional.mse_loss(model.decode(code), x) + strength * contraction, "jacobian": contraction}

    return loss


def near_zero(model: nn.Module, rows: Tensor, epoch: int) -> dict[str, float]:
    return {"share near 0": (model.encode(rows).abs() < 0.1).double().mean().item()}
