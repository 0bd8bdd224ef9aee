import os
import shutil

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
