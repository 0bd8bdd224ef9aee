"""One launch from the command line: a runner, a terminal that follows it, and signals that stop it."""

import contextlib
import shlex

from lae.data.questions import OpenQuestions
from lae.errors import LaeError
from lae.grid import Request
from lae.interrupts import Interrupted, Interrupts
from lae.runner.events import Ended
from lae.runner.runner import Runner
from lae.terminal import Terminal
from lae.text import counted
from lae.tracking.location import Location


def launch(request: Request, shared_launch: str | None = None, inline: bool = False) -> list[Ended]:
    """The outcome of each distinct run. It raises `LaeError` unless all finished, and exits on a signal.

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
                runs = runner.submit(request.specs)
            except OpenQuestions as questions:
                raise questions.for_train(request.command) from None
            try:
                terminal.follow(runner, interrupts)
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

    outcomes = [runner.outcomes[run] for run in runs]
    terminal.summarise(runs, runner.outcomes)
    terminal.say(*_next_steps(runner, outcomes))
    if unfinished := sum(outcome.status != "finished" for outcome in outcomes):
        raise LaeError(f"{unfinished:,} of {counted(len(runs), 'run')} did not finish")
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
