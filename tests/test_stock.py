"""PyTorch's own optimizers and schedulers, held to the loop that a user would write with them."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from helpers import (
    assert_whole,
    background,
    checkpoints,
    curve,
    dataset,
    kill_tree,
    planned,
    runs_of,
    sweep,
    train,
    wait_for,
)
from test_engine import Textbook
from test_own_code import own, paused_at_every_epoch
from torch.optim import lr_scheduler as schedulers

from lae.engine import batches
from lae.errors import LaeError

BATCHES = 7  # of 37 rows, in an epoch
COMMON = "k=3 batch_size=37 dtype=float64 architecture=untied"


def option(group, target, **arguments):
    settings = yaml.safe_dump({"_target_": f"torch.optim.{target}", **arguments}, default_flow_style=True, width=999)
    return f"~{group} '+{group}={settings.strip().replace(': ', ':')}'"


def plain_losses(run, make_optimizer, make_scheduler=None, each_batch=False):
    rows = torch.tensor(run.data.train.take())
    torch.manual_seed(0)
    model = Textbook(8, 3, tied=False, bias=False).double()
    optimizer = make_optimizer(model.parameters())
    scheduler = make_scheduler and make_scheduler(optimizer)
    losses = []
    for epoch in range(1, run.spec.epochs + 1):
        for x in rows[batches.shuffled(len(rows), 0, epoch)].split(37):

            def closure(x=x):
                optimizer.zero_grad()
                loss = torch.nn.functional.mse_loss(model(x), x)
                loss.backward()
                return loss

            optimizer.step(closure)
            if each_batch:
                scheduler.step()
        losses.append(torch.nn.functional.mse_loss(model(rows), rows).item())
        if scheduler and not each_batch:
            scheduler.step(*losses[-1:] if isinstance(scheduler, schedulers.ReduceLROnPlateau) else ())
    return losses


OPTIMIZERS = [
    name
    for name, kind in vars(torch.optim).items()
    if isinstance(kind, type) and name not in ("Optimizer", "SparseAdam")
]


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_an_optimizer_follows_the_plain_loop_through_its_checkpoints(name):
    arguments = {"max_iter": 2, "lr": 0.1} if name == "LBFGS" else {}
    [run] = planned(f"{dataset()} {COMMON} epochs=5 {option('optimizer', name, **arguments)}")
    expected = plain_losses(
        run,
        lambda weights: getattr(torch.optim, name)(weights, **arguments),
        lambda optimizer: schedulers.CosineAnnealingLR(optimizer, 5, 1e-5),
    )
    np.testing.assert_allclose(paused_at_every_epoch(run).history["loss/train"][1:], expected, rtol=1e-9)


INNER = [
    {"_target_": f"torch.optim.lr_scheduler.{name}", **arguments}
    for name, arguments in (("LinearLR", {}), ("ExponentialLR", {"gamma": 0.5}))
]
# By name: the YAML's arguments, the same scheduler in a plain loop, and whether it is stepped after each batch.
SCHEDULERS = [
    ("ExponentialLR", {"gamma": 0.7}, lambda o: schedulers.ExponentialLR(o, 0.7), False),
    ("ExponentialLR", {"gamma": 0.9, "interval": "batch"}, lambda o: schedulers.ExponentialLR(o, 0.9), True),
    ("OneCycleLR", {"max_lr": 0.05}, lambda o: schedulers.OneCycleLR(o, 0.05, 6 * BATCHES), True),
    ("OneCycleLR", {"max_lr": 0.05, "total_steps": 6}, lambda o: schedulers.OneCycleLR(o, 0.05, 6), False),
    ("MultiStepLR", {"milestones": [2, 4]}, lambda o: schedulers.MultiStepLR(o, [2, 4]), False),
    ("LambdaLR", {"lr_lambda": "awkward.halving"}, lambda o: schedulers.LambdaLR(o, lambda epoch: 0.5**epoch), False),
    (
        "ReduceLROnPlateau",
        {"patience": 1, "threshold": 0.5},
        lambda o: schedulers.ReduceLROnPlateau(o, patience=1, threshold=0.5),
        False,
    ),
    (
        "SequentialLR",
        {"schedulers": INNER, "milestones": [3]},
        lambda o: schedulers.SequentialLR(o, [schedulers.LinearLR(o), schedulers.ExponentialLR(o, 0.5)], [3]),
        False,
    ),
]


@pytest.mark.filterwarnings("ignore:The epoch parameter")
@pytest.mark.parametrize(("name", "arguments", "plain", "each_batch"), SCHEDULERS)
def test_a_scheduler_follows_the_plain_loop_through_its_checkpoints(name, arguments, plain, each_batch):
    line = f"{dataset()} {COMMON} epochs=6 {option('schedule', f'lr_scheduler.{name}', **arguments)}"
    for words, kind in (("", torch.optim.Adam), (option("optimizer", "RMSprop", lr=0.001), torch.optim.RMSprop)):
        [run] = planned(f"{line} {words}")
        expected = plain_losses(run, lambda weights, kind=kind: kind(weights, 0.001), plain, each_batch)
        np.testing.assert_allclose(paused_at_every_epoch(run).history["loss/train"][1:], expected, rtol=1e-9)


def test_they_go_on_after_a_kill(store):
    shutil.copytree(Path(__file__).parents[1] / "examples/conf", "conf")
    Path("conf/optimizer/muon.yaml").write_text("_target_: torch.optim.Muon\n")
    line = f"--config-dir conf -m {dataset()} {COMMON} epochs=300 optimizer=muon,rmsprop schedule=one_cycle"
    with background(f"lae.train {line} compute.checkpoint_seconds=0.05") as process:
        wait_for(lambda: len(checkpoints()) == 2)
        kill_tree(process)
    assert "FINISHED" not in {run.info.status for run in runs_of()}
    with background(f"lae.train {line}") as process:
        assert process.wait(240) == 0
    [run] = planned(f"{dataset()} {COMMON} epochs=300")
    makers = {"muon": torch.optim.Muon, "rmsprop": lambda weights: torch.optim.RMSprop(weights, 1e-3, momentum=0.5)}
    assert len(runs_of()) == 2
    for stored in runs_of():
        make = makers[stored.data.params["optimizer"]]
        expected = plain_losses(run, make, lambda o: schedulers.OneCycleLR(o, 3e-3, 300 * BATCHES), each_batch=True)
        np.testing.assert_allclose(curve(stored, "loss/train")[1][1:], expected, rtol=1e-9)


@pytest.mark.parametrize(
    ("words", "error"),
    [
        (option("optimizer", "RMSprop", alfa=1), "unexpected keyword argument 'alfa'"),
        (option("optimizer", "RMSprop", lr=-1), "Invalid learning rate"),
        (option("optimizer", "Nope"), "cannot be imported"),
        (option("optimizer", "lr_scheduler.StepLR"), "must be a subclass of torch.optim.Optimizer"),
        (option("optimizer", "SparseAdam"), "dense gradients"),
        (f"{option('optimizer', 'Muon')} architecture=mlp", "architecture=mlp: Muon only supports 2D"),
        (option("schedule", "lr_scheduler.ExponentialLR"), "gamma"),
        (option("schedule", "lr_scheduler.OneCycleLR", max_lr=0.1, total_steps=60), "takes 100 steps"),
    ],
)
def test_what_cannot_work_is_refused_before_any_run(words, error):
    with pytest.raises(LaeError, match=error):
        planned(f"{dataset()} {words}")


@pytest.mark.parametrize(
    "choice",
    [
        "k=2,3",
        "architecture=mlp",
        option("optimizer", "RMSprop"),
        "~architecture +architecture={_target_:awkward.Normalised}",
    ],
)
def test_a_finished_run_at_a_constant_rate_goes_on(store, choice, monkeypatch):
    line = f"{dataset()} schedule=constant dtype=float64 save_epochs=[1] {choice}"
    sweep(f"{line} epochs=3")
    epochs = set()
    shuffled = batches.shuffled
    with monkeypatch.context() as patch:
        patch.setattr(batches, "shuffled", lambda rows, seed, epoch: epochs.add(epoch) or shuffled(rows, seed, epoch))
        longer = sweep(f"{line} epochs=5")
    assert epochs == {4, 5}
    assert Path(f"mlartifacts/{longer[0].run_id}/artifacts/model-epoch1.npz").exists()
    assert_whole(f"{line} epochs=3,5")


def test_a_model_that_holds_on_to_its_batch_leaves_no_state_in_the_store():
    [result] = train(f"{dataset()} schedule=constant epochs=1 {own('architecture', 'Annealed')}")
    assert (result.status, "state.pt" in result.files) == ("finished", False)
