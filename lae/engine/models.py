"""Autoencoders: modules with `encode` and `decode`, and with `matrices` if they have a subspace."""

import itertools
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lae.config import options as o
from lae.engine.products import matmul
from lae.engine.randomness import seeded
from lae.errors import LaeError

Autoencoder = Any  # a user's module need not inherit from anything of ours
ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "gelu": nn.GELU, "silu": nn.SiLU, "elu": nn.ELU, "sigmoid": nn.Sigmoid}


class _Forward:
    encode: Any
    decode: Any

    def forward(self, x: Tensor) -> Tensor:
        """For users' objectives."""
        return self.decode(self.encode(x))


class LinearMap(_Forward):
    """x ↦ (x Eᵀ + b) V + c. The decoder V = Dᵀ is kept as (k, d), like the encoder, so that the two stack."""

    encoder: Tensor
    decoder: Tensor | None
    code_bias: Tensor | None
    output_bias: Tensor | None

    @property
    def decoder_rows(self) -> Tensor:
        """V, which for tied weights is the encoder itself."""
        return self.encoder if self.decoder is None else self.decoder

    def encode(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.encoder, self.code_bias)

    def decode(self, code: Tensor) -> Tensor:
        return nn.functional.linear(code, self.decoder_rows.T, self.output_bias)

    def matrices(self) -> tuple[Tensor, Tensor]:
        """E (k, d) and D (d, k)."""
        return self.encoder, self.decoder_rows.T

    def weights(self) -> tuple[Tensor | None, ...]:
        """E, V, b and c, with None for each that it lacks."""
        return self.encoder, self.decoder, self.code_bias, self.output_bias


class Frozen(LinearMap):
    """A copy of a linear model as it is now. It is no module, which would take far longer to make."""

    def __init__(self, model: LinearMap) -> None:
        copies: Any = [None if weight is None else weight.detach().clone() for weight in model.weights()]
        self.encoder, self.decoder, self.code_bias, self.output_bias = copies


class Linear(LinearMap, nn.Module):
    """The four linear architectures."""

    def __init__(self, features: int, k: int, tied: bool, bias: bool) -> None:
        super().__init__()
        first = nn.Linear(features, k, bias)
        second = nn.Linear(k, features, bias)
        self.encoder = first.weight
        self.decoder = None if tied else nn.Parameter(second.weight.detach().T.contiguous())
        self.code_bias = first.bias
        self.output_bias = second.bias

    @torch.no_grad()
    def become_pca(self, axes: np.ndarray, mean: np.ndarray) -> None:
        """Take PCA's `axes` (d, k) as the weights, and let the biases take the `mean` out and put it back."""
        for weight in (self.encoder, self.decoder_rows):
            weight.copy_(torch.tensor(axes.T))
        if self.code_bias is not None and self.output_bias is not None:
            self.code_bias.copy_(torch.tensor(-mean @ axes))
            self.output_bias.copy_(torch.tensor(mean))


class FastLayer(nn.Linear):
    """For our own objectives alone: see `matmul`."""

    def forward(self, input: Tensor) -> Tensor:
        return matmul(input, self.weight.T) + self.bias


class Mlp(_Forward, nn.Module):
    """Layers of sizes features, *widths, k in the encoder, and the reverse in the decoder."""

    def __init__(
        self, features: int, k: int, widths: tuple[int, ...], activation: str, layer: type[nn.Linear] = nn.Linear
    ) -> None:
        super().__init__()

        def layers(*sizes: int) -> nn.Sequential:
            steps = nn.Sequential()
            for inputs, outputs in itertools.pairwise(sizes):
                steps.append(layer(inputs, outputs))
                steps.append(ACTIVATIONS[activation]())
            return steps[:-1]  # the last layer has no activation

        self.encode = layers(features, *widths, k)
        self.decode = layers(k, *reversed(widths), features)


def construct(
    architecture: o.Architecture, features: int, k: int, image_shape: tuple[int, ...], dtype: str, fast: bool = False
) -> Autoencoder:
    """A new model on the CPU. `fast` is for runs that have none of a user's code."""
    model: nn.Module
    if isinstance(architecture, o.Linear):
        model = Linear(features, k, architecture.tied, architecture.bias)
    elif isinstance(architecture, o.Mlp):
        model = Mlp(features, k, architecture.widths, architecture.activation, FastLayer if fast else nn.Linear)
    else:
        assert isinstance(architecture, o.CustomModel)
        model = _users_model(architecture, features, k, image_shape)
    return in_dtype(model, dtype)


def in_dtype(module: nn.Module, dtype: str) -> nn.Module:
    """Unlike `to`, this leaves complex parameters complex."""
    return module.double() if dtype == "float64" else module.float()


def _users_model(architecture: o.CustomModel, features: int, k: int, image_shape: tuple[int, ...]) -> nn.Module:
    model = architecture.make({"features": features, "k": k}, {"image_shape": image_shape})
    if not (isinstance(model, nn.Module) and hasattr(model, "encode") and hasattr(model, "decode")):
        raise LaeError(f"{architecture.target} must give a torch.nn.Module that has encode(x) and decode(code)")
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise LaeError(f"{architecture.target} has no parameter to train")
    for name, value in model.state_dict().items():
        if not isinstance(value, Tensor) or nn.parameter.is_lazy(value):
            raise LaeError(f"{architecture.target}: {name} must be a tensor that has its size from the start")
    return model


def pca_model(axes: np.ndarray, mean: np.ndarray) -> Linear:
    """PCA as a model, in float64."""
    with seeded(0):  # so that building it uses up nobody's random numbers
        model = Linear(len(axes), axes.shape[1], tied=True, bias=True).double()
    model.become_pca(axes, mean)
    return model
