"""The Markdown on the page of a sweep or a run: what happened, and how to go on. The user may write there too."""

import hashlib
import html
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from lae.text import abridged, counted, markdown_text
from lae.tracking import names
from lae.tracking.earlier import counting
from lae.tracking.manifest import Planned
from lae.tracking.store import LONGEST_TAG, Store, StoredRun

LINK = "[All the runs of this sweep"  # how that line starts, in every release
# What is said of a sweep's runs, by their outcome.
SHORTFALLS = {
    "diverged": "diverged",
    "failed": "failed",
    "unfinished": "stopped",
    "missing": "never begun, or deleted",
    "damaged": "damaged",
}


class Fate(NamedTuple):
    """What became of a planned run."""

    name: str
    outcome: str = "missing"
    verdict: str = ""

    @classmethod
    def of(cls, name: str, run: StoredRun | None) -> Fate:
        return cls(name, run.outcome, run.tags.get(names.VERDICT, "")) if run else cls(name)


def fates(planned: Sequence[Planned], runs: Iterable[StoredRun]) -> list[Fate]:
    """What the stored `runs` show of each planned one."""
    counted_runs = counting(runs)
    by_identity = {run.identity: run for run in planned}
    return [Fate.of(run.name, counted_runs.get(identity)) for identity, run in by_identity.items()]


def tally(runs: Sequence[Fate]) -> str:
    """Such as "8 runs: 6 finished, 2 stopped"."""
    counts = Counter(run.outcome for run in runs)
    words = {"finished": "finished", "pruned": "pruned"} | SHORTFALLS
    return f"{counted(len(runs), 'run')}: {'; '.join(f'{counts[key]:,} {words[key]}' for key in words if counts[key])}"


def of_sweep(store: Store, sweep: StoredRun, runs: Sequence[Fate] = (), findings: Sequence[str] = ()) -> dict[str, str]:
    """The tags of a sweep's description. With no `runs`, it is still at work. `findings` are a report's."""
    table, charts = (names.sweep_page(sweep.experiment_id, sweep.id, charts) for charts in (False, True))
    paragraphs = [f"{LINK}]({table}), and [their curves]({charts})."]
    paragraphs += _account(runs) if runs else ["It is running this command:"]
    paragraphs += [_as_code(sweep.tags[names.COMMAND]), *map(markdown_text, findings)]
    tags = _replacing_ours(sweep.tags, paragraphs, _unmarked_findings(store, sweep))
    return tags | {names.TALLY: tally(runs)} if runs else tags


def _account(runs: Sequence[Fate]) -> list[str]:
    verdicts = Counter(run.verdict for run in runs if run.verdict and run.outcome == "finished")
    listed = ", ".join(f"{count:,} {name}" for name, count in verdicts.most_common())
    paragraphs = [f"**{tally(runs)}.** Verdicts: {listed}." if listed else f"**{tally(runs)}.**"]
    for outcome, words in SHORTFALLS.items():
        if which := [run.name for run in runs if run.outcome == outcome]:
            paragraphs.append(f"{words.capitalize()}: {markdown_text(abridged(which, 6))}.")
    if all(run.outcome in ("finished", "diverged", "pruned") for run in runs):
        return [*paragraphs, "It ran this command:"]
    return [*paragraphs, "Finished work is kept. To go on from there, repeat its command:"]


def of_run(outcome: str, tags: Mapping[str, str], command: str) -> dict[str, str]:
    """The tags of a run's description, from its other `tags`. The `outcome` may also be running."""
    error = markdown_text(tags.get(names.ERROR, ""))
    if outcome == "finished":
        paragraphs = [f"**Finished:** {markdown_text(tags.get(names.CAUSE, 'it has no verdict'))}."]
        if names.REMEDY in tags:
            paragraphs += ["To do better, add this to its sweep's command:", _as_code(tags[names.REMEDY])]
    elif outcome == "diverged":
        paragraphs = [f"**Diverged:** {error}. With the same settings it is not trained again."]
    elif outcome == "failed":
        paragraphs = [f"**Failed:** {error}", "Once that is mended, this tries it again:", _as_code(command)]
    elif outcome == "pruned":
        paragraphs = ["**Pruned:** the search stopped this trial early, because others did better."]
    elif outcome == "running":
        paragraphs = ["It is training."]
    else:
        paragraphs = ["**Stopped** before its end. This goes on from its last checkpoint:", _as_code(command)]
    return _replacing_ours(tags, paragraphs)


def _replacing_ours(tags: Mapping[str, str], paragraphs: list[str], unmarked: Sequence[str] = ()) -> dict[str, str]:
    """Replace our lines in the description. Every other line is the user's, and stays on top."""
    ours = {*tags.get(names.WRITTEN, "").split(), *_marks([*paragraphs, *unmarked])}
    # Each line comes with the blank ones below it.
    lines = re.findall(r"(?m)^.*\S.*$\n*", tags.get(names.DESCRIPTION, ""))
    text = "".join(line for line in lines if _mark(line) not in ours and not line.startswith(LINK)).rstrip("\n")
    for paragraph in paragraphs:
        longer = f"{text}\n\n{paragraph}" if text else paragraph
        if len(longer) <= LONGEST_TAG:
            text = longer
    return {names.DESCRIPTION: text, names.WRITTEN: " ".join(_marks(paragraphs))}


def _unmarked_findings(store: Store, sweep: StoredRun) -> list[str]:
    """The findings that 0.1.0 put into a description. It did not mark its lines, but its attached report has them."""
    if names.WRITTEN in sweep.tags or names.DESCRIPTION not in sweep.tags or "report.html" not in store.sizes(sweep):
        return []
    page = store.read(sweep, "report.html").decode(errors="replace")
    return [markdown_text(html.unescape(item)) for item in re.findall("<li>(.*?)</li>", page)]


def _as_code(text: str) -> str:
    return "\n".join(f"    {line}" for line in text.splitlines())


def _marks(paragraphs: Sequence[str]) -> list[str]:
    return [_mark(line) for paragraph in paragraphs for line in paragraph.splitlines()]


def _mark(line: str) -> str:
    return hashlib.sha256(line.strip().encode()).hexdigest()[:12]
