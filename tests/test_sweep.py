import os
import re
import resource
import shutil
import sqlite3
from pathlib import Path

import numpy as np
import pytest
import yaml
from helpers import assert_whole, background, checkpoints, cli, client, curve, dataset, free_port, runs_of, sweep
from PIL import Image

from lae.errors import LaeError
from multirun_analysis import list_sweeps, load

OWN_CODE = """
from torch import nn
import helper

if __name__ == "__main__":
    from script import demo

class Model(nn.Module):
    def __init__(self, features, k):
        super().__init__()
        if k == 3:
            raise RuntimeError("three is unlucky")
        self.encode = nn.Sequential(nn.Dropout(helper.RATE), nn.Linear(features, k))
        self.decode = nn.Linear(k, features)
"""


def own_architecture(rate=0.1):
    Path("mine/architecture").mkdir(parents=True, exist_ok=True)
    Path("mine/architecture/own.yaml").write_text("_target_: own.Model")
    Path("own.py").write_text(OWN_CODE)
    Path("script.py").write_text("raise SystemExit('a fingerprint must not run this')")
    Path("helper.py").write_text(f"RATE = {rate}")
    return "--config-dir mine architecture=own"


def test_a_sweep_from_the_command_line(folder):
    grid = "k=2,4 schedule=cosine,constant seed=0,1 epochs=2 dtype=float64"
    output = cli(f"lae.train -m {grid}")
    assert_whole(grid)
    [parent], runs = runs_of("sweep"), runs_of()
    assert re.search(r" 4 +constant +2 +slow +0\.0\d+ ± ", output)
    assert f"report --sweep {parent.info.run_id}" in output
    assert not re.search("INFO|WARN|\x1b", output)
    assert parent.info.status == "FINISHED"
    assert "seed" not in parent.data.params
    assert {run.data.tags["mlflow.parentRunId"] for run in runs} == {parent.info.run_id}

    [run] = [run for run in runs if run.info.run_name == "k=4 schedule=cosine seed=1 epochs=2 dtype=float64"]
    assert {"schedule": "cosine", "optimizer.lr": "0.001", "k": "4", "seed": "1"}.items() <= run.data.params.items()
    assert {"lae.format", "lae.data", "lae.version.torch", "lae.version.lae"} <= run.data.tags.keys()
    assert curve(run, "lr")[1] == pytest.approx([1e-3, 1e-3, 5.05e-4])
    files = folder / "mlartifacts" / run.info.run_id / "artifacts"
    assert yaml.safe_load((files / "config.yaml").read_text())["schedule"]["min_lr"] == 1e-5
    assert np.load(files / "history.npz")["encoder/angles_deg"].shape == (3, 4)
    assert np.load(files / "model.npz")["offset"].shape == (784,)
    assert Image.open(files / "reconstructions.png").size == (608, 168)
    assert not checkpoints()

    cli(f"lae.train -m {grid} rerun=true")
    first, again = ({run.info.run_name: run.data.metrics for run in own} for own in (runs, runs_of()[8:]))
    assert first == again


def test_only_what_is_missing_is_trained(store, capsys):
    line = f"{dataset()} epochs=2"
    sweep(f"{line} k=1,2")
    before = store.read_bytes()
    sweep(f"{line} k=1,2 seed=0,1 dry_run=true")
    assert re.findall(r"(done|pack) +\d? *k=(\d) seed=(\d)", capsys.readouterr().out) == [
        ("done", "1", "0"),
        ("done", "2", "0"),
        ("pack", "2", "1"),
        ("pack", "1", "1"),
    ]
    assert store.read_bytes() == before
    assert [outcome.reused for outcome in sweep(f"{line} k=1,2 seed=0,1")] == [True, False, True, False]
    assert len(runs_of()) == len(load().finished) == 4

    [newest] = sweep(f"{line} k=1 rerun=true")
    assert len(runs_of()) == 5
    assert sweep(f"{line} k=1")[0].run_id == newest.run_id
    assert (len(load(all=True).runs), load(all=True).superseded) == (4, 1)
    client().set_terminated(newest.run_id, "KILLED")  # an older run that finished now counts
    assert sweep(f"{line} k=1")[0].reused

    dataset(np.load("data.npy") + 1)
    assert not sweep(f"{line} k=1")[0].reused
    assert load(all=True).factors == ["k", "data"]


def test_a_dry_run_creates_no_store(folder):
    assert "40 to train in 10 packs" in cli(
        "lae.train -m k=8,32,64,128 schedule=cosine,constant 'seed=range(5)' dry_run=true compute.workers=2"
    )
    assert not list(folder.iterdir())


def test_a_failing_run_and_changed_code(store):
    line = f"lae.train -m {own_architecture()} {dataset()} epochs=2 k=2,3"
    assert re.search(r"k=3 seed=0 .* failed: RuntimeError: three is unlucky \(own.py, line 12\)", cli(line, status=1))
    assert sorted(run.info.status for run in runs_of()) == ["FAILED", "FINISHED"]
    assert runs_of("sweep")[0].info.status == "FAILED"
    assert "1 done already" in cli(f"{line} dry_run=true")
    own_architecture(rate=0.25)
    assert "0 done already" in cli(f"{line} dry_run=true")


def test_divergence_is_reported_and_remembered(store, capsys):
    line = f"{dataset()} epochs=9 optimizer=sgd optimizer.lr=0.01,1e9"
    for words in ("diverged: the loss is no longer finite", "diverged earlier"):
        with pytest.raises(LaeError, match="1 of 2 runs did not finish"):
            sweep(line)
        assert words in capsys.readouterr().err
    assert list(load().runs["status"]) == ["finished", "diverged"]
    with pytest.raises(LaeError, match="1 of 3 runs did not finish"):  # an earlier divergence stops nothing
        sweep(f"{line},0.02 fail_fast=true")
    for run in runs_of():
        assert run.data.metrics.pop("diverged/loss_train", 0) < 1e300
        values = np.array(list(run.data.metrics.values()))
        assert (np.abs(values) < 1e300).all() if run.info.status == "FINISHED" else np.isnan(values).all()


def test_a_diverged_run_sorts_last_and_keeps_its_curve(store):
    with pytest.raises(LaeError):
        sweep(f"{dataset()} init=pca epochs=3 batch_size=8 optimizer=sgd optimizer.lr=0.1,1e9")
    for order in ("ASC", "DESC"):
        ranked = client().search_runs(["1"], "tags.`lae.kind` = 'run'", order_by=[f"metrics.`loss/train` {order}"])
        assert [run.info.status for run in ranked] == ["FINISHED", "FAILED"]
    steps, angles = curve(ranked[1], "decoder/angle_max_deg")
    assert steps == [0, 1]
    assert angles[0] < 1e-4


def test_fail_fast(store):
    output = cli(f"lae.train -m {dataset()} epochs=90000 optimizer=sgd optimizer.lr=0.01,1e9 fail_fast=true", status=1)
    assert "fail_fast" in output
    [row] = list_sweeps().to_dict("records")
    assert (row["status"], row["diverged"], row["unfinished"] + row["missing"]) == ("FAILED", 1, 1)
    assert "RUNNING" not in {run.info.status for run in runs_of()}


def test_four_sweeps_start_together_on_a_new_store(race):
    line = f"{dataset()} epochs=3 dtype=float64 k=1,2"
    with (
        background(f"lae.train -m {line} seed=0") as a,
        background(f"lae.train -m {line} seed=1") as b,
        background(f"lae.train -m {line} seed=2") as c,
        background(f"lae.train -m {line} seed=3") as d,
    ):
        outputs = [process.communicate(timeout=240)[0] for process in (a, b, c, d)]
    assert [process.returncode for process in (a, b, c, d)] == [0] * 4, outputs
    assert [run.info.status for run in runs_of("sweep")] == ["FINISHED"] * 4
    assert_whole(f"{line} seed=0,1,2,3")


def test_a_full_disk_loses_nothing(store):
    def cap_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (store.stat().st_size + 60_000,) * 2)

    line = f"{dataset()} epochs=100 dtype=float64 k=1,2"
    assert "Finished work is kept" in cli(f"lae.train -m {line}", status=1, preexec_fn=cap_files)
    assert checkpoints()
    sweep(line)
    assert_whole(line)


@pytest.mark.parametrize(
    ("uri", "words"),
    [
        ("./mlruns", "is a folder"),
        ("sqlite:///data.npy/mlflow.db", "store at .*data.npy/mlflow.db failed"),
        ("sqlite:///data.npy", "not a database"),
        ("sqlite:///other.db", "no such table"),
        ("http://me:secret@127.0.0.1:{port}", r"me:\*\*\*@127.0.0.1:\d+ failed: the server does not answer"),
    ],
)
def test_an_unusable_store_is_named(uri, words):
    sqlite3.connect("other.db").executescript("CREATE TABLE mine (x)").connection.close()
    with pytest.raises(LaeError, match=words):
        sweep(f"{dataset()} epochs=1 tracking.uri={uri.format(port=free_port())}")
    assert sqlite3.connect("other.db").execute("SELECT count(*) FROM sqlite_master").fetchone() == (1,)


def test_a_deleted_experiment(store):
    client().delete_experiment(client().create_experiment("lae"))
    with pytest.raises(LaeError, match="mlflow experiments restore"):
        sweep(f"{dataset()} epochs=1")


def test_a_store_in_an_odd_folder_can_be_moved(folder, monkeypatch):
    line = f"{dataset()} epochs=1"
    (odd := folder / "my runs 100%41 #1?").mkdir()
    monkeypatch.chdir(odd)
    sweep(line)
    assert {path.name for path in folder.iterdir() if not path.name.startswith(".")} == {"data.npy", odd.name}
    monkeypatch.chdir(shutil.move(odd, folder / "moved"))
    assert len(load().history) == 2


def test_telemetry_is_off_outside_tests_too():
    import subprocess
    import sys

    script = "import lae.tracking.store, mlflow.telemetry.utils as t; print(t.is_telemetry_disabled())"
    clean = {"PATH": os.environ["PATH"], "HOME": str(Path.cwd())}
    assert (
        subprocess.run([sys.executable, "-c", script], env=clean, capture_output=True, check=True).stdout == b"True\n"
    )
