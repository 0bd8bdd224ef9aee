"""A request carried out on a runner, with a terminal that follows it. The command line and `lae.sweep` share this."""

from typing import Any

from lae.grid import Request
from lae.interrupts import Interrupts
from lae.runner.runner import Runner
from lae.terminal import Terminal
from lae.tracking.search_record import SearchRecord
lazy from lae.search.rounds import Rounds


def carry_out(
    request: Request, runner: Runner, terminal: Terminal, interrupts: Interrupts, rows: Any = None
) -> list[SearchRecord]:
    """Train a grid or make a search, and print the table of results. Returns what any searches decided."""
    is_dry = request.settings.dry_run
    if not request.settings.search:
        runs = runner.submit(request.specs, rows)
        terminal.follow(runner.events(), interrupts, is_dry)
        if not is_dry:
            terminal.summarise(runs, runner.outcomes)
        return []

    rounds = Rounds(runner, request, rows)
    terminal.follow(rounds.events(), interrupts, is_dry)
    if rounds.finals:
        terminal.summarise(rounds.finals, runner.outcomes)
    if not is_dry:
        terminal.say(*rounds.conclusion())
    return [study.record for study in rounds.studies]
