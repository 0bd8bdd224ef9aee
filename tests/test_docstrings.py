"""Every public name explains itself, with an example that runs."""

import doctest
import importlib
import inspect
import pkgutil

from helpers import dataset, sweep, table

import lae
import multirun_analysis
from lae import geometry, trained
from multirun_analysis import figures

NOT_FOR_IMPORT = ("lae.tracking.exported_model", "multirun_analysis.__main__")


def test_the_examples_run(store):
    run_id = sweep(f"{dataset()} k=2 epochs=3")[0].run_id
    space = "'optimizer.lr=tag(log,interval(1e-3,1e-1))' schedule=cosine,constant"
    sweep(f"{dataset()} search=tpe search.trials=16 search.final_seeds=0 {space} epochs=10 tracking.name=search")
    sweep(f"{dataset()} k=1,2 schedule=cosine,constant seed=0,1,2 epochs=3 tracking.name=demo")
    names = [
        info.name
        for top in (lae, multirun_analysis)
        for info in pkgutil.walk_packages(top.__path__, f"{top.__name__}.")
    ]
    options = {
        "extraglobs": {"RUN_ID": run_id, "rows": table()},
        "optionflags": doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE,
    }
    # The analysis first, while "demo" is the latest sweep.
    results = [
        doctest.testmod(importlib.import_module(name), **options) for name in names[::-1] if name not in NOT_FOR_IMPORT
    ]
    assert sum(result.failed for result in results) == 0
    assert sum(result.attempted for result in results) > 100


def test_each_public_name_has_an_example():
    public = [getattr(module, name) for module in (lae, multirun_analysis, figures) for name in module.__all__]
    public += [trained.load_run, trained.TrainedRun, geometry.principal_angles, geometry.grassmann_distance]
    for thing in public:
        assert "Examples\n--------\n" in inspect.getdoc(thing), thing
        if inspect.isfunction(thing):
            assert all(f"{part}\n---" in inspect.getdoc(thing) for part in ("Parameters", "Returns")), thing
