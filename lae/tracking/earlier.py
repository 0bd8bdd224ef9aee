"""Of several stored runs with one identity, the one that counts: for a launch and for a report alike."""

from collections.abc import Iterable, Sequence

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
    # MLflow's search has no OR, so many runs are fetched by what they share.
    key = names.IDENTITY if len(runs) <= 16 else names.DATA
    wanted = {run.identity for run in runs}
    conditions = [has_tag(names.RERUN, rerun)] if rerun else []
    return counting(
        inspected(store, stored)
        for value in dict.fromkeys(run.tags[key] for run in runs)
        for stored in store.search("run", has_tag(key, value), *conditions, experiment_id=experiment_id)
        if stored.status != "RUNNING" and stored.tags[names.IDENTITY] in wanted
    )
