import shutil
import subprocess

import pytest

from tests.tenstorrent.standin import REAL_FILES, StandIn


@pytest.fixture
def host(tmp_path):
    """Makes the stand-in host of a test."""
    return lambda *boards, **stack: StandIn(tmp_path / "host", *boards, **stack)


@pytest.fixture
def real_files():
    if not REAL_FILES.is_dir():
        pytest.skip(f"the vendor's files are not at {REAL_FILES}")
    return REAL_FILES


@pytest.fixture(scope="session")
def bubblewrap():
    if not shutil.which("bwrap") or subprocess.run(["bwrap", "--dev-bind", "/", "/", "true"]).returncode:
        pytest.skip("bubblewrap is not installed, or may not make a namespace here")
