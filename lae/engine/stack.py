"""The gradient of the mean squared error for several linear models on one batch, in two wide products.

With rows X (n, d), encoder E and decoder V (both k, d), codes Z = EXᵀ + b and target T = X − c, the residual
R = ZᵀV − T is never formed. Up to the factor 2 / (nd), and with H = VRᵀ = (VVᵀ)Z − VTᵀ:

    ∂E = HX      ∂V = (ZZᵀ)V − ZT      ∂b = H1      ∂c = VᵀZ1 − Tᵀ1

Tied weights take the sum of the first two. Stacking every E and V, whatever its k, leaves one product with X on
the way in and one on the way out. Rows never mix, so a model that diverges leaves the others alone.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from lae.engine.models import Linear
from lae.engine.products import product


class _Member(NamedTuple):
    tied: bool
    v: Tensor
    b: Tensor | None
    c: Tensor | None


class Stack:
    """Linear models whose matrices have become views of one tensor."""

    def __init__(self, models: list[Linear]) -> None:
        matrices = [weight for model in models for weight in (model.encoder, model.decoder) if weight is not None]
        self.sizes = [len(weight) for weight in matrices]
        self.weights = torch.cat([weight.detach() for weight in matrices])
        for weight, view in zip(matrices, self.weights.split_with_sizes(self.sizes), strict=True):
            weight.data = view
        self.members = [
            _Member(model.decoder is None, model.decoder_rows.data, model.code_bias, model.output_bias)
            for model in models
        ]

    def gradients(self, x: Tensor) -> list[list[Tensor]]:
        """For each model, in the order of its parameters. Call it under `torch.no_grad`."""
        scale = 2 / x.numel()

        # The way in: one product gives every EXᵀ and VXᵀ, and from those come Z and H.
        projections = iter(product(self.weights, x.t()).split_with_sizes(self.sizes))
        left_factors = []  # each multiplies X in one matrix's gradient
        codes = []
        for tied, v, b, c in self.members:
            z = next(projections)
            vt = z if tied else next(projections)
            if b is not None and c is not None:
                z = z + b[:, None]
                vt = vt - (v @ c)[:, None]
            h = torch.addmm(vt, product(v, v.t()), z, beta=-scale, alpha=scale)
            codes.append((z, None if b is None else h.sum(1)))
            left_factors += [h.sub_(z, alpha=scale)] if tied else [h, z * -scale]

        # The way out: one product gives every HX and ZX. What remains is small.
        left = torch.cat(left_factors) if len(left_factors) > 1 else left_factors[0]
        blocks = iter(product(left, x).split_with_sizes(self.sizes))
        x_sum = None
        gradients = []
        for (tied, v, _, c), (z, of_b) in zip(self.members, codes, strict=True):
            gradient = [next(blocks)] if tied else [next(blocks), next(blocks)]
            of_v = gradient[-1]
            of_v.add_(product(product(z, z.t()), v), alpha=scale)
            if of_b is not None and c is not None:
                if x_sum is None:
                    x_sum = x.sum(0)
                z_sum = z.sum(1)
                of_v.addr_(z_sum, c, alpha=scale)
                of_c = torch.addmv(x_sum.sub(c, alpha=len(x)), v.t(), z_sum, beta=-scale, alpha=scale)
                gradient += [of_b, of_c]
            gradients.append(gradient)
        return gradients
