"""Searches, budgets and tables through the real driver."""

import csv
import json

import pytest
from junitparser import JUnitXml

from tests.acceptance.machines import report
from tests.search.labs import GRIDS
from tests.support import sh, shell_host, wait_for

# It fails where a file of that name says so.
BURN = {
    "command": sh(
        "echo {grid} {iterations} >> ran; test -e bad-{grid} && exit 1; echo it {iterations}; test {cores} -le 48"
    ),
    "progress": r"it (\d+)",
}
SHMOO = {
    "matrix": {"mv": {"from": 900, "to": 800, "step": 20}, "mhz": {"from": 1, "to": 12}},
    "fails_when": {"mv": "low", "mhz": "high"},
    "workloads": {
        "w": {
            "command": sh("echo it 7; echo speed {mhz}; test {mhz} -le $(( ({mv} - 720) / 20 ))"),
            "progress": r"it (\d+)",
            "metrics": {"speed": r"speed (\d+)"},
        }
    },
    "search": True,
}


def test_a_search_of_grids_then_a_contradiction_then_a_void(lab):
    lab.experiment(matrix={"grid": GRIDS}, workloads={"burn": BURN}, iterations=1000)
    planned = json.loads(lab("plan", "e.yaml", "--search", "--json").stdout)["search"]
    lab.run("--search", code=1)
    assert [line for line in lab.lines("ran") if line.endswith(" 1000")] == ["6x8 1000", "8x6 1000"]
    cells = lab.table("cells").set_index("grid")
    assert planned["iterations"][0] <= cells["iterations_done"].sum() <= planned["iterations"][1]
    assert cells.loc[["8x2", "8x8"], ["status", "iterations_done"]].fillna(0).to_numpy().tolist() == [
        ["inferred_pass", 20],
        ["inferred_fail", 0],
    ]
    assert (
        cells.loc["8x6", "cell_id"] in cells.loc["8x2", "reason"]
        and cells.loc["7x8", "cell_id"] in cells.loc["8x8", "reason"]
    )
    (safe,) = report(lab)["safe_grids"]
    assert (safe["cores"], safe["inferred"], safe["least_iterations"]) == (48, False, 1020)
    assert (
        sum(suite.skipped for suite in JUnitXml.fromstring(lab("report", "run", "--format", "junit").stdout.encode()))
        == 12
    )
    assert "nothing to resume" in lab("resume", "run", code=1).stdout

    lab.write("bad-3x8", "")
    lab("rerun", "run", "--status", "inferred_pass", "-k", "3x8", code=1)
    status = lab.column("status", "grid")
    assert [status[grid] for grid in ("1x8", "2x8", "8x2", "3x8", "8x3", "5x8")] == [
        "inferred_pass",
        "passed",
        "passed",
        "crashed",
        "passed",
        "passed",
    ]
    assert report(lab)["lab"]["cores"] == 16

    lab("void", "run", "-k", "8x2", "--reason", "bad cable")
    assert lab.column("status", "grid")["1x8"] == "not_run"
    lab("rerun", "run", "--status", "inferred_fail", "--status", "not_run", code=1)
    assert set(lab.table("cells")["status"]) == {"passed", "crashed"}


def test_a_search_that_meets_no_failure_exits_0(lab):
    lab.experiment(matrix={"grid": ["1x1", "2x2", "3x3"]}, workloads={"burn": BURN}, search=True)
    assert "Cells: 1 passed, 2 inferred_pass." in lab.run().stdout


def test_a_shmoo_as_tables_and_in_the_reports(lab):
    lab.experiment(hosts={"h": shell_host("A1", "=A2")}, **SHMOO)
    lab.run(code=1)
    header, *rows = csv.reader(
        lab("table", "run", "--rows", "mv", "--cols", "MHZ", "-k", "A1", "--format", "csv").stdout.splitlines()
    )
    assert header == ["mv", *map(str, range(1, 13))]
    assert rows[1] == ["880", *["(ok)"] * 6, "ok", "ok", "C 7", *["(x)"] * 3]
    assert lab(
        "table",
        "run",
        "--rows",
        "device",
        "--cols",
        "mhz",
        "-k",
        "mv=800 and mhz=4",
        "--value",
        "speed",
        "--format",
        "csv",
    ).stdout.split() == ["device,4", "'=A2,4.0", "A1,4.0"]
    assert "2 values of device together" in lab("table", "run").stdout
    assert "Did you mean 'mhz'" in lab("table", "run", "--cols", "mzh", code=2).stderr
    limits = {
        each["mv"]: (each["limit"], each["inferred"]) for each in report(lab)["frontiers"] if each["axis"] == "mhz"
    }
    assert limits == {str(mv): ((mv - 720) // 20, False) for mv in range(800, 901, 20)}
    assert "| C | x | x | x | 8 |" in lab("report", "run", "--format", "md").stdout
    page = (lab.run_folder / "report.html").read_text()
    assert page.count("<summary>Shmoo of") == 3 and page.count('<th class="row-limit">8</th>') == 3


def test_markdown_keeps_firmware_and_workloads_apart(lab):
    host = shell_host("A1", backend="simulated")
    matrix = {"firmware": ["80.10.2", "no-ll"], "workload": ["ff1", "lm_head"], "grid": ["8x6"]}
    firmware = {"no-ll": {"reports": "80.10.3"}}
    lab.experiment(
        hosts={"h": host | {"options": {"no_load_line": "no-ll"}}},
        matrix=matrix,
        firmware=firmware,
        iterations="1M",
        timeouts={"stall": "1s"},
    )
    lab.run("--flash", code=1)
    tables = {part.partition("\n")[0]: part for part in lab("report", "run", "--format", "md").stdout.split("### ")}
    assert "| A1 | ok |" in tables["80.10.2 lm_head"] and "| A1 | H " in tables["no-ll ff1"]


def test_the_ready_bisection(lab):
    lab("init", "simulated-bisection")
    lab("run", "simulated-bisection.yaml", "--out", "run", code=3)
    assert lab.table("cells")["reason"].str.contains("--flash").all()
    said = " ".join(lab("resume", "run", "--flash", code=1).stdout.split())
    assert "The first bad firmware is 19.11" in said and "The last good one is 19.10" in said
    (found,) = report(lab)["first_bad_builds"]
    assert (found["axis"], found["first_bad"], found["firmware"]) == ("firmware", "19.11", "19.11")
    assert found["confidence"] >= 0.95 and found["by_chance"] < 0.01 and len(lab.journal("FlashStarted")) <= 5


def test_luck_is_likely_where_each_build_had_one_attempt_and_no_counter(lab):
    host = shell_host("A1", commands={"firmware": sh("cat fw || echo 1"), "flash": sh("echo {firmware} > fw")})
    workloads = {"w": {"command": sh("test {firmware} -lt 2")}}
    lab.experiment(hosts={"h": host}, matrix={"firmware": [1, 2]}, fails_when={"firmware": "high"}, workloads=workloads)
    assert "is 2, only" in " ".join(lab.run("--flash", code=1).stdout.split())
    assert report(lab)["first_bad_builds"][0]["by_chance"] == 0.5


def test_a_killed_search_goes_on_and_repeats_nothing(lab):
    burn = BURN | {
        "command": sh(f"if [ {{grid}}{{attempt}} = 5x81 ]; then touch held; sleep 999; fi; {BURN['command'][2]}")
    }
    lab.experiment(matrix={"grid": GRIDS}, workloads={"burn": burn}, search=True)
    driver = lab.start()
    lab.wait_for_file("held")
    driver.kill()
    driver.wait()
    lab("resume", "run", code=1)
    assert len(lab.lines("ran")) == len(set(lab.lines("ran"))) == 15
    assert report(lab)["lab"]["cores"] == 48


@pytest.mark.parametrize(
    ("script", "code"), [("while sleep 0.1; do echo it; done", 3), ("[ {n} = 2 ] && sleep 999", 1)]
)
def test_a_budget_ends_a_run_with_its_ordinary_exit_code(lab, script, code):
    workloads = {"w": {"command": sh(f"echo it; {script}"), "alive": "it"}}
    lab.experiment(
        matrix={"n": [1, 2, 3]}, env={"N": "{n}"}, workloads=workloads, budget="1h", timeouts={"stall": "1h"}
    )
    assert "is not a duration" in lab.run("--budget", "soon", code=2).stderr
    driver = lab.start("run", "e.yaml", "--out", "run", "--budget", "20s")
    wait_for(lambda: driver.poll() is not None)
    lab.finish(driver, code)
    assert lab.column("reason", "n")["3"] == "the budget of 20s was spent"
    assert "interrupted" in set(lab.table("cells")["status"])


def test_a_search_needs_an_axis(lab):
    lab.experiment(matrix={"n": [1, 2]}, workloads={"w": {"command": "echo {n}"}})
    assert "nothing to search along" in lab.run("--search", code=2).stderr


def test_the_conclusion_of_a_shmoo_with_an_unsafe_row_gives_the_span_of_its_limits(lab):
    matrix = SHMOO["matrix"] | {"mv": {"from": 900, "to": 720, "step": 20}}
    lab.experiment(hosts={"h": shell_host("A1")}, **SHMOO | {"matrix": matrix})
    lab.run(code=1)
    assert report(lab)["conclusion"].startswith("1 MHz needs 740 mV, and 9 MHz needs 900 mV. Nothing above 9 MHz is")
    said = "740 mV is safe up to 1 MHz, and 900 mV is safe up to 9 MHz. Nothing below 740 mV is safe."
    assert any(said in claim["text"] for claim in report(lab)["claims"])


def test_a_bisection_passes_over_a_build_that_does_not_take_and_names_each_devices_own(lab):
    lab.write("now", "1")
    commands = {"firmware": ["cat", "now"], "flash": sh("test {firmware} = 5 || echo {firmware} > now")}
    lab.experiment(
        hosts={"h": shell_host("A3", "A7", commands=commands)},
        matrix={"firmware": {"from": 1, "to": 8}},
        workloads={"w": {"command": sh("test A{firmware} '<' {device}")}},
        fails_when={"firmware": "high"},
        search=True,
    )
    lab.run("--flash", code=1)
    assert [(each["firmware"], each["devices"]) for each in report(lab)["first_bad_builds"]] == [
        ("3", ["A3"]),
        ("7", ["A7"]),
    ]


def test_a_search_that_is_cut_short_says_how_far_its_short_tries_got_and_compare_counts_what_ran(lab):
    work = {"w": {"command": sh("test {n} -lt $(cat edge) || exit 1; test {iterations} -lt 1000 || sleep $(cat slow)")}}
    lab.experiment(matrix={"n": {"from": 1, "to": 9}}, workloads=work, fails_when={"n": "high"}, search=True)
    lab.write("edge", "7"), lab.write("slow", "0")
    lab("run", "e.yaml", "--out", "before", code=1)
    lab.write("edge", "4"), lab.write("slow", "100")
    lab.run("--budget", "15s", code=1)
    assert "short tries have passed as far as A1 w n=3" in report(lab)["conclusion"]
    counts = json.loads(lab("compare", "before", "run", "--json", code=1).stdout)["counts"]
    assert (counts["new_failure"], counts["fails_in_both"], counts["inferred"]) == (1, 1, 4)
