"""What `score` says of flagged rows: which columns make them so, and how well the flags match known labels."""

from collections import Counter
from typing import TYPE_CHECKING, Literal

import numpy as np
lazy from sklearn.metrics import average_precision_score, roc_auc_score

from lae.data.source import spans
from lae.errors import LaeError
from lae.text import abridged, counted

if TYPE_CHECKING:
    import pandas as pd

    from lae.trained import TrainedRun

NAMED_COLUMNS = 3
SCORES: dict[Literal["error", "t2"], str] = {"error": "error", "t2": "T²"}


def top_columns(run: TrainedRun, rows: np.ndarray, excess: pd.DataFrame) -> tuple[np.ndarray, str]:
    """Name each flagged row's largest contributions, and list the columns that most often come first.

    `excess` has each score as a multiple of its threshold. A row is explained by the score that is further over.
    """
    names = run.feature_names or tuple(map(str, range(run.features)))
    explained = np.full(len(rows), "", object)
    firsts = Counter[str]()
    largest = excess.fillna(0).to_numpy()
    for place, score in enumerate(SCORES):
        flagged = np.flatnonzero((largest.argmax(axis=1) == place) & (largest[:, place] > 1))
        for span in spans(len(flagged), run.features):
            parts = run.contributions(rows[flagged[span]], score).to_numpy().clip(0)
            for row, of_row in zip(flagged[span], parts, strict=True):
                top = [column for column in np.argsort(-of_row)[:NAMED_COLUMNS] if of_row[column] > of_row.max() / 10]
                explained[row] = "; ".join(f"{names[column]} ({of_row[column] / of_row.sum():.0%})" for column in top)
                firsts.update(names[column] for column in top[:1])
    return explained, ", ".join(f"{name} ({counted(count, 'row')})" for name, count in firsts.most_common(5))


def against_labels(table: pd.DataFrame, labels: np.ndarray, normal_label: str | None) -> list[str]:
    """Count the flags' mistakes, and say how well each score ranks the anomalous rows first."""
    is_normal, taken = _normal_rows(labels, normal_label)
    is_odd = ~is_normal
    flagged = table["anomaly"].to_numpy()
    lines = [
        f"Taking the label {taken} as normal; --normal chooses another.",
        f"False positives: {(flagged & is_normal).sum():,} of {is_normal.sum():,} normal rows.",
        f"False negatives: {(~flagged & is_odd).sum():,} of {is_odd.sum():,} anomalous rows.",
    ]
    if not is_odd.any():
        return lines
    for score, title in SCORES.items():
        lines.append(
            f"By {title}: AUROC {roc_auc_score(is_odd, table[score]):.4f} (chance gives 0.5), "
            f"average precision {average_precision_score(is_odd, table[score]):.4f} ({is_odd.mean():.3g})."
        )
    return lines


def _normal_rows(labels: np.ndarray, normal: str | None) -> tuple[np.ndarray, str]:
    """For each row, whether its label is `normal`, or else one of the usual words for it. Also those labels."""

    def spelling(label: object) -> str:
        return str(label).casefold().removesuffix(".0")

    values, inverse = np.unique(labels, return_inverse=True)
    wanted = {"0", "false", "normal"} if normal is None else {spelling(normal)}
    matches = np.array([spelling(value) in wanted for value in values])
    if not matches.any():
        present = abridged(list(map(str, values)))
        raise LaeError(f"no row is labelled {' or '.join(sorted(wanted))}. Say with --normal which is: {present}")
    return matches[inverse], abridged(list(map(str, values[matches])))
