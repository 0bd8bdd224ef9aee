"""Ctrl-C, SIGTERM and a closed terminal, taken only where stopping is safe."""

import signal
import sys
import threading
from collections.abc import Sequence
from types import FrameType
from typing import Self


class Interrupted(KeyboardInterrupt):
    """One of those signals has come."""

    def __init__(self, number: int) -> None:
        self.exit_status = 128 + number


def _signals() -> list[int]:
    numbers: list[int] = [signal.SIGINT, signal.SIGTERM]
    # Windows has no SIGHUP, and under nohup it stays ignored.
    if hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        numbers.append(signal.SIGHUP)
    return numbers


class Interrupts:
    """A signal raises at once until `defer`, and from then on only in `check`, never amid a write to the store."""

    def __init__(self, numbers: Sequence[int] | None = None) -> None:
        """By default it takes every signal that asks a command to end."""
        self._numbers = _signals() if numbers is None else numbers
        self._pending: int | None = None
        self._deferred = False

    def __enter__(self) -> Self:
        can_handle = threading.current_thread() is threading.main_thread()
        self._handlers = {number: signal.signal(number, self._handle) for number in self._numbers if can_handle}
        # Raised inside a finalizer, an interrupt would be printed and dropped. The next `check` raises it again.
        self._hook = hook = sys.unraisablehook
        sys.unraisablehook = lambda lost: None if isinstance(lost.exc_value, Interrupted) else hook(lost)
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        sys.unraisablehook = self._hook
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if error is not None:  # a library that is interrupted amid its imports may raise something else
            self.check()

    def _handle(self, number: int, _: FrameType | None) -> None:
        is_first = self._pending is None
        self._pending = number
        if is_first and not self._deferred:
            self.check()

    def defer(self) -> None:
        """From now on, a signal waits for the next `check`."""
        self._deferred = True
        self.check()

    def check(self) -> None:
        """Raise `Interrupted` if a signal has come."""
        if self._pending is not None:
            raise Interrupted(self._pending)
