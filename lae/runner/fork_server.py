"""The process that imports PyTorch once, in the background, for every worker to inherit."""

import contextlib
import multiprocessing
import os
import signal

AVAILABLE = "forkserver" in multiprocessing.get_all_start_methods()  # not on Windows


def start() -> str:
    """Start it, unless it runs already or the system has none. Returns why it failed, or else nothing."""
    # An idle OpenMP thread spins for milliseconds by default, on the core that the launcher or its sibling needs.
    os.environ.setdefault("GOMP_SPINCOUNT", "10000")
    if not AVAILABLE:
        return ""
    from multiprocessing import forkserver

    forkserver.set_forkserver_preload(["lae.runner.preload"])
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)  # inherited, so that Ctrl-C cannot land in its imports
    try:
        forkserver.ensure_running()
    except OSError as error:
        return f"no socket can be made under TMPDIR ({error})"
    finally:
        signal.signal(signal.SIGINT, handler)
    return ""


def start_method() -> str:
    """How workers are to start: from the fork server if it runs, and else each on its own."""
    return "forkserver" if _process_id() else "spawn"


def stop() -> None:
    """Left alone, it would finish its imports and then unload them, and hold the terminal all that time."""
    if pid := _process_id():
        from multiprocessing import forkserver

        os.kill(pid, signal.SIGKILL)
        with contextlib.suppress(OSError):
            forkserver._forkserver._stop()  # type: ignore[attr-defined]


def _process_id() -> int | None:
    if not AVAILABLE:
        return None
    from multiprocessing import forkserver

    return forkserver._forkserver._forkserver_pid  # type: ignore[attr-defined]
