"""`known`: cells that run as ever, and set no exit code."""

import json

import junitparser
import pytest

from orchestrator.judge.assess import assess
from orchestrator.model.errors import InputError
from orchestrator.model.status import Status
from orchestrator.report import render
from orchestrator.spec.experiment import Source
from tests.report.runs import Try, boards, hung, passed, write_run
from tests.support import sh

WRONG, SLOW = Try(Status.MISMATCH), Try(Status.TIMED_OUT)


def read(tmp_path, text):
    (file := tmp_path / "e.yaml").write_text(f"matrix: {{workload: [ff1], grid: [8x7, 8x8]}}\nknown: {text}\n")
    return Source(file, None, ()).experiment.known


@pytest.mark.parametrize(
    ("more", "tries", "code"),
    [
        ("", hung(), 0),
        ("", [hung(), WRONG, passed()], 0),
        ("", SLOW, 3),
        (", status: timed_out", SLOW, 0),
        (", status: Hung", [hung(), passed()], 0),
        (", status: hung", WRONG, 1),
        (", status: hung", [hung(), WRONG], 1),
        (", status: [hung, mismatch]", [hung(), WRONG], 0),
        (", status: flaky", [WRONG, passed()], 0),
        (", status: flaky", WRONG, 1),
        (", device: n300-0", hung(), 1),
        ("", passed(), 0),
    ],
)
def test_only_what_is_new_sets_the_exit_code_and_none_of_it_is_safe(tmp_path, more, tries, code):
    known = read(tmp_path, f"[{{grid: 8X8, board: N300, reason: ticket 11203{more}}}]")
    script = lambda cell: tries if cell.point["grid"] == "8x8" else passed()  # noqa: E731
    run = write_run(tmp_path / "run", boards("n300", 2), script, {"grid": ["8x7", "8x8"]}, known=known)
    found = json.loads(render(run, assess(run), "json"))
    assert (found["exit_code"], found["lab"]["cores"]) == (code, 56)
    assert found["hosts"][0]["verdict"] == {0: "pass", 1: "fail", 3: "incomplete"}[code]
    assert ('<td class="known"' in render(run, assess(run), "html")) == (
        code == 0 < len(found["failures"]) or "device" in more
    )
    suites = junitparser.JUnitXml.fromstring(render(run, assess(run), "junit").encode())
    assert bool(suites.failures + suites.errors) == bool(code) and (code or suites.skipped == 2)
    assert ("2 cells known to fail now pass (ticket 11203)" in found["conclusion"]) == (tries == passed())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[{reason: all}]", "would hide every failure"),
        ("[{gird: 8x8}]", "Did you mean 'grid'"),
        ("[{grid: 9x9}]", "not in the matrix"),
        ("[{grid: 8x8, status: hang}]", "Did you mean 'hung'"),
        ("[{grid: , board: n300}]", ":2: known.grid"),
        ("[8x8]", "expected a mapping"),
    ],
)
def test_a_bad_entry(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


def test_a_known_failure_does_not_use_up_max_failures(lab):
    workloads = {"old": {"command": sh("exit 1")}, "fine": {"command": ["true"]}}
    lab.experiment(workloads=workloads, known={"workload": "old", "reason": 11203})
    assert "No failure is new: 1 cell failed as known." in lab.run("--max-failures", 1).stdout
    assert lab.column("status", "workload") == {"old": "crashed", "fine": "passed"}
    assert lab.table("cells")["known"].dropna().tolist() == ["11203"]
