"""python -m lae.apply encode|reconstruct|score RUN_ID INPUT --out FILE, and export RUN_ID --out DIR"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

lazy import pandas as pd

from lae import anomalies, output
from lae.config import FALSE_ALARM
from lae.data.files import File
from lae.data.missing import filled
from lae.data.questions import OpenQuestions
from lae.data.source import Source, spans
from lae.errors import LaeError, exit_on_error
from lae.interrupts import Interrupts
from lae.text import both_ends
from lae.tracking.location import STORE_HELP, Location
lazy from lae.export import export
lazy from lae.trained import TrainedRun, load_run

INHERITED = ("missing", "transpose", "encoding")  # from the run's settings; the others only decide where in doubt
READING_FLAGS = (*INHERITED, "header", "decimal", "sheet", "array")


def _parser() -> argparse.ArgumentParser:
    description = "Apply a trained run to new rows, or export it as an MLflow model."
    parser = argparse.ArgumentParser("python -m lae.apply", description=description)
    parser.add_argument("action", choices=["encode", "reconstruct", "score", "export"])
    parser.add_argument("run_id")
    parser.add_argument("input", nargs="?", help="a table, an array or a folder of images; `export` takes none")
    parser.add_argument("--out", type=Path, required=True, help=f"{', '.join(output.FORMATS)}; `export`: a folder")
    parser.add_argument("--overwrite", action="store_true", help="replace a file or folder that is no earlier output")
    parser.add_argument("--trust", action="store_true", help="let the store name a function that makes the model")
    parser.add_argument("--pca", action="store_true", help="use PCA at the run's k in the model's place")
    parser.add_argument("--epoch", type=int, help="use the weights of one of the run's save_epochs")
    parser.add_argument("--store", help=STORE_HELP)
    reading = parser.add_argument_group("reading the input", "By default it is read as the training file was.")
    reading.add_argument("--label", metavar="COLUMN", help="copied to the output; `score` counts its mistakes by it")
    reading.add_argument("--exclude", metavar="COLUMN", action="append", default=[])
    reading.add_argument("--header", action=argparse.BooleanOptionalAction)
    reading.add_argument("--decimal", choices=["point", "comma"])
    reading.add_argument("--missing", choices=["refuse", "drop", "median"])
    reading.add_argument("--transpose", action=argparse.BooleanOptionalAction)
    reading.add_argument("--sheet", metavar="NAME")
    reading.add_argument("--array", metavar="NAME")
    reading.add_argument("--encoding", metavar="NAME")
    scoring = parser.add_argument_group("score")
    scoring.add_argument("--false-alarm", type=float, default=FALSE_ALARM, metavar="RATE", help="default: %(default)s")
    scoring.add_argument("--calibrate", metavar="FILE", help="normal rows to set the thresholds on")
    scoring.add_argument("--normal", metavar="LABEL", help="the label of normal rows; default: 0, false or normal")
    return parser


def _read(path: str, label: str | None, run: TrainedRun, arguments: argparse.Namespace) -> Source:
    """Read rows as the training file was read, but for what the flags say."""
    intake = run.intake
    settings = {key: value for key, value in intake.file_settings.items() if key in INHERITED}
    settings |= {key: value for key in READING_FLAGS if (value := getattr(arguments, key)) is not None}
    file = File(path, label, tuple(arguments.exclude), **settings)
    medians = run.preprocessing.get("medians")
    if file.missing == "median" and medians is None:
        raise LaeError("--missing median needs a run that was trained with dataset.missing=median: use --missing drop")
    try:
        source = file.read(intake.trained)
    except OpenQuestions as questions:
        raise questions.for_apply(sys.argv[1:]) from None
    intake.require_like(source)
    if medians is not None and len(medians) == source.values.shape[1]:
        source = filled(source, medians)
    print(*source.notes, sep="\n")
    if run.feature_names and not source.names:
        print(f"Its columns have no names, and are taken in the order {both_ends(run.feature_names)}.")
    return source


def _score(run: TrainedRun, source: Source, arguments: argparse.Namespace) -> pd.DataFrame:
    normal_rows = _read(arguments.calibrate, None, run, arguments).values if arguments.calibrate else None
    thresholds = run.thresholds(arguments.false_alarm, normal_rows)
    table = run.flag(source.values, thresholds)
    print(f"Thresholds at the rate {arguments.false_alarm:g}: error {thresholds.error:.6g}, T² {thresholds.t2:.6g}.")
    print(f"Flagged {table['anomaly'].sum():,} of {len(table):,} rows.")
    blamed, commonest = anomalies.top_columns(run, source.values, table[["error", "t2"]] / thresholds)
    if commonest:
        print(f"The column that adds most to a flagged row's score: {commonest}.")
    if source.labels is not None and (arguments.label or arguments.normal):
        print(*anomalies.against_labels(table, source.labels, arguments.normal), sep="\n")
    return table if arguments.out.suffix.lower() == ".npy" else table.assign(top_columns=blamed)


def _results(run: TrainedRun, source: Source, arguments: argparse.Namespace) -> Iterator[pd.DataFrame]:
    """The action's output in chunks, each indexed by its rows in the source."""
    if arguments.action == "score":
        yield _score(run, source, arguments)
        return
    for span in spans(len(source.values), run.features, 1 << 23):
        codes = run.transform(source.values[span])
        index = range(span.start, span.stop)
        if arguments.action == "encode":
            yield pd.DataFrame(codes, index, [f"code{unit + 1}" for unit in range(codes.shape[1])])
        else:
            yield pd.DataFrame(run.inverse_transform(codes), index, run.feature_names or map(str, range(run.features)))


def _refuse_to_replace(arguments: argparse.Namespace, run: TrainedRun) -> None:
    """Without --overwrite, only an earlier output is replaced. Even with it, nothing that the command rests on is."""
    location = Location.of(arguments.store)
    protected = {
        "input": arguments.input,
        "normal rows": arguments.calibrate,
        "training data": run.config["dataset"].get("path"),
        "store": location.database,
        "store's files": location.artifacts,
        "working folder": Path.cwd(),
        "home folder": Path.home(),
    }
    for what, path in protected.items():
        if path and Path(path).expanduser().resolve().is_relative_to(arguments.out.resolve()):
            raise LaeError(f"--out {arguments.out} would overwrite the {what}")
    if not arguments.overwrite:
        output.require_free(arguments.out)


def _apply(run: TrainedRun, arguments: argparse.Namespace) -> None:
    source = _read(arguments.input, arguments.label, run, arguments)
    if source.empty_rows:
        print(f"Each empty or dropped row ({len(source.empty_rows):,}) gives an empty row, so that none shifts.")
    output.write(arguments.out, _results(run, source, arguments), source)


def _export(run: TrainedRun, arguments: argparse.Namespace) -> None:
    export(run, arguments.out, {"run_id": arguments.run_id, "pca": arguments.pca})


def main() -> None:
    """Run the command line."""
    parser = _parser()
    arguments = parser.parse_intermixed_args()  # parse_args would miss an optional input that follows an option
    exporting = arguments.action == "export"
    if exporting and arguments.input is not None:
        parser.error("export takes no input: give the model's folder with --out")
    if not exporting and arguments.input is None:
        parser.error("the following arguments are required: input")
    with exit_on_error(), Interrupts():
        if not exporting and arguments.out.suffix.lower() not in output.FORMATS:
            raise LaeError(f"--out {arguments.out}: the name must end in one of {', '.join(output.FORMATS)}")
        run = load_run(
            arguments.run_id, arguments.store, trust=arguments.trust, pca=arguments.pca, epoch=arguments.epoch
        )
        _refuse_to_replace(arguments, run)
        if exporting:
            _export(run, arguments)
        else:
            _apply(run, arguments)
        print(f"Wrote {arguments.out}")


if __name__ == "__main__":
    main()
