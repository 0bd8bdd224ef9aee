"""Prints the tables of docs/performance.md. Run nothing else on the machine meanwhile.

Usage: python benchmarks/run.py [targets] [sweeps] [floor] [pruning] [python] [latency] [reports] [data] [gpu]

A workload's name, such as headline, gives its rows of `targets`. With no argument, all but `gpu` are printed.
"""

import json
import os
import sys
import time

import numpy as np
from joblib import cpu_count
from PIL import Image
from targets import BASELINE, HEADLINE, SEARCH, TRAIN, WORKLOADS, script, targets
from timing import CHECKOUT, Timing, empty_folder, heading, row, timed

from lae.data.mnist import Mnist

REPORT = "-m multirun_analysis report"
RATES = "1e-4,2e-4,5e-4,1e-3,2e-3,5e-3,1e-2,2e-2"
# What we run, and the same for the baseline where it is spelled otherwise.
SWEEPS = {
    "k=32": None,
    "-m k=8,32,64,128 architecture=untied_bias": "-m k=8,32,64,128 tied=false",
    f"-m k=16 optimizer.lr={RATES}": f"-m k=16 lr={RATES}",
    # These three were chosen after the tuning.
    "-m k=4,24 batch_size=48 epochs=20 seed=0,1,2": None,
    "-m k=96,160 batch_size=256 epochs=25 init=default,orthogonal": None,
    "-m k=6 architecture=mlp architecture.widths=[48] epochs=15 'seed=range(6)'": (
        "-m k=6 hidden=48 epochs=15 'seed=range(6)'"
    ),
}


def sweeps() -> None:
    heading("`python -m lae.train`", "lae (s)", "tuned (s)", "ratio")
    for arguments, spelled in SWEEPS.items():
        ours = timed(f"{TRAIN} {arguments}").seconds
        theirs = script("tuned", spelled or arguments).seconds
        row(f"`{arguments}`", f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.1f}×")


def floor() -> None:
    """What the headline sweep cannot go below."""
    heading("a part of the headline sweep", "seconds")
    row("all but the training, at `epochs=1`", f"{timed(f'{TRAIN} {HEADLINE} epochs=1').seconds:.1f}")
    row("the steps' matrix products alone", f"{product_seconds():.1f}")


def product_seconds() -> float:
    """With every core as fast as one is on the widest of them."""
    import torch

    from lae.engine.products import product

    torch.set_num_threads(1)
    weights = torch.randn(232, 784)
    batch = torch.randn(128, 784).t()
    times = []
    for _ in range(500):
        started = time.perf_counter()
        product(weights, batch)
        times.append(time.perf_counter() - started)
    steps = 2 * 50 * 8000 / 128
    multiplications = steps * sum(2 * k * 128 * 784 + 2 * k * k * (784 + 128) for k in (8, 32, 64, 128))
    return multiplications / (232 * 784 * 128) * float(np.median(times)) / cpu_count()


def pruning() -> None:
    heading("`search.seed`", "pruned", "unpruned", "difference")
    for seed in range(5):
        pruned, unpruned = (best_error(f"{SEARCH} search.seed={seed} search.prune={on}") for on in ("true", "false"))
        row(seed, f"{pruned:.6f}", f"{unpruned:.6f}", f"{pruned / unpruned - 1:+.3%}")


def best_error(arguments: str) -> float:
    with empty_folder() as folder:
        timed(f"{TRAIN} {arguments}", folder)
        [search] = json.loads(next(folder.rglob("search.json")).read_text())
    return search["trials"][search["winner"]]["value"]


def show(name: str, timing: Timing) -> None:
    row(name, f"{timing.seconds:.1f}", f"{timing.own_gb:.2f}" if timing.seconds > 1 else "")


def latency() -> None:
    heading("command", "seconds", "own memory (GB)")
    show("`--help`", timed(f"{TRAIN} --help"))
    show("a refused value, `k=0`", timed(f"{TRAIN} k=0", status=1))
    show("a refusal that needs the data's PCA, `k=700`", timed(f"{TRAIN} k=700", status=1))
    with empty_folder() as folder:
        timed(f"{TRAIN} {HEADLINE}", folder)
        show("the finished headline sweep again", timed(f"{TRAIN} {HEADLINE}", folder))
        show("a dry run of 1,000 runs", timed(f"{TRAIN} {HEADLINE} 'seed=range(125)' dry_run=true", folder))


def reports() -> None:
    heading("command", "seconds", "own memory (GB)")
    tiny = f"-m split.train_rows=800 batch_size=800 schedule=cosine,constant optimizer.lr={RATES},3e-2,5e-2"
    sweeps = {40: f"{HEADLINE} 'seed=range(5)'", 1000: f"{tiny} 'k=range(1,11)' 'seed=range(5)'"}
    for runs, arguments in sweeps.items():
        with empty_folder() as folder:
            timed(f"{TRAIN} {arguments}", folder)
            show(f"the report of {runs:,} runs of 50 epochs", timed(f"{REPORT} --no-publish --out out", folder))
            assert len((folder / "out/runs.csv").read_text().splitlines()) == runs + 1
            show("the same, and writing it back to MLflow", timed(REPORT, folder))


def data() -> None:
    heading("data", "seconds", "own memory (GB)")
    rng, digits = np.random.default_rng(0), Mnist("MNIST").read_subset().values.astype(np.float32) / 255
    for rows in (200_000, 2_000_000):
        with empty_folder() as folder:
            array = np.lib.format.open_memmap(folder / "tall.npy", "w+", np.float32, (rows, 784))
            for start in range(0, rows, len(digits)):
                array[start : start + len(digits)] = digits * rng.uniform(0.8, 1.2, (len(digits), 1))
            array.flush()
            del array
            show(
                f"{rows:,} × 784 float32, 5 epochs",
                timed(f"{TRAIN} dataset=file dataset.path=tall.npy k=32 epochs=5", folder),
            )
    with empty_folder() as folder:
        (folder / "images").mkdir()
        for index in range(2000):
            smooth = Image.fromarray(rng.integers(0, 256, (6, 6, 3), np.uint8)).resize((256, 256))
            smooth.save(folder / f"images/{index}.jpg")
        line = f"{TRAIN} dataset=file dataset.path=images k=36 epochs=10"
        show("2,000 images of 256×256×3, k=36, 10 epochs", timed(line, folder))


def gpu() -> None:
    """The scripts train one run after another, so their time for 256 runs follows from that for 1 and for 5."""
    heading("256 runs", "lae (s)", "rival", "1 run (s)", "5 runs (s)", "256 runs (s)", "ratio")
    for name, spelled in ("k=8", "k=8"), ("architecture=mlp", "hidden=256"):
        ours = timed(f"{TRAIN} -m {name} device=cuda 'seed=range(256)'").seconds
        for style in "plain", "tuned":
            line = f"{BASELINE / 'sweep.py'} -m {spelled} device=cuda style={style}"
            one, five = (timed(f"{line} 'seed=range({runs})'").seconds for runs in (1, 5))
            theirs = one + 255 * (five - one) / 4
            row(
                f"`{name}`", f"{ours:.1f}", style, f"{one:.1f}", f"{five:.1f}", f"{theirs:.0f}", f"{theirs / ours:.1f}×"
            )


SECTIONS = {
    "targets": lambda: targets([]),
    "sweeps": sweeps,
    "floor": floor,
    "pruning": pruning,
    "python": lambda: print(timed(str(CHECKOUT / "benchmarks" / "in_python.py")).output, end=""),
    "latency": latency,
    "reports": reports,
    "data": data,
    "gpu": gpu,
}

if __name__ == "__main__":
    asked = sys.argv[1:] or [section for section in SECTIONS if section != "gpu"]
    workloads = [workload.name for workload in WORKLOADS if workload.name in asked]
    if not set(asked) <= {*SECTIONS, *workloads}:
        sys.exit(__doc__)
    if workloads or {"targets", "sweeps", "gpu"} & set(asked):
        Mnist("MNIST", os.environ.get("LAE_DATA_DIR")).read()  # so that no download is timed
    if workloads:
        targets(workloads)
    for section in asked:
        if section in SECTIONS:
            SECTIONS[section]()
