"""What an attempt shows only beside the others of its workload."""

import json
import sys
from dataclasses import replace

import pytest

from orchestrator.analysis.digests import compare_digests
from orchestrator.host.attempt.digests import Digests
from orchestrator.judge.assess import assess
from orchestrator.model import records
from orchestrator.model.cell import PACE, Cell, Digest, Measurement, Trace
from orchestrator.model.experiment import HostPath, Timeouts, Workload
from orchestrator.model.status import Status
from orchestrator.report import render
from tests.report.runs import MILLION, Try, boards, passed, write_run
from tests.support import sh, shell_host

IN_VAIN = Try(Status.CRASHED, None, reason="exit code 2: bad flag", began=False)


def verdicts(run):
    return [each.verdict for each in assess(run).devices]


def by_device(*attempts):
    return lambda cell: attempts[int(cell.device.id[-1])]


@pytest.mark.parametrize(
    ("attempts", "expected"),
    [
        pytest.param([IN_VAIN] * 3, ["incomplete"] * 3, id="nowhere does it begin"),
        pytest.param([IN_VAIN], ["incomplete"], id="nor on a lone device"),
        pytest.param([IN_VAIN, IN_VAIN, passed()], ["fail", "fail", "pass"], id="it begins on the last"),
        pytest.param([Try(Status.CRASHED, 5), IN_VAIN], ["fail", "fail"], id="it begins, and then fails"),
        pytest.param([replace(IN_VAIN, lost=True), IN_VAIN], ["fail", "incomplete"], id="one is sick after it"),
        pytest.param([replace(IN_VAIN, began=None), IN_VAIN], ["fail", "incomplete"], id="one logs a hardware error"),
        pytest.param([passed(iterations=3), passed()], ["incomplete", "pass"], id="the first stops short"),
        pytest.param([passed(), *[passed(iterations=3)] * 2], ["pass", "incomplete", "incomplete"], id="most do"),
        pytest.param([passed(iterations=900), passed(iterations=1000)], ["pass", "pass"], id="counts scatter"),
        pytest.param([passed(30, iterations=300), passed(100, iterations=1000)], ["fail", "pass"], id="it is slow"),
        pytest.param(
            [passed(99, iterations=300), passed(100, iterations=1000)], ["incomplete", "pass"], id="it is not"
        ),
    ],
)
def test_beside_the_others(tmp_path, attempts, expected):
    assert verdicts(write_run(tmp_path, boards("b", len(attempts)), by_device(*attempts))) == expected


def paced(pace, iterations=1200):
    return passed(iterations=iterations, traces=[Trace(PACE, None, "higher", pace, pace, False, (pace,) * 4, ())])


@pytest.mark.parametrize(
    ("board", "attempts", "expected"),
    [
        pytest.param("b", [paced(6), paced(20)], ["fail", "pass"], id="a third of the pace"),
        pytest.param("b", [paced(2, 120), paced(20)], ["fail", "pass"], id="a tenth, in the same time"),
        pytest.param("b", [paced(6), passed(iterations=1200)], ["fail", "pass"], id="its peer has no trace"),
        pytest.param("b", [paced(60), passed(iterations=1200)], ["pass", "pass"], id="an untraced peer is not blamed"),
        pytest.param("b", [paced(15), paced(20), paced(20)], ["pass"] * 3, id="less than a third"),
        pytest.param("cpu", [paced(6), paced(20)], ["pass", "pass"], id="cores"),
    ],
)
def test_a_counter_alone_shows_a_gross_gap(tmp_path, board, attempts, expected):
    run = write_run(tmp_path, boards(board, len(attempts)), by_device(*attempts))
    assert verdicts(run) == expected
    assert all(
        ("is slow" in render(run, assess(run), each)) == ("fail" in expected) for each in ("text", "html", "json")
    )


def test_a_search_passes_no_undone_work_and_finds_where_a_workload_begins(lab):
    lab.write(
        "p.sh",
        """
        case $1 in
        lazy) seq -f 'step %g' $([ $2 -gt 4 ] && echo 2 || echo $3);;
        boots) [ $2 -ge 4 -a $2 -le 6 ] || exit 1; seq -f 'step %g' $3;;
        esac
    """,
    )
    workload = {"command": ["sh", "p.sh", "{workload}", "{n}", "{iterations}"], "progress": r"step (\d+)"}
    matrix = {"workload": ["lazy", "boots"], "n": list(range(1, 10))}
    lab.experiment(
        matrix=matrix, workloads={"lazy": workload, "boots": workload}, search=True, fails_when={"n": "high"}
    )
    lab.run(code=1)
    passing = lab.table("cells").query("status in ('passed', 'inferred_pass')").groupby("workload")["n"].agg(list)
    assert passing.to_dict() == {"lazy": list("1234"), "boots": list("456")}


def test_a_void_attempt_sets_no_standard(tmp_path):
    script = by_device(passed(iterations=10), passed(iterations=10), passed())
    run = write_run(tmp_path, boards("b", 3), script, after=lambda cells: [records.Voided((cells[2].id,), "a mistake")])
    assert verdicts(run) == ["pass", "pass", "incomplete"]


@pytest.mark.parametrize(("counts", "verdict"), [((MILLION, 3), "incomplete"), ((5000, 3), "pass")])
def test_a_counter_that_is_known_to_count_iterations_is_held_to_them(tmp_path, counts, verdict):
    workloads = {"ff1": Workload("ff1", HostPath(".", "/"), MILLION, Timeouts(), takes_iterations=True)}

    def script(cell):
        return passed(iterations=counts[int(cell.point["size"])])

    assert verdicts(write_run(tmp_path, boards("b", 1), script, {"size": ["0", "1"]}, workloads=workloads)) == [verdict]


def test_a_decimal_comma_on_one_device_holds_for_all(tmp_path):
    speeds = [Measurement("speed", 0.987, comma="decimal"), Measurement("speed", 1012, comma="either")]
    run = write_run(tmp_path, boards("b", 2), by_device(*(Try(measurements=[each]) for each in speeds)))
    assert list(run.metrics["value"]) == pytest.approx([0.987, 1.012])


@pytest.mark.parametrize(
    ("lengths", "wrong_at", "timed", "odd", "doubts"),
    [
        ((150, 150, 149), None, True, 0, 0),
        ((150, 150, 149), 140, True, 1, 0),
        ((5000, 5321, 4711), None, True, 0, 0),
        ((5000, 5321, 4711), 4000, True, 1, 0),
        ((2, 2, 1), None, True, 0, 0),
        ((4711, 4711, 4711), 4711, False, 1, 0),
        ((150, 150, 149), None, False, 0, 0),
        ((150, 150, 20), None, False, 0, 1),
    ],
)
def test_digests_are_compared_as_far_as_all_got(lengths, wrong_at, timed, odd, doubts):
    found = []
    for device, length in zip(boards("b", 3), lengths, strict=True):
        own = Digests()
        for step in range(1, length + 1):
            own.add("wrong" if (device.id, step) == ("b-2", wrong_at) else f"sum{step}")
        found.append(Digest(Cell(device.id, (device,), {"workload": "w"}, 1), own.values(), "", timed=timed))
    assert tuple(map(len, compare_digests(found))) == (odd, doubts)


def test_a_typo_fails_no_card_costs_few_tries_and_is_forgotten_once_mended(lab):
    lab.write("p.py", "import helper\nprint('step 1'); print('step 2')\n")
    lab.write("helper.py", "import os\nprint(os.environ['API_TOKEN']); prnt('hello')\n")
    workload = {"command": [sys.executable, "-B", "p.py", "{n}"], "progress": r"step (\d+)"}
    workload["env"] = {"API_TOKEN": "correct-horse-battery"}
    hosts = {"h": shell_host("a", "b")}
    lab.experiment(hosts=hosts, matrix={"workload": ["w"], "n": list(range(9))}, workloads={"w": workload})
    said = " ".join(lab.run(code=3).stdout.split())
    assert "warning: w failed before its first sign of life" in said and "name 'prnt' is not defined" in said
    assert "correct-horse" not in said + json.dumps(lab.journal("AttemptEnded"))
    assert lab.table("attempts").query("device == 'a'")["n"].tolist() == ["0", "5", "7"]
    lab.write("helper.py", "")
    lab("resume", "run")
    assert set(lab.table("cells")["status"]) == {"passed"}


@pytest.mark.parametrize(
    ("script", "devices", "code"),
    [
        ("echo 'unknown option -x'; exit 2", "a", 3),
        ("exit 1", "abc", 3),
        ("exit 1", "a", 1),
        ("echo no answer; exit 1", "abc", 1),
    ],
)
def test_a_command_with_no_pattern(lab, script, devices, code):
    lab.experiment(hosts={"h": shell_host(*devices)}, workloads={"w": {"command": sh(script), "hung": "no answer"}})
    lab.run(code=code)
    kinds = {each["kind"] for each in json.loads(lab("report", "run", "--format", "json").stdout)["findings"]}
    assert ("never_began" in kinds, "failed_cell" in kinds) == (code == 3, code == 1)


def test_a_lone_simulated_device_is_held_against_its_rating(lab):
    devices = [{"id": "d0", "board": "n150", "flaws": {"speed": 0.33}}]
    matrix = {"workload": ["ff1", "memory", "link"], "grid": ["4x4"]}
    lab.experiment(hosts={"h": {"backend": "simulated", "devices": devices}}, matrix=matrix)
    assert "Speeds are 33% of their ratings." in " ".join(lab.run(code=1).stdout.split())
