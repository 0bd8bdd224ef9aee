"""A run is recorded only for the data and the code that it really used, and reused only for those."""

import os
import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, assert_whole, background, cli, dataset, planned, runs_of, sweep, table, wait_for

from lae.errors import LaeError
from multirun_analysis import load

MODEL = """
from torch import nn
from . import sizes

class Model(nn.Module):
    def __init__(self, features, k):
        super().__init__()
        self.encode, self.decode = nn.Linear(features, k), nn.Linear(k, features)
        self.encode.weight.data *= sizes.START
"""
OWN = "~architecture +architecture={_target_:mine.model.Model}"


def write_package(start=1.0):
    Path("mine").mkdir(exist_ok=True)
    Path("mine/model.py").write_text(MODEL)
    Path("mine/sizes.py").write_text(f"from lae.data.splits import Split\nclass Cut(Split): ...\nSTART = {start}\n")
    os.utime("mine/sizes.py", (1e9, 1e9))  # as two edits within one second, which Python's cache takes for one


def read_until(process, words):
    assert any(words in line for line in process.stdout)


def test_files_saved_over_during_a_sweep_do_not_reach_it(store):
    write_package()
    line = f"{dataset()} k=1,2 epochs=2 dtype=float64 split._target_=mine.sizes.Cut"
    with background(f"lae.train -m {line} {OWN}") as process:
        read_until(process, "to train")
        dataset(table(seed=1))
        write_package(start="not Python")
        assert process.wait(120) == 0
    dataset()
    write_package()
    cli(f"lae.train -m {line} {OWN} tracking.experiment=undisturbed")
    results = {(run.data.tags["lae.identity"], *sorted(run.data.metrics.items())) for run in runs_of()}
    assert (len(runs_of()), len(results)) == (4, 2)

    write_package(start=9.0)
    cli(f"lae.train -m {line} {OWN} k=1")
    assert len({run.data.metrics["loss/test"] for run in runs_of()}) == 3


def test_a_mapped_file_that_is_saved_over_stops_the_sweep(store, monkeypatch):
    from lae.terminal import Terminal

    def say(_, *lines):
        if any("to train" in line for line in lines):
            np.lib.format.open_memmap("data.npy", "r+")[:] = table(seed=1)

    line = f"{dataset()} epochs=2 dtype=float64"
    with monkeypatch.context() as patch:
        patch.setattr("lae.data.arrays.IN_MEMORY_BYTES", 0)
        patch.setattr(Terminal, "say", say)
        with pytest.raises(LaeError, match=r"data\.npy changed while it was in use"):
            sweep(line)
    dataset()
    assert not sweep(line)[0].reused
    assert_whole(line)


def test_comments_and_layout_are_no_part_of_the_identity(store, folder):
    write_package()
    line = f"lae.train {dataset()} epochs=1 {OWN}"
    cli(line)
    Path("mine/model.py").write_text(
        '"""About it."""\n' + MODEL.replace("(features, k)", "(\n  features,  # d\n  k,\n)")
    )
    for part in ("lae", "conf"):
        shutil.copytree(ROOT / part, folder / "pulled" / part)
    with (folder / "pulled/lae/engine/loop.py").open("a") as source:
        source.write("\n# A new comment.\nUNUSED = 1\n")
    assert "1 done already" in cli(f"{line} dry_run=true", env=os.environ | {"PYTHONPATH": str(folder / "pulled")})


def test_imports_through_a_star_or_an_added_path_count(folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    files = {
        "starred/__init__.py": "__all__ = ['inner']",
        "starred/inner.py": "A = 1",
        "aside/far.py": "B = 1",
        "reaching.py": f"import sys\nsys.path += ['{folder}/aside']\nimport far\nfrom starred import *\ndef loss(): 0",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text(text)
    identities = set()
    for edited in ("notes.py", "starred/inner.py", "aside/far.py"):
        Path(edited).write_text("C = 2")
        identities.add(planned("dataset=line objective._target_=reaching.loss")[0].planned.identity)
    assert len(identities) == 3


def test_lazy_imports_count_and_annotations_are_never_evaluated(store, folder, monkeypatch):
    monkeypatch.syspath_prepend(folder)
    Path("modern.py").write_text(
        "lazy from put_off import POWER\n"
        "def loss() -> Unknown:\n"
        "    def of_batch(model: Unknown, x: Unknown):\n"
        "        return (model(x) - x).abs().pow(POWER).mean()\n"
        "    return of_batch\n"
    )
    errors = set()
    for power in (1, 2):
        Path("put_off.py").write_text(f"POWER = {power}")
        [outcome] = sweep(f"{dataset()} epochs=1 objective._target_=modern.loss")
        errors.add(outcome.metrics["objective/loss"])
    assert len(errors) == 2


def test_which_gpu_it_is_changes_neither_identity_nor_params():
    runs = [planned(f"dataset=line device={device}")[0].planned for device in ("cuda", "cuda:0", "cuda:3", "cpu")]
    assert runs[0] == runs[1] == runs[2]
    assert runs[0].identity != runs[3].identity


def test_two_built_in_targets_are_two_configurations(store):
    sweep(f"{dataset()} epochs=1 optimizer._target_=lae.config.options.Adam,lae.config.options.AdamW seed=0,1")
    results = load()
    assert results.factors == ["optimizer._target_"]
    assert results.runs.groupby("configuration").size().tolist() == [2, 2]


def test_settings_that_read_alike_are_still_not_pooled(store):
    sweep(f"{dataset()} epochs=1 ~objective +objective={{_target_:awkward.weighted,by:1}} \"objective.by=1,'1'\"")
    assert load().runs.groupby("configuration").size().tolist() == [1, 1]


def test_an_interrupted_rerun_goes_on_with_the_same_command(store):
    line = f"{dataset()} epochs=1,60 batch_size=1 dtype=float64"
    old = {outcome.run_id for outcome in sweep(line)}
    with background(f"lae.train -m {line} rerun=true compute.workers=2 compute.checkpoint_seconds=0.05") as process:
        wait_for(lambda: sorted(run.info.status for run in runs_of()[2:]) == ["FINISHED", "RUNNING"])
        process.send_signal(signal.SIGINT)
        assert "the same command goes on" in process.communicate(timeout=60)[0]
    outcomes = sweep(f"{line} rerun=true")
    assert [outcome.reused for outcome in outcomes] == [True, False]
    assert [run.info.status for run in runs_of()] == ["FINISHED"] * 4
    assert set(load().runs["run_id"]) == {run.info.run_id for run in runs_of()} - old
    assert not any(outcome.reused for outcome in sweep(f"{line} epochs=1 rerun=true") + sweep(f"{line} rerun=true"))
