"""The nightly job's files for CI servers, run as their runners would run them."""

import os
import shutil
import subprocess
import sys

import pytest
from ruamel.yaml import YAML

from orchestrator.api import examples


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not on PATH")
def test_actionlint_accepts_the_workflow():
    done = subprocess.run(["actionlint", examples.FOLDER / "nightly.github.yml"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


def test_a_green_night_on_github_and_then_a_red_one_on_gitlab(lab):
    def shell(script, **variables):
        env = os.environ | {"HOME": str(lab.folder), "PATH": f"{os.path.dirname(sys.executable)}:{os.environ['PATH']}"}
        return subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=lab.folder, env=env | variables).returncode

    lab("init", "nightly")
    github, gitlab = (YAML(typ="safe").load(lab.folder / f"nightly.{name}.yml") for name in ("github", "gitlab"))
    own = {"GITHUB_ENV": "variables", "GITHUB_STEP_SUMMARY": "summary", "GITHUB_RUN_ID": "7", "GITHUB_RUN_ATTEMPT": "1"}
    for step in (step for step in github["jobs"]["nightly"]["steps"] if "run" in step):
        assert shell(step["run"], **own, **dict(line.split("=", 1) for line in lab.lines("variables"))) == 0
    assert "No failure is new" in "".join(lab.lines("summary"))
    reports = {path.name for path in (lab.folder / "reports").iterdir() if path.stat().st_size}
    assert reports == {"report.html", "junit.xml", "gridsoak.prom", "trend.html"}

    shutil.rmtree(lab.folder / "reports")
    text = (lab.folder / "nightly.yaml").read_text()
    lab.write("nightly.yaml", text.replace("id: b,", "id: b, flaws: {speed: 0.6},"))
    assert shell("\n".join(gitlab["nightly"]["script"]), CI_JOB_ID="8") == 1
    assert "b: slower since" in "".join(lab.lines("reports/trend.html"))
    assert "<failure" in "".join(lab.lines(gitlab["nightly"]["artifacts"]["reports"]["junit"]))
