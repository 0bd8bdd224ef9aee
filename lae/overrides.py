"""What lae adds to Hydra's overrides: log-spaced grids, and Python's values written in Hydra's grammar."""

import numbers
import os
import re
from typing import Any

from lae.errors import LaeError

MOST_STEPS = 1000
PAIRING = "To pair settings rather than cross them, use cases: 'cases=[{k:8,optimizer.lr:0.01},{k:32}]'"
LOG_SPACING = "For a log-spaced grid, write 'optimizer.lr=geomspace(1e-4,1e-1,4)'"


def is_interval(value: Any) -> bool:
    """Whether it is text in Hydra's grammar for an interval, such as "tag(log,interval(1e-4,1e-1))"."""
    return isinstance(value, str) and bool(re.fullmatch(r"(tag\(\w+, *|int\(|float\()*interval\([^()]*\)+", value))


def expand_geomspace(override: str) -> str:
    """Write `key=geomspace(first,last,count)` out as a list. Any other override stays as it is.

    The values are rounded to three digits, or to whole numbers if both ends are written as such.

    Examples
    --------
    >>> expand_geomspace("optimizer.lr=geomspace(1e-3,1e-2,3)"), expand_geomspace("k=geomspace(2,32,5)")
    ('optimizer.lr=0.001,0.00316,0.01', 'k=2,4,8,16,32')
    """
    call = re.fullmatch(r"([^=]+)=\s*geomspace\((.*)\)\s*", override)
    if not call:
        return override
    refusal = LaeError(f"{override}: give two ends above 0 and a count from 2 to {MOST_STEPS:,}. {LOG_SPACING}")
    try:
        *ends, steps = call[2].split(",")
        first, last = map(float, ends)
        count = int(steps)
    except ValueError:
        raise refusal from None
    if not (0 < first < float("inf") and 0 < last < float("inf") and 2 <= count <= MOST_STEPS):
        raise refusal
    inner = [first * (last / first) ** (step / (count - 1)) for step in range(1, count - 1)]
    values = [first, *(float(f"{value:.3g}") for value in inner), last]
    if all(end.strip().isdecimal() for end in ends):
        values = [round(value) for value in (first, *inner, last)]
    return f"{call[1]}={','.join(map(str, dict.fromkeys(values)))}"


def as_override_value(value: Any) -> str:
    """One Python value in Hydra's grammar. Text stays text, whatever it holds."""
    if value is None:
        return "null"
    if hasattr(value, "item") and not isinstance(value, str):  # a NumPy scalar
        value = value.item()
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, numbers.Real):
        return str(value)
    if isinstance(value, list | tuple):
        return f"[{','.join(map(as_override_value, value))}]"
    if not isinstance(value, str | os.PathLike):
        raise LaeError(f"a setting takes a number, text or a tuple, not a {type(value).__name__}")
    text = os.fspath(value)
    if re.fullmatch(r"[A-Za-z_]\w*", text, re.ASCII) and text.lower() not in ("null", "true", "false", "inf", "nan"):
        return text
    # A backslash counts as an escape only before ${ or a quote, the closing one included.
    text = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    text = re.sub(r"(\\*)('|\Z)", lambda match: match[1] * 2 + ("\\'" if match[2] else ""), text)
    return f"'{text}'"
