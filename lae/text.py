"""Wording for messages, and users' text made safe to pass on."""

import re
from collections.abc import Sequence


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def as_number(value: float) -> str:
    """With every digit, and no point after a whole number."""
    return repr(float(value)).removesuffix(".0")


def abridged(names: Sequence[str], most: int = 8) -> str:
    return ", ".join(names[:most]) + (f", ... ({len(names):,} in all)" if len(names) > most else "")


def spreadsheet_text(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    is_number = re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", cell)
    return f"'{cell}" if re.match(r"\s*[-+=@]|[\t\r]", cell) and not is_number else cell


def without_passwords(text: str) -> str:
    """Mask the passwords of the addresses in `text`, both after a user's name and in a query."""
    text = re.sub(r"(://[^/:\s]*):\S*@", r"\1:***@", text)
    return re.sub(r"(?i)([?&;][\w.-]*(?:password|passwd|pwd|secret|token|odbc_connect)\\?=)[^&\s']+", r"\1***", text)
