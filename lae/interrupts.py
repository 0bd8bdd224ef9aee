"""Ctrl-C, SIGTERM and a closed terminal, taken only where stopping is safe."""

import signal
import sys
import threading
from types import FrameType
from typing import Self


class Interrupted(KeyboardInterrupt):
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

    def __enter__(self) -> Self:
        self._pending: int | None = None
        self._deferred = False
        numbers = _signals() if threading.current_thread() is threading.main_thread() else []
        self._handlers = {number: signal.signal(number, self._handle) for number in numbers}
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
        first, self._pending = self._pending is None, number
        if first and not self._deferred:
            self.check()

    def defer(self) -> None:
        self._deferred = True
        self.check()

    def check(self) -> None:
        if self._pending is not None:
            raise Interrupted(self._pending)
