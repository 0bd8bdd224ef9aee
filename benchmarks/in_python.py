"""Prints the times of lae's Python interface, after the imports. `run.py` starts it in an empty folder."""

import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits, load_iris
from sklearn.decomposition import PCA
from timing import heading, row, timed

import lae
from lae.data.mnist import Mnist


def seconds(call: Callable[[], object]) -> float:
    started = time.perf_counter()
    call()
    return time.perf_counter() - started


def median(call: Callable[[], object]) -> str:
    call()  # for the imports
    return f"{statistics.median(seconds(call) for _ in range(3)):.3f}"


def fits() -> None:
    heading("rows", "k", "`lae.Autoencoder.fit` (s)", "scikit-learn's `PCA.fit` (s)")
    for rows, k in (load_iris().data, 2), (load_digits().data, 10), (Mnist("MNIST").read_subset().values / 255, 32):
        ours = median(partial(lae.Autoencoder(k).fit, rows))
        row(f"{len(rows):,} × {rows.shape[1]}", k, ours, median(partial(PCA(k).fit, rows)))


def sweeps() -> None:
    heading("9 new runs on 1,797 × 64", "seconds")
    rows = load_digits().data
    np.save("digits.npy", rows)
    line = f"-m lae.train -m dataset=file dataset.path={Path('digits.npy').resolve()} k=2,4,8 seed=0,1,2"
    row("the command line", f"{timed(line).seconds:.1f}")
    for name, seeds in ("a first `lae.sweep`", range(3)), ("a second, in that process", range(3, 6)):
        row(name, f"{seconds(partial(lae.sweep, rows, k=[2, 4, 8], seed=seeds, progress=False)):.1f}")


if __name__ == "__main__":
    sweeps()
    fits()
