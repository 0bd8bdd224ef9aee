"""Sweeps as tidy pandas tables."""

import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from lae import factors as factor_rules
from lae.checkpoint import Arrays, Progress, from_npz
from lae.config.spec import DIVISOR, SEEDS
from lae.errors import LaeError
from lae.tracking import names
from lae.tracking.damage import inspected
from lae.tracking.earlier import counting
from lae.tracking.location import Location
from lae.tracking.manifest import Planned, read_plan
from lae.tracking.people import mine, user_name
from lae.tracking.store import Store, StoredRun, has_tag
from multirun_analysis.metrics import TITLES

STATUSES = ("finished", "diverged", "failed", "unfinished", "missing", "damaged")
ADDED_PARAMS = {"preprocess.rescale": "true"}  # runs from before a setting existed had this value


@dataclass(frozen=True, eq=False)
class Results:
    runs: pd.DataFrame  # a row for each configuration and seed, finished or not, with its final metrics
    factors: list[str]  # the columns that tell configurations apart
    metrics: list[str]
    sweeps: list[StoredRun] = field(default_factory=list, repr=False)
    superseded: int = 0  # older runs of the same configuration and seed, which are left out
    store: Store | None = field(default=None, repr=False)
    stored: dict[str, StoredRun] = field(default_factory=dict, repr=False)  # by run id
    params: dict[str, dict[str, str]] = field(default_factory=dict, repr=False)  # by configuration, less the seeds

    @cached_property
    def finished(self) -> pd.DataFrame:
        return self.runs[self.runs["status"] == "finished"]

    @cached_property
    def configurations(self) -> pd.DataFrame:
        """Indexed by name, with a column for each factor."""
        return self.runs.drop_duplicates("configuration").set_index("configuration")[self.factors]

    def file(self, run_id: str, name: str) -> bytes:
        assert self.store
        return self.store.read(self.stored[run_id], name)

    def arrays(self, run_id: str, name: str = names.DIAGNOSTICS) -> Arrays:
        """One of a run's .npz files."""
        try:
            return from_npz(self.file(run_id, name))
        except zipfile.BadZipFile as error:  # on a server, only the sizes were checked
            raise LaeError(f"{name} of run {run_id} is damaged: delete that run, and repeat its sweep") from error

    @property
    def history(self) -> pd.DataFrame:
        """A row for each finished run and epoch, with a column for each metric."""
        return self._histories[0]

    @property
    def final_angles(self) -> pd.DataFrame:
        """A row for each finished run and principal angle of its decoder, ascending."""
        return self._histories[1]

    @cached_property
    def _histories(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        curves, spectra = {}, {}
        for run_id in self.finished["run_id"]:
            arrays = self.arrays(run_id, names.HISTORY)
            curves[run_id] = Progress(history=arrays).curves()
            if "decoder/angles_deg" in arrays:
                spectra[run_id] = {"angle_deg": arrays["decoder/angles_deg"][-1].copy()}
        return self.stacked(curves, "epoch", 0), self.stacked(spectra, "index", 1)

    def stacked(self, columns: dict[str, Arrays], counter: str, first: int) -> pd.DataFrame:
        """One tidy table from each run's arrays of equal length. `counter` numbers a run's rows from `first`."""
        lengths = [len(next(iter(own.values()))) for own in columns.values()]
        table = {
            "run_id": np.repeat(list(columns), lengths),
            counter: np.concatenate([np.arange(length) + first for length in lengths] or [np.arange(0)]),
        }
        for name in dict.fromkeys(name for own in columns.values() for name in own):
            parts = (
                own.get(name, np.full(length, np.nan)) for own, length in zip(columns.values(), lengths, strict=True)
            )
            table[name] = np.concatenate(list(parts))
        tidy = pd.DataFrame(table)
        tidy.insert(0, "configuration", tidy["run_id"].map(self.finished.set_index("run_id")["configuration"]))
        return tidy


def load(*sweeps: str, all: bool = False, store: str | None = None) -> Results:
    """Sweeps by id or name; by default your latest. Of several with one name, your latest is meant."""
    opened = Store(Location.of(store))
    chosen = _sweeps(opened)
    if not all:
        named = {sweep.id: sweep for sweep in (_find(chosen, key) for key in sweeps)}
        chosen = list(named.values()) or [_latest(opened, chosen)]
    if all:
        found = opened.search("run")
    else:
        searches = (
            opened.search("run", has_tag(names.member(sweep.id), "true"), experiment_id=sweep.experiment_id)
            for sweep in chosen
        )
        found = list({run.id: run for search in searches for run in search}.values())

    entries = {planned.identity: (planned, sweep.name) for sweep in chosen for planned in read_plan(opened, sweep)}
    counted = counting(inspected(opened, run) for run in found)
    for identity, run in counted.items():
        if identity not in entries and run.params:  # its sweep was deleted, or the plan is lost
            params = {key: value for key, value in run.params.items() if key != DIVISOR}
            entries[identity] = Planned(run.name, params, run.tags), ""
    if not entries:
        raise LaeError(f"the sweep {chosen[-1].name!r} was stopped before it had recorded its runs")
    return replace(_tabulate(entries, counted), sweeps=chosen, superseded=len(found) - len(counted), store=opened)


def _tabulate(entries: dict[str, tuple[Planned, str]], counted: dict[str, StoredRun]) -> Results:
    """By identity, `entries` has each planned run with its sweep's name, and `counted` what the store has of it."""
    factors, described = _describe_configurations([planned for planned, _ in entries.values()])
    rows, params = [], {}
    for identity, (planned, sweep_name) in entries.items():
        stored, own = counted.get(identity), described[planned.tags[names.CONFIGURATION]]
        name = factor_rules.label(own, factors) or f"k={own['k']}"
        params[name] = own
        rows.append(
            {"configuration": name}
            | {key: own.get(key, "") for key in dict.fromkeys([*factors, "k"])}
            | {key: int(planned.params[key]) for key in SEEDS}
            | {"status": stored.outcome if stored else "missing", "run_id": stored.id if stored else ""}
            | {"sweep": sweep_name, "error": stored.tags.get(names.ERROR, stored.damage) if stored else ""}
            | (stored.metrics if stored and stored.outcome == "finished" else {})
        )
    runs = pd.DataFrame(rows)
    for key in dict.fromkeys([*factors, "k"]):
        runs[key] = _typed(runs[key])
    settings = list(runs.columns[: runs.columns.get_loc("error") + 1])
    metrics = [
        name for name in dict.fromkeys([*TITLES, *sorted(runs)]) if name in runs and name not in (*settings, "lr")
    ]
    runs = runs.sort_values([*factors, *SEEDS], key=_level_order, kind="stable", ignore_index=True)[settings + metrics]
    return Results(runs, factors, metrics, stored={run.id: run for run in counted.values()}, params=params)


def list_sweeps(store: str | None = None) -> pd.DataFrame:
    """Oldest first, with the number of runs in each status."""
    opened, members = Store(Location.of(store)), defaultdict(list)
    sweeps = _sweeps(opened)
    for stored in opened.search("run"):
        run = inspected(opened, stored, thorough=False)
        for tag in run.tags:
            members[tag].append(run)
    rows = []
    for sweep in sweeps:
        runs = counting(members[names.member(sweep.id)])
        counts = Counter(run.outcome for run in runs.values())
        counts["missing"] = len({planned.identity for planned in read_plan(opened, sweep)} - runs.keys())
        started = pd.Timestamp.fromtimestamp(sweep.start_time // 1000)
        rows.append(
            {"id": sweep.id, "started": started, "status": sweep.status}
            | {status: counts[status] for status in STATUSES}
            | {"user": sweep.tags.get(names.USER, ""), "name": sweep.name}
        )
    return pd.DataFrame(rows)


def _sweeps(store: Store) -> list[StoredRun]:
    if not (sweeps := store.search("sweep")):
        raise LaeError(f"the store at {store.location} holds no sweep: run one with `python -m lae.train`")
    return sweeps


def _latest(store: Store, sweeps: Sequence[StoredRun]) -> StoredRun:
    if yours := mine(sweeps):
        return yours[-1]
    if store.location.database:  # a file that somebody handed over
        return sweeps[-1]
    raise LaeError(
        f"the store at {store.location} holds no sweep of {user_name()}'s. "
        "Name another person's with --sweep: `python -m multirun_analysis list` shows them all"
    )


def _find(sweeps: Sequence[StoredRun], key: str) -> StoredRun:
    if named := [sweep for sweep in sweeps if key in (sweep.id, sweep.name)]:
        return (mine(named) or named)[-1]
    if len(begun := [sweep for sweep in sweeps if sweep.id.startswith(key)]) == 1 and len(key) >= 6:
        return begun[0]
    raise LaeError(f"no sweep has the id or name {key!r}: `python -m multirun_analysis list` shows them all")


def _describe_configurations(runs: Sequence[Planned]) -> tuple[list[str], dict[str, dict[str, str]]]:
    """The factors, and each configuration's params. Data or code is a factor where the params cannot explain it."""
    added = {key: value for key, value in ADDED_PARAMS.items() if any(key in run.params for run in runs)}
    described = {
        run.tags[names.CONFIGURATION]: {key: value for key, value in (added | run.params).items() if key not in SEEDS}
        for run in runs
    }
    factors = factor_rules.varying(list(described.values()))
    explained_by = {"data": (names.DATA, r"(dataset|split)(?!\.root).*"), "code": (names.CODE, r".*\._target_")}
    for factor, (tag, pattern) in explained_by.items():
        seen = defaultdict(set)
        for run in runs:
            own = described[run.tags[names.CONFIGURATION]]
            seen[frozenset(item for item in own.items() if re.fullmatch(pattern, item[0]))].add(run.tags[tag])
        if any(len(fingerprints) > 1 for fingerprints in seen.values()):
            factors.append(factor)
            for run in runs:
                described[run.tags[names.CONFIGURATION]][factor] = f"#{run.tags[tag][:8]}"
    if len({factor_rules.label(params, factors) for params in described.values()}) < len(described):
        factors.append("config")  # they differ in something that no param shows, and must not pass for seeds
        for configuration, params in described.items():
            params["config"] = f"#{configuration[:8]}"
    return factors, described


def _typed(column: pd.Series) -> pd.Series:
    numbers = pd.to_numeric(column, errors="coerce")
    return numbers if numbers.notna().all() else column


def _level_order(column: pd.Series) -> pd.Series:
    """Numbers by size, then the other values as they first came."""
    numbers = pd.to_numeric(column, errors="coerce")
    return numbers.rank(method="dense").fillna(len(column) + 1 + pd.Series(pd.factorize(column)[0], column.index))
