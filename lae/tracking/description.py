"""The Markdown on a sweep's page, which lae and the user both write to."""

import hashlib
import re
from collections.abc import Sequence

from lae.tracking import names
from lae.tracking.store import LONGEST_TAG, StoredRun


def describe(sweep: StoredRun, findings: Sequence[str] = (), earlier_findings: Sequence[str] = ()) -> dict[str, str]:
    """The tags that replace our lines in the description. Every other line is the user's, and stays on top."""
    link = f"[All the runs of this sweep, reused ones too]({names.experiment_page(sweep.experiment_id, sweep.id)})"
    command = "\n".join(f"    {line}" for line in sweep.tags[names.COMMAND].splitlines())
    paragraphs = [link, command, *findings]
    ours = {*sweep.tags.get(names.WRITTEN, "").split(), *_marks([*paragraphs, *earlier_findings])}
    # Each line comes with the blank ones below it.
    lines = re.findall(r"(?m)^.*\S.*$\n*", sweep.tags.get(names.DESCRIPTION, ""))
    text = "".join(line for line in lines if _mark(line) not in ours).rstrip("\n")
    for paragraph in paragraphs:
        longer = f"{text}\n\n{paragraph}" if text else paragraph
        if len(longer) <= LONGEST_TAG:
            text = longer
    return {names.DESCRIPTION: text, names.WRITTEN: " ".join(_marks(paragraphs))}


def _marks(paragraphs: Sequence[str]) -> list[str]:
    return [_mark(line) for paragraph in paragraphs for line in paragraph.splitlines()]


def _mark(line: str) -> str:
    return hashlib.sha256(line.strip().encode()).hexdigest()[:12]
