"""One search's side of Optuna: it is asked for trials, shown how they do, and told how they end."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

import optuna
from optuna.trial import TrialState

from lae.config.spec import Search
from lae.metrics import higher_is_better
from lae.space import Interval, Space
from lae.tracking.search_record import SearchRecord, Trial

REDUCTION = 3  # at each rung, about one trial in so many goes on, for so many times as long


class Study:
    """It is held in memory alone. Asked again with the same results, it gives the same trials."""

    def __init__(self, space: Space, options: Search) -> None:
        self.space = space
        self.record = SearchRecord(" ".join(space.label), options.metric, dict(_scales(space)))
        self.overrides: list[tuple[str, ...]] = []  # of each trial
        self._sign = -1 if higher_is_better(options.metric) else 1
        self._asked: list[optuna.Trial] = []
        sampler: optuna.samplers.BaseSampler = optuna.samplers.RandomSampler(options.seed)
        if options.sampler == "tpe":  # a liar keeps the trials of one round apart
            sampler = optuna.samplers.TPESampler(seed=options.seed, constant_liar=True)
        pruner = optuna.pruners.SuccessiveHalvingPruner(min_resource=1, reduction_factor=REDUCTION)
        with _quietly():
            self._study = optuna.create_study(sampler=sampler, pruner=pruner)

    def ask(self) -> Trial:
        """The next trial. Its `overrides` are added to that list."""
        asked = self._study.ask()
        cases = self.space.cases
        case = asked.suggest_categorical("case", range(len(cases))) if len(cases) > 1 else 0
        lines = {}
        with _quietly():
            for key, axis in cases[case].items():
                name = f"{case}:{key}"
                if not isinstance(axis, Interval):
                    lines[key] = axis[asked.suggest_categorical(name, range(len(axis)))]
                elif isinstance(axis.low, int):
                    lines[key] = axis.override(asked.suggest_int(name, axis.low, int(axis.high), log=axis.is_log))
                else:
                    lines[key] = axis.override(asked.suggest_float(name, axis.low, axis.high, log=axis.is_log))
        trial = Trial(asked.number, {key: line.partition("=")[2] for key, line in lines.items()})
        self._asked.append(asked)
        self.overrides.append(tuple(lines.values()))
        self.record.trials.append(trial)
        return trial

    def losers(self, values: dict[int, float], rung: int) -> list[int]:
        """Of these trials, by number, the ones to stop at a rung, which counts from 0."""
        stopped = []
        for number in sorted(values):
            self._asked[number].report(self._sign * values[number], REDUCTION**rung)
            if self._asked[number].should_prune():
                stopped.append(number)
        return stopped

    def tell(self, trial: Trial, result: Trial) -> None:
        """`result` is the trial itself, or the earlier one that it repeats. All but a finished one count as poor."""
        if result.state != "finished" or result.value is None:
            self._study.tell(trial.number, state=TrialState.PRUNED)
            return
        self._study.tell(trial.number, self._sign * result.value)
        winner = self.record.winner
        best = math.inf if winner is None else self._sign * (self.record.trials[winner].value or 0)
        if self._sign * result.value < best:
            self.record.winner = result.number


def _scales(space: Space) -> Iterator[tuple[str, Literal["linear", "log", "choice"]]]:
    for case in space.cases:
        for key, axis in case.items():
            if isinstance(axis, Interval):
                yield key, "log" if axis.is_log else "linear"
            else:
                yield key, "choice"


@contextmanager
def _quietly() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(level)
