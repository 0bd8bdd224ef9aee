import http.server
import shutil
import ssl
import subprocess
import threading
from pathlib import Path

import pytest
from helpers import (
    assert_whole,
    background,
    checkpoints,
    cli,
    dataset,
    free_port,
    kill_tree,
    listens,
    mlflow_server,
    runs_of,
    sweep,
    wait_for,
)

from lae.errors import LaeError
from lae.trained import load_run
from multirun_analysis import list_sweeps, load
from multirun_analysis.report import Report

SILENT = {"stdout": subprocess.DEVNULL}


def test_a_tracking_server_that_is_lost_midway(store):
    port, line = free_port(), f"{dataset()} k=1,2 seed=0,1 epochs=40 batch_size=1 dtype=float64"
    uri = f"http://127.0.0.1:{port}"
    launch = f"lae.train -m {line} tracking.uri={uri} compute.checkpoint_seconds=0.1"
    with mlflow_server(store, port) as server, background(launch) as process:
        wait_for(runs_of)
        kill_tree(server)
        output = process.communicate(timeout=120)[0]
    assert process.returncode == 1
    assert "the server does not answer. Finished work is kept" in output
    assert "Traceback" not in output
    assert checkpoints(".state")
    with mlflow_server(store, port):
        outcomes = sweep(f"{line} tracking.uri={uri}")
        assert_whole(line, uri)
        Report(load(store=uri)).publish()
        assert len(runs_of("summary", uri)) == 2
        assert load_run(outcomes[0].run_id, uri).transform([[0] * 8]).shape == (1, 1)


def test_a_server_that_dies_amid_its_answer():
    class Dying(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\n")

    with http.server.HTTPServer(("127.0.0.1", 0), Dying) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(LaeError, match="the server does not answer"):
            load(store=f"http://127.0.0.1:{server.server_port}")


def test_a_certificate_that_is_not_trusted_is_named():
    make = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -keyout key.pem -out certificate.pem"
    subprocess.run(make.split(), check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("certificate.pem", "key.pem")
    with http.server.HTTPServer(("127.0.0.1", 0), http.server.BaseHTTPRequestHandler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.handle_request, daemon=True).start()
        with pytest.raises(LaeError, match=r"TLS.*self.signed certificate.*MLFLOW_TRACKING_SERVER_CERT_PATH"):
            load(store=f"https://127.0.0.1:{server.server_port}")


def test_a_store_that_a_plugin_opens(store, folder):
    Path("lab_store-1.dist-info").mkdir()
    Path("lab_store-1.dist-info/METADATA").write_text("Metadata-Version: 2.1\nName: lab-store\nVersion: 1\n")
    Path("lab_store-1.dist-info/entry_points.txt").write_text("[mlflow.tracking_store]\nlab = lab_store:open_store\n")
    Path("lab_store.py").write_text(
        "def open_store(store_uri, artifact_uri):\n"
        "    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore\n"
        f"    return SqlAlchemyStore('sqlite:///{store}', '{folder}/files')\n"
    )
    line = f"{dataset()} epochs=1 dtype=float64"
    cli(f"lae.train {line} tracking.uri=lab://workspace")
    assert_whole(line)
    with pytest.raises(LaeError, match="no installed plugin"):
        load(store="unheard://workspace")


def test_postgresql_shared_by_two_people(postgres, folder, monkeypatch):
    line = f"{dataset()} epochs=1 dtype=float64 tracking.uri={postgres}"
    monkeypatch.setenv("LOGNAME", "first")
    sweep(f"{line} dry_run=true")
    with pytest.raises(LaeError, match="there is no store"):  # the dry run made no tables
        load(store=postgres)
    Path("passing").mkdir()
    output = cli(f"lae.train {line} tracking.name=mine", cwd="passing")
    assert "hunter2" not in output + str(runs_of("sweep", postgres))
    Path("passing").rmdir()  # nothing was put there
    assert_whole(line, postgres)

    monkeypatch.setenv("LOGNAME", "second")
    with pytest.raises(LaeError, match="holds no sweep of second's"):
        load(store=postgres)
    sweep(f"{line} k=1 tracking.name=mine tracking.experiment=apart tracking.artifacts=files")
    assert len(list(Path("files").rglob("model.npz"))) == 1

    monkeypatch.setenv("LOGNAME", "first")
    ours, theirs = list_sweeps(postgres)["id"]
    assert [results.sweeps[0].id for results in (load(store=postgres), load("mine", store=postgres))] == [ours] * 2
    assert "another person's" in cli(f"multirun_analysis report --sweep {theirs} --store {postgres}")
    assert not runs_of("summary", postgres)


def test_a_dask_cluster_that_loses_a_worker(store, folder):
    port, line = free_port(), f"{dataset()} k=1,2 seed=0,1,2 epochs=60 batch_size=1 dtype=float64"
    (folder / "elsewhere").mkdir()
    apart = {"cwd": folder / "elsewhere", **SILENT}
    local = "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0"
    worker = f"dask worker tcp://127.0.0.1:{port} {local} --nthreads 1 --no-nanny"
    with (
        background(f"dask scheduler {local} --port {port}", **apart),
        background(worker, **apart) as doomed,
        background(worker, **apart),
    ):
        import distributed

        with distributed.Client(f"tcp://127.0.0.1:{port}", timeout=120, set_as_default=False) as dask:
            dask.wait_for_workers(2)
        with background(
            f"lae.train -m {line} compute.scheduler=tcp://127.0.0.1:{port} compute.checkpoint_seconds=0.1"
        ) as process:
            wait_for(lambda: len(checkpoints()) > 2 or process.poll() is not None)
            assert process.poll() is None, process.stdout.read()
            doomed.kill()
            output = process.communicate(timeout=200)[0]
    assert process.returncode == 0, output
    assert "Traceback" not in output
    assert_whole(line)
    assert not list((folder / "elsewhere").iterdir())


def test_a_dask_cluster_that_loses_its_last_worker_says_so_and_goes_on(store, folder):
    port, line = free_port(), f"{dataset()} epochs=80 batch_size=1 dtype=float64"
    # The workers cannot import the tests' modules, and need not: the user's code travels with the work.
    line += " ~architecture +architecture={_target_:awkward.Transposed}"
    shutil.copy(Path(__file__).with_name("awkward.py"), folder)
    (folder / "elsewhere").mkdir()
    apart = {"cwd": folder / "elsewhere", **SILENT}
    local = "--host 127.0.0.1 --no-dashboard --dashboard-address 127.0.0.1:0"
    worker = f"dask worker tcp://127.0.0.1:{port} {local} --nthreads 1 --no-nanny"
    launch = f"lae.train {line} compute.scheduler=tcp://127.0.0.1:{port} compute.checkpoint_seconds=0.1"
    with background(f"dask scheduler {local} --port {port}", **apart), background(worker, **apart) as doomed:
        wait_for(lambda: listens(port))
        with Path("output").open("w") as output, background(launch, stdout=output) as process:
            wait_for(lambda: checkpoints() or process.poll() is not None)
            before = len(Path("output").read_text())
            doomed.kill()
            wait_for(lambda: "has no workers. Waiting" in Path("output").read_text()[before:], 30)
            with background(worker, **apart):
                assert process.wait(120) == 0, Path("output").read_text()
    assert_whole(line)


def test_an_absent_scheduler():
    with pytest.raises(LaeError, match="no Dask scheduler answers"):
        sweep(f"compute.scheduler=tcp://127.0.0.1:{free_port()}")


@pytest.mark.parametrize("stock", ["hydra/sweeper=basic", "hydra/launcher=joblib", "hydra/launcher=submitit_local"])
def test_hydras_stock_launchers(store, stock):
    line = f"{dataset()} k=1,2 epochs=3 dtype=float64"
    cli(f"lae.train -m {line} {stock}")
    assert_whole(line)
    [parent] = runs_of("sweep")
    assert parent.info.status == "FINISHED"
    assert "k=1,2" in parent.data.tags["lae.command"]
    assert len(load().finished) == 2


def test_main_returns_the_objective(store):
    from helpers import composer
    from hydra.core.hydra_config import HydraConfig

    from lae.train import main

    with composer([*dataset().split(), "epochs=1"]) as (_, config):
        HydraConfig.instance().set_config(config)
        assert main(config) == runs_of()[0].data.metrics["loss/test"]
