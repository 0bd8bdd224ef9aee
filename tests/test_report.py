import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import background, cli, curve, dataset, free_port, listens, runs_of, sweep, wait_for
from playwright.sync_api import expect, sync_playwright

from lae.errors import LaeError
from multirun_analysis import curves, formats, list_sweeps, load, seed_agreement
from multirun_analysis.report import Report

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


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
    assert {"loss.pdf", "results.png", "bases.png", "agreement.png"} <= {
        path.name for path in Path("out/figures").iterdir()
    }

    Report(load()).publish()
    summaries = {run.info.run_name: run for run in runs_of("summary")}
    assert len(runs_of("summary")) == 4
    assert curve(summaries["summary k=2 optimizer.lr=0.02"], "seeds/loss/test/std")[1] == pytest.approx(
        losses.std(axis=0, ddof=1)
    )
    assert not any("seed" in run.data.params for run in summaries.values())
    assert "6 diverged" in runs_of("sweep")[0].data.tags["mlflow.note.content"]
    assert repr([run.to_dictionary() for run in runs_of()]) == before
    assert list_sweeps().iloc[0][["finished", "diverged", "missing"]].tolist() == [12, 6, 0]


def test_users_text_stays_text(store):
    name = "=1+1 <script>alert(1)</script> a_b% $x^$"
    sweep(f"{dataset()} epochs=1 \"tracking.name='{name}'\"")
    files = {key: content.decode("latin1") for key, content in Report(load(name)).files.items()}
    assert "<script" not in files["report.html"] + files["summary.md"]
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


@pytest.mark.skipif(not CHROMIUM and not os.environ.get("CI"), reason="needs Chromium on PATH")
def test_in_a_browser(store, folder):
    with pytest.raises(LaeError):
        sweep("k=3 epochs=2 init=pca optimizer=sgd optimizer.lr=1e9 tracking.name=wild")
    [diverged] = runs_of()
    sweep("k=4 epochs=5 seed=0,1")
    sweep("k=4,8 epochs=5 seed=0,1 tracking.name=headline")
    report, port = Report(load()), free_port()
    report.publish()
    shots = Path(os.environ.get("LAE_SCREENSHOTS", folder))
    expect.set_options(timeout=60_000)
    with background(f"lae.ui --port {port}") as ui, sync_playwright() as playwright:
        url = next(line.split()[-1] for line in ui.stdout if line.startswith("MLflow UI:"))
        quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=quiet)
        page, outside = browser.new_page(viewport={"width": 1500, "height": 950}), []
        page.route(
            re.compile(r"^https?://(?!127\.0\.0\.1)"), lambda route: (outside.append(route.request.url), route.abort())
        )

        page.goto(report.write("out").resolve().as_uri())
        expect(page.locator("#findings")).to_contain_text("4 runs, of 2 configurations with 2 seeds")
        expect(page.locator("#summary tbody tr")).to_have_count(2)
        assert page.evaluate("document.images.length > 12 && [...document.images].every(image => image.naturalWidth)")
        assert not outside

        page.goto(url)
        page.get_by_role("link", name="headline").wait_for()
        page.screenshot(path=shots / "experiment.png")
        page.get_by_role("link", name="headline").click()
        expect(page.get_by_text("4 runs, of 2 configurations").first).to_be_visible()
        page.screenshot(path=shots / "sweep.png")
        members = page.get_by_role("link", name="All the runs of this sweep").get_attribute("href")
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("report.html").first.click()
        expect(page.frame_locator("iframe").locator("#findings")).to_contain_text("mean angle")
        page.screenshot(path=shots / "attached.png")

        page.goto(url.partition("#")[0] + members[members.index("#") :])
        expect(page.get_by_role("link", name=re.compile(r"^k=\d seed=\d"))).to_have_count(4)  # two of them reused
        page.screenshot(path=shots / "members.png")
        page.get_by_role("link", name="k=8 seed=1").click()
        page.get_by_role("tab", name="Model metrics").click()
        page.get_by_role("searchbox").or_(page.get_by_placeholder("Search metric charts")).first.fill("angle_mean")
        expect(page.get_by_text("decoder/angle_mean_deg").first).to_be_visible()
        expect(page.locator(".js-plotly-plot .scatterlayer .js-line").first).to_be_attached()
        page.screenshot(path=shots / "chart.png")

        page.goto(f"{url.partition('#')[0]}#/experiments/1/runs/{diverged.info.run_id}")
        page.get_by_role("tab", name="Model metrics").click()
        expect(page.get_by_text("loss_train").first).to_be_visible()
        expect(page.get_by_text("decoder/angle_mean_deg")).to_have_count(0)
        page.screenshot(path=shots / "diverged.png")
        browser.close()

        ui.send_signal(signal.SIGTERM)
        assert ui.wait(60) == 0
        wait_for(lambda: not listens(port), 30)
