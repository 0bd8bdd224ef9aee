"""How a text file is laid out, as its first lines show: its delimiter, its titles, and where its table starts."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

from lae.data.aligned import Alignment
from lae.data.cells import is_number, is_word
from lae.data.heading import has_words_above_numbers
from lae.errors import LaeError
from lae.text import counted

MARKS = ("\t", ";", ",", "|")  # of two that do equally well, the earlier is taken
ALIGNED = " "  # any run of spaces and tabs
SAMPLE_CHARACTERS = 1 << 16
SAMPLE_LINES = 10  # at least, however long they are
COMMENT = re.compile(r"\s*[#%]")
RULE = re.compile(r"[-=_*+\s]*[-=_*]{4}[-=_*+\s]*")


@dataclass(frozen=True)
class Sample:
    """The first lines, as one delimiter cuts them."""

    delimiter: str
    alignment: Alignment | None  # if that is ALIGNED
    rows: list[list[str]]
    width: int  # of the table: the rows of this width hold the most numbers
    start: int  # the table's first line
    numbers: int  # how many of the table's cells are numbers
    is_even: bool  # whether all the lines from `start` have that width


def find_layout(text: str) -> tuple[Sample, list[str] | None, int]:
    """The best sample of a file's start, the names in a header that lies above it, and the number of titles."""
    lines = _first_lines(text)
    if not any(map(has_text, lines)):
        raise LaeError("there are no rows of data")
    sample = _best_sample(lines)
    above = [position for position in range(sample.start) if has_text(lines[position])]
    # A line of one cell may stand between the header and the rows, as a subheading or an index's name does.
    may_be_headers = [position for position in above if sample.width < 3 or len(sample.rows[position]) > 1]
    header = max(may_be_headers, default=None)
    names = None if header is None else _uneven_header(lines[header], sample)
    titles = [position for position in above if not names or position != header]
    for position in titles:
        is_prose = sample.alignment and sample.alignment.is_prose(lines[position])
        if not is_prose and _looks_like_a_row(sample.rows[position], sample.width, lines[position]):
            raise uneven_line(lines[position], len(sample.rows[position]), sample.width)
    return sample, names, len(titles)


def _first_lines(block: str) -> list[str]:
    count = max(SAMPLE_LINES, block.count("\n", 0, SAMPLE_CHARACTERS) + 1)
    return block.split("\n", count)[:count]


def has_text(line: str) -> bool:
    """Whether it is neither empty nor a rule of dashes."""
    return bool(line.strip()) and not RULE.fullmatch(line)


def _cut(line: str, delimiter: str, alignment: Alignment | None) -> list[str]:
    if alignment:
        line = alignment.single_spaced(line)
    if '"' not in line or len(line) > csv.field_size_limit():
        return [cell.strip(' "') for cell in line.split(delimiter)]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter))]


def _sample(lines: list[str], delimiter: str) -> Sample:
    alignment = Alignment.of([line for line in lines if not _is_comment(line)]) if delimiter == ALIGNED else None
    rows = [_cut(line, delimiter, alignment) for line in lines]
    numbers = [0 if _is_comment(line) else sum(map(is_number, row)) for line, row in zip(lines, rows, strict=True)]
    filled = [position for position, line in enumerate(lines) if has_text(line)]
    numbers_by_width = Counter[int]()
    for position in filled:
        numbers_by_width[len(rows[position])] += numbers[position]
    [(width, total)] = numbers_by_width.most_common(1)

    fits = [len(row) == width and not _is_comment(line) for line, row in zip(lines, rows, strict=True)]
    with_numbers = (position for position in filled if fits[position] and numbers[position])
    first_row = next((at for at in with_numbers if not (alignment and alignment.is_prose(lines[at]))), 0)
    above = [position for position in filled if position < first_row]
    if alignment:  # a title may have a word for each column
        headers = [at for at in above if alignment.by_position(lines[at]) or _is_set_apart(lines, at, fits[at])]
        first_header = min(headers, default=0)
        fits[:first_header] = [False] * first_header
    start = max((position + 1 for position in above if not fits[position]), default=0)
    is_even = all(fits[at] for at in filled if at >= start or _looks_like_a_row(rows[at], width, lines[at]))
    return Sample(delimiter, alignment, rows, width, start, total, is_even)


def _is_set_apart(lines: list[str], position: int, fits: bool) -> bool:
    """Whether a line that `fits` the table stands below an empty one, and right above another."""
    return fits and position > 0 and not lines[position - 1].strip() and bool(lines[position + 1].strip())


def _is_comment(line: str) -> bool:
    """Whether a line starts with "# " or "% ", or is one <tag>. A header's "# of rooms" is a name."""
    return bool(re.match(r"\s*([#%]+( (?!of )|$)|<[^<>,;\t]*>\s*$)", line))


def _best_sample(lines: list[str]) -> Sample:
    """The delimiter that leaves the most numbers, and then the fewest other cells."""
    used = [mark for mark in MARKS if any(mark in line for line in lines)]
    samples = [_sample(lines, mark) for mark in used]
    aligned = _sample(lines, ALIGNED)

    def does_well(sample: Sample) -> bool:
        has_most_rows = 2 * len(_rows_of_data(sample)) >= len(_rows_of_data(aligned))  # and not just a footnote
        return sample.is_even and sample.width > 1 and 2 * sample.numbers >= _cells(sample) and has_most_rows

    # Otherwise its spaces lie in text, or between thousands.
    if not any(map(does_well, samples)) or (aligned.numbers >= _cells(aligned) and "\t" not in used):
        samples.append(aligned)
    if not any(sample.numbers for sample in samples):
        return samples[0]
    return max(samples, key=lambda sample: (sample.numbers, sample.is_even, -sample.width))


def _rows_of_data(sample: Sample) -> list[list[str]]:
    return [row for row in sample.rows[sample.start :] if len(row) == sample.width and any(map(is_number, row))]


def _cells(sample: Sample) -> int:
    """The number of filled cells in the table's rows of data."""
    return sum(bool(cell) for row in _rows_of_data(sample) for cell in row)


def _uneven_header(line: str, sample: Sample) -> list[str] | None:
    """The names in the line above the table, if it is a header: behind a "#", or one cell too short or too long."""
    rows = [row for row in sample.rows[sample.start :] if len(row) == sample.width and any(row)]
    if not rows or has_words_above_numbers(rows):
        return None
    names = _cut(re.sub(r"^\s*[#%]+ *", "", line), sample.delimiter, sample.alignment)
    if len(names) == sample.width or (len(names) == sample.width + 1 and not names[-1]):
        return names[: sample.width]
    if len(names) != sample.width - 1 or _is_comment(line):
        return None
    if not any(row[-1] for row in rows):  # each row ends in a delimiter
        return [*names, ""]
    # R writes no name above the row names.
    firsts = [row[0] for row in rows]
    are_names = all(cell.isdecimal() or is_word(cell) for cell in firsts) and len(set(firsts)) == len(firsts)
    is_quoted = line.lstrip().startswith('"')
    return ["", *names] if are_names and (is_quoted or (len(names) > 1 and not all(map(is_number, names)))) else None


def _looks_like_a_row(cells: list[str], width: int, line: str) -> bool:
    numbers = sum(map(is_number, cells))
    return numbers > 1 and 2 * numbers > min(len(cells), width) and not COMMENT.match(line)


def uneven_line(line: str, columns: int, width: int) -> LaeError:
    """The refusal of a line that has another width than the table."""
    return LaeError(f"the line {line.strip()[:60]!r} has {counted(columns, 'column')}, and the table {width:,} columns")
