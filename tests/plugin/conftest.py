import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from tests import support

UV = [str(Path(sys.executable).with_name("uv")), "--offline", "--no-cache", "--quiet"]


@pytest.fixture(scope="package")
def venv(tmp_path_factory):
    """Has the plug-in, built and installed. It borrows gridsoak and all else from this environment."""
    folder = tmp_path_factory.mktemp("venv")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder / "dist"]
    subprocess.run(build, cwd=Path(__file__).with_name("acme"), check=True, capture_output=True)
    subprocess.run([*UV, "venv", "--python", sys.executable, folder / "venv"], check=True)
    python = folder / "venv/bin/python"
    subprocess.run([*UV, "pip", "install", "--python", python, "--no-deps", *folder.glob("dist/*.whl")], check=True)
    site = next(folder.glob("venv/lib/*/site-packages"))
    (site / "borrowed.pth").write_text(f"{support.ROOT}\n{sysconfig.get_path('purelib')}\n")
    return python


@pytest.fixture(autouse=True)
def _with_plug_in(venv, monkeypatch):
    monkeypatch.setattr(support, "GRIDSOAK", [str(venv), "-m", "gridsoak"])
