"""A run that grows."""

import json
import shutil
from dataclasses import replace

import pytest

from orchestrator.model.errors import InputError
from orchestrator.planning.extension import extended
from tests.results.test_format import KEPT
from tests.search.labs import study
from tests.support import sh, shell_host

WORK = {"w": {"command": sh("echo {device} {n} {iterations} >> ran; test {n} != 9")}}


def ran(lab):
    """Since the last call."""
    lines = sorted(lab.lines("ran"))
    lab.write("ran", "")
    return lines


def test_it_takes_in_devices_hosts_values_repeats_and_iterations(lab):
    lab.experiment(matrix={"n": [1, 9]}, workloads=WORK)
    lab.run("--set", "iterations=5", code=1)
    assert ran(lab) == ["A1 1 5", "A1 9 5"]
    lab.experiment(
        hosts={"bench": shell_host("A1", "A2"), "new": shell_host("B1")}, matrix={"n": [1, 2]}, workloads=WORK
    )
    assert "gridsoak extend run" in lab("resume", "run", code=1).stdout
    journal = lab.journal()
    said = lab("extend", "run", "--dry-run").stdout
    assert all(words in said for words in ("new on n: 2", "new host: new", "new device: A2", "7 cells would be owed"))
    assert (lab.journal(), ran(lab)) == (journal, [])
    lab("extend", "run", code=1)
    assert ran(lab) == ["A1 2 5", *(f"{device} {n} 5" for device in ("A2", "B1") for n in (1, 2, 9))]
    assert "has changed" not in lab("extend", "run", code=1).stdout
    assert ran(lab) == []

    lab("extend", "run", "--set", "iterations=50", "-k", "A1", code=1)
    assert ran(lab) == ["A1 1 50", "A1 2 50"]
    assert set(lab.table("cells").query("status == 'not_run'")["reason"]) == {
        "it has passed only 5 of its 50 iterations"
    }
    lab("resume", "run", code=1)
    assert len(ran(lab)) == 4
    lab("extend", "run", "--set", "repeats=2", code=1)
    assert len(ran(lab)) == 9
    assert lab.table("cells")["status"].value_counts().to_dict() == {"passed": 12, "crashed": 6}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ("lab.hosts.bench.env.X=1", "`env` of host bench differs"),
        ("matrix.grid=2x2", "the axis 'grid' is new"),
        ("lab.hosts.bench.devices=[{id: A1, board: n150}]", "`board` of device A1 differs"),
    ],
)
def test_a_change_of_meaning_is_refused(lab, change, words):
    lab.experiment(matrix={"n": [1]}, workloads=WORK)
    lab.run()
    journal = lab.journal()
    assert words in lab("extend", "run", "--set", change, code=2).stderr
    assert lab.journal() == journal


def test_a_search_moves_its_limit_when_finer_values_come(lab):
    work = {"w": {"command": sh("echo {n} {iterations} >> ran; test {n} -le 25")}}
    lab.experiment(
        matrix={"n": {"from": 10, "to": 40, "step": 10}}, fails_when={"n": "high"}, workloads=work, search=True
    )
    lab.run(code=1)
    ran(lab)
    lab("extend", "run", "--set", "matrix.n={from: 10, to: 40, step: 5}", code=1)
    assert ran(lab) == ["15 20", "25 1000", "25 20"]
    assert lab.column("status", "n")["35"] == "inferred_fail"
    lab("extend", "run", "--set", "search=false", code=1)
    assert ran(lab) == ["10 1000", "15 1000", "35 1000", "40 1000"]


def test_a_released_run_whose_file_is_gone(lab):
    shutil.copytree(KEPT, lab.run_folder)
    before = lab.table("cells")
    assert "needs the experiment's file" in lab("extend", "run", "--set", "env.X=1", code=2).stderr
    lab("extend", "run", "--set", "grid=2x2", "-k", "2x2", "--flash", code=1)
    cells = lab.table("cells")
    assert set(cells.query("grid == '2x2'")["status"]) == {"passed"}
    assert cells.set_index("cell_id")["status"][before["cell_id"]].tolist() == before["status"].tolist()
    assert json.loads(lab("report", "run", "--format", "json").stdout)["exit_code"] == 1


def grown(axis, old, new):
    before, _ = study({axis: old}, {axis: "high"})
    return " ".join(extended(before, replace(before, axes=before.axes | {axis: tuple(new)})).axes[axis])


@pytest.mark.parametrize(
    ("axis", "old", "new", "joined"),
    [
        ("firmware", "a e i m", "e f g i", "a e f g i m"),
        ("firmware", "1.1 1.9 1.13", "1.10", "1.1 1.9 1.10 1.13"),
        ("mode", "low high max", "min low", "min low high max"),
        ("mv", "6 7", "6.0 6.5", "6 7 6.5"),
        ("firmware", "a e i", "f", "List them all"),
        ("mode", "low high max", "max mid low", "List them all"),
        ("mv", "40 30", "40 30 auto", "must be a number"),
    ],
)
def test_a_new_value_takes_its_place_along_a_direction_or_is_refused(axis, old, new, joined):
    try:
        assert grown(axis, old.split(), new.split()) == joined
    except InputError as error:
        assert joined in str(error)


def test_longer_short_tries_find_a_hole_and_an_excluded_device_runs_no_more(lab):
    hole = {"w": {"command": sh("echo {device} >> ran; test {n} -lt 7 -a '(' {n} != 3 -o {iterations} -lt 500 ')'")}}
    keys = {"fails_when": {"n": "high"}, "search": True, "workloads": hole, "hosts": {"h": shell_host("A1", "A2")}}
    lab.experiment(matrix={"n": {"from": 1, "to": 9}}, **keys)
    assert "safe up to n=6" in lab.run("--set", "iterations=1000", code=1).stdout
    ran(lab)
    lab.experiment(matrix={"n": [6.5]}, exclude=[{"device": "A2"}], **keys)
    said = lab("extend", "run", "--set", "iterations=100000", code=1).stdout
    assert "safe up to n=2" in said and "`--set iterations=1000` from an earlier command" in said
    assert set(ran(lab)) == {"A1"}
