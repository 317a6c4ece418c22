"""A run seen from outside while it goes: the page, `status --json`, `wait`, and the formats for other programs."""

import json
import shutil
import subprocess
from xml.etree import ElementTree

import pytest

from orchestrator.judge.assess import assess
from orchestrator.model import records
from orchestrator.report import render
from orchestrator.report.sections.answer import answer
from orchestrator.results import page
from orchestrator.results.history import History, read_history
from tests.report.runs import boards, hung, passed, write_run
from tests.support import GRIDSOAK, sh, shell_host, wait_for

GATE = {"command": sh("touch began; until test -e go; do sleep 0.1; done")}


def test_the_page_status_and_wait_follow_a_run(lab):
    speed = {"command": sh("echo speed $((100 - 7 * {device}))"), "metrics": {"speed": r"speed (\d+)"}}
    lab.experiment(hosts={"h": shell_host("0", "1")}, workloads={"timed": speed, "gate": GATE})
    lab.run("--detach", "--fail-on", "suspect")
    report = lab.run_folder / "report.html"
    assert 'http-equiv="refresh"' in report.read_text()
    waiting = subprocess.Popen([*GRIDSOAK, "wait", lab.run_folder], stdout=subprocess.DEVNULL)
    wait_for(lambda: "Cells: 2 passed, 2 not_run." in report.read_text())
    assert 'http-equiv="refresh"' in report.read_text()
    now = json.loads(lab("status", "run", "--json").stdout)
    assert (now["state"], now["exit_code"], now["counts"]) == ("running", None, {"passed": 2, "not_run": 2})
    assert [each["activity"] for each in now["devices"]] == ["gate", "gate"] and waiting.poll() is None
    lab.write("go", "")
    assert waiting.wait(120) == 1
    assert "All 4 cells passed" in report.read_text() and 'http-equiv="refresh"' not in report.read_text()
    assert json.loads(lab("status", "run", "--json").stdout)["state"] == "finished"


@pytest.mark.parametrize(
    ("last", "code", "state"),
    [([records.DriverEnded()], 0, "finished"), ([records.DriverEnded(True)], 130, "stopped"), ([], 3, "died")],
)
def test_wait_exits_as_the_last_driver_did(verb, tmp_path, last, code, state):
    write_run(tmp_path, boards("b", 1), after=lambda cells: [records.DriverStarted("rerun", "0"), *last])
    assert verb("wait", tmp_path).exit_code == code
    assert json.loads(verb("status", tmp_path, "--json", "--watch").stdout)["state"] == state


def test_the_page_keeps_to_its_share_and_cannot_cost_the_run(tmp_path, monkeypatch):
    write_run(tmp_path, boards("b", 1))
    history, clock, logged = read_history(tmp_path), {"wall": 0.0, "cpu": 0.0}, []
    monkeypatch.setattr(
        page, "time", type("Clock", (), {"monotonic": lambda: clock["wall"], "thread_time": lambda: clock["cpu"]})
    )

    def draw(run):
        clock["cpu"] += 1
        if clock["cpu"] > 5:
            raise ZeroDivisionError
        return "page"

    history.driving, live = True, page.LivePage(tmp_path, history, draw, logged.append)
    while clock["wall"] < 3600:
        history.updated_at += 1
        clock["wall"] += live.refresh()
    assert 60 < clock["cpu"] <= 3600 * page.SHARE + page.CREDIT_S + 1
    assert (tmp_path / page.PAGE).read_text() == "page" and len(logged) == 1


@pytest.mark.parametrize(("small_cells", "wait_s"), [(1000, page.PERIOD_S), (0, 1 / page.SHARE)])
def test_only_a_small_run_draws_its_page_on_credit(tmp_path, monkeypatch, small_cells, wait_s):
    write_run(tmp_path, boards("b", 1))
    cpu_s = iter([0.0, 1.0])
    monkeypatch.setattr(page, "time", type("Clock", (), {"monotonic": lambda: 0.0, "thread_time": lambda: next(cpu_s)}))
    monkeypatch.setattr(page, "SMALL_CELLS", small_cells)
    assert page.LivePage(tmp_path, read_history(tmp_path), str, print).refresh() == wait_s


def test_the_duration_leaves_out_idle_time(tmp_path):
    write_run(tmp_path, boards("b", 1))
    history = History(read_history(tmp_path).created, 0)
    start, end, check = records.DriverStarted("run", "0"), records.DriverEnded(), records.HostUnreachable("h", "")
    for at, record in [
        (1, start),
        (11, end),
        (500, records.Voided((), "")),
        (1000, start),
        (1005, check),
        (9000, start),
        (9002, end),
    ]:
        history.apply(record, at)
    assert history.busy_s == 17


def test_the_headline_names_a_quarantine(tmp_path):
    run = write_run(
        tmp_path, boards("b", 2), after=lambda cells: [records.DeviceQuarantined("b-1", "no answer", sick=True)]
    )
    assert "fails (b-1: in quarantine)" in answer(assess(run)).headline


@pytest.fixture
def odd_names(tmp_path):
    devices = [*boards('GPU-"a\\', 3), *boards("line\nbreak", 1)]
    script = lambda cell: hung(log="x") if cell.device.id.endswith("1") and cell.point["grid"] == "8x8" else passed(10)  # noqa: E731
    return write_run(tmp_path, devices, script, {"grid": ["8x7", "8x8"], "my-axis": ["}", "\N{DEGREE SIGN}"]})


@pytest.mark.skipif(not shutil.which("promtool"), reason="promtool is not installed")
def test_promtool_accepts_the_textfile(odd_names):
    text = render(odd_names, assess(odd_names), "prometheus")
    subprocess.run(["promtool", "check", "metrics"], input=text.encode(), check=True)
    assert 'UUID="GPU-\\"a\\\\-1",verdict="fail"} 1' in text and text.count("gridsoak_speed{") == 14


def test_junit_failures_have_a_body_and_suites_a_time(odd_names):
    root = ElementTree.fromstring(render(odd_names, assess(odd_names), "junit"))
    assert [float(suite.get("time")) for suite in (root, *root)] == [960, 240, 240, 240, 240]
    assert all("no progress" in each.text and "log: logs/" in each.text for each in root.iter("failure"))
    assert root.get("failures") == "2"
