import os
from pathlib import Path

import pytest


@pytest.fixture(autouse=True)
def vendor_python():
    """The Python that has the real ttnn, tt-smi and tt-flash."""
    if not (venv := os.environ.get("GRIDSOAK_TTNN_VENV")):
        pytest.skip("needs the real ttnn, tt-smi and tt-flash: run `make test-ttnn`")
    return str(Path(venv, "bin/python"))
