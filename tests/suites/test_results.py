"""Results that a tool writes by itself, and the ready experiments that read them."""

import json
import shutil

import pytest

from orchestrator.host.attempt.tool_results import ToolResults
from orchestrator.model.device import Device
from orchestrator.model.experiment import ResultsRule
from orchestrator.model.status import Status
from tests.support import ROOT, shell_host

JUNIT = """a banner
<?xml version="1.0"?><testsuites><testsuite>
<testcase classname="a" name="ok"><properties><property name="gb_per_s" value="1.5k"/></properties></testcase>
<testcase name="old" status="notrun"/>%s</testsuite></testsuites>
"""
KEYS = {"test": ("test",), "status": ("status",), "reason": ("reason",)}


def read(text, kind="json", code=0, **keys):
    devices = [Device(name, "h", "t4", "shell") for name in "AB"]
    results = ToolResults(ResultsRule(kind, **KEYS | keys), devices, None)
    results.read(text)
    return results, results.amend(Status.CRASHED if code else Status.PASSED, None, code)


@pytest.mark.parametrize(
    ("text", "kind", "status", "words"),
    [
        ('log\n{"test": "a", "status": "OK"}\n{"test": "b", "status": true}', "json", "passed", None),
        ('{"test": "a", "status": "ok"}\n{"test": "b", "sta', "json", "error", "can't be read"),
        ('[{"test": "a", "status": "Running"}, {"status": "Pass"}]', "json", "error", "'Running'"),
        (
            '[{"test": "a", "status": "FAIL", "reason": [{"id": 7, "text": "bit 3"}]}]',
            "json",
            "mismatch",
            "a failed: bit 3",
        ),
        ('{"test": "a", "status": "Waived"}', "json", "unsupported", "skipped"),
        ("no results at all", "json", "error", "no record"),
        ('{"a":' * 100_000, "json", "error", "can't be read"),
        ("info: begun\n---\n- {test: a, status: pass}\n...\ninfo: [done", "yaml", "passed", None),
        (
            "a: &a [[], [], [], [], []]\n"
            + "".join(f"{b}: &{b} [{f'*{a},' * 9}]\n" for a, b in zip("abcdefg", "bcdefgh", strict=True)),
            "yaml",
            "error",
            "over",
        ),
        (JUNIT % "", "junit", "passed", None),
        (JUNIT % '<error message="no cluster"/>', "junit", "error", "no cluster"),
        (JUNIT % '<testcase name="b" status="fail"/>', "junit", "mismatch", "b failed"),
        ('<testsuite failures="1"><testcase name="a"/></testsuite>', "junit", "mismatch", "no test case has"),
        (JUNIT % '<testcase name="b"><failure message="1 != 2"/></testcase>', "junit", "mismatch", "b failed: 1 != 2"),
        (JUNIT % '<testcase name="b"><error>no fixture</error></testcase>', "junit", "error", "no fixture"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_status_comes_from_the_records(text, kind, status, words):
    found, reason = read(text, kind)[1]
    assert found == status and (words in reason if words else reason is None)


def test_a_record_counts_at_any_depth_under_its_key():
    tree = {"summary": {"status": "odd"}, "results": [{"status": "pass", "parts": [{"test": "s", "status": "fail"}]}]}
    assert read(json.dumps(tree), each="results")[1] == (Status.MISMATCH, "s failed")


def test_results_on_one_long_line_are_whole_and_a_pipe_is_no_file(lab):
    lab.write("long.json", json.dumps([{"name": "x" * 40, "status": "pass"}] * 9000))
    rule = {"test": "name", "status": "status"}
    pipe = {"command": ["mkfifo", "{out}/r.json"], "results": rule | {"file": "{out}/r.json"}}
    lab.experiment(workloads={"long": {"command": ["cat", "long.json"], "results": rule}, "pipe": pipe})
    lab.run(code=3)
    assert lab.column("status", "workload") == {"long": "passed", "pipe": "error"} and len(lab.table("results")) == 9000


def test_each_device_needs_a_pass_of_its_own():
    def verdict(*records):
        return read(json.dumps([{"test": t, "gpu": g, "status": s} for t, g, s in records]), device=("gpu",))[1]

    assert verdict(("t", 0, "pass"), ("t", "b", "pass")) == (Status.PASSED, None)
    assert verdict(("t", 0, "pass"), ("t", 1, "skip"), ("host", None, "pass")) == (Status.ERROR, "no test passed on B")
    assert "none of" in verdict(("t", 0, "pass"), ("t", 1, "pass"), ("t", 5, "pass"))[1]


def test_a_metric_is_named_for_its_test_and_must_be_there():
    results, verdict = read(JUNIT % "", "junit", metrics={"speed": "gb_per_s"})
    assert [(each.metric, each.value) for each in results.measurements] == [("a.ok.speed", 1500)]
    assert verdict == (Status.PASSED, None)
    assert read(JUNIT % "", "junit", metrics={"speed": "typo"})[1][0] is Status.ERROR


# The stand-ins print the shapes that DCGM 3 and 4 and nvbandwidth write. The host's name says what they find.
DCGMI = """
    #!/usr/bin/env python3
    import json, os, sys
    host, new = os.environ["HOST"], os.environ["HOST"].endswith("4")
    def test(name, *states):
        results = [{"entity_group": "GPU", "entity_id": n + 2} if new else {"gpu_id": str(n + 2)} for n in range(2)]
        warnings = {"Fail": {"warnings": [{"error_id": 3, "warning": "found 90 PCIe replays"}]}}
        results = [each | {"status": state} | warnings.get(state, {}) for each, state in zip(results, states)]
        return {"name": name, "results": results} | ({"test_summary": {"status": min(states)}} if new else {})
    states = {"skip": ("Skip", "Skip"), "fail": ("Pass", "Fail"), "good": ("Pass", "Pass")}[host[:4]]
    setup = test("software", "Pass", "Pass") if new else {"name": "Denylist", "results": [{"status": "Pass"}]}
    tests = {"Deployment": setup, "Integration": test("pcie", *states)}
    categories = [{"category": name, "tests": [each]} for name, each in tests.items()]
    print(json.dumps({"DCGM Diagnostic" if new else "DCGM GPU Diagnostic": {"test_categories": categories}}, indent=1))
    sys.exit(226 * ("Fail" in states))
"""
NVBANDWIDTH = """
    #!/usr/bin/env python3
    import json, os
    speed, status = {"slow": (6.1, "Passed"), "odd": (0, "Error")}.get(os.environ["HOST"], (25.2, "Passed"))
    cases = [{"name": "host_to_device_memcpy_ce", "status": status, "sum": speed, "bandwidth_matrix": [[str(speed)]]}]
    print(json.dumps({"nvbandwidth": {"version": "v0.8", "testcases": [*cases, {"name": "p2p", "status": "Waived"}]}}))
"""


def run_ready(lab, monkeypatch, name, hosts, *arguments, code):
    monkeypatch.setenv("PATH", str(lab.folder), prepend=":")
    lab.write("lab.yaml", json.dumps({"hosts": {host: keys | {"env": {"HOST": host}} for host, keys in hosts.items()}}))
    lab("run", ROOT / f"experiments/{name}.yaml", "--lab", "lab.yaml", "--out", "run", *arguments, code=code)
    return json.loads(lab("report", "run", "--format", "json").stdout)


def test_dcgm_names_the_test_and_the_gpu_and_passes_nothing_that_was_skipped(lab, monkeypatch):
    lab.write("dcgmi", DCGMI)
    names = [f"{state}{version}" for state in ("good", "fail", "skip") for version in "34"]
    # The shell back end has neither placeholder, so a device's chips stand for its index.
    hosts = {
        n: {"backend": "shell", "devices": [{"id": f"{n}-{i}", "board": "t4", "chips": i} for i in (2, 3)]}
        for n in names
    }
    settings = ("workloads.diag.command=[dcgmi]", "workloads.diag.results.device_is={chips}")
    found = run_ready(lab, monkeypatch, "dcgm-diag", hosts, *(f"--set={each}" for each in settings), code=1)
    verdicts = {each["device"]: each["verdict"] for each in found["device_verdicts"]}
    words = {"good": ("pass", "pass"), "fail": ("pass", "fail"), "skip": ("incomplete", "incomplete")}
    assert verdicts == {f"{name}-{n + 2}": words[name[:4]][n] for name in names for n in range(2)}
    assert lab.column("reason", "host")["fail4"] == "pcie on fail4-3 failed: found 90 PCIe replays"
    assert lab.column("status", ["device", "test"], "results")["fail3-3", "pcie"] == "mismatch"


def test_nvbandwidth_gives_a_speed_for_each_test_and_no_pass_for_an_error(lab, monkeypatch):
    lab.write("nvbandwidth", NVBANDWIDTH)
    hosts = {name: shell_host(name.upper()) for name in ("a", "b", "c", "slow", "odd")}
    found = run_ready(lab, monkeypatch, "nvbandwidth", hosts, code=1)
    verdicts = {each["host"]: each["verdict"] for each in found["hosts"]}
    assert verdicts == {"a": "pass", "b": "pass", "c": "pass", "slow": "fail", "odd": "incomplete"}


@pytest.mark.skipif(not shutil.which("stress-ng"), reason="needs stress-ng")
def test_real_stress_ng_gives_a_speed_for_each_stressor(lab):
    lab("init", "stress-ng-speeds")
    lab("run", "stress-ng-speeds.yaml", "--out", "run", "--set", "workloads.stress_ng.params.seconds=3")
    assert set(lab.table("metrics").metric) == {f"{name}.bogo_ops_per_s" for name in ("cpu", "matrix", "memcpy", "vm")}
