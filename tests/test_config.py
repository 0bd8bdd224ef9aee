import shlex

import numpy as np
import pytest
from helpers import ROOT, cli, composer, dataset, final, planned, request, train
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.overrides_parser import OverridesParser

from lae import factors, grid
from lae.checkpoint import Progress
from lae.engine.loop import advance
from lae.errors import LaeError
from lae.runner import packing
from lae.runner.packing import Member

PRESETS = sorted(path.stem for path in (ROOT / "conf/experiment").glob("*.yaml"))


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("k=8,0", "k=0: should be greater than 0"),
        ("k=2.5", "k=2.5: should be a valid integer"),
        ("k=8,700", "k=700: .* so k is 1 to 656"),
        ("optimizer.lr=-1", "optimizer.lr=-1: should be greater than 0"),
        ("optimizer.lr=nan", "optimizer.lr=nan: should be a finite number"),
        ("optimizer.lr=1e-6", "below schedule.min_lr"),
        ("batch_size=0", "batch_size=0: should be greater than 0"),
        ("dtype=float16", "should be 'float32' or 'float64'"),
        ("device=gpu", "should be cpu, cuda"),
        ("+optimizer.rate=1", "optimizer.rate=1: there is no such setting"),
        ("dataset=file", "dataset.path needs a value"),
        ("dataset=line split=subset10k", "use split=holdout"),
        ("dataset=line downstream=true", "needs labels"),
        ("objective=l2 objective.strength=1", "collapses the last unit"),
        ("objective=rotation optimizer=lbfgs", "no line to search"),
        ("objective=nested architecture=mlp", "linear architectures"),
        ("optimizer=lbfgs batch_size=64", "full batch"),
        ("architecture._target_=nowhere.Model", "cannot be imported"),
        ("rerun=true,false", "cannot be swept"),
        ("seed=range(1000000000000)", "limit of 20,000"),
        ("seed=range(0)", "grid is empty"),
        ("optimizer.lr=interval(0,1)", "lists and ranges"),
        ("'optimizer.lr=tag(log,interval(1e-4,1))'", r"geomspace\(1e-4"),
        ("'optimizer.lr=logspace(-4,-1,4)'", r"geomspace\(1e-4"),
        ("'optimizer.lr=geomspace(0,1,4)'", "two ends above 0"),
        ("optimizer=adam,lbfgs optimizer.lr=0.1", "use cases"),
        ("architecture=tied,mlp objective=mse,nested", "use cases"),
        ("k,epochs=1,2", "use cases"),
        ("cases=[1,2]", "list of sets of settings"),
    ],
)
def test_bad_config_is_refused_with_its_value(line, words):
    with pytest.raises(LaeError, match=words):
        planned(line)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("k=8 -m seed=0,-1", "seed=-1"),
        ("-m schedule=cosine,cosin", "warmup_cosine"),
        ("-m --cfg job", "dry_run=true"),
        ("lr=0.1", "Did you mean optimizer.lr?"),
        ("dataset.path=x.csv", "a setting of dataset=file"),
        ("-m k=4, 8", "cannot read 'k=4,'"),
        ("k=4,8", "add -m"),
        ("cases=[{k:4}]", "add -m"),
    ],
)
def test_a_refusal_writes_nothing(folder, line, words):
    assert words in cli(f"lae.train {line}", status=1)
    assert not list(folder.iterdir())


@pytest.mark.parametrize(
    "line",
    [
        "k=8,16 schedule=cosine,step seed=range(2) init_seed=3",
        "optimizer.lr=0.1,0.01 optimizer=adam,sgd batch_size=null,5 ++epochs=3",
        "dataset=line,mnist optimizer=adam,lbfgs split.train_rows=null,50",
        "architecture=mlp architecture.widths=[4],[8,2] 'shuffle_seed=${k},1' k=3,4",
    ],
)
def test_the_grid_gives_hydras_own_configs(line):
    arguments = shlex.split(line)
    with composer(arguments) as (loader, master):
        [jobs] = BasicSweeper.split_arguments(OverridesParser.create(loader).parse_overrides(arguments), None)
        configs = [loader.load_sweep_config(master, job) for job in jobs]
    assert list(request(line).specs) == [grid.resolve(own, own.hydra)[0] for own in configs]


def test_options_bring_their_settings_and_the_command_line_wins():
    [line], [overridden], [lbfgs] = (
        request(own).specs for own in ("dataset=line", "dataset=line k=2 split=holdout", "optimizer=lbfgs")
    )
    assert (line.k, line.choice("split"), overridden.k, overridden.choice("split")) == (1, "official", 2, "holdout")
    assert (lbfgs.batch_size, lbfgs.dtype, lbfgs.choice("schedule")) == (None, "float64", "constant")


def test_cases_pair_settings_and_geomspace_spaces_them():
    line = "k=geomspace(2,8,3) seed=5 'cases=[{optimizer:lbfgs,seed:1},{optimizer.lr:\"geomspace(1e-3,1e-1,2)\"}]'"
    specs = request(line).specs
    assert [(spec.k, spec.seed, spec.choice("optimizer")) for spec in specs[:3]] == [(k, 1, "lbfgs") for k in (2, 4, 8)]
    assert [(spec.k, spec.seed, spec.optimizer.lr) for spec in specs[3:]] == [
        (k, 5, lr) for k in (2, 4, 8) for lr in (1e-3, 1e-1)
    ]


def test_each_preset_keeps_its_grid():
    assert len(request("experiment=paper3").specs) == 48
    assert len(request("experiment=paper1,sensitivity").specs) == 20 + 25
    assert [spec.k for spec in request("experiment=paper1 k=5 seed=0").specs] == [5]
    assert [spec.k for spec in request("experiment=paper1 ++k=5 seed=0").specs] == [5]


@pytest.mark.parametrize("preset", PRESETS)
def test_every_preset_trains(preset):
    # On the bundled images, so that it needs no download.
    small = {"nonlinear": "", "rows": "split=subset10k split.train_rows=1024,2048", "gap_or_k": "", "rate_law": ""}
    small |= {"collapse": "", "tuned": "split.train_rows=800 optimizer.lr=0.01 schedule=cosine"}
    data = small.get(preset, "dataset=mnist split=subset10k split.train_rows=800")
    ks = "" if preset in ("nonlinear", "collapse") else "k=4,8" if preset in ("paper1", "paper2") else "k=8"
    for run in planned(f"experiment={preset} seed=0 epochs=3 {ks} {data}"):
        [result] = advance(run.data, [(run.spec, Progress())], np.inf)
        assert result.status == "finished", result.error
        assert (
            result.metrics["pca/loss_train"] * (0.999 if run.spec.choice("architecture") != "mlp" else 0)
            < final(result)["loss/train"]
        )
        assert final(result)["loss/train"] < result.history["loss/train"][0]
        if run.spec.downstream:
            assert 0.2 < result.metrics["accuracy/codes"] < result.metrics["accuracy/raw"]


def test_accuracy_is_scikit_learns_on_the_published_protocol():
    [run] = train("k=8 epochs=0 init=pca architecture=tied_bias preprocess=none downstream=true")
    assert [run.metrics[f"accuracy/{on}"] for on in ("codes", "pca", "raw")] == pytest.approx(
        [0.772, 0.772, 0.891], abs=0.002
    )


def test_identity_follows_content_not_place_or_settings():
    def identity(line):
        return planned(line)[0].planned.identity

    here, there = dataset(), dataset(name="copy.npy")
    assert identity(here) == identity(
        f"{there} compute.workers=7 tracking.experiment=x optimizer.lr=0.0010 seed=4 init_seed=0 shuffle_seed=0"
    )
    others = [
        f"{here} {change}" for change in ("optimizer.eps=1e-7", "shuffle_seed=1", "split.seed=1", "dtype=float64")
    ]
    changed = np.load("data.npy")
    changed[5, 5] += 1e-9
    assert len({identity(line) for line in [here, *others, dataset(changed, "other.npy")]}) == 6


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("schedule=cosine,step k=1,2 seed=0,1", ["k", "schedule", "seed"]),
        ("optimizer=adam,sgd optimizer.lr=0.1,0.2", ["optimizer", "optimizer.lr"]),
        ("optimizer=adam,lbfgs init_seed=0,1", ["optimizer", "init_seed"]),
    ],
)
def test_factors(line, expected):
    assert factors.varying([spec.params for spec in request(line).specs]) == expected


def test_packs_share_batches_and_balance():
    packs = packing.pack([Member(run, Progress()) for run in planned("k=8,32,64,128 schedule=cosine,constant")], 2)
    assert [sorted(run.spec.k for run, _ in pack) for pack in packs] == [[8, 32, 64, 128]] * 2
    packs = packing.pack([Member(run, Progress()) for run in planned("k=2,3 seed=0,1 architecture=tied,mlp")], 1)
    assert sorted(map(len, packs)) == [1, 1, 1, 1, 2, 2]
