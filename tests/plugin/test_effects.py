"""Each member of `Backend` has its effect on a real run, shown with a plug-in."""

import json
import os
import re
import subprocess
import sys

import pytest

from gridsoak import Backend
from orchestrator.host.leases import Lease, shared_folder
from tests.support import ROOT, sh

BARE_PYTHON = os.path.realpath(sys.executable)  # outside the venv, it has neither gridsoak nor the plug-in


def acme(lab, *cards, host=None, **keys):
    """Each card is its name, or the path of a file in its folder."""
    for path in cards:
        lab.write(f"rack/{path}" if "/" in path else f"rack/{path}/calls", "yes" * ("/" in path))
    lab.experiment(
        hosts={"h": {"backend": "acme", "options": {"rack": str(lab.folder / "rack")}} | (host or {})}, **keys
    )


def test_every_member_is_read_by_the_product():
    source = "".join(p.read_text() for p in (ROOT / "orchestrator").rglob("*.py") if "backends/" not in str(p))
    source += (ROOT / "orchestrator/backends/__init__.py").read_text()
    members = {name for name in (*vars(Backend), *Backend.__annotations__) if not name.startswith("_")}
    words = {"option_names": '"option"', "placeholder_names": '"placeholder"', "axis_names": '"axis"'}
    assert [name for name in members if not re.search(words.get(name, rf"\.{name}\b"), source)] == []


def test_it_passes_the_contract_suite(lab, venv):
    acme(lab, "card-a", "card-b")
    lab.write(
        "test_acme.py",
        """
        import pytest
        from gridsoak.testing import BackendContract, make_backend

        class TestAcme(BackendContract):
            @pytest.fixture
            def backend(self, tmp_path):
                return make_backend("acme", tmp_path, rack="rack")
        """,
    )
    done = subprocess.run([venv, "-m", "pytest", "-q"], cwd=lab.folder, capture_output=True, text=True)
    assert done.returncode == 0 and "12 passed" in done.stdout, done.stdout


@pytest.mark.parametrize("host", [{}, {"python": BARE_PYTHON}], ids=["gridsoak's Python", "the host's own"])
def test_its_engine_runs_the_built_ins_on_its_axis(lab, host):
    acme(lab, "card-a", host=host, matrix={"workload": ["ff1"], "lane": [1, 9]}, iterations=5)
    lab.run()
    assert lab.column("reason", "status")["unsupported"] == "it has no lane 9"
    (attempt,) = lab.table("attempts").itertuples()
    assert (attempt.status, attempt.grid, attempt.firmware_observed, attempt.driver_observed) == (
        "passed",
        "4x4",
        "1.0",
        "7.7",
    )
    assert json.loads(attempt.notes)["engine"] == "acme on lane 1, preloaded True"
    assert host or "pluggy" in json.loads(attempt.versions)


def test_pins_placeholders_variables_and_samples(lab):
    work = {"w": {"command": sh("echo $ACME_CARD > {slot}/seen; sleep 0.5")}}
    acme(lab, "card-a", "card-b", matrix={"turbo": [0, 1]}, env={"ACME_TURBO": "{turbo}"}, workloads=work)
    lab.run()
    assert [lab.lines(f"rack/{card}/seen") for card in ("card-a", "card-b")] == [["card-a"], ["card-b"]]
    assert lab.column("status", "turbo") == {"0": "passed", "1": "unsupported"}
    samples = lab.table("telemetry").query("device == 'card-a'").groupby("idle")
    assert samples.size()[False] > 2  # at the default period it would be one
    assert samples[["power_w", "temperature_c"]].max().fillna(0).to_numpy().tolist() == [[42, 0], [0, 30]]


def test_what_fails_an_attempt_and_what_brings_a_reset(lab):
    work = sh(
        "case {device}{attempt} in *crash*) exit 9;; *hang*) echo ACME TIMEOUT;; *stuck1) echo ACME STUCK; exit 1;;"
        " *ecc*) echo 1 > {slot}/new; mv {slot}/new {slot}/ecc;; esac"
    )
    names = ("card-crash", "card-hang", "card-stuck", "card-ecc", "card-sound")
    acme(lab, *names, "card-first/resets-first", "card-sick/sick", workloads={"w": {"command": work}})
    lab.run(code=1)
    found = {
        card[5:]: (status, lab.lines(f"rack/{card}/calls")) for card, status in lab.column("status", "device").items()
    }
    assert found.pop("ecc")[0] == "crashed"
    assert found == {
        "crash": ("crashed", ["reset"]),
        "hang": ("hung", ["reset"]),
        "stuck": ("passed", ["reset"]),
        "sound": ("passed", []),
        "first": ("passed", ["reset"]),
        "sick": ("passed", ["reset", "reset", "reset", "harder"]),
    }


def test_a_reset_that_says_that_it_failed_is_none(lab):
    commands = {"commands": {"reset": ["echo", "ACME REFUSED"]}}
    acme(lab, "card-a/resets-first", host=commands, workloads={"w": {"command": "true"}})
    assert "ACME REFUSED" in lab.run(code=1).stdout


def test_lost_and_held_devices(lab):
    acme(lab, "card-a/holder", "card-b", "lost-c", workloads={"w": {"command": "true"}}, timeouts={"busy": "1s"})
    lease = Lease(shared_folder(), ["card-b"], "another run")
    assert "card-b: it was not opened" in lab("devices", "--lab", "e.yaml").stderr
    lease.release()
    lab.run(code=3)
    assert "busy: held by yes" in lab.column("reason", "device")["card-a"]
    assert lab.column("health", "device", "devices")["lost-c"] == "missing"


def test_a_flash_needs_the_right_bundle_and_the_whole_host(lab):
    keys = {"matrix": {"firmware": ["2.0"]}, "firmware": {"2.0": {"bundle": "fw"}}}
    acme(lab, "card-a", workloads={"w": {"command": "true"}}, **keys)
    lab.write("fw", "3.0")
    assert "is not firmware 2.0" in lab.run("--flash", code=2).stderr
    lab.write("fw", "2.0")
    curtain = lab.write("rack/curtain", "")
    assert "a curtain hides" in lab.run("--flash", code=3).stdout
    curtain.unlink()
    lab("resume", "run", "--flash")
    assert lab.table("attempts")["firmware_observed"].tolist() == ["2.0"]


def test_auto_takes_it_where_it_is_present_and_the_files_know_its_words(lab, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    acme(lab, "card-a", host={"options": {"rakc": "x"}}, workloads={"w": {"command": "true"}})
    assert "Did you mean 'rack'" in lab("plan", "e.yaml", code=2).stderr
    assert '"acme"' in lab("schema", "lab").stdout
    assert json.loads(lab("devices", "--json").stdout)[0]["backend"] == "cpu"
    monkeypatch.setenv("ACME_RACK", str(lab.folder / "rack"))
    assert json.loads(lab("devices", "--json").stdout)[0]["backend"] == "acme"


@pytest.mark.parametrize(
    ("source", "words"), [("import no_such_sdk", "does not load"), ("class Bad: pass", "must be a subclass")]
)
def test_a_broken_plug_in_is_named_and_never_passed_over_for_the_cpu(lab, monkeypatch, source, words):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("PYTHONPATH", str(lab.folder / "site"))
    lab.write("site/bad.py", source)
    lab.write("site/bad-1.dist-info/METADATA", "Name: bad\nVersion: 1\n")
    lab.write("site/bad-1.dist-info/entry_points.txt", "[gridsoak.backends]\nbad = bad:Bad\n")
    assert words in lab("devices", code=2).stderr
    lab.write("lab.yaml", "hosts: {h: {backend: bad}}")
    assert (
        f"lab.yaml:1: hosts.h.backend: the bad back end (bad:Bad) {words}"
        in lab("devices", "--lab", "lab.yaml", code=2).stderr
    )
    lab.write("lab.yaml", "hosts: {h: {backend: cpu}}")
    lab("devices", "--lab", "lab.yaml")


def test_an_error_from_between_attempts_is_the_devices_and_not_the_next_cells(lab):
    acme(lab, "card-a", workloads={"w": {"command": "true"}})
    lab.write("rack/card-a/ecc", "1")
    assert ": fell sick)." in lab.run(code=1).stdout
    assert lab.table("attempts")["status"].tolist() == ["error", "passed"]


@pytest.mark.parametrize("said", ["INFO; echo ACME STUCK", "ACME TIMEOUT"])
def test_a_device_that_was_stuck_from_the_start_blames_no_cell(lab, said):
    work = sh(f"grep -q reset {{slot}}/calls && echo step 1 || (echo {said}; exit 1)")
    acme(lab, "card-a", workloads={"w": {"command": work, "progress": r"step (\d+)", "alive": "INFO"}})
    lab.run()
    assert lab.table("attempts")["status"].tolist() == ["error", "passed"]
