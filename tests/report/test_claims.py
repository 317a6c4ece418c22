"""A report claims only what was tried."""

import itertools
import json
import random
from dataclasses import replace
from pathlib import Path

import pytest

from orchestrator.judge.assess import assess
from orchestrator.model.grid import Grid
from orchestrator.model.status import Status
from orchestrator.report import render
from orchestrator.report.formats.html import charts
from tests.report.runs import Try, boards, cores, hung, passed, write_run

AXES = {
    "firmware": ["A", "B"],
    "workload": ["ff1", "lm_head"],
    "grid": ["8x5", "8x6", "6x8", "8x8"],
    "mv": ["850", "750", "800"],
    "mode": ["eco", "turbo"],
}


def report(run):
    return json.loads(render(run, assess(run), "json"))


def text(run, format="text"):
    return " ".join(render(run, assess(run), format).split())


def random_run(folder, rng):
    """And by brute force, what became of each device at each point: the statuses of its repeats."""
    axes = {
        axis: rng.sample(values, rng.randint(1, len(values))) for axis, values in AXES.items() if rng.random() < 0.75
    }
    axes = {"workload": ["ff1"], **axes}
    devices = [*boards("n150", rng.randint(1, 2)), *boards("n300", rng.randint(0, 2), host="lab-2")]
    devices = [replace(d, max_grid=Grid(8, 6)) if rng.random() < 0.15 else d for d in devices]
    choices = {**axes, "device": [d.id for d in devices], "board": [d.board for d in devices]}

    def some(at_least):
        return {key: (rng.choice(choices[key]),) for key in rng.sample(list(choices), rng.randint(at_least, 3))}

    exclude = tuple(some(1) for _ in range(rng.randint(0, 3)))
    deselected = some(2) if rng.random() < 0.4 else None
    selection = deselected and f"not ({' and '.join(f'{key}={value}' for key, (value,) in deselected.items())})"
    trouble = rng.choice([0, 0.02, 0.1])
    seen = {}

    def script(cell):
        hard = cell.point.get("grid") == "8x8" or cell.point.get("mv") == "750"
        bad = rng.random() < trouble * (4 if hard else 1)
        tries = (
            rng.choice([hung(), hung(lost=True), [hung(), passed()], Try(Status.ERROR), "busy"]) if bad else passed()
        )
        seen.setdefault((cell.device.id, *cell.point.values()), []).append(not bad)
        return tries

    ordered = [axis for axis in ("mv", "mode", "firmware", "workload") if axis in axes]
    fails_when = {axis: rng.choice(["low", "high"]) for axis in ordered if rng.random() < 0.5}
    frontier = "mv" if "mv" in axes and rng.random() < 0.4 else None
    settings = {"exclude": exclude, "fails_when": fails_when, "frontier": frontier, "repeats": rng.randint(1, 2)}
    run = write_run(folder, devices, script, axes, selection=selection, **settings)
    truth = {}
    for device, values in itertools.product(devices, itertools.product(*axes.values())):
        point = {"device": device.id, "board": device.board, **dict(zip(axes, values, strict=True))}
        rules = [("excluded", rule) for rule in exclude] + [("not_selected", deselected)] * bool(deselected)
        left_out = next((why for why, rule in rules if all(point[key] in rule[key] for key in rule)), None)
        repeats = seen.get((device.id, *values))
        truth[tuple(point.items())] = left_out or (
            "unsupported" if not repeats else "passed" if all(repeats) else "other"
        )
    return run, [(dict(point), fate) for point, fate in truth.items()]


def inside(point, where):
    return all(point[key] in values for key, values in where.items() if key in point)


def hardness(run, axis, value):
    if axis == "cores":
        return Grid.parse(value).cores if isinstance(value, str) else value
    return float(value) if axis == "mv" else run.experiment.axes[axis].index(value)


@pytest.mark.parametrize("seed", range(3))
def test_no_claim_covers_a_combination_that_did_not_pass(tmp_path: Path, seed: int) -> None:
    rng, safe_claims = random.Random(seed), 0
    for number in range(15):
        run, truth = random_run(tmp_path / str(number), rng)
        found = report(run)
        for point, fate in truth:
            listed = [block["reason"] for block in found["untested"] if inside(point, block["where"])]
            assert listed == [fate] * (fate in ("excluded", "not_selected"))
        statuses = run.cells.set_index("cell_id")["status"]
        for claim in (each for each in found["claims"] if each["kind"] in ("safe", "passed")):
            safe_claims += 1
            assert claim["cell_ids"] and set(statuses[claim["cell_ids"]]) == {"passed"}
            axis, sign = claim["axis"], -1 if claim["direction"] == "from" else 1
            for point, fate in truth:
                # As a person reads it: everything in its group, up to its limit, but for what it names.
                level = point.get("grid" if axis == "cores" else axis)
                within = claim["limit"] is None or sign * hardness(run, axis, level) <= sign * hardness(
                    run, axis, claim["limit"]
                )
                ours = all(point.get(key, value) == value for key, value in (claim["group"] or {}).items())
                excepted = any(inside(point, block["where"]) for block in claim["untested"])
                if (ours and within) or inside(point, claim["where"]):
                    assert fate == "passed" or excepted, (claim, point, fate)
                assert not (excepted and fate == "passed")
        for entry in found["safe_grids"]:  # a grid that is named passed on every device that ran that workload
            group = [(p, fate) for p, fate in truth if all(entry.get(k, v) == v for k, v in p.items())]
            tried = {(p["device"], p["workload"]) for p, fate in group if fate not in ("excluded", "not_selected")}
            named = {fate for p, fate in group if p["grid"] in entry["grids"] and (p["device"], p["workload"]) in tried}
            assert named <= {"passed", "unsupported"}
        if number % 5 == 0:
            assert all(render(run, assess(run), format) for format in ("text", "md", "html", "junit"))
    assert safe_claims > 15


def test_a_selection_is_a_condition(tmp_path: Path) -> None:
    run = write_run(tmp_path, boards("n150", 2), axes={"grid": ["8x8"], "throttle": ["0", "3"]}, selection="throttle=3")
    assert "The whole lab is safe up to 64 cores at throttle=3" in text(run)
    assert "no device ran at throttle=0 (left out by -k)" in text(run, "md")


def test_an_excluded_cell_is_named_and_its_grid_is_not(tmp_path: Path) -> None:
    def excluding(name, *grids):
        axes = {"workload": ["ff1", "lm_head"], "grid": ["8x5", "8x6", "6x8"]}
        exclude = ({"device": ("n300-1",), "workload": ("lm_head",), "grid": grids},)
        return write_run(tmp_path / name, boards("n300", 2), axes=axes, exclude=exclude)

    run = excluding("one", "6x8")
    assert "tested part of the lab is safe up to 48 cores" in text(run) and "n300-1 never ran lm_head 6x8" in text(run)
    assert [(each["cores"], each["grids"]) for each in report(run)["safe_grids"]] == [(48, ["8x6"])]
    assert "ok 1/2 out 1/2" in text(run)
    assert "all of it passed" not in text(run, "html") and '<td class="out"' in text(run, "html")
    (entry,) = report(excluding("both", "6x8", "8x6"))["safe_grids"]
    assert (entry["cores"], entry["bound"]) == (40, "left_out")


def test_what_did_not_run_looks_neither_failed_nor_passed(tmp_path: Path) -> None:
    def script(cell):
        return (
            "busy"
            if cell.device.board == "t3k" or cell.repeat > 2
            else Try([Status.CRASHED, Status.MISMATCH][cell.repeat - 1])
        )

    run = write_run(tmp_path, [*boards("n150", 1), *boards("t3k", 1)], script, {"grid": ["8x8"]}, repeats=8)
    assert "N150 is safe on no grid. - T3K is not tested." in text(run)
    assert "M 1/8 C 1/8 ? 6/8" in text(run) and "? 6/8" in text(run, "html")
    assert "<span>t3k</span><b>no verdict</b>" in text(run, "html")


def vmin(cell):
    return passed() if int(cell.point["mv"]) >= (800 if cell.point["mhz"] == "1000" else 700) else hung()


SHMOO = {"mhz": ["800", "1000"], "mv": ["850", "800", "750", "700"]}


def test_one_direction_holds_for_the_whole_run(tmp_path: Path) -> None:
    run = write_run(tmp_path, boards("b", 1), vmin, SHMOO, frontier="mv")
    assert [(f["mhz"], f["direction"], f["limit"]) for f in report(run)["frontiers"]] == [
        ("800", "from", 700),
        ("1000", "from", 800),
    ]
    assert "800 MHz is safe from 700 mV up, and 1000 MHz needs 800 mV." in text(run)


def test_no_failure_gives_no_direction_unless_the_file_does(tmp_path: Path) -> None:
    exclude = ({"mhz": ("1000",), "mv": ("750", "700")},)
    run = write_run(tmp_path / "a", boards("b", 1), vmin, SHMOO, frontier="mv", exclude=exclude)
    assert {(f["direction"], f["limit"]) for f in report(run)["frontiers"]} == {(None, None)}
    assert "All that was tried passed" in text(run) and "no device ran at mhz=1000, mv=750 or 700" in text(run)
    run = write_run(tmp_path / "b", boards("b", 1), vmin, SHMOO, exclude=exclude, fails_when={"mv": "low"})
    assert [f["limit"] for f in report(run)["frontiers"]] == [700, 800]


def test_failures_at_both_ends_give_no_direction(tmp_path: Path) -> None:
    run = write_run(
        tmp_path,
        boards("b", 1),
        lambda c: passed() if c.point["mv"] == "800" else hung(),
        {"mv": ["750", "800", "850"]},
        frontier="mv",
    )
    assert "no direction in which mv gets harder. b is clean at mv=800" in text(run)


def test_an_axis_of_words_goes_by_the_matrixs_order(tmp_path: Path) -> None:
    def script(cell):
        return hung() if cell.point["mode"] == "max" else passed()

    run = write_run(tmp_path, boards("b", 1), script, {"mode": ["off", "eco", "max"]}, fails_when={"mode": "high"})
    assert report(run)["frontiers"][0]["limit"] == "eco"
    assert "safe up to mode=eco" in text(run, "html")


def test_amounts_with_units_go_by_size(tmp_path: Path) -> None:
    def script(cell):
        return hung() if cell.point["v"] == "800mV" else passed()

    run = write_run(tmp_path, boards("b", 1), script, {"v": ["1.1V", "850mV", "800mV"]}, fails_when={"v": "low"})
    assert "safe from v=850mV up" in text(run)


def test_a_chart_has_a_line_for_each_value_of_a_further_axis(tmp_path: Path) -> None:
    def script(cell):
        return passed(cores(cell) * (5 if cell.point["throttle"] == "3" else 10))

    run = write_run(tmp_path, boards("n150", 2), script, {"grid": ["8x6", "8x7"], "throttle": ["0", "3"]})
    (chart,) = charts.core_charts(assess(run))
    lines = {series.name: [label for *_, label in series.points] for series in chart.series}
    assert lines == {"ff1 throttle=0": ["480", "560"], "ff1 throttle=3": ["240", "280"]}


def test_hang_rates_never_add_different_workloads(tmp_path: Path) -> None:
    def script(cell):
        outcomes = {"epochs": hung(180) if cell.point["grid"] == "8x8" else passed(iterations=240)}
        return outcomes.get(cell.workload, passed(iterations=383_616))

    found = report(
        write_run(tmp_path, boards("b", 1), script, {"workload": ["epochs", "solver"], "grid": ["8x7", "8x8"]})
    )
    assert [(r["workload"], r["hang_rate"]) for r in found["hang_rates"] if r["hangs"]] == [("epochs", 1 / 180)]
    assert found["safe_grids"][0]["iterations"] == 240


@pytest.mark.parametrize("axis", ["untested", "bound", "late", "early", "values", "power_limit_w"])
def test_an_axis_that_is_named_like_a_key_of_the_json_displaces_nothing(tmp_path: Path, axis: str) -> None:
    run = write_run(tmp_path, boards("b", 3), lambda cell: passed(5), {"grid": ["8x8"], axis: ["mine"]})
    (grid,), outlier = report(run)["safe_grids"], report(run)["outliers"][0]
    assert (grid["untested"], grid["bound"]) == ([], "hardest_tried")
    assert grid.get(f"axis_{axis}", grid.get(axis)) == outlier.get(f"axis_{axis}", outlier.get(axis)) == "mine"
    assert f"{axis}=mine" in text(run, "html")
