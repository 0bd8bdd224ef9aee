"""A `schedule` that is one of PyTorch's classes. Our own are in `lae.config.schedules`."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

from lae.config.options.base import Custom


@dataclass(frozen=True)
class StockSchedule(Custom):
    """Any subclass of `LRScheduler`, made as `target(optimizer, **arguments)`. It sets the optimizer's rate itself."""

    FUNCTIONS: ClassVar[tuple[str, ...]] = ("lr_lambda", "scale_fn")  # the arguments that are import paths

    def __call__(self, lr: float, done: int, epochs: int) -> float:
        return lr

    @property
    def functions(self) -> list[str]:
        """The import paths among its arguments."""
        return list(self._functions_in(self.arguments))

    def _functions_in(self, arguments: dict[str, Any]) -> Iterator[str]:
        yield from (str(arguments[key]) for key in self.FUNCTIONS if arguments.get(key))
        for inner in arguments.get("schedulers", ()):
            yield from self._functions_in(inner)
