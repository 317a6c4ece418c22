"""Mending a workload, and replacing a card, in a run that has its results."""

import json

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

    write("A1", "NEW")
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
