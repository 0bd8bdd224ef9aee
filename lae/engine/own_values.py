"""The named numbers that a user's objective and metrics give."""

import math
import pkgutil
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from lae import metrics
from lae.engine.models import Autoencoder
from lae.engine.randomness import seeded
from lae.errors import LaeError, located

NAME = re.compile(r"\w[\w -]*([./]\w[\w -]*)*", re.ASCII)  # which MLflow takes, also as a path
LONGEST_NAME = 100


def require_name(name: object, source: str) -> None:
    if not (isinstance(name, str) and NAME.fullmatch(name) and len(name) <= LONGEST_NAME):
        raise LaeError(
            f"{source} gave the name {name!r}. A name has up to {LONGEST_NAME} letters, digits, spaces, _ and -, "
            "with single dots or slashes between them"
        )


class Tally:
    """An objective's terms over an epoch."""

    def __init__(self, source: str) -> None:
        self._source = source
        self._sums: dict[str, Any] = {}
        self._rows: dict[str, int] = {}

    def add(self, result: Any, rows: int) -> Tensor:
        """Take what the objective gave for a batch of so many rows, and return what is to be minimised."""
        terms = result if isinstance(result, Mapping) else {"loss": result}
        loss = terms.get("loss")
        if not (isinstance(loss, Tensor) and loss.numel() == 1 and loss.requires_grad):
            got = f"a tensor shaped {tuple(loss.shape)}" if isinstance(loss, Tensor) else type(loss).__name__
            if "loss" not in terms:
                got = "a dict with no entry named loss"
            raise LaeError(f"the loss of {self._source} must be a scalar tensor that has a gradient, got {got}")
        for name, value in terms.items():
            if name not in self._sums:
                require_name(name, self._source)
                _as_number(value, name, self._source)
            value = value.detach().double() if isinstance(value, Tensor) else value
            self._sums[name] = self._sums.get(name, 0) + value * rows
            self._rows[name] = self._rows.get(name, 0) + rows
        return loss

    def take_means(self) -> dict[str, float]:
        """By their metrics' names. The tally then starts anew."""
        means = {metrics.OBJECTIVE + name: float(total) / self._rows[name] for name, total in self._sums.items()}
        self._sums.clear()
        self._rows.clear()
        return means


def measure(targets: Sequence[str], copy: Callable[[], Autoencoder], rows: Tensor, epoch: int) -> dict[str, float]:
    """Call each metric on a `copy` of the model and of the rows, so that it can change nothing of the training."""
    values = {}
    for target in targets:
        source = f"the metric {target}"
        model = copy().requires_grad_(False)
        try:
            with seeded(epoch), torch.enable_grad():
                result = pkgutil.resolve_name(target)(model, rows.clone(), epoch)
        except Exception as error:
            raise LaeError(f"{source} raised at epoch {epoch}: {located(error)}") from error
        if not isinstance(result, Mapping):
            raise LaeError(f"{source} must give a dict of numbers by name, got {type(result).__name__}")
        for name, value in result.items():
            require_name(name, source)
            if metrics.CUSTOM + name in values:
                raise LaeError(f"{source} gave {name!r}, which an earlier metric gives too")
            number = values[metrics.CUSTOM + name] = _as_number(value, name, source)
            if not math.isfinite(number):
                raise LaeError(f"{source} gave {number} for {name!r} at epoch {epoch}. Leave out what has no value")
    return values


def _as_number(value: Any, name: str, source: str) -> float:
    try:
        return float((value.detach() if isinstance(value, Tensor) else value) + 0)  # the sum refuses text
    except TypeError, ValueError, RuntimeError:
        raise LaeError(f"{source} must give one number for {name!r}, got {str(value)[:40]!r}") from None
