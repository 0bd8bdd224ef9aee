"""python -m multirun_analysis report|list"""

import argparse
import gc
import os
import sys
from pathlib import Path

from lae.diagnosis.verdicts import LIMIT
from lae.errors import exit_on_error
from lae.tracking.location import STORE_HELP
from lae.tracking.manners import quiet_and_quick
from lae.tracking.people import mine
from multirun_analysis.load import list_sweeps, load
from multirun_analysis.results import Results
lazy from multirun_analysis.report import Report


def _parser() -> argparse.ArgumentParser:
    """Declare the two commands and their options."""
    parser = argparse.ArgumentParser("python -m multirun_analysis", description="Results across seeds.")
    commands = parser.add_subparsers(dest="command", required=True)
    report = commands.add_parser("report", help="write the seed-variance report, by default of your latest sweep")
    which = report.add_mutually_exclusive_group()
    which.add_argument("--sweep", action="append", default=[], metavar="ID_OR_NAME", help="may be repeated")
    which.add_argument("--all", action="store_true", help="every sweep in the store")
    report.add_argument(
        "--limit",
        type=float,
        default=LIMIT,
        metavar="DEGREES",
        help=f"a smaller angle counts as learnt; default: {LIMIT:g}",
    )
    report.add_argument("--out", type=Path, metavar="DIR", help="default: a folder for the sweep under reports/")
    report.add_argument(
        "--publish",
        action=argparse.BooleanOptionalAction,
        help="write it back to MLflow; default: if the sweep is yours",
    )
    listing = commands.add_parser("list", help="the sweeps, with their runs counted by status")
    for command in (report, listing):
        command.add_argument("--store", help=STORE_HELP)
    return parser


def _report(arguments: argparse.Namespace) -> None:
    """Write the report, print its findings, and attach it to its sweep where that is wanted."""
    results = load(*arguments.sweep, all=arguments.all, store=arguments.store)
    processes = len(os.sched_getaffinity(0)) if sys.platform == "linux" else 1
    report = Report(results, arguments.limit, processes)
    print(*report.findings, sep="\n")
    page = report.write(arguments.out or _default_folder(results, arguments.all))
    print(f"\nReport: {page}", flush=True)
    if len(results.sweeps) > 1 or arguments.publish is False:
        return
    assert results.store
    if arguments.publish or results.store.location.database or mine(results.sweeps):
        report.publish()
        print("It is also in MLflow, on the sweep's page.")
    else:
        print("The sweep is another person's, so nothing was written to it. --publish would attach the report.")


def _default_folder(results: Results, whole_store: bool) -> Path:
    """Name a folder under reports/ after the sweeps' ids."""
    name = "all" if whole_store else "+".join(sweep.id[:8] for sweep in results.sweeps[:8])
    return Path("reports", name)


def main() -> None:
    """Run the command that the command line names."""
    arguments = _parser().parse_args()
    gc.freeze()  # the modules
    gc.set_threshold(100_000)  # reading runs and drawing make millions of small objects
    with exit_on_error(), quiet_and_quick():  # once, and not for each file that is read
        if arguments.command == "list":
            print(list_sweeps(arguments.store).to_string(index=False))
        else:
            _report(arguments)
    gc.freeze()  # which spares Python a last search through them all


if __name__ == "__main__":
    main()
