"""Verdicts on real runs, their remedies, the rate law and the sentences that a report makes of them."""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT, bare, cli, dataset, final, planned, runs_of, stored, sweep, table, train
from scipy.linalg import subspace_angles
from sklearn.datasets import load_digits, load_wine
from sklearn.decomposition import PCA

from lae.data.mnist import Mnist
from lae.diagnosis.evidence import Evidence
from lae.diagnosis.verdicts import judge, over_seeds
from lae.errors import LaeError
from lae.trained import load_run
from multirun_analysis import Results, load
from multirun_analysis.rate_law import descent
from multirun_analysis.report import Report

DESCENT = "optimizer=sgd optimizer.momentum=0 schedule=constant batch_size=null dtype=float64"


def evidence(line):
    pairs = zip(planned(line), train(line), strict=True)
    return [Evidence(run.spec.params, result.results(), result.arrays) for run, result in pairs]


def verdict(line):
    return over_seeds([judge(run) for run in evidence(line)])


def on(data, line):
    arrays = {"digits": lambda: load_digits().data, "wine": lambda: load_wine().data, "table": table}
    return f"{dataset(arrays[data]())} {line}" if data in arrays else f"dataset={data} {line}"


@pytest.mark.parametrize(
    ("name", "data", "line"),
    [
        ("slow", "mnist", "k=8"),
        ("slow", "wine", "k=3 preprocess=standardize architecture=untied"),
        ("slow", "spectrum", "optimizer=sgd epochs=3"),
        ("slow", "wine", "k=4 optimizer=sgd"),
        ("slow", "digits", "k=10 optimizer=lbfgs optimizer.iterations=2 epochs=1"),
        ("slow", "table", "epochs=0"),
        ("noisy", "mnist", "k=8 schedule=constant optimizer.lr=0.01 epochs=20"),
        ("noisy", "digits", "k=10 schedule=constant optimizer.lr=0.05 batch_size=16 epochs=20"),
        ("noisy", "spectrum", "optimizer=sgd schedule=constant batch_size=32 epochs=30"),
        ("elsewhere", "mnist", "k=4 preprocess=none epochs=20"),
        ("elsewhere", "digits", "k=3 preprocess=none optimizer=lbfgs"),
        ("elsewhere", "wine", "k=3 preprocess=standardize preprocess.center=false optimizer=lbfgs"),
    ],
)
def test_the_remedy_added_to_the_command_brings_every_seed_there(name, data, line):
    line = on(data, f"{line} seed=0,1")
    found = verdict(line)
    assert found.name == name, found
    assert verdict(f"{line} {found.remedy.overrides}").name == "learnt"


def test_an_untied_model_that_is_worse_on_new_rows_is_said_to_be_and_its_remedy_works():
    line = f"{bare(table(60, 2000) + np.random.default_rng(0).normal(size=(60, 2000)))} k=10 architecture=untied"
    found = verdict(line)
    assert (found.name, found.is_all_well) == ("learnt", False)
    assert "above PCA's" in found.sentence
    assert verdict(f"{line} {found.remedy.overrides}").is_all_well


def test_where_lbfgs_stalls_the_remedy_is_not_more_of_it():
    line = f"{bare(load_wine().data)} k=10 architecture=untied objective=nested"
    found = verdict(line)
    assert (found.name, found.remedy.overrides) == ("slow", "architecture=tied")
    assert verdict(f"{line} {found.remedy.overrides}").name == "learnt"


def heavy_first_feature():
    return lambda model, x: ((model(x) - x) ** 2 * torch.tensor([100.0] + [1] * 7)).mean()


def test_an_objective_with_another_optimum_is_not_called_slow():
    own = "~objective +objective={_target_:test_verdicts.heavy_first_feature}"
    found = verdict(on("table", f"k=2 architecture=untied optimizer=lbfgs {own}"))
    assert (found.name, found.remedy.overrides) == ("elsewhere", "objective=mse")


@dataclass(frozen=True)
class Frozen:
    min_lr: float | None

    def __call__(self, lr, done, epochs):
        return 0.0


@pytest.mark.parametrize(("architecture", "name"), [("tied", "slow"), ("mlp", "undertrained")])
def test_a_run_that_never_moved_and_one_on_huge_numbers_are_judged(architecture, name):
    own = "~schedule +schedule={_target_:test_verdicts.Frozen,min_lr:null}"
    assert verdict(on("table", f"architecture={architecture} epochs=5 {own}")).name == name
    assert verdict(f"{dataset(table() * 1e99)} architecture={architecture} epochs=5 dtype=float64").name == name


def test_the_report_has_the_errors_of_both_splits_and_compares_no_angles_to_an_undefined_subspace(store):
    sweep("dataset=spectrum dataset.gap=0,0.4 split=all,holdout epochs=3 seed=0,1")
    report = Report(load())
    text = "\n".join(report.findings)
    assert "models' test error differs" in text
    assert "models' training error differs" in text
    assert report.effects.query("factor == 'dataset.gap' and metric == 'decoder/angle_mean_deg'").empty


def test_equal_eigenvalues_are_no_failure():
    assert verdict("dataset=spectrum dataset.gap=0 epochs=1").name == "undefined"
    # An image and its three turns: a pattern and its quarter turn then have the same variance.
    images = Mnist("MNIST").read_subset().values[:500].reshape(-1, 28, 28)
    turned = np.concatenate([np.rot90(images, turns, (1, 2)) for turns in range(4)])
    values = np.linalg.eigvalsh(np.cov(turned.reshape(2000, -1).T))[::-1]
    k = int(np.flatnonzero(np.isclose(values[:9], values[1:10], rtol=1e-9))[0]) + 1
    line = f"{dataset(turned)} split=all k={k} optimizer=lbfgs"
    found = verdict(line)
    assert found.name == "undefined"
    assert verdict(f"{line} {found.remedy.overrides}").name == "learnt"


@pytest.mark.parametrize(
    ("name", "data", "line"),
    [
        ("undertrained", "mnist", "k=8 epochs=3"),
        ("overfitted", "mnist", "k=2 split.train_rows=100 epochs=300 schedule=constant split.test_fraction=0.03"),
        ("converged", "mnist", "k=1 architecture.widths=[4] split.train_rows=2000 optimizer.lr=0.01 epochs=60"),
        ("undertrained", "line", "epochs=50"),
        ("undertrained", "table", "optimizer.lr=0.1 epochs=1"),
        ("undertrained", "table", "optimizer.lr=1e-7 schedule=constant epochs=10"),
        ("undertrained", "table", "optimizer.lr=0.3 epochs=10"),
        ("overfitted", "wine", "preprocess=standardize epochs=600 schedule=constant"),
        ("converged", "curve", "optimizer=lbfgs epochs=20 architecture.widths=[32] architecture.activation=tanh"),
    ],
)
def test_a_nonlinear_model_goes_by_its_errors(name, data, line):
    assert verdict(on(data, f"architecture=mlp {line}")).name == name


@pytest.mark.parametrize("split", ["holdout", "all", "holdout split.seed=3 split.train_rows=100"])
def test_a_spectrums_training_rows_have_exactly_its_eigenvalues(split):
    even, given = planned(f"dataset=spectrum split={split} dataset.eigenvalues=null,[1,9,4,0,2,3]")
    for run, expected in ((even, [*np.linspace(2, 1, 5), *np.linspace(0.9, 0.18, 35)]), (given, [9, 4, 3, 2, 1, 0])):
        rows = run.recipe.source.values[run.data.train.positions]
        np.testing.assert_allclose(np.linalg.eigvalsh(np.cov(rows.T, bias=True))[::-1], expected, atol=1e-12)
    assert even.spec.k == 5
    with pytest.raises(LaeError, match="over 40 training rows"):
        planned("dataset=spectrum dataset.rows=30")


@pytest.mark.parametrize(
    ("gap", "epochs", "tied", "untied"),
    [(0.4, 1400, 0.0408, 0.01690), (0.1, 2500, 0.01005, 0.004873), (0.025, 6000, 0.002503, 0.001243)],
)
def test_the_rate_law(gap, epochs, tied, untied):
    line = f"dataset=spectrum split=all dataset.gap={gap} {DESCENT} optimizer.lr=2 epochs={epochs} init=normal"
    for run, known in zip(evidence(f"{line} init.std=1e-6 architecture=tied,untied"), (tied, untied), strict=True):
        law = descent(run)
        assert law.predicted == pytest.approx(known, rel=1e-3)
        assert law.measured == pytest.approx(known, rel=0.05)


@pytest.mark.parametrize(
    "line",
    ["optimizer.momentum=0.9 optimizer.lr=0.2", "architecture=untied optimizer.lr=2", "schedule=cosine optimizer.lr=4"],
)
def test_the_rate_law_with_momentum_a_large_start_or_a_schedule(line):
    [run] = evidence(f"dataset=spectrum {DESCENT} epochs=4000 {line}")
    law = descent(run)
    assert law.measured == pytest.approx(law.predicted, rel=0.05)
    assert descent(evidence("dataset=spectrum epochs=1")[0]) is None


@pytest.mark.parametrize("shape", [(300, 8), (60, 30), (20, 50)])
def test_each_axis_angle_and_the_held_out_pca_against_scikit_learn(shape):
    line = f"{dataset(table(*shape))} k=3 epochs=2 architecture=untied dtype=float64"
    [run], [result] = planned(line), train(line)
    reference, held_out = (
        PCA(3, svd_solver="full").fit(rows.take()).components_.T for rows in (run.data.train, run.data.test)
    )
    decoder = stored(result)["weights/decoder"].T
    expected = [subspace_angles(axis[:, None], decoder)[0] for axis in reference.T]
    np.testing.assert_allclose(final(result)["decoder/axis_angles_deg"], np.degrees(expected), rtol=1e-8)
    angles = np.degrees(subspace_angles(reference, held_out))
    assert result.metrics["pca/held_out_angle_max_deg"] == pytest.approx(angles.max(), rel=1e-8)
    assert result.metrics["pca/held_out_angle_mean_deg"] == pytest.approx(angles.mean(), rel=1e-8)


def test_with_every_row_training_nothing_pretends_to_a_test(store, capsys):
    line = f"{dataset()} split=all epochs=2 architecture=tied,mlp seed=0,1"
    outcomes = sweep(line)
    assert not [name for outcome in outcomes for name in outcome.metrics if "test" in name or "held_out" in name]
    assert outcomes[0].metrics["pca/loss_train"] == pytest.approx(
        np.linalg.eigvalsh(np.cov(table().T, bias=True))[:-2].sum() / 8
    )
    report = Report(load())
    report.publish()
    assert "test error" not in capsys.readouterr().out + report.files["report.html"].decode()
    assert "figures/loss.png" in report.files
    with pytest.raises(LaeError, match="none is left to set thresholds on"):
        load_run(outcomes[0].run_id).thresholds()
    with pytest.raises(LaeError, match="leaves none"):
        planned("split=all dataset=line downstream=true")


def test_the_terminal_mlflow_and_the_report_give_one_verdict(store):
    line = "lae.train -m k=8 schedule=cosine,constant seed=0,1,2"
    output = cli(line)
    assert "Grassmann" in output
    sentence = next(row for row in output.splitlines() if row.startswith("schedule=cosine: slow in 2 of 3 seeds"))
    assert "did not find direction 8, whose gap is 6.1%; the rate had fallen to 1% by then. Try: " in sentence
    assert sentence in cli(line)  # from the store

    report = Report(load())
    assert sentence in report.findings
    assert any("depends on the epochs allowed" in finding for finding in Report(load(), limit=20).findings)
    report.write("out")
    runs, convergence = pd.read_csv("out/runs.csv"), pd.read_csv("out/convergence.csv")
    assert dict(zip(runs["run_id"], runs["verdict"], strict=True)) == {
        run.info.run_id: run.data.tags["lae.verdict"] for run in runs_of()
    }
    assert convergence[["n", "reached"]].to_numpy().tolist() == [[3, 1], [3, 2]]
    assert sentence.endswith(convergence["remedy"][0])
    for run in runs.dropna(subset="epochs_to_limit").itertuples():
        angles = report.results.history.query("run_id == @run.run_id")["decoder/angle_max_deg"].to_numpy()
        epoch = int(run.epochs_to_limit)
        assert angles[epoch - 1] >= 5 > angles[epoch:].max()
        assert run.steps_to_limit == 63 * epoch
    assert convergence["median_epochs"].tolist() == pytest.approx(
        [np.nan, runs["epochs_to_limit"][3:].max()], nan_ok=True
    )
    assert (report.curves["ci_low"][report.curves["metric"].str.contains("angle|grassmann")] >= 0).all()
    assert "figures/axis_order.png" in report.files
    assert "between 0 and 90" in cli("multirun_analysis report --limit 0", status=1)


def test_lbfgs_comes_nearer_and_nested_finds_the_axes(store):
    sweep("k=8 objective=mse,nested optimizer=adam,lbfgs seed=0,1,2")
    text = "\n".join(Report(load()).findings)
    assert "optimizer=lbfgs comes nearer to PCA's subspace than adam, in 6 of 6 pairs" in text
    assert "objective=nested comes nearer to PCA's axes than mse" in text
    assert "Every seed of objective=nested optimizer=lbfgs finds PCA's axes" in text
    assert "optimizer=lbfgs comes with epochs=200 batch_size=null" in text


def test_the_schedules_effect_is_found_where_it_depends_on_the_rate(store):
    grid = "k=8,16,32,64,128 optimizer.lr=0.001,0.003,0.01 init=default,orthogonal schedule=cosine,constant"
    sweep(f"{grid} epochs=10 seed=0,1")
    text = "\n".join(Report(load()).findings)
    assert (
        "At optimizer.lr=0.01, schedule=cosine comes nearer to PCA's subspace than constant, in 20 of 20 pairs" in text
    )
    assert "But at optimizer.lr=0.001, schedule=constant comes nearer" in text
    assert "cannot tell an effect of init" in text


def test_a_model_that_is_still_improving_is_not_said_to_gain_nothing_and_one_seed_beats_nothing(store):
    sweep("dataset=line architecture=mlp optimizer=adam seed=0,1")
    [sentence] = [finding for finding in Report(load()).findings if finding.startswith("The nonlinear model")]
    assert "is undertrained, so it may yet do better" in sentence
    sweep("dataset=curve architecture=mlp")
    assert not any("beats" in finding or "comes from" in finding for finding in Report(load()).findings)


def test_a_users_linear_model_without_matrices_is_not_called_nonlinear(store):
    Path("plain.py").write_text(
        "from torch import nn\n"
        "def model(features, k):\n"
        "    return nn.ModuleDict({'encode': nn.Linear(features, k), 'decode': nn.Linear(k, features)})\n"
    )
    cli(f"lae.train {dataset()} epochs=2 ~architecture +architecture={{_target_:plain.model}}")
    findings = " ".join(Report(load()).findings)
    assert "whose decoder is linear in effect" in findings
    assert "nonlinear" not in findings


def test_real_seeds_dealt_to_made_up_levels_seldom_give_an_effect(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(ROOT / "scripts")])
    from calibration import false_alarm_rate

    line = on("digits", "k=4 optimizer.lr=0.01 epochs=12 'seed=range(60)'")
    runs = pd.DataFrame(result.results() for result in train(line))
    names = [name for name in runs if name != "lr"]
    runs = runs.assign(seed=range(60), configuration="", status="finished")
    assert false_alarm_rate(Results(runs, [], names), 3, 2, 300, np.random.default_rng(0)) <= 0.06
