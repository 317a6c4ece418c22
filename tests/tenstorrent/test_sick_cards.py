"""Whole runs on stand-in cards that are wedged, half broken, or deaf to a reset."""

import json

import pytest

from tests.support import sh
from tests.tenstorrent.standin import didt, host_entry


def sweep(lab, standin, *, code, host=None, workload=None, grids=("8x8", "8x7"), **options):
    lab.experiment(
        hosts={"lab": host_entry(standin, **options) | (host or {})},
        matrix={"grid": grids},
        workloads={"didt": didt(lab) | (workload or {})},
        iterations=100,
        timeouts={"stall": "2s"},
    )
    said = " ".join(lab.run(code=code).stdout.split())
    return list(lab.table("attempts")["status"]), said


@pytest.mark.parametrize(("fault", "status"), [("segfault", "crashed"), ("timeout", "hung")])
def test_the_cell_after_a_crash_does_not_inherit_the_wedged_chip(lab, host, fault, status):
    standin = host("n300")
    standin.change(0, faults={"19.5.0.0 8x8": fault})
    assert sweep(lab, standin, code=1, reset_first=False)[0] == [status, "passed"]
    assert len(standin.events("reset")) == 1
    assert lab.table("cells")["outputs_checked"].dropna().tolist() == [2]


def test_a_card_that_earlier_work_left_hung_is_reset_before_the_first_cell(lab, host):
    standin = host("n300")
    standin.change(0, hung=True)
    assert sweep(lab, standin, code=0)[0] == ["passed", "passed"]
    assert len(standin.events("reset")) == 1


def test_a_card_with_a_link_to_another_host_gets_no_first_reset(lab, host):
    standin = host("n300")
    with standin.hardware.state() as state:
        state["cables"].append([standin.ids[0], "elsewhere"])
    sweep(lab, standin, code=0)
    assert not standin.touched("reset")


def test_a_card_that_cannot_be_opened_is_reset_and_its_cell_is_not_blamed(lab, host):
    standin = host("n300", "n300")
    standin.change(0, opens=False)
    sweep(lab, standin, code=0, reset_first=False)
    assert lab.table("attempts").groupby("device")["status"].agg(list)[standin.ids[0]] == ["error", "passed", "passed"]
    assert standin.events("reset") == [(0,)]


@pytest.mark.parametrize(("resists", "code", "cycled"), [(0, 0, False), (99, 1, True)])
def test_the_stronger_reset_comes_after_three_plain_ones_and_before_a_power_cycle(lab, host, resists, code, cycled):
    standin = host("n300")
    standin.change(0, opens=False, needs_m3=True, resists_resets=resists)
    sweep(lab, standin, code=code, host={"commands": {"power_cycle": ["touch", "cycled"]}}, reset_first=False)
    with standin.hardware.state() as state:
        assert [kind for kind, *_ in state["events"] if kind in ("reset", "m3")] == ["reset"] * 3 + ["m3"]
    assert (lab.folder / "cycled").exists() == cycled


def test_a_reset_that_logged_its_failure_is_made_again(lab, host):
    standin = host("n300")
    standin.change(0, faults={"19.5.0.0 8x8": "hang"}, refuses_ioctls=1)
    assert sweep(lab, standin, code=1, reset_first=False)[0] == ["hung", "passed"]
    assert len(standin.events("reset")) == 2


def test_a_t3k_under_the_tt_smi_of_its_firmware_has_readings_of_all_its_chips(lab, host):
    standin = host("t3k", firmware="80.17.0.0", smi="3.0.20")
    sweep(lab, standin, code=0)
    assert lab.table("devices")[["board", "chips"]].to_numpy().tolist() == [["t3k", 8]]
    assert set(lab.table("telemetry").query("idle")["chip"]) == set(range(8))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"ddr_status": 0x2221222}, "has failed its training"),
        ({"width": 8}, "are down to 8 from 16"),
        ({"lanes_down": 1}, "ethernet links of card 010001461190a0c0 are down to 3 from 4"),
    ],
    ids=["dram", "pcie", "ethernet"],
)
def test_a_t3k_that_is_less_than_it_was_is_a_finding(lab, host, change, words):
    standin = host("t3k")
    standin.change(0, faults={"19.5.0.0 8x8": change})
    statuses, said = sweep(lab, standin, code=1, grids=["8x8"], reset_first=False)
    assert statuses == ["passed"]
    assert words in said and ": fell sick)." in said


def test_a_narrow_link_and_missing_hugepages_are_named_before_the_run(lab, host):
    standin = host("n150", "n150")
    standin.change(1, width=4)
    standin.hugepages(1)
    _, said = sweep(lab, standin, code=1, grids=["8x8"])
    before = said.partition("passed")[0]
    assert "has 1 of the 2 hugepages" in before and "a PCIe link of x4, where another n150 has x16" in before
    (remark,) = json.loads(lab("report", "run", "--format", "json").stdout)["hardware"]
    assert (remark["kind"], remark["device"]) == ("narrow_link", standin.ids[1])


def test_triage_is_given_the_port_of_its_own_jobs_inspector(lab, host):
    standin = host("n150", "n150")
    job = {"command": sh("echo $TT_METAL_INSPECTOR_RPC_SERVER_ADDRESS > job-{device}; echo Iteration = 1; sleep 60")}
    triage = {"commands": {"triage": sh("echo localhost:{inspector_port} > triage-{device}")}}
    sweep(lab, standin, code=1, host=triage, workload=job, grids=["8x8"])
    ports = [(lab.lines(f"job-{card}"), lab.lines(f"triage-{card}")) for card in standin.ids]
    assert ports[0][0] == ports[0][1] != ports[1][0] == ports[1][1]
