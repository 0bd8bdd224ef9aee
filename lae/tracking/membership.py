"""The runs that belong to a sweep, also after the user has deleted some runs or another sweep."""

import contextlib
from collections.abc import Sequence

from lae.errors import LaeError
from lae.tracking import names
from lae.tracking.earlier import find_earlier
from lae.tracking.manifest import Planned
from lae.tracking.store import Store, StoredRun, has_tag


def members(store: Store, sweep: StoredRun, planned: Sequence[Planned]) -> list[StoredRun]:
    """The runs that the sweep trained or reused. Where it lacks one, the same run of another sweep stands in."""
    runs = _tagged(store, sweep)
    if _lacking(planned, runs):
        with contextlib.suppress(LaeError):  # the store may be read-only
            if _rescue(store, sweep):
                runs = _tagged(store, sweep)
    if lacking := _lacking(planned, runs):
        elsewhere = find_earlier(store, sweep.experiment_id, lacking, sweep.tags.get(names.RERUN, ""))
        runs += [run for run in elsewhere.values() if run.is_settled]
    return runs


def _tagged(store: Store, sweep: StoredRun, deleted: bool = False) -> list[StoredRun]:
    is_member = has_tag(names.member(sweep.id), "true")
    return store.search("run", is_member, experiment_id=sweep.experiment_id, deleted=deleted)


def _lacking(planned: Sequence[Planned], runs: Sequence[StoredRun]) -> list[Planned]:
    settled = {run.tags[names.IDENTITY] for run in runs if run.is_settled or run.outcome == "pruned"}
    return [run for run in planned if run.identity not in settled]


def _rescue(store: Store, sweep: StoredRun) -> bool:
    """Restore the members that were deleted as the children of another sweep. Tell whether there were any."""
    gone = {other.id for other in store.search("sweep", experiment_id=sweep.experiment_id, deleted=True)}
    taken = [run for run in _tagged(store, sweep, deleted=True) if run.tags.get(names.PARENT) in gone] if gone else []
    for run in taken:
        store.restore(run)
        store.log(run, tags={names.PARENT: sweep.id})
    return bool(taken)
