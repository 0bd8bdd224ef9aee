"""Starting worker processes: the launcher's side of `worker_main`.

`multiprocessing` would import the caller's script in each worker, and share one fork server with the caller's own code.
"""

import atexit
import contextlib
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import IO, Any, NamedTuple

CAN_FORK = hasattr(os, "fork")  # not on Windows


class Channel(NamedTuple):
    """The way to one worker."""

    questions: IO[bytes]
    answers: IO[bytes]
    end: Callable[[], None]  # ends the worker at once, from any thread


class _ForkServer:
    """It lasts as long as this process, so that a second sweep starts at once."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._process: subprocess.Popen[bytes] | None = None
        atexit.register(self._kill)

    def start(self) -> None:
        with self._lock:
            if self._process and self._process.poll() is None:
                return
            self._requests, theirs = socket.socketpair()
            with theirs:
                # In a process group of its own, Ctrl-C cannot land amid its imports.
                options = {"stdin": subprocess.DEVNULL, "pass_fds": [theirs.fileno()], "process_group": 0}
                self._process = _start_python(str(theirs.fileno()), **options)

    def fork(self) -> Channel:
        ours, theirs = socket.socketpair()
        with theirs, self._lock:
            self.start()
            socket.send_fds(self._requests, [b"."], [theirs.fileno()])

        def end() -> None:
            with ours, contextlib.suppress(OSError):
                ours.shutdown(socket.SHUT_RDWR)

        return Channel(ours.makefile("wb"), ours.makefile("rb"), end)

    def _kill(self) -> None:
        """Left alone, it would first finish its imports, and hold the terminal all that time."""
        if self._process:
            self._process.kill()
            self._process.wait()
            self._requests.close()


_fork_server = _ForkServer()


def warm_up() -> None:
    """Begin to import PyTorch in the background, so that workers are ready sooner."""
    if CAN_FORK:
        _fork_server.start()


def start_worker() -> Channel:
    """A new worker process. It may still be starting, and then answers later."""
    if CAN_FORK:
        return _fork_server.fork()
    process = _start_python(stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert process.stdin
    assert process.stdout
    return Channel(process.stdin, process.stdout, process.kill)


def _start_python(*arguments: str, **options: Any) -> subprocess.Popen[bytes]:
    # An idle OpenMP thread spins for milliseconds by default, on the core that the launcher or its sibling needs.
    environment = {"GOMP_SPINCOUNT": "10000", **os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    return subprocess.Popen(
        [sys.executable, "-P", "-m", "lae.runner.worker_main", *arguments], env=environment, **options
    )
