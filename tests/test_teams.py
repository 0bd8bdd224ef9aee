"""Runs that train together must end as each does alone, and alone they follow a plain loop: see test_engine.py."""

import numpy as np
import pytest
import torch
from helpers import dataset, planned, stored, table, train
from test_own_code import MODELS, own

from lae.checkpoint import Progress
from lae.engine.batches import Tensors
from lae.engine.learner import Learner
from lae.engine.loop import advance
from lae.engine.teams import Alone, Bundled, Stacked, teams
from lae.runner import packing
from lae.runner.packing import Member

LINEAR = "architecture=tied,tied_bias,untied,untied_bias"
MLP = "architecture=mlp architecture.widths=[6]"


def learners(line):
    runs = planned(line)
    tensors = Tensors(runs[0].data, runs[0].spec.dtype, runs[0].spec.device)
    return [Learner(run.spec, Progress(), tensors) for run in runs]


def kinds(line):
    return {type(team) for team in teams(learners(line))}


def together(line, seconds=np.inf):
    runs = planned(line)
    progress = dict.fromkeys(runs, Progress())
    while going := [run for run in runs if progress[run].status == "unfinished"]:
        saved = [(run.spec, Progress.from_bytes(progress[run].to_bytes())) for run in going]
        progress |= zip(going, advance(runs[0].data, saved, seconds), strict=True)
    return list(progress.values())


def assert_alike(ours, theirs, tolerance=1e-9):
    for one, other in zip(ours, theirs, strict=True):
        assert (one.status, one.error) == (other.status, other.error)
        assert one.history.keys() == other.history.keys()
        if one.status == "finished":
            for name, values in other.history.items():
                np.testing.assert_allclose(one.history[name], values, tolerance, tolerance, err_msg=name)
            np.testing.assert_allclose(stored(one)["signature"], stored(other)["signature"], tolerance, tolerance)


@pytest.mark.parametrize("batch_size", [37, "null"])
@pytest.mark.parametrize("objective", ["mse", "l2", "nonuniform_l2", "nested", "rotation"])
def test_a_stack_takes_the_steps_that_autograd_does(objective, batch_size):
    line = f"{dataset()} k=1,3 {LINEAR} objective={objective} batch_size={batch_size} dtype=float64 optimizer=sgd"
    line += " preprocess=none" if objective == "mse" else ""
    stacked = learners(line)
    apart = learners(line)
    [team] = teams(stacked)
    assert isinstance(team, Stacked)
    for _ in range(3):
        team.train_epoch([0.02] * len(stacked))
        for learner in apart:
            Alone([learner]).train_epoch([0.02])
    for ours, theirs in zip(stacked, apart, strict=True):
        for weight, expected in zip(ours.parameters, theirs.parameters, strict=True):
            torch.testing.assert_close(weight, expected, rtol=1e-10, atol=1e-12)


@pytest.mark.parametrize("architecture", ["tied", "untied_bias"])
@pytest.mark.parametrize("objective", ["l2", "nonuniform_l2", "nested", "rotation"])
def test_the_bundles_that_only_a_gpu_forms_take_those_steps_too(objective, architecture):
    line = f"{dataset()} k=3 architecture={architecture} objective={objective} batch_size=37 dtype=float64 seed=0,1"
    bundled = learners(f"{line} optimizer=sgd")
    apart = learners(f"{line} optimizer=sgd")
    Bundled(bundled).train_epoch([0.02, 0.01])
    for learner, rate in zip(apart, [0.02, 0.01], strict=True):
        Alone([learner]).train_epoch([rate])
    for ours, theirs in zip(bundled, apart, strict=True):
        torch.testing.assert_close(ours.parameters, theirs.parameters, rtol=1e-10, atol=1e-12)


def test_the_stand_ins_have_the_rows_mean_and_covariance_at_any_rank():
    rows = np.column_stack([table(), table()[:, 0] + table()[:, 1], np.ones(300)])
    [run] = planned(f"{dataset(rows)} preprocess=none")
    few = Tensors(run.data, "float64", "cpu").stand_ins.numpy()
    assert len(few) == 9
    np.testing.assert_allclose(few.mean(axis=0), run.data.train.take().mean(axis=0), atol=1e-13)
    np.testing.assert_allclose(np.cov(few.T, bias=True), np.cov(run.data.train.take().T, bias=True), atol=1e-13)


@pytest.mark.parametrize(
    "grid",
    [
        "architecture=tied,untied_bias 'seed=range(6)' batch_size=37",
        f"{MLP} seed=0,1,2 batch_size=37,null optimizer=adam,adamw,sgd",
        f"{MLP} seed=0,1 optimizer.lr=0.001,0.02 schedule=cosine,constant",
        f"{MLP} seed=0,1,2 optimizer=sgd optimizer.momentum=0 optimizer.lr=0.05,1e30",
        f"{MLP} seed=0,1,2,3 schedule=plateau schedule.gain=0.3 schedule.patience=1 optimizer.lr=0.05 epochs=80",
        f"{own('architecture', 'Layers')} seed=0,1,2",
    ],
)
def test_a_bundle_changes_no_result_however_it_is_paused(grid):
    line = f"{dataset()} k=3 epochs=5 dtype=float64 {grid}"
    assert kinds(line) == {Bundled}
    alone = train(line)
    assert_alike(together(line), alone)
    assert_alike(together(line, seconds=0), alone)


@pytest.mark.parametrize("grid", [f"{MLP} 'seed=range(5)'", "'seed=range(7)'", "k=1,3 batch_size=null epochs=300"])
def test_when_a_pack_pauses_changes_no_bit(grid):
    line = f"{dataset()} epochs=5 {grid}"
    for unbroken, paused in zip(together(line), together(line, seconds=0), strict=True):
        np.testing.assert_equal(paused.history, unbroken.history)
        np.testing.assert_equal(stored(paused), stored(unbroken))


@pytest.mark.parametrize("name", MODELS.split())
def test_a_users_module_ends_as_it_does_alone_whether_or_not_it_allows_a_bundle(name):
    line = f"{dataset()} k=3 epochs=4 batch_size=40 dtype=float64 seed=0,1,2 {own('architecture', name)}"
    assert_alike(together(line), train(line))


def pack_sizes(line, workers, card_bytes=np.inf):
    members = [Member(run, Progress()) for run in planned(line)]
    return [len(pack) for pack in packing.pack(members, workers, card_bytes)]


def test_small_models_are_bundled_on_a_cpu_and_large_ones_are_not():
    assert pack_sizes(f"{dataset()} {MLP} 'seed=range(20)'", workers=2) == [10, 10]
    assert pack_sizes("architecture=mlp 'seed=range(4)'", workers=2) == [1] * 4


def test_bundles_are_spread_over_the_cards_and_sized_to_them():
    line = "k=32 device=cuda 'seed=range(64)'"
    assert pack_sizes(line, workers=1, card_bytes=8e9) == [64]
    assert pack_sizes(line, workers=4, card_bytes=8e9) == [16] * 4
    assert max(pack_sizes(line, workers=1, card_bytes=1e8)) < 16
