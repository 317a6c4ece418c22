"""Mending a workload, and replacing a card, in a run that has its results."""

import json
import re
import zipfile

import pytest

from orchestrator.programs import program_files
from tests.support import sh, shell_host


def report(lab):
    return json.loads(lab("report", "run", "--format", "json").stdout)


def test_a_mended_workload_is_run_again_and_the_others_keep_their_results(lab):
    def write(**mended):
        good = {"command": sh("echo {device} >> good")}
        lab.experiment(hosts={"h": shell_host("A1", "A2")}, workloads={"good": good, "typo": mended})

    write(command=sh("echo it 1; exit 1"), progress=r"it (\d)")
    lab.run(code=1)
    write(command=sh("echo {devices} >> mended"), per="host")
    journal, said = lab.journal(), lab("extend", "run", "--dry-run").stdout
    assert "typo has another `command`" in said and "supersedes 2 attempts" in said and "1 cell would be owed" in said
    assert lab.journal() == journal

    assert "Superseded: 2 attempts" in lab("extend", "run").stdout
    assert len(lab.lines("good")) == 2 and lab.lines("mended") == ["A1,A2"]
    old = lab.table("attempts").query("status == 'crashed'")
    assert list(old.other_conditions) == ["its workload has been redefined since"] * 2
    assert report(lab)["counts"] == {"passed": 3}

    write(command=sh("echo it 1; exit 1"), progress=r"it (\d)")  # what it once was has its results still
    lab("extend", "run", code=1)
    assert report(lab)["counts"] == {"passed": 2, "crashed": 2} and len(lab.table("attempts")) == 5


def test_the_file_of_a_test_that_a_command_names_is_a_part_of_its_program():
    assert "/lab/test_x.py" in program_files(["pytest", "-q", "test_x.py::test_y[8x8]"], "/lab", None)


def test_a_replaced_card_keeps_its_failure_and_its_host_passes(lab):
    def write(*ids):
        workloads = {
            "own": {"command": sh("echo {device} >> own; test {device} != BAD")},
            "load": {"command": sh("echo {device} >> load"), "together": True},
            "job": {"command": sh("echo {devices} >> job; case {devices} in *BAD*) exit 1; esac"), "per": "host"},
        }
        lab.experiment(hosts={"h": shell_host(*ids)}, workloads=workloads)

    write("A1", "BAD")
    lab.run(code=1)
    assert "still has that card" in lab("extend", "run", "--replaced", "BAD", code=2).stderr
    assert "Did you mean 'BAD'" in lab("extend", "run", "--replaced", "BAT", code=2).stderr
    write("A1")
    assert "has no new card, so that one is missing" in lab("extend", "run", "--replaced", "BAD", code=2).stderr

    write("NEW", "A1")
    assert "BAD was replaced by NEW" in lab("extend", "run", "--replaced", "bad").stdout
    assert (lab.lines("own")[2:], sorted(lab.lines("load")[2:]), lab.lines("job")[1:]) == (
        ["NEW"],
        ["A1", "NEW"],
        ["A1,NEW"],
    )
    found = report(lab)
    verdicts = {each["device"]: (each["verdict"], each.get("replaced_by")) for each in found["device_verdicts"]}
    assert verdicts == {"A1": ("pass", None), "BAD": ("fail", "NEW"), "NEW": ("pass", None)}
    assert [each["verdict"] for each in found["hosts"]] == ["pass"]
    assert lab.table("cells").query("device == 'BAD' and workload == 'own'").status.item() == "crashed"
    pooled = lab("table", "run", "--rows", "workload", "--cols", "board").stdout
    assert "It leaves out the replaced BAD" in pooled and not re.search(r"own +C", pooled)
    assert re.search(r"BAD +C", lab("table", "run", "--rows", "device", "--cols", "workload", "-k", "own").stdout)
    assert "Known failures" not in lab("report", "run").stdout

    # A fresh run has the job's members in the lab file's order. It is the same job all the same.
    lab("run", "e.yaml", "--set", "workloads.job.command=[sh, -c, 'exit 1']", "--out", "later", code=1)
    assert "1 new failure" in lab("compare", "run", "later", code=1).stdout


def test_what_peers_showed_of_a_replaced_card_stays_on_its_record_and_in_its_export(lab):
    def write(second):
        devices = [{"id": name, "board": "n150", "flaws": {"margin_mv": 20}} for name in ("card-1", second, "card-3")]
        devices[1]["flaws"] |= {"speed": 0.6} if second == "slow-2" else {}
        host = {"backend": "simulated", "devices": devices}
        matrix = {"workload": ["ff1"], "grid": ["8x4"]}
        lab.experiment(hosts={"h": host}, matrix=matrix, workloads={"ff1": {"iterations": 100}})

    write("slow-2")
    lab.run(code=1)
    write("card-2")
    lab("extend", "run", "--replaced", "slow-2")
    lab("outliers", "run")
    assert "It leaves out the replaced slow-2" in lab("table", "run", "--limit", "grid").stdout
    lab("extend", "run", "--set", "env.A=1")  # it supersedes all that the old card has run
    (old,) = (each for each in report(lab)["device_verdicts"] if each["device"] == "slow-2")
    assert old["verdict"] == "fail" and "It had failed: slow: tflops" in " ".join(old["reasons"])
    lab("export", "run", "-k", "device=slow-2", "--out", "old.zip")
    with zipfile.ZipFile(lab.folder / "old.zip") as files:
        readme, repeat = (files.read(name).decode() for name in ("README.md", "repeat/ff1.yaml"))
    assert "Send back h (slow-2: 40% slow)" in readme and "slow-2" in repeat and "card-2" not in repeat
    assert "gridsoak rerun ." not in readme

    lab("void", "run", "-k", "device=slow-2", "--reason", "a loose cable")
    lab("export", "run", "-k", "device=slow-2", "--out", "void.zip")
    with zipfile.ZipFile(lab.folder / "void.zip") as files:
        assert "Send back" not in files.read("README.md").decode()
    assert "fail" not in {each["verdict"] for each in report(lab)["device_verdicts"]}


def test_a_replaced_card_helps_no_other_to_pass_and_has_no_vote_on_outputs(lab):
    def replace(old, new, speed, output, code):
        lab.write(new, f"speed {speed} sum {output}")
        work = {"command": ["cat", "{device}"], "metrics": {"speed": r"speed (\d+)"}, "digest": r"sum (\w+)"}
        lab.experiment(hosts={"h": shell_host("A1", "A2", new)}, workloads={"w": work})
        lab("extend", "run", "--replaced", old, code=code) if old else lab.run(code=code)
        return {each["device"]: each["verdict"] for each in report(lab)["device_verdicts"] if "replaced_by" not in each}

    for name in ("A1", "A2"):
        lab.write(name, "speed 100 sum right")
    replace(None, "B1", 50, "wrong", code=1)
    assert replace("B1", "B2", 100, "wrong", code=1) == {"A1": "pass", "A2": "pass", "B2": "fail"}
    assert replace("B2", "B3", 50, "wrong", code=1) == {"A1": "pass", "A2": "pass", "B3": "fail"}
    assert replace("B3", "B4", 83, "right", code=1) == {"A1": "pass", "A2": "pass", "B4": "fail"}
    lab("outliers", "run", code=1)
    assert set(replace("B4", "B5", 100, "right", code=0).values()) == {"pass"}


def test_a_replaced_cards_speed_is_no_part_of_a_job_a_baseline_or_a_slow_host(lab):
    def write(card, speed, **keys):
        lab.write(card, f"speed {speed}")
        metrics = {"speed": r"speed (\d+)"}
        workloads = {
            "own": {"command": ["cat", "{device}"], "metrics": metrics},
            "job": {"command": ["cat", "{devices}"], "metrics": metrics, "per": "host"},
        }
        lab.experiment(hosts={"h": shell_host(card)}, workloads=workloads, **keys)

    floor = {"floor": {"speed": 90}}
    write("OLD", 40, outliers=floor)
    lab.run(code=1)
    write("SLOW", 40, outliers=floor)
    lab("extend", "run", "--replaced", "OLD", code=1)
    write("GOOD", 100, outliers=floor)
    lab("extend", "run", "--replaced", "SLOW")
    lab("outliers", "run")
    write("LATER", 75, outliers={"baseline": "run"})
    lab("run", "e.yaml", "-k", "own", "--out", "later", code=1)


def test_a_new_card_takes_the_spread_work_of_the_old_one_and_is_refused_if_it_would_get_none(lab):
    def write(*ids):
        work = {"w": {"command": sh("echo {device} {n} >> ran; sleep 0.3; test {device} != BAD"), "spread": True}}
        lab.experiment(hosts={"h": shell_host(*ids)}, matrix={"n": [1, 2, 3, 4]}, workloads=work)

    write("A1", "BAD")
    lab.run(code=1)
    lab("run", "e.yaml", "-k", "BAD", "--out", "alone", code=1)
    write("A1", "NEW")
    assert "would test nothing on NEW" in lab("extend", "alone", "--replaced", "BAD", code=2).stderr
    lab("extend", "run", "--replaced", "BAD")
    ran = lab.table("attempts").groupby("device").n.agg(set)
    assert ran["NEW"] == ran["BAD"] and [each["verdict"] for each in report(lab)["hosts"]] == ["pass"]


@pytest.mark.parametrize("backend", ["shell", "simulated"])
def test_a_card_that_the_lab_file_no_longer_lists_is_missing_and_gets_no_work(lab, backend):
    def write(*ids):
        host = {"backend": backend, "devices": [{"id": name, "board": "n150"} for name in ids]}
        lab.experiment(hosts={"h": host}, workloads={"w": {"command": sh("echo {device} >> ran")}})

    write("A1", "OLD")
    lab.run()
    write("A1", "NEW")
    assert "no longer has OLD" in " ".join(lab("extend", "run", "--set", "repeats=2", code=3).stdout.split())
    assert lab.lines("ran").count("OLD") == 1
    lab("extend", "run", "--replaced", "OLD")


def test_a_replacement_does_not_excuse_a_job_that_would_run_without_another_member(lab):
    job = {"command": sh("case {devices} in *BAD*) exit 1; esac"), "per": "host"}
    lab.experiment(hosts={"h": shell_host("BAD", "OLD")}, workloads={"job": job})
    lab.run(code=1)
    lab("cordon", "BAD", "--reason", "x", "--lab", "e.yaml")
    lab.experiment(hosts={"h": shell_host("BAD", "NEW")}, workloads={"job": job})
    assert "Put BAD back in service" in " ".join(lab("extend", "run", "--replaced", "OLD", code=2).stderr.split())


def test_a_replaced_card_is_not_failed_by_a_test_that_fails_everywhere(lab):
    workloads = {"w": {"command": sh("echo step; exit 1"), "alive": "step", "spread": True}}
    lab.experiment(hosts={"h": shell_host("A1", "OLD")}, workloads=workloads)
    lab.run(code=1)
    lab.experiment(hosts={"h": shell_host("A1", "NEW")}, workloads=workloads)
    lab("extend", "run", "--replaced", "OLD", code=1)
    assert {each["verdict"] for each in report(lab)["device_verdicts"]} == {"incomplete"}
