"""The gradients of several models of one shape, each on a batch of its own, in one pass of `torch.vmap`."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector

from lae.engine.losses import Loss
from lae.engine.models import Autoencoder


class _Objective(nn.Module):
    """A model with its loss, for `functional_call` to put weights into."""

    def __init__(self, model: Autoencoder, loss: Loss) -> None:
        super().__init__()
        self.model = model
        self.loss = loss

    def forward(self, x: Tensor) -> Tensor:
        return self.loss(self.model, x)


class Bundle:
    """Models whose parameters have become views of `weights`, which has a row for each. Rows never mix."""

    @torch.no_grad()
    def __init__(self, parameters: list[list[Tensor]], template: Autoencoder, loss: Loss) -> None:
        """`parameters` holds those that each model trains, and `template` is one more model of their kind."""
        self.weights = torch.stack([parameters_to_vector(of_model) for of_model in parameters])
        self._objective = _Objective(template, loss).train()
        shapes = {name: weight.shape for name, weight in self._objective.named_parameters() if weight.requires_grad}
        columns = self.weights.split([shape.numel() for shape in shapes.values()], dim=1)
        self._stacked = {
            name: values.view(len(parameters), *shape).detach()
            for (name, shape), values in zip(shapes.items(), columns, strict=True)
        }
        for place, of_model in enumerate(parameters):
            for parameter, values in zip(of_model, self._stacked.values(), strict=True):
                parameter.data = values[place]
        for values in self._stacked.values():
            values.requires_grad_()

    @torch.enable_grad()
    def gradients(self, batches: Tensor) -> Tensor:
        """Shaped like `weights`, for `batches` (models, rows, features)."""
        losses = torch.vmap(self._loss)(self._stacked, batches)
        gradients = torch.autograd.grad(losses.sum(), list(self._stacked.values()))
        return torch.cat([gradient.reshape(len(batches), -1) for gradient in gradients], dim=1)

    def _loss(self, weights: dict[str, Tensor], x: Tensor) -> Tensor:
        return torch.func.functional_call(self._objective, weights, x)


class Replayed:
    """A function of one tensor as a CUDA graph, which the card replays with no Python. Each call reuses the result."""

    def __init__(self, function: Callable[[Tensor], Tensor]) -> None:
        self._function = function
        self._graphs: dict[torch.Size, tuple[torch.cuda.CUDAGraph, Tensor, Tensor]] = {}

    def __call__(self, argument: Tensor) -> Tensor:
        if argument.shape not in self._graphs:
            self._graphs[argument.shape] = self._capture(argument.contiguous().clone())
        graph, given, result = self._graphs[argument.shape]
        given.copy_(argument)
        graph.replay()
        return result

    def _capture(self, given: Tensor) -> tuple[torch.cuda.CUDAGraph, Tensor, Tensor]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.device(given.device):
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):  # the libraries set themselves up at a first call, which no graph may hold
                self._function(given)
            with torch.cuda.graph(graph, stream=stream):
                result = self._function(given)
        return graph, given, result
