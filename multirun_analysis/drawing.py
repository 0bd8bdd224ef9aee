"""Drawing a report's figures, which takes most of its time, on several cores."""

import contextlib
import multiprocessing
import signal
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor

from multirun_analysis import figures
from multirun_analysis.gallery import Exhibit

FORMATS = ("svg", "png", "pdf")  # the first is for the page
MOST_PROCESSES = 8


@contextlib.contextmanager
def drawing(exhibits: Sequence[Exhibit], processes: int) -> Iterator[Iterator[dict[str, bytes]]]:
    """Start to draw, and yield each figure's files by format, in turn. Several `processes` are made by forking."""
    processes = min(processes, len(exhibits), MOST_PROCESSES)
    if processes < 2:
        yield map(_draw, exhibits)
        return
    context = multiprocessing.get_context("fork")
    pool = ProcessPoolExecutor(processes, context, signal.signal, (signal.SIGINT, signal.SIG_IGN))
    try:
        yield pool.map(_draw, exhibits)
    finally:
        pool.shutdown(cancel_futures=True)


def _draw(exhibit: Exhibit) -> dict[str, bytes]:
    return figures.save(exhibit.draw(), FORMATS)
