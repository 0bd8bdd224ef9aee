"""Autoencoders: modules with `encode` and `decode`, and with `matrices` if they have a subspace."""

import itertools
import pkgutil
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lae.config import options as o
from lae.engine.products import matmul
from lae.errors import LaeError

Autoencoder = Any  # a user's module need not inherit from anything of ours
ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "gelu": nn.GELU, "silu": nn.SiLU, "elu": nn.ELU, "sigmoid": nn.Sigmoid}


class _BuiltIn(nn.Module):
    encode: Any
    decode: Any

    def forward(self, x: Tensor) -> Tensor:
        """For users' objectives."""
        return self.decode(self.encode(x))


class Linear(_BuiltIn):
    """x ↦ (x Eᵀ + b) V + c. The decoder V = Dᵀ is kept as (k, d), like the encoder, so that the two stack."""

    def __init__(self, features: int, k: int, tied: bool, bias: bool) -> None:
        super().__init__()
        first, second = nn.Linear(features, k, bias), nn.Linear(k, features, bias)
        self.encoder = first.weight
        self.decoder = None if tied else nn.Parameter(second.weight.detach().T.contiguous())
        self.code_bias: nn.Parameter | None = first.bias
        self.output_bias: nn.Parameter | None = second.bias

    @property
    def decoder_rows(self) -> Tensor:
        return self.encoder if self.decoder is None else self.decoder

    def encode(self, x: Tensor) -> Tensor:
        return nn.functional.linear(x, self.encoder, self.code_bias)

    def decode(self, code: Tensor) -> Tensor:
        return nn.functional.linear(code, self.decoder_rows.T, self.output_bias)

    def matrices(self) -> tuple[Tensor, Tensor]:
        """E (k, d) and D (d, k)."""
        return self.encoder, self.decoder_rows.T

    @torch.no_grad()
    def become_pca(self, axes: np.ndarray, mean: np.ndarray) -> None:
        for weight in (self.encoder, self.decoder_rows):
            weight.copy_(torch.tensor(axes.T))
        if self.code_bias is not None and self.output_bias is not None:
            self.code_bias.copy_(torch.tensor(-mean @ axes))
            self.output_bias.copy_(torch.tensor(mean))


class _Layer(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return matmul(input, self.weight.T) + self.bias


class Mlp(_BuiltIn):
    def __init__(self, features: int, k: int, widths: tuple[int, ...], activation: str) -> None:
        super().__init__()

        def layers(*sizes: int) -> nn.Sequential:
            steps = [(_Layer(a, b), ACTIVATIONS[activation]()) for a, b in itertools.pairwise(sizes)]
            return nn.Sequential(*itertools.chain(*steps))[:-1]

        self.encode = layers(features, *widths, k)
        self.decode = layers(k, *reversed(widths), features)


def construct(architecture: o.Architecture, features: int, k: int) -> Autoencoder:
    if isinstance(architecture, o.Linear):
        return Linear(features, k, architecture.tied, architecture.bias)
    if isinstance(architecture, o.Mlp):
        return Mlp(features, k, architecture.widths, architecture.activation)
    model = pkgutil.resolve_name(architecture.target)(features=features, k=k, **architecture.options)
    if not (isinstance(model, nn.Module) and hasattr(model, "encode") and hasattr(model, "decode")):
        raise LaeError(f"{architecture.target} must give a torch.nn.Module that has encode(x) and decode(code)")
    return model


def pca_model(axes: np.ndarray, mean: np.ndarray) -> Linear:
    model = Linear(len(axes), axes.shape[1], tied=True, bias=True).double()
    model.become_pca(axes, mean)
    return model


def initialise(model: Autoencoder, init: o.Init, axes: np.ndarray, mean: np.ndarray) -> None:
    """Biases keep the module's own values, except under `pca`."""
    if isinstance(init, o.PcaInit):
        model.become_pca(axes, mean)
    for weight in (parameter for parameter in model.parameters() if parameter.ndim > 1):
        # Drawn in float32, so that both dtypes start from the same place.
        if isinstance(init, o.OrthogonalInit):
            weight.detach().copy_(nn.init.orthogonal_(torch.empty(weight.shape)))
        elif isinstance(init, o.NormalInit):
            weight.detach().copy_(torch.randn(weight.shape) * init.std)
