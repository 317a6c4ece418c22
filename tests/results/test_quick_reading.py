"""A run that has ended is read from its stored files, and must give a replay's answer whatever befalls its folder."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pandas as pd
import pytest
from typer.testing import CliRunner

import gridsoak
from orchestrator.api.result import publish
from orchestrator.api.standing import kept_answer
from orchestrator.cli import app
from orchestrator.model import records
from orchestrator.model.device import Sample
from orchestrator.model.errors import InputError
from orchestrator.model.experiment import OutlierRules
from orchestrator.results import kept, stored
from orchestrator.results.history import read_history
from orchestrator.results.journal import Journal
from tests.report.runs import STARTED_AT, boards, hung, passed, write_run
from tests.results.agreement import assert_both_ways_agree

LATER = STARTED_AT + 10**6
READINGS = ("status", "wait", "table", "report --format json", "logs")
WITH_FLAGS = (
    "status --json",
    "table -k n300-1 --value tflops --format csv",
    "table --limit grid",
    "report -k n300-2 --format md",
    "report --format html",
    "outliers --fail-on suspect --json",
    "logs -k 8x8",
)


def write(folder, **settings):
    """n300-0 hangs on 8x8, n300-1 is suspect, and n300-2 gives another output."""

    def script(cell):
        name = cell.device.id
        if (name, cell.point["grid"]) == ("n300-0", "8x8"):
            return hung(log="stuck\n")
        sample = Sample(clock_mhz=1000, throttle_reasons=("hw_slowdown",) if name == "n300-3" else ())
        return passed(93 if name == "n300-1" else 100, digest=str(name == "n300-2"), samples=[sample])

    write_run(folder, boards("n300", 5), script, {"grid": ["8x7", "8x8"]}, **settings)
    publish(folder, read_history(folder))
    return folder


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    return write(tmp_path_factory.mktemp("original") / "run")


@pytest.fixture
def run(original, tmp_path):
    """A copy, under a name that a command has to quote."""
    return Path(shutil.copytree(original, tmp_path / "Bob's copy"))


def say(folder, line):
    verb, *options = line.split()
    done = CliRunner().invoke(app, [verb, str(folder), *options], catch_exceptions=False)
    return done.exit_code, done.stdout


def answers(folder, lines=READINGS):
    """What the verbs say, once that is seen to be what they say with nothing stored."""
    found = {line: say(folder, line) for line in lines}
    with mock.patch.object(kept, "SOURCE", None):
        assert stored.stored_run(folder) is kept_answer(folder) is None
        assert found == {line: say(folder, line) for line in lines}
    return found


def append(folder, *added):
    with contextlib.closing(Journal(folder)) as journal:
        for record in added:
            journal.append(record, LATER)


def test_a_copy_is_read_without_its_journal_being_replayed(run):
    assert_both_ways_agree(run)
    found = answers(run, READINGS + WITH_FLAGS)
    assert "'\"'\"'s copy' -k" in found["status"][1] and "!" in found["table"][1] and found["wait"][0] == 1
    with mock.patch("orchestrator.results.history.read_records", side_effect=AssertionError("it was replayed")):
        assert found == {line: say(run, line) for line in found}


def test_wait_needs_no_pandas_and_load_no_judge(run):
    wait = "from orchestrator.api.standing import standing; standing(Path(sys.argv[1]))"
    load = "import gridsoak; gridsoak.load(sys.argv[1]).cells"
    for code, module in ((wait, "pandas"), (load, "orchestrator.judge")):
        program = f"import sys; from pathlib import Path; {code}; sys.exit({module!r} in sys.modules)"
        assert subprocess.run([sys.executable, "-c", program, run]).returncode == 0


def test_a_loaded_run_is_whole_once_its_folder_has_gone(run):
    result = gridsoak.load(run)
    shutil.rmtree(run)
    assert (len(result.attempts), len(result.digests), result.exit_code) == (10, 9, 1)


def test_reading_changes_nothing_in_a_folder(run):
    (run / "run.json").unlink()
    (run / "standing.json").unlink()
    before = {path: path.stat().st_mtime_ns for path in (run, *run.rglob("*"))}
    assert all(say(run, line)[1] for line in READINGS) and len(gridsoak.load(run).cells) == 10
    assert before == {path: path.stat().st_mtime_ns for path in (run, *run.rglob("*"))}


def test_a_folder_that_cannot_be_written_is_still_listed_and_stacked(run):
    (run / "run.json").unlink()
    (run / "standing.json").unlink()
    with mock.patch.object(kept, "replace_in", side_effect=PermissionError) as write:  # root could write anywhere
        assert gridsoak.runs(run)[0]["exit_code"] == gridsoak.load([run]).exit_code == 1
    assert write.call_count == 2


def test_a_void_shows_at_once(run):
    assert say(run, "void -k 8x8 --reason cable")[0] == 0
    assert_both_ways_agree(run)
    assert "H" not in answers(run)["table"][1] and "hung, void" in say(run, "logs")[1]


def test_a_driver_that_is_at_work_or_was_killed(run):
    cell_id = gridsoak.load(run).cells["cell_id"][0]
    with contextlib.closing(Journal(run)) as journal:
        assert json.loads(say(run, "status --json")[1])["state"] == "running"  # before its first line
        journal.append(records.DriverStarted("rerun", "0"), LATER)
        journal.append(records.AttemptStarted(cell_id, 2), LATER)
        assert "attempt 2: running" in say(run, "logs")[1]
    assert "attempt 2: interrupted" in answers(run)["logs"][1]
    say(run, "void -k n300-4 --reason cable")
    assert json.loads(answers(run, ["status --json"])["status --json"][1])["state"] == "died"


def test_how_the_last_driver_ended_and_what_it_failed_on(tmp_path):
    folder = write_run(tmp_path, boards("n300", 4), lambda cell: passed(93 if cell.device.id == "n300-1" else 100)).path
    for fail_on_suspect, interrupted, code in ((False, False, 0), (True, False, 1), (False, True, 130)):
        append(folder, records.DriverStarted("resume", "0", None, fail_on_suspect), records.DriverEnded(interrupted))
        assert say(folder, "wait")[0] == code
        publish(folder, read_history(folder))
        assert_both_ways_agree(folder)
        assert say(folder, "wait")[0] == code


def with_another_digit(path, text):
    path.write_text(path.read_text().replace(text, text[:-1] + "7", 1))


DAMAGE = {
    "no cells": lambda run: (run / "cells.parquet").unlink(),
    "torn attempts": lambda run: os.truncate(run / "attempts.parquet", 100),
    "fewer cells": lambda run: pd.read_parquet(run / "cells.parquet")[2:].to_parquet(run / "cells.parquet"),
    "torn facts": lambda run: os.truncate(run / "run.json", 100),
    "other facts": lambda run: with_another_digit(run / "run.json", '"night0'),
    "other answer": lambda run: with_another_digit(run / "standing.json", '"exit_code": 1'),
    "no object": lambda run: (run / "standing.json").write_text("[]"),
    "no telemetry": lambda run: shutil.rmtree(run / "telemetry.parquet"),
    "edited journal": lambda run: with_another_digit(run / "journal.jsonl", '"failed_at_iteration":1000'),
    "torn journal": lambda run: os.truncate(run / "journal.jsonl", (run / "journal.jsonl").stat().st_size - 9),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_missing_or_damaged_file_is_passed_over(run, damage):
    DAMAGE[damage](run)
    assert stored.stored_run(run) is None or kept_answer(run) is None
    assert answers(run, ["status", "wait", "table"])["wait"][0] == 1
    assert gridsoak.load([run]).cells["status"].tolist() == gridsoak.load(run).cells["status"].tolist()


def test_damage_within_a_large_journal_is_seen_whatever_its_size_and_time(tmp_path, monkeypatch):
    monkeypatch.setattr(kept, "_ALWAYS_READ_BYTES", 0)
    journal = write(tmp_path) / "journal.jsonl"
    before = journal.stat()
    journal.write_bytes(journal.read_bytes().replace(b'"outcome":{', b'"outcome":[', 1))
    os.utime(journal, ns=(before.st_atime_ns, before.st_mtime_ns))
    for line in READINGS:
        with pytest.raises(InputError, match="is damaged"):
            say(tmp_path, line)


def test_the_answer_follows_its_baseline(tmp_path):
    (baseline := tmp_path / "before.csv").write_text("device,board,metric,value\nn300-4,n300,tflops,100\n")
    settings = {"outliers": OutlierRules(baseline=str(baseline))}
    folder = write_run(tmp_path / "run", boards("n300", 5), lambda cell: passed(100), **settings).path
    publish(folder, read_history(folder))
    assert kept_answer(folder) and say(folder, "wait")[0] == 0
    baseline.write_text(baseline.read_text().replace("100", "900"))
    assert answers(folder, ["status", "wait"])["wait"][0] == 1
    baseline.unlink()
    assert say(folder, "wait")[0] == 3


def test_after_an_upgrade_many_runs_are_replayed_only_once(run, monkeypatch):
    monkeypatch.setattr(kept, "SOURCE", kept.SOURCE + 1)
    assert stored.stored_run(run) is kept_answer(run) is None
    gridsoak.load([run])
    gridsoak.runs(run)
    assert_both_ways_agree(run)


@pytest.mark.parametrize("old", sorted(Path(__file__).parent.glob("format-*")), ids=lambda path: path.name)
def test_an_older_releases_files_are_not_trusted_and_its_run_reads_alike_once_stored_anew(old, tmp_path):
    folder = Path(shutil.copytree(old, tmp_path / "run"))
    assert stored.stored_run(folder) is kept_answer(folder) is None
    publish(folder, read_history(folder))
    if json.loads(say(folder, "status --json")[1])["state"] == "died":
        assert stored.stored_run(folder) is None
    else:
        assert_both_ways_agree(folder)
