import pickle
import pickletools
import subprocess
import sys
import zipfile
from pathlib import Path

import awkward
import mlflow.pyfunc
import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from helpers import dataset, sweep, table

from lae import apply
from lae.data.mnist import Mnist
from lae.trained import load_run

FRAME = pd.DataFrame(table() * 500 + 1e4, columns=list("abcdefgh")).astype({"b": "int64", "c": "float32"})
# It runs the models that need no PyTorch first, while that cannot be imported either.
WITHOUT_LAE = """
import pickle, sys
from pathlib import Path
sys.modules.update(lae=None, awkward=None, torch=None)
import mlflow.pyfunc
cases = pickle.loads(Path("cases").read_bytes())
codes = {}
for name, inputs in cases.items():
    if name == "mlp":
        del sys.modules["torch"]
    model = mlflow.pyfunc.load_model(name)
    codes[name] = [model.predict(rows) for rows in inputs]
Path("codes").write_bytes(pickle.dumps(codes))
"""


class Branching(awkward.Layers):
    def encode(self, x):
        return self.first(x) if x.sum() > 0 else -self.first(x)


class DrawsWithNumpy(awkward.Layers):
    def encode(self, x):
        return self.first(x) + np.random.rand()  # noqa: NPY002


def trained(line):
    return sweep(f"{line} k=2 epochs=2")[0].run_id


def module(target):
    return f"~architecture +architecture={{_target_:{target}}}"


@pytest.fixture
def export(store, monkeypatch):
    def run(line):
        monkeypatch.setattr(sys, "argv", ["apply", "export", *line.split()])
        apply.main()

    return run


def contents(path):
    """The bytes of each file below `path`, with archives opened."""

    def unpack(name, file):
        if not zipfile.is_zipfile(file):
            file.seek(0)
            yield name, file.read()
            return
        with zipfile.ZipFile(file) as archive:
            for member in archive.namelist():
                with archive.open(member) as inner:
                    yield from unpack(f"{name}/{member}", inner)

    files = {}
    for name in filter(Path.is_file, Path(path).rglob("*")):
        with name.open("rb") as file:
            files.update(unpack(name.as_posix(), file))
    return files


def is_pickle(content):
    try:
        return content.startswith(pickle.PROTO) and bool(list(pickletools.genops(content)))
    except ValueError:
        return False


def test_the_search_for_pickles_finds_pytorchs(folder):
    torch.save(torch.ones(2), "tensor.pt")
    assert any(map(is_pickle, contents(folder).values()))


def test_an_export_gives_the_runs_codes_where_lae_cannot_be_imported(export):
    FRAME.to_parquet("t.parquet")
    named = "dataset=file dataset.path=t.parquet"
    linear = trained(named)
    assert load_run(linear).preprocessing["unit"] != 1
    shuffled = FRAME[list("hgfedcba")]
    tables = [FRAME, shuffled, FRAME.astype("int64"), FRAME[:1]]
    pixels = Mnist("MNIST").read_subset().values[:1500]
    images = [pixels.astype("float64")]
    cases = {
        "linear": (linear, tables),
        "pca": (linear, tables),
        "mnist": (trained("dataset=mnist split=subset10k"), images),
        "mlp": (trained(f"{named} architecture=mlp preprocess=standardize"), tables),
    }
    for name in ("Rectified", "Normalised", "MakesFloat32", "InPlace", "ColumnMajor", "Annealed"):
        cases[name] = (trained(f"{dataset()} {module(f'awkward.{name}')}"), [table(), table()[:1]])

    for name, (run_id, _) in cases.items():
        export(f"{run_id} --out {name} {'--pca' if name == 'pca' else ''}")
        files = contents(name)
        assert not [path for path, content in files.items() if is_pickle(content) or "example" in path]
        requirements = {line.partition("==")[0] for line in files[f"{name}/requirements.txt"].decode().split()}
        assert requirements - {"torch"} == {"mlflow", "numpy", "pandas"}
        assert ("torch" in requirements) == (name not in ("linear", "pca", "mnist"))
    Path("cases").write_bytes(pickle.dumps({name: inputs for name, (_, inputs) in cases.items()}))
    process = subprocess.run([sys.executable, "-c", WITHOUT_LAE], capture_output=True, text=True, check=False)
    assert process.returncode == 0, process.stderr
    assert "warn" not in process.stderr.lower(), process.stderr

    codes = pickle.loads(Path("codes").read_bytes())
    for name, (run_id, inputs) in cases.items():
        run = load_run(run_id, pca=name == "pca")
        for rows, predicted in zip(inputs, codes[name], strict=True):
            np.testing.assert_allclose(predicted, run.transform(rows), rtol=0, atol=1e-6, err_msg=name, strict=True)


def test_an_export_describes_itself_and_refuses_bad_rows(export, recwarn):
    FRAME.to_parquet("t.parquet")
    run_id = trained("dataset=file dataset.path=t.parquet")
    export(f"{run_id} --out model")
    model = mlflow.pyfunc.load_model("model")
    assert not [warning for warning in recwarn if warning.category is UserWarning]
    assert model.metadata.get_output_schema().inputs[0].shape == (-1, 2)
    assert model.metadata.metadata == {"run_id": run_id, "pca": False}
    assert model.metadata.get_input_schema().input_names() == list(FRAME)
    for request in (FRAME.iloc[:, ::-1].to_dict("list"), FRAME.iloc[:, ::-1].to_dict("records")):
        np.testing.assert_allclose(model.predict(request), model.predict(FRAME))
    for rows, words in [
        (FRAME.drop(columns="c"), r"missing inputs \['c'\]"),
        (FRAME.assign(c="text"), "must hold numbers"),
        (FRAME.assign(c=FRAME["c"].shift(-1)), "row 300 holds a missing"),
        (np.ones((3, 9)), "missing inputs"),
    ]:
        with pytest.raises((ValueError, mlflow.MlflowException), match=words):
            model.predict(rows)


@pytest.mark.parametrize(("name", "words"), [("Branching", "data-dependent"), ("DrawsWithNumpy", "other codes")])
def test_a_module_that_cannot_be_traced_is_refused(export, capfd, name, words):
    run_id = trained(f"{dataset()} {module(f'test_export.{name}')}")
    capfd.readouterr()
    with pytest.raises(SystemExit, match=f"test_export.{name} cannot be exported: .*{words}"):
        export(f"{run_id} --out model")
    assert capfd.readouterr() == ("", "")
    assert not list(Path().glob("*model*"))


def test_a_program_that_pytorch_would_pickle_is_refused(export, monkeypatch):
    run_id = trained(f"{dataset()} architecture=mlp")
    monkeypatch.setattr("torch.export.pt2_archive._package._should_use_pickle", lambda _: True)
    with pytest.raises(SystemExit, match="only as a pickle"):
        export(f"{run_id} --out model")


def test_only_an_unchanged_export_is_replaced_and_never_by_half_of_one(export, monkeypatch):
    Path("data").mkdir()
    Path("model").mkdir()
    run_id = trained(dataset(name="data/rows.npy"))
    export(f"{run_id} --out model")
    mlflow.pyfunc.load_model("model")
    export(f"{run_id} --out model --pca")
    assert yaml.safe_load(Path("model/MLmodel").read_text())["metadata"]["pca"]

    Path("model/notes.txt").write_text("mine")
    before = contents("model")
    with pytest.raises(SystemExit, match="add --overwrite"):
        export(f"{run_id} --out model")
    for out, words in {"data": "training data", "mlflow.db": "store", "mlartifacts": "store's files"}.items():
        with pytest.raises(SystemExit, match=f"would overwrite the {words}"):
            export(f"{run_id} --out {out} --overwrite")

    def fill_the_disk(path, **_):
        Path(path).mkdir()
        Path(path, "MLmodel").write_text("half")
        raise OSError(28, "full")

    with monkeypatch.context() as patch:
        patch.setattr(mlflow.pyfunc, "save_model", fill_the_disk)
        with pytest.raises(SystemExit, match="model cannot be written: No space"):
            export(f"{run_id} --out model --overwrite")
    assert contents("model") == before
    assert list(Path().glob("*model*")) == [Path("model")]
    export(f"{run_id} --out model --overwrite")
    assert not Path("model/notes.txt").exists()


@pytest.mark.parametrize(
    ("line", "words"),
    [("export ID rows.csv --out model", "takes no input"), ("encode ID --out o.csv", "required: input")],
)
def test_only_export_goes_without_an_input(monkeypatch, capsys, line, words):
    monkeypatch.setattr(sys, "argv", ["apply", *line.split()])
    with pytest.raises(SystemExit):
        apply.main()
    assert words in capsys.readouterr().err
