"""The runs of some sweeps as tidy pandas tables."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from lae.checkpoint import Arrays, Progress
from lae.diagnosis.evidence import Evidence
from lae.metrics import DECODER_ANGLES
from lae.tracking import names
from lae.tracking.search_record import SearchRecord
from lae.tracking.store import Store, StoredRun

NOT_FINISHED = ("diverged", "failed", "unfinished", "missing", "damaged")
STATUSES = ("finished", *NOT_FINISHED)
Params = dict[str, str]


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
    searches : list of SearchRecord
        What each search among the sweeps decided: its `name`, its `winner` and the `command` that trains that. Of a
        search, `runs` has only the winner and the default settings on fresh seeds. The rest is in `trials`.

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
    searches: list[SearchRecord] = field(default_factory=list, repr=False)

    @cached_property
    def trials(self) -> pd.DataFrame:
        """The trials of any searches.

        Returns
        -------
        DataFrame
            A row for each. Its columns are the `search`'s name, the `trial`'s number, its `state`, the `metric` and its
            `value` at its `last_epoch`, `run_id`, `error`, and each setting that was searched, as text.

        Examples
        --------
        >>> from multirun_analysis import load
        >>> load("search").trials["state"].value_counts().index.tolist()
        ['pruned', 'finished']
        """
        rows = [
            {"search": search.name, "trial": trial.number, "metric": search.metric}
            | vars(trial)
            | {"last_epoch": trial.epochs}
            | trial.settings
            for search in self.searches
            for trial in search.trials
        ]
        keys = dict.fromkeys(key for search in self.searches for key in search.scales)
        columns = ["search", "trial", "state", "metric", "value", "last_epoch", "run_id", "error"]
        return pd.DataFrame(rows, columns=list(dict.fromkeys([*columns, *keys]))).astype({"value": float})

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
        assert self.store
        return self.store.arrays(self.stored[run_id], name)

    def evidence(self, run_id: str) -> Evidence:
        """Gather what a finished run is judged by.

        Parameters
        ----------
        run_id : str
            From the column `run_id` of `finished`.

        Returns
        -------
        Evidence
            Its settings, metrics, history and diagnostics, as `rate_law.descent` takes them.

        Examples
        --------
        >>> from multirun_analysis import load
        >>> results = load("demo")
        >>> results.evidence(results.finished["run_id"].iloc[0]).steps_per_epoch
        2
        """
        assert self.store
        return self.store.evidence(self.stored[run_id])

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
