"""Finding sweeps in a store, and reading their runs into `Results`."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import pandas as pd

from lae import factors as factor_rules
from lae.config.spec import DIVISOR, SEEDS
from lae.errors import LaeError
from lae.metrics import METRICS, RATE
from lae.tracking import names
from lae.tracking.damage import inspected
from lae.tracking.earlier import counting
from lae.tracking.location import Location
from lae.tracking.manifest import Planned, read_plan
from lae.tracking.people import mine, user_name
from lae.tracking.store import Store, StoredRun, has_tag
from multirun_analysis.configurations import describe_configurations
from multirun_analysis.results import STATUSES, Results

SHORTEST_ID = 6  # characters from the start of a sweep's id that may stand for all of it


class _Entry(NamedTuple):
    """A run that gets a row in the table, whether or not the store has it."""

    planned: Planned
    sweep_name: str


def load(*sweeps: str, all: bool = False, store: str | None = None) -> Results:
    """Read the runs of one or more sweeps from a store.

    Parameters
    ----------
    *sweeps : str
        Each is a sweep's name, its id, or at least the first six characters of its id. Of several sweeps with one
        name, your latest is meant. With none given, your latest sweep is read.
    all : bool
        Read every run in the store instead.
    store : str, optional
        A database file or an address. By default it is `MLFLOW_TRACKING_URI`, or else mlflow.db in the working folder.

    Returns
    -------
    Results
        Its table `runs` has a row for each configuration and seed, with the status and the final metrics.

    Raises
    ------
    LaeError
        If there is no such store or sweep.

    Examples
    --------
    >>> from multirun_analysis import load
    >>> runs = load("demo").runs
    >>> len(runs), list(runs.columns[:7])
    (12, ['configuration', 'k', 'schedule', 'seed', 'init_seed', 'shuffle_seed', 'status'])
    """
    opened = Store(Location.of(store))
    if all:
        chosen = _sweeps(opened)
        stored_runs = opened.search("run")
    else:
        chosen = _choose(opened, sweeps)
        stored_runs = _members(opened, chosen)
    counted = counting(inspected(opened, run) for run in stored_runs)
    entries = _entries(opened, chosen, counted)
    if not entries:
        raise LaeError(f"the sweep {chosen[-1].name!r} was stopped before it had recorded its runs")
    superseded = len(stored_runs) - len(counted)
    return replace(_tabulate(entries, counted), sweeps=chosen, superseded=superseded, store=opened)


def list_sweeps(store: str | None = None) -> pd.DataFrame:
    """List a store's sweeps, and count their runs by status.

    Parameters
    ----------
    store : str, optional
        As for `load`.

    Returns
    -------
    DataFrame
        A row for each sweep, oldest first. Its columns are `id`, `started`, `status`, the counts `finished`,
        `diverged`, `failed`, `unfinished`, `missing` and `damaged`, then `user` and `name`.

    Examples
    --------
    >>> from multirun_analysis import list_sweeps
    >>> list_sweeps().set_index("name").loc["demo", ["finished", "failed"]].to_dict()
    {'finished': 12, 'failed': 0}
    """
    opened = Store(Location.of(store))
    sweeps = _sweeps(opened)
    runs_by_tag = defaultdict(list)  # one search for all the runs is quicker than one for each sweep
    for stored in opened.search("run"):
        run = inspected(opened, stored, thorough=False)
        for tag in run.tags:
            runs_by_tag[tag].append(run)
    rows = []
    for sweep in sweeps:
        counted = counting(runs_by_tag[names.member(sweep.id)])
        counts = Counter(run.outcome for run in counted.values())
        counts["missing"] = len({planned.identity for planned in read_plan(opened, sweep)} - counted.keys())
        started = pd.Timestamp.fromtimestamp(sweep.start_time // 1000)
        rows.append(
            {"id": sweep.id, "started": started, "status": sweep.status}
            | {status: counts[status] for status in STATUSES}
            | {"user": sweep.tags.get(names.USER, ""), "name": sweep.name}
        )
    return pd.DataFrame(rows)


def _sweeps(store: Store) -> list[StoredRun]:
    """Return all the store's sweeps, oldest first, and refuse a store that has none."""
    sweeps = store.search("sweep")
    if not sweeps:
        raise LaeError(f"the store at {store.location} holds no sweep: run one with `python -m lae.train`")
    return sweeps


def _choose(store: Store, keys: Sequence[str]) -> list[StoredRun]:
    """Return the sweeps that the keys name, each once, or the user's latest if there are no keys."""
    sweeps = _sweeps(store)
    if not keys:
        return [_latest(store, sweeps)]
    named = [_find(sweeps, key) for key in keys]
    return list({sweep.id: sweep for sweep in named}.values())


def _latest(store: Store, sweeps: Sequence[StoredRun]) -> StoredRun:
    """Return the user's latest sweep. In a database file that has none of theirs, anybody's will do."""
    if yours := mine(sweeps):
        return yours[-1]
    if store.location.database:  # a file that somebody handed over
        return sweeps[-1]
    raise LaeError(
        f"the store at {store.location} holds no sweep of {user_name()}'s. "
        "Name another person's with --sweep: `python -m multirun_analysis list` shows them all"
    )


def _find(sweeps: Sequence[StoredRun], key: str) -> StoredRun:
    """Return the sweep with this name or id, or the only one whose id starts so."""
    named = [sweep for sweep in sweeps if key in (sweep.id, sweep.name)]
    if named:
        return (mine(named) or named)[-1]
    by_prefix = [sweep for sweep in sweeps if sweep.id.startswith(key)]
    if len(by_prefix) == 1 and len(key) >= SHORTEST_ID:
        return by_prefix[0]
    raise LaeError(f"no sweep has the id or name {key!r}: `python -m multirun_analysis list` shows them all")


def _members(store: Store, sweeps: Sequence[StoredRun]) -> list[StoredRun]:
    """Return the runs that the sweeps trained or reused, each once."""
    runs = {}
    for sweep in sweeps:
        for run in store.search("run", has_tag(names.member(sweep.id), "true"), experiment_id=sweep.experiment_id):
            runs[run.id] = run
    return list(runs.values())


def _entries(store: Store, sweeps: Sequence[StoredRun], counted: dict[str, StoredRun]) -> dict[str, _Entry]:
    """Return, by identity, the runs that the sweeps planned and those that no plan mentions."""
    entries = {planned.identity: _Entry(planned, sweep.name) for sweep in sweeps for planned in read_plan(store, sweep)}
    for identity, run in counted.items():
        if identity not in entries and run.params:  # its sweep was deleted, or the plan is lost
            params = {key: value for key, value in run.params.items() if key != DIVISOR}
            entries[identity] = _Entry(Planned(run.name, params, run.tags), sweep_name="")
    return entries


def _tabulate(entries: dict[str, _Entry], counted: dict[str, StoredRun]) -> Results:
    """Make a row of each entry, with what the store has of it in `counted`. Both are keyed by identity."""
    factors, params_by_hash = describe_configurations([entry.planned for entry in entries.values()])
    settings = list(dict.fromkeys([*factors, "k"]))  # the figures need k even where it does not vary
    rows = []
    params_by_name = {}
    for identity, (planned, sweep_name) in entries.items():
        params = params_by_hash[planned.tags[names.CONFIGURATION]]
        name = factor_rules.label(params, factors) or f"k={params['k']}"
        params_by_name[name] = params
        rows.append(
            {"configuration": name}
            | {key: params.get(key, "") for key in settings}
            | {key: int(planned.params[key]) for key in SEEDS}
            | _outcome(counted.get(identity), sweep_name)
        )
    runs = pd.DataFrame(rows)
    for key in settings:
        runs[key] = _typed(runs[key])
    leading = list(runs.columns[: runs.columns.get_loc("error") + 1])  # the metrics follow the error
    metrics = _in_report_order(set(runs.columns) - {*leading, RATE})
    runs = runs.sort_values([*factors, *SEEDS], key=_level_order, kind="stable", ignore_index=True)
    stored = {run.id: run for run in counted.values()}
    return Results(runs[leading + metrics], factors, metrics, stored=stored, params=params_by_name)


def _outcome(run: StoredRun | None, sweep_name: str) -> dict[str, object]:
    """Return the columns that say how a run ended. Only a finished run has metrics."""
    if run is None:
        return {"status": "missing", "run_id": "", "sweep": sweep_name, "error": ""}
    error = run.tags.get(names.ERROR, run.damage)
    metrics = run.metrics if run.outcome == "finished" else {}
    return {"status": run.outcome, "run_id": run.id, "sweep": sweep_name, "error": error, **metrics}


def _in_report_order(metrics: set[str]) -> list[str]:
    """Put the declared metrics first, in the order of their declarations, and any others after them by name."""
    return [name for name in METRICS if name in metrics] + sorted(metrics - METRICS.keys())


def _typed(column: pd.Series) -> pd.Series:
    """Turn a column of text into numbers, if all of it is numbers."""
    numbers = pd.to_numeric(column, errors="coerce")
    return numbers if numbers.notna().all() else column


def _level_order(column: pd.Series) -> pd.Series:
    """Return sort keys that put numbers first, by size, and then the other values in the order they first came."""
    number_ranks = pd.to_numeric(column, errors="coerce").rank(method="dense")
    arrival, _ = pd.factorize(column)
    return number_ranks.fillna(len(column) + 1 + pd.Series(arrival, column.index))
