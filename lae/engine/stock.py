"""Any optimizer or scheduler of `torch.optim`, run by its own class."""

import pkgutil
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import lr_scheduler

from lae.config import options as o
from lae.config.options import StockSchedule
from lae.config.options.base import signature_of
from lae.config.parse import arguments_of
from lae.config.spec import RunSpec
from lae.engine.updates import Gradient
from lae.errors import LaeError, cause

AFTER_EACH_BATCH = (lr_scheduler.OneCycleLR, lr_scheduler.CyclicLR)  # as PyTorch's docs have them


class Stock:
    """A run's optimizer, with its scheduler if that is PyTorch's too.

    Of the `parameters`, the one that is `turned` is shown to the optimizer transposed, as `torch.nn.Linear` holds a
    decoder. Muon's step depends on that.
    """

    def __init__(self, spec: RunSpec, parameters: list[Tensor], turned: Tensor | None, lr: float, batches: int) -> None:
        """`lr` is the first rate, and there are so many `batches` in an epoch."""
        self._is_turned = [parameter is turned for parameter in parameters]
        if turned is not None:
            turned.data = turned.data.T.contiguous().T
        self._parameters = [parameter.detach().T if parameter is turned else parameter for parameter in parameters]
        self._optimizer = _optimizer(spec.optimizer, self._parameters, lr)
        self._scheduler: Any = None
        self._follows_batches = False
        if isinstance(spec.schedule, StockSchedule):
            self._schedule(spec.schedule, spec.epochs, batches)

    def _schedule(self, schedule: StockSchedule, epochs: int, batches: int) -> None:
        kind = pkgutil.resolve_name(schedule.target)
        arguments = schedule.arguments
        interval = arguments.pop("interval", None)
        if interval not in (None, "epoch", "batch"):
            raise ValueError(f"its interval is epoch or batch, got {interval}")
        is_by_batch = issubclass(kind, AFTER_EACH_BATCH) and arguments.get("total_steps") != epochs
        self._follows_batches = interval == "batch" if interval else is_by_batch
        steps = max(1, epochs * batches if self._follows_batches else epochs)
        if "total_steps" in signature_of(kind).parameters and "steps_per_epoch" not in arguments:
            arguments.setdefault("total_steps", steps)
        self._scheduler = _scheduler(schedule.target, arguments, self._optimizer)
        if getattr(self._scheduler, "total_steps", steps) < steps:
            raise ValueError(f"the run takes {steps:,} steps, which is more than its total_steps: leave that out")

    @property
    def rate(self) -> float:
        return float(self._optimizer.param_groups[0]["lr"])

    def begin_epoch(self, rate: float) -> None:
        """Take the `rate` of one of our own schedules."""
        if self._scheduler is None:
            self._optimizer.param_groups[0]["lr"] = rate

    def step(self, gradient: Callable[[], Gradient]) -> None:
        """One step on a batch, whose `gradient` it may ask for several times."""

        def closure() -> Any:
            value, slopes = gradient()
            for parameter, slope, is_turned in zip(self._parameters, slopes, self._is_turned, strict=True):
                parameter.grad = slope.T.contiguous() if is_turned and slope is not None else slope
            return value

        self._optimizer.step(closure)
        if self._follows_batches:
            self._scheduler.step()

    def end_epoch(self, error: float) -> None:
        """`error` is the one to watch for a plateau."""
        if isinstance(self._scheduler, lr_scheduler.ReduceLROnPlateau):
            self._scheduler.step(error)
        elif self._scheduler and not self._follows_batches:
            self._scheduler.step()

    @property
    def state(self) -> dict[str, Any]:
        [group] = self._optimizer.param_groups
        return {
            "settings": {key: value for key, value in group.items() if key != "params"},
            "moments": [self._optimizer.state.get(parameter, {}) for parameter in self._parameters],
            "scheduler": self._scheduler and self._scheduler.state_dict(),
        }

    def load(self, state: dict[str, Any]) -> None:
        """The optimizer's own `load_state_dict` would change the dtype of counters, and with it later steps."""
        self._optimizer.param_groups[0].update(state["settings"])
        self._optimizer.state.update(zip(self._parameters, state["moments"], strict=True))
        if self._scheduler:
            self._scheduler.load_state_dict(state["scheduler"])


def _optimizer(options: o.Optimizer, parameters: list[Tensor], lr: float) -> torch.optim.Optimizer:
    if isinstance(options, o.StockOptimizer):
        return pkgutil.resolve_name(options.target)(parameters, **options.arguments)
    kind = {o.Adam: torch.optim.Adam, o.AdamW: torch.optim.AdamW, o.Sgd: torch.optim.SGD}[type(options)]
    return kind(parameters, **vars(options) | {"lr": lr})


def _scheduler(target: str, arguments: dict[str, Any], optimizer: torch.optim.Optimizer) -> Any:
    """YAML has no objects, so `schedulers` lists configs, and a function is given by its import path."""
    if "schedulers" in arguments:
        inner = [_scheduler(config["_target_"], arguments_of(config), optimizer) for config in arguments["schedulers"]]
        arguments = arguments | {"schedulers": inner}
    functions = {key: pkgutil.resolve_name(arguments[key]) for key in StockSchedule.FUNCTIONS if arguments.get(key)}
    return pkgutil.resolve_name(target)(optimizer=optimizer, **arguments | functions)


def rehearse(spec: RunSpec, lr: float, batches: int) -> None:
    """Refuse an optimizer or a scheduler that cannot take one step on weights like the model's."""
    parameters = [torch.ones(2, 3)]
    if spec.architecture.has_bias and not isinstance(spec.architecture, o.Custom):
        parameters.append(torch.ones(3))
    try:
        with warnings.catch_warnings(action="ignore"):
            stock = Stock(spec, parameters, None, lr, batches)
            stock.step(lambda: Gradient(torch.tensor(1.0), [torch.ones_like(weight) for weight in parameters]))
            stock.end_epoch(1.0)
    except Exception as error:  # each class has errors of its own
        chosen = [spec.chosen(group) for group in ("optimizer", "schedule", "architecture")]
        raise LaeError("{} and {} cannot train {}: ".format(*chosen) + cause(error)) from error
