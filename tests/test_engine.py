import numpy as np
import pytest
import torch
from helpers import dataset, final, needs_mnist, planned, stored, table, train
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from lae.checkpoint import Progress
from lae.config import schedules
from lae.config.options.objectives import Form
from lae.engine import batches
from lae.engine.loop import advance
from lae.engine.models import FastLayer, Linear, Mlp
from lae.engine.stack import Stack
from lae.geometry import principal_angles
from lae.metrics import METRICS

LINEAR = "tied,tied_bias,untied,untied_bias"
OPTIMIZERS = {
    "optimizer=adam": lambda own: torch.optim.Adam(own, 1e-3),
    "optimizer=adam optimizer.weight_decay=0.1": lambda own: torch.optim.Adam(own, 1e-3, weight_decay=0.1),
    "optimizer=adamw": lambda own: torch.optim.AdamW(own, 1e-3),
    "optimizer=sgd optimizer.lr=0.05": lambda own: torch.optim.SGD(own, 0.05, momentum=0.9),
    "optimizer=sgd optimizer.lr=0.05 optimizer.momentum=0": lambda own: torch.optim.SGD(own, 0.05),
}


class Textbook(nn.Module):
    def __init__(self, d, k, tied, bias):
        super().__init__()
        self.first, self.second, self.tied = nn.Linear(d, k, bias), nn.Linear(k, d, bias), tied

    def decoder(self):
        return self.first.weight.T if self.tied else self.second.weight

    def forward(self, x):
        return nn.functional.linear(self.first(x), self.decoder(), self.second.bias)


def textbook_losses(model, make_optimizer, run):
    spec = run.spec
    rows = {part: torch.tensor(getattr(run.data, part).take()) for part in ("train", "test")}
    optimizer = make_optimizer(model.parameters())
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, spec.epochs, 1e-5)
    losses = []
    for epoch in range(spec.epochs + 1):
        if epoch:
            for x in rows["train"][batches.shuffled(len(rows["train"]), spec.seed, epoch)].split(
                spec.batch_size or 10**9
            ):
                optimizer.zero_grad()
                nn.functional.mse_loss(model(x), x).backward()
                optimizer.step()
            schedule.step()
        losses.append([nn.functional.mse_loss(model(x), x).item() for x in rows.values()])
    return np.array(losses)


@pytest.mark.parametrize("optimizer", OPTIMIZERS)
def test_the_engine_follows_a_plain_torch_loop(optimizer):
    line = (
        f"{dataset()} k=3 epochs=6 batch_size=37,null dtype=float64 preprocess=none architecture={LINEAR} {optimizer}"
    )
    for run, ours in zip(planned(line), train(line), strict=True):
        torch.manual_seed(0)
        model = Textbook(8, 3, **vars(run.spec.architecture)).double()
        losses = textbook_losses(model, OPTIMIZERS[optimizer], run)
        np.testing.assert_allclose(
            np.column_stack([ours.history["loss/train"], ours.history["loss/test"]]), losses, 1e-11
        )
        weights = stored(ours)
        np.testing.assert_allclose(weights["weights/encoder"], model.first.weight.detach(), rtol=1e-9)
        for side, basis in (("encoder", model.first.weight.T), ("decoder", model.decoder())):
            angles = principal_angles(basis.detach().numpy(), run.data.pca.axes[:, :3])
            assert final(ours)[f"{side}/angles_deg"] == pytest.approx(np.degrees(angles), rel=1e-9)
            assert final(ours)[f"{side}/grassmann"] == pytest.approx(np.linalg.norm(angles), rel=1e-9)


def test_the_mlp_follows_a_plain_torch_loop_and_logs_angles_only_of_its_fit():
    line = f"{dataset()} epochs=4 batch_size=37 dtype=float64 architecture=mlp architecture.widths=[6]"
    [run], [ours] = planned(line), train(line)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 6), nn.ReLU(), nn.Linear(6, 2), nn.Linear(2, 6), nn.ReLU(), nn.Linear(6, 8))
    losses = textbook_losses(model.double(), OPTIMIZERS["optimizer=adam"], run)
    np.testing.assert_allclose(ours.history["loss/train"], losses[:, 0], rtol=1e-11)
    assert set(ours.history) == {"loss/train", "loss/test", "lr"} | {
        name for name in METRICS if name.startswith("fit/")
    }


def assert_stack_matches_autograd(shapes, rows, features, dtype, tolerance):
    torch.manual_seed(0)
    models, x = [Linear(features, *shape).to(dtype) for shape in shapes], torch.randn(rows, features, dtype=dtype) + 1
    with torch.no_grad():
        found = Stack(models, [Form()] * len(models)).gradients(x)
    for model, gradients in zip(models, found, strict=True):
        loss = nn.functional.mse_loss(model.decode(model.encode(x)), x)
        for ours, theirs in zip(gradients, torch.autograd.grad(loss, list(model.parameters())), strict=True):
            assert ours.is_contiguous()
            assert (ours - theirs).norm() <= tolerance * theirs.norm()


@given(st.lists(st.tuples(st.integers(1, 9), st.booleans(), st.booleans()), min_size=1, max_size=5), st.integers(1, 20))
def test_the_closed_form_is_autograds_gradient(shapes, rows):
    assert_stack_matches_autograd(shapes, rows, 11, torch.float64, 1e-12)


def test_large_float32_products_are_right_too(monkeypatch):
    monkeypatch.setattr("lae.engine.products.HAS_WIDE_VECTORS", torch.backends.mkldnn.is_available())
    assert_stack_matches_autograd(
        [(128, True, False), (64, False, True), (1, True, True)], 127, 784, torch.float32, 1e-5
    )
    torch.manual_seed(0)
    single, double, x = (
        Mlp(784, 32, (256,), "tanh", FastLayer),
        Mlp(784, 32, (256,), "tanh").double(),
        torch.randn(128, 784),
    )
    double.load_state_dict(single.state_dict())
    for model, rows in ((single, x), (double, x.double())):
        nn.functional.mse_loss(model.decode(model.encode(rows)), rows).backward()
    for ours, theirs in zip(single.parameters(), double.parameters(), strict=True):
        assert (ours.grad - theirs.grad).norm() <= 1e-5 * theirs.grad.norm()


def test_a_pack_changes_no_result_and_a_diverging_run_harms_no_other():
    line = f"{dataset()} k=1,4 architecture=tied,untied_bias optimizer=sgd optimizer.lr=0.01,1e9 epochs=5 dtype=float64"
    runs = planned(line)
    progress = dict.fromkeys(runs, Progress())
    while going := [run for run in runs if progress[run].status == "unfinished"]:
        progress |= zip(going, advance(runs[0].data, [(run.spec, progress[run]) for run in going], np.inf), strict=True)
    for run, alone in zip(runs, train(line), strict=True):
        assert progress[run].status == alone.status == ("finished" if run.spec.optimizer.lr < 1 else "diverged")
        assert all(np.isfinite(values).all() for values in progress[run].history.values())
        if alone.status == "finished":
            np.testing.assert_allclose(progress[run].history["loss/test"], alone.history["loss/test"], rtol=1e-12)


@pytest.mark.parametrize(
    "choice",
    [
        "",
        "architecture=mlp",
        "optimizer=lbfgs optimizer.iterations=2",
        "optimizer=lbfgs optimizer.iterations=2 split.train_rows=6 architecture=untied_bias",
        "objective=nested optimizer=sgd optimizer.lr=0.01",
    ],
)
def test_a_run_resumed_at_every_epoch_has_the_same_bits(choice):
    line = f"{dataset()} epochs=5 {choice}"
    [run], [unbroken], progress = planned(line), train(line), Progress()
    while progress.status == "unfinished":
        [progress] = advance(run.data, [(run.spec, Progress.from_bytes(progress.to_bytes()))], 0)
    assert progress.epoch == 5
    np.testing.assert_equal(progress.history, unbroken.history)
    np.testing.assert_equal(stored(progress), stored(unbroken))


def test_each_seed_does_its_own_job():
    runs = train(f"{dataset()} epochs=1 batch_size=16 init_seed=0,1 shuffle_seed=0,1")
    start, end = zip(*(run.history["loss/train"] for run in runs), strict=True)
    assert start[0] == start[1] != start[2] == start[3]
    assert len(set(end)) == 4


def test_streamed_rows_give_the_same_run(monkeypatch):
    line = f"{dataset()} epochs=3 batch_size=37"
    [resident] = train(line)
    monkeypatch.setattr(batches, "IN_MEMORY_BYTES", 0)
    np.testing.assert_equal(train(line)[0].history, resident.history)


def test_wide_data_follows_the_plain_loop_and_records_its_floor():
    line = f"{dataset(table(30, 90))} epochs=3 batch_size=7,null dtype=float64 preprocess=none"
    assert {result.status for result in train(f"{line} dtype=float32")} == {"finished"}
    for run, ours in zip(planned(line), train(line), strict=True):
        torch.manual_seed(0)
        losses = textbook_losses(Textbook(90, 2, True, False).double(), OPTIMIZERS["optimizer=adam"], run)
        np.testing.assert_allclose(ours.history["loss/test"], losses[:, 1], rtol=1e-11)
        rows = run.data.train.take()
        top = [np.linalg.svd(own)[2][:2].T for own in (rows, rows - rows.mean(axis=0))]
        assert ours.metrics["floor/grassmann"] == pytest.approx(np.linalg.norm(principal_angles(*top)))


def test_inits():
    default, orthogonal, normal, pca = train(
        "k=8 epochs=0 architecture=untied_bias init=default,orthogonal,normal,pca preprocess=none"
    )
    assert np.abs(stored(default)["weights/encoder"]).max() == pytest.approx(1 / 28, rel=1e-2)
    for side in ("weights/encoder", "weights/decoder"):
        np.testing.assert_allclose(stored(orthogonal)[side] @ stored(orthogonal)[side].T, np.eye(8), atol=1e-6)
        assert stored(normal)[side].std() == pytest.approx(0.01, rel=0.05)
    assert final(pca)["loss/test"] == pytest.approx(pca.metrics["pca/loss_test"], rel=1e-7)


def test_schedules():
    assert [schedules.Step(2, 0.5)(1, done, 9) for done in range(5)] == [1, 1, 0.5, 0.5, 0.25]
    assert [schedules.WarmupCosine(0, 2)(1, done, 4) for done in range(4)] == pytest.approx([0.5, 1, 1, 0.5])


def test_the_defaults_train_well_on_the_default_data():
    for run in train("k=8 optimizer=adamw,sgd") + train("k=8 schedule=warmup_cosine,step"):
        assert final(run)["loss/test"] < 1.005 * run.metrics["pca/loss_test"]


WIDE = table(40, 100) + np.random.default_rng(2).normal(0, 0.2, (40, 100))


@pytest.mark.parametrize("rows", [table(), table() * 1e-9, table() * 1e6, WIDE])
def test_each_objective_reaches_its_known_optimum_at_any_scale_and_width(rows):
    line = f"{dataset(rows)} k=3 architecture=tied,tied_bias,untied,untied_bias"
    [run, *_] = planned(line)
    eigenvalues, reference = run.data.pca.eigenvalues[:3], run.data.pca.axes[:, :3]
    shrunk = {
        "nested": np.ones(3),
        "nonuniform_l2": np.sqrt(1 - 0.9 * eigenvalues[2] * np.arange(1, 4) / 3 / eigenvalues),
    }
    for objective, lengths in shrunk.items():
        for result in train(f"{line} optimizer=lbfgs objective={objective}"):
            decoder = stored(result, "diagnostics.npz")["decoder"]
            np.testing.assert_allclose(np.abs(reference.T @ decoder), np.diag(lengths), atol=1e-4)
    for result in train(f"{line} optimizer=lbfgs objective=l2"):
        arrays = stored(result, "diagnostics.npz")
        np.testing.assert_allclose(arrays["recovered_eigenvalues"], eigenvalues * run.data.unit**2, rtol=1e-5)
        np.testing.assert_allclose(arrays["recovered_axes"], reference, atol=1e-5)
    for result in train(f"{line} optimizer=lbfgs"):
        assert result.epoch < 10
        assert final(result)["decoder/angle_max_deg"] < 1e-4
        assert final(result)["loss/train"] == pytest.approx(result.metrics["pca/loss_train"], rel=1e-10, abs=0)


@pytest.mark.parametrize("scale", [1, 1e-9, 1e6])
def test_rotation_finds_the_axes_at_any_scale(scale):
    line = f"{dataset(table() * scale)} k=3 architecture={LINEAR}"
    for result in train(f"{line} objective=rotation batch_size=null optimizer=sgd epochs=900"):
        assert result.metrics["axes/unit_angle_mean_deg"] < 0.01


@pytest.mark.parametrize("rows", [table(), WIDE], ids=["tall", "wide"])
def test_uncentred_training_without_biases_ends_at_its_floor(rows):
    floored, free = train(f"{dataset(rows)} optimizer=lbfgs preprocess=none architecture=tied,tied_bias")
    assert final(floored)["decoder/angle_mean_deg"] == pytest.approx(floored.metrics["floor/angle_mean_deg"], rel=1e-5)
    assert floored.metrics["floor/angle_mean_deg"] > 1
    assert "floor/angle_mean_deg" not in free.metrics
    assert final(free)["decoder/angle_mean_deg"] < 1e-3


@needs_mnist
def test_axes_and_eigenvalues_of_mnist():
    nested, l2 = train("split=official k=20 optimizer=lbfgs epochs=30 objective=nested,l2")  # 1,500 iterations
    assert final(nested)["axes/distance"] < 1e-3
    assert stored(nested, "diagnostics.npz")["unit_angles_deg"].max() < 1
    assert l2.metrics["l2/eigenvalue_error"] < 1e-3
