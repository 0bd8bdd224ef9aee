"""Prints the tables of docs/performance.md. Run nothing else on the machine meanwhile.

Usage: python benchmarks/run.py [headline] [sweeps] [long] [latency] [reports] [data]
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
from joblib import cpu_count
from PIL import Image
from timing import Timing, empty_folder, heading, row, timed

from lae.data.mnist import Mnist

BASELINE = Path(__file__).parent / "baseline" / "sweep.py"
TRAIN, REPORT = "-m lae.train", "-m multirun_analysis report"
HEADLINE = "-m k=8,32,64,128 schedule=cosine,constant"
RATES = "1e-4,2e-4,5e-4,1e-3,2e-3,5e-3,1e-2,2e-2"
# What we run, and the same for the baseline where it is spelled otherwise.
SWEEPS = {
    f"{HEADLINE} seed=0,1,2,3,4": None,
    "-m k=8 'seed=range(32)'": None,
    "-m k=8,32,64,128 architecture=untied_bias": "-m k=8,32,64,128 tied=false",
    f"-m k=16 optimizer.lr={RATES}": f"-m k=16 lr={RATES}",
    "-m k=16 batch_size=64,128,256": None,
    "k=32": None,
    "-m architecture=mlp seed=0,1,2,3": "-m hidden=256 seed=0,1,2,3",
    # These three were chosen after the tuning.
    "-m k=2,3,5 epochs=5 seed=0,1": None,
    "-m k=200,300 batch_size=512 epochs=30 init=default,orthogonal": None,
    "-m k=12,48 batch_size=16 epochs=10 seed=0,1,2": None,
}
LONG = {
    "experiment=paper3 epochs=50 init=orthogonal": f"{HEADLINE} rows=70000 center=false init=orthogonal",
    "-m k=8,32,64,128 split=full70k optimizer=lbfgs": "-m k=32,128 rows=70000 epochs=200 init=orthogonal",
}


def tuned(arguments: str) -> Timing:
    return timed(f"{BASELINE} {arguments} style=tuned" + " hydra/launcher=joblib" * arguments.startswith("-m"))


def compare(workloads: dict[str, str | None] | dict[str, str]) -> None:
    heading("`python -m lae.train`", "lae (s)", "tuned (s)", "ratio", "memory (GB)")
    for arguments, theirs in workloads.items():
        ours, baseline = timed(f"{TRAIN} {arguments}"), tuned(theirs or arguments)
        ratio = baseline.seconds / ours.seconds
        row(
            f"`{arguments}`",
            f"{ours.seconds:.1f}",
            f"{baseline.seconds:.1f}",
            f"{ratio:.1f}×",
            f"{ours.resident_gb:.1f}",
        )


def product_floor() -> float:
    """Seconds for the headline sweep's matrix products alone, with every core as fast as one is on large matrices."""
    import torch

    from lae.engine.products import product

    torch.set_num_threads(1)
    a, b, times = torch.randn(232, 784), torch.randn(128, 784).t(), []
    for _ in range(500):
        started = time.perf_counter()
        product(a, b)
        times.append(time.perf_counter() - started)
    steps = 2 * 50 * 8000 / 128
    multiplications = steps * sum(2 * k * 128 * 784 + 2 * k * k * (784 + 128) for k in (8, 32, 64, 128))
    return multiplications / (232 * 784 * 128) * float(np.median(times)) / cpu_count()


def headline() -> None:
    heading("the headline sweep", "seconds", "ratio to lae", "memory (GB)")
    ours = sorted((timed(f"{TRAIN} {HEADLINE}") for _ in range(3)), key=lambda timing: timing.seconds)[1]
    for name, timing in {"lae": ours, "tuned": tuned(HEADLINE), "plain": timed(f"{BASELINE} {HEADLINE}")}.items():
        row(name, f"{timing.seconds:.1f}", f"{timing.seconds / ours.seconds:.1f}×", f"{timing.resident_gb:.1f}")
    floor = product_floor()
    row("the matrix products alone", f"{floor:.1f}", f"{floor / ours.seconds:.2f}×", "")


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
    sweeps = {40: f"{HEADLINE} 'seed=range(5)'", 2000: f"{tiny} 'k=range(1,11)' 'seed=range(10)'"}
    for runs, arguments in sweeps.items():
        with empty_folder() as folder:
            timed(f"{TRAIN} {arguments}", folder)
            show(f"the report of {runs:,} runs of 50 epochs", timed(f"{REPORT} --no-publish --out out", folder))
            assert len((folder / "out/runs.csv").read_text().splitlines()) == runs + 1
            show("the same, and writing it back to MLflow", timed(REPORT, folder))
    for runs in (200, 2000):
        show(f"a sweep of {runs:,} tiny runs", timed(f"{TRAIN} -m dataset=line epochs=2 'seed=range({runs})'"))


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


SECTIONS = {
    "headline": headline,
    "sweeps": lambda: compare(SWEEPS),
    "long": lambda: compare(LONG),
    "latency": latency,
    "reports": reports,
    "data": data,
}

if __name__ == "__main__":
    if not set(sys.argv[1:]) <= SECTIONS.keys():
        sys.exit(__doc__)
    if not set(sys.argv[1:] or SECTIONS).isdisjoint({"headline", "sweeps", "long"}):
        Mnist("MNIST", os.environ.get("LAE_DATA_DIR")).read()  # so that no download is timed
    for section in sys.argv[1:] or SECTIONS:
        SECTIONS[section]()
