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
from lae.tracking.membership import members
from lae.tracking.search_record import read_searches
from lae.tracking.store import Store, StoredRun
from lae.tracking.sweeps import all_sweeps, choose
from multirun_analysis.configurations import describe_configurations
from multirun_analysis.results import STATUSES, Results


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
    chosen = all_sweeps(opened) if all else choose(opened, sweeps)
    plans = [(sweep, read_plan(opened, sweep)) for sweep in chosen]
    if all:
        stored_runs = opened.search("run")
    else:
        stored_runs = list({run.id: run for sweep, plan in plans for run in members(opened, sweep, plan)}.values())
    counted = counting(inspected(opened, run) for run in stored_runs)
    entries = _entries(plans, counted)
    if not entries:
        raise LaeError(f"the sweep {chosen[-1].name!r} was stopped before it had recorded its runs")
    # Trials were picked by their results, or cut short, so they belong in no mean.
    fair = {identity: entry for identity, entry in entries.items() if names.TRIAL not in entry.planned.tags}
    if fair:
        results = _tabulate(fair, counted)
    else:  # there are no runs to show, but the first trial gives the settings
        first = next(iter(entries))
        results = _tabulate({first: entries[first]}, counted)
        results = replace(results, runs=results.runs[:0], metrics=[])
    searches = [search for sweep in chosen for search in read_searches(opened, sweep)]
    superseded = len(stored_runs) - len(counted)
    return replace(results, sweeps=chosen, superseded=superseded, store=opened, searches=searches)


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
        `diverged`, `failed`, `unfinished`, `missing`, `damaged` and `pruned`, then `user` and `name`.

    Examples
    --------
    >>> from multirun_analysis import list_sweeps
    >>> list_sweeps().set_index("name").loc["demo", ["finished", "failed"]].to_dict()
    {'finished': 12, 'failed': 0}
    """
    opened = Store(Location.of(store))
    sweeps = all_sweeps(opened)
    runs_by_tag = defaultdict(list)  # one search for all the runs is quicker than one for each sweep
    for stored in opened.search("run"):
        run = inspected(opened, stored, thorough=False)
        for tag in run.tags:
            runs_by_tag[tag].append(run)
    rows = []
    for sweep in sweeps:
        counted = counting(runs_by_tag[names.member(sweep.id)])
        plan = read_plan(opened, sweep)
        if sum(run.is_settled or run.outcome == "pruned" for run in counted.values()) < len(plan):
            counted = counting(inspected(opened, run, thorough=False) for run in members(opened, sweep, plan))
        counts = Counter(run.outcome for run in counted.values())
        counts["missing"] = len({planned.identity for planned in plan} - counted.keys())
        started = pd.Timestamp.fromtimestamp(sweep.start_time // 1000)
        rows.append(
            {"id": sweep.id, "started": started, "status": sweep.status}
            | {status: counts[status] for status in (*STATUSES, "pruned")}
            | {"user": sweep.tags.get(names.USER, ""), "name": sweep.name}
        )
    return pd.DataFrame(rows)


def _entries(plans: Sequence[tuple[StoredRun, list[Planned]]], counted: dict[str, StoredRun]) -> dict[str, _Entry]:
    """Return, by identity, the runs that the sweeps planned and those that no plan mentions."""
    listed = [_Entry(planned, sweep.name) for sweep, plan in plans for planned in plan]
    entries = {entry.planned.identity: entry for entry in listed}
    entries |= {entry.planned.identity: entry for entry in listed if names.TRIAL not in entry.planned.tags}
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
    status = "unfinished" if run.outcome == "pruned" else run.outcome
    return {"status": status, "run_id": run.id, "sweep": sweep_name, "error": error, **metrics}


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
