"""Missing cells: asking about them, and filling them with the training rows' medians."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lae.data.questions import Question
from lae.data.source import Source, collect, spans
from lae.errors import LaeError
from lae.text import abridged, counted

MOST_DROPPED = 0.25  # if a larger share of the rows would go, filling is the likelier answer


def count(values: np.ndarray, places: Sequence[int] | slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
    """How many cells of the columns at `places` are not finite, by row and by column."""
    by_row = np.zeros(len(values), int)
    by_column = np.zeros(values[:0, places].shape[1], int)
    if values.dtype.kind == "f":
        for span in spans(*values.shape):
            finite = np.isfinite(values[span])
            if not finite.all():
                by_row[span] = (~finite[:, places]).sum(axis=1)
                by_column += (~finite[:, places]).sum(axis=0)
    return by_row, by_column


def ask(by_row: np.ndarray, by_name: dict[str, int], first: str, can_fill: bool) -> Question:
    """The question about missing cells. `first` says where the first one is and what it holds."""
    rows = np.count_nonzero(by_row)
    cells = sum(by_name.values())
    worst = sorted(by_name, key=by_name.__getitem__, reverse=True)
    columns = abridged([f"{name} ({by_name[name]:,})" for name in worst], 4)
    ways = "drop or median" if can_fill else "drop"
    doubt = (
        f"{first}.\n  {counted(cells, 'cell')} in {rows:,} of {counted(len(by_row), 'row')} "
        f"{'is' if cells == 1 else 'are'} missing (dataset.missing={ways}): {columns}"
    )
    return Question(doubt, {"missing": "median" if can_fill and rows > MOST_DROPPED * len(by_row) else "drop"})


def with_training_medians(source: Source, train: np.ndarray) -> Source:
    """The source with each missing cell filled by its column's median over the rows at `train`."""
    rows = np.sort(train)
    medians = np.empty(source.values.shape[1])
    for span in spans(len(medians), len(rows), 1 << 24):
        block = source.values[rows, span].astype(np.float64)
        finite = np.isfinite(block)
        if not finite.any(axis=0).all():
            name = source.feature_name(span.start + int(finite.any(axis=0).argmin()))
            raise LaeError(
                f"column {name!r} has no number in the training rows, so no median: add it to dataset.exclude"
            )
        medians[span] = np.nanmedian(np.where(finite, block, np.nan), axis=0)
    return filled(source, medians)


def filled(source: Source, medians: np.ndarray) -> Source:
    """The source with `medians` in its missing cells."""
    values = source.values
    if not count(values)[0].any():
        return replace(source, medians=medians)
    storage = collect(np.where(np.isfinite(values[span]), values[span], medians) for span in spans(*values.shape))
    source.require_unchanged()
    return replace(source, storage=storage, medians=medians, stamp="")
