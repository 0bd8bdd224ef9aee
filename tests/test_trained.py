import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import ROOT, cli, runs_of, sweep, table
from scipy.spatial.distance import mahalanobis
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split

from lae import apply
from lae.checkpoint import Progress, from_npz
from lae.engine import models
from lae.errors import LaeError
from lae.trained import TrainedRun, load_run

LINE = "dataset=line optimizer.lr=0.03 epochs=1000 batch_size=null"
FRAME = pd.DataFrame(table() * 500 + 1e4, columns=["=a", *"bcdefgh"])


def run_apply(monkeypatch, line):
    monkeypatch.setattr(sys, "argv", ["apply", *line.split()])
    apply.main()


def test_the_line_example(store):
    [outcome] = sweep(LINE)
    assert outcome.metrics["pca/loss_test"] == pytest.approx(9.6447e-05, abs=1e-9)
    assert outcome.metrics["loss/test"] == pytest.approx(1e-4, rel=0.05)
    Path("new.csv").write_text("Y,note,X,odd\n2,off the line,0,1\n8,far along it,4,1\n1,on it,0.5,0\n1,on it,0.5,1\n")
    output = cli(f"lae.apply score {outcome.run_id} new.csv --out scores.csv --label odd")
    scores = pd.read_csv("scores.csv")
    assert scores["error"][0] == pytest.approx(0.40, abs=0.005)
    assert scores["error"][1] < 1e-5
    assert scores[["error_flag", "t2_flag"]][:3].to_numpy().tolist() == [[True, False], [False, True], [False, False]]
    assert "False positives: 0 of 1" in output
    assert "False negatives: 1 of 3" in output
    with pytest.raises(LaeError, match="takes 1,999 held-out rows and there are 100"):
        load_run(outcome.run_id).thresholds(0.001)


@pytest.mark.parametrize("rate", [0.01, 0.05, 0.2])
def test_the_false_alarm_rate_on_fresh_rows(store, rate):
    run = load_run(sweep("dataset=line dataset.rows=80000 optimizer=lbfgs")[0].run_id)
    rng = np.random.default_rng(1)
    x = rng.uniform(-1, 1, 200_000)
    fresh = np.column_stack([x, 2 * x + rng.normal(0, 0.03, len(x))])
    three_sigma = 3 * np.sqrt(rate * (1 - rate) / 20_000)
    assert run.flag(fresh, run.thresholds(rate))["anomaly"].mean() == pytest.approx(rate, abs=three_sigma)
    # With few held-out rows each set of thresholds is rough, and the rate is right on average.
    scores = run.scores(fresh[:20_000]).to_numpy()
    rates = [(scores > run.thresholds(rate, part).to_numpy()).any(axis=1).mean() for part in np.split(fresh, 500)]
    assert np.mean(rates) == pytest.approx(rate, rel=0.07)


@pytest.mark.parametrize("choice", ["architecture=untied_bias preprocess=none", "architecture=mlp"])
def test_a_loaded_run_gives_the_logged_error_and_pca_is_scikit_learns(store, choice):
    FRAME.to_csv("t.csv")
    [outcome] = sweep(f"dataset=file dataset.path=t.csv k=3 epochs=3 optimizer=adam {choice}")
    run, (train, test) = load_run(outcome.run_id), train_test_split(FRAME, test_size=0.2, random_state=42)
    codes = run.transform(test[test.columns[::-1]].assign(extra="text"))
    errors = ((run.inverse_transform(codes) - test.to_numpy()) ** 2).mean(axis=1)
    assert errors.mean() == pytest.approx(outcome.metrics["loss/test"], rel=1e-6)
    seen = run.transform(train)
    inverse = np.linalg.inv(np.cov(seen, rowvar=False, bias=True))
    t2 = [mahalanobis(code, seen.mean(axis=0), inverse) ** 2 for code in codes]
    np.testing.assert_allclose(run.scores(test), np.column_stack([errors, t2]), rtol=1e-8)
    assert run.flag(test.iloc[[5, 2, 2]]).index.equals(test.index[[5, 2, 2]])
    np.testing.assert_allclose(run.transform(test.iloc[0].iloc[::-1]), codes[:1])
    np.testing.assert_allclose(run.pca.transform(test), PCA(3, svd_solver="full").fit(train).transform(test), atol=1e-7)


def test_apply_writes_each_format_and_refuses_what_it_cannot_do(store, monkeypatch):
    FRAME.to_csv("t.csv", index=False)
    run_id = sweep("dataset=file dataset.path=t.csv epochs=1")[0].run_id
    run = load_run(run_id)
    FRAME[FRAME.columns[::-1]].rename(columns=str.upper).to_csv("new.csv", sep=";", decimal=",")
    run_apply(monkeypatch, f"encode {run_id} new.csv --out codes.npy")
    np.testing.assert_allclose(np.load("codes.npy"), run.transform(FRAME))
    run_apply(monkeypatch, f"encode {run_id} new.csv --out codes.parquet --pca")
    np.testing.assert_allclose(pd.read_parquet("codes.parquet"), run.pca.transform(FRAME))
    run_apply(monkeypatch, f"reconstruct {run_id} new.csv --out rows.csv")
    np.testing.assert_allclose(pd.read_csv("rows.csv"), run.inverse_transform(run.transform(FRAME)))
    assert pd.read_csv("rows.csv").columns[0] == "'=a"

    FRAME.drop(columns="c").to_csv("short.csv")
    for line, words in {
        f"encode {run_id} short.csv --out rows.csv": "there is no column 'c'",
        f"encode {run_id} new.csv --out new.csv": "overwrite the input",
        f"encode {run_id} new.csv --out t.csv": "overwrite the training data",
        f"encode {runs_of('sweep')[0].info.run_id} new.csv --out x.csv": "is a sweep",
        f"encode {'0' * 32} new.csv --out x.csv": "not found",
    }.items():
        with pytest.raises(SystemExit, match=words):
            run_apply(monkeypatch, line)
    assert len(pd.read_csv("rows.csv")) == 300


def test_a_model_whose_code_now_does_something_else_is_refused(store, monkeypatch):
    run_id = sweep("k=2 epochs=0 architecture=mlp")[0].run_id
    monkeypatch.setitem(models.ACTIVATIONS, "relu", models.ACTIVATIONS["gelu"])
    with pytest.raises(LaeError, match="is not the model that this run trained"):
        load_run(run_id)


def test_pixels_on_the_wrong_scale_are_refused(store):
    run = load_run(sweep("k=2 epochs=0")[0].run_id)
    assert run.transform(np.full((3, 28, 28), 200, np.uint8)).shape == (3, 2)
    with pytest.raises(LaeError, match="trained on images shaped"):
        run.transform(np.full((3, 14, 56), 200))
    with pytest.raises(LaeError, match="multiply them by 255"):
        run.transform(np.full((3, 784), 0.8))


@pytest.mark.parametrize("kept", sorted((ROOT / "tests/stored").glob("format*/*")), ids=lambda path: path.name)
def test_what_a_release_stored_still_opens(kept):
    """These files were written by the release of their format. Never write them again."""
    checkpoint = Progress.from_bytes((kept / "checkpoint.npz").read_bytes())
    run = TrainedRun.from_stored(
        yaml.safe_load((kept / "config.yaml").read_text()), from_npz(checkpoint.files["model.npz"])
    )
    expected = np.load(kept / "expected.npz")
    np.testing.assert_allclose(run.transform(expected["rows"]), expected["codes"], rtol=1e-12)
    np.testing.assert_allclose(run.pca.scores(expected["rows"]), expected["pca_scores"], rtol=1e-9)
    assert (checkpoint.status, checkpoint.epoch) == ("finished", 2)
