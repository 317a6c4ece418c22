"""Verdicts on whole runs, read back from their journals."""

import io
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from rich.console import Console

from orchestrator.judge.assess import assess
from orchestrator.judge.speeds import read_baseline
from orchestrator.model import records
from orchestrator.model.cell import Measurement
from orchestrator.model.device import Sample
from orchestrator.model.errors import InputError
from orchestrator.model.experiment import MetricRule, OutlierRules
from orchestrator.model.grid import Grid
from orchestrator.model.status import Status
from orchestrator.report import print_summary, render
from orchestrator.results.run import Run
from tests.report.runs import GRIDS, Try, boards, cores, hung, passed, write_run


def summary(run: Run) -> str:
    file = io.StringIO()
    print_summary(run, assess(run), Console(file=file, width=80, color_system=None))
    return file.getvalue()


def said(run: Run) -> str:
    return " ".join(summary(run).split())


def test_the_study(study: Run) -> None:
    findings = assess(study)
    document = json.loads(render(study, findings, "json"))
    assert document["counts"] == {"passed": 578, "hung": 178}
    limits = {(g["board"], g["cores"], g["cores_excluding_lost"]) for g in document["safe_grids"]}
    assert limits == {("n150", 56, 56), ("n300", 40, 48), ("t3k", 48, 48)}
    assert {e["device"] for g in document["safe_grids"] for e in g["exceptions"]} == {"n300-7"}
    assert {o["device"] for o in document["outliers"] if o["verdict"] in ("slow", "suspect")} == {"n300-3"}
    assert set(findings.lone_failures["device"]) == {"n300-7"}
    assert not document["sensor_alarms"]  # a power cap is normal
    assert findings.flagged_cells("slow") == set(study.cells.query("device == 'n300-3' and status == 'passed'").cell_id)

    text = said(study)
    assert "N300 is safe up to 48 cores, except n300-7, which was lost on lm_head 6x8." in text
    assert "Counting n300-7, the whole lab is safe up to 40 cores." in text
    assert "333 MHz (peers 1000)" in text
    assert f"gridsoak rerun '{study.path}' --status slow" in text


@pytest.mark.parametrize(
    ("odd", "code"),
    [
        pytest.param(passed(100), 0, id="clean"),
        pytest.param(passed(93), 0, id="suspect"),
        pytest.param(passed(30), 1, id="slow"),
        pytest.param(hung(), 1, id="hung"),
        pytest.param([hung(), passed(100)], 1, id="flaky"),
        pytest.param(passed(), 3, id="passed with no speed"),
        pytest.param(Try(Status.ERROR), 3, id="error"),
        pytest.param("the device is busy", 3, id="not run"),
    ],
)
def test_exit_codes(tmp_path: Path, odd: Try, code: int) -> None:
    run = write_run(tmp_path, boards("h100", 4), lambda c: odd if c.device.id == "h100-0" else passed(100))
    findings = assess(run)
    assert findings.exit_code == code
    assert assess(replace(run, fail_on_suspect=True)).exit_code == (1 if odd == passed(93) else code)
    assert (findings.outliers["verdict"] == "no_data").any() == (odd == passed())
    junit = render(run, findings, "junit")
    assert ("<failure" in junit, "<error" in junit) == (code == 1, code == 3)


def test_no_metrics_is_clean_unless_one_was_promised(tmp_path: Path) -> None:
    unranked = Try(measurements=[Measurement("gflop_per_core", 0, better="none")])
    assert assess(write_run(tmp_path / "a", boards("n150", 3), lambda cell: unranked)).exit_code == 0
    promised = write_run(tmp_path / "b", boards("n150", 3), metrics={"gflops": MetricRule("x")})
    assert assess(promised).exit_code == 3
    assert "gflops has no value for n150-0, n150-1 and n150-2" in said(promised)


def test_a_missing_host_is_no_clean_run(tmp_path: Path) -> None:
    run = write_run(tmp_path, boards("n150", 1), axes={"grid": ["8x8"]}, unreached=["lab-9"])
    assert assess(run).exit_code == 3
    assert "host lab-9 was not reached" in said(run)
    assert "whole lab" not in said(run)


@pytest.mark.parametrize("format", ["text", "md", "html", "json", "junit"])
def test_a_run_with_no_cells_has_a_report(tmp_path: Path, format: str) -> None:
    run = write_run(tmp_path, [], unreached=["lab-9"])
    assert "lab-9" in render(run, assess(run), format)


def test_observed_firmware_parts_no_peers_and_a_firmware_axis_does(tmp_path: Path) -> None:
    devices = [replace(d, firmware=f"96.00.{n}") for n, d in enumerate(boards("h100", 3))]
    run = write_run(tmp_path / "a", devices, lambda cell: passed(30 if cell.device.id == "h100-0" else 100))
    assert list(assess(run).outliers["verdict"]) == ["slow", "ok", "ok"]
    axes = {"firmware": ["900", "1000"]}
    run = write_run(tmp_path / "b", devices, lambda cell: passed(float(cell.firmware)), axes)
    assert set(assess(run).outliers["verdict"]) == {"ok"}


def test_cards_with_fewer_cores_are_no_peers_when_each_uses_all_it_has(tmp_path: Path) -> None:
    devices = boards("p150", 4, max_grid=Grid(14, 10))
    devices[0] = replace(devices[0], max_grid=Grid(12, 10))
    run = write_run(tmp_path, devices, lambda cell: passed(cell.device.max_grid.cores), builtin="ff1")
    assert list(assess(run).outliers["verdict"]) == ["unassessed", "ok", "ok", "ok"]


def test_a_baseline_catches_a_lone_device_and_its_loss_is_said(tmp_path: Path) -> None:
    write_run(tmp_path / "before", boards("h100", 1), lambda cell: passed(100))
    rules = OutlierRules(baseline=str(tmp_path / "before"))
    run = write_run(tmp_path / "now", boards("h100", 1), lambda cell: passed(80), outliers=rules)
    assert "80 against 100, its baseline" in said(run)
    (tmp_path / "before").rename(tmp_path / "gone")
    assert assess(run).exit_code == 3
    assert "The baseline was not applied" in said(run)


def test_a_baseline_with_no_speeds_is_refused(tmp_path: Path) -> None:
    with pytest.raises(InputError, match="holds no speeds"):
        read_baseline(str(write_run(tmp_path, boards("h100", 1)).path))


def test_a_misspelt_floor_does_not_pass_in_silence(tmp_path: Path) -> None:
    run = write_run(tmp_path, boards("h100", 1), lambda c: passed(80), outliers=OutlierRules(floor={"tflop": 99}))
    assert assess(run).exit_code == 3
    assert "Did you mean 'tflops'?" in said(run)


def test_chips_sensors_and_quarantines_are_named(tmp_path: Path) -> None:
    alarm = Sample(throttle_reasons=("sw_power_cap", "hw_thermal"), ecc_errors=2, xids=(79,))
    run = write_run(
        tmp_path,
        boards("t3k", 1, chips=8, simulated=True),
        lambda cell: Try(Status.MISMATCH, chips=(5,), samples=[alarm]),
        after=lambda cells: [records.DeviceQuarantined("t3k-0", "three resets did nothing", sick=True)],
    )
    text = said(run)
    assert text.startswith("SIMULATED")
    assert "the fault is on chip 5" in text
    assert "logged hw_thermal, Xid 79 (it fell off the bus) and 2 new ECC errors" in text
    assert "is quarantined: three resets did nothing" in text


def test_under_a_chip_axis_the_chips_of_one_device_are_peers(tmp_path: Path) -> None:
    def script(cell):
        return {"all": passed(400), "1": hung(), "2": passed(30)}.get(cell.point["chip"], passed(100))

    run = write_run(tmp_path, boards("t3k", 1, chips=8), script, {"chip": ["all", *"01234"]})
    findings = assess(run)
    assert list(findings.faulty_chips["chip"]) == [1]
    assert findings.flagged_cells("slow") == set(run.cells.query("chip == '2'").cell_id)


def test_void_attempts_leave_no_finding(tmp_path: Path) -> None:
    run = write_run(
        tmp_path,
        boards("h100", 3),
        lambda cell: passed(30, samples=[Sample(xids=(79,))]) if cell.device.id == "h100-0" else passed(100),
        after=lambda cells: [records.Voided((cells[0].id,), "a bad cable")],
    )
    assert assess(run).exit_code == 3
    assert "Xid" not in said(run)


def test_cells_that_wait_for_a_flash_say_how_to_go_on(tmp_path: Path) -> None:
    def script(cell):
        return passed() if cell.firmware == "old" else "firmware new needs --flash"

    text = said(write_run(tmp_path, boards("n150", 2), script, {"firmware": ["old", "new"], "grid": ["8x8"]}))
    assert "N150 on old is safe up to 64 cores" in text and "N150 on new is not tested" in text
    assert "2 cells not_run on n150-0 and n150-1: firmware new needs --flash" in text
    assert f"gridsoak resume {tmp_path} --flash" in text


def test_a_board_is_not_called_safe_on_firmware_that_it_never_ran(tmp_path: Path) -> None:
    devices = [*boards("n150", 1, firmware="A"), *boards("n300", 1, firmware="B")]
    text = said(write_run(tmp_path, devices, axes={"grid": ["8x8"]}))
    assert "N150 on A and N300 on B are safe up to 64 cores" in text and "whole lab" not in text


@pytest.mark.parametrize("axis", ["clock_mhz", "ratio", "hangs", "grids", "place"])
def test_an_axis_may_be_named_like_a_finding(tmp_path: Path, axis: str) -> None:
    def script(cell):
        speed = 30 if cell.device.id == "n150-0" else 100
        return hung() if cell.point[axis] == "1100" else passed(speed, samples=[Sample(clock_mhz=5)])

    run = write_run(tmp_path, boards("n150", 3), script, {"grid": ["8x8"], axis: ["1000", "1100"]}, frontier=axis)
    findings = assess(run)
    assert len(findings.flagged_cells("slow")) == 1
    assert json.loads(render(run, findings, "json"))["frontiers"][0]["limit"] == 1000
    assert f"safe up to {axis}=1000" in render(run, findings, "html")


def test_the_summary_of_200_devices_fits_a_terminal_and_shows_the_odd_one(tmp_path: Path) -> None:
    def script(cell):
        return hung() if cores(cell) > (40 if cell.device.id == "n300-150" else 56) else passed(100)

    lines = summary(write_run(tmp_path, boards("n300", 200), script, {"grid": GRIDS})).splitlines()
    assert len(lines) <= 45
    assert max(len(line) for line in lines if str(tmp_path) not in line) <= 80
    rows = list(map(str.split, lines))
    assert ["n300-150", "n300", "ok", "ok", *"HHHHH"] in rows
    assert ["199", "devices", "n300", *["ok"] * 6, "H"] in rows


def test_reading_results_imports_neither_ray_nor_torch() -> None:
    heavy = "{'ray', 'torch', 'scipy', 'matplotlib'}"
    code = f"import sys, gridsoak.analysis, orchestrator.report; print(*{heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""
