"""The gradient of the objective for several linear models on one batch, in two wide products.

With rows X (n, d), encoder E and decoder V (both k, d), codes Z = EXᵀ + b and target T = X − c, the residual
R = ZᵀV − T is never formed. For the mean squared error, up to the factor 2 / (nd), and with H = VRᵀ = (VVᵀ)Z − VTᵀ:

    ∂E = HX      ∂V = (ZZᵀ)V − ZT      ∂b = H1      ∂c = VᵀZ1 − Tᵀ1

Tied weights take the sum of the first two. Stacking every E and V, whatever its k, leaves one product with X on
the way in and one on the way out. Rows never mix, so a model that diverges leaves the others alone.

A nested objective weighs each entry of VVᵀ and ZZᵀ by the share of the two units, and each row of VTᵀ, ZT and Z1 by
that of its unit. The other objectives add terms in E and V alone.
"""

import torch
from torch import Tensor

from lae.config.options.objectives import Form, rising, skew
from lae.engine.models import Linear
from lae.engine.products import add_product, product


class Stack:
    """Linear models whose matrices have become views of one tensor."""

    def __init__(self, models: list[Linear], forms: list[Form]) -> None:
        matrices = [weight for model in models for weight in (model.encoder, model.decoder) if weight is not None]
        self.sizes = [len(weight) for weight in matrices]
        self.weights = torch.cat([weight.detach() for weight in matrices])
        for weight, view in zip(matrices, self.weights.split_with_sizes(self.sizes), strict=True):
            weight.data = view
        self.members = [_Member(model, form) for model, form in zip(models, forms, strict=True)]

    def gradients(self, x: Tensor) -> list[list[Tensor]]:
        """For each model, in the order of its parameters. Call it under `torch.no_grad`."""
        scale = 2 / x.numel()

        # The way in: one product gives every EXᵀ and VXᵀ, and from those come Z and H.
        projections = iter(product(self.weights, x.t()).split_with_sizes(self.sizes))
        left_factors = []  # each multiplies X in one matrix's gradient
        for member in self.members:
            of_encoder = next(projections)
            left_factors += member.way_in(of_encoder, of_encoder if member.tied else next(projections), scale)

        # The way out: one product gives every HX and ZX. What remains is small.
        left = torch.cat(left_factors) if len(left_factors) > 1 else left_factors[0]
        blocks = iter(product(left, x).split_with_sizes(self.sizes))
        x_sum = x.sum(0) if any(member.b is not None for member in self.members) else None
        return [
            member.way_out([next(blocks)] if member.tied else [next(blocks), next(blocks)], x_sum, scale)
            for member in self.members
        ]


class _Member:
    """One model's part of a step. It keeps what the way out needs of the way in."""

    def __init__(self, model: Linear, form: Form) -> None:
        self.tied = model.decoder is None
        self.e = model.encoder.data
        self.v = model.decoder_rows.data
        self.b = model.code_bias
        self.c = model.output_bias
        self.form = form
        self.shares = form.shares(rising(self.v)) if form.nested else None
        self.penalties = form.penalties(rising(self.v))[:, None] if form.penalty else None

    def way_in(self, z: Tensor, vt: Tensor, scale: float) -> list[Tensor]:
        """From EXᵀ and VXᵀ to the factors that multiply X."""
        if self.b is not None and self.c is not None:
            z = z + self.b[:, None]
            vt = vt - (self.v @ self.c)[:, None]
        gram = product(self.v, self.v.t())
        self.z = self.used = z
        if self.shares is not None:
            own_shares = self.shares[:, :1]  # the first unit always takes part
            self.used = z * own_shares
            vt = vt * own_shares
            gram *= self.shares
        h = torch.addmm(vt, gram, z, beta=-scale, alpha=scale)
        if self.b is not None:
            self.of_b = h.sum(1)
        return [h.sub_(self.used, alpha=scale)] if self.tied else [h, self.used * -scale]

    def way_out(self, gradients: list[Tensor], x_sum: Tensor | None, scale: float) -> list[Tensor]:
        """From those factors' products with X to the gradients."""
        of_e, of_v = gradients[0], gradients[-1]
        codes = product(self.z, self.z.t())
        add_product(of_v, codes if self.shares is None else codes * self.shares, self.v, scale)
        self._add_other_terms(of_e, of_v, codes)
        if self.c is None or x_sum is None:
            return gradients
        z_sum = self.used.sum(1)
        of_v.addr_(z_sum, self.c, alpha=scale)
        t_sum = x_sum.sub(self.c, alpha=self.z.shape[1])
        return [*gradients, self.of_b, torch.addmv(t_sum, self.v.t(), z_sum, beta=-scale, alpha=scale)]

    def _add_other_terms(self, of_e: Tensor, of_v: Tensor, codes: Tensor) -> None:
        if self.penalties is not None:
            per_feature = 2 / self.v.shape[1]
            of_e.addcmul_(self.penalties, self.e, value=per_feature)
            of_v.addcmul_(self.penalties, self.v, value=per_feature)
        if self.form.pull and not self.tied:
            pull = (self.e - self.v).mul_(2 * self.form.pull / self.v.shape[1])
            of_e.add_(pull)
            of_v.sub_(pull)
        if self.form.turns:
            a = skew(codes / self.z.shape[1], None if self.b is None else self.z.mean(1))
            of_e.addmm_(a, self.e, alpha=-1 / self.v.shape[1])
            of_v.addmm_(a, self.v, alpha=-1 / self.v.shape[1])
