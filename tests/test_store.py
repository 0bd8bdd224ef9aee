"""Nothing stored is lost: to a power cut, a move, an upgrade or a click in the UI."""

import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, assert_whole, checkpoints, cli, client, curve, dataset, planned, runs_of, sweep, table, train

from lae import apply
from lae.checkpoint import Progress, from_npz, to_npz
from lae.errors import LaeError
from lae.metrics import is_geometric
from lae.runner.identity import digest
from lae.tracking.recorder import Recorder
from lae.trained import load_run
from multirun_analysis import list_sweeps, load
from multirun_analysis.report import Report

NOTE = "mlflow.note.content"


def files_of(run_id):
    return Path("mlartifacts", run_id, "artifacts")


def test_files_reach_the_disk_before_the_run_is_finished(store, monkeypatch):
    synced, seen, sync, original = set(), [], os.fsync, type(client()).set_terminated

    def fsync(descriptor):
        synced.add(os.fstat(descriptor).st_ino)
        sync(descriptor)

    def set_terminated(_, run_id, status):
        folder = files_of(run_id)
        seen.append({path.stat().st_ino for path in (*folder.rglob("*"), folder, *folder.parents)} <= synced)
        original(_, run_id, status)

    monkeypatch.setattr(os, "fsync", fsync)
    monkeypatch.setattr(type(client()), "set_terminated", set_terminated)
    sweep(f"{dataset()} epochs=1")
    assert seen == [True, True]  # the run and its sweep


def zero_the_middle(path):
    content = bytearray(path.read_bytes())
    content[300:600] = bytes(300)
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("name", "harm"),
    [
        ("history.npz", Path.unlink),
        ("model.npz", lambda path: os.truncate(path, 700)),
        ("diagnostics.npz", zero_the_middle),
        ("reconstructions.png", lambda path: os.truncate(path, 0)),
        ("config.yaml", lambda path: os.truncate(path, 100)),
    ],
)
def test_a_damaged_run_is_counted_and_trained_again(store, name, harm):
    line = f"{dataset()} epochs=1 seed=0,1"
    harmed, _ = sweep(line)
    harm(files_of(harmed.run_id) / name)
    report = Report(load())
    assert "1 finished; 1 damaged" in report.findings[0]
    assert f"its {name} is" in report.results.runs["error"][0]
    if name == "history.npz":
        assert f"its {name} is missing" in report.files["report.html"].decode()
        assert list_sweeps()[["finished", "damaged"]].to_numpy().tolist() == [[1, 1]]
    if name in ("model.npz", "config.yaml"):
        with pytest.raises(LaeError, match=f"its {name} is cut short"):
            load_run(harmed.run_id)
    assert [outcome.reused for outcome in sweep(line)] == [False, True]
    assert list(load(all=True).runs["status"]) == ["finished"] * 2
    assert all(outcome.reused for outcome in sweep(line))


def test_a_damaged_rerun_does_not_bring_back_the_run_that_it_replaced(store):
    line = f"{dataset()} epochs=1"
    sweep(line)
    (files_of(sweep(f"{line} rerun=true")[0].run_id) / "model.npz").unlink()
    assert not sweep(line)[0].reused


def test_a_sweep_whose_plan_is_cut_short_still_lists_and_reports(store):
    sweep(f"{dataset()} epochs=1 k=1,2")
    [plan] = Path("mlartifacts").rglob("plans/*.json")
    os.truncate(plan, 50)
    assert list_sweeps()["finished"].tolist() == [2]
    assert (load().factors, len(load().finished)) == (["k"], 2)


@pytest.mark.parametrize("kind", ["noise", "other arrays", "bad header", "bad weights"])
def test_an_unreadable_checkpoint_costs_only_its_own_progress(store, kind):
    line = f"{dataset()} epochs=3 dtype=float64"
    [run], [whole] = planned(line), train(line)
    begun = Progress(history={name: values[:2] for name, values in whole.history.items()}, state=b"not weights")
    contents = {
        "noise": b"PK\x03\x04" + bytes(range(200)),
        "other arrays": to_npz({"x": np.arange(3)}),
        "bad header": to_npz(from_npz(begun.to_bytes()) | {"header": '{"colour": 1}'}),
        "bad weights": begun.to_bytes(),
    }
    path = Path("mlflow.db.lae/checkpoints", digest("lae"), f"{run.planned.identity}.npz")
    path.parent.mkdir(parents=True)
    path.write_bytes(contents[kind])
    sweep(line)
    assert_whole(line)
    assert not checkpoints()
    if kind != "bad weights":
        assert [aside.read_bytes() for aside in path.parent.glob("*.unreadable-*")] == [contents[kind]]


def test_a_database_of_another_mlflow_is_left_as_it_is(folder):
    import sqlalchemy
    from alembic import command
    from mlflow.store.db.utils import _get_alembic_config
    from mlflow.store.tracking.dbmodels.initial_models import Base

    uri = f"sqlite:///{folder}/mlflow.db"
    Base.metadata.create_all(sqlalchemy.create_engine(uri))
    command.upgrade(_get_alembic_config(uri), "0584bdc529eb")  # of MLflow 2.17
    before, line = Path("mlflow.db").read_bytes(), f"{dataset()} epochs=1"
    for attempt in (lambda: sweep(f"{line} dry_run=true"), lambda: sweep(line), load, lambda: load_run("0" * 32)):
        with pytest.raises(LaeError, match=f"older than this one.*mlflow db upgrade {uri}") as refusal:
            attempt()
    assert Path("mlflow.db").read_bytes() == before
    subprocess.run([sys.executable, "-m", *str(refusal.value).split("run: ")[1].split()], check=True)
    assert sweep(line)[0].status == "finished"

    with sqlite3.connect("mlflow.db") as connection:
        connection.execute("UPDATE alembic_version SET version_num = 'ffffffffffff'")
    with pytest.raises(LaeError, match="newer than this one"):
        load()


def test_a_copied_store_points_at_its_own_files(folder, empty_database, monkeypatch):
    line = f"{dataset()} epochs=1"
    (folder / "original").mkdir()
    monkeypatch.chdir(folder / "original")
    shutil.copy(empty_database, "mlflow.db")
    [outcome] = sweep(line)
    monkeypatch.chdir(shutil.copytree(folder / "original", folder / "a copy"))
    list_sweeps()
    assert len(client().list_artifacts(outcome.run_id)) == 5
    sweep(f"{line} k=1")
    assert all("a%20copy" in run.info.artifact_uri for run in runs_of() + runs_of("sweep"))

    client().delete_run(outcome.run_id)
    uri = f"sqlite:///{Path('mlflow.db').resolve()}"
    cli(f"mlflow gc --backend-store-uri '{uri}' --tracking-uri '{uri}'")
    assert not (files_of(outcome.run_id) / "model.npz").exists()
    assert (folder / "original" / files_of(outcome.run_id) / "model.npz").exists()


def test_a_report_keeps_what_the_user_typed_in_the_description(store):
    sweep(f"{dataset()} epochs=1 seed=0,1")
    [parent], essay = runs_of("sweep"), "word " * 1100
    client().set_tag(parent.info.run_id, NOTE, f"# For Table 2\n\n{parent.data.tags[NOTE]}\n\n{essay}\n  - *check* k")
    Report(load()).publish()
    first = runs_of("sweep")[0].data.tags[NOTE]
    client().delete_run(runs_of()[0].info.run_id)
    Report(load()).publish()
    second = runs_of("sweep")[0].data.tags[NOTE]
    assert all(text.startswith(f"# For Table 2\n\n{essay}\n  - *check* k\n\n[All") for text in (first, second))
    assert ("all finished" in first, "all finished" in second, "1 missing" in second) == (True, False, True)
    assert second.count("All the runs of this sweep") == 1


def delete_once_it_runs(monkeypatch, kinds):
    record = Recorder.record

    def record_and_delete(*arguments):
        run_id = record(*arguments)
        while kinds:
            client().delete_run(runs_of(kinds.pop())[0].info.run_id)
        return run_id

    monkeypatch.setattr(Recorder, "record", record_and_delete)


def test_deleting_a_running_run_stops_nothing(store, monkeypatch, capsys):
    delete_once_it_runs(monkeypatch, ["run"])
    line = f"{dataset()} k=1,2 epochs=4 dtype=float64"
    sweep(f"{line} compute.checkpoint_seconds=0")
    assert "was deleted in MLflow while it trained" in capsys.readouterr().out
    assert_whole(line)


def test_deleting_the_running_sweep_with_its_runs_ends_it(store, monkeypatch):
    delete_once_it_runs(monkeypatch, ["run", "sweep"])
    with pytest.raises(LaeError, match="this sweep was deleted in MLflow"):
        sweep(f"{dataset()} epochs=4 compute.checkpoint_seconds=0")
    assert not runs_of()


def test_the_store_keeps_no_names_and_no_exact_rows(store):
    frame = pd.DataFrame(table(400, 2) * 1000, columns=["salary", "debt"])
    frame.assign(label=[f"Person {row // 2}" for row in range(400)]).to_csv("people.csv", index=False)
    frame.assign(label=["Person 0", *["staff", "guest", "chief"] * 133]).to_csv("classes.csv", index=False)
    people, classes = sweep("dataset=file dataset.path=people.csv,classes.csv epochs=1 split.test_fraction=0.9")
    for outcome in (people, classes):
        for path in files_of(outcome.run_id).glob("*.npz"):
            for name, array in np.load(path).items():
                assert "Person" not in str(array.tolist()), name
    diagnostics = np.load(files_of(classes.run_id) / "diagnostics.npz")
    assert set(diagnostics["labels"]) == {"", "staff", "guest", "chief"}
    from_codes = load_run(classes.run_id).pca.inverse_transform(diagnostics["projection/pca"])
    for points in (diagnostics["plane/data"], diagnostics["plane/pca"], from_codes):
        nearest = np.abs(points[:, None] - frame.to_numpy()).max(axis=2).min(axis=1)
        assert np.median(nearest) > 1
        assert nearest.max() < np.ptp(frame.to_numpy()) / 200  # and still the same picture


def unchanged_since_format_1(rows):
    """Less the statistics that CHANGELOG.md says have changed, which test_statistics.py holds to their oracles."""
    if "metric" not in rows:
        return rows
    if "p_holm" in rows:
        added = ["decoder/angle_max_deg", "decoder/grassmann", "steps_to_limit"]
        rows = rows[~rows["metric"].isin(added)].drop(columns="p_holm").reset_index(drop=True)
    else:
        rows.loc[rows["n"] == 1, "expected_best"] = np.nan
    rows.loc[rows["metric"].map(is_geometric).astype(bool), rows.columns.intersection(["ci_low", "ci_high", "p"])] = (
        np.nan
    )
    return rows


def test_a_whole_store_of_format_1_gives_the_same_numbers(folder, monkeypatch, capsys):
    """0.1.0 wrote the archive: a reported sweep, one that diverged, one killed, and what it made of them."""
    with tarfile.open(ROOT / "tests/stored/store-format1.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    monkeypatch.syspath_prepend(folder)

    def assert_same(table, path):
        expected = pd.read_csv(path)
        pd.testing.assert_frame_equal(table[expected.columns], expected, rtol=1e-12)

    assert_same(list_sweeps(), "expected/list.csv")
    for name in ("models", "rates", "killed"):
        Report(load(name)).write(name)
        for path in Path("expected", name).iterdir():
            ours, theirs = (unchanged_since_format_1(pd.read_csv(file)) for file in (Path(name, path.name), path))
            pd.testing.assert_frame_equal(ours[theirs.columns], theirs, rtol=1e-12)
    verdicts = pd.read_csv("models/runs.csv")["verdict"]
    assert set(verdicts) <= {"slow", "learnt", "undertrained"}
    outputs = list(Path("expected").glob("*.*.csv"))
    assert len(outputs) == 9
    for path in outputs:
        run_id, action, _ = path.name.split(".")
        monkeypatch.setattr(sys, "argv", f"apply {action} {run_id} rows.csv --out out.csv --false-alarm 0.2".split())
        apply.main()
        assert_same(pd.read_csv("out.csv"), path)
    assert [Progress.from_bytes(path.read_bytes()).status for path in checkpoints()] == ["unfinished"] * 2

    summaries, parent = [run.info.run_id for run in runs_of("summary")], runs_of("sweep")[0]
    client().set_tag(parent.info.run_id, NOTE, f"{parent.data.tags[NOTE]}\n\nMine.")
    Report(load("models")).publish()
    replaced = [run.info.run_id for run in runs_of("summary")]
    assert len(replaced) == len(summaries)
    assert all("lae.verdict" in run.data.tags for run in runs_of("summary"))
    Report(load("models")).publish()
    assert [run.info.run_id for run in runs_of("summary")] == replaced
    client().delete_run(runs_of()[0].info.run_id)
    Report(load("models")).publish()
    assert re.fullmatch(r"(?s)Mine\.\n\n\[All((?!all finished).)*", runs_of("sweep")[0].data.tags[NOTE])

    sweep("dataset=file dataset.path=rows.csv batch_size=1 epochs=2 k=1")
    assert "RUNNING" not in {run.info.status for run in runs_of() + runs_of("sweep")}
    assert {"code", "config", "data", "preprocess.rescale"} & set(load(all=True).factors) == {"code"}


def test_a_long_run_keeps_every_epoch_in_its_file_and_sends_mlflow_the_same_few_however_it_pauses(store):
    line = "dataset=line optimizer=adam batch_size=null epochs=3000"
    sweep(f"{line} compute.checkpoint_seconds=1000")
    sweep(f"{line} compute.checkpoint_seconds=0.01 rerun=true")
    unbroken, paused = runs_of()
    steps, values = curve(paused, "loss/train")
    assert (steps, values) == curve(unbroken, "loss/train")
    assert (steps[0], steps[-1]) == (0, 3000)
    assert 100 < len(set(steps)) == len(steps) <= 500

    history = np.load(client().download_artifacts(paused.info.run_id, "history.npz", "."))["loss/train"]
    assert len(history) == 3001
    assert history[steps].tolist() == values
