"""How the cells of a table become numbers."""

import contextlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lae.data.columns import Kind
from lae.data.source import DecimalMark

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", "--", ".")
SPACES = " \u00a0\u202f"
EXPONENT = r"([eE][-+]?\d+)?"
LEADING = r"[-+−]?[1-9]\d{0,2}"  # the digits before the first thousands separator
# A number with either decimal mark.
NUMBER = rf"(([-+−]?\d+|{LEADING}([.,{SPACES}]\d{{3}})+)([.,]\d*)?|[-+−]?[.,]\d+){EXPONENT}|(?i:[-+]?inf|true|false)"
_NUMBER = re.compile(NUMBER)


def is_number(cell: str) -> bool:
    """Whether a cell is written as a number, with either decimal mark."""
    return bool(_NUMBER.fullmatch(cell))


def is_word(cell: str) -> bool:
    """Whether a cell holds something that is neither a number nor a mark for a missing value."""
    return cell.casefold() not in MISSING and not is_number(cell)


def as_text(cells: pa.Array) -> pa.Array:
    """The cells as text without padding. An empty cell becomes ""."""
    try:
        text = cells.cast(pa.string())
    except pa.ArrowException:  # lists, records and bytes
        text = pa.array([None if cell is None else str(cell) for cell in cells.to_pylist()], pa.string())
    return pc.utf8_trim_whitespace(text).fill_null("")


def filled(cells: pa.Array) -> pa.Array:
    """The cells that are not missing, as text."""
    text = as_text(cells)
    return text.filter(pc.invert(pc.is_in(pc.utf8_lower(text), pa.array(MISSING))))


def kind_of(cells: pa.Array) -> Kind:
    """What a column holds. A few numbers among words leave it text, and a column of empty cells counts as numbers."""
    if _cast(cells) is not None:
        return "numbers"
    text = filled(cells)
    if 5 * _count(text, NUMBER) >= len(text) and not pa.types.is_temporal(cells.type):
        return "numbers"
    distinct = len(text.unique())
    if distinct > 0.9 * len(text):
        return "names"
    return "classes" if 1 < distinct <= min(len(text) / 2, 100) and not pa.types.is_temporal(cells.type) else "text"


@dataclass(frozen=True)
class Notation:
    """How a table writes its numbers."""

    decimal: DecimalMark | None = None  # None if nothing shows it: the point is then taken
    grouped: bool = False  # whether the other mark is known to separate thousands

    def parse(self, cells: pa.Array) -> np.ndarray:
        """The cells as float64, with NaN for each that is no number."""
        is_text = cells.type in (pa.string(), pa.large_string())
        values = None if is_text and self.decimal == "comma" else _cast(cells)
        if values is not None:
            return values
        text = self._plain(as_text(cells))
        numbers = pc.if_else(_matches(text, rf"[-+]?(\d+\.?\d*|\.\d+){EXPONENT}"), text, None)
        truths = pc.index_in(pc.utf8_lower(text), pa.array(["false", "true"]))
        return pc.coalesce(numbers.cast(pa.float64()), truths.cast(pa.float64())).to_numpy(zero_copy_only=False)

    def parse_all(self, columns: Sequence[pa.Array]) -> np.ndarray:
        """The same with a row for each of some columns. Small whole numbers, such as pixels, are given as int16."""
        if {column.type for column in columns} in ({pa.int16()}, {pa.float64()}):
            numbers = pa.concat_arrays(columns).to_numpy(zero_copy_only=False).reshape(len(columns), -1)
        else:
            numbers = np.array([self.parse(column) for column in columns])
        if numbers.dtype == np.int16:
            return numbers
        with np.errstate(invalid="ignore"):
            narrow = numbers.astype(np.int16)
        return narrow if (narrow == numbers).all() else numbers

    def _plain(self, text: pa.Array) -> pa.Array:
        """The text with a plain minus, a decimal point and no thousands separators."""
        mark, other_mark = ",." if self.decimal == "comma" else ".,"
        separator = f"[{other_mark}{SPACES}]" if self.grouped else f"[{SPACES}]"
        in_groups = _matches(text, rf"{LEADING}({separator}\d{{3}})+([{mark}]\d+)?")
        if in_groups.true_count:
            text = pc.if_else(in_groups, pc.replace_substring_regex(text, separator, ""), text)
        text = pc.if_else(pc.match_substring(text, other_mark), None, text)
        return pc.replace_substring(pc.replace_substring(text, mark, "."), "−", "-")


def notation_of(columns: Sequence[pa.Array], delimiter: str, usual: DecimalMark | None) -> Notation:
    """The notation that columns of text show. Where they could be read both ways, the `usual` mark decides.

    Without one, the likelier mark is taken but not as `grouped`, so that the doubtful cells come to be asked about.
    """
    rows = max(50, 250_000 // max(1, len(columns)))
    columns = [column[:rows] for column in columns]
    text = as_text(pa.concat_arrays(columns)) if columns else pa.array([], pa.string())
    text = text.filter(pc.or_(pc.match_substring(text, "."), pc.match_substring(text, ",")))
    doubtful = _matches(text, rf"{LEADING}[.,]\d{{3}}")
    telling = text.filter(pc.invert(doubtful))
    commas = _count(telling, rf"[-+−]?[\d.{SPACES}]*,\d+{EXPONENT}|{LEADING}(\.\d{{3}})+")
    points = _count(telling, rf"[-+−]?[\d,{SPACES}]*\.\d*{EXPONENT}|{LEADING}(,\d{{3}})+")
    if commas or points:
        decimal: DecimalMark = "comma" if commas > points else "point"
        shows_groups = _count(telling, rf"{LEADING}[.,]\d{{3}}([.,]\d+)+") > 0
        return Notation(decimal, shows_groups or decimal == usual)
    if usual:
        return Notation(usual, grouped=True)
    if not doubtful.true_count:
        return Notation()
    if delimiter == ";":  # which is used where the comma marks decimals
        return Notation("comma")
    return Notation("comma" if any(map(_has_points_for_thousands, columns)) else "point")


def plain_type(columns: Sequence[pa.Array]) -> pa.DataType | None:
    """The narrowest type that Arrow reads the first cells of all these columns of text as, if there is one."""
    if all(column.type == pa.string() for column in columns):
        cells = pa.concat_arrays([column[:200] for column in columns])
        for kind in (pa.int16(), pa.float64()):
            with contextlib.suppress(pa.ArrowInvalid):
                return cells.cast(kind).type
    return None


def _has_points_for_thousands(cells: pa.Array) -> bool:
    """Whether 954 stands beside 1.234. A program that writes three decimals would have written 954.000."""
    text = as_text(cells)
    return _count(text, rf"{LEADING}\.\d{{3}}") >= 3 and _count(text, r"[-+−]?[1-9]\d\d") > 0


def _cast(cells: pa.Array) -> np.ndarray | None:
    if pa.types.is_temporal(cells.type):
        return None
    try:
        return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        return None


def _matches(text: pa.Array, pattern: str) -> pa.BooleanArray:
    return pc.match_substring_regex(text, f"^({pattern})$")


def _count(text: pa.Array, pattern: str) -> int:
    return _matches(text, pattern).true_count
