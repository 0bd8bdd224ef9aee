"""The matrix product that the hot paths use.

`torch.mm` goes to MKL, which keeps to AVX2 on AMD processors. oneDNN, also part of PyTorch, uses AVX-512 wherever
it exists, at twice the speed. The choice rests on shapes alone, never on timing, so results repeat bit for bit.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

HAS_WIDE_VECTORS = torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
WORTH_THE_CALL = 1_200_000  # multiplications; oneDNN takes some 10 µs to set up


def _suits_onednn(a: Tensor, b: Tensor) -> bool:
    return HAS_WIDE_VECTORS and a.dtype is torch.float32 and a.is_cpu and a.numel() * b.shape[1] > WORTH_THE_CALL


def product(a: Tensor, b: Tensor) -> Tensor:
    """a @ b, outside autograd."""
    if _suits_onednn(a, b):
        return torch.ops.mkldnn._linear_pointwise.default(a, b.t(), None, "none", [], "")
    return torch.mm(a, b)


def add_product(total: Tensor, a: Tensor, b: Tensor, scale: float) -> None:
    """total += scale · a @ b, outside autograd."""
    if _suits_onednn(a, b):
        total.add_(product(a, b), alpha=scale)
    else:
        total.addmm_(a, b, alpha=scale)


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, a: Tensor, b: Tensor) -> Tensor:
        ctx.save_for_backward(a, b)
        return product(a, b)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        a, b = ctx.saved_tensors
        needs_a, needs_b = ctx.needs_input_grad
        of_a = product(gradient, b.t()) if needs_a else None
        # b is usually a transposed weight, whose gradient should come out in the weight's own layout.
        of_b = product(gradient.t(), a).t() if needs_b else None
        return of_a, of_b


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """a @ b, for one backward pass. A user's code may differentiate twice, and so must never reach it."""
    return _Product.apply(a, b) if a.dtype is torch.float32 and a.is_cpu else a @ b
