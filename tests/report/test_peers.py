"""Who is compared with whom, and who is blamed."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

from orchestrator.judge.assess import assess
from orchestrator.model.cell import PACE, Measurement, Rating, Trace
from orchestrator.model.device import Sample
from orchestrator.model.experiment import OutlierRules
from orchestrator.model.grid import Grid
from orchestrator.report import render
from tests.report.runs import Try, boards, passed, write_run

FRONTERA = Path(__file__).parents[3] / "shared/data/fleet/frontera_gpus.csv"


def said(run, format="text"):
    return " ".join(render(run, assess(run), format).split())


def fading(early, late, metric="tflops"):
    return passed(early, traces=[Trace(metric, None, "higher", early, late, late < early, (early, late), (1, 2))])


@pytest.mark.parametrize(
    ("speeds", "verdicts"),
    [
        pytest.param([(720, 250)], ["slow"], id="alone"),
        pytest.param([(720, 600)], ["suspect"], id="alone, by less than a third"),
        pytest.param([(720, 250), (720, 600)], ["slow", "ok"], id="a pair of which both fade"),
        pytest.param([(720, 250), (720, 720)], ["slow", "ok"], id="a pair"),
        pytest.param([(720, 250)] * 3, ["ok"] * 3, id="all alike"),
        pytest.param(
            [(760, 680), (700, 700), (700, 700)], ["suspect", "ok", "ok"], id="no worse than its peers at the end"
        ),
        pytest.param([(720, 250), (720, 630), (720, 630)], ["slow", "ok", "ok"], id="far worse than the rest"),
        pytest.param([(750, 700)], ["unassessed"], id="settles at its cap"),
    ],
)
@pytest.mark.parametrize("axes", [{}, {"chip": ["all"], "late": ["1"]}])
def test_a_fade(tmp_path, speeds, verdicts, axes):
    run = write_run(tmp_path, boards("h100", len(speeds)), lambda cell: fading(*speeds[int(cell.device.id[-1])]), axes)
    findings = assess(run)
    assert list(findings.outliers["verdict"]) == verdicts
    assert len(findings.flagged_cells("slow")) == verdicts.count("slow")
    assert ("fading from {} to {}".format(*speeds[0]) in said(run)) == (verdicts[0] in ("slow", "suspect"))
    assert "Speed over time" in said(run, "html")


def test_a_pace_that_drops_on_every_device_is_the_programs_own(tmp_path):
    assert (
        assess(write_run(tmp_path / "a", boards("b", 2), lambda c: fading(9, 3, PACE)))
        .outliers["verdict"]
        .eq("ok")
        .all()
    )
    assert "b-0 is slow" in said(write_run(tmp_path / "b", boards("b", 1), lambda c: fading(9, 3, PACE)))


def test_a_built_in_has_no_curve_of_its_own(tmp_path):
    run = write_run(tmp_path, boards("h100", 3), lambda cell: fading(720, 250), builtin="ff1")
    assert list(assess(run).outliers["verdict"]) == ["slow"] * 3


def test_a_floor_holds_for_the_late_figure(tmp_path):
    rules = OutlierRules(floor={"tflops": 90})
    run = write_run(tmp_path, boards("h100", 3), lambda cell: fading(95, 88), outliers=rules)
    assert (
        assess(run).outliers[["verdict", "reference_kind", "value"]].to_numpy().tolist() == [["slow", "floor", 88]] * 3
    )


@pytest.mark.parametrize(
    ("times", "verdict"),
    [
        pytest.param([20, 20, 21, 22, 30, 55, 105, 205, 405, 805], "suspect", id="a sweep over sizes"),
        pytest.param(list(range(1, 21)), "suspect", id="a time that adds up"),
        pytest.param([20] * 7 + [60] * 3, "slow", id="a step"),
        pytest.param(list(range(20, 60, 2)), "slow", id="a steady decline"),
    ],
)
def test_a_lone_devices_time_may_be_its_programs_curve(tmp_path, times, verdict):
    trace = Trace("ms", None, "lower", times[len(times) // 4], times[-1], True, tuple(times), ())
    attempt = Try(measurements=[Measurement("ms", times[len(times) // 2], better="lower")], traces=[trace])
    assert list(assess(write_run(tmp_path, boards("b", 1), lambda cell: attempt)).outliers["verdict"]) == [verdict]


def test_cores_that_others_share_may_fade(tmp_path):
    assert assess(write_run(tmp_path, boards("cpu", 1), lambda cell: fading(9, 3))).exit_code == 0


@pytest.mark.parametrize(
    ("speed", "reason", "verdict"),
    [(85, "hw_thermal", "slow"), (85, "sw_power_cap", "suspect"), (93, "hw_thermal", "suspect")],
)
def test_a_logged_slowdown_settles_a_pair(tmp_path, speed, reason, verdict):
    def script(cell):
        return passed(100) if cell.device.id == "b-1" else passed(speed, samples=[Sample(throttle_reasons=(reason,))])

    assert list(assess(write_run(tmp_path, boards("b", 2), script)).outliers["verdict"]) == [verdict, "ok"]


@pytest.mark.parametrize(("reason", "verdict"), [("hw_thermal", "slow"), ("sw_thermal", "ok")])
def test_a_lone_card_that_its_hardware_holds_back_is_slow(tmp_path, reason, verdict):
    speed = Measurement("tflops", 55, rating=Rating(100, 0.4))
    attempt = Try(measurements=[speed], samples=[Sample(throttle_reasons=(reason,))])
    assert list(assess(write_run(tmp_path, boards("b", 1), lambda cell: attempt)).outliers["verdict"]) == [verdict]


def test_the_first_line_says_when_speed_was_not_judged(tmp_path):
    run = write_run(tmp_path, boards("b", 1), lambda cell: passed(100))
    assert said(run).startswith("lab-1 passes. Speed was not judged. ")
    assert assess(run).exit_code == 0


@pytest.mark.parametrize(("speed", "code", "words"), [(64, 0, "1 device ok"), (21, 1, "21% of it")])
def test_a_report_gives_the_share_of_the_rating(tmp_path, speed, code, words):
    attempt = Try(measurements=[Measurement("tflops", speed, rating=Rating(100, 0.4))])
    run = write_run(tmp_path, boards("b", 1), lambda cell: attempt)
    assert assess(run).exit_code == code
    assert (
        words in said(run) and f"Share of the rating: tflops {speed}%." in said(run) and "not judged" not in said(run)
    )


@pytest.mark.parametrize(
    ("speeds", "words"),
    [
        ((50, 50, 50), "Firmware new is 29% slower than old on b: tflops of ff1, on 3 devices."),
        ((99, 100, 98), "Firmware old is 29% slower than new"),
        ((70, 71, 69), "Firmware old and new: no difference shown in failure rate or speed."),
        ((70, 70, 40), "no difference shown in failure rate or speed"),  # that is the device, and not its firmware
    ],
)
def test_speeds_are_compared_between_firmware_labels(tmp_path, speeds, words):
    def script(cell):
        return passed(70 if cell.firmware == "old" else speeds[int(cell.device.id[-1])])

    assert words in said(write_run(tmp_path, boards("b", 3), script, {"firmware": ["old", "new"]}))


def test_other_core_counts_are_no_peers_unless_a_grid_evens_them(tmp_path):
    devices = boards("p150", 3, max_grid=Grid(14, 10))
    devices[0] = replace(devices[0], max_grid=Grid(12, 10))
    run = write_run(tmp_path / "a", devices, lambda cell: passed(cell.device.max_grid.cores))
    assert list(assess(run).outliers["verdict"]) == ["unassessed", "ok", "ok"]
    assert "p150-0 has 120 cores" in said(run)
    run = write_run(tmp_path / "b", devices, lambda cell: passed(cell.device.max_grid.cores), {"grid": ["8x8"]})
    assert list(assess(run).outliers["verdict"]) == ["slow", "ok", "ok"]


def test_a_power_limit_that_differs_is_named(tmp_path, verb):
    devices = [
        replace(d, details={"power_limit_w": w}) for d, w in zip(boards("h100", 3), ["400", "700", "700"], strict=True)
    ]
    run = write_run(tmp_path, devices, lambda cell: passed(float(cell.device.details["power_limit_w"])))
    assert "h100-0 (h100, on lab-1, limited to 400 W) is slow" in said(run)
    (tmp_path / "smi.csv").write_text(
        "index, power.limit [W], clocks.sm [MHz]\n0, 400 W, 1980 MHz\n1, 700 W, 1980 MHz\n"
    )
    assert "device 0 has a power limit of 400 W" in verb("outliers", tmp_path / "smi.csv").stdout


def test_a_pairs_gap_is_given_as_it_is(tmp_path):
    run = write_run(tmp_path, boards("gtx", 2), lambda cell: passed(6485 if cell.device.id == "gtx-1" else 6981))
    assert list(assess(run).outliers["ratio"]) == [1, 6485 / 6981]
    assert "The gap is 7%, and two devices are thin evidence" in said(run)


def test_a_host_whose_devices_are_all_slow_is_one_finding(tmp_path):
    devices = [replace(d, host=f"h{n // 2}") for n, d in enumerate(boards("v100", 10))]

    def script(cell):  # h1's two are each slow at another workload
        slow = cell.device.host == "h0" or (cell.device.id, cell.workload) in [("v100-2", "a"), ("v100-3", "b")]
        return passed(50 if slow else 100)

    run = write_run(tmp_path, devices, script, {"workload": ["a", "b"]})
    assert said(run).startswith("h0 (50% slow) and h1 (v100-2: 50% slow; v100-3: 50% slow) fail.")
    assert "Speed: host h0 is slow; v100-2 and v100-3 are slow; 6 devices ok." in said(run)
    assert said(run, "junit").count("<failure") == 3
    (host,) = json.loads(said(run, "json"))["slow_hosts"]
    assert host == {"host": "h0", "metric": "tflops", "verdict": "slow", "devices": ["v100-0", "v100-1"], "ratio": 0.5}


@pytest.mark.skipif(not FRONTERA.exists(), reason="the public fleet tables are not beside this checkout")
def test_fronteras_three_slow_hosts(verb):
    text = " ".join(verb("outliers", FRONTERA).stdout.split())
    assert "hosts c196-112, c197-091 and c198-032 are slow;" in text
    assert text.count(" is slow") == 3
