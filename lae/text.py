"""Wording for messages, and users' text made safe to pass on."""

import re
import shlex
from collections.abc import Sequence

# An underscore between two letters or digits, as in batch_size, is no markup and needs no escape.
MARKDOWN_SYMBOLS = re.compile(r"[\\`*\[\]|$~#]|(?<![^\W_])_|_(?![^\W_])")


def counted(count: int, noun: str) -> str:
    """A count with its noun, such as "1 run" or "1,200 runs"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def as_number(value: float) -> str:
    """Write a number with every digit, and with no point if it is whole."""
    return repr(float(value)).removesuffix(".0")


def abridged(names: Sequence[str], most: int = 8) -> str:
    """List the first `most` names, and how many there are if that is not all."""
    listed = ", ".join(names[:most])
    return f"{listed}, ... ({len(names):,} in all)" if len(names) > most else listed


def both_ends(names: Sequence[str], each: int = 5) -> str:
    """List the first and the last names, and how many there are if that is not all."""
    if len(names) <= 2 * each:
        return ", ".join(names)
    return f"{', '.join(names[:each])}, ..., {', '.join(names[-each:])} ({len(names):,} in all)"


def shell_word(word: str) -> str:
    """Quote a word for the shell. One with apostrophes reads better in double quotes, where those are safe."""
    if "'" in word and not re.search(r'["$`\\!]', word):
        return f'"{word}"'
    return shlex.quote(word)


def markdown_text(text: str) -> str:
    """Put text on one line, and escape whatever Markdown or HTML would take for markup."""
    line = " ".join(text.splitlines())
    escaped = MARKDOWN_SYMBOLS.sub(r"\\\g<0>", line)
    return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def spreadsheet_text(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    is_number = re.fullmatch(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", cell)
    return f"'{cell}" if re.match(r"\s*[-+=@]|[\t\r]", cell) and not is_number else cell
