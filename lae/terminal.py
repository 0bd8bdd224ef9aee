"""What a sweep prints, in a terminal or a notebook. Users' text never passes through Rich's markup."""

import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Self

from rich import box
from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TimeElapsedColumn
from rich.progress import Progress as Bar
from rich.table import Table

from lae import factors, metrics
from lae.config.spec import SEEDS
from lae.diagnosis.verdicts import Verdict, over_seeds
from lae.interrupts import Interrupts
from lae.runner import packing
from lae.runner.events import Advanced, Ended, Event, Note, Opened, Queued
from lae.runner.packing import Member
from lae.runner.plan import Run
from lae.text import counted
from lae.tracking import names

SECONDS_BETWEEN_LINES = 5
LEAST_SHARE_TO_FORECAST = 0.02  # before that, the time so far is mostly start-up
MOST_FAULTS = 8  # configurations whose verdict is explained
MOST_CUSTOM_COLUMNS = 4
AS_TEXT: dict[str, Any] = {"markup": False, "highlight": False, "emoji": False, "force_jupyter": False}


class Terminal:
    """Standard output and standard error. A `quiet` one prints nothing."""

    def __init__(self, quiet: bool = False) -> None:
        self.console = Console(**AS_TEXT, soft_wrap=True, quiet=quiet)
        self.errors = Console(**AS_TEXT, soft_wrap=True, quiet=quiet, stderr=True)

    def say(self, *lines: str) -> None:
        for line in lines:
            self.console.print(line)

    def follow(self, events: Iterable[Event], interrupts: Interrupts, dry_run: bool) -> None:
        """Show a runner's events until they end, or until an interrupt is raised between two."""
        with Meter(self.console) as meter:
            for event in events:
                interrupts.check()
                match event:
                    case Note(text):
                        self.say(text)
                    case Opened():
                        interrupts.defer()
                    case Queued(_, pending, _):
                        self._announce(event, dry_run)
                        meter.add(pending)
                    case Advanced(run, progress):
                        meter.update(Member(run, progress))
                    case Ended(status="diverged" | "failed"):
                        what = f"{event.status} earlier" if event.reused else event.status
                        self.errors.print(f"{event.run.planned.name} {what}: {event.error}", style="red")

    def _announce(self, queued: Queued, in_full: bool) -> None:
        done, pending = len(queued.done), len(queued.pending)
        packs = counted(len(queued.packs), "pack")
        self.say(f"{counted(done + pending, 'run')}: {done:,} done already, {pending:,} to train in {packs}.")
        if not in_full:
            return
        lines = [f"done     {run.planned.name}" for run in queued.done]
        for number, pack in enumerate(queued.packs, 1):
            for run, progress in pack:
                resumed = f" (from epoch {progress.epoch})" if progress.epoch > 0 else ""
                lines.append(f"pack {number:<3} {run.planned.name}{resumed}")
        self.console.out("\n".join([*lines, "Dry run: nothing was trained or written."]))

    def summarise(self, runs: Sequence[Run], outcomes: Mapping[Run, Ended]) -> None:
        """A table of the configurations, what went wrong in them, and the runs counted by status."""
        varied = [key for key in factors.varying([run.spec.params for run in runs]) if key not in SEEDS] or ["k"]
        configurations = _configurations([outcomes[run] for run in runs])
        # Wider than any table, because Rich would rather cut digits off than overflow.
        Console(**AS_TEXT, width=1000, quiet=self.console.quiet).print(_table(configurations, varied))
        self.say(*_faults(configurations, varied))
        counts = Counter(outcomes[run].status for run in runs)
        tally = ", ".join(f"{count:,} {status}" for status, count in counts.items())
        if reused := sum(outcomes[run].reused for run in runs):
            tally += f" ({reused:,} reused)"
        self.say(f"{counted(len(runs), 'run')}: {tally}.")


class _Configuration(NamedTuple):
    """The runs that differ only in their seeds."""

    params: Mapping[str, str]
    seeds: int
    finished: list[Ended]
    verdict: Verdict | None


def _configurations(outcomes: Sequence[Ended]) -> list[_Configuration]:
    by_hash = defaultdict(list)
    for outcome in outcomes:
        by_hash[outcome.run.planned.tags[names.CONFIGURATION]].append(outcome)
    configurations = []
    for seeds in by_hash.values():
        finished = [outcome for outcome in seeds if outcome.status == "finished"]
        verdicts = [outcome.verdict for outcome in finished if outcome.verdict]
        verdict = over_seeds(verdicts, len(seeds) - len(finished)) if verdicts else None
        configurations.append(_Configuration(seeds[0].run.spec.params, len(seeds), finished, verdict))
    return configurations


def _table(configurations: Sequence[_Configuration], varied: Sequence[str]) -> Table:
    """The verdict, and mean ± sample standard deviation over the seeds, of each configuration."""
    columns = _columns([outcome.metrics for row in configurations for outcome in row.finished])
    headings = [heading for heading, _ in columns.values()]
    table = Table(*varied, "n", "verdict", *headings, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for params, seeds, finished, verdict in configurations:
        cells = [params.get(key, "") for key in varied]
        cells.append(str(seeds) if len(finished) == seeds else f"{len(finished)} of {seeds}")
        cells.append(verdict.tally if verdict else "")
        for name, (_, style) in columns.items():
            values = [outcome.metrics[name] for outcome in finished if name in outcome.metrics]
            cells.append(_mean_and_std(values, style))
        table.add_row(*cells)
    return table


def _columns(results: Sequence[Mapping[str, float]]) -> dict[str, tuple[str, str]]:
    """The heading and the number format of each metric that these runs give something to show for."""
    logged = {name for result in results for name in result}
    if all(result.get(metrics.ENCODER_MEAN_ANGLE) == result.get(metrics.MEAN_ANGLE) for result in results):
        logged.discard(metrics.ENCODER_MEAN_ANGLE)  # the weights are tied
    if all(metrics.TEST_ERROR in result for result in results):
        logged -= {metrics.TRAIN_ERROR, metrics.PCA_TRAIN_ERROR}
    columns = {name: metric.column for name, metric in metrics.METRICS.items() if metric.column and name in logged}
    users = sorted(name for name in logged if name.startswith(metrics.CUSTOM))[:MOST_CUSTOM_COLUMNS]
    return columns | {name: (name, ".4g") for name in users}


def _faults(configurations: Sequence[_Configuration], varied: Sequence[str]) -> list[str]:
    """The cause and the remedy for each configuration that fell short."""
    lines = [
        f"{factors.label(params, varied)}: {verdict.sentence}"
        for params, _, _, verdict in configurations
        if verdict and not verdict.is_all_well
    ]
    if len(lines) > MOST_FAULTS:
        lines[MOST_FAULTS:] = [f"The report explains {len(lines) - MOST_FAULTS:,} more."]
    return [*lines, ""] if lines else []


def _mean_and_std(values: list[float], style: str) -> str:
    if not values:
        return ""
    spread = f" ± {statistics.stdev(values):.2g}" if len(set(values)) > 1 else ""
    return f"{statistics.fmean(values):{style}}{spread}"


class Meter:
    """Progress and time left: a live bar on a terminal, one line that is rewritten in a notebook, else plain lines."""

    def __init__(self, console: Console) -> None:
        self._console = console
        self._in_notebook = Console().is_jupyter and not console.quiet
        self._left: dict[Run, float] = {}  # the cost of what each open run has still to do
        self._runs = 0
        self._total = 0.0
        self._done = 0.0
        self._started = self._spoke = time.monotonic()
        columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), "{task.description}"
        self._bar = Bar(*columns, console=console, transient=True, refresh_per_second=2)
        self._task = self._bar.add_task("starting", total=None)
        self._has_bar = console.is_interactive and not self._in_notebook

    def __enter__(self) -> Self:
        if self._has_bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._has_bar:
            self._bar.stop()

    def add(self, pending: list[Member]) -> None:
        """More runs to wait for."""
        if not self._runs:  # a search's trials may have come before
            self._started = time.monotonic()
        costs = {member.run: packing.cost([member]) for member in pending}
        self._left |= costs
        self._runs += len(costs)
        self._total += sum(costs.values())

    def update(self, member: Member) -> None:
        """One of them has got this far."""
        self._done += self._left.pop(member.run)
        if member.progress.status == "unfinished":
            self._left[member.run] = packing.cost([member])
            self._done -= self._left[member.run]
        now = time.monotonic()
        share = max(self._done / self._total, 1e-9)
        minutes, seconds = divmod(round((now - self._started) * (1 - share) / share), 60)
        words = f"{self._runs - len(self._left):,} of {counted(self._runs, 'run')}"
        if share >= LEAST_SHARE_TO_FORECAST:
            words += f", about {minutes}:{seconds:02} left"
        if self._has_bar:
            self._bar.update(self._task, completed=self._done, total=self._total, description=words)
        elif self._in_notebook:
            print(f"\r{share:4.0%}  {words:<45}", end="" if self._left else "\n", flush=True)
        elif now - self._spoke > SECONDS_BETWEEN_LINES or not self._left:
            self._spoke = now
            self._console.print(f"{share:4.0%}  {words}")
