import json
import random
import time
from pathlib import Path

import numpy as np
import pytest
from helpers import (
    background,
    bare,
    cli,
    curve,
    dataset,
    kill_tree,
    planned,
    request,
    runs_of,
    sweep,
    table,
    train,
    wait_for,
)

import lae
from lae.errors import LaeError
from multirun_analysis import importances, list_sweeps, load
from multirun_analysis.report import Report

RATES = "'optimizer.lr=tag(log,interval(1e-4,1))'"
SEARCH = f"search=tpe search.trials=20 search.final_seeds=2 epochs=10 dtype=float64 {RATES} schedule=cosine,constant"


def decisions(store=None):
    trials = load(store=store).trials
    return trials.drop(columns=["run_id", "value"]).to_csv(), [search.winner for search in load(store=store).searches]


def test_a_search_from_its_trials_to_its_report(store):
    sweep(f"{dataset()} k=2,3 {SEARCH}")
    results = load()
    trials = results.trials
    assert trials["search"].value_counts().to_dict() == {"k=2": 20, "k=3": 20}
    assert set(trials.query("state == 'pruned'")["last_epoch"]) <= {1, 3, 9}
    assert 20 < (trials["state"] == "pruned").sum() < 38
    stored = {run.info.run_id: run for run in runs_of()}
    for trial in trials.itertuples():
        run = stored[trial.run_id]
        assert (run.data.tags["lae.trial"], "lae.pruned" in run.data.tags) == (
            str(trial.trial),
            trial.state == "pruned",
        )
        assert curve(run, "loss/validation")[0][-1] == trial.last_epoch
    assert runs_of("sweep")[0].info.status == "FINISHED"

    # Only the fresh seeds are in the tables, and the printed command trains what they did.
    assert (len(results.runs), set(results.runs["seed"])) == (8, {1, 2})
    assert sum("lae.final" in run.data.tags for run in stored.values()) == 4
    for search in results.searches:
        own = trials[(trials["search"] == search.name) & (trials["state"] == "finished")]
        assert own.loc[own["value"].idxmin(), "trial"] == search.winner
        [again] = sweep(f"{search.command.removeprefix('python -m lae.train ')} seed=2")
        assert again.reused
        assert "lae.final" in stored[again.run_id].data.tags
        assert importances(search).index[0] == "optimizer.lr"
    report = Report(results)
    assert report.findings[0].startswith("The search for k=2 made 20 trials")
    assert "On 2 fresh seeds, its test error is" in report.findings[1]
    assert report.findings[2].endswith("of 2 seeds, and the defaults in 0 of 2.")
    assert {
        "trials.csv",
        "figures/best_so_far-2.png",
        "figures/settings.png",
        "figures/importance.png",
    } <= report.files.keys()
    assert results.searches[0].command in report.files["report.html"].decode()
    assert list_sweeps().iloc[0][["missing", "unfinished"]].tolist() == [0, 0]
    assert set(load(all=True).runs["seed"]) == {1, 2}


def test_the_test_rows_decide_nothing(store):
    rows = table()
    line = f"{SEARCH} search.final_seeds=0"
    sweep(f"{dataset(rows)} {line}")
    before = decisions()
    rows[planned(dataset(rows))[0].data.test.positions] = table(60, seed=1) * 50
    sweep(f"{dataset(rows)} {line}")
    assert decisions() == before
    assert len(runs_of()) == 40
    report = Report(load())
    assert report.findings[-1] == "It has no result on fresh seeds, so no test error is given."
    assert "figures/best_so_far.png" in report.files


def test_the_same_command_trains_nothing_and_more_trials_extend_it(store, empty_database):
    line = f"{dataset()} {SEARCH}"
    sweep(f"{line} search.trials=7")
    sweep(line)
    extended = decisions()
    count = len(runs_of())
    assert all(outcome.reused for outcome in sweep(line))
    assert (decisions(), len(runs_of())) == (extended, count)
    sweep(f"{line} tracking.experiment=unbroken")
    assert decisions() == extended

    # A grid that holds a pruned trial trains it to the end.
    pruned = load().trials.query("state == 'pruned'").iloc[0]
    plain = f"{dataset()} epochs=10 dtype=float64 split.validation_fraction=0.2"
    plain += f" optimizer.lr={pruned['optimizer.lr']} schedule={pruned['schedule']}"
    [outcome] = sweep(plain)
    assert outcome.metrics["loss/test"] == pytest.approx(train(plain)[0].history["loss/test"][-1], rel=1e-9)
    assert len(load().finished) == 1


def test_a_search_killed_at_random_moments_ends_as_an_unbroken_one(store):
    line = f"{dataset()} {SEARCH} search.trials=36 epochs=20 batch_size=8"
    sweep(f"{line} tracking.experiment=unbroken")
    unbroken, values = decisions(), load().trials["value"]
    chance = random.Random(0)
    for workers in (1, 2, 3):
        count = len(runs_of())
        with background(f"lae.train {line} compute.checkpoint_seconds=0.02 compute.workers={workers}") as process:
            wait_for(lambda count=count: len(runs_of()) > count or process.poll() is not None)
            time.sleep(chance.uniform(0, 0.5))
            kill_tree(process)
    assert "The winner is trial" in cli(f"lae.train {line}")
    assert decisions() == unbroken
    np.testing.assert_allclose(load().trials["value"], values, rtol=1e-9)
    assert "RUNNING" not in {run.info.status for run in runs_of()}


def test_a_preset_may_hold_a_search_and_its_winners_command_trains_one_run(store):
    sweep("experiment=tuned k=2 split.train_rows=200 epochs=6 search.trials=3 search.final_seeds=1")
    [search] = load().searches
    assert (search.metric, len(search.trials)) == ("decoder/angle_max_deg", 3)
    [again] = sweep(f"{search.command.removeprefix('python -m lae.train ')} seed=1")
    assert again.reused


def test_diverged_refused_and_repeated_trials_are_results(store):
    space = "optimizer=sgd optimizer.lr=1e-9,0.05,1e9"  # the first is below the schedule's last rate
    sweep(f"{bare()} search=random search.trials=12 search.metric=decoder/angle_max_deg epochs=20 {space}")
    trials = load().trials
    assert set(trials["state"]) == {"finished", "diverged", "refused", "repeated"}
    assert "below schedule.min_lr" in trials.query("state == 'refused'")["error"].iloc[0]
    assert "optimizer.lr=0.05" in load().searches[0].command
    assert "largest angle is" in " ".join(Report(load()).findings)


def test_from_python_with_settings_that_only_some_trials_have(store):
    cases = [
        {"optimizer": "sgd", "optimizer.momentum": "interval(0,0.9)"},
        {"optimizer.lr": "tag(log,interval(1e-3,1))"},
    ]
    options = {"search.trials": 6, "search.prune": False, "search.final_seeds": 1, "batch_size": "int(interval(20,99))"}
    result = lae.sweep(table(), search="tpe", epochs=3, cases=cases, progress=False, **options)
    assert result.runs["status"].tolist() == ["finished"] * 8
    best = result.runs.loc[result.runs["loss/validation"].idxmin()]
    assert result.winners[0]["batch_size"] == best["batch_size"] == result.runs.query("final")["batch_size"].item()


@pytest.mark.parametrize(
    ("words", "error"),
    [
        ("'optimizer.lr=interval(0.1,0.1)'", "from a lower number to a higher one"),
        ("'optimizer.lr=interval(0.1,0.01)'", "from a lower number to a higher one"),
        ("'optimizer.lr=tag(log,interval(0,1))'", "must lie above 0"),
        (f"{RATES} search.metric=loss/tset", "trials log no loss/tset"),
        (f"{RATES} search.metric=loss/test", "apart from their test rows"),
        (f"{RATES} search.metric=decoder/grassmann architecture=mlp", "does not log that"),
        (f"{RATES} split.validation_fraction=0", "does not log that"),
        (f"{RATES} seed=0,1", "does not choose seed"),
        (f"{RATES} 'k=int(interval(1,4))'", "list them"),
        (f"{RATES} search.trials=5,6", "takes one value"),
        (f"{RATES} k=9", "has rank 8"),
        ("'optimizer.lrr=interval(0,1)'", "Did you mean optimizer.lr"),
        ("k=1,2", "nothing to search"),
    ],
)
def test_a_bad_search_is_refused_before_any_trial(words, error):
    with pytest.raises(LaeError, match=error):
        sweep(f"{dataset()} search=tpe {words}")
    assert not Path("mlflow.db").exists()


def test_an_interval_needs_a_search():
    with pytest.raises(LaeError, match="needs search=tpe"):
        request(RATES)


MINIMISER = """
import json
from dataclasses import dataclass
from hydra.core.config_store import ConfigStore
from hydra.core.plugins import Plugins
from hydra.plugins.sweeper import Sweeper

class Minimiser(Sweeper):
    def setup(self, *, hydra_context, task_function, config):
        self.launcher = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)

    def sweep(self, arguments):
        jobs = self.launcher.launch([[*arguments, f"optimizer.lr={rate}"] for rate in (1e9, 0.01)], 0)
        json.dump([job.return_value for job in jobs], open("values.json", "w"))

@dataclass
class Config:
    _target_: str = "hydra_plugins.minimiser.Minimiser"

ConfigStore.instance().store(group="hydra/sweeper", name="minimiser", node=Config)
"""


def test_a_stock_sweeper_gets_a_validation_error_and_goes_on_after_a_divergence(store):
    Path("hydra_plugins").mkdir()
    Path("hydra_plugins/minimiser.py").write_text(MINIMISER)
    cli(f"lae.train -m hydra/sweeper=minimiser {bare()} optimizer=sgd epochs=5")
    assert json.loads(Path("values.json").read_text()) == [np.inf, runs_of()[1].data.metrics["loss/validation"]]
