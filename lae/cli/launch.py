"""One launch from the command line: a runner, a terminal that follows it, and signals that stop it."""

import contextlib
import shlex
from collections.abc import Sequence

from lae.data.questions import OpenQuestions
from lae.errors import LaeError
from lae.grid import Request
from lae.interrupts import Interrupted, Interrupts
from lae.runner.events import Ended
from lae.runner.runner import Runner
from lae.session import carry_out
from lae.terminal import Terminal
from lae.text import counted
from lae.tracking.location import Location


class UnfinishedError(LaeError):
    """Some runs diverged or failed."""

    def __init__(self, message: str, outcomes: Sequence[Ended] = ()) -> None:
        super().__init__(message)
        self.outcomes = outcomes


def launch(request: Request, shared_launch: str | None = None, inline: bool = False) -> list[Ended]:
    """The outcome of each distinct run. It raises `LaeError` if one is a failure, and exits on a signal.

    The last two arguments are those of `Runner`.
    """
    terminal = Terminal()
    to_go_on = "Finished work is kept, and the same command goes on from there."
    if request.settings.rerun and shared_launch:  # a job cannot tell whether the others got to the end
        to_go_on = "Finished work is kept. The same command goes on with this run, and trains the finished ones again."
    try:
        with (
            Interrupts() as interrupts,
            Runner(request.settings, request.name, request.command, shared_launch, inline) as runner,
        ):
            try:
                carry_out(request, runner, terminal, interrupts)
            except OpenQuestions as questions:
                raise questions.for_train(request.command) from None
            except LaeError as error:
                if not runner.sweep_id:
                    raise
                raise LaeError(f"{error}. {to_go_on}") from error
    except Interrupted as interrupt:
        with contextlib.suppress(OSError):  # the terminal may be gone
            terminal.errors.print(f"Stopped. {to_go_on}")
        raise SystemExit(interrupt.exit_status) from None
    if request.settings.dry_run:
        return []

    outcomes = [runner.outcomes[run] for run in runner.runs]
    terminal.say(*_next_steps(runner, outcomes))
    if failures := sum(outcome.is_a_failure for outcome in outcomes):
        raise UnfinishedError(f"{failures:,} of {counted(len(outcomes), 'run')} did not finish", outcomes)
    return outcomes


def _next_steps(runner: Runner, outcomes: list[Ended]) -> list[str]:
    store = "" if runner.location == Location.of() else f" --store {shlex.quote(runner.location.masked_uri)}"
    steps = [
        f"Browse: python -m lae.ui{store}",
        f"Report: python -m multirun_analysis report --sweep {runner.sweep_id}{store}",
    ]
    if len(outcomes) == 1 and outcomes[0].status == "finished":
        steps.append(f"Apply:  python -m lae.apply encode {outcomes[0].run_id} INPUT --out codes.csv{store}")
    return steps
