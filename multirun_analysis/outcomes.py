"""Each run's verdict and its time to the subspace, and the same for each configuration."""

from dataclasses import replace

import numpy as np
import pandas as pd

from lae.diagnosis.evidence import Evidence
from lae.diagnosis.verdicts import LIMIT, Verdict, judge, over_seeds
from lae.errors import LaeError
from lae.metrics import LARGEST_ANGLE, STEPS_TO_LIMIT, is_geometric
from multirun_analysis.rate_law import descent
from multirun_analysis.results import Results

RUN_COLUMNS = ["verdict", "epochs_to_limit", "steps_to_limit", "rate_measured", "rate_predicted"]
CONFIGURATION_COLUMNS = ["n", "reached", "median_epochs", "median_steps", "verdict", "remedy", "cause"]


def verdicts(results: Results, limit: float = LIMIT) -> pd.DataFrame:
    """Judge each run, and say when it reached PCA's subspace.

    Parameters
    ----------
    results : Results
        From `load`.
    limit : float
        The largest angle, in degrees, that counts as learnt.

    Returns
    -------
    DataFrame
        `results.runs`, with these columns more. They are empty where they do not apply.

        - `verdict`: learnt, slow, noisy, elsewhere or undefined, and for a nonlinear model converged, undertrained or
          overfitted. docs/verdicts.md defines them;
        - `epochs_to_limit` and `steps_to_limit`: after how many the largest angle stayed under the limit;
        - `rate_measured` and `rate_predicted`: for SGD, the late fall of ln tan θ in a step, with θ the largest angle.

    Examples
    --------
    >>> from multirun_analysis import load, verdicts
    >>> set(verdicts(load("demo"))["verdict"])
    {'slow'}
    """
    return Outcomes(results, limit).runs


def convergence(results: Results, limit: float = LIMIT) -> pd.DataFrame:
    """Judge each configuration over its seeds, and say how long it takes to reach PCA's subspace.

    Parameters
    ----------
    results : Results
        From `load`.
    limit : float
        The largest angle, in degrees, that counts as learnt.

    Returns
    -------
    DataFrame
        A row for each configuration. Its columns are the factors, these, and `configuration`:

        - `n`: the seeds that finished, and `reached`: those whose largest angle stayed under the limit in the end;
        - `median_epochs` and `median_steps`: the time by which half of the seeds had. A seed that never did counts as
          taking longer than it trained, so these are empty if under half did;
        - `verdict`: the seeds' commonest fault, or learnt or converged if none has one;
        - `remedy`: overrides to add to the command, and `cause`: the verdict in words.

    Examples
    --------
    >>> from multirun_analysis import convergence, load
    >>> convergence(load("demo"))[["n", "reached", "verdict"]].head(1)
       n  reached verdict
    0  3        0    slow
    """
    return Outcomes(results, limit).configurations


class Outcomes:
    """The tables of `verdicts` and `convergence`, from one reading of the runs' files."""

    def __init__(self, results: Results, limit: float) -> None:
        if not 0 < limit < 90:
            raise LaeError(f"the limit is an angle between 0 and 90 degrees, got {limit:g}")
        self.limit = limit
        self._params = results.params
        facts = [_facts(results.evidence(run_id), limit) for run_id in results.finished["run_id"]]
        columns = [*RUN_COLUMNS, "judged", "epochs", "steps", "budget_sets_rate", "worst_unit_deg", "first_rate"]
        self.facts = pd.DataFrame(facts, results.finished.index, columns)  # a row for each finished run
        self.runs = results.runs.join(self.facts[RUN_COLUMNS])
        self.runs = self.runs.astype({"epochs_to_limit": "Int64", "steps_to_limit": "Int64"})
        self.by_name: dict[str, Verdict] = {}  # of the configurations that have a finished run

        rows = []
        for name, runs in results.runs.groupby("configuration", sort=False):
            seeds = self.facts.loc[runs.index[runs["status"] == "finished"]]
            row = {factor: runs[factor].iloc[0] for factor in results.factors}
            row |= {"n": len(seeds), "configuration": name}
            if len(seeds):
                verdict = over_seeds(list(seeds["judged"]), lost=len(runs) - len(seeds))
                self.by_name[name] = verdict
                row |= {"verdict": verdict.name, "remedy": verdict.remedy.overrides, "cause": verdict.cause}
                row |= _times(seeds.dropna(subset="epochs"))
            rows.append(row)
        table = pd.DataFrame(rows, columns=[*results.factors, *CONFIGURATION_COLUMNS, "configuration"])
        self.configurations = table.astype({"reached": "Int64"})

    def median_time(self, row: pd.Series) -> str:
        """Word the time in a row of `configurations`. For L-BFGS, whose epochs are long, it is in iterations."""
        if pd.isna(row["median_epochs"]):
            return ""
        if "optimizer.iterations" in self._params[row["configuration"]]:
            return f"{row['median_steps']:,.0f} iterations"
        steps = f" ({row['median_steps']:,.0f} steps)" if pd.notna(row["median_steps"]) else ""
        return f"{row['median_epochs']:g} {'epoch' if row['median_epochs'] == 1 else 'epochs'}{steps}"

    def comparable(self, results: Results) -> Results:
        """Return the results as they are compared: with no angles to a subspace that is not unique, and with times."""
        runs = results.runs.copy()
        runs.loc[self.runs["verdict"] == "undefined", list(filter(is_geometric, results.metrics))] = np.nan
        steps = self.runs[STEPS_TO_LIMIT].astype(float)
        if self.facts.empty or not (steps[self.facts.index] > 0).all():  # only the lucky would count
            return replace(results, runs=runs)
        return replace(results, runs=runs.join(steps), metrics=[*results.metrics, STEPS_TO_LIMIT])


def _facts(run: Evidence, limit: float) -> dict[str, object]:
    """Gather all that the report wants of one run's files."""
    verdict = judge(run, limit)
    facts: dict[str, object] = {"verdict": verdict.name, "judged": verdict, "first_rate": run.history["lr"][0]}
    if not run.has_subspace or verdict.name == "undefined":
        return facts
    steps_per_epoch = run.steps_per_epoch if run.steps_are_certain else np.nan
    facts |= {
        "epochs": run.epochs,
        "steps": run.epochs * steps_per_epoch,
        "budget_sets_rate": run.last_share_of_rate < 1 and "schedule.gamma" not in run.params,
        "worst_unit_deg": run.diagnostics["unit_angles_deg"].max(),
    }
    if verdict.name == "learnt":
        epochs = epochs_to_stay_under(run.history[LARGEST_ANGLE], limit)
        facts |= {"epochs_to_limit": epochs, "steps_to_limit": epochs * steps_per_epoch}
    if law := descent(run):
        facts |= {"rate_measured": law.measured, "rate_predicted": law.predicted}
    return facts


def epochs_to_stay_under(angles: np.ndarray, limit: float) -> np.ndarray:
    """Return the epoch from which `angles` (epochs + 1, ...) stay under the limit. If they never do, it is one more."""
    is_over_now_or_later = np.logical_or.accumulate(~(angles < limit)[::-1])
    return is_over_now_or_later.sum(axis=0)


def _times(seeds: pd.DataFrame) -> dict[str, object]:
    if seeds.empty:
        return {}
    return {
        "reached": seeds["epochs_to_limit"].count(),
        "median_epochs": censored_median(seeds["epochs_to_limit"], seeds["epochs"]),
        "median_steps": censored_median(seeds["steps_to_limit"], seeds["steps"]),
    }


def censored_median(times: pd.Series, budgets: pd.Series) -> float:
    """Return Kaplan and Meier's median of `times`, of which a NaN is known only to exceed its budget."""
    never = times.isna()
    if never.all():
        return np.nan
    ends = times.fillna(budgets).to_numpy(float)
    moments, arrivals = np.unique(ends[~never], return_counts=True)
    still_going = (ends >= moments[:, None]).sum(axis=1)
    share_done = 1 - np.cumprod(1 - arrivals / still_going)
    half_done = moments[share_done > 0.5 - 1e-9]
    over_half = moments[share_done > 0.5 + 1e-9]
    # At exactly half it is midway to the next, as with any median.
    return np.mean([*half_done[:1], *over_half[:1]]) if len(half_done) else np.nan
