"""An objective as a function for autograd, and the terms from which the linear models' objectives are built.

E is the encoder (k, d), D the decoder (d, k), z a row's code, and t the row less the output bias.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lae.config.options import Mse, Objective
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
    code_mean: Tensor  # z, (k,)

    def error(self) -> Tensor:
        """‖t − Dz‖²."""
        return self.target - 2 * self.cross.sum() + (self.codes * self.gram).sum()


class _Quadratic(torch.autograd.Function):
    """E ↦ (E C Eᵀ, E C). Autograd would multiply by C again on the way back even where, as with tied weights,
    only the first is used."""

    @staticmethod
    def forward(ctx: Any, encoder: Tensor, covariance: Covariance) -> tuple[Tensor, Tensor]:
        image = covariance.times(encoder)
        ctx.set_materialize_grads(False)
        ctx.save_for_backward(image)
        ctx.covariance = covariance
        return image @ encoder.T, image

    @staticmethod
    def backward(ctx: Any, of_square: Tensor, of_image: Tensor | None) -> tuple[Tensor, None]:
        [image] = ctx.saved_tensors
        gradient = (of_square + of_square.T) @ image
        return gradient if of_image is None else gradient.add_(ctx.covariance.times(of_image)), None


def terms(model: Linear, batch: Batch) -> Terms:
    """In the batch's dtype. A covariance counts as one row, its mean, plus the scatter about it."""
    x = batch.mean[None] if isinstance(batch, Covariance) else batch
    tied = model.decoder is None
    encoder = model.encoder.to(x.dtype)
    decoder_rows = encoder if tied else model.decoder_rows.to(x.dtype)
    z = matmul(x, encoder.T)
    t = x
    if model.code_bias is not None and model.output_bias is not None:
        z = z + model.code_bias
        t = x - model.output_bias
    along_units = z if tied and model.code_bias is None else matmul(t, decoder_rows.T)  # Dᵀt
    target = t.flatten() @ t.flatten() / len(t)
    cross = (z * along_units).mean(0)
    codes = z.T @ z / len(z)
    if isinstance(batch, Covariance):
        scatter, image = _Quadratic.apply(encoder.index_select(1, batch.varying), batch)
        target = target + batch.trace
        codes = codes + scatter
        cross = cross + (scatter.diagonal() if tied else (image * decoder_rows.index_select(1, batch.varying)).sum(1))
    return Terms(target, cross, codes, matmul(decoder_rows, decoder_rows.T), z.detach().mean(0))


def mean_square(reconstruction: Tensor, rows: Tensor) -> Tensor:
    """The mean squared error per feature."""
    if reconstruction.shape != rows.shape:  # broadcasting would give a wrong loss in silence
        raise ValueError(f"decode gave shape {tuple(reconstruction.shape)} for rows shaped {tuple(rows.shape)}")
    return torch.nn.functional.mse_loss(reconstruction, rows)


def loss_function(objective: Objective, eigenvalue: float) -> Loss:
    """A built-in objective, from a model and a batch to a scalar on the scale of `mean_square`.

    `eigenvalue` is the data's k-th.
    """

    def loss(model: Autoencoder, batch: Batch) -> Tensor:
        if isinstance(objective, Mse) and isinstance(batch, Tensor):  # the one case that needs no linear model
            return mean_square(model.decode(model.encode(batch)), batch)
        return objective.value(model, terms(model, batch), eigenvalue) / model.encoder.shape[1]

    return loss
