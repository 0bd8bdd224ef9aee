"""The variational autoencoder's bound. A row x has the posterior N(μ, diag s²), and a code z gives N(decode(z), σ²I).

The model's `encode` gives μ. In a linear model the best s² is known, and so is every expectation: see `options.Vae`.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lae.config import options as o
from lae.engine.batches import Tensors
from lae.engine.losses import terms
from lae.engine.models import Autoencoder, Mlp

ACTIVE = 0.01  # the variance of a unit's μ over the rows, above which it counts as active (Burda et al., 2016)
LARGEST_LOG_VARIANCE = 20  # far above any optimum's. Large rows would otherwise overflow at the start.


class Bound(NamedTuple):
    """Over the training rows, in nats for each."""

    elbo: float
    kl: float
    active_units: int


class SampledLoss(nn.Module):
    """For `mlp`. It holds the layer that gives ln s², beside the encoder's last one, which gives μ."""

    def __init__(self, options: o.Vae, width: int, k: int) -> None:
        super().__init__()
        self.weight_of_kl = 2 * options.temperature
        self.log_variance = nn.Linear(width, k)

    def forward(self, model: Mlp, x: Tensor) -> Tensor:
        _, error, kl = self.parts(model, x)
        return (error + self.weight_of_kl * kl) / x.shape[1]

    def parts(self, model: Mlp, x: Tensor, generator: torch.Generator | None = None) -> tuple[Tensor, Tensor, Tensor]:
        """μ, and the rows' mean squared error and KL divergence, with one draw of z for each."""
        hidden = model.encode[:-1](x)
        mean = model.encode[-1](hidden)
        log_variance = self.log_variance(hidden).clamp(max=LARGEST_LOG_VARIANCE)
        noise = torch.randn(mean.shape, generator=generator, dtype=x.dtype).to(x.device)
        error = (model.decode(mean + (log_variance / 2).exp() * noise) - x).square().sum() / len(x)
        return mean, error, (mean.square() + log_variance.expm1() - log_variance).sum() / (2 * len(x))


def bound(options: o.Vae, model: Autoencoder, loss: object, tensors: Tensors) -> Bound:
    """It is exact for a linear model. For `mlp`, z is drawn with the same noise at each call."""
    generator = torch.Generator().manual_seed(0)
    sums = []
    for share, batch in tensors.whole("train", quadratic=not isinstance(loss, SampledLoss)):
        if isinstance(loss, SampledLoss):
            assert isinstance(batch, Tensor)
            codes, error, kl = loss.parts(model, batch, generator)
            mean, square = codes.mean(0), codes.square().mean(0)
        else:
            of_batch = terms(model, batch)
            mean, square = of_batch.code_mean, of_batch.codes.diagonal()
            lengths = of_batch.gram.diagonal()
            variances = 1 / (1 + lengths / options.temperature)
            error = of_batch.error() + variances @ lengths
            kl = (square + variances - 1 - variances.log()).sum() / 2
        sums.append([share * part.double() for part in (mean, square, error, kl)])
    mean, square, error, kl = (torch.stack(parts).sum(0) for parts in zip(*sums, strict=True))
    assert options.noise
    normaliser = tensors.data.train.features * math.log(2 * math.pi * options.noise)
    elbo = -(error / options.noise + normaliser) / 2 - kl
    return Bound(elbo.item(), kl.item(), int((square - mean**2 > ACTIVE).sum()))
