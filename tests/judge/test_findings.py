"""Each thing that can happen to a lab is a finding, and every view of the run agrees with it."""

import json
from dataclasses import replace

import pytest

from orchestrator.judge.assess import assess
from orchestrator.judge.comparison import compare_runs
from orchestrator.model import records
from orchestrator.model.experiment import OutlierRules
from orchestrator.model.finding import Kind
from orchestrator.model.grid import Grid
from orchestrator.model.status import Status
from orchestrator.report import render
from tests.report.runs import Try, boards, hung, passed, write_run
from tests.support import ROOT

THREE = boards("b", 3)


def judged(run):
    """The JSON, once the other formats are seen to agree with it."""
    findings = assess(run)
    report, junit = json.loads(render(run, findings, "json")), render(run, findings, "junit")
    assert report["exit_code"] == (1 if "<failure" in junit else 3 if "<error" in junit else 0)
    assert findings.table()["kind"].to_pylist() == [each["kind"] for each in report["findings"]]
    return report


def kinds(report):
    return {each["kind"]: each["severity"] for each in report["findings"]}


def verdicts(report):
    return [each["verdict"] for each in report["device_verdicts"]]


def first_is(odd, others):
    return lambda cell: odd if cell.device.id == "b-0" else others


def test_the_manual_has_every_kind():
    manual = (ROOT / "docs/reference/findings.md").read_text()
    assert not [kind for kind in Kind if f"`{kind}`" not in manual]


def test_a_lab_on_which_nothing_could_run_does_not_pass(tmp_path):
    report = judged(write_run(tmp_path, boards("b", 2, max_grid=Grid(4, 4)), axes={"grid": ["8x8"]}))
    assert (report["exit_code"], verdicts(report)) == (3, ["incomplete"] * 2)


def test_a_gap_of_the_users_own_is_incomplete_with_exit_code_0(tmp_path):
    report = judged(write_run(tmp_path, THREE, exclude=({"device": ("b-0",)},)))
    assert (report["exit_code"], verdicts(report)) == (0, ["incomplete", "pass", "pass"])


@pytest.mark.parametrize(
    ("happened", "kind", "code"),
    [
        ([records.DeviceChecked("b-0", "gone"), records.DeviceChecked("b-0", reset=True)], "fell_sick", 1),
        ([records.FlashStarted("lab-1", "old"), records.FlashEnded("lab-1", "old", "no write")], "flash_failed", 3),
        ([records.FlashStarted("lab-1", "old")], "flash_failed", 3),
        ([records.CheckNotMade("b-0", "it could not be checked: no tool")], "unchecked", 3),
        ([records.DriverStarted("resume", "0")], "driver_died", 3),
        ([records.HostLost("lab-1", "no route")], "host_lost", 0),
    ],
)
def test_nothing_that_happened_after_the_last_pass_is_dropped(tmp_path, happened, kind, code):
    report = judged(write_run(tmp_path, THREE, after=lambda cells: happened))
    assert kind in kinds(report) and report["exit_code"] == code
    assert (report["hosts"][0]["verdict"] == "pass") == (code == 0) or kind == "driver_died"


def test_a_host_that_was_lost_once_under_a_cell_is_said(tmp_path):
    report = judged(write_run(tmp_path, THREE, first_is([Try(Status.ERROR, host_lost=True), passed()], passed())))
    assert kinds(report) == {"host_lost": "note"} and report["hosts"][0]["reasons"]


@pytest.mark.parametrize("format", ["text", "md", "html", "json", "junit"])
def test_void_leaves_its_reason(tmp_path, format):
    def voided(cells):
        return [records.Voided((cells[0].id,), "a loose cable")]

    run = write_run(tmp_path, THREE, first_is(hung(), passed()), after=voided)
    assert "a loose cable" in " ".join(render(run, assess(run), format).split())


def test_a_cell_with_an_odd_output_is_not_safe(tmp_path):
    report = judged(write_run(tmp_path, THREE, first_is(Try(digest="odd"), Try(digest="usual")), {"grid": ["6x6"]}))
    assert verdicts(report) == ["fail", "pass", "pass"] and report["lab"]["cores"] is None


def test_another_driver_is_no_escape_from_the_digest(tmp_path):
    devices = [replace(d, versions={"driver": "2" if d.id == "b-0" else "1"}) for d in boards("b", 4)]
    report = judged(write_run(tmp_path, devices, first_is(Try(digest="odd"), Try(digest="usual"))))
    assert verdicts(report)[0] != "pass" and report["exit_code"]


def test_nothing_is_safe_beyond_a_failure_that_is_easier_on_every_axis(tmp_path):
    def script(cell):
        return hung() if (cell.point["mv"], cell.point["mhz"]) == ("960", "700") else passed()

    axes = {"mv": ["960", "900"], "mhz": ["700", "1300"]}
    report = judged(write_run(tmp_path, boards("b", 1), script, axes, fails_when={"mv": "low", "mhz": "high"}))
    assert not [claim["text"] for claim in report["claims"] if claim["kind"] == "safe"]


def test_fail_on_suspect_is_in_every_view(tmp_path):
    driver = [records.DriverStarted("run", "0", fail_on_suspect=True), records.DriverEnded()]
    report = judged(write_run(tmp_path, THREE, first_is(passed(93), passed(100)), after=lambda cells: driver))
    assert kinds(report) == {"suspect": "fail"} and verdicts(report) == ["fail", "pass", "pass"]


def test_a_floor_that_lacks_one_board_holds_only_that_board_back(tmp_path):
    rules = OutlierRules(floor_by_board={"p": {"tflops": 100}})
    report = judged(write_run(tmp_path, [*boards("n", 1), *boards("p", 1)], lambda cell: passed(200), outliers=rules))
    assert verdicts(report) == ["incomplete", "pass"]


def test_compare_has_the_findings_that_are_new(tmp_path):
    a = write_run(tmp_path / "a", THREE, lambda cell: Try(digest="usual"))
    b = write_run(tmp_path / "b", THREE, first_is(Try(digest="odd"), Try(digest="usual")))
    assert [each.kind for each in compare_runs(a, b).new_findings] == [Kind.ODD_OUTPUT]
    assert (compare_runs(a, b).exit_code, compare_runs(b, b).exit_code) == (1, 0)
