import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import settings

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.pop("MLFLOW_TRACKING_URI", None)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--kills", type=int, default=5, help="how often to kill a sweep at a random moment")
    parser.addoption("--races", type=int, default=1, help="how often four sweeps race on a new store")
    parser.addoption("--write-golden", action="store_true", help="record the numbers of a new results version")


def pytest_generate_tests(metafunc):
    for name, option in (("fault", "--kills"), ("race", "--races")):
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, range(metafunc.config.getoption(option)))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Every test works in an empty folder, with a cache and a state folder of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ".state"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / ".data"))
    monkeypatch.setenv("MPLCONFIGDIR", str(tmp_path.parent / "matplotlib"))
    return tmp_path


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    from lae.tracking.location import Location
    from lae.tracking.store import Store

    path = tmp_path_factory.mktemp("empty") / "mlflow.db"
    Store(Location.of(str(path)), create=True)
    return path


@pytest.fixture
def store(folder, empty_database):
    """A real, empty store in the working folder, copied to save its migrations."""
    return shutil.copy(empty_database, folder / "mlflow.db")


@pytest.fixture
def postgres():
    """The address of an empty database, with its password."""
    from helpers import free_port

    programs = next(Path("/usr/lib/postgresql").glob("*/bin"), None)
    if programs is None and not os.environ.get("CI"):
        pytest.skip("needs Debian's PostgreSQL")
    port, account = free_port(), "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
    with tempfile.TemporaryDirectory() as home:
        Path(home, "password").write_text("hunter2/x")
        if account:
            shutil.chown(home, account)
        options = {"user": account, "cwd": home, "check": True, "stdout": subprocess.DEVNULL}
        subprocess.run([programs / "initdb", "data", "-U", "me", "-A", "md5", "--pwfile=password", "-N"], **options)
        control = [programs / "pg_ctl", "-D", "data", "-o", f"-h 127.0.0.1 -p {port} -k ''"]
        subprocess.run([*control, "start"], **options)
        yield f"postgresql+psycopg://me:hunter2/x@127.0.0.1:{port}/postgres"
        subprocess.run([*control, "stop", "-m", "immediate"], **options)


@pytest.fixture
def page():
    """A tab of Chromium with a fresh profile. Requests to other hosts are stopped, and listed in its `outside`."""
    from helpers import require
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    quiet = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=require("chromium"), args=quiet)
        context = browser.new_context(viewport={"width": 1280, "height": 900})
        tab = context.new_page()
        tab.outside = []
        elsewhere = re.compile(r"^https?://(?!127\.0\.0\.1)")
        context.route(elsewhere, lambda route: (tab.outside.append(route.request.url), route.abort()))
        yield tab
        browser.close()
