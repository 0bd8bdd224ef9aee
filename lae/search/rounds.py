"""The course of a search. All of a round's trials reach a rung before any is judged, so timing decides nothing.

Nothing of Optuna's is stored. A repeated command asks for the same trials, and the runner has their results at once.
"""

import math
import shlex
import statistics
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from lae import metrics
from lae.config.spec import SEEDS, RunSpec
from lae.data.questions import OpenQuestions
from lae.data.splits import VALIDATION, VALIDATION_FRACTION
from lae.diagnosis.verdicts import over_seeds
from lae.errors import LaeError
from lae.grid import NO_PART_OF_A_NAME, Request
from lae.runner.events import Advanced, Ended, Event, Note, Queued, Waiting
from lae.runner.plan import Run
from lae.runner.runner import Runner
from lae.search.study import REDUCTION, Study
from lae.text import counted
from lae.tracking import names
from lae.tracking.search_record import Trial

ROUND = 16  # trials of each search. It is fixed, so that the number of workers changes nothing.
FIRST_RUNG = 0.1  # of the epochs


class _Entry(NamedTuple):
    """A trial that has a run."""

    study: Study
    trial: Trial
    run: Run


class Rounds:
    """It drives a runner through all of a request's searches, side by side."""

    def __init__(self, runner: Runner, request: Request, rows: Any = None) -> None:
        assert request.settings.search
        self._runner = runner
        self._options = request.settings.search
        self._rows = rows
        self._config_dirs = [word for word in shlex.split(request.command) if word.startswith("--config-dir=")]
        self._first_rung = 0
        self._first_of: dict[str, Trial] = {}  # by the identity of its run
        self._to_prune: deque[_Entry] = deque()  # they go into the store while others train, so that no worker waits
        self.studies = [Study(space, self._options) for space in request.spaces]
        self.finals: list[Run] = []

    def events(self) -> Iterator[Event]:
        """Search to the end, and tell of it."""
        runner = self._runner
        runner.expects_more = True
        for start in range(0, self._options.trials, ROUND):
            count = min(ROUND, self._options.trials - start)
            asked = [(study, study.ask()) for study in self.studies for _ in range(count)]
            entries, sources = self._plan(asked, is_first=start == 0)
            is_last = start + count == self._options.trials
            yield from self._train(entries, backlog=0 if is_last else len(asked))
            if runner.settings.dry_run:
                return
            for (study, trial), source in zip(asked, sources, strict=True):
                study.tell(trial, source)
            while len(self._to_prune) > 3 * len(asked):  # the store is never more than three rounds behind
                self._prune_one()
            self._store()
            yield from (Note(self._standing(study)) for study in self.studies)
        while self._to_prune:
            self._prune_one()
        yield from self._train_winners()
        runner.expects_more = False

    def _plan(self, asked: Sequence[tuple[Study, Trial]], is_first: bool) -> tuple[list[_Entry], list[Trial]]:
        """The trials to train, and for each that was asked, the source of its result: itself, or one it repeats."""
        entries = []
        sources = []
        refusals = []
        for study, trial in asked:
            try:
                run = self._runner.plan(self._spec(study, trial), self._rows)
            except OpenQuestions:
                raise
            except LaeError as error:
                trial.error = str(error)
                refusals.append((study, error))
                sources.append(trial)
                continue
            first = self._first_of.setdefault(run.planned.identity, trial)
            sources.append(first)
            if first is trial:
                entries.append(_Entry(study, trial, run))
            else:
                trial.state = "repeated"
        for study, refusal in refusals:
            if is_first and not any(entry.study is study for entry in entries):  # then the fault is the command's
                raise refusal
        return entries, sources

    def _spec(self, study: Study, trial: Trial) -> RunSpec:
        overrides = (*study.space.fixed, *study.overrides[trial.number])
        if self._options.metric == metrics.VALIDATION_ERROR and not any(VALIDATION in line for line in overrides):
            overrides = (*overrides, f"{VALIDATION}={VALIDATION_FRACTION}")
        spec = study.space.resolve(overrides)
        if not _logs(spec, self._options.metric):
            raise LaeError(f"search.metric={self._options.metric}: a run with these settings does not log that")
        return spec

    def _train(self, entries: list[_Entry], backlog: int) -> Iterator[Event]:
        """Take a round's trials from rung to rung, until each has ended.

        Up to `backlog` pruned trials wait for a worker to be idle before they go into the store.
        """
        runner = self._runner
        if not self._first_rung and entries:
            self._first_rung = max(1, round(FIRST_RUNG * min(entry.run.spec.epochs for entry in entries)))
        epoch = self._first_rung if self._options.prune else math.inf
        tags = [{names.TRIAL: str(entry.trial.number)} for entry in entries]
        runs = runner.submit([entry.run.spec for entry in entries], self._rows, tags, until=epoch)
        going = [entry._replace(run=run) for entry, run in zip(entries, runs, strict=True)]
        rung = 0
        while going:
            for event in self._quiet_events():
                if isinstance(event, Waiting) and len(self._to_prune) > (0 if runner.has_idle_worker else backlog):
                    self._prune_one()
                yield event
            if runner.settings.dry_run:
                return
            going = [entry for entry in going if not self._has_ended_by(entry, epoch)]
            losers = []
            for study in self.studies:
                rivals = {entry.trial.number: entry for entry in going if entry.study is study}
                values = {number: self._curve(entry)[int(epoch)] for number, entry in rivals.items()}
                losers += [rivals[number] for number in study.losers(values, rung)]
            going = [entry for entry in going if entry not in losers]
            runner.resume([entry.run for entry in going], until=epoch * REDUCTION)
            for entry in losers:
                self._close(entry, "pruned", self._curve(entry)[int(epoch)], int(epoch))
            self._to_prune += losers
            rung += 1
            epoch *= REDUCTION

    def _prune_one(self) -> None:
        entry = self._to_prune.popleft()
        self._runner.prune(entry.run)
        entry.trial.run_id = self._runner.outcomes[entry.run].run_id

    def _quiet_events(self) -> Iterator[Event]:
        """A line for each round takes the place of the progress bar."""
        for event in self._runner.events():
            is_result = isinstance(event, Ended) and event.status != "failed"
            if self._runner.settings.dry_run or not (is_result or isinstance(event, Queued | Advanced)):
                yield event

    def _curve(self, entry: _Entry) -> Any:
        return self._runner.curves(entry.run).get(self._options.metric, ())

    def _has_ended_by(self, entry: _Entry, epoch: float) -> bool:
        """Close a trial that ended by this epoch. One from the store, that ended later, is judged as a new one is."""
        outcome = self._runner.outcomes.get(entry.run)
        if outcome is None:
            return False
        last = len(self._curve(entry)) - 1
        if outcome.status == "finished" and last <= epoch:
            self._close(entry, "finished", outcome.metrics[self._options.metric], last)
        elif outcome.status == "failed" or (outcome.status == "diverged" and last < epoch):
            self._close(entry, outcome.status, None, max(last, 0))
            entry.trial.error = outcome.error
        else:
            return False
        entry.trial.run_id = outcome.run_id
        return True

    def _close(self, entry: _Entry, state: Any, value: float | None, epochs: int) -> None:
        trial = entry.trial
        trial.state = state
        trial.value = None if value is None else float(value)
        trial.epochs = epochs

    def _store(self) -> None:
        for study in self.studies:
            if study.record.winner is not None:
                overrides = (*study.space.fixed, *study.overrides[study.record.winner])
                words = [word for word in overrides if not word.startswith(("search", *NO_PART_OF_A_NAME))]
                study.record.command = f"python -m lae.train {shlex.join([*self._config_dirs, *words])}"
        self._runner.store_searches([study.record for study in self.studies])

    def _standing(self, study: Study) -> str:
        record = study.record
        states = ", ".join(f"{count:,} {state}" for state, count in Counter(t.state for t in record.trials).items())
        line = f"{record.name}: " if record.name else ""
        line += f"{len(record.trials):,} of {counted(self._options.trials, 'trial')}: {states}."
        if record.winner is None:
            return line
        best = f"{metrics.title(record.metric)} {record.trials[record.winner].value:.6g}"
        return f"{line} Best so far: {best}, with {shlex.join(study.overrides[record.winner])}"

    def _train_winners(self) -> Iterator[Event]:
        """Each winner beside the default settings, on all the training rows and on seeds that no trial has seen."""
        specs: list[RunSpec] = []
        tags: list[dict[str, str]] = []
        for study in self.studies:
            record = study.record
            if record.winner is None or not self._options.final_seeds:
                continue
            winner = self._on_fresh_seeds(study, study.overrides[record.winner])
            record.final = self._runner.plan(winner[0], self._rows).planned.tags[names.CONFIGURATION]
            try:
                default = self._on_fresh_seeds(study, ())
                record.baseline = self._runner.plan(default[0], self._rows).planned.tags[names.CONFIGURATION]
            except LaeError as error:
                default = []
                yield Note(f"The default settings cannot be trained beside the winner: {error}")
            specs += [*winner, *default]
            tags += [{names.FINAL: "true"}] * len(winner) + [{names.BASELINE: "true"}] * len(default)
        self._store()
        if specs:
            self.finals = self._runner.submit(specs, self._rows, tags)
            yield from self._runner.events()

    def _on_fresh_seeds(self, study: Study, chosen: tuple[str, ...]) -> list[RunSpec]:
        overrides = (*study.space.fixed, *chosen)
        seen = study.space.resolve(overrides)
        first = max(seen.init_seed, seen.shuffle_seed) + 1
        unseeded = [line for line in overrides if line.lstrip("+").partition("=")[0] not in SEEDS]
        seeds = range(first, first + self._options.final_seeds)
        return [study.space.resolve((*unseeded, f"seed={seed}")) for seed in seeds]

    def conclusion(self) -> list[str]:
        """What to print at the end. It raises if a search has no winner."""
        lines = []
        for study in self.studies:
            record = study.record
            where = f" for {record.name}" if record.name else ""
            if record.winner is None:
                cause = next((f", such as: {trial.error}" for trial in record.trials if trial.error), "")
                raise LaeError(f"no trial{where} finished{cause}")
            lines.append(f"The winner{where} is trial {record.winner}: {record.command}")
            if record.baseline and record.baseline != record.final:
                winner, default = self._result_of(record.final), self._result_of(record.baseline)
                lines.append(f"On fresh seeds it has {winner}, and the default settings have {default}.")
        return lines

    def _result_of(self, configuration: str) -> str:
        """Its mean error and its verdict."""
        runs = [run for run in self.finals if run.planned.tags[names.CONFIGURATION] == configuration]
        outcomes = [self._runner.outcomes[run] for run in runs]
        verdicts = [outcome.verdict for outcome in outcomes if outcome.verdict]
        if not verdicts:
            return "no finished run"
        results = [outcome.metrics for outcome in outcomes if outcome.verdict]
        error = metrics.TEST_ERROR if metrics.TEST_ERROR in results[0] else metrics.TRAIN_ERROR
        mean = statistics.fmean(result[error] for result in results)
        verdict = over_seeds(verdicts, lost=len(runs) - len(verdicts))
        return f"a {metrics.title(error)} of {mean:.6g} and the verdict {verdict.tally}"


def _logs(spec: RunSpec, metric: str) -> bool:
    """Whether a run measures one of the metrics that a search may select on."""
    if metric == metrics.VALIDATION_ERROR:
        return getattr(spec.split, "validation_fraction", 0) > 0
    if metric.startswith("fit/"):
        return not spec.architecture.is_linear
    return spec.has_subspace or not metrics.METRICS[metric].needs_subspace
