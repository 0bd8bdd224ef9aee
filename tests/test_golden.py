"""Stored runs are reused for as long as RESULTS_VERSION stays. These numbers say when it must rise."""

import json
import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, final, planned, request, stored, table, train

from lae.config import GROUPS, built_in_options
from lae.runner.identity import RESULTS_VERSION

GOLDEN = ROOT / "tests" / "golden" / f"version{RESULTS_VERSION}.json"
SMALL = "dataset=file dataset.path=rows.csv k=3 epochs=3 batch_size=50 dtype=float64"
GRIDS = [
    f"{SMALL} architecture=tied,tied_bias,untied,untied_bias,mlp optimizer=adam,sgd",
    f"{SMALL} architecture=tied,untied_bias objective=l2,nonuniform_l2,nested,rotation",
    f"{SMALL} architecture=mlp architecture.widths=[5,4] architecture.activation=tanh,gelu,silu,elu,sigmoid",
    f"{SMALL} architecture=untied init=orthogonal,normal,pca seed=1",
    f"{SMALL} schedule=constant,warmup_cosine optimizer=adamw",
    f"{SMALL} schedule=step schedule.step_size=1 optimizer=sgd optimizer.lr=1e-6",
    f"{SMALL} preprocess=none,standardize batch_size=null",
    f"{SMALL} preprocess.rescale=false downstream=true preprocess=standardize",
    f"{SMALL} split.train_rows=6",
    f"{SMALL} dtype=float32",
    f"{SMALL} split=all,ordered",
    f"{SMALL} schedule=plateau schedule.gain=0.5 schedule.patience=1 split.validation_fraction=0.2 epochs=30",
    f"{SMALL} objective=vae architecture=untied_bias,mlp",
    "dataset=spectrum epochs=2 dtype=float64",
    "dataset=line,curve optimizer=lbfgs optimizer.iterations=2 epochs=1",
    f"{SMALL} batch_size=null optimizer=lbfgs optimizer.iterations=2 architecture=untied split.train_rows=6,100 "
    "init=normal init.std=1",
    "k=4 epochs=1 dtype=float64",
]
ON_ALL_THE_IMAGES = {"dataset=fashion_mnist", "dataset=kmnist", "split=full70k"}  # test_data.py pins those


def measure():
    """By grid, each run's identity and numbers."""
    rows = pd.DataFrame(np.round(table(200) * 40, 2)).add_prefix("x")
    rows.assign(label=np.where(rows["x0"] > 20, "high", "low")).to_csv("rows.csv", index=False)
    measured = {}
    for line in GRIDS:
        measured[line] = []
        for run, result in zip(planned(line), train(line), strict=True):
            numbers = {name: value for name, value in final(result).items() if np.ndim(value) == 0}
            if len(run.data.test):
                numbers["held-out scores"] = stored(result)["model/held_out_scores"].mean()
            rounded = {name: float(f"{value:.10g}") for name, value in numbers.items()}
            measured[line].append({"identity": run.planned.identity, "numbers": rounded})
    return measured


def test_results_and_identities_are_those_of_this_results_version(pytestconfig):
    measured = measure()
    if pytestconfig.getoption("--write-golden"):  # it adds new grids, and changes none that is there
        recorded = json.loads(GOLDEN.read_text()) if GOLDEN.exists() else {}
        GOLDEN.write_text(json.dumps(measured | recorded, indent=1) + "\n")
    advice = "results have changed: raise RESULTS_VERSION, then run pytest --write-golden tests/test_golden.py"
    for line, runs in json.loads(GOLDEN.read_text()).items():
        tolerance = 1e-4 if "float32" in line else 1e-7
        for then, now in zip(runs, measured[line], strict=True):
            assert now["identity"] == then["identity"], f"{line}: stored runs would no longer be reused"
            numbers = {name: now["numbers"][name] for name in then["numbers"]}
            assert numbers == pytest.approx(then["numbers"], rel=tolerance, abs=1e-9), f"{line}: {advice}"


def test_options_without_golden_numbers_are_named():
    """Only a warning, because no stored run rests on a new option yet."""
    covered = {spec.chosen(group) for line in GRIDS for spec in request(line).specs for group in GROUPS}
    options = {f"{group}={name}" for group in GROUPS for name in built_in_options(group)}
    assert covered | ON_ALL_THE_IMAGES <= options  # a released option stays
    if lacking := options - covered - ON_ALL_THE_IMAGES:
        warnings.warn(f"add {lacking} to GRIDS, and run pytest --write-golden before a release", stacklevel=1)
