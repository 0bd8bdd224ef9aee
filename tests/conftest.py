import os
import shutil

import pytest
from hypothesis import settings

os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ.pop("MLFLOW_TRACKING_URI", None)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--all-faults", action="store_true", help="kill a sweep 30 times, and race on a store 10 times")


def pytest_generate_tests(metafunc):
    everything = metafunc.config.getoption("--all-faults")
    for name, few, many in (("fault", 3, 30), ("race", 1, 10)):
        if name in metafunc.fixturenames:
            metafunc.parametrize(name, range(many if everything else few))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    """Every test works in an empty folder, with a cache and a state folder of its own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ".state"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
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
