"""SGD's rate, and the divisor that must not change what it means."""

import re

import numpy as np
import pytest
import torch
from helpers import dataset, final, planned, runs_of, stored, sweep, table, train
from sklearn import datasets
from torch import nn

from multirun_analysis import load


@pytest.mark.parametrize("scale", [1, 1 / 8, 1 / 16, 1 / 1024, 10])
def test_a_given_rate_is_that_of_torch_on_the_users_numbers(scale):
    values, lr = table() * scale, 0.1 / max(scale, 1) ** 2
    line = f"{dataset(values)} architecture=untied_bias batch_size=null schedule=constant dtype=float64 epochs=20"
    line += f" optimizer=sgd optimizer.lr={lr} optimizer.weight_decay=0.01"
    [run], [ours] = planned(line), train(line)
    x = torch.tensor(values[run.data.train.positions])
    x -= x.mean(0)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(8, 2), nn.Linear(2, 8)).double()
    optimizer = torch.optim.SGD(model.parameters(), lr, momentum=0.9, weight_decay=0.01)
    for _ in range(20):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x), x).backward()
        optimizer.step()
    np.testing.assert_allclose(stored(ours)["weights/encoder"], model[0].weight.detach(), rtol=1e-9)


@pytest.mark.parametrize("architecture", ["tied", "untied_bias"])
def test_the_default_rate_learns_the_subspace_at_any_scale(architecture):
    for scale in (1, 1 / 8, 1 / 16, 1e-9, 1e6):
        [result] = train(
            f"{dataset(table() * scale)} optimizer=sgd batch_size=null epochs=300 architecture={architecture}"
        )
        assert final(result)["decoder/angle_max_deg"] < 0.1


@pytest.mark.parametrize("name", ["line", "wine", "breast_cancer", "digits", "heavy tails", "wide"])
def test_the_default_rate_suits_other_data(name):
    made = {"heavy tails": np.random.default_rng(0).standard_t(2, (2000, 10)), "wide": table(40, 500)}
    data = "dataset=line"
    if name != "line":
        data = dataset(made[name] if name in made else getattr(datasets, f"load_{name}")().data)
    line = f"{data} preprocess=standardize optimizer=sgd"
    for result in train(f"{line} architecture=tied,untied,mlp batch_size=128,null optimizer.momentum=0,0.9"):
        assert result.status == "finished", result.error
        assert final(result)["loss/train"] < result.history["loss/train"][0]
    [result] = train(line)
    assert final(result)["loss/train"] < 1.05 * result.metrics["pca/loss_train"]


def test_the_chosen_rate_is_printed_and_logged_on_the_users_numbers(store, capsys):
    line = f"{dataset(table() * 100)} optimizer=sgd schedule=constant dtype=float64 epochs=5"
    [chosen] = sweep(line)
    printed = re.search(r"SGD's rate, chosen for the data: (\S+)\.", capsys.readouterr().out)[1]
    assert float(printed) == pytest.approx(chosen.metrics["lr"], rel=5e-3)
    [given] = sweep(f"{line} optimizer.lr={chosen.metrics['lr']}")
    assert given.metrics["loss/test"] == pytest.approx(chosen.metrics["loss/test"], rel=1e-10)


def test_the_divisor_is_printed_and_logged_and_is_no_factor(store, capsys):
    sweep(f"{dataset(table() * 1000)} epochs=1 preprocess.rescale=true,false")
    assert "the rows are divided by 1024" in capsys.readouterr().out
    logged = {run.data.params["preprocess.rescale"]: run.data.params["preprocess.divisor"] for run in runs_of()}
    assert logged == {"true": "1024", "false": "1"}
    assert load().factors == ["preprocess.rescale"]
