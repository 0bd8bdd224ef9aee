"""Models and objectives as users write them. Each is plain PyTorch, and each breaks a shortcut of a fast engine."""

import random

import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from lae.engine.models import Linear


class Tied(nn.Module):
    """A base for those that differ in how their one weight (k, features) comes about."""

    def encode(self, x):
        return x @ self.weight.T

    def decode(self, code):
        return code @ self.weight


class ColumnMajor(nn.Module):
    def __init__(self, features, k):
        super().__init__()
        self.basis = nn.Parameter(torch.linalg.qr(torch.randn(features, k)).Q)

    def encode(self, x):
        return x @ self.basis

    def decode(self, code):
        return code @ self.basis.T


class Transposed(Tied):
    def __init__(self, features, k):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(features, k).T / 3)


class Sliced(Tied):
    def __init__(self, features, k):
        super().__init__()
        self.weight = nn.Parameter((torch.randn(k, 2 * features) / 3)[:, ::2])


class Reprojected(Transposed):
    def encode(self, x):
        if self.training:
            self.weight.data = torch.linalg.qr(self.weight.data.T.contiguous()).Q.contiguous().T
        return super().encode(x)


class Orthogonal(nn.Module):
    def __init__(self, features, k):
        super().__init__()
        self.encode = nn.utils.parametrizations.orthogonal(nn.Linear(features, k, bias=False))

    def decode(self, code):
        return code @ self.encode.weight


class Rectified(Linear):
    def __init__(self, features, k):
        super().__init__(features, k, tied=False, bias=True)

    def encode(self, x):
        return super().encode(x).relu()


class NoDecoder(nn.Module):
    """Its attribute looks like that of the built-in tied weights."""

    def __init__(self, features, k):
        super().__init__()
        self.encode, self.decode, self.decoder = nn.Linear(features, k), nn.Linear(k, features), None

    def matrices(self):
        return self.encode.weight, self.decode.weight


class Layers(nn.Module):
    def __init__(self, features, k):
        super().__init__()
        self.first, self.decode = nn.Linear(features, k), nn.Linear(k, features)

    def encode(self, x):
        return self.first(x)


def factory(features, k):
    return Layers(features, k)


class PlainTensor(Layers):
    def __init__(self, features, k):
        super().__init__(features, k)
        self.mix = torch.randn(features, features) / 3

    def encode(self, x):
        return self.first(x @ self.mix)


class MakesFloat32(Layers):
    def encode(self, x):
        return self.first(x.float()) @ torch.eye(self.first.out_features)


class SometimesUnused(Layers):
    def __init__(self, features, k):
        super().__init__(features, k)
        self.extra, self.never = nn.Linear(k, k), nn.Linear(k, k)

    def encode(self, x):
        code = self.first(x)
        return code + self.extra(code) if not self.training or random.random() < 0.5 else code


class Frozen(Layers):
    def __init__(self, features, k):
        super().__init__(features, k)
        self.first.weight.requires_grad_(False)


class Normalised(Layers):
    def __init__(self, features, k):
        super().__init__(features, k)
        self.first = nn.Sequential(nn.Dropout(0.1), nn.Linear(features, k, bias=False), nn.BatchNorm1d(k))


class InPlace(Layers):
    def encode(self, x):
        return self.first(x.clamp_(-1, 1))


class Recomputed(Layers):
    def __init__(self, features, k):
        super().__init__(features, k)
        self.last = nn.Linear(k, k)

    def encode(self, x):
        code = self.first(x)
        return checkpoint(self.last, code, use_reentrant=True) if self.training else self.last(code)


class Complex(Layers):
    def __init__(self, features, k):
        super().__init__(features, k)
        self.filter = nn.Parameter(torch.ones(features // 2 + 1, dtype=torch.complex128))

    def encode(self, x):
        return self.first(torch.fft.irfft(torch.fft.rfft(x) * self.filter))


class Annealed(Layers):
    def __init__(self, features, k):
        super().__init__(features, k)
        self.steps, self.generator = 0, np.random.default_rng(0)
        self.register_buffer("centre", torch.zeros(k), persistent=False)

    def encode(self, x):
        code = self.first(x)
        if self.training:
            self.steps += 1
            self.centre = 0.9 * self.centre + 0.1 * code.detach().mean(0)
            code = code + 0.1 * self.generator.normal() + 0.1 * np.random.randn()  # noqa: NPY002
        self.last_rows = x
        return (code - self.centre) * (1 + 1 / (1 + self.steps))


class Belated(Layers):
    """Its state comes into being during training."""

    def __init__(self, features, k):
        super().__init__(features, k)
        self.generator = None
        self.register_buffer("centre", None)

    def encode(self, x):
        code = self.first(x)
        if self.training:
            self.generator = self.generator or torch.Generator().manual_seed(1)
            self.centre = code.detach().mean(0) if self.centre is None else self.centre
            code = code + 0.1 * torch.randn(code.shape, generator=self.generator)
        return code if self.centre is None else code - self.centre


class Sharing(Layers):
    def __init__(self, features, k):
        super().__init__(features, k)
        self.state = self.first.state = {"seen": np.zeros(1, np.uint32), "limit": float("inf")}

    def encode(self, x):
        self.state["seen"] += self.training
        return self.first(x) * (1 + float(self.first.state["seen"][0]) / 20)


class Lazy(Layers):
    def __init__(self, features, k):
        super().__init__(features, k)
        self.first = nn.LazyLinear(k)


def error(model, x):
    return nn.functional.mse_loss(model.decode(model.encode(x)), x)


def contractive():
    def loss(model, x):
        x = x.clone().requires_grad_()
        [slope] = torch.autograd.grad(model.encode(x).square().sum(), x, create_graph=True)
        return error(model, x.detach()) + slope.square().mean()

    return loss


def jacobian():
    return lambda model, x: error(model, x) + torch.func.vmap(torch.func.jacrev(model.encode))(x).square().mean()


def decorrelated():
    """No mean over rows, so it cannot be taken in pieces."""
    return lambda model, x: error(model, x) + torch.cov(model.encode(x).T).triu(1).square().sum()


def warmed_up():
    steps = 0

    def loss(model, x):
        nonlocal steps
        steps += 1
        return error(model, x) + steps / 20 * model.encode(x).abs().mean()

    return loss


def nested_state(unused=False):
    state, calls = {"weight": 0.0, "limit": float("inf")}, 0
    if unused:
        never_set = 1

    def weight():
        nonlocal calls
        calls += 1
        state["weight"] = np.minimum(state["limit"], state["weight"] + calls / 50)
        return never_set if unused else float(state["weight"])

    return lambda model, x: error(model, x) + weight() * model.encode(x).abs().mean()


class Noisy:
    def __init__(self):
        self.generator = torch.Generator().manual_seed(3)

    def __call__(self, model, x):
        clean = x.clone()
        x += 0.3 * torch.randn(x.shape, generator=self.generator, dtype=x.dtype)
        return nn.functional.mse_loss(model.decode(model.encode(x)), clean)


def weighted(by):
    return lambda model, x: error(model, x) * float(by)


class LearntScale(nn.Module):
    """An objective with weights of its own, which asks for all that it can."""

    def __init__(self, features, k):
        super().__init__()
        self.log_scale = nn.Parameter(torch.zeros(features))
        self.probe = nn.Linear(k, 1)

    def forward(self, model, x, epoch):
        code = model.encode(x)
        fit = ((model.decode(code) - x) ** 2 * (-self.log_scale).exp() + self.log_scale).mean()
        return {"loss": fit + self.probe(code).square().mean() / epoch, "fit": fit, "epoch": epoch, "rows": len(x)}


class Parabola(nn.Module):
    """It maps x to (x, x²), whatever its weight."""

    def __init__(self, features, k):
        super().__init__()
        self.idle = nn.Parameter(torch.zeros(1))

    def encode(self, x):
        return x[:, :1] + 0 * self.idle

    def decode(self, code):
        return torch.cat([code, code**2], dim=1)


def meddling(model, rows, epoch):
    """A metric that changes all that it can reach."""
    loss = error(model.train(), rows).item()
    for weight in model.parameters():
        weight.data.add_(torch.randn_like(weight))
    rows.zero_()
    return {"loss": loss, "negative/epoch": -epoch} | ({"even": np.float32(epoch)} if epoch % 2 == 0 else {})


def faulty(model, rows, epoch):
    """Its fault depends on the run's k, and comes in the second epoch."""
    k = model.encode(rows).shape[1] if epoch == 2 else 1
    return {
        1: lambda: {"x": 1},
        2: lambda: 1 / 0,
        3: lambda: {"x": np.nan},
        4: lambda: {"a:b": 1},
        5: lambda: {"x": rows},
    }[k]()


def halving(epoch):
    return 0.5**epoch
