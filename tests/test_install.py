"""The wheel, outside the checkout. It borrows its dependencies from this environment, so no network is needed."""

import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import zipfile
from pathlib import Path

import pandas as pd
import pytest

from orchestrator.api import examples
from orchestrator.model.release import VERSION
from tests.support import GRIDSOAK, ROOT, end_leftovers

UV = [str(Path(sys.executable).with_name("uv")), "--offline", "--no-cache", "--quiet"]
SITE = sysconfig.get_path("purelib")
SYSTEM_PYTHON = "/usr/bin/python{}.{}".format(*sys.version_info)
STRANGER = ["setpriv", "--reuid=60001", "--regid=60001", "--clear-groups"]


@pytest.fixture
def home():
    """A path of over 200 characters, with spaces and accents, that any user may write."""
    with tempfile.TemporaryDirectory(dir="/tmp") as top:
        folder = Path(top, "my läb " + "x" * 200)
        folder.mkdir()
        for path in (folder, folder.parent):
            path.chmod(0o777)
        yield folder


def someone_who_is_not_root():
    """A prefix that runs a command as that user, and a Python that they can read."""
    if os.geteuid() != 0:
        return [], sys.executable
    if subprocess.run([*STRANGER, SYSTEM_PYTHON, "-c", f"import os; os.listdir({SITE!r})"]).returncode:
        return [], sys.executable  # no other user can read this environment
    return STRANGER, SYSTEM_PYTHON


def test_a_git_url_gives_every_ready_experiment(home):
    def call(*command):
        return subprocess.run(command, cwd=home, check=True, stdout=subprocess.PIPE, text=True).stdout

    shutil.copytree(
        ROOT, source := home / "source", ignore=shutil.ignore_patterns(".*", "runs", "tests", "__pycache__")
    )
    git = ["git", "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "all"]):
        call(*git, *arguments)
    call(*UV, "venv", "--python", sys.executable)
    next(home.glob(".venv/lib/*/site-packages")).joinpath("borrowed.pth").write_text(SITE)
    call(
        ".venv/bin/python",
        "-m",
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        f"git+{source.as_uri()}",
    )
    shutil.rmtree(source)
    for name in examples.summaries():
        if not (home / f"{name}.yaml").exists():
            call(".venv/bin/gridsoak", "init", name)
    assert {path.name for path in examples.FOLDER.glob("*.*")} <= {path.name for path in home.iterdir()}
    assert "16 cells" in call(".venv/bin/gridsoak", "plan", "simulated-bisection.yaml")


def test_the_wheel_runs_the_quickstart_under_uv(home):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", home], cwd=ROOT, check=True)
    (wheel,) = home.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {"gridsoak/py.typed", "orchestrator/py.typed", "workloads/py.typed"} <= set(archive.namelist())
    prefix, python = someone_who_is_not_root()
    env = {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": str(home), "GRIDSOAK_STATE_DIR": str(home)}

    def call(*command, **more):
        done = subprocess.run([*prefix, *command], cwd=home, env=env | more, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    call(*UV, "venv", "--python", python)
    call(*UV, "pip", "install", "--no-deps", wheel)
    next(home.glob(".venv/lib/*/site-packages")).joinpath("borrowed.pth").write_text(SITE)
    assert str(home) in call(*UV, "run", "python", "-c", "import gridsoak; print(gridsoak.__file__)")

    gridsoak = [*UV, "run", "gridsoak"]
    assert call(*gridsoak, "--version") == f"gridsoak {VERSION}\n"
    typed = {"_GRIDSOAK_COMPLETE": "complete_bash", "COMP_WORDS": "gridsoak res", "COMP_CWORD": "1"}
    assert call(*gridsoak, **typed).split() == ["resume"]
    call(*gridsoak, "init", "quickstart")
    call(*gridsoak, "run", "quickstart.yaml")
    (run,) = home.glob("runs/quickstart-*")
    assert set(pd.read_parquet(run / "cells.parquet").status) == {"passed"}
    assert "cells passed" in (run / "report.html").read_text()
    assert end_leftovers(home) == []

    # A cordon of the user who runs this test binds the other one, who may lift it.
    (home / "e.yaml").write_text(
        "{matrix: {workload: w}, workloads: {w: {command: 'touch {device}'}}, lab: {hosts: {h: {backend: shell,"
        " devices: [{id: A1, board: n300}, {id: A2, board: n300}]}}}}"
    )
    ours = [*GRIDSOAK, "cordon", "A2", "--reason", "on loan", "--lab", "e.yaml"]
    subprocess.run(ours, cwd=home, env=os.environ | {"GRIDSOAK_STATE_DIR": str(home)}, umask=0o077, check=True)
    assert "on loan" in call(*gridsoak, "run", "e.yaml") and [path.name for path in home.glob("A?")] == ["A1"]
    assert "back in service" in call(*gridsoak, "uncordon", "A2", "--lab", "e.yaml")
    assert end_leftovers(home) == []
