"""PyTorch's optimizers, with their state in plain tensors.

Adam and SGD call its fused kernels directly. The `torch.optim` classes around those take longer than a small model's
whole update, and import the compiler, which costs a second.
"""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from lae.config import options as o
from lae.engine.preconditioner import Variables


class Gradient(NamedTuple):
    """An objective's value, and its derivative for each parameter. One that took no part has None."""

    value: Tensor
    tensors: list[Tensor | None]


class FirstOrder:
    """Adam, AdamW or SGD. The kernels walk raw memory, so every parameter and gradient must be contiguous."""

    def __init__(self, options: o.Adam | o.Sgd, parameters: list[Tensor], state: dict[str, Any] | None) -> None:
        self.options = options
        self.parameters = parameters
        self.state = state or {
            "steps": parameters[0].new_zeros((), dtype=torch.float32),
            "means": [torch.zeros_like(parameter) for parameter in parameters],
            "squares": [torch.zeros_like(parameter) for parameter in parameters if isinstance(options, o.Adam)],
        }
        self._one = torch.ones_like(self.state["steps"])

    def step(self, gradients: list[Any], lr: float) -> None:
        options = self.options
        state = self.state
        if isinstance(options, o.Sgd):
            torch._fused_sgd_(
                self.parameters,
                gradients,
                state["means"] if options.momentum else [],
                weight_decay=options.weight_decay,
                momentum=options.momentum,
                lr=lr,
                dampening=0.0,
                nesterov=False,
                maximize=False,
                is_first_step=False,
            )
            return
        kernel = torch._fused_adamw_ if options.decouples_decay else torch._fused_adam_
        kernel(
            self.parameters,
            gradients,
            state["means"],
            state["squares"],
            [],
            [state["steps"].add_(self._one)] * len(gradients),
            lr=lr,
            beta1=options.betas[0],
            beta2=options.betas[1],
            weight_decay=options.weight_decay,
            eps=options.eps,
            amsgrad=False,
            maximize=False,
        )


class OneByOne:
    """The same for a user's code, where a parameter may have any layout, be complex, or sit a step out."""

    def __init__(self, options: o.Adam | o.Sgd, parameters: list[Tensor], state: list[Any] | None) -> None:
        self.parameters = parameters
        self._optimizers = [
            FirstOrder(options, [_real(parameter).contiguous()], saved)
            for parameter, saved in zip(parameters, state or [None] * len(parameters), strict=True)
        ]
        self.state = [optimizer.state for optimizer in self._optimizers]

    def step(self, gradients: list[Any], lr: float) -> None:
        for optimizer, parameter, gradient in zip(self._optimizers, self.parameters, gradients, strict=True):
            if gradient is None:  # as in torch.optim, it gets no momentum or decay either
                continue
            values = _real(parameter)
            contiguous = values.contiguous()
            optimizer.parameters = [contiguous]
            optimizer.step([_real(gradient.to_dense()).contiguous()], lr)
            if contiguous is not values:
                values.copy_(contiguous)


def _real(tensor: Tensor) -> Tensor:
    return torch.view_as_real(tensor.detach()) if tensor.is_complex() else tensor.detach()


class _UncompiledLbfgs(torch.optim.LBFGS):
    """Without the decorator that imports the compiler."""

    add_param_group = inspect.unwrap(torch.optim.LBFGS.add_param_group)


class Lbfgs:
    """`torch.optim.LBFGS` on a loss that is scaled up."""

    # torch.optim.LBFGS drops curvature pairs with y·s ≤ 1e-10, and then crawls. At this size of the loss, that
    # limit lies below float64's own.
    VARIANCE_SCALED_TO = 1e9

    def __init__(
        self, options: o.Lbfgs, parameters: list[Tensor], state: dict[str, Any] | None, variance: float
    ) -> None:
        """`variance` is the data's, per feature: the loss of a model that has learnt nothing."""
        self.parameters = parameters
        self.variance = variance
        self.options = options
        self.optimizer = self._optimizer(parameters)
        self.state = self.optimizer.state[parameters[0]]
        self.state.update(state or {})

    def _optimizer(self, variables: list[Tensor]) -> torch.optim.LBFGS:
        options = self.options
        return _UncompiledLbfgs(
            variables,
            max_iter=options.iterations,
            max_eval=25 * options.iterations,
            history_size=options.history,
            tolerance_grad=0,
            tolerance_change=1e-9,
            line_search_fn="strong_wolfe",
        )

    def minimise(self, gradient: Callable[[], Gradient], changed: Variables | None) -> bool:
        """Do one block of iterations, in `changed` variables if need be, and say whether it gained next to nothing."""
        if changed is None or not changed.are_needed:
            losses = self._descend(self.optimizer, self.parameters, gradient)
            return losses[0] - min(losses) <= self.options.tolerance * self.variance

        def by_steps() -> Gradient:
            changed.move()
            return Gradient(gradient().value, changed.slopes())

        self.state.clear()  # its curvature pairs belong to other variables, and to earlier weights
        losses = self._descend(self._optimizer(changed.steps), changed.steps, by_steps)
        changed.move()
        return losses[0] - min(losses) <= self.options.tolerance * self.variance

    def _descend(
        self, optimizer: torch.optim.LBFGS, variables: list[Tensor], gradient: Callable[[], Gradient]
    ) -> list[float]:
        """Returns every loss that it met."""
        scale = self.VARIANCE_SCALED_TO / self.variance
        losses = []

        def closure() -> float:
            loss, gradients = gradient()
            for variable, slope in zip(variables, gradients, strict=True):
                variable.grad = None if slope is None else slope.contiguous().mul_(scale)
            losses.append(loss.item())
            return losses[-1] * scale

        optimizer.step(closure)
        return losses
