"""Bringing what the UI shows of a sweep up to date, when no launch of its own is there to do it."""

import contextlib

from lae.tracking import description, names
from lae.tracking.liveness import is_dead
from lae.tracking.manifest import read_plan
from lae.tracking.membership import members
from lae.tracking.store import DeletedError, Store, StoredRun
from lae.tracking.views import write_view


def mend(store: Store) -> None:
    """Mark as KILLED whatever a dead launch left RUNNING, and say so. Call it under the store's lock."""
    for kind in ("run", "sweep"):
        for found in store.search(kind, "attributes.status = 'RUNNING'"):
            if not is_dead(store.location, found.tags.get(names.OWNER, "")):
                continue
            with contextlib.suppress(DeletedError):
                run = store.get(found.id)  # its launch may have finished it and ended since the search
                if run.status != "RUNNING":
                    continue
                if kind == "run":
                    command = store.get(run.tags[names.PARENT]).tags[names.COMMAND]
                    store.log(run, tags=description.of_run("unfinished", run.tags, command))
                else:
                    describe_from_store(store, run)
                store.set_status(run, "KILLED")


def describe_from_store(store: Store, sweep: StoredRun) -> None:
    """Rewrite a sweep's description, for its runs as they now are."""
    planned = read_plan(store, sweep)
    if fates := description.fates(planned, members(store, sweep, planned)):
        store.log(sweep, tags=description.of_sweep(store, store.get(sweep.id), fates))


def refresh(store: Store, sweep: StoredRun) -> None:
    """Give a sweep its view, and the runs that stand in for lost ones. If its runs have changed, say so."""
    planned = read_plan(store, sweep)
    runs = members(store, sweep, planned)
    write_view(store, sweep, planned)
    for run in runs:
        if names.member(sweep.id) not in run.tags:
            store.log(run, tags={names.member(sweep.id): "true"})
    fates = description.fates(planned, runs)
    if names.TALLY in sweep.tags:
        has_changed = sweep.tags[names.TALLY] != description.tally(fates)
    else:
        has_changed = any(fate.outcome in ("missing", "unfinished") for fate in fates)
    if has_changed and fates and sweep.status != "RUNNING":
        store.log(sweep, tags=description.of_sweep(store, sweep, fates))
