"""Other systems, containers, and Hydra's own features."""

import json
import os
import subprocess
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from helpers import assert_whole, cli, command, dataset, free_port, planned, request, runs_of, sweep, table

from lae.errors import LaeError
from lae.passwords import without_passwords

LIKE_WINDOWS = """
import os, psutil, signal, socket
del os.fork, signal.SIGHUP, socket.AF_UNIX
"""
USES_ENVIRONMENT = """
import os
from torch import nn

class Model(nn.Module):
    def __init__(self, features, k):
        super().__init__()
        assert os.environ["LAST_UNIT"] == str(k - 1)
        self.encode, self.decode = nn.Linear(features, k), nn.Linear(k, features)
"""
CALLBACK = """
from hydra.experimental.callback import Callback

class Diary(Callback):
    def on_job_start(self, config, **_):
        print("starts", config.k)

    def on_job_end(self, config, job_return, **_):
        print("ends", config.k, job_return.return_value)
"""


def test_a_system_with_no_fork_server(folder):
    Path("site").mkdir()
    Path("site/sitecustomize.py").write_text(LIKE_WINDOWS)
    line = f"{dataset()} k=1,2 epochs=2 dtype=float64"
    search_path = os.pathsep.join([str(folder / "site"), os.environ.get("PYTHONPATH", "")])
    cli(f"lae.train -m {line}", env=os.environ | {"PYTHONPATH": search_path})
    assert_whole(line)


def test_a_temporary_folder_too_long_for_a_socket(store, folder):
    (long := folder / ("x" * 120)).mkdir()
    cli(f"lae.train {dataset()} epochs=1", env=os.environ | {"TMPDIR": str(long)})
    assert runs_of()[0].info.status == "FINISHED"


def test_memory_does_not_grow_with_the_split_seeds(store):
    data = dataset(np.random.default_rng(0).normal(size=(700, 500)))
    tracemalloc.start()
    runs = planned(f"{data} split.seed=range(300)")
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len({run.planned.identity for run in runs}) == 300
    assert held < 150e6  # each prepared dataset takes 6 MB


def test_datasets_that_wait_their_turn_give_the_same_runs(store, monkeypatch):
    line = f"{dataset(table() * 100)} split.seed=0,1,2 epochs=2 dtype=float64"
    with monkeypatch.context() as patch:
        patch.setattr("lae.runner.plan.KEPT_BYTES", 0)
        sweep(line)
        with pytest.raises(LaeError, match="so k is 1 to 8"):
            planned(f"{line} k=9")
    assert_whole(line)
    assert {run.data.params["preprocess.divisor"] for run in runs_of()} == {"128"}


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        ("0::/job/step", {"job/memory.max": 900, "job/memory.current": 800, "job/step/memory.max": "max"}),
        ("4:memory:/docker/1", {"memory/memory.limit_in_bytes": 900, "memory/memory.usage_in_bytes": 800}),
    ],
)
def test_a_containers_limit_counts(store, folder, monkeypatch, membership, files):
    for name, megabytes in files.items():
        path = folder / "cgroup" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("max\n" if megabytes == "max" else f"{megabytes}000000\n")
        path.with_name("memory.stat").write_text("anon 5\ninactive_file 100000000\ntotal_inactive_file 100000000\n")
    Path("membership").write_text(f"1:cpu:/\n{membership}\n")
    monkeypatch.setattr("lae.memory.CGROUPS", folder / "cgroup")
    monkeypatch.setattr("lae.memory.MEMBERSHIP", folder / "membership")
    with pytest.raises(LaeError, match=r"needs 0\.3 GB of memory, and 0\.2 GB is free"):
        sweep(f"{dataset()} epochs=1")


def test_hydras_interpolations_under_multirun(folder, monkeypatch):
    dataset()
    monkeypatch.setenv("N", "7")
    line = "dataset=file 'dataset.path=${hydra:runtime.cwd}/data.npy' k=1,2 'seed=${oc.env:N}' 'epochs=${oc.env:N}'"
    specs = request(f"{line} 'shuffle_seed=${{hydra:job.num}}'").specs
    assert {spec.dataset.path for spec in specs} == {f"{folder}/data.npy"}
    assert [(spec.seed, spec.init_seed, spec.epochs, spec.shuffle_seed) for spec in specs] == [
        (7, 7, 7, 0),
        (7, 7, 7, 1),
    ]
    monkeypatch.setenv("N", "7.5")
    with pytest.raises(LaeError, match=r"seed=7\.5: should be a valid integer"):
        request(line)


@pytest.mark.parametrize(
    ("grid", "value"), [("k=3", "2"), ("-m k=3 seed=0,1", "2"), ("-m k=1,2", "'${hydra:job.num}'")]
)
def test_env_set_reaches_the_users_code(store, grid, value):
    Path("sized.py").write_text(USES_ENVIRONMENT)
    model = "~architecture +architecture={_target_:sized.Model}"
    cli(f"lae.train {grid} {dataset()} epochs=1 {model} +hydra.job.env_set.LAST_UNIT={value}")
    assert {run.info.status for run in runs_of()} == {"FINISHED"}


def test_job_callbacks_are_called_for_each_run(store):
    Path("diary.py").write_text(CALLBACK)
    output = cli(f"lae.train -m {dataset()} k=1,2 epochs=1 +hydra.callbacks.diary._target_=diary.Diary")
    first, second = (run.data.metrics["loss/test"] for run in runs_of())
    calls = [line for line in output.splitlines() if line.startswith(("starts", "ends"))]
    assert calls == ["starts 1", f"ends 1 {first}", "starts 2", f"ends 2 {second}"]
    assert len(runs_of("sweep")) == 1


def test_a_preset_with_cases_under_hydras_own_sweeper():
    assert "leave out hydra/sweeper" in cli("lae.train experiment=sensitivity hydra/sweeper=basic", status=1)


@pytest.mark.parametrize(
    "uri",
    [
        "http://me:hunter2@127.0.0.1:{port}",
        "http://me:hunter2/hunter2@127.0.0.1:{port}",
        "postgresql+psycopg://me:hunter2/hunter2@127.0.0.1:{port}/runs",
        "postgresql+psycopg://me:hunter2@hunter2@127.0.0.1:{port}/runs",
        "postgresql+psycopg://127.0.0.1:{port}/runs?user=me&password=hunter2&sslmode=disable",
        "postgresql+psycopg://127.0.0.1:{port}/runs?user=me&password=x@hunter2",
        "postgresql+psycopg://me:my hunter2@127.0.0.1:{port}/runs?application_name=a@b",
    ],
)
def test_no_password_is_in_an_error(uri):
    with pytest.raises(LaeError, match=r"\*\*\*") as refusal:
        sweep(f"{dataset()} epochs=1 \"tracking.uri='{uri.format(port=free_port())}'\"")
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("how", ["k=0", "-m k=0,1 hydra/sweeper=basic", "-m k=1,2 hydra/launcher=joblib k=99"])
def test_no_password_is_printed_or_saved_by_hydra(folder, how):
    output = cli(f"lae.train {how} dataset=line tracking.uri=postgresql://127.0.0.1:1/runs?password=hunter2", status=1)
    assert "Error: k=" in output
    assert "hunter2" not in output + json.dumps([path.read_text() for path in folder.rglob("*.yaml")])


def test_every_way_to_give_an_address_is_masked_for_hydra(monkeypatch):
    from lae.passwords import UNMASKED, mask_override, unmasked

    monkeypatch.setenv(UNMASKED, "{}")
    address = "ftp://me:my hunter2@127.0.0.1/x"
    for override in ("tracking.artifacts=%s", "++tracking.uri='%s'", 'tracking={uri:"%s",name:a}'):
        assert "hunter2" not in mask_override(override % address)
    assert unmasked("ftp://me:***@127.0.0.1/x") == address


def test_an_address_without_a_password_is_left_as_it_is():
    text = "sqlite:///a@b/mlflow.db and http://localhost:5000/x?user=me or postgresql://me@host:5432/runs"
    assert without_passwords(text) == text


def test_a_reader_that_leaves_early_gets_no_complaint(store):
    sweep(f"{dataset()} epochs=1")
    line = command("multirun_analysis report --no-publish")
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as report:
        report.stdout.close()
        assert report.stderr.read() == ""
