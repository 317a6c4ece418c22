"""`runs` and `latest`."""

import contextlib
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import gridsoak as package
from orchestrator.api.result import publish
from orchestrator.model import records
from orchestrator.model.errors import InputError
from orchestrator.model.experiment import OutlierRules
from orchestrator.results.history import read_history
from orchestrator.results.journal import Journal
from tests.report.runs import STARTED_AT, boards, hung, passed, write_run
from tests.support import ROOT


def ended(folder, night, attempt=None, **settings):
    run = write_run(
        Path("runs", folder), boards("n300", 1), lambda cell: attempt or passed(100), night=night, **settings
    )
    publish(run.path, read_history(run.path))
    return run.path


def answers(gridsoak):
    return [(Path(e["path"]).name, e["state"], e["exit_code"]) for e in json.loads(gridsoak("runs", "--json"))]


def test_the_newest_comes_first_and_no_answer_is_stale(gridsoak):
    ended("z-old", 0)
    new = ended("a-new", 1, hung())
    Path("runs/notes").mkdir()
    Path("runs/current").symlink_to("a-new")
    assert answers(gridsoak) == [("a-new", "finished", 1), ("z-old", "finished", 0)]
    assert "sweep 2026-09-22 14:13 finished 1 ff1 hung on n300-0." in " ".join(gridsoak("runs").split())
    gridsoak("void", "latest", "-k", "ff1", "--reason", "bad cable")
    assert answers(gridsoak)[0] == ("a-new", "finished", 3)
    with contextlib.closing(Journal(new)) as journal:
        assert answers(gridsoak)[0] == ("a-new", "running", None)
        journal.append(records.DriverStarted("resume", "0"), STARTED_AT + 10**6)
    assert answers(gridsoak)[0] == answers(gridsoak)[0] == ("a-new", "died", 3)
    with (new / "journal.jsonl").open("a") as file:
        file.write("damage\n")
    assert answers(gridsoak) == [("a-new", "unreadable", None), ("z-old", "finished", 0)]


def test_an_answer_follows_its_baseline(gridsoak):
    (baseline := Path("before.csv").absolute()).write_text("device,board,metric,value\nn300-0,n300,tflops,100\n")
    ended("one", 0, outliers=OutlierRules(baseline=str(baseline)))
    assert answers(gridsoak) == [("one", "finished", 0)]
    baseline.write_text("device,board,metric,value\nn300-0,n300,tflops,1000\n")
    assert answers(gridsoak) == [("one", "finished", 1)]


def test_older_releases_runs_are_listed_as_status_has_them_and_are_read_only_once(gridsoak):
    for stored in (ROOT / "tests" / "results").glob("format-*"):
        shutil.copytree(stored, Path("runs", stored.name))
    ended("new", 0)
    code = "import gridsoak, sys; gridsoak.runs(sys.argv[1]); sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, "runs/new"]).returncode == 0
    listed = package.runs()
    assert len(listed) > 6 and listed == package.runs()
    for each in listed:
        status = json.loads(gridsoak("status", each["path"], "--json"))
        assert all(status[key] == each[key] for key in each.keys() - {"path", "started_at"})
    assert subprocess.run([sys.executable, "-c", code, "runs"]).returncode == 0


def test_latest_is_the_newest_run_for_every_verb_unless_a_folder_has_that_name(gridsoak):
    with pytest.raises(InputError, match="there is none"):
        gridsoak("report", "latest")
    old, _ = ended("z-old", 0), ended("a-new", 1, passed(50), name="newer")
    assert "newer" in gridsoak("report", "latest", "--format", "md") and package.load("latest").run_id == "night1"
    assert "50" in gridsoak("table", "latest", "--value", "tflops") and "lab-1 passes" in gridsoak("wait", "latest")
    gridsoak("compare", old, "latest", code=1)
    gridsoak("outliers", "latest", "--baseline", old, code=1)
    gridsoak("outliers", old, "--baseline", "latest")
    gridsoak("trend", old, "latest", code=1)
    assert package.resume("latest").path == Path("runs/a-new")
    shutil.copytree(old, "latest")
    assert package.load("latest").run_id == "night0" and "newer" not in gridsoak("report", "latest", "--format", "md")


def test_a_folder_with_no_runs(gridsoak):
    assert gridsoak("runs", ".", "--json") == "[]\n" and "no run in" in gridsoak("runs", ".")
    with pytest.raises(InputError, match="cannot look for runs in runs"):
        gridsoak("runs")
