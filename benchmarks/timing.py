"""Times a whole process, from its start to its end, and watches the memory of all that it starts."""

import contextlib
import os
import shlex
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil

CHECKOUT = Path(__file__).resolve().parents[1]


@dataclass
class Timing:
    seconds: float = 0
    resident_gb: float = 0  # summed over the processes, so shared libraries count more than once
    own_gb: float = 0  # the same, less what is mapped from files
    written_mb: float = 0  # what its folder holds at the end
    output: str = ""


@contextlib.contextmanager
def empty_folder() -> Iterator[Path]:
    # Beside the checkout, because the temporary folder may be memory.
    with tempfile.TemporaryDirectory(prefix=".bench-", dir=CHECKOUT) as folder:
        yield Path(folder)


def timed(arguments: str, folder: Path | None = None, status: int = 0, code: Path = CHECKOUT) -> Timing:
    """Run `python ARGUMENTS`, by default in an empty folder, with the lae that lies in `code`."""
    if folder is None:
        with empty_folder() as fresh:
            return timed(arguments, fresh, status, code)
    timing = Timing()
    ended = threading.Event()
    environment = {key: value for key, value in os.environ.items() if key != "MLFLOW_TRACKING_URI"}
    environment["PYTHONPATH"] = os.pathsep.join(filter(None, [str(code), os.environ.get("PYTHONPATH")]))
    command = [sys.executable, *shlex.split(arguments)]
    started = time.perf_counter()
    process = psutil.Popen(command, cwd=folder, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)

    def watch() -> None:
        while not ended.wait(0.25):
            with contextlib.suppress(psutil.Error):
                sizes = [member.memory_info() for member in (process, *process.children(recursive=True))]
                timing.resident_gb = max(timing.resident_gb, sum(size.rss for size in sizes) / 1e9)
                timing.own_gb = max(timing.own_gb, sum(size.rss - getattr(size, "shared", 0) for size in sizes) / 1e9)

    threading.Thread(target=watch, daemon=True).start()
    timing.output = process.communicate()[0].decode()
    timing.seconds = time.perf_counter() - started
    ended.set()
    timing.written_mb = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
    if process.returncode != status:
        sys.exit(f"python {arguments} ended with status {process.returncode}:\n{timing.output[-3000:]}")
    return timing


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))
