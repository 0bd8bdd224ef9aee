"""Sweeps as tidy pandas tables."""

import re
import zipfile
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from lae import factors as factor_rules
from lae.checkpoint import Arrays, Progress, from_npz
from lae.config.spec import DIVISOR, SEEDS
from lae.errors import LaeError
from lae.metrics import DECODER_ANGLES, METRICS, RATE
from lae.tracking import names
from lae.tracking.damage import inspected
from lae.tracking.earlier import counting
from lae.tracking.location import Location
from lae.tracking.manifest import Planned, read_plan
from lae.tracking.people import mine, user_name
from lae.tracking.store import Store, StoredRun, has_tag

NOT_FINISHED = ("diverged", "failed", "unfinished", "missing", "damaged")
STATUSES = ("finished", *NOT_FINISHED)
ADDED_PARAMS = {"preprocess.rescale": "true"}  # runs from before a setting existed had this value
SHORTEST_ID = 6  # characters from the start of a sweep's id that may stand for all of it

Params = dict[str, str]


class _Entry(NamedTuple):
    """A run that gets a row in the table, whether or not the store has it."""

    planned: Planned
    sweep_name: str


class _Histories(NamedTuple):
    """The two tables that come from the runs' history files."""

    by_epoch: pd.DataFrame
    final_angles: pd.DataFrame


@dataclass(frozen=True, eq=False)
class Results:
    """The runs of one or more sweeps, as `load` returns them.

    A factor is a setting that differs between the runs, and a configuration is one value of each factor. The runs of
    one configuration differ only in their seeds.

    Attributes
    ----------
    runs : DataFrame
        A row for each configuration and seed, finished or not. Its columns are `configuration`, the factors, `k`,
        `seed`, `init_seed`, `shuffle_seed`, `status`, `run_id`, `sweep`, `error` and each metric's final value.
    factors : list of str
        The columns of `runs` that tell configurations apart.
    metrics : list of str
        The columns of `runs` that hold metrics.
    sweeps : list of StoredRun
        The sweeps that were loaded, each with its `id` and `name`.
    superseded : int
        How many runs were left out because another run has the same configuration and seed.
    store : Store or None
        Where the runs' files are read from.
    stored : dict of StoredRun
        MLflow's record of each run, by run id.
    params : dict of dict
        Every setting but the seeds, as text, by configuration.

    Examples
    --------
    >>> from multirun_analysis import load
    >>> results = load("demo")
    >>> results.factors
    ['k', 'schedule']
    >>> results.params["k=2 schedule=cosine"]["epochs"]
    '3'
    """

    runs: pd.DataFrame
    factors: list[str]
    metrics: list[str]
    sweeps: list[StoredRun] = field(default_factory=list, repr=False)
    superseded: int = 0
    store: Store | None = field(default=None, repr=False)
    stored: dict[str, StoredRun] = field(default_factory=dict, repr=False)
    params: dict[str, Params] = field(default_factory=dict, repr=False)

    @cached_property
    def finished(self) -> pd.DataFrame:
        """The runs that finished, which are the only ones that any statistic uses.

        Returns
        -------
        DataFrame
            Those rows of `runs`, with the same columns.

        Examples
        --------
        >>> from multirun_analysis import load
        >>> len(load("demo").finished)
        12
        """
        return self.runs[self.runs["status"] == "finished"]

    @cached_property
    def configurations(self) -> pd.DataFrame:
        """Each configuration's value of each factor.

        Returns
        -------
        DataFrame, shape (configurations, factors)
            Indexed by the configuration's name.

        Examples
        --------
        >>> from multirun_analysis import load
        >>> load("demo").configurations.loc["k=2 schedule=cosine"].to_dict()
        {'k': 2, 'schedule': 'cosine'}
        """
        return self.runs.drop_duplicates("configuration").set_index("configuration")[self.factors]

    def file(self, run_id: str, name: str) -> bytes:
        """Read one of a run's files from the store.

        Parameters
        ----------
        run_id : str
            From the column `run_id` of `runs`.
        name : str
            Such as "config.yaml" or "reconstructions.png". docs/storage.md lists the files.

        Returns
        -------
        bytes
            The file's content.

        Examples
        --------
        >>> from multirun_analysis import load
        >>> results = load("demo")
        >>> b"epochs: 3" in results.file(results.finished["run_id"].iloc[0], "config.yaml")
        True
        """
        assert self.store
        return self.store.read(self.stored[run_id], name)

    def arrays(self, run_id: str, name: str = names.DIAGNOSTICS) -> Arrays:
        """Read the arrays in one of a finished run's .npz files.

        Parameters
        ----------
        run_id : str
            From the column `run_id` of `finished`.
        name : {"diagnostics.npz", "history.npz", "model.npz"}
            docs/storage.md says what each holds.

        Returns
        -------
        dict of ndarray
            By the array's name. A linear model's diagnostics include its `decoder`, of shape (features, k).

        Examples
        --------
        >>> from multirun_analysis import load
        >>> results = load("demo")
        >>> results.arrays(results.finished["run_id"].iloc[-1])["decoder"].shape
        (8, 2)
        """
        try:
            return from_npz(self.file(run_id, name))
        except zipfile.BadZipFile as error:  # on a server, only the sizes were checked
            raise LaeError(f"{name} of run {run_id} is damaged: delete that run, and repeat its sweep") from error

    @property
    def history(self) -> pd.DataFrame:
        """The metrics of each finished run at each epoch. Epoch 0 is before any training.

        Returns
        -------
        DataFrame
            A row for each run and epoch. Its columns are `configuration`, `run_id`, `epoch`, `lr` and each metric that
            is measured at every epoch.

        Examples
        --------
        >>> from multirun_analysis import load
        >>> history = load("demo").history
        >>> len(history), history["epoch"].unique().tolist()
        (48, [0, 1, 2, 3])
        """
        return self._histories.by_epoch

    @property
    def final_angles(self) -> pd.DataFrame:
        """All k principal angles between each finished linear run's decoder and PCA's subspace.

        Returns
        -------
        DataFrame
            A row for each run and angle. Its columns are `configuration`, `run_id`, `index` (from 1 for the smallest
            angle to k for the largest) and `angle_deg`.

        Examples
        --------
        >>> from multirun_analysis import load
        >>> load("demo").final_angles.shape  # six runs with one angle, and six with two
        (18, 4)
        """
        return self._histories.final_angles

    @cached_property
    def _histories(self) -> _Histories:
        """Build both tables together, so that each run's file is fetched once."""
        curves = {}
        angles = {}
        for run_id in self.finished["run_id"]:
            arrays = self.arrays(run_id, names.HISTORY)
            curves[run_id] = Progress(history=arrays).curves()
            if DECODER_ANGLES in arrays:
                # A view would keep every epoch's angles in memory.
                angles[run_id] = {"angle_deg": arrays[DECODER_ANGLES][-1].copy()}
        return _Histories(self.stacked(curves, "epoch", 0), self.stacked(angles, "index", 1))

    def stacked(self, columns: dict[str, Arrays], counter: str, first: int) -> pd.DataFrame:
        """Put several runs' arrays into one tidy table, a run below the other.

        Parameters
        ----------
        columns : dict of dict of ndarray
            By the id of a finished run, its arrays by name. One run's arrays all have the same shape (length,).
        counter : str
            The name of a new column that numbers each run's rows.
        first : int
            The number of each run's first row.

        Returns
        -------
        DataFrame
            Its columns are `configuration`, `run_id`, the counter and one for each array, NaN where a run lacks it.

        Examples
        --------
        >>> from multirun_analysis import load
        >>> results = load("demo")
        >>> run_id = results.finished["run_id"].iloc[0]
        >>> table = results.stacked({run_id: {"eigenvalue": results.arrays(run_id)["eigenvalues"]}}, "axis", 1)
        >>> len(table), list(table.columns)
        (8, ['configuration', 'run_id', 'axis', 'eigenvalue'])
        """
        lengths = {run_id: len(next(iter(arrays.values()))) for run_id, arrays in columns.items()}
        numbers = [np.arange(length) + first for length in lengths.values()]
        table = {
            "run_id": np.repeat(list(lengths), list(lengths.values())),
            counter: np.concatenate(numbers) if numbers else np.arange(0),
        }
        for name in dict.fromkeys(name for arrays in columns.values() for name in arrays):
            parts = [arrays.get(name, np.full(lengths[run_id], np.nan)) for run_id, arrays in columns.items()]
            table[name] = np.concatenate(parts)
        tidy = pd.DataFrame(table)
        configuration_of = self.finished.set_index("run_id")["configuration"]
        tidy.insert(0, "configuration", tidy["run_id"].map(configuration_of))
        return tidy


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
    factors, params_by_hash = _describe_configurations([entry.planned for entry in entries.values()])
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


def _describe_configurations(runs: Sequence[Planned]) -> tuple[list[str], dict[str, Params]]:
    """Return the factors, and each configuration's params by its hash.

    Runs that differ in something that no param shows must not pass for seeds of one configuration. They get a factor
    `data`, `code` or `config`, whose values are the starts of those hashes.
    """
    added = {key: value for key, value in ADDED_PARAMS.items() if any(key in run.params for run in runs)}
    params_by_hash = {
        run.tags[names.CONFIGURATION]: {key: value for key, value in (added | run.params).items() if key not in SEEDS}
        for run in runs
    }
    factors = factor_rules.varying(list(params_by_hash.values()))
    for factor, tag, explaining_keys in (
        ("data", names.DATA, r"(dataset|split)(?!\.root).*"),
        ("code", names.CODE, r".*\._target_"),
    ):
        if _varies_unexplained(runs, params_by_hash, tag, explaining_keys):
            factors.append(factor)
            for run in runs:
                params = params_by_hash[run.tags[names.CONFIGURATION]]
                params[factor] = f"#{run.tags[tag][:8]}"
    labels = {factor_rules.label(params, factors) for params in params_by_hash.values()}
    if len(labels) < len(params_by_hash):
        factors.append("config")
        for configuration_hash, params in params_by_hash.items():
            params["config"] = f"#{configuration_hash[:8]}"
    return factors, params_by_hash


def _varies_unexplained(runs: Sequence[Planned], params_by_hash: dict[str, Params], tag: str, pattern: str) -> bool:
    """Tell whether two runs differ in `tag` though they agree in every param whose key matches `pattern`."""
    tag_values = defaultdict(set)
    for run in runs:
        params = params_by_hash[run.tags[names.CONFIGURATION]]
        matching = frozenset((key, value) for key, value in params.items() if re.fullmatch(pattern, key))
        tag_values[matching].add(run.tags[tag])
    return any(len(values) > 1 for values in tag_values.values())


def _typed(column: pd.Series) -> pd.Series:
    """Turn a column of text into numbers, if all of it is numbers."""
    numbers = pd.to_numeric(column, errors="coerce")
    return numbers if numbers.notna().all() else column


def _level_order(column: pd.Series) -> pd.Series:
    """Return sort keys that put numbers first, by size, and then the other values in the order they first came."""
    number_ranks = pd.to_numeric(column, errors="coerce").rank(method="dense")
    arrival, _ = pd.factorize(column)
    return number_ranks.fillna(len(column) + 1 + pd.Series(arrival, column.index))
