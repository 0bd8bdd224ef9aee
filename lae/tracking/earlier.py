"""Of several stored runs with one identity, the one that counts: for a launch and for a report alike."""

import contextlib
import fnmatch
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from lae.checkpoint import Progress, model_at
from lae.errors import LaeError
from lae.tracking import names
from lae.tracking.damage import inspected
from lae.tracking.manifest import Planned
from lae.tracking.store import Store, StoredRun, has_tag


def counting(runs: Iterable[StoredRun]) -> dict[str, StoredRun]:
    """By identity: the newest that finished, even if it is damaged; else the newest that diverged; else the newest."""
    ordered = sorted(runs, key=lambda run: (run.status == "FINISHED", run.outcome == "diverged", run.start_time))
    return {run.tags[names.IDENTITY]: run for run in ordered}


def find_earlier(store: Store, experiment_id: str, runs: Sequence[Planned], rerun: str) -> dict[str, StoredRun]:
    """What the store has of these runs, apart from what a living launch is at work on.

    To a `rerun`, only the runs of its own earlier launches count.
    """
    conditions = [has_tag(names.RERUN, rerun)] if rerun else []
    alike = _sharing(names.IDENTITY, store, experiment_id, runs, conditions)
    return counting(inspected(store, stored) for stored in alike if stored.status != "RUNNING")


def find_starts(store: Store, experiment_id: str, runs: Sequence[Planned]) -> dict[str, Progress]:
    """By identity, where a run can start: at the end of the longest finished one that only has fewer epochs."""
    runs = [run for run in runs if names.LINEAGE in run.tags]
    by_lineage = defaultdict(list)
    for stored in _sharing(names.LINEAGE, store, experiment_id, runs, ["attributes.status = 'FINISHED'"]):
        if names.STATE in json.loads(stored.tags[names.SIZES]):
            by_lineage[stored.tags[names.LINEAGE]].append(stored)
    starts = {}
    for run in runs:
        shorter = [stored for stored in by_lineage[run.tags[names.LINEAGE]] if _epochs(stored) < _epochs(run)]
        if shorter:
            with contextlib.suppress(LaeError, ValueError, EOFError):  # if that one is damaged, it starts anew
                starts[run.identity] = _progress(store, max(reversed(shorter), key=_epochs))
    return starts


def _epochs(run: StoredRun | Planned) -> int:
    return int(run.params["epochs"])


def _progress(store: Store, run: StoredRun) -> Progress:
    kept = fnmatch.filter(json.loads(run.tags[names.SIZES]), model_at("*"))
    return Progress(
        history=store.arrays(run, names.HISTORY),
        state=store.read(run, names.STATE),
        files={name: store.read(run, name) for name in kept},
    )


def _sharing(
    tag: str, store: Store, experiment_id: str, runs: Sequence[Planned], conditions: Sequence[str]
) -> Iterator[StoredRun]:
    """The stored runs that have the same value of `tag` as one of these."""
    wanted = {run.tags[tag] for run in runs}
    key = tag if len(runs) <= 16 else names.DATA  # MLflow's search has no OR, so many are fetched by what they share
    for value in dict.fromkeys(run.tags[key] for run in runs):
        for stored in store.search("run", has_tag(key, value), *conditions, experiment_id=experiment_id):
            if stored.tags.get(tag) in wanted:
                yield stored
