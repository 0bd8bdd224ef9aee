import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import cli, curve, dataset, runs_of, sweep

from lae.errors import LaeError
from multirun_analysis import curves, formats, list_sweeps, load, seed_agreement
from multirun_analysis.report import Report


def test_the_report_and_what_it_writes_back(store):
    with pytest.raises(LaeError):
        sweep(f"{dataset()} epochs=4 k=1,2 optimizer=sgd optimizer.lr=0.01,0.02,1e9 seed=0,1,2")
    before = repr([run.to_dictionary() for run in runs_of()])  # as text, where NaN equals NaN
    assert "12 finished; 6 diverged" in cli("multirun_analysis report --out out")
    summary, runs = pd.read_csv("out/summary.csv"), pd.read_csv("out/runs.csv")
    assert list(summary.columns[:8]) == ["k", "optimizer.lr", "metric", "n", "mean", "std", "ci_low", "ci_high"]
    assert (len(runs), summary.query("n == 0")["diverged"].tolist()) == (18, [3, 3])
    own = [run for run in runs_of() if run.info.run_name.startswith("k=2 optimizer.lr=0.02")]
    losses = np.array([curve(run, "loss/test")[1] for run in own])
    [row] = summary.query("k == 2 and `optimizer.lr` == 0.02 and metric == 'loss/test'").itertuples()
    assert (row.mean, row.std) == pytest.approx((losses[:, -1].mean(), losses[:, -1].std(ddof=1)), rel=1e-12)
    assert {"loss.pdf", "results.png", "scree.png"} <= (drawn := {path.name for path in Path("out/figures").iterdir()})
    assert not drawn & {"encoder_decoder.png", "axis_distance.png", "agreement.png"}  # it is tied, and under mse

    Report(load()).publish()
    summaries = {run.info.run_name: run for run in runs_of("summary")}
    assert len(runs_of("summary")) == 4
    assert curve(summaries["summary k=2 optimizer.lr=0.02"], "seeds/loss/test/std")[1] == pytest.approx(
        losses.std(axis=0, ddof=1)
    )
    assert all(run.data.params.keys() == {"seeds"} and len(run.data.metrics) == 20 for run in summaries.values())
    assert max(run.info.start_time for run in summaries.values()) < runs_of()[0].info.start_time
    assert "6 diverged" in runs_of("sweep")[0].data.tags["mlflow.note.content"]
    assert repr([run.to_dictionary() for run in runs_of()]) == before
    assert list_sweeps().iloc[0][["finished", "diverged", "missing"]].tolist() == [12, 6, 0]


def test_users_text_stays_text(store):
    name = "=1+1 <script>alert(1)</script> a_b% $x^$"
    sweep(f"{dataset()} epochs=1 \"tracking.name='{name}'\"")
    files = {key: content.decode("latin1") for key, content in Report(load(name)).files.items()}
    assert "<script>a" not in files["report.html"] + files["summary.md"]
    assert "&lt;script&gt;" in files["report.html"]
    assert f",'{name}," in files["runs.csv"]
    assert r"\textless{}script\textgreater{}" in files["summary.tex"]
    assert r"a\_b\% \$x\textasciicircum{}\$" in files["summary.tex"]
    assert re.search(r"\nloss/test,1,[\d.]+,,,,", files["summary.csv"])  # one seed has no spread
    assert formats.to_csv(pd.DataFrame({"@x": ["-1e-3", "-a"]})) == "'@x\n-1e-3\n'-a\n"


def test_a_missing_store_an_empty_store_and_an_unknown_sweep(folder, empty_database):
    assert "there is no store" in cli("multirun_analysis report", status=1)
    assert "there is no store" in cli("lae.ui", status=1)
    assert not list(folder.iterdir())
    shutil.copy(empty_database, folder)
    with pytest.raises(LaeError, match="holds no sweep"):
        load()
    sweep(f"{dataset()} epochs=1")
    with pytest.raises(LaeError, match="no sweep has the id or name"):
        load("' OR 1=1")


def test_a_sweep_in_which_nothing_finished(store):
    with pytest.raises(LaeError):
        sweep(f"{dataset()} optimizer=sgd optimizer.lr=1e9")
    report = Report(load())
    report.publish()
    assert "no longer finite" in report.files["report.html"].decode()


def test_seeds_agree_on_the_axes_only_under_an_ordering_objective(store):
    sweep(f"{dataset()} k=4 optimizer=lbfgs optimizer.iterations=5 objective=mse,nested seed=0,1,2")
    results = load()
    plain, nested = seed_agreement(results).itertuples()
    assert max(plain.subspace_deg, nested.subspace_deg, nested.axes_deg) < 0.01
    assert plain.axes_deg > 20
    assert "the subspace but not the axes for objective=mse" in Report(results).findings[-1]
    assert results.history.groupby("run_id").size().nunique() > 1
    assert set(curves(results)["n"]) == {3}  # a run that stopped early still counts


def test_a_mixed_sweep_says_where_the_mlp_helps(store):
    sweep("experiment=nonlinear seed=0,1,2")
    report = Report(load())
    means = report.results.finished.groupby(["dataset", "architecture"])[["loss/test", "pca/loss_test"]].mean()
    assert means.loc["curve", "mlp"]["loss/test"] < means.loc["curve", "mlp"]["pca/loss_test"] / 5
    html = report.files["report.html"].decode()
    assert re.search(r"dataset=line[^)]*mlp\) gains next to nothing", html)
    assert re.search(r"dataset=curve[^)]*mlp\) beats PCA", html)
    assert 'id="plane"' in html


def test_the_analysis_imports_no_pytorch_and_draws_no_random_number():
    script = (
        "import random, sys; state = random.getstate(); import multirun_analysis.report; "
        "sys.exit('torch' in sys.modules or random.getstate() != state)"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
