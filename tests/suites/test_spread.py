"""Each point once for each board, on whichever device is free."""

import json

import pytest

from orchestrator.model.orders import Launch
from tests.chance import labs
from tests.suites.test_pytest import report, suite
from tests.support import sh, shell_host

TESTS = """
    import os, time, pytest
    @pytest.mark.parametrize("n", range(24))
    def test_n(n):
        time.sleep(0.2)
        assert n != 23
        if n == 5 and not os.path.exists("first"):
            open("first", "w").write(os.environ["CARD"])
            assert False
"""


def hosts_of(*boards):
    devices = [{"id": f"D{n}", "board": board, "env": {"CARD": f"D{n}"}} for n, board in enumerate(boards)]
    return {f"h{n}": {"backend": "shell", "devices": [device]} for n, device in enumerate(devices)}


def test_a_failure_follows_its_test_or_its_device(lab):
    lab.write("test_a.py", TESTS)
    lab.experiment(hosts=hosts_of("n300", "n300", "n300"), workloads={"s": suite()}, spread=True)
    lab.run(code=1)
    cells, bad = lab.table("cells"), lab.lines("first")
    assert len(cells) == len(lab.table("attempts")) == 26 and cells.device.nunique() == 3
    assert not cells.duplicated(["device", "test"]).any()
    found = report(lab)
    failed = [each for each in found["findings"] if each["kind"] == "failed_cell"]
    assert [each["devices"] for each in failed if "follows the device" in each["text"]] == [bad]
    assert [each["devices"] for each in failed if "follows the test" in each["text"]] == [[], []]
    for kind in ("text", "md", "html", "junit"):
        assert "follows the test" in " ".join(lab("report", "run", "--format", kind).stdout.split()), kind
    lab("resume", "run", code=1)
    assert len(lab.table("attempts")) == 26
    lab("run", "e.yaml", "--out", "next", code=1)
    assert "24 shared cells" in lab("compare", "run", "next", code=3).stdout  # one failure in two may be luck
    pooled = json.loads(lab("report", "run", "next", "--format", "json").stdout)["findings"]
    assert [each["devices"] for each in pooled if "follows the device" in each["text"]] == [bad]


def test_any_workload_runs_once_for_each_board_and_the_rest_can_follow(lab):
    workloads = {"w": {"command": sh("echo {board} {grid} >> ran")}}
    keys = {"hosts": hosts_of("n150", "n300", "n300"), "workloads": workloads, "exclude": [{"grid": "2x2"}]}
    lab.experiment(matrix={"grid": ["1x1", "2x2", "3x3", "4x4"]}, spread=True, **keys)
    assert "6 cells of w will run" in lab("plan", "e.yaml").stdout
    lab.run()
    assert sorted(lab.lines("ran")) == [f"{board} {n}x{n}" for board in ("n150", "n300") for n in (1, 3, 4)]
    assert len(lab.table("cells")) == 6 and "never ran 1x1" not in json.dumps(report(lab))
    lab("extend", "run", "--set", "spread=false")
    assert len(lab.lines("ran")) == len(lab.table("cells")) == 9


def test_a_point_that_no_device_has_run_is_owed_once(lab):
    hosts = {"bench": shell_host("A1", "A2", commands={"health": sh("test -e well")})}
    lab.experiment(hosts=hosts, matrix={"n": [1, 2]}, workloads={"w": {"command": ["echo", "{n}"], "spread": True}})
    lab.run(code=1)
    assert list(lab.table("cells").status) == ["not_run"] * 2
    lab.write("well", "")
    lab("resume", "run")
    assert list(lab.table("cells").status) == ["passed"] * 2


@pytest.mark.parametrize(
    ("way", "keys"), [("skip('one chip')", {}), ("fail('as ever')", {"known": [{"device": "D0"}]})]
)
def test_a_device_that_is_quick_to_give_up_takes_no_point_from_the_others(lab, way, keys):
    lab.write(
        "test_a.py",
        f"""
        import os, time, pytest
        @pytest.mark.parametrize("n", range(8))
        def test_n(n):
            if os.environ["CARD"] == "D0": pytest.{way}
            time.sleep(0.3)
            assert n != 6
        """,
    )
    lab.experiment(hosts=hosts_of("n300", "n300"), workloads={"s": suite()}, spread=True, **keys)
    lab.run(code=1)
    assert sorted(lab.table("cells").query("device == 'D1'").status) == ["mismatch"] + ["passed"] * 7


def test_a_devices_own_errors_are_not_hidden_by_what_others_pass(lab):
    workload = {"command": sh("sleep 0.3; test $CARD != D0 || exit 9 # {n}"), "error_exit_codes": [9], "spread": True}
    lab.experiment(hosts=hosts_of("n300", "n300"), matrix={"n": list(range(6))}, workloads={"w": workload})
    assert "exit code 9" in lab.run(code=3).stdout
    assert list(lab.table("cells").query("device == 'D1'").status) == ["passed"] * 6


def test_a_digest_is_still_held_against_a_peers(lab):
    workload = {"command": sh("echo sum $CARD"), "digest": r"sum (\w+)", "spread": True}
    lab.experiment(hosts=hosts_of("n300", "n300"), workloads={"w": workload})
    assert "2 different outputs" in " ".join(lab.run(code=3).stdout.split())


def test_a_device_does_not_pass_over_a_digest_that_one_peer_is_still_working_on():
    frozen = labs.experiment([1, 1], workload={"spread": "true", "digest": r"sum (\w+)"})
    assert len(labs.Played(frozen, labs.steady(0, 0)).of(Launch)) == 2
