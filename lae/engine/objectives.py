"""What training minimises, for autograd. Each is on the scale of the mean squared error per feature.

E is the encoder (k, d), D = Vᵀ the decoder, z a row's code, and t the row less the output bias.
"""

import pkgutil
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lae.config import options as o
from lae.engine.batches import Batch, Covariance
from lae.engine.models import Autoencoder, Linear
from lae.engine.products import matmul

Loss = Callable[[Autoencoder, Any], Tensor]


class Terms(NamedTuple):
    """The means over rows from which every linear objective follows."""

    target: Tensor  # ‖t‖²
    cross: Tensor  # zᵢ Dᵢᵀt, (k,)
    codes: Tensor  # z zᵀ, (k, k)
    gram: Tensor  # DᵀD, (k, k)

    def error(self) -> Tensor:
        """‖t − Dz‖²."""
        return self.target - 2 * self.cross.sum() + (self.codes * self.gram).sum()


class _Quadratic(torch.autograd.Function):
    """E ↦ (E C Eᵀ, E C). Autograd would multiply by C again on the way back even where, as with tied weights,
    only the first is used."""

    @staticmethod
    def forward(ctx: Any, encoder: Tensor, covariance: Tensor) -> tuple[Tensor, Tensor]:
        image = encoder @ covariance
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(image, covariance)
        return image @ encoder.T, image

    @staticmethod
    def backward(ctx: Any, of_square: Tensor, of_image: Tensor | None) -> tuple[Tensor, None]:
        image, covariance = ctx.saved_tensors
        gradient = (of_square + of_square.T) @ image
        return gradient if of_image is None else gradient.addmm_(of_image, covariance), None


def terms(model: Linear, batch: Batch) -> Terms:
    """In the batch's dtype. A covariance counts as one row, its mean, plus the scatter about it."""
    x = batch.mean[None] if isinstance(batch, Covariance) else batch
    tied = model.decoder is None
    encoder = model.encoder.to(x.dtype)
    decoder = encoder if tied else model.decoder_rows.to(x.dtype)
    z = matmul(x, encoder.T)
    if model.code_bias is not None and model.output_bias is not None:
        z, x = z + model.code_bias, x - model.output_bias
    y = z if tied and model.code_bias is None else matmul(x, decoder.T)
    target, cross, codes = x.flatten() @ x.flatten() / len(x), (z * y).mean(0), z.T @ z / len(x)
    if isinstance(batch, Covariance):
        scatter, image = _Quadratic.apply(encoder.index_select(1, batch.varying), batch.matrix)
        target, codes = target + batch.matrix.trace(), codes + scatter
        cross = cross + (scatter.diagonal() if tied else (image * decoder.index_select(1, batch.varying)).sum(1))
    return Terms(target, cross, codes, matmul(decoder, decoder.T))


def mse(model: Autoencoder, batch: Batch) -> Tensor:
    if isinstance(batch, Covariance):
        return terms(model, batch).error() / len(batch.mean)
    return mean_square(model.decode(model.encode(batch)), batch)


def mean_square(reconstruction: Tensor, rows: Tensor) -> Tensor:
    if reconstruction.shape != rows.shape:  # broadcasting would give a wrong loss in silence
        raise ValueError(f"decode gave shape {tuple(reconstruction.shape)} for rows shaped {tuple(rows.shape)}")
    return torch.nn.functional.mse_loss(reconstruction, rows)


def penalised(penalties: Tensor) -> Loss:
    """R + Σ λᵢ(‖Eᵢ‖² + ‖Dᵢ‖²) (Kunin et al., 2019; Bao et al., 2020)."""

    def loss(model: Linear, batch: Batch) -> Tensor:
        of = terms(model, batch)
        sizes = model.encoder.square().sum(1) + of.gram.diagonal()
        return (of.error() + (penalties.to(sizes) * sizes).sum()) / model.encoder.shape[1]

    return loss


def nested(model: Linear, batch: Batch) -> Tensor:
    """The mean over j of the error with the first j units alone (Oftadeh et al., 2020)."""
    of, (k, d) = terms(model, batch), model.encoder.shape
    used = torch.arange(k, 0, -1).to(of.cross) / k
    both_used = torch.minimum(used, used[:, None])
    return (of.target - 2 * (used * of.cross).sum() + (of.codes * of.gram * both_used).sum()) / d


def rotation(model: Linear, batch: Batch) -> Tensor:
    """R, with a gradient that also turns the units until their codes are uncorrelated (Bao et al., 2020).

    With T the strict upper triangle of z zᵀ and A = (T − Tᵀ) / 2, E's gradient loses AE and D's loses DAᵀ.
    """
    of, weights = terms(model, batch), (model.encoder, model.decoder_rows)
    codes = of.codes.detach().to(model.encoder)
    if model.code_bias is not None:  # a bias can take any value, and would skew the axes by as much
        mean = model.encode((batch.mean if isinstance(batch, Covariance) else batch.mean(0)).to(codes)).detach()
        codes = codes - mean.outer(mean)
    upper = codes.triu(1)
    turn = sum((((upper - upper.T) / 2 @ weight.detach()) * weight).sum() for weight in weights)
    return (of.error() - turn) / model.encoder.shape[1]  # A is skew, so `turn` is 0 and only its gradient counts


def balanced(loss: Loss, strength: float) -> Loss:
    """Add `strength` · ‖E − Dᵀ‖² for untied weights, which is 0 at PCA's solution.

    Without it, `nested` drifts along (aEᵢ, Dᵢ / a) until it stalls, and `rotation` stops at codes that are
    uncorrelated on axes that are not orthogonal.
    """

    def with_balance(model: Linear, batch: Batch) -> Tensor:
        if model.decoder is None:
            return loss(model, batch)
        return loss(model, batch) + strength * (model.encoder - model.decoder).square().sum() / model.encoder.shape[1]

    return with_balance


def build(objective: o.Objective, k: int, kth_eigenvalue: float) -> Loss:
    match objective:
        case o.Mse():
            return mse
        case o.L2(strength):
            return penalised(torch.full((k,), strength * kth_eigenvalue, dtype=torch.float64))
        case o.NonuniformL2(strength):
            return penalised(torch.arange(1, k + 1, dtype=torch.float64) / k * strength * kth_eigenvalue)
        case o.Nested():
            return balanced(nested, kth_eigenvalue)
        case o.Rotation():
            return balanced(rotation, kth_eigenvalue)
        case o.Custom(target):
            return pkgutil.resolve_name(target)(**objective.options)
