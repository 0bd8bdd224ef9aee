"""A GPU must give what the CPU gives. These run only where there is one."""

import numpy as np
import pytest
import torch
from helpers import assert_whole, cli, dataset, planned, runs_of, stored, table, train
from test_own_code import MODELS, own
from test_teams import MLP, assert_alike, kinds, learners, together

from lae import Autoencoder
from lae.checkpoint import Progress
from lae.engine.loop import advance
from lae.engine.teams import Bundled, teams
from lae.trained import load_run

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
LINEAR = "architecture=tied,tied_bias,untied,untied_bias"


def assert_as_on_the_cpu(line, tolerance=1e-9):
    for there, here in zip(train(f"{line} device=cuda"), train(line), strict=True):
        assert (there.status, there.error) == (here.status, here.error) == ("finished", "")
        for name, values in here.history.items():
            np.testing.assert_allclose(there.history[name], values, rtol=tolerance, atol=tolerance, err_msg=name)
        np.testing.assert_allclose(stored(there)["signature"], stored(here)["signature"], tolerance, tolerance)


@pytest.mark.parametrize(
    "grid",
    [
        f"{LINEAR},mlp batch_size=37,null optimizer=adam,adamw,sgd",
        f"{LINEAR} objective=l2,nonuniform_l2,nested,rotation batch_size=37,null",
        f"{LINEAR} init=orthogonal,normal,pca preprocess=none",
        f"{LINEAR},mlp optimizer=lbfgs optimizer.iterations=2",
        "optimizer=sgd optimizer.momentum=0 optimizer.weight_decay=0.01 schedule=warmup_cosine split=all",
        "architecture=untied,mlp split.train_rows=6",
    ],
)
def test_built_in_options(grid):
    assert_as_on_the_cpu(f"{dataset()} epochs=4 dtype=float64 {grid}")


@pytest.mark.parametrize(
    "model", ["architecture=tied,untied_bias objective=mse,nested", f"{MLP} schedule=cosine,constant"]
)
@pytest.mark.parametrize("seconds", [0, np.inf])
def test_a_bundle_ends_as_each_run_does_alone_on_the_cpu(model, seconds):
    line = (
        f"{dataset()} k=3 epochs=4 batch_size=37 dtype=float64 optimizer=adam optimizer.lr=0.01,0.003 seed=0,1 {model}"
    )
    assert kinds(f"{line} device=cuda") == {Bundled}
    assert_alike(together(f"{line} device=cuda", seconds), train(line))


def test_an_epoch_of_a_bundle_never_waits_for_the_card():
    [team] = teams(learners(f"{dataset()} k=3 batch_size=37 optimizer=adam seed=0,1,2 device=cuda {MLP}"))
    team.train_epoch([0.01] * 3)  # captures the graphs
    torch.cuda.set_sync_debug_mode("warn")
    try:
        with pytest.warns(UserWarning, match="synchronizing") as waits:
            team.train_epoch([0.01] * 3)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(waits) == 1  # to send the epoch's orders, before the first step


def test_float32_on_images():
    assert_as_on_the_cpu("k=8 epochs=2 architecture=tied,untied_bias", tolerance=1e-3)


@pytest.mark.parametrize("model", MODELS.split())
def test_a_users_model_resumes_exactly(model):
    [run] = planned(f"{dataset()} k=3 epochs=3 dtype=float64 device=cuda {own('architecture', model)}")
    [unbroken] = advance(run.data, [(run.spec, Progress())], np.inf)
    progress = Progress()
    while progress.status == "unfinished":
        [progress] = advance(run.data, [(run.spec, Progress.from_bytes(progress.to_bytes()))], 0)
    assert (progress.status, progress.error) == ("finished", "")
    np.testing.assert_allclose(progress.history["loss/test"], unbroken.history["loss/test"], rtol=1e-12)


def test_a_sweep_in_slices_is_stored_and_loads_on_the_cpu():
    line = f"{dataset()} k=2,3 architecture=tied,untied_bias,mlp epochs=6 dtype=float64 device=cuda"
    output = cli(f"lae.train -m {line} compute.checkpoint_seconds=0")
    assert "6 runs: 6 finished" in output
    assert_whole(line)
    assert load_run(runs_of()[0].info.run_id).transform(table()).shape[0] == 300


def test_the_estimator():
    there = Autoencoder(3, settings={"device": "cuda"}).fit(table())
    assert there.score(table()) == pytest.approx(Autoencoder(3).fit(table()).score(table()), rel=1e-9)
