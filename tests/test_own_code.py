"""Users' models and objectives, held to the loop that their authors would write."""

import random
from pathlib import Path

import awkward
import numpy as np
import pytest
import torch
from helpers import dataset, final, planned, stored, sweep, table, train
from torch import nn

from lae.checkpoint import Progress
from lae.engine import batches
from lae.engine.loop import advance
from lae.errors import LaeError
from lae.trained import load_run

OPTIMIZERS = {
    "optimizer=adamw optimizer.lr=0.01": lambda parameters: torch.optim.AdamW(parameters, 0.01),
    "optimizer=sgd optimizer.lr=0.05": lambda parameters: torch.optim.SGD(parameters, 0.05, momentum=0.9),
}
MODELS = (
    "ColumnMajor Transposed Sliced Reprojected Orthogonal Rectified SometimesUnused Frozen Normalised InPlace "
    "Recomputed Complex Annealed Belated Sharing"
)
COMMON = "k=3 epochs=4 schedule=constant"


def own(group, name):
    return f"~{group} +{group}={{_target_:awkward.{name}}}"


def seed_all(seed):
    torch.manual_seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    random.seed(seed)


def plain_loop(run, make_model, loss, make_optimizer):
    """The test error after each epoch, and the model."""
    spec, dtype = run.spec, getattr(torch, run.spec.dtype)
    train_rows, test_rows = (torch.tensor(rows.take(), dtype=dtype) for rows in (run.data.train, run.data.test))
    seed_all(0)
    model = make_model(train_rows.shape[1], spec.k)
    model = model.double() if dtype is torch.float64 else model
    optimizer, errors = make_optimizer(model.parameters()), []
    for epoch in range(1, spec.epochs + 1):
        model.train()
        seed_all(int(np.random.SeedSequence([0, epoch, 1]).generate_state(1)[0]))
        order = batches.shuffled(len(train_rows), 0, epoch) if spec.batch_size else np.arange(len(train_rows))
        for x in train_rows[order].split(spec.batch_size or len(order)):
            optimizer.zero_grad()
            loss(model, x.clone()).backward()
            optimizer.step()
        with torch.no_grad():
            errors.append(((model.eval().decode(model.encode(test_rows.clone())) - test_rows) ** 2).mean().item())
    return errors, model


def paused_at_every_epoch(run):
    progress = Progress()
    while progress.status == "unfinished":
        [progress] = advance(run.data, [(run.spec, Progress.from_bytes(progress.to_bytes()))], 0)
    assert progress.status == "finished", progress.error
    return progress


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
@pytest.mark.parametrize("name", MODELS.split())
def test_a_model_follows_the_plain_loop_through_its_checkpoints(name, optimizer):
    for run in planned(
        f"{dataset()} {COMMON} {own('architecture', name)} {optimizer} dtype=float64 batch_size=40,null"
    ):
        errors, model = plain_loop(run, getattr(awkward, name), awkward.error, OPTIMIZERS[optimizer])
        ours = paused_at_every_epoch(run)
        np.testing.assert_allclose(ours.history["loss/test"][1:], errors, rtol=1e-9)
        for key, weight in model.state_dict().items():
            np.testing.assert_allclose(stored(ours)[f"weights/{key}"], weight, rtol=1e-8, atol=1e-12)


class StockMlp(nn.Module):
    def __init__(self, features, k):
        super().__init__()
        self.encode = nn.Sequential(nn.Linear(features, 256), nn.Tanh(), nn.Linear(256, k))
        self.decode = nn.Sequential(nn.Linear(k, 256), nn.Tanh(), nn.Linear(256, features))


@pytest.mark.parametrize("name", ["contractive", "jacobian", "decorrelated", "warmed_up", "nested_state", "Noisy"])
def test_an_objective_follows_the_plain_loop_on_the_mlp(name, monkeypatch):
    # Float32 and large enough for the fast product, which has no second derivative.
    monkeypatch.setattr("lae.engine.products.HAS_WIDE_VECTORS", torch.backends.mkldnn.is_available())
    line = f"{dataset(table(320, 60))} {COMMON} architecture=mlp architecture.activation=tanh {own('objective', name)}"
    optimizer = "optimizer=sgd optimizer.lr=0.05"
    for run in planned(f"{line} {optimizer} batch_size=128,null"):
        errors, model = plain_loop(run, StockMlp, getattr(awkward, name)(), OPTIMIZERS[optimizer])
        ours = paused_at_every_epoch(run)
        np.testing.assert_allclose(ours.history["loss/test"][1:], errors, rtol=1e-5)
        np.testing.assert_allclose(stored(ours)["weights/encode.0.weight"], model.encode[0].weight.detach(), atol=1e-6)


def test_the_full_batch_reaches_a_users_code_in_one_piece():
    optimizer = "optimizer=sgd optimizer.lr=0.05"
    [run] = planned(f"{COMMON} {own('architecture', 'Normalised')} {optimizer} batch_size=null dtype=float64")
    errors, _ = plain_loop(run, awkward.Normalised, awkward.error, OPTIMIZERS[optimizer])
    np.testing.assert_allclose(paused_at_every_epoch(run).history["loss/test"][1:], errors, rtol=1e-9)


def test_lbfgs_takes_a_column_major_parameter():
    [result] = train(f"{dataset()} k=3 optimizer=lbfgs {own('architecture', 'ColumnMajor')}")
    assert final(result)["loss/train"] == pytest.approx(result.metrics["pca/loss_train"], rel=1e-9)


def test_a_users_encoder_gets_angles_of_its_own():
    [result] = train(f"{dataset()} epochs=0 {own('architecture', 'NoDecoder')}")
    assert final(result)["encoder/angle_mean_deg"] != final(result)["decoder/angle_mean_deg"]


@pytest.mark.parametrize("name", ["PlainTensor", "MakesFloat32", "Annealed", "Belated", "InPlace"])
def test_the_stored_model_is_the_one_that_trained(store, name):
    line = f"{dataset()} {COMMON} seed=5 {own('architecture', name)}"
    [outcome], [plan] = sweep(line), planned(line)
    rows = table()[plan.data.test.positions]
    assert load_run(outcome.run_id).scores(rows)["error"].mean() == pytest.approx(
        outcome.metrics["loss/test"], rel=1e-5
    )
    with np.load(f"mlartifacts/{outcome.run_id}/artifacts/model.npz") as arrays:
        assert all(len(arrays[key]) <= 8 for key in arrays if key.endswith("last_rows"))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("init._target_=awkward.Noisy", "not one of init's options .* set them in a module"),
        ("init._target_=lae.config.options.Mse", "not one of init's options"),
        ("preprocess._target_=awkward.Noisy", "not one of preprocess's options"),
        ("objective._target_=lae.config.options.PcaInit", "not one of objective's options"),
        ("schedule=constant schedule._target_=idle.Idle", "needs __call__"),
    ],
)
def test_a_target_that_would_be_ignored_is_refused(line, words, monkeypatch):
    Path("idle.py").write_text("import dataclasses\n@dataclasses.dataclass(frozen=True)\nclass Idle: pass")
    monkeypatch.syspath_prepend(Path.cwd())
    with pytest.raises(LaeError, match=words):
        planned(line)


def test_a_lazy_layer_is_named():
    [result] = train(f"{dataset()} {own('architecture', 'Lazy')}")
    assert "first.weight must be a tensor that has its size from the start" in result.error
