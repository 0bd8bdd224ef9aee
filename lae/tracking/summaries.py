"""A sweep's page: its description, its report and its summary runs. No training run is touched."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from lae.tracking import description, names
from lae.tracking.description import Fate
from lae.tracking.store import Point, Store, StoredRun, has_tag


@dataclass(frozen=True)
class Summary:
    """One configuration over its seeds."""

    name: str
    params: dict[str, str]
    points: list[Point]
    tags: dict[str, str]

    @property
    def digest(self) -> str:
        return hashlib.sha256(repr(self).encode()).hexdigest()[:24]


def publish(
    store: Store,
    sweep: StoredRun,
    files: Mapping[str, bytes],
    runs: Sequence[Fate],
    findings: Sequence[str],
    summaries: Sequence[Summary],
) -> None:
    """Replace what an earlier report wrote. A summary run that has not changed stays."""
    wanted = {summary.digest: summary for summary in summaries}
    with store.guard(), store.lock(f"report-{sweep.id}"):
        for old in store.search("summary", has_tag(names.PARENT, sweep.id), experiment_id=sweep.experiment_id):
            if old.status != "FINISHED" or not wanted.pop(old.tags[names.DIGEST], None):
                store.delete(old)
        for digest, summary in wanted.items():
            tags = {names.PARENT: sweep.id, names.DIGEST: digest, **summary.tags}
            # Dated before the training runs, so that those come first in tables and charts.
            run = store.create(sweep.experiment_id, "summary", f"summary {summary.name}", tags, sweep.start_time - 1)
            store.log(run, summary.points, summary.params)
            store.set_status(run, "FINISHED")
        # Read again: the user may have typed in it while the report was drawn.
        tags = description.of_sweep(store, store.get(sweep.id), runs, findings)
        store.log(sweep, tags=tags)
        store.write(sweep, files)
