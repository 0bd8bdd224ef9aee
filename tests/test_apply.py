"""`lae.apply` harms no file, shifts no row, and runs no code that it was not asked to."""

import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import background, dataset, sweep, table, wait_for

from lae import apply
from lae.data.files import File
from lae.errors import LaeError
from lae.trained import load_run

FRAME = pd.DataFrame(table(), columns=list("abcdefgh"))


@pytest.fixture
def run_id(store):
    FRAME.to_csv("train.csv", index=False)
    FRAME[:20].to_csv("new.csv", index=False)
    return sweep("dataset=file dataset.path=train.csv epochs=1")[0].run_id


@pytest.fixture
def run_apply(monkeypatch):
    def call(line):
        monkeypatch.setattr(sys, "argv", ["apply", *line.split()])
        apply.main()

    return call


def test_only_its_own_output_is_replaced_unasked(run_id, run_apply, monkeypatch):
    Path("elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    line, training = f"encode {run_id} ../new.csv --store ../mlflow.db", Path("../train.csv").read_bytes()
    with pytest.raises(SystemExit, match="add --overwrite"):
        run_apply(f"{line} --out ../train.csv")
    assert Path("../train.csv").read_bytes() == training

    run_apply(f"{line} --out codes.csv")
    run_apply(f"{line} --out codes.csv --pca")
    pd.read_csv("codes.csv").assign(note="mine").to_csv("codes.csv")
    with pytest.raises(SystemExit, match="add --overwrite"):
        run_apply(f"{line} --out codes.csv")
    run_apply(f"{line} --out codes.csv --overwrite")
    assert list(pd.read_csv("codes.csv")) == ["code1", "code2"]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_a_row_of_empty_cells_keeps_its_place(run_id, run_apply, separator):
    empty, rows = [0, 5, 6, 8195, 8999], pd.concat([FRAME] * 30, ignore_index=True)
    expected = load_run(run_id).transform(rows)
    rows.loc[empty] = expected[empty] = np.nan
    Path("gaps.csv").write_text(f"A title\n\n{rows.to_csv(index=False, sep=separator)}\n")
    for name, read in {"out.csv": pd.read_csv, "out.parquet": pd.read_parquet, "out.npy": np.load}.items():
        run_apply(f"encode {run_id} gaps.csv --out {name}")
        np.testing.assert_allclose(read(name), expected)
    run_apply(f"score {run_id} gaps.csv --out out.csv")
    assert np.flatnonzero(pd.read_csv("out.csv")["anomaly"].isna()).tolist() == empty


def test_an_empty_row_is_kept_at_k_1_and_without_a_header(store, run_apply):
    run_id = sweep(f"{dataset()} k=1 epochs=1")[0].run_id
    rows = pd.DataFrame(table(9))
    rows.loc[[0, 4]] = np.nan
    rows.to_csv("gaps.tsv", sep="\t", header=False, index=False)
    run_apply(f"encode {run_id} gaps.tsv --out out.csv")
    assert pd.read_csv("out.csv")["code1"].isna().tolist() == rows[0].isna().tolist()
    Path("titled.tsv").write_text("Title\tx\n\t\n" + FRAME.to_csv(sep="\t", index=False))
    np.testing.assert_array_equal(File("titled.tsv").read().values, FRAME)


def test_a_full_disk_is_named(run_id):
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c"]  # a mount that only this command sees
    mount = "mkdir -p small && mount -t tmpfs -o size=8k none small"
    if subprocess.run(shlex.join([*private, mount]), shell=True, check=False).returncode:
        pytest.skip("needs a mount namespace")
    command = f"{sys.executable} -m lae.apply reconstruct {run_id} train.csv --out small/rows.npy"
    script = f"{mount} && {command}; echo $?; ls -A small"
    result = subprocess.run([*private, script], capture_output=True, text=True, check=False)
    assert result.stderr == "Error: small/rows.npy cannot be written: No space left on device\n"
    assert result.stdout.endswith("\n1\n")


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_no_temporary_copy_outlives_a_signal(run_id, number, monkeypatch):
    def copies():
        return list(Path(".cache/lae").glob("*/"))

    os.mkfifo("endless.csv")
    Path("small.py").write_text(
        "import lae.apply, lae.data.source as s, lae.data.delimited as d\n"
        "s.IN_MEMORY_BYTES, d.BLOCK_CHARACTERS = 0, 100_000\n"
        "lae.apply.main()\n"
    )
    line = f"small encode {run_id} endless.csv --out codes.csv"
    with background(line) as process, Path("endless.csv").open("w") as pipe:
        pipe.write(pd.concat([FRAME] * 100).to_csv(index=False))  # more than one block
        pipe.flush()
        wait_for(copies)
        process.send_signal(number)
        assert "Traceback" not in process.communicate(timeout=60)[0]
    if number == signal.SIGKILL:  # only the next command that needs a copy can clear up
        monkeypatch.setattr("lae.data.source.IN_MEMORY_BYTES", 0)
        File("new.csv").read()
    assert not list(Path(".cache/lae").iterdir())


def test_the_store_can_name_no_function_to_call(store, run_apply, monkeypatch):
    Path("marker.py").write_text("from pathlib import Path\ndef make(features, k):\n    Path('called').touch()\n")
    monkeypatch.syspath_prepend(Path.cwd())
    [outcome] = sweep(f"{dataset()} epochs=1 ~architecture +architecture={{_target_:awkward.factory}}")
    line = f"encode {outcome.run_id} data.npy --out codes.npy"
    with pytest.raises(SystemExit, match=r"awkward\.factory, which is no torch\.nn\.Module class.*--trust"):
        run_apply(line)
    run_apply(f"{line} --trust")
    np.testing.assert_array_equal(np.load("codes.npy"), load_run(outcome.run_id, trust=True).transform(table()))

    config = Path("mlartifacts", outcome.run_id, "artifacts/config.yaml")
    config.write_text(config.read_text().replace("awkward.factory", "marker.make"))
    run_apply(f"{line} --pca")
    assert "marker" not in sys.modules
    with pytest.raises(LaeError, match="trust=True"):
        load_run(outcome.run_id)
    assert not Path("called").exists()
