"""Text whose cells are parted by spaces. Where its columns line up, a cell may hold spaces itself, or be blank."""

import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lae.data.cells import is_number, is_word

FEWEST_ROWS = 3  # that can show columns to line up
NAME = re.compile(r"(?<!\S)[^\W\d]\S*(?: [^\W\d]\S*)+")  # of several words


@dataclass(frozen=True)
class Alignment:
    """What the first lines show of a table with such cells."""

    most_numbers: int  # in a line
    is_padded: bool = False  # whether most rows have two spaces together
    gaps: tuple[tuple[int, int], ...] = ()  # where all the rows are blank between two columns, if they line up
    has_text: bool = False
    joins_words: bool = False  # whether words with one space between them are one cell, though nothing lines up

    @classmethod
    def of(cls, lines: Sequence[str]) -> Self:
        counts = [sum(map(is_number, line.split())) for line in lines]
        most = max(counts, default=0)
        rows = [line for line, count in zip(lines, counts, strict=True) if count and 2 * count >= most]
        ragged = cls(most, is_padded=2 * sum("  " in row for row in rows) > len(rows))
        rows = [row for row in rows if not ragged.is_prose(row)]
        if len(rows) < FEWEST_ROWS or any('"' in row or "\t" in row for row in rows):
            return ragged

        has_text = any(is_word(cell) for row in rows for cell in row.split())
        lined_up = replace(ragged, gaps=_gaps(rows), has_text=has_text)
        lengths = {len(row.split()) for row in rows}
        if len(lengths) == 1:
            return lined_up if ragged.is_padded and lengths == {lined_up.width} else ragged
        if ragged.is_padded and all(map(lined_up.by_position, rows)):
            return lined_up
        return replace(ragged, joins_words=len({len(NAME.sub("name", row).split()) for row in rows}) == 1)

    @property
    def width(self) -> int:
        return len(self.gaps) + 1

    def by_position(self, line: str) -> list[str] | None:
        """A line's cells, if it keeps to the columns and fills more than one."""
        if not self.gaps or '"' in line or ("  " not in line and self.is_prose(line)):
            return None
        padded = line.ljust(self.gaps[-1][1])
        cuts = [padded.find(" " * min(2, stop - start), start, stop) for start, stop in self.gaps]
        if 2 * cuts.count(-1) > len(cuts):  # a long name may leave one space, but a sentence leaves no more anywhere
            return None
        cuts = [padded.find(" ", *gap) if cut < 0 else cut for cut, gap in zip(cuts, self.gaps, strict=True)]
        if -1 in cuts:
            return None
        cells = [padded[start:stop].strip() for start, stop in zip([0, *cuts], [*cuts, None], strict=True)]
        is_sound = all(" " not in cell or _is_one_text(cell) for cell in cells)
        return cells if is_sound and sum(map(bool, cells)) > 1 else None

    def _by_padding(self, line: str) -> list[str] | None:
        """The names in a header that does not line up, if two spaces part one for each column."""
        names = re.split(" {2,}", line.strip())
        is_header = len(names) == self.width > 1 and '"' not in line and not any(map(is_number, line.split()))
        return names if is_header else None

    def is_prose(self, line: str) -> bool:
        """Whether a line reads as a sentence. It may hold a year, but lacks a row's numbers or its padding."""
        cells = line.split()
        places = [place for place, cell in enumerate(cells) if is_number(cell)]
        words = sum(map(is_word, cells))
        if words <= max(1, len(places)) or len(places) + words < len(cells):  # the rest mark missing cells
            return False
        if 2 * len(places) < self.most_numbers:
            return True
        # The widest row has no padding either, but its numbers stand together.
        is_scattered = not places or len(places) < self.most_numbers or places[-1] - places[0] >= len(places)
        return self.is_padded and "  " not in line and is_scattered

    def is_remark(self, line: str) -> bool:
        """Whether it is prose that does not keep to the columns."""
        return self.is_prose(line) and not (self.by_position(line) or self._by_padding(line))

    def single_spaced(self, line: str) -> str:
        """The line with one space between its cells, and quotes around those that are blank or hold a space."""
        words = line.split()
        is_plain = len(words) == self.width and not self.has_text
        if not is_plain and (cells := self.by_position(line) or self._by_padding(line)):
            words = [cell if cell and " " not in cell else f'"{cell}"' for cell in cells]
        elif self.joins_words and any(map(is_number, words)):
            words = NAME.sub(r'"\g<0>"', line).split()
        return " ".join(words)


def _gaps(rows: Sequence[str]) -> tuple[tuple[int, int], ...]:
    letters = np.array(rows).view(np.uint32).reshape(len(rows), -1)
    outline = "".join(np.where((letters > ord(" ")).any(axis=0), "x", " "))
    columns = [slice(*column.span()) for column in re.finditer("x+", outline)]
    pairs = itertools.pairwise(columns)
    return tuple((left.stop, right.start) for left, right in pairs if not _are_one_column(rows, left, right))


def _are_one_column(rows: Sequence[str], left: slice, right: slice) -> bool:
    """Whether the space between them lies within the longer names, which happen to have it at one place."""
    if right.start - left.stop > 1:
        return False
    sides = [[row[side].strip() for row in rows] for side in (left, right)]
    return all(any(map(is_word, cells)) for cells in sides) and not all(map(all, sides))


def _is_one_text(cell: str) -> bool:
    parts = cell.split()
    return "  " not in cell and any(map(is_word, parts)) and sum(map(is_number, parts)) < 2
