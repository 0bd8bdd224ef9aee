"""Users' objectives with terms and weights, their metrics, saved epochs, the linear fit and the VAE."""

import awkward
import numpy as np
import pytest
import torch
from helpers import ROOT, bare, curve, dataset, final, planned, runs_of, stored, sweep, table, train
from scipy import stats
from scipy.linalg import subspace_angles
from sklearn.linear_model import LinearRegression
from test_own_code import own, paused_at_every_epoch, seed_all

import lae
from lae.diagnosis.evidence import Evidence
from lae.diagnosis.verdicts import judge
from lae.engine import batches
from lae.engine.models import Linear
from lae.errors import LaeError
from lae.trained import load_run
from multirun_analysis import load
from multirun_analysis.report import Report

SPECTRUM = "dataset=spectrum split=all dataset.eigenvalues=[9,6,4,2,0.8,0.5,0.4,0.3,0.2,0.2,0.1,0.1] k=5"


def test_an_objectives_own_weights_train_and_its_terms_are_logged():
    line = f"{dataset()} k=3 epochs=3 batch_size=100 schedule=constant dtype=float64 {own('objective', 'LearntScale')}"
    [run] = planned(line)
    seed_all(0)
    model, loss = Linear(8, 3, tied=True, bias=False).double(), awkward.LearntScale(8, 3).double()
    optimizer = torch.optim.Adam([*model.parameters(), *loss.parameters()])
    rows, means = torch.tensor(run.data.train.take()), []
    for epoch in (1, 2, 3):
        means.append(0)
        for x in rows[batches.shuffled(240, 0, epoch)].split(100):
            optimizer.zero_grad()
            value = loss(model, x, epoch)["loss"]
            value.backward()
            optimizer.step()
            means[-1] += value.item() * len(x) / 240
    ours = paused_at_every_epoch(run)
    np.testing.assert_allclose(ours.history["objective/loss"], [np.nan, *means], rtol=1e-9)
    np.testing.assert_allclose(ours.history["objective/epoch"], [np.nan, 1, 2, 3])
    np.testing.assert_allclose(stored(ours)["objective/log_scale"], loss.log_scale.detach(), rtol=1e-9)


def test_a_built_in_objectives_value_is_logged_in_the_datas_units():
    [result] = train(f"{dataset(table() * 100)} k=3 epochs=2 objective=l2 dtype=float64")
    penalty = 2 * result.metrics["l2/penalty"] * (stored(result)["weights/encoder"] ** 2).sum() / 8
    assert final(result)["objective/loss"] == pytest.approx(final(result)["loss/train"] + penalty, rel=1e-12)


@pytest.mark.parametrize("model", ["architecture=tied", "architecture=mlp", own("architecture", "Normalised")])
def test_metrics_and_saved_epochs_change_nothing_of_the_training(model):
    line = f"{dataset()} epochs=3 {model}"
    [plain], [watched] = train(line), train(f"{line} metrics=[awkward.meddling] save_epochs=[0,2]")
    np.testing.assert_equal({name: watched.history[name] for name in plain.history}, plain.history)
    np.testing.assert_equal(stored(watched), stored(plain))
    if "Normalised" not in model:  # which the metric puts into training mode
        np.testing.assert_allclose(watched.history["custom/loss"], plain.history["loss/test"], rtol=1e-5)


def test_metrics_reach_mlflow_and_the_report_and_a_saved_epoch_loads(store):
    line = f"{dataset()} epochs=3 schedule=constant optimizer.lr=0.001,0.1 seed=0,1,2"
    outcomes = sweep(f"{line} metrics=[awkward.meddling] save_epochs=[2]")
    assert curve(runs_of()[0], "custom/even") == ([0, 2], [0, 2])
    report = Report(load())
    assert report.summary.query("metric == 'custom/negative/epoch'")["mean"].tolist() == [-3, -3]
    assert any("optimizer.lr=0.1 gives a lower custom/loss than 0.001" in finding for finding in report.findings)
    assert "figures/custom_negative_epoch.png" in report.files

    shorter = sweep(f"{dataset()} epochs=2 schedule=constant")[0]
    then, expected = load_run(outcomes[0].run_id, epoch=2), load_run(shorter.run_id)
    np.testing.assert_allclose(then.scores(table()), expected.scores(table()), rtol=1e-4)
    with pytest.raises(LaeError, match=r"no weights of epoch 1: it had save_epochs=\[2\]"):
        load_run(outcomes[0].run_id, epoch=1)
    with pytest.raises(LaeError, match="goes past epochs=3"):
        planned(f"{line} save_epochs=[4]")


def test_a_faulty_metric_is_named_and_costs_no_other_run(store):
    with pytest.raises(lae.SweepError) as raised:
        lae.sweep(table(), k=[1, 2, 3, 4, 5], epochs=3, optimizer="adam", metrics=[awkward.faulty], progress=False)
    runs = raised.value.sweep.runs
    assert runs["status"].tolist() == ["finished"] + ["failed"] * 4
    assert runs["custom/x"][0] == 1
    causes = [
        "raised at epoch 2: ZeroDivisionError",
        "gave nan for 'x' at epoch 2",
        "gave the name 'a:b'",
        "must give one number",
    ]
    for error, words in zip(runs["error"][1:], causes, strict=True):
        assert f".faulty {words}" in error
    for target, words in (("awkward.nothing", "cannot be imported"), ("awkward.halving", r"\(model, rows, epoch\)")):
        with pytest.raises(LaeError, match=words):
            planned(f"metrics=[{target}]")


def test_a_known_surface_gives_its_nonlinear_share():
    x = np.linspace(0, 1, 20001)  # a line explains 1/12 + 1/12 of the variance of (x, x²), which is 1/12 + 4/45
    line = f"{dataset(np.column_stack([x, x**2]))} k=1 split=all preprocess=none epochs=0 dtype=float64"
    [result] = train(f"{line} {own('architecture', 'Parabola')}")
    assert final(result)["fit/nonlinear_share"] == pytest.approx(1 / 31, rel=1e-3)


def test_a_deep_linear_model_gives_the_angles_of_its_matrices(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    [result] = train(
        f"{dataset()} k=3 epochs=5 dtype=float64 ~architecture +architecture={{_target_:my_models.DeepLinear,width:6}}"
    )
    for name in ("angle_mean_deg", "angle_max_deg", "grassmann"):
        np.testing.assert_allclose(result.history[f"fit/{name}"], result.history[f"decoder/{name}"], rtol=1e-9)
    assert result.history["fit/nonlinear_share"].max() < 1e-12


def test_an_mlps_fit_is_scikit_learns_regression(store):
    line = "k=4 epochs=2 architecture=mlp"
    [outcome], [plan] = sweep(line), planned(line)
    run = load_run(outcome.run_id)
    codes = run.transform(plan.recipe.source.values[plan.data.train.positions])
    rebuilt = run.inverse_transform(codes)
    fit = LinearRegression().fit(codes, rebuilt)
    share = (rebuilt - fit.predict(codes)).var(axis=0).sum() / rebuilt.var(axis=0).sum()
    assert outcome.metrics["fit/nonlinear_share"] == pytest.approx(share, abs=1e-5)
    angles = np.degrees(subspace_angles(fit.coef_, plan.data.pca.axes[:, :4]))
    assert outcome.metrics["fit/angle_mean_deg"] == pytest.approx(angles.mean(), abs=1e-3)


def test_the_linear_vae_reaches_probabilistic_pca(store):
    grid = "objective=vae objective.noise=0.5,3 architecture=untied,untied_bias optimizer=lbfgs"
    for outcome in sweep(f"{SPECTRUM} {grid}"):
        noise = outcome.run.spec.objective.noise
        elbo, active, verdict = {0.5: (-15.823888285, 5, "learnt"), 3: (-20.925323568, 3, "elsewhere")}[noise]
        assert outcome.metrics["objective/elbo"] == pytest.approx(elbo, abs=1e-6)
        assert outcome.metrics["pca/log_likelihood"] == pytest.approx(elbo, abs=1e-9)
        assert (outcome.metrics["objective/active_units"], outcome.verdict.name) == (active, verdict)
        lengths = np.sort((load().arrays(outcome.run_id)["decoder"] ** 2).sum(axis=0))[::-1]
        np.testing.assert_allclose(lengths, np.maximum(np.array([9, 6, 4, 2, 0.8]) - noise, 0), atol=1e-3)
    assert sweep(f"{SPECTRUM} {grid} {outcome.verdict.remedy.overrides}")[0].verdict.name == "learnt"
    with pytest.raises(LaeError, match="takes architecture=untied"):
        planned("objective=vae")


@pytest.mark.parametrize(("model", "verdict"), [("mlp k=3", "undertrained"), ("untied k=5", "slow")])
def test_a_vae_on_columns_of_far_apart_sizes_is_told_to_standardise(model, verdict):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(600, 3)) @ rng.normal(size=(3, 8)) + 0.2 * rng.normal(size=(600, 8))
    line = f"{bare(rows * [1e4, 1e3, 1, 1, 1, 1, 0.1, 0.01])} objective=vae architecture={model}"
    [run], [result] = planned(line), train(line)
    said = judge(Evidence(run.spec.params, result.results(), result.arrays))
    assert (said.name, said.remedy.overrides) == (verdict, "preprocess=standardize")
    [mended] = train(f"{line} {said.remedy.overrides}")
    assert mended.results()["objective/elbo"] > mended.results()["pca/log_likelihood"] - 1


def test_the_mlps_elbo_is_that_of_its_stored_weights(store):
    line = f"{dataset()} k=2 epochs=30 objective=vae objective.beta=2 architecture=mlp architecture.widths=[16]"
    [outcome], [plan] = sweep(f"{line} optimizer.lr=0.01"), planned(line)
    model, arrays = load_run(outcome.run_id).module, load().arrays(outcome.run_id, "model.npz")
    rows = torch.tensor(plan.data.train.take()).repeat(200, 1)
    with torch.no_grad():
        hidden = model.encode[:-1](rows).numpy()
        spread = np.exp(
            (hidden @ arrays["objective/log_variance.weight"].T + arrays["objective/log_variance.bias"]) / 2
        )
        posterior = stats.norm(model.encode(rows).numpy(), spread)
        codes = posterior.rvs(random_state=0)
        rebuilt = model.decode(torch.tensor(codes))
    noise = plan.data.pca.eigenvalues[2:].mean()
    kl = (posterior.logpdf(codes) - stats.norm.logpdf(codes)).sum(axis=1).mean()
    elbo = stats.norm.logpdf(rows, rebuilt, noise**0.5).sum(axis=1).mean() - kl
    assert outcome.metrics["objective/noise"] == pytest.approx(noise)
    assert outcome.metrics["objective/kl"] == pytest.approx(kl, abs=0.02)
    assert outcome.metrics["objective/elbo"] == pytest.approx(elbo, abs=0.5)  # its one draw for each of 240 rows
    assert outcome.metrics["objective/active_units"] == 2
