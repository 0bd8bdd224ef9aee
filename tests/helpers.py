import contextlib
import os
import shlex
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from hydra import initialize_config_dir
from hydra.core.global_hydra import GlobalHydra
from hydra.types import RunMode
from threadpoolctl import threadpool_limits

from lae import grid
from lae.checkpoint import Progress, from_npz
from lae.cli.launch import launch
from lae.config import CONFIG_DIR
from lae.engine.loop import advance
from lae.runner.plan import plan

# As in a worker: the tests run side by side, and threads would only wait for each other.
torch.set_num_threads(1)
threadpool_limits(1)

ROOT = Path(__file__).parents[1]
needs_mnist = pytest.mark.skipif(
    not Path(os.environ.get("LAE_DATA_DIR", "none"), "MNIST").exists(), reason="needs MNIST under LAE_DATA_DIR"
)


@contextlib.contextmanager
def composer(arguments):
    with initialize_config_dir(str(CONFIG_DIR), version_base="1.3"):
        loader = GlobalHydra.instance().config_loader()
        yield loader, loader.load_configuration("config", arguments, RunMode.MULTIRUN)


def request(line):
    return grid.compose(shlex.split(line))


def planned(line):
    return plan(request(line).specs)


def train(line):
    """Each run alone on the engine, with no store."""
    return [advance(run.data, [(run.spec, Progress())], np.inf)[0] for run in planned(line)]


def sweep(line):
    """A whole launch into the store, in this process."""
    return launch(request(line), inline=True)


def final(progress):
    return {name: values[-1] for name, values in progress.history.items()} | progress.metrics


def stored(progress, name="model.npz"):
    return from_npz(progress.files[name])


def command(line):
    return [sys.executable, "-m", *shlex.split(line)]


def cli(line, status=0, **options):
    result = subprocess.run(command(line), capture_output=True, text=True, timeout=240, check=False, **options)
    output = result.stdout + result.stderr
    assert result.returncode == status, output
    assert "Traceback" not in output, output
    return output


def client(uri=None):
    from mlflow import MlflowClient

    return MlflowClient(uri or f"sqlite:///{Path('mlflow.db').resolve()}")


def runs_of(kind="run", uri=None):
    own = client(uri)
    experiments = [experiment.experiment_id for experiment in own.search_experiments()]
    return own.search_runs(experiments, f"tags.`lae.kind` = '{kind}'", order_by=["attributes.start_time ASC"])


def curve(run, metric, uri=None):
    points = sorted(client(uri).get_metric_history(run.info.run_id, metric), key=lambda point: point.step)
    return [point.step for point in points], [point.value for point in points]


def assert_whole(line, uri=None):
    """One finished run for each configuration, each epoch logged once, with the results of unbroken runs."""
    runs = runs_of(uri=uri)
    assert "RUNNING" not in {run.info.status for run in runs + runs_of("sweep", uri)}
    finished = [run for run in runs if run.info.status == "FINISHED"]
    expected = dict(zip((run.planned.identity for run in planned(line)), train(line), strict=True))
    assert sorted(run.data.tags["lae.identity"] for run in finished) == sorted(expected)
    for run in finished:
        unbroken = expected[run.data.tags["lae.identity"]]
        history = from_npz(Path(client(uri).download_artifacts(run.info.run_id, "history.npz", ".")).read_bytes())
        assert "optimizer.lr" in run.data.params
        for metric, values in unbroken.curves().items():
            steps, logged = curve(run, metric, uri)
            assert steps == np.flatnonzero(~np.isnan(values)).tolist()
            np.testing.assert_allclose(logged, values[steps], rtol=1e-7)
            np.testing.assert_allclose(history[metric], values, rtol=1e-7)


def table(rows=300, features=8, seed=0):
    """Correlated normal rows with well separated eigenvalues, away from the origin."""
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(np.random.default_rng(1).normal(size=(features, min(features, 40))))[0]
    return rng.normal(size=(rows, rotation.shape[1])) * 2 * 0.7 ** np.arange(rotation.shape[1]) @ rotation.T + 0.5


def bare(values=None, name="data.npy"):
    np.save(name, table() if values is None else values)
    return f"dataset=file dataset.path={Path(name).resolve()}"


def dataset(values=None, name="data.npy"):
    """With the study's recipe, which runs for as many epochs as it is told."""
    return f"{bare(values, name)} optimizer=adam"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.05)
    return result


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def kill_tree(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(process.pid)
        for member in [root, *root.children(recursive=True)]:
            with contextlib.suppress(psutil.NoSuchProcess):
                member.kill()


@contextlib.contextmanager
def background(line, **options):
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True} | options
    with subprocess.Popen(command(line), start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                kill_tree(process)


def checkpoints(state="mlflow.db.lae"):
    return list(Path(state).rglob("[!.]*.npz"))


def require(program):
    """Skip a test that needs a program which is not installed, except in CI."""
    if not shutil.which(program) and not os.environ.get("CI"):
        pytest.skip(f"needs {program} on PATH")
    return shutil.which(program)


@contextlib.contextmanager
def mlflow_server(store, port):
    backend = store if "://" in str(store) else f"sqlite:///{store}"
    line = f"mlflow server --host 127.0.0.1 --port {port} --workers 1 --backend-store-uri {backend}"
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with background(line, env=environment, stdout=subprocess.DEVNULL) as server:
        wait_for(lambda: listens(port))
        yield server
