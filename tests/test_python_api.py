"""`lae.sweep` and `lae.Autoencoder`, as a script or a notebook uses them."""

import pickle
import subprocess
import sys
from pathlib import Path

import awkward
import nbformat
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import ROOT, dataset, runs_of, sweep, table
from hypothesis import given
from hypothesis import strategies as st
from nbclient import NotebookClient
from sklearn import datasets
from sklearn.decomposition import PCA
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_dataframe_column_names_consistency, check_estimator

import lae
from lae.geometry import principal_angles
from lae.keywords import request_of
from multirun_analysis import load

SCRIPT = """
import logging, os, random, sys
import lae
assert not {"numpy", "torch", "hydra", "mlflow", "pandas"} & sys.modules.keys()
import numpy as np, torch
logging.basicConfig(filename="log", filemode="w", level=logging.INFO)
logging.getLogger("sqlalchemy").setLevel(logging.ERROR)
print("started")

WIDTH = 3
def squash(code):
    return code.tanh()

class Net(torch.nn.Module):
    def __init__(self, features, k, gain=1.0):
        super().__init__()
        self.gain = gain
        self.first = torch.nn.Sequential(torch.nn.Linear(features, WIDTH), torch.nn.Linear(WIDTH, k))
        self.decode = torch.nn.Linear(k, features)

    def encode(self, x):
        return self.gain * squash(self.first(x))

def state():
    loggers = [logging.getLogger(name) for name in ("", "mlflow", "alembic", "sqlalchemy", "mine")]
    return (
        [(logger.level, logger.disabled, logger.propagate) for logger in loggers],
        [handler for logger in loggers for handler in logger.handlers if type(handler) is not logging.NullHandler],
        random.getstate(), np.random.get_state()[1].tolist(), np.random.get_state()[2], torch.get_rng_state().tolist(),
        torch.get_num_threads(), {name: value for name, value in os.environ.items() if name.startswith("MLFLOW")},
    )

before, rows = state(), np.load("data.npy")
first = lae.sweep(rows, epochs=2, architecture=Net)
second = lae.sweep(rows, epochs=2, architecture=["tied", Net], progress=False)
assert second.runs["run_id"][1] == first.runs["run_id"][0]
from lae.trained import load_run
from multirun_analysis import load, summarize
summarize(load(second.id))
load_run(first.runs["run_id"][0]).transform(rows)
lae.Autoencoder(architecture=Net, optimizer="adam", epochs=2, random_state=None).fit(rows)
assert state() == before
logging.info("still open")
assert open("log").read() == "INFO:root:still open\\n", open("log").read()
"""


def test_the_example_notebook_runs_in_a_real_kernel(folder):
    notebook = nbformat.read(ROOT / "examples/tour.ipynb", 4)
    NotebookClient(notebook, timeout=240, kernel_name="python3", resources={"metadata": {"path": folder}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    printed = "".join(output.get("text", "") for output in outputs)
    assert "\r100%" in printed
    assert not [output for output in outputs if output.get("name") == "stderr"]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert float(outputs[-1]["data"]["text/plain"]) > 0.9  # the pipeline's accuracy
    assert {run.data.params["architecture"] for run in runs_of()} == {"tied", "Bent"}
    assert {run.info.status for run in runs_of()} == {"FINISHED"}


def test_a_script_with_no_main_guard_and_a_class_of_its_own(folder):
    dataset()

    def run(script):
        Path("script.py").write_text(script)
        result = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, check=False)
        assert (result.returncode, result.stderr, result.stdout.count("started")) == (0, "", 1)
        return len(runs_of())

    assert run(SCRIPT) == 2
    assert run(SCRIPT.replace("def encode(self, x):", '\n    def encode(\n self, x):  # hi\n        """Doc."""')) == 2


def test_any_edit_of_a_class_without_a_file_gives_a_new_identity():
    definitions = "import torch\nMIX = torch.ones(2)\n" + SCRIPT[SCRIPT.index("WIDTH") : SCRIPT.index("def state")]
    definitions = definitions.replace("code.tanh()", "code.tanh() * MIX")

    def target(text):
        names = {"__name__": "__main__"}
        exec(text, names)
        return request_of({"architecture": names["Net"]}).specs[0].targets[0]

    edits = [("WIDTH = 3", "WIDTH = 4"), ("tanh", "relu"), ("ones", "zeros"), ("gain * ", "gain + "), ("=1.0", "=2.0")]
    assert len({target(definitions.replace(*edit)) for edit in [("", ""), *edits]}) == 6
    odd = (
        "import dataclasses, enum, functools, logging, torch.nn.functional as F\n"
        "@dataclasses.dataclass\nclass Sizes:\n    width: int = 3\nclass Kind(enum.Enum):\n    A = 1\n"
        "ODD = [Sizes(), Kind.A, torch.tanh, F.gelu, torch.device('cpu'), torch.float32, logging.getLogger('x'),"
        " functools.partial(torch.clamp, min=0), torch.nn.PReLU(), {'a', 'b'}]\n"
    )
    with_odd = f"{definitions.replace('* MIX', '* len(ODD)')}\n{odd}"
    assert target(with_odd) == target(with_odd) != target(with_odd.replace("int = 3", "int = 4"))
    assert target(definitions) == target(f"# a comment\n\n{definitions}\nUNUSED = 1")


def test_rows_in_memory_reuse_the_command_lines_runs(store):
    frame = pd.DataFrame(table(), columns=list("abcdefgh")).assign(label=list("xyz") * 100)
    frame.to_parquet("t.parquet", index=False)
    for rows, data in ((table(), dataset()), (frame, "dataset=file dataset.path=t.parquet")):
        outcomes = sweep(f"{data} k=1,2 epochs=2 optimizer.lr=0.001,0.01,0.1")
        result = lae.sweep(rows, k=range(1, 3), epochs=2, **{"optimizer.lr": np.geomspace(1e-3, 1e-1, 3)})
        assert list(result.runs["run_id"]) == [outcome.run_id for outcome in outcomes]
    assert lae.sweep(Path("t.parquet"), k=1, epochs=2, optimizer="adam").runs["run_id"][0] == outcomes[0].run_id
    columns = ["k", "optimizer.lr", "seed", "status", "run_id", "loss/test", "decoder/grassmann"]
    pd.testing.assert_frame_equal(result.runs[columns], load(result.id).runs[columns])


def test_cases_tuples_a_config_dir_and_a_dry_run(store, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    cases = [
        {"architecture": "mlp", "architecture.widths": [(4,), (5, 3)]},
        {"architecture": "deep_linear", "objective": awkward.weighted, "objective.by": 2},
        {"optimizer": "sgd", "optimizer.lr": 1e9, "batch_size": 8},
    ]
    options = {"cases": cases, "config_dir": ROOT / "examples/conf", "epochs": 2}
    assert list(lae.sweep(table(), dry_run=True, **options).runs["status"]) == ["planned"] * 4
    assert not runs_of()
    runs = lae.sweep(table(), **options).runs
    assert list(runs["status"]) == ["finished"] * 3 + ["diverged"]
    assert list(runs["architecture.widths"][:2]) == [(4,), (5, 3)]
    assert np.isnan(runs["loss/test"][3])


@pytest.mark.parametrize(
    ("rows", "grid", "words"),
    [
        (table(), {"k": 9}, "k is 1 to 8"),
        (table(), {"lr": 0.1}, "Did you mean optimizer.lr"),
        (table(), {"k": []}, "k has no value"),
        (table(), {"k": {1, 2}}, "k: a setting takes a number, text or a tuple, not a set"),
        (table(), {"seed": range(10**12)}, "limit of 20,000"),
        (table(), {"schedule": "cosin"}, "warmup_cosine"),
        (table(), {"dataset": "line"}, "either the rows or a dataset"),
        (table(), {"architecture": awkward.Layers(8, 2)}, "give a class or a function"),
        (table(), {"objective": awkward.weighted}, "objective.by needs a value"),
        (np.array([[np.nan, 1.5], *table(9, 2)]), {}, "row 1, column '0' holds nan"),
        (table(), {"cases": {"k": 2}}, "list of dicts"),
        ("nowhere.csv", {}, "no such file"),
    ],
)
def test_a_refusal_is_an_exception_and_writes_nothing(rows, grid, words):
    with pytest.raises(lae.LaeError, match=words):
        lae.sweep(rows, **grid)
    assert not Path("mlflow.db").exists()


@given(st.text(st.sampled_from("\\'\"${}, =[]*é(1"), min_size=1, max_size=8))
def test_text_stays_text_on_its_way_through_hydra(name):
    assert request_of({"tracking.name": name}).settings.tracking.name == name


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_the_estimator_passes_scikit_learns_checks():
    check_estimator(lae.Autoencoder())
    check_dataframe_column_names_consistency("Autoencoder", lae.Autoencoder())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer", "digits", "diabetes"])
def test_with_its_defaults_the_estimator_reaches_pca(name):
    rows = getattr(datasets, f"load_{name}")().data
    for k in (2, 3):
        model, pca = lae.Autoencoder(k).fit(rows), PCA(k, svd_solver="full").fit(rows)
        assert np.degrees(principal_angles(model.components_.T, pca.components_.T).max()) < 0.05
        error = np.mean((pca.inverse_transform(pca.transform(rows)) - rows) ** 2)
        assert -model.score(rows) == pytest.approx(error, rel=1e-5)
        assert model.history_["loss/train"].iloc[-1] == pytest.approx(error, rel=1e-5)
    assert not list(Path().iterdir())


@pytest.mark.filterwarnings("error")
def test_the_estimator_says_when_it_has_not_converged_and_refuses_what_it_would_ignore():
    with pytest.warns(ConvergenceWarning, match="from PCA's subspace.*Raise `epochs`"):
        lae.Autoencoder(3, epochs=1, settings={"optimizer.iterations": 1}).fit(table())
    lae.Autoencoder(3).fit(table() * [1e5, *[1] * 7])
    with pytest.warns(ConvergenceWarning, match="from PCA's subspace.*lbfgs"):
        lae.Autoencoder(optimizer="adam").fit(table())
    for options, words in [
        ({"settings": {"k": 3}}, "sets already"),
        ({"lr": 1}, "adam"),
        ({"preprocess": None}, "none"),
        ({"optimizer": "adam", "settings": {"search": "tpe", "optimizer.lr": "interval(0.01,0.1)"}}, "one run"),
    ]:
        with pytest.raises(ValueError, match=words):
            lae.Autoencoder(**options).fit(table())


@pytest.mark.filterwarnings("error")
def test_the_estimators_mlp_follows_a_curve():
    x = np.random.default_rng(0).uniform(-1, 1, 600)
    train, test = np.split(np.column_stack([x, x**2 + np.random.default_rng(1).normal(0, 0.03, 600)]), [400])
    assert lae.Autoencoder(1, architecture="mlp").fit(train).score(test) > lae.Autoencoder(1).fit(train).score(test) / 5


def test_the_estimator_in_a_pipeline_and_a_search():
    rows, labels = datasets.load_wine(as_frame=True, return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), lae.Autoencoder(), LogisticRegression()).set_output(transform="pandas")
    search = GridSearchCV(pipeline, {"autoencoder__k": [1, 4]}, cv=3).fit(rows, labels)
    assert (search.best_params_, search.best_score_ > 0.9) == ({"autoencoder__k": 4}, True)
    best = pickle.loads(pickle.dumps(search.best_estimator_))
    assert list(best["autoencoder"].feature_names_in_) == list(rows)
    assert list(best[:-1].transform(rows)) == [f"autoencoder{unit}" for unit in range(4)]


def test_the_estimator_trains_as_a_sweep_does(store):
    settings = {"architecture": "mlp", "optimizer": "adam", "epochs": 3, "batch_size": 16}
    [run_id] = lae.sweep(table(), seed=4, **settings).runs["run_id"]
    from lae.trained import load_run

    rows = table()[np.random.RandomState(42).permutation(300)[60:]]
    with torch.no_grad():
        codes = lae.Autoencoder(random_state=4, **settings).fit_transform(rows)
    np.testing.assert_allclose(codes, load_run(run_id).transform(rows), rtol=1e-10)
