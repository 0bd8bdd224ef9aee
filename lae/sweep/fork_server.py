"""The process that imports PyTorch once, in the background, for every worker to inherit."""

import contextlib
import os
import signal
from multiprocessing import forkserver


def start() -> None:
    """Unless it runs already."""
    # An idle OpenMP thread spins for milliseconds by default, on the core that the launcher or its sibling needs.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    forkserver.set_forkserver_preload(["lae.sweep.preload"])
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # inherited, so that Ctrl-C cannot land in its imports
    try:
        forkserver.ensure_running()
    finally:
        signal.signal(signal.SIGINT, handler)


def stop() -> None:
    """Left alone, it would finish its imports and then unload them, and hold the terminal all that time."""
    server = forkserver._forkserver
    if pid := server._forkserver_pid:  # type: ignore[attr-defined]
        os.kill(pid, signal.SIGKILL)
        with contextlib.suppress(OSError):
            server._stop()  # type: ignore[attr-defined]
