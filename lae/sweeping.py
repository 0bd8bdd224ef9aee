"""`lae.sweep`: the command line's sweep, from Python."""

import os
import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from lae import factors, metrics
from lae.data.questions import OpenQuestions
from lae.errors import LaeError
from lae.grid import NO_PART_OF_A_NAME
from lae.interrupts import Interrupts
from lae.keywords import request_of
from lae.passwords import without_passwords
from lae.runner import processes
from lae.runner.runner import Runner
from lae.session import carry_out
from lae.terminal import Terminal
from lae.text import counted
from lae.tracking import names
from lae.tracking.search_record import Trial


@dataclass(frozen=True, eq=False)
class Sweep:
    """What `sweep` gives back.

    Attributes
    ----------
    id : str
        For `multirun_analysis.load`. A dry run has none.
    runs : DataFrame
        A row for each run. The columns are the settings that vary, `k` and `seed`; `status` (finished, diverged or
        failed, and in a dry run planned); `run_id`; `error`; and a finished run's `verdict` and last metrics, such as
        `loss/test`. A search adds each `trial`'s number, the status pruned, and `final` for the winner's fresh seeds.
    winners : list of dict
        For each search, `k` and the winner's value of each setting that was searched.

    Examples
    --------
    >>> import lae
    >>> sweep = lae.sweep(dataset="line", epochs=2, progress=False)
    >>> list(sweep.runs)[:7]
    ['k', 'seed', 'status', 'run_id', 'error', 'verdict', 'loss/train']
    """

    id: str
    runs: pd.DataFrame
    winners: list[dict[str, Any]]

    def _repr_html_(self) -> str:
        return self.runs._repr_html_()


class SweepError(LaeError):
    """A run raised an exception. The others went on, and `sweep` has them all.

    Examples
    --------
    >>> import lae
    >>> def broken():
    ...     return lambda model, rows: 1 / 0
    >>> try:
    ...     lae.sweep(dataset="line", epochs=1, objective=["mse", broken], progress=False)
    ... except lae.SweepError as error:
    ...     print(list(error.sweep.runs["status"]))
    ['finished', 'failed']
    """

    def __init__(self, message: str, sweep: Sweep) -> None:
        super().__init__(message)
        self.sweep = sweep


def sweep(
    rows: Any = None,
    *,
    cases: Sequence[Mapping[str, Any]] = (),
    config_dir: str | Path | None = None,
    progress: bool = True,
    **grid: Any,
) -> Sweep:
    """Train a grid of runs into the store, as `python -m lae.train -m` does. What is there already is reused.

    Parameters
    ----------
    rows : array (n, features), DataFrame or path, optional
        The data. Without it, the `dataset` setting decides.
    cases : list of dict
        Settings that go together. Each dict is crossed with the grid, and wins over it.
    config_dir : path, optional
        A folder of your own YAML files, as for `--config-dir`.
    progress : bool
        Whether to print what was read, the progress and the table of results.
    **grid
        Any setting of the command line; one with a dot goes in as `**{"optimizer.lr": 0.01}`. A list, a range or an
        array is an axis of the grid, and a tuple is one value. `architecture` also takes a `torch.nn.Module` class,
        and `objective` a function that returns a loss, even if they were defined in a notebook.

    Returns
    -------
    Sweep
        Its `id`, and its `runs` as a DataFrame. A run that diverges is a result, and has that status there.

    Raises
    ------
    LaeError
        If a setting, the data or the store is refused.
    SweepError
        If a run raised an exception.

    Examples
    --------
    >>> import lae, numpy as np
    >>> rows = np.random.default_rng(0).normal(size=(200, 4)) * [3, 2, 1, 0.5]
    >>> sweep = lae.sweep(rows, k=[1, 2], seed=range(3), optimizer="lbfgs", progress=False)
    >>> len(sweep.runs), bool(sweep.runs["decoder/angle_max_deg"].max() < 0.01)
    (6, True)
    """
    if not grid.get("dry_run") and not grid.get("compute.scheduler"):
        processes.warm_up()
    is_path = isinstance(rows, str | os.PathLike)
    data = _data_settings(rows)
    if data.keys() & grid.keys():
        raise LaeError("give either the rows or a dataset, not both")
    request = request_of(data | grid, cases, config_dir)
    written = grid | {"cases": list(cases)} if cases else grid
    name = request.settings.tracking.name or _name(written)
    call = f"lae.sweep({data.get('dataset.path')}, **{_as_written(written)})"

    terminal = Terminal(quiet=not progress)
    with Interrupts([signal.SIGINT]) as interrupts, Runner(request.settings, name, without_passwords(call)) as runner:
        try:
            searches = carry_out(request, runner, terminal, interrupts, None if is_path else rows)
        except OpenQuestions as questions:
            raise questions.for_python() from None
    winners = [search.trials[search.winner] for search in searches if search.winner is not None]
    result = Sweep(runner.sweep_id, _tabulate(runner), [_settings_of(trial, runner) for trial in winners])
    if failed := [outcome for outcome in runner.outcomes.values() if outcome.status == "failed"]:
        example = f"{failed[0].run.planned.name}: {failed[0].error}"
        raise SweepError(f"{len(failed):,} of {counted(len(runner.runs), 'run')} failed, such as {example}", result)
    return result


def _data_settings(rows: Any) -> dict[str, str]:
    """Rows in memory are a file too, with a name in place of its path."""
    if rows is None:
        return {}
    if isinstance(rows, str | os.PathLike):
        return {"dataset": "file", "dataset.path": os.fspath(rows)}
    return {"dataset": "file", "dataset.path": "<DataFrame>" if isinstance(rows, pd.DataFrame) else "<array>"}


def _name(grid: Mapping[str, Any]) -> str:
    """The preset's, or else the settings that bear on the results."""
    if isinstance(grid.get("experiment"), str):
        return grid["experiment"]
    science = [f"{key}={_as_written(value)}" for key, value in grid.items() if not key.startswith(NO_PART_OF_A_NAME)]
    return " ".join(science) or "defaults"


def _as_written(value: Any) -> str:
    """Near to how it stood in the call."""
    if isinstance(value, list):
        return f"[{', '.join(map(_as_written, value))}]"
    if isinstance(value, dict):
        return f"{{{', '.join(f'{key!r}: {_as_written(item)}' for key, item in value.items())}}}"
    return getattr(value, "__name__", None) or repr(value)


def _settings_of(trial: Trial, runner: Runner) -> dict[str, Any]:
    spec = next(run.spec for run, outcome in runner.outcomes.items() if outcome.run_id == trial.run_id)
    return {key: spec.settings.get(key, trial.settings.get(key)) for key in ("k", *trial.settings)}


def _tabulate(runner: Runner) -> pd.DataFrame:
    varying = factors.varying([run.spec.params for run in runner.runs])
    shown = dict.fromkeys(["k", *varying, "seed"])
    table = []
    for run in runner.runs:
        row = {key: run.spec.settings.get(key) for key in shown}
        if runner.settings.search:
            tags = run.planned.tags
            row |= {"trial": int(tags[names.TRIAL]) if names.TRIAL in tags else None, "final": names.FINAL in tags}
        outcome = runner.outcomes.get(run)
        if outcome is None:
            table.append(row | {"status": "planned"})
            continue
        row |= {"status": outcome.status, "run_id": outcome.run_id, "error": outcome.error}
        row["verdict"] = outcome.verdict.name if outcome.verdict else ""
        logged = [*metrics.METRICS, *filter(metrics.is_users, outcome.metrics)]
        table.append(row | {name: outcome.metrics[name] for name in logged if name in outcome.metrics})
    return pd.DataFrame(table)
