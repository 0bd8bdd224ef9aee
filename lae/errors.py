"""The one exception that users are meant to read."""

import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lae.passwords import without_passwords


class LaeError(Exception):
    """A fault in what the user gave or in their surroundings. The message names the cause and the remedy.

    Examples
    --------
    >>> import lae
    >>> lae.sweep(k=0)
    Traceback (most recent call last):
    lae.errors.LaeError: k=0: should be greater than 0
    """


def cause(error: BaseException) -> str:
    """The first line of a library's exception: the rest is SQL, advice for programmers or a nested trace."""
    return next(iter(str(error).strip().splitlines()), type(error).__name__)


@contextmanager
def exit_on_error() -> Iterator[None]:
    """End a command with a message where a program would get the exception."""
    try:
        yield
    except BrokenPipeError:  # as under `| head`, whose reader has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the last flush would complain
        sys.exit(128 + 13)  # as if by SIGPIPE
    except (LaeError, OSError) as error:
        sys.exit(f"Error: {without_passwords(str(error))}")
    except KeyboardInterrupt as interrupt:
        sys.exit(getattr(interrupt, "exit_status", 130))


def located(error: Exception) -> str:
    """One line. For an error that is not ours, it has the innermost place that is no library's."""
    if isinstance(error, LaeError):
        return str(error)
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((frame for frame in reversed(frames) if "site-packages" not in frame.filename), frames[-1])
    return f"{type(error).__name__}: {cause(error)} ({Path(frame.filename).name}, line {frame.lineno})"
