"""What MLflow's UI shows of a sweep."""

import contextlib
import re
import signal

import pytest
from helpers import (
    background,
    cli,
    client,
    dataset,
    free_port,
    kill_tree,
    listens,
    mlflow_server,
    runs_of,
    sweep,
    wait_for,
)
from playwright.sync_api import expect

from lae import ui
from lae.errors import LaeError
from lae.tracking import names
from lae.tracking.location import Location
from lae.tracking.store import Store
from multirun_analysis import list_sweeps, load
from multirun_analysis.report import Report

HEADLINE = "k=8,32,64,128 schedule=cosine,constant epochs=2"


@contextlib.contextmanager
def served():
    port = free_port()
    with background(f"lae.ui --port {port}") as process:
        yield next(line.split()[-1] for line in process.stdout if line.startswith("MLflow UI:"))
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
        wait_for(lambda: not listens(port), 30)


def assert_shown(page, outcomes):
    """Each run with its values at once and in the order of k, and all their curves after one click."""
    links = page.get_by_role("link", name=re.compile(r"^k=\d+ "))
    expect(links).to_have_count(len(outcomes))
    in_order = sorted(links.all(), key=lambda link: link.bounding_box()["y"])
    assert [link.text_content().split()[0] for link in in_order] == [f"k={outcome.run.spec.k}" for outcome in outcomes]
    expect(page.get_by_role("gridcell", name="slow")).to_have_count(len(outcomes))
    for outcome in outcomes:
        for metric in ("loss/test", "decoder/grassmann"):
            expect(page.get_by_role("gridcell", name=str(outcome.metrics[metric])[:10])).to_be_in_viewport()
    page.locator("label:has(input[value=CHART])").click()
    chart = page.locator(".js-plotly-plot").first
    expect(chart.locator(".scatterlayer .js-line").nth(len(outcomes) - 1)).to_be_attached()
    drawn = chart.evaluate("plot => plot.data.filter(line => line.y?.length).map(line => line.y.at(-1))")
    assert set(drawn) == {outcome.metrics["loss/test"] for outcome in outcomes}
    assert chart.evaluate("plot => plot.layout.yaxis.type") == "log"


def test_the_printed_address_opens_on_the_results(store, page):
    with pytest.raises(LaeError):
        sweep("k=3 epochs=2 init=pca optimizer=sgd optimizer.lr=1e9 tracking.name=wild")
    [diverged] = runs_of()
    sweep("k=4,8 epochs=2 seed=0,1,2 tracking.name=seeds")
    seeds = Report(load())
    seeds.publish()
    outcomes = sweep(HEADLINE)
    with served() as url:
        base = url.partition("#")[0]
        page.goto(url)
        assert_shown(page, outcomes)

        page.goto(base + names.run_page("1", seeds.results.sweeps[0].id))
        expect(page.get_by_text("6 runs, of 2 configurations").first).to_be_visible()
        page.get_by_role("tab", name="Artifacts").click()
        page.get_by_text("report.html").first.click()
        expect(page.frame_locator("iframe").locator("#findings")).to_contain_text("learnt PCA's subspace")
        page.get_by_role("tab", name="Overview").click()
        curves = page.get_by_role("link", name="their curves").get_attribute("href")
        page.goto(base + curves[curves.index("#") :])
        expect(page.locator(".ag-row", has_text="Group:")).to_have_count(2)
        expect(page.locator(".js-plotly-plot .scatterlayer .js-fill").first).to_be_attached()
        page.goto(url)  # which must not stick on that older sweep
        assert_shown(page, outcomes)

        page.goto(base + names.run_page("1", diverged.info.run_id))
        expect(page.get_by_text("try a lower optimizer.lr. With the same settings")).to_be_visible()
        page.get_by_role("tab", name="Model metrics").click()
        expect(page.get_by_text("loss_train").first).to_be_visible()
        expect(page.get_by_text("decoder/angle_mean_deg")).to_have_count(0)

        page.goto(seeds.write("out").resolve().as_uri())
        page.get_by_label("The links go to MLflow at").fill(url)
        page.locator("#verdicts tbody[data-name='k=8'] tr").first.click()
        with page.expect_popup() as opened:
            page.locator("#verdicts tbody[data-name='k=8'] a.run:visible").nth(1).click()
        expect(opened.value.get_by_text("k=8 seed=1 epochs=2").first).to_be_visible()


def test_over_a_tracking_server_with_postgresql(postgres, page):
    port = free_port()
    uri = f"http://127.0.0.1:{port}"
    with mlflow_server(postgres, port):
        outcomes = sweep(f"{dataset()} k=2,3,7 epochs=2 tracking.uri={uri} tracking.name=first")
        sweep(f"{dataset()} k=1 epochs=1 tracking.uri={uri}")
        [line] = cli(f"lae.ui --store {uri} --sweep first").splitlines()
        page.goto(line.removeprefix("MLflow UI: "))
        assert_shown(page, outcomes)
        assert (
            f'href="{uri}/#/experiments/1/runs/{outcomes[0].run_id}'
            in Report(load("first", store=uri)).files["report.html"].decode()
        )


def note(run):
    return client().get_run(run.info.run_id).data.tags[names.DESCRIPTION]


def open_the_ui(name=None):
    return ui._prepare(Store(Location.of()), name)


def test_a_dead_sweep_is_mended_and_says_how_to_go_on(store):
    line = f"-m {dataset()} epochs=100000 seed=0,1,2 batch_size=1 compute.workers=1 compute.checkpoint_seconds=0.1"
    with background(f"lae.train {line}") as process:
        wait_for(runs_of)
        [parent] = runs_of("sweep")
        assert names.VIEW + parent.info.run_id in client().get_experiment("1").tags
        open_the_ui()
        assert runs_of("sweep")[0].info.status == "RUNNING"
        kill_tree(process)
        process.wait()
    run = runs_of()[0]
    client().set_tag(run.info.run_id, names.DESCRIPTION, f"Mine.\n\n{note(run)}")
    open_the_ui()
    assert {stored.info.status for stored in runs_of() + runs_of("sweep")} == {"KILLED"}
    assert note(run).startswith("Mine.\n\n**Stopped** before its end. This goes on from its last checkpoint:")
    assert note(run).endswith(f"python -m lae.train {line}")
    assert re.search(
        r"(?s)3 runs: \d stopped; \d never begun.*Never begun, or deleted: .*seed=2.*To go on", note(parent)
    )


def test_a_sweep_takes_the_same_run_from_another(store):
    line = f"{dataset()} k=1,2 epochs=2"
    first = sweep(line)
    [parent] = runs_of("sweep")
    client().delete_run(first[0].run_id)
    client().update_run(parent.info.run_id, name="renamed")
    open_the_ui("renamed")
    assert "2 runs: 1 finished; 1 never begun, or deleted" in note(parent)
    again = sweep(line)
    assert list(load("renamed").runs["run_id"]) == [again[0].run_id, first[1].run_id]
    assert list_sweeps()[["finished", "missing"]].to_numpy().tolist() == [[2, 0], [2, 0]]
    open_the_ui("renamed")
    assert "2 runs: 2 finished" in note(parent)
    assert all(names.member(parent.info.run_id) in run.data.tags for run in runs_of())


@pytest.mark.parametrize(("deleted", "kept"), [(0, 1), (1, 0)])
def test_deleting_a_sweep_with_its_children_costs_another_sweep_nothing(store, deleted, kept):
    launches = [sweep(f"{dataset()} epochs=2 k={ks}") for ks in ("1,2", "2,3")]
    ids = [run.info.run_id for run in runs_of("sweep")]
    children = [run.info.run_id for run in runs_of() if run.data.tags[names.PARENT] == ids[deleted]]
    for run_id in [ids[deleted], *children]:
        client().delete_run(run_id)
    assert list(load(ids[kept]).finished["run_id"]) == [outcome.run_id for outcome in launches[kept]]
    assert {run.info.run_id for run in runs_of()} == {outcome.run_id for outcome in launches[kept]}


def test_names_tell_runs_of_different_sweeps_apart_and_sort_by_number(store):
    sweep(f"{dataset()} epochs=1")
    sweep(f"{dataset()} epochs=2")
    assert [run.info.run_name for run in runs_of()] == [
        f"k=2 seed=0 dataset=data.npy optimizer=adam epochs={n}" for n in (1, 2)
    ]
    ordered = [f"k={k} lr={lr} x" for k in (8, 32, 128) for lr in (0, 1e-5, 0.0003, 0.001, 0.0015, 2, 10)]
    assert sorted(ordered, key=names.sort_key) == ordered
