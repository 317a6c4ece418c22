"""Every test gets a lease folder of its own, and fails if a process that it started outlives it."""

import pytest
from hypothesis import HealthCheck, settings

from tests.support import Lab, end_leftovers

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    for item in items:
        if "lab" in item.fixturenames:
            item.add_marker("sweeps")


@pytest.fixture(autouse=True)
def state_dir(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("state")
    monkeypatch.setenv("GRIDSOAK_STATE_DIR", str(folder))
    return folder


@pytest.fixture
def no_process_left(state_dir):
    yield
    assert end_leftovers(state_dir) == []


@pytest.fixture
def lab(tmp_path, state_dir, no_process_left):
    lab = Lab(tmp_path, state_dir)
    yield lab
    lab.end_drivers()
