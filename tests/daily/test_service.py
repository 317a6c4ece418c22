"""Cordons, and what `gridsoak devices` says of each card. Other files test a remote host and a second user."""

import json
import re
import time

import pytest

from orchestrator.host.cordons import Cordons
from orchestrator.model.device import Device
from orchestrator.model.experiment import Host, Lab, ListedDevice
from orchestrator.model.service import Cordon, CordonChange
from tests.support import sh, shell_host, wait_for

HOLDS = "touch at-{device}; while echo beat; test -e hold -a {device} = A2; do sleep 0.1; done"
LAB = ("--lab", "e.yaml")


def states(lab):
    return {each["device"]: each for each in json.loads(lab("devices", *LAB, "--json").stdout)}


def test_a_running_sweep_gives_a_cordoned_card_up_and_a_later_one_takes_it_back(lab):
    work = {"w": {"command": sh(HOLDS + " # {n}"), "alive": "beat"}}
    lab.experiment(hosts={"h": shell_host("A1", "A2")}, matrix={"n": [1, 2]}, workloads=work)
    lab.write("hold", "")
    driver = lab.start()
    lab.wait_for_file("at-A2")
    at_work = states(lab)["A2"]
    assert (at_work["state"], at_work["cell"]) == ("at_work", "w n=1") and str(lab.run_folder) in at_work["holder"]

    assert "gives it up at its next piece" in lab("cordon", "a2", "--reason", "loud fan", "--for", "7d", *LAB).stdout
    wait_for(lambda: not states(lab)["A2"]["holder"])
    (lab.folder / "hold").unlink()
    lab.finish(driver)
    found = json.loads(lab("report", "run", "--format", "json").stdout)
    assert [each["verdict"] for each in found["device_verdicts"]] == ["pass", "incomplete"]
    assert [(each["reason"], each["points"]) for each in found["untested"]] == [("cordoned", 2)]
    assert "loud fan" in found["findings"][0]["text"] and "A2 is cordoned by " in lab("devices", *LAB).stdout

    lab("uncordon", "A2", *LAB)
    lab("resume", "run")
    assert set(lab.table("cells").status) == {"passed"} and {each["state"] for each in states(lab).values()} == {"free"}


def test_no_flash_or_power_cycle_passes_over_a_cordon_and_a_quarantine_is_remembered(lab):
    commands = {
        "firmware": sh("echo 1"),
        "flash": sh("touch flashed"),
        "health": sh("test {device} != A3"),
        "power_cycle": sh("touch cycled"),
    }
    hosts = {"h": shell_host("A1", "A2", "A3", commands=commands)}
    lab.experiment(hosts=hosts, matrix={"firmware": [1, 2]}, workloads={"w": {"command": sh("touch ran-{device}")}})
    assert "--reason" in lab("cordon", "A2", *LAB, code=2).stderr
    assert "Did you mean" in lab("cordon", "A22", "--reason", "x", *LAB, code=2).stderr
    lab("cordon", "A2", "--reason", "on loan", *LAB)
    plan = json.loads(lab("plan", "e.yaml", "--json").stdout)
    assert not plan["flashes"] and "no flash will be made on h, since it would disturb A2" in plan["warnings"][-1]
    assert "it would disturb A2, which is cordoned" in " ".join(lab.run("--flash", code=1).stdout.split())
    assert [path.name for name in ("ran-*", "flashed", "cycled") for path in lab.folder.glob(name)] == ["ran-A1"]
    assert "no power cycle" in states(lab)["A3"]["last_quarantine"]["reason"]

    (lab.state_dir / "gridsoak/A1.unfinished-flash").write_text('{"locks": ["A1"], "label": "2", "failure": "failed"}')
    assert {name: each["state"] for name, each in states(lab).items()} == {
        "A1": "blocked",
        "A2": "cordoned",
        "A3": "free",
    }


def test_devices_shows_the_cordon_of_a_card_that_has_been_removed(lab):
    work = {"w": {"command": sh("true")}}
    lab.experiment(hosts={"h": shell_host("A1", "A2")}, workloads=work)
    lab("cordon", "A2", "--reason", "goes back", *LAB)
    assert "can't be flashed" not in lab("devices", *LAB).stderr
    lab.experiment(hosts={"h": shell_host("A1", "A3")}, workloads=work)
    assert "`gridsoak uncordon A2` lifts that" in lab("devices", *LAB).stderr
    assert "goes back" in states(lab)["A1"]["warnings"][-1]
    lab("uncordon", "A2", *LAB)
    assert "A2" not in lab("devices", *LAB).stderr


def test_a_hosts_cordon_covers_cards_that_come_later_and_ends_by_itself():
    host, cards = Host("h", "cuda"), [Device(name, "h", "h100", "cuda") for name in ("old", "new")]
    cordons = Cordons(Lab({"h": host}), host)
    cordons.change(CordonChange("h", Cordon("me", "moving", 0)), cards[:1])
    assert list(cordons.on(cards)) == ["old", "new"] and "this host" in cordons.in_the_way()
    assert not Cordons(Lab({}), Host("h", "simulated")).on(cards)
    cordons.change(CordonChange("h", None), cards[:1])
    cordons.change(CordonChange("h", Cordon("me", "moving", 0, time.time() - 1)), cards[:1])
    assert not (cordons.on(cards) or cordons.in_the_way())


def test_a_cordon_of_a_host_that_lists_its_cards_covers_a_later_card_and_no_other_host():
    hosts = {name: Host(name, "shell", devices=(ListedDevice(f"{name}1", "n150"),)) for name in "ab"}
    ours, theirs = (Cordons(Lab(hosts), host) for host in hosts.values())
    old, new, other = (Device(name, name[0], "n150", "shell") for name in ("a1", "a2", "b1"))
    ours.change(CordonChange("a", Cordon("me", "a new supply", 0)), [old])
    assert list(ours.on([new])) == ["a2"] and not (theirs.on([other]) or theirs.in_the_way())
    renamed = Host("bench", "shell", devices=(ListedDevice("a1", "n150"), ListedDevice("a2", "n150")))
    assert list(Cordons(Lab({"bench": renamed}), renamed).on([new])) == ["a2"]
    ours.change(CordonChange("a", None), [new])
    assert not (ours.on([old, new]) or ours.in_the_way())


@pytest.mark.parametrize("listed", [(), (ListedDevice("a1", "n150"),)])
def test_a_cards_own_cordon_outlasts_that_of_its_host(listed):
    host, card = Host("a", "shell", devices=listed), Device("a1", "a", "n150", "shell")
    cordons, own = Cordons(Lab({"a": host}), host), Cordon("me", "do not power", 0)
    cordons.change(CordonChange("a1", own), [card])
    for of_host in (Cordon("you", "a new supply", 0, time.time() - 1), Cordon("you", "moving", 0), None):
        cordons.change(CordonChange("a", of_host), [card])
        assert cordons.on([card]) == {"a1": own} and cordons.in_the_way()


def test_only_uncordon_shortens_a_cordon_and_it_says_what_stays(lab):
    lab.experiment(hosts={"h": shell_host("A1", "A2")}, workloads={"w": {"command": sh("true")}})
    lab("cordon", "A2", "--reason", "do not power", *LAB)
    assert "uncordon it first" in lab("cordon", "A2", "--reason", "x", "--for", "1s", *LAB, code=2).stderr
    lab("cordon", "h", "--reason", "moving", *LAB)
    said = lab("uncordon", "h", *LAB).stdout
    assert "A1 on h is back" in said and "A2 on h is back" not in said and said.count("do not power") == 1


def test_a_cordon_during_a_job_is_a_gap_and_leaves_nothing_owed(lab):
    job = {"command": sh("touch began; while echo beat; test -e hold; do sleep 0.1; done"), "alive": "beat"}
    lab.experiment(hosts={"h": shell_host("A1", "A2", "A3")}, workloads={"job": job | {"per": "host"}})
    lab.write("hold", "")
    driver = lab.start()
    lab.wait_for_file("began")
    lab("cordon", "A2", "--reason", "loud fan", *LAB)
    lab.finish(driver, 3)  # its one job is cut short, so nothing was tested
    (lab.folder / "hold").unlink()
    assert "loud fan" in lab("extend", "run").stdout
    assert list(lab.table("cells").query("status == 'passed'").members) == ["A1,A3"]


def test_a_damaged_note_still_keeps_its_card_out_of_service(state_dir):
    host, card = Host("h", "cuda"), Device("0000:01:00.0", "h", "h100", "cuda")
    cordons = Cordons(Lab({"h": host}), host)
    cordons.change(CordonChange(card.id, Cordon("me", "on loan", 0)), [card])
    (note,) = state_dir.rglob("*.cordon")
    note.write_text("{")
    assert "can't be read" in cordons.on([card])[card.id].reason
    cordons.change(CordonChange(card.id, None), [card])
    assert not cordons.on([card])


@pytest.mark.parametrize("cordoned", [["b"], ["a", "b"]])
def test_resume_lists_and_runs_the_tests_that_a_cordon_kept_from_a_host(lab, cordoned):
    lab.write("test_card.py", "import os\ndef test_card(): assert os.environ['CARD'] != 'B1'\ndef test_other(): pass")
    suite = {"pytest": ["test_card.py"], "env": {"CARD": "{device}"}}
    lab.experiment(hosts={"a": shell_host("A1"), "b": shell_host("B1")}, workloads={"w": suite})
    for host in cordoned:
        lab("cordon", host, "--reason", "moving", *LAB)
    said = " ".join(lab.run(code=3 if "a" in cordoned else 0).stdout.split())
    assert re.search(r"B1 (was|were) cordoned", said) and "moving. So its tests were not listed" in said
    for host in cordoned:
        lab("uncordon", host, *LAB)
    lab("resume", "run", code=1)
    cells = lab.table("cells")
    assert len(cells) == 4 and list(cells.query("status != 'passed'").device) == ["B1"]
    assert "nothing to resume" in lab("resume", "run", code=1).stdout


def test_a_limit_that_a_cordon_keeps_from_being_shown_again_is_not_called_a_failure(lab):
    work = {"w": {"command": sh("echo step; test {mv} -gt 800 # {iterations}"), "alive": "step"}}
    lab.experiment(hosts={"h": shell_host("A1")}, matrix={"mv": [900, 800]}, fails_when={"mv": "low"}, workloads=work)
    lab.run(code=1)
    lab("cordon", "A1", "--reason", "x", *LAB)
    lab("extend", "run", "--set", "iterations=2e6", code=1)
    (limit,) = json.loads(lab("report", "run", "--format", "json").stdout)["device_limits"]
    assert (limit["limit"], limit["bound"]) == (None, "left_out")
