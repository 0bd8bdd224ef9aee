"""What a launch prints. Users' text never passes through Rich's markup."""

import shlex
import statistics
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from rich import box
from rich.console import Console
from rich.progress import BarColumn, TaskProgressColumn, TimeElapsedColumn
from rich.progress import Progress as Bar
from rich.table import Table

from lae import factors
from lae.checkpoint import Progress
from lae.config.spec import SEEDS
from lae.runner import packing
from lae.runner.plan import Run
from lae.text import counted, without_passwords
from lae.tracking import names
from lae.tracking.location import Location

SECONDS_BETWEEN_LINES = 5
COLUMNS = {
    "loss/test": ("test error", ".6g"),
    "pca/loss_test": ("PCA's", ".6g"),
    "decoder/angle_mean_deg": ("mean angle°", ".3g"),
    "decoder/angle_max_deg": ("max angle°", ".3g"),
    "encoder/angle_mean_deg": ("encoder's mean°", ".3g"),
    "accuracy/codes": ("accuracy", ".4f"),
}


@dataclass(frozen=True)
class Outcome:
    run_id: str
    status: str  # finished, diverged or failed
    error: str
    metrics: Mapping[str, float]
    reused: bool = False


class Terminal:
    def __init__(self) -> None:
        self.console = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
        self.errors = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)

    def say(self, *lines: str) -> None:
        for line in lines:
            self.console.print(line)

    def failure(self, run: Run, outcome: Outcome) -> None:
        self.errors.print(
            f"{run.planned.name} {outcome.status}{' earlier' * outcome.reused}: {outcome.error}", style="red"
        )

    def dry_run(self, done: Iterable[Run], packs: Sequence[packing.Pack]) -> None:
        lines = [f"done     {run.planned.name}" for run in done]
        for number, pack in enumerate(packs, 1):
            for run, progress in pack:
                resumed = f" (from epoch {progress.epoch})" * (progress.epoch > 0)
                lines.append(f"pack {number:<3} {run.planned.name}{resumed}")
        self.console.out("\n".join([*lines, "Dry run: nothing was trained or written."]))

    def summary(self, runs: Sequence[Run], outcomes: Mapping[Run, Outcome]) -> None:
        """Mean ± sample standard deviation over the seeds of each configuration."""
        configurations: dict[str, list[Run]] = defaultdict(list)
        for run in runs:
            configurations[run.planned.tags[names.CONFIGURATION]].append(run)
        varied = [key for key in factors.varying([run.spec.params for run in runs]) if key not in SEEDS] or ["k"]
        metrics = [outcome.metrics for outcome in outcomes.values() if outcome.status == "finished"]
        shown = [key for key in COLUMNS if any(key in result for result in metrics)]
        if all(own.get("encoder/angle_mean_deg") == own.get("decoder/angle_mean_deg") for own in metrics):
            shown = [key for key in shown if not key.startswith("encoder/")]
        table = Table(*varied, "n", *(COLUMNS[key][0] for key in shown), box=box.SIMPLE_HEAD, pad_edge=False)
        for members in configurations.values():
            results = [outcomes[run].metrics for run in members if outcomes[run].status == "finished"]
            count = str(len(results)) if len(results) == len(members) else f"{len(results)} of {len(members)}"
            cells = (_mean_and_std([own[key] for own in results if key in own], COLUMNS[key][1]) for key in shown)
            table.add_row(*(members[0].spec.params.get(key, "") for key in varied), count, *cells)
        # Wider than any table, because Rich would rather cut digits off than overflow.
        Console(markup=False, highlight=False, emoji=False, width=1000).print(table)

        counts = Counter(outcome.status for outcome in outcomes.values())
        reused = sum(outcome.reused for outcome in outcomes.values())
        tally = ", ".join(f"{count:,} {status}" for status, count in counts.items())
        self.say(f"{counted(len(runs), 'run')}: {tally}{f' ({reused:,} reused)' * bool(reused)}.")
        if far := sum(map(_is_far_from_pca, outcomes.values())):
            self.say(
                f"{counted(far, 'run')} ended with over twice PCA's training error: "
                "try more epochs, another optimizer.lr or optimizer=lbfgs."
            )

    def next_steps(self, location: Location, sweep_id: str, outcomes: Sequence[Outcome]) -> None:
        store = "" if location == Location.of() else f" --store {shlex.quote(without_passwords(location.uri))}"
        self.say(
            f"Browse: python -m lae.ui{store}",
            f"Report: python -m multirun_analysis report --sweep {sweep_id}{store}",
        )
        if len(outcomes) == 1 and outcomes[0].status == "finished":
            self.say(f"Apply:  python -m lae.apply encode {outcomes[0].run_id} INPUT --out codes.csv{store}")


def _is_far_from_pca(outcome: Outcome) -> bool:
    return outcome.status == "finished" and outcome.metrics["loss/train"] > 2 * outcome.metrics["pca/loss_train"] > 0


def _mean_and_std(values: list[float], style: str) -> str:
    if not values:
        return ""
    spread = f" ± {statistics.stdev(values):.2g}" if len(set(values)) > 1 else ""
    return f"{statistics.fmean(values):{style}}{spread}"


class Meter:
    """Progress and time left: a live bar on a terminal, and plain lines elsewhere."""

    def __init__(self, console: Console, pending: packing.Pack) -> None:
        self._left = {run: packing.cost([(run, progress)]) for run, progress in pending}
        self._total, self._runs, self._done = sum(self._left.values()), len(pending), 0.0
        self._started = self._spoke = time.monotonic()
        self._console = console
        columns = BarColumn(), TaskProgressColumn(), TimeElapsedColumn(), "{task.description}"
        self._bar = Bar(*columns, console=console, transient=True, refresh_per_second=2)
        self._task = self._bar.add_task("starting", total=self._total)

    def __enter__(self) -> Self:
        if self._console.is_interactive:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._console.is_interactive:
            self._bar.stop()

    def update(self, run: Run, progress: Progress) -> None:
        self._done += self._left.pop(run)
        if progress.status == "unfinished":
            self._left[run] = packing.cost([(run, progress)])
            self._done -= self._left[run]
        now, share = time.monotonic(), max(self._done / self._total, 1e-9)
        minutes, seconds = divmod(round((now - self._started) * (1 - share) / share), 60)
        words = f"{self._runs - len(self._left):,} of {counted(self._runs, 'run')}, about {minutes}:{seconds:02} left"
        self._bar.update(self._task, completed=self._done, description=words)
        if not self._console.is_interactive and (now - self._spoke > SECONDS_BETWEEN_LINES or not self._left):
            self._spoke = now
            self._console.print(f"{share:4.0%}  {words}")
