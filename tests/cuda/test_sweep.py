"""Whole runs on GPUs that fall sick, over the stand-in for NVML."""

import json
import os
import sys
from pathlib import Path

import pynvml
import pytest
from junitparser import JUnitXml

from orchestrator.files import state_root
from tests.support import sh

LOST = {"errors": {"*": pynvml.NVML_ERROR_GPU_IS_LOST}}
GPUS = ("GPU-a", "GPU-b", "GPU-c")
# In its first cell, GPU-b turns into what next.json says.
WORK = "sleep 0.3; [ {uuid} != GPU-b ] || [ ! -e next.json ] || mv next.json GPU-b.json; sleep 0.4; echo speed 100"


@pytest.fixture
def gpus(lab, monkeypatch):
    """Lays out a host where GPU-b is as `now` says, and becomes as `then` says under load."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).with_name("programs")))
    monkeypatch.setenv("STANDIN_ROOT", str(lab.folder))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)

    def lay_out(now=None, then=None, *, names=GPUS, work=WORK, host=None, matrix=None, **keys):
        for name in names:
            lab.write(f"{name}.json", json.dumps(now if now and name == "GPU-b" else {}))
        if then:
            lab.write("next.json", json.dumps(then))
        lab.experiment(
            hosts={"node": {"options": {"root": str(lab.folder)}, **(host or {})}},
            matrix={"step": ["1", "2"], **(matrix or {})},
            env={"STEP": "{step}"},
            workloads={"w": {"command": sh(work), "alive": "speed", "metrics": {"speed": r"speed (\d+)"}}},
            **{"timeouts": {"busy": "1s"}, **keys},
        )

    return lay_out


def statuses(lab):
    return lab.table("cells").groupby("device")["status"].agg(" ".join).to_dict()


def report(lab, form):
    return " ".join(lab("report", "run", "--format", form).stdout.split())


def red_cases(lab):
    suites = JUnitXml.fromstring(lab("report", "run", "--format", "junit").stdout.encode())
    return [(suite.name, result.message) for suite in suites for case in suite for result in case.result]


def test_sound_gpus_exit_0_whatever_a_program_or_wear_has_logged(lab, gpus):
    gpus({"nvlink_errors": [0, 5]}, {"ecc": [7, 0], "xids": [31], "replays": 2, "nvlink_errors": [3, 5]})
    said = " ".join(lab.run().stdout.split())
    assert (
        "Xid 31 (which a program can cause on a sound GPU), 7 corrected ECC errors, 2 PCIe replays and 3 NVLink" in said
    )
    telemetry = lab.table("telemetry")
    assert telemetry[["ecc_corrected", "ecc_uncorrected", "ecc_errors"]].sum().tolist() == [7, 0, 7]
    readings = telemetry[["pcie_width", "pcie_generation", "power_limit_w", "memory_temperature_c"]]
    assert readings.drop_duplicates().to_numpy().tolist() == [[16, 5, 700, 52]]
    assert red_cases(lab) == []


def test_a_gpu_that_is_off_the_bus_is_missing_in_every_format(lab, gpus):
    gpus(LOST)
    lab.run(code=3)
    assert statuses(lab) == {"GPU-a": "passed passed", "GPU-c": "passed passed"}
    assert lab.column("health", "device", "devices")["node-gpu1"] == "missing"
    for form in ("text", "md", "html", "json", "junit"):
        assert "GPU 1 of host node does not answer" in report(lab, form)


def test_a_gpu_that_falls_off_the_bus_takes_no_neighbour_along(lab, gpus):
    gpus(then=LOST | {"xids": [79]}, work=f"{WORK}; [ {{step}} = 2 ]")  # each fails a cell, and so is checked
    lab.run(code=1)
    assert lab.column("health", "device", "devices") == {"GPU-a": "healthy", "GPU-b": "quarantined", "GPU-c": "healthy"}
    assert statuses(lab) == {"GPU-a": "crashed passed", "GPU-b": "crashed not_run", "GPU-c": "crashed passed"}


@pytest.mark.parametrize(
    ("fault", "words"), [({"ecc": [0, 1]}, "1 uncorrected ECC error"), ({"xids": [119]}, "Xid 119")], ids=str
)
def test_a_hardware_error_fails_an_attempt_that_exits_0(lab, gpus, fault, words):
    gpus(then=fault, matrix={"grid": ["2x2"]})
    lab.run(code=1)
    assert statuses(lab) == {"GPU-a": "passed passed", "GPU-b": "crashed passed", "GPU-c": "passed passed"}
    ((device, message),) = red_cases(lab)
    assert device == "GPU-b" and words in message
    assert [each["cores"] for each in json.loads(report(lab, "json"))["safe_grids"]].count(None) == 1


def test_the_check_after_a_hardware_error_keeps_the_next_cell_off_the_gpu(lab, gpus):
    gpus(then={"xids": [63], "remapped_rows": [0, 1, 1, 0]})
    lab.run(code=1)
    assert statuses(lab)["GPU-b"] == "crashed not_run"


def test_a_gpu_that_falls_sick_in_silence_is_found_before_it_is_released(lab, gpus):
    gpus(then={"sram_exceeded": 1})
    assert ": fell sick)." in lab.run(code=1).stdout
    assert {(device, "SRAM" in message) for device, message in red_cases(lab)} == {("GPU-b", True)}


def test_a_pending_remap_keeps_all_work_off_the_gpu(lab, gpus):
    gpus({"remapped_rows": [0, 1, 1, 0]})
    assert "is pending, which takes a reset" in lab.run(code=1).stdout
    assert statuses(lab) == {"GPU-a": "passed passed", "GPU-b": "not_run not_run", "GPU-c": "passed passed"}


def test_a_narrow_link_is_a_finding(lab, gpus):
    gpus({"width": 4})
    lab.run(code=1)
    assert red_cases(lab) == [("GPU-b", "GPU-b on node has a PCIe link of x4 under load, where its peers have x16")]


def test_a_lower_power_limit_is_named_once_and_memory_that_a_numa_gpu_keeps_holds_nothing(lab, gpus):
    gpus({"power_limit_mw": 400_000, "numa_node": 1, "used_mib": 9000})
    lab.run()
    assert report(lab, "text").count("power limit of 400 W") == 1


def test_a_gpu_with_no_driver_is_never_passed_over_for_the_cpu(lab, gpus):
    gpus(names=(), work="echo speed 100")
    for name, text in {"vendor": "0x10de", "class": "0x030200", "device": "0x2330"}.items():
        lab.write(f"sys/bus/pci/devices/0000:4a:00.0/{name}", f"{text}\n")
    assert "the PCI bus has 1 NVIDIA GPU (0000:4a:00.0)" in lab.run(code=3).stdout
    assert lab.table("cells").empty


def test_the_gpus_of_another_job_are_left_alone_and_bar_a_flash_and_a_power_cycle(lab, gpus):
    commands = {"flash": ["touch", "harmed"], "power_cycle": ["touch", "harmed"], "health": sh("[ {uuid} = GPU-a ]")}
    forbidden = {"errors": {"*": pynvml.NVML_ERROR_NO_PERMISSION}}
    gpus(forbidden, host={"commands": commands}, matrix={"firmware": ["96.00.DA.00.0C", "96.00.DB.00.01"]})
    lab.run("--flash", code=1)
    cells = lab.table("cells")
    assert set(cells["device"]) == {"GPU-a", "GPU-c"}
    assert cells.query("status == 'not_run'")["reason"].str.contains("NO_PERMISSION").tolist() == [True] * 6
    assert not (lab.folder / "harmed").exists()


@pytest.mark.parametrize("hook", ["before", "after"])
def test_a_hardware_error_under_a_hook_fails_its_attempt(lab, gpus, hook):
    gpus(then={"ecc": [0, 2]}, work="echo speed 100", **{hook: sh(WORK)})
    lab.run(code=1)
    assert statuses(lab)["GPU-b"] == "crashed passed"


@pytest.mark.parametrize("fault", [LOST, {"xids": [13] * 3000 + [48]}], ids=["no Xid", "behind a storm"])
def test_a_fault_in_the_last_moment_fails_the_attempt(lab, gpus, fault):
    gpus(then=fault, work="echo speed 100; [ {uuid} != GPU-b ] || [ ! -e next.json ] || mv next.json GPU-b.json")
    lab.run(code=1)
    assert statuses(lab)["GPU-b"].split()[0] == "crashed"


def test_a_gpu_that_reports_no_xids_is_named(lab, gpus):
    gpus({"errors": {"RegisterEvents": pynvml.NVML_ERROR_NOT_SUPPORTED}})
    assert "GPU-b: its driver does not report Xid events" in lab.run().stdout


IN_USE = "In use by another client"
PENDING_REMAP = {"remapped_rows": [0, 1, 1, 0]}
RECOVERY = {
    "reset": [sys.executable, str(Path(__file__).with_name("programs") / "nvidia_smi.py"), "-r", "-i", "{uuid}"],
    "power_cycle": ["touch", "cycled"],
}
# GPU-b's first cell fails once GPU-a is at work, and GPU-a stays at work until a reset has been tried.
FALLS_SICK_BESIDE_A_NEIGHBOUR = (
    "echo speed 100; if [ {uuid} = GPU-a ]; then touch working; until [ -e resets ]; do sleep 0.1; done; "
    "elif [ {step} = 1 ]; then until [ -e working ]; do sleep 0.1; done; mv next.json GPU-b.json; exit 1; fi"
)


@pytest.mark.parametrize(("scope", "refusal"), [("device", IN_USE), ("host", IN_USE), ("device", "Not Supported")])
def test_a_sound_gpu_goes_on_where_its_reset_is_turned_down(lab, gpus, monkeypatch, scope, refusal):
    monkeypatch.setenv("STANDIN_REFUSAL", refusal)
    work = "echo speed 100; [ {step} = 2 ] || sleep 1000"
    gpus(names=["GPU-b"], work=work, host={"commands": RECOVERY, "reset_scope": scope}, timeouts={"stall": "3s"})
    lab.run(code=1)
    assert statuses(lab) == {"GPU-b": "hung passed"}
    assert lab.lines("resets") == [refusal] and not (lab.folder / "cycled").exists()


@pytest.mark.parametrize("daemon", [False, True], ids=["only the neighbour has it open", "a daemon has too"])
def test_the_neighbours_give_way_to_a_sick_gpu_whose_reset_they_block(lab, gpus, monkeypatch, daemon):
    monkeypatch.setenv("STANDIN_REFUSAL", IN_USE * daemon)
    gpus(then=PENDING_REMAP, names=GPUS[:2], work=FALLS_SICK_BESIDE_A_NEIGHBOUR, host={"commands": RECOVERY})
    lab.run(code=1)
    assert lab.lines("resets") == [IN_USE, IN_USE if daemon else "made"]
    assert statuses(lab) == {"GPU-a": "passed passed", "GPU-b": "crashed not_run" if daemon else "crashed passed"}
    assert (IN_USE in report(lab, "text")) == daemon and not (lab.folder / "cycled").exists()


@pytest.mark.parametrize(("commands", "tried"), [(RECOVERY, "3 resets and a"), ({"power_cycle": ["true"]}, ": a")])
def test_a_sick_gpu_that_can_not_be_reset_gets_its_power_cycle(lab, gpus, monkeypatch, commands, tried):
    monkeypatch.setenv("STANDIN_REFUSAL", "Not Supported")
    gpus(PENDING_REMAP, names=["GPU-b"], host={"commands": commands})
    lab.run(code=1)
    assert [f"{tried} power cycle did not help" in reason for reason in lab.table("cells")["reason"]] == [True] * 2


def test_each_gpu_has_a_kernel_cache_on_its_host_unless_the_user_names_one(lab, gpus, monkeypatch):
    monkeypatch.delenv("TRITON_CACHE_DIR", raising=False)
    gpus(names=GPUS[:2])
    note = sh("echo $TRITON_CACHE_DIR > {workload}-{uuid}")
    lab.experiment(
        hosts={"node": {"options": {"root": str(lab.folder)}}},
        matrix={"workload": ["plain", "own"]},
        workloads={"plain": {"command": note}, "own": {"command": note, "env": {"TRITON_CACHE_DIR": "/mine"}}},
    )
    lab.run()
    for uuid in GPUS[:2]:
        assert lab.lines(f"plain-{uuid}") == [f"{state_root()}/gridsoak-{os.getuid()}/triton/{uuid}"]
        assert lab.lines(f"own-{uuid}") == ["/mine"]
