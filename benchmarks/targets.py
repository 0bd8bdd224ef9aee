"""The workloads that lae is held to, each timed in turn with its rivals: a script of `baseline/`, or lae 0.1.0."""

import contextlib
import io
import statistics
import subprocess
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from timing import CHECKOUT, Timing, empty_folder, heading, row, timed

from lae.data.mnist import Mnist

FIRST_RELEASE = "b52d36c"
REPEATS = 3
BASELINE = CHECKOUT / "benchmarks" / "baseline"
TRAIN = "-m lae.train"
HEADLINE = "-m k=8,32,64,128 schedule=cosine,constant"
SEARCH = (
    "-m search=tpe search.trials=100 search.final_seeds=0 k=32 'optimizer.lr=tag(log,interval(1e-4,1e-1))' "
    "'optimizer.weight_decay=tag(log,interval(1e-8,1e-3))'"
)


class Workload(NamedTuple):
    name: str
    arguments: str  # of lae.train. INPUTS stands for the folder of input files.
    targets: dict[str, float]  # by rival, how many times as fast lae is to be
    script: str = ""  # the arguments of the rival's script, where they are spelled otherwise


WORKLOADS = [
    Workload("headline", HEADLINE, {"tuned": 4, "plain": 11}),
    Workload("seeds", "-m k=8 'seed=range(32)'", {"tuned": 5}),
    Workload("mlp", "-m architecture=mlp seed=0,1,2,3", {"tuned": 2}, script="-m hidden=256 seed=0,1,2,3"),
    Workload("search", SEARCH, {"optuna": 2.5}, script="100"),
    Workload(
        "small_mlp",
        "-m dataset=file dataset.path=INPUTS/table.npy k=4 architecture=mlp architecture.widths=[32] optimizer=adam "
        "batch_size=32 'seed=range(20)'",
        {"0.1.0": 2},
    ),
    Workload("objectives", "-m k=8 objective=l2,nonuniform_l2,nested,rotation seed=0,1", {"0.1.0": 1.5}),
    Workload("tiny", "-m dataset=line optimizer=adam epochs=2 'seed=range(1000)'", {"0.1.0": 2}),
    Workload("long", "-m dataset=line optimizer=adam batch_size=null epochs=5000 'seed=range(8)'", {"0.1.0": 4}),
    Workload(
        "csv", "dataset=file dataset.path=INPUTS/wide.csv k=2 preprocess=standardize optimizer=lbfgs", {"0.1.0": 1.8}
    ),
]


def script(rival: str, arguments: str) -> Timing:
    """Time one of the scripts in `baseline/`."""
    if rival == "optuna":
        return timed(f"{BASELINE / 'search.py'} {arguments}")
    if rival == "tuned":
        arguments += " style=tuned hydra/launcher=joblib" if arguments.startswith("-m") else " style=tuned"
    return timed(f"{BASELINE / 'sweep.py'} {arguments}")


@contextlib.contextmanager
def prepared() -> Iterator[Path]:
    """A folder with the input files, and with the first release's code in `release/`."""
    rng = np.random.default_rng(0)
    with empty_folder() as folder:
        np.save(folder / "table.npy", np.tanh(rng.normal(size=(5000, 4)) @ rng.normal(size=(4, 50))))
        digits = Mnist("MNIST").read_subset().values
        header = ",".join(f"pixel{index}" for index in range(784))
        np.savetxt(folder / "wide.csv", rng.choice(digits, 42_000), "%d", ",", header=header, comments="")

        archive = subprocess.check_output(["git", "archive", FIRST_RELEASE], cwd=CHECKOUT)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder / "release", filter="data")
        timed(f"{TRAIN} dataset=line epochs=1", code=folder / "release")  # so that compiling it is not timed
        yield folder


def targets(names: list[str]) -> None:
    """Print the table, for the workloads that are named or else for all."""
    heading("workload", "rival", "lae (s)", "rival (s)", "ratio", "target", "memory (GB)", "store (MB)")
    with prepared() as inputs:
        for workload in WORKLOADS:
            if workload.name in names or not names:
                _compare(workload, inputs)


def _compare(workload: Workload, inputs: Path) -> None:
    command = f"{TRAIN} {workload.arguments}".replace("INPUTS", str(inputs))
    timings: dict[str, list[Timing]] = {name: [] for name in ("lae", *workload.targets)}
    for _ in range(REPEATS):
        for name, so_far in timings.items():
            if name == "lae":
                so_far.append(timed(command))
            elif name == "0.1.0":
                so_far.append(timed(command, code=inputs / "release"))
            else:
                so_far.append(script(name, workload.script or workload.arguments))

    ours = _median(timings["lae"])
    for rival, target in workload.targets.items():
        theirs = _median(timings[rival])
        row(
            f"`{workload.name}`",
            rival,
            f"{ours.seconds:.1f}",
            f"{theirs.seconds:.1f}",
            f"{theirs.seconds / ours.seconds:.2f}×",
            f"{target}×",
            f"{ours.resident_gb:.2f} / {theirs.resident_gb:.2f}",
            f"{ours.written_mb:.1f} / {theirs.written_mb:.1f}",
        )


def _median(timings: list[Timing]) -> Timing:
    middle = statistics.median_low(timing.seconds for timing in timings)
    return next(timing for timing in timings if timing.seconds == middle)
