"""What the components are made of, why a row is flagged, and that new rows are read as the training rows were."""

import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import bare, sweep, table
from PIL import Image
from sklearn.datasets import load_iris, load_wine
from sklearn.decomposition import PCA

from lae import apply
from lae.errors import LaeError
from lae.trained import load_run
from multirun_analysis import components, load, loadings
from multirun_analysis.report import Report

FRAME = pd.DataFrame(table(400), columns=list("abcdefgh"))


@pytest.fixture
def run_apply(monkeypatch, capsys):
    def call(line):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["apply", *line.split()])
        apply.main()
        return capsys.readouterr().out

    return call


def trained_on(frame, settings="", **options):
    frame.to_csv("train.csv", **{"index": False} | options)
    return sweep(f"dataset=file dataset.path=train.csv {settings}")[0].run_id


@pytest.mark.parametrize("loader", [load_iris, load_wine])
def test_shares_and_loadings_are_scikit_learns(store, loader):
    published = loader(as_frame=True)
    trained_on(published.frame, "split=all k=3")
    expected = PCA(svd_solver="full").fit(published.data)
    results = load()
    np.testing.assert_allclose(components(results)["share"], expected.explained_variance_ratio_, rtol=0, atol=1e-10)
    weights = loadings(results).set_index("feature")
    np.testing.assert_allclose(weights, expected.components_[:3].T, rtol=0, atol=1e-10)
    assert list(weights.index) == list(published.data)
    if loader is load_iris:
        assert components(results)["share"][:2].round(4).tolist() == [0.9246, 0.0531]


def test_the_report_names_the_columns_and_repeats_the_warnings(store):
    trained_on(load_wine(as_frame=True).frame)
    report = Report(load())
    findings = " ".join(report.findings)
    assert "'proline' holds 100% of the variance" in findings
    assert "takes k = 1, 1 and 1. PC1 weighs most on proline (+1.00)." in findings
    assert {"figures/scree.pdf", "figures/loadings.pdf", "figures/biplot.pdf"} <= report.files.keys()
    assert report.files["components.csv"].startswith(b"component,eigenvalue,share,cumulative_share\n1,")
    assert report.files["loadings.csv"].startswith(b"feature,PC1,PC2\nalcohol,")


def test_score_names_the_column_behind_a_flag_and_ranks_by_labels(store, run_apply):
    run_id = trained_on(FRAME, "k=3")
    new = pd.DataFrame(table(200, seed=5), columns=FRAME.columns).assign(broken=[1] * 20 + [0] * 180)
    new.loc[:9, "c"] += 30
    new.to_csv("new.csv", index=False)
    output = run_apply(f"score {run_id} new.csv --label broken --out scores.csv")
    scores = pd.read_csv("scores.csv")
    assert scores["top_columns"][:10].str.startswith("c (").all()
    assert (scores["top_columns"].notna() == scores["anomaly"]).all()

    errors = scores["error"].to_numpy()
    auroc = np.mean(errors[:20, None] > errors[20:])
    places = np.flatnonzero(np.argsort(-errors) < 20) + 1
    precision = np.mean(np.arange(1, 21) / places)
    assert re.search(rf"By error: AUROC {auroc:.4f} .* average precision {precision:.4f}", output)

    run = load_run(run_id)
    for score in ("error", "t2"):
        np.testing.assert_allclose(run.contributions(new, score).sum(axis=1), run.scores(new)[score], rtol=1e-9)


def test_drifting_rows_give_no_thresholds_from_a_random_split(store):
    random = np.random.default_rng(0)
    rows = 0.05 * random.normal(size=(2000, 8)).cumsum(axis=0) + 0.1 * random.normal(size=(2000, 8))
    shuffled, ordered = sweep(f"{bare(rows)} split=holdout,ordered")
    with pytest.raises(LaeError, match="split=ordered"):
        load_run(shuffled.run_id).thresholds()
    assert load_run(ordered.run_id).flag(rows[1600:])["anomaly"].mean() == pytest.approx(0.05, abs=0.01)
    assert load_run(sweep(bare(random.permutation(rows)))[0].run_id).thresholds().gt(0).all()


def test_the_training_file_needs_no_flags_and_its_row_names_stay(store, run_apply):
    counts = (FRAME.abs() * 1000 + 1000).round().astype(int).clip(upper=9999)
    frame = counts.map("{:,}".format).set_axis([f"=plot {number}" for number in range(400)])
    frame.iloc[7, 2] = "NA"
    settings = "dataset.decimal=point dataset.missing=median 'dataset.exclude=[h]'"
    run_id = trained_on(frame, settings, index=True, index_label="plot")
    run_apply(f"encode {run_id} train.csv --out codes.csv")
    codes = pd.read_csv("codes.csv", index_col="plot")
    assert list(codes.index) == [f"'{name}" for name in frame.index]
    np.testing.assert_allclose(codes.drop(codes.index[7]), load_run(run_id).transform(counts.drop(7)), rtol=1e-12)
    assert codes.notna().all(axis=None)


def test_images_of_another_scale_or_layout_are_refused(store, run_apply):
    pixels = np.random.default_rng(0).integers(0, 256, (60, 4, 5, 3), np.uint8)
    run_id = sweep(bare(pixels / 255))[0].run_id
    Path("images").mkdir()
    Image.fromarray(pixels[0]).save("images/a.png")
    with pytest.raises(SystemExit, match="trained on values of about 0 to 1"):
        run_apply(f"encode {run_id} images --out codes.csv")
    np.save("first.npy", np.moveaxis(pixels / 255, 3, 1))
    with pytest.raises(SystemExit, match=r"shaped \(4, 5, 3\), and these are \(3, 4, 5\)"):
        run_apply(f"encode {run_id} first.npy --out codes.csv")
