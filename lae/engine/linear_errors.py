"""A linear model's errors from the rows' mean m and covariance C, with no pass over the rows.

With encoder E, decoder V (both k, d) and biases b and c, a row's squared error is on average

    tr C − 2 ⟨EC, V⟩ + ⟨ECEᵀ, VVᵀ⟩ + ‖(mEᵀ + b)V + c − m‖²

NumPy multiplies a stack matrix by matrix, so a small model's errors have the same bits in a stack of any size.
"""

import math
from typing import NamedTuple

import numpy as np

from lae.data.dataset import Dataset, Moments

BLOCK = 128  # features


class Weights(NamedTuple):
    """Those of several models of one shape, along the first axis."""

    encoder: np.ndarray
    decoder: np.ndarray | None
    code_bias: np.ndarray | None
    output_bias: np.ndarray | None


@np.errstate(all="ignore")  # a model may have diverged
def errors_from_moments(weights: Weights, data: Dataset) -> list[dict[str, float]]:
    """For each model, the mean squared error per feature over each of the data's parts, in the data's units."""
    decoder = weights.encoder if weights.decoder is None else weights.decoder
    gram = decoder @ decoder.mT
    errors: list[dict[str, float]] = [{} for _ in decoder]
    for part, moments in data.moments.items():
        totals = _of_scatter(weights, gram, moments) + _of_mean(weights, decoder, moments.mean)
        for of_model, total in zip(errors, totals.tolist(), strict=True):
            of_model[part] = data.per_feature(total) if math.isfinite(total) else math.inf
    return errors


def _of_scatter(weights: Weights, gram: np.ndarray, moments: Moments) -> np.ndarray:
    encoder = weights.encoder.take(moments.varying, axis=2)
    decoder = encoder if weights.decoder is None else weights.decoder.take(moments.varying, axis=2)
    multiply = _lopsided_product if encoder is decoder else np.matmul
    is_large = len(moments.varying) > BLOCK  # reading the covariance then takes as long as a narrow product with it
    rows = encoder.reshape(-1, encoder.shape[-1]) if is_large else encoder
    image = multiply(rows, moments.of_varying).reshape(encoder.shape)
    return moments.of_varying.trace() - 2 * _inner(image, decoder) + _inner(image @ encoder.mT, gram)


def _lopsided_product(encoder: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """EU, where U is C with its blocks above the diagonal moved onto those below, which nearly halves the work.

    Tied weights need only the symmetric part of ECEᵀ, and EUEᵀ has the same.
    """
    image = np.empty_like(encoder)
    for start in range(0, len(covariance), BLOCK):
        block = slice(start, start + BLOCK)
        later = slice(start + BLOCK, None)
        image[..., block] = encoder[..., block] @ covariance[block, block]
        image[..., block] += 2 * (encoder[..., later] @ covariance[block, later].T)
    return image


def _of_mean(weights: Weights, decoder: np.ndarray, mean: np.ndarray) -> np.ndarray:
    code = weights.encoder @ mean
    target = mean
    if weights.code_bias is not None:
        code += weights.code_bias
        target = mean - weights.output_bias
    residual = (code[:, None] @ decoder)[:, 0] - target
    return _inner(residual, residual)


def _inner(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.vecdot(a.reshape(len(a), -1), b.reshape(len(b), -1))
