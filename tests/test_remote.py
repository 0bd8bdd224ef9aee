import contextlib
import http.server
import os
import subprocess
import threading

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
    runs_of,
    sweep,
    wait_for,
)

from lae.errors import LaeError
from lae.trained import load_run
from multirun_analysis import load
from multirun_analysis.report import Report

SILENT = {"stdout": subprocess.DEVNULL}


@contextlib.contextmanager
def mlflow_server(store, port):
    line = f"mlflow server --host 127.0.0.1 --port {port} --workers 1 --backend-store-uri sqlite:///{store}"
    with background(line, env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}, **SILENT) as server:
        wait_for(lambda: listens(port))
        yield server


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
