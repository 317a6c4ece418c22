"""A verdict for each machine, and the digests and floors that go into it."""

import csv

import pytest

from tests.acceptance.machines import report, verdicts
from tests.report.reading import assert_is_brief
from tests.support import ROOT, sh, shell_host

FLEET = ROOT.parent / "shared/data/fleet"
needs_data = pytest.mark.skipif(not FLEET.exists(), reason="needs the public fleet data")


def test_the_ready_acceptance_names_exactly_the_planted_faults(lab):
    lab("init", "acceptance")
    lab("init", "simulated-delivery")
    flags = ["--lab", "simulated-delivery.yaml", "--set", "timeouts.stall=4s", "--out", "run"]
    done = lab("run", "acceptance.yaml", *flags, code=1)
    assert "Accept h1. Send back h2 (4 faulty cards), h3 (fails under full load) and h4 (2" in done.stdout
    assert "safe" not in done.stdout and "safe grid" not in (lab.run_folder / "report.html").read_text().lower()
    assert_is_brief(lab("status", "run").stdout)
    found = verdicts(lab)
    failing = {"h2", "SN21", "SN22", "SN23", "SN24", "h3", "h4"}
    assert {name for name, verdict in found.items() if verdict == "fail"} == failing
    assert {name for name, verdict in found.items() if verdict == "pass"} == {"h1", "SN11", "SN12", "SN13"}
    said = {each.get("device", each["host"]): " ".join(each["reasons"]) for each in report(lab)["device_verdicts"]}
    assert "offset 0x91a0" in said["SN21"] and "bit 17" in said["SN21"] and "x8" in said["SN22"]
    assert {each["device"] for each in report(lab)["odd_outputs"]} == {"SN23"}
    page = (lab.run_folder / "report.html").read_text()
    assert page.index("<h2>Machines") < page.index("<h2>Every cell")


def test_a_fault_of_the_set_up_is_incomplete_and_a_sick_device_fails(lab):
    hosts = {
        "no-tool": shell_host("A", env={"TOOL": "missing-tool"}),
        "no-check": shell_host("B", commands={"health": ["missing-check"]}),
        "short": shell_host("C", expect={"n300": 2}),
        "sick": shell_host("D", commands={"health": sh("echo 0 of 2 chips; false")}),
        "fine": shell_host("E"),
    }
    lab.experiment(hosts=hosts, workloads={"w": {"command": sh("${TOOL:-true}")}})
    lab.run(code=1)
    assert {name: verdict for name, verdict in verdicts(lab).items() if verdict != "incomplete"} == {
        "sick": "fail", "D": "fail", "C": "pass", "fine": "pass", "E": "pass",
    }  # fmt: skip


@pytest.mark.parametrize(
    ("floor", "code", "expected"),
    [
        ({"n300": {"speed": 60}, "N150": {"speed": 40}, "t3k": {"speed": 90}}, 1, ["fail", "pass"]),
        ({"speed": {"n300": 40, "n150": 60}}, 1, ["pass", "fail"]),
        ({"speed": 60, "n150": {"speed": 40}}, 1, ["fail", "pass"]),
        ({"n300": {"speed": 40}, "n15": {"speed": 60}}, 3, ["pass", "incomplete"]),
    ],
)
def test_floors_by_board(lab, floor, code, expected):
    host = {"backend": "shell", "devices": [{"id": "A", "board": "n300"}, {"id": "B", "board": "n150"}]}
    work = {"w": {"command": ["echo", "50"], "metrics": {"speed": r"(\d+)"}}}
    lab.experiment(hosts={"h": host}, workloads=work, outliers={"floor": floor})
    lab.run(code=code)
    assert list(map(verdicts(lab).get, "AB")) == expected


@needs_data
def test_the_real_odd_checksum_and_the_real_throttled_gpu_fail(lab):
    hosts = {"h": shell_host(*(f"gpu{n}" for n in range(8)))}
    sums, times = (FLEET / f"cpbench_{name}.csv" for name in ("sdc_checksums", "throttled_x8"))
    workloads = {
        "sums": {"command": ["grep", "{device}", str(sums)], "digest": r",([\d.]+)$"},
        "time": {
            "command": ["grep", "{device}", str(times)],
            "metrics": {"s": {"pattern": r",([\d.]+)$", "better": "lower"}},
        },
    }
    lab.experiment(hosts=hosts, workloads=workloads, outliers={"slow": "3%"})
    lab.run(code=1)
    rows = list(csv.DictReader(sums.read_text().splitlines()))
    odd = {row["device"] for row in rows if [each["checksum"] for each in rows].count(row["checksum"]) == 1}
    assert len(odd) == 1 and {each["device"] for each in report(lab)["odd_outputs"]} == odd
    assert {name for name, verdict in verdicts(lab).items() if verdict == "fail"} == {"h", "gpu3", *odd}


def test_with_no_majority_none_is_blamed_and_other_software_is_no_escape(lab):
    lab.write("w.py", "import numpy\ndef w(job):\n    job.digest(numpy.full(5000, ord(job.params['device'][0])))")
    host = shell_host("A1", "A2", "B1", "B2", "C1")
    host["devices"][-1]["versions"] = {"driver": "2"}
    lab.experiment(hosts={"h": host}, workloads={"w": {"function": "w.py:w"}})
    assert "no majority" in lab.run(code=3).stdout
    assert report(lab)["odd_outputs"] == []
    assert set(verdicts(lab).values()) == {"incomplete"}


def test_a_timed_program_is_compared_as_far_as_all_got(lab):
    script = "echo sum 0; test {device} != 5 || echo sum wrong; echo sum 9; seq -f 'sum %g' {device}"
    work = {"command": sh(f"{script}; while sleep 0.1; do echo tick; done"), "alive": "tick", "duration": "1s"}
    lab.experiment(hosts={"h": shell_host("3", "4", "5")}, workloads={"w": work | {"digest": r"sum (\w+)"}})
    lab.run(code=1)
    assert [(e["device"], e["digest"], e["expected"]) for e in report(lab)["odd_outputs"]] == [("5", "wrong", "9")]


def test_memory_runs_on_a_cpu_and_link_does_not(lab):
    hosts = {"c": {"backend": "cpu"}, "s": shell_host("A")}
    lab.experiment(hosts=hosts, matrix={"workload": ["memory", "link"]}, iterations=2, outliers={"slow": "90%"})
    lab.run(code=3)
    cells = lab.table("cells")
    assert set(cells.query("status == 'passed'")[["board", "workload"]].sum(axis=1)) == {"cpumemory"}
    assert set(cells["status"]) == {"passed", "unsupported"} and 0 < cells["tested_gb"].max() < 0.27
    assert verdicts(lab)["s"] == "incomplete"


def test_a_machine_that_missed_a_test_a_floor_or_a_digest_does_not_pass(lab):
    lab.write(
        "w.py",
        """
        def w(job):
            if job.params["device"] != "silent":
                job.digest("same")
            if job.params["device"] != "unfloored":
                job.metric("speed", 60)
        """,
    )
    host = shell_host("fine", "peer", "old", "silent", "unfloored")
    for device in host["devices"]:
        device["versions"] = {"driver": "1" if device["id"] == "old" else "2"}
    host["devices"][-1]["board"] = "other"
    workloads = {"w": {"function": "w.py:w"}, "burn": {"command": ["true"], "requires": {"driver": ">=2"}}}
    lab.experiment(hosts={"h": host}, workloads=workloads, outliers={"floor": {"speed": 50}})
    lab.run(code=3)
    assert [name for name, verdict in verdicts(lab).items() if verdict != "incomplete"] == ["fine", "peer"]


@pytest.mark.parametrize(
    ("keys", "flags", "incomplete"),
    [
        ({"exclude": [{"device": "A2", "together": True}]}, [], {"a", "A2"}),
        ({"exclude": [{"board": "n150", "together": True}]}, [], {"a", "A3"}),  # it has no peer, but shares the load
        ({"exclude": [{"board": "n150", "together": False}]}, [], set()),
        ({"exclude": [{"together": False}]}, [], set()),
        ({}, ["-k", "not (device=B1 and together=false)"], {"b", "B1"}),
    ],
)
def test_a_device_that_was_left_out_of_its_peers_test_or_its_hosts_load_does_not_pass(lab, keys, flags, incomplete):
    hosts = {"a": shell_host("A1", "A2", "A3"), "b": shell_host("B1")}
    hosts["a"]["devices"][-1]["board"] = "n150"
    lab.experiment(hosts=hosts, matrix={"together": [False, True]}, workloads={"w": {"command": ["true"]}}, **keys)
    lab.run(*flags)
    found = verdicts(lab)
    assert {name: found[name] for name in found if found[name] != "pass"} == dict.fromkeys(incomplete, "incomplete")


def test_a_hosts_job_runs_without_the_device_that_is_excluded(lab):
    workloads = {"w": {"command": ["true"]}, "job": {"command": ["true"], "per": "host"}}
    hosts = {"a": shell_host("A1", "A2"), "b": shell_host("B1", "B2")}
    lab.experiment(hosts=hosts, workloads=workloads, exclude=[{"device": "B1", "workload": "job"}])
    assert "- Not tested: B1 never ran job (excluded)." in lab.run().stdout
    assert {name for name, verdict in verdicts(lab).items() if verdict != "pass"} == {"b", "B1"}
