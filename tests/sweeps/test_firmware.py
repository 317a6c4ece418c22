"""Firmware as an axis, with stand-in tools that misbehave as real ones do."""

import hashlib
import json
import re
import sys

from tests.support import sh, shell_host, wait_for

FLASH = 'echo {host} {firmware} >> flashes; head -1 "{bundle}" > {host}.fw; echo {firmware} > {host}.label'
WORKLOAD = {"w": {"command": sh("echo {host} {firmware} $(cat {host}.fw) $STACK >> ran")}}


def prepare(lab, hosts, labels, **keys):
    firmware = {"old": "80.10.2", "new": "80.10.3", "no-ll": "80.10.3"}
    for label, version in firmware.items():
        lab.write(f"fw/{label}", f"{version}.0\n{label}\n")
    for host in hosts:
        lab.write(f"{host}.fw", "80.10.2.0\n")
    sections = {
        label: {"bundle": f"fw/{label}", "reports": version, "env": {"STACK": f"stack-{label}"}}
        for label, version in firmware.items()
        if label in ("old", *labels)
    }
    lab.experiment(hosts=hosts, matrix={"firmware": labels}, firmware=sections, **{"workloads": WORKLOAD, **keys})


def host(*devices, flash=FLASH, **keys):
    return shell_host(*devices, commands={"firmware": ["cat", "{host}.fw"], "flash": sh(flash)}, **keys)


def test_nothing_is_flashed_unasked_and_then_as_little_as_may_be(lab):
    prepare(lab, {"a": host("A1", "A2", restore="old"), "b": host("B1")}, ["new", "old", "no-ll"])
    planned = json.loads(lab("plan", "e.yaml", "--json").stdout)["flashes"]
    expected = ["a new", "a no-ll", "a old", "b new", "b no-ll"]
    assert [f"{each['host']} {each['firmware']}" for each in planned] == expected

    said = lab.run(code=3).stdout
    assert lab.lines("flashes") == []
    assert "gridsoak resume run --flash" in said
    assert lab.column("status", by="firmware") == {"old": "passed", "new": "not_run", "no-ll": "not_run"}

    said = lab("resume", "run", "--flash").stdout
    assert sorted(lab.lines("flashes"), key=lambda line: line[0]) == expected
    assert "a is left on firmware old" in said
    assert "b is left on firmware no-ll" in said
    assert {line[2:] for line in lab.lines("ran")} == {
        "old 80.10.2.0 stack-old",
        "new 80.10.3.0 stack-new",
        "no-ll 80.10.3.0 stack-no-ll",
    }
    attempts = lab.table("attempts").query("firmware == 'no-ll'")
    assert set(attempts.firmware_observed) == {"80.10.3.0"}
    assert set(attempts.bundle_sha256) == {hashlib.sha256((lab.folder / "fw/no-ll").read_bytes()).hexdigest()}


def test_labels_that_share_a_version_need_a_flash_or_a_word(lab):
    prepare(lab, {"a": host("A1")}, ["new", "no-ll"])
    lab.write("a.fw", "80.10.3.0\n")
    lab.run(code=3)
    assert lab.lines("ran") == []
    assert "--assume-firmware" in lab.column("reason", by="firmware")["no-ll"]
    lab("resume", "run", "--assume-firmware", "no-ll", code=3)
    assert lab.column("status", by="firmware") == {"new": "not_run", "no-ll": "passed"}


def test_flashes_that_go_wrong(lab):
    hosts = {
        "idle": host("I1", flash="echo FLASH SUCCESS"),
        "fails": host("F1", flash="echo {host} >> tries; echo write error; exit 1"),
        "shared": host("S1", "S2", only=["S1"]),
        "good": host("G1"),
    }
    prepare(lab, hosts, ["old", "new"])
    lab.run("--flash", code=3)
    new = lab.table("cells").query("firmware == 'new'").set_index("host")
    assert new.status.to_dict() == {"idle": "not_run", "fails": "not_run", "shared": "not_run", "good": "passed"}
    assert "reads back 80.10.2.0" in new.reason["idle"]
    assert "S2, which `only` leaves" in new.reason["shared"]
    assert "write error" in new.reason["fails"]
    assert lab.lines("flashes") == ["good new"]

    # The failed flash blocks its host for every run, until it is cleared as the message says.
    again = ("run", "e.yaml", "--out", "other", "-k", "fails and old", "--flash")
    lab(*again, code=3)
    note = re.search(r"rm (\S+)", lab.table("cells", "other").reason[0])[1]
    assert lab.lines("tries") == ["fails"]
    (lab.folder / note).unlink()
    lab("resume", "other")


def test_a_flash_outlives_its_driver_and_holds_up_no_other_host(lab):
    slow = f"touch flashing; trap 'touch signalled' TERM INT HUP; until [ -e go ]; do sleep 0.1; done; {FLASH}"
    prepare(lab, {"a": host("A1", flash=slow), "b": host("B1")}, ["old", "new"])
    driver = lab.start("run", "e.yaml", "--out", "run", "--flash")
    lab.wait_for_file("flashing")
    wait_for(lambda: len(lab.journal("AttemptEnded")) == 3)
    driver.kill()
    driver.wait()

    driver = lab.start("resume", "run")
    wait_for(lambda: "held by a flash by run" in lab.said())
    lab.write("go", "")
    lab.finish(driver)
    assert sorted(lab.lines("flashes")) == ["a new", "b new"]
    assert not (lab.folder / "signalled").exists()
    assert lab.table("attempts").query("firmware == 'new'").bundle_sha256.notna().all()


def test_each_label_has_its_own_python_wrap_and_commands(lab):
    lab.write("old-python", f'#!/bin/sh\nVIA=python exec {sys.executable} "$@"')
    lab.write("w.py", "import os\ndef w(job):\n    job.note('via', os.getenv('VIA', '') + os.getenv('WRAP', ''))")
    lab.write("a.fw", "1.0")
    firmware = {
        "1.0": {"python": "./old-python", "wrap": ["env", "WRAP=+wrap"], "commands": {"health": sh("touch old")}},
        "2.0": {"commands": {"flash": sh("echo {firmware} > a.fw")}},
    }
    hosts = {"a": shell_host("A1", commands={"firmware": ["cat", "a.fw"]})}
    workloads = {"w": {"function": "w.py:w"}}
    lab.experiment(hosts=hosts, matrix={"firmware": ["2.0", "1.0"]}, firmware=firmware, workloads=workloads)
    lab.run("--flash")
    notes = lab.column("notes", by="firmware", table="attempts")
    assert list(notes.items()) == [("1.0", '{"via": "python+wrap"}'), ("2.0", '{"via": ""}')]
    assert (lab.folder / "old").exists()


def test_a_missing_bundle_is_found_before_anything_runs(lab):
    prepare(lab, {"a": host("A1")}, ["old", "new"])
    (lab.folder / "fw/new").unlink()
    assert re.search(r"e.yaml:\d+: firmware.new.bundle: there is no file", lab.run("--flash", code=2).stderr)
    assert "needs a flash of 9.9" in lab.run("--flash", "--set", "matrix.firmware=old,9.9", code=2).stderr
    assert not lab.run_folder.exists()
    assert lab.lines("ran") == []
