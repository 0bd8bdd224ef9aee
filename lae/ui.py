"""python -m lae.ui: the MLflow UI on the sweeps' store, on loopback."""

import argparse
import contextlib
import os
import socket
import subprocess
import sys
import tempfile
import time
import webbrowser

from lae.errors import LaeError, exit_on_error
from lae.interrupts import Interrupts
from lae.passwords import masked
from lae.tracking import names
from lae.tracking.location import STORE_HELP, Location
lazy from lae.tracking import upkeep
lazy from lae.tracking.people import mine
lazy from lae.tracking.store import Store
lazy from lae.tracking.sweeps import choose

HOST = "127.0.0.1"


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _show(url: str, browser: bool) -> None:
    print(f"MLflow UI: {masked(url)}", flush=True)
    if browser and sys.stdout.isatty():
        webbrowser.open(url)


def _prepare(store: Store, name: str | None) -> str:
    """Mend what dead launches left, and return the page of the sweep with this `name`, or else of the latest."""
    with contextlib.suppress(LaeError), store.guard(), store.lock():  # a store that we may only read is shown as it is
        upkeep.mend(store)
    sweeps = store.search("sweep") if name is None else choose(store, [name])
    if not sweeps:
        return ""
    sweep = (mine(sweeps) or sweeps)[-1]
    with contextlib.suppress(LaeError):
        upkeep.refresh(store, sweep)
    return names.sweep_page(sweep.experiment_id, sweep.id)


def serve(location: Location, sweep: str | None, port: int, browser: bool) -> None:
    """Show a sweep's table. Unless the store is a server already, run one until Ctrl-C."""
    store = Store(location)
    page = _prepare(store, sweep)
    if location.is_server:
        _show(f"{location.uri}/{page}", browser)
        return
    if not 0 < port < 65536 or _is_listening(port):
        raise LaeError(f"port {port} is not free: choose another with --port")
    command = [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"]
    command += ["--no-serve-artifacts", "--uvicorn-opts", "--log-level warning"]
    environment = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", **os.environ, "MLFLOW_BACKEND_STORE_URI": store.uri}
    with (
        Interrupts(),
        tempfile.TemporaryFile("w+") as log,
        subprocess.Popen(command, env=environment, stdout=log, stderr=log) as server,
    ):
        try:
            while server.poll() is None and not _is_listening(port):
                time.sleep(0.1)
            if server.poll() is None:
                _show(f"http://{HOST}:{port}/{page}", browser)
                print(
                    "If a page opens in MLflow's GenAI view, click “Model training” there once. Ctrl-C stops the UI.",
                    flush=True,
                )
            status = server.wait()
            log.seek(0)
            last_line = "".join(log.readlines()[-1:]).strip()
            raise LaeError(f"MLflow's server ended with status {status}: {last_line}")
        except KeyboardInterrupt:
            pass
        finally:
            server.terminate()


def main() -> None:
    """Run the command line."""
    parser = argparse.ArgumentParser("python -m lae.ui", description="Browse the sweeps in MLflow's UI.")
    parser.add_argument("--sweep", metavar="ID_OR_NAME", help="default: your latest")
    parser.add_argument("--port", type=int, default=5000)
    parser.add_argument("--store", help=STORE_HELP)
    parser.add_argument("--no-browser", action="store_true", help="only print the address")
    arguments = parser.parse_args()
    with exit_on_error():
        serve(Location.of(arguments.store), arguments.sweep, arguments.port, not arguments.no_browser)


if __name__ == "__main__":
    main()
