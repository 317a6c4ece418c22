"""`isolate`, as whole runs."""

import json
import shlex

import pytest

from tests.jobs.labs import culprits, report, shell_hosts, simulated_hosts, verdicts
from tests.support import sh


def fails_with(*members, among="{hosts}"):
    """A job that fails whenever it has them all."""
    return sh(f"for m in {' '.join(members)}; do echo ,{among}, | grep -q ,$m, || exit 0; done; echo step; exit 1")


@pytest.mark.parametrize(("kind", "members"), [("host", ["h3"]), ("set", ["h1", "h2", "h4"])])
def test_the_smallest_cause_among_hosts_is_named_and_the_others_pass(lab, kind, members):
    lab.experiment(hosts=shell_hosts(4), workloads={"w": {"command": fails_with(*members), "per": "lab"}})
    said = lab.run("--isolate", code=1).stdout
    assert culprits(lab) == [(kind, members)]
    assert verdicts(lab) == {host: "fail" if host in members else "pass" for host in shell_hosts(4)}
    (line,) = (line for line in said.splitlines() if "repeat the smallest job" in line)
    attempts = len(lab.table("attempts"))
    lab(*shlex.split(line, comments=True)[1:], code=1)
    assert len(lab.table("attempts")) == attempts + 1
    repeated = lab.table("attempts").sort_values("started_at")["members"].iloc[-1].split(",")
    assert len(repeated) == max(2, len(members))


def test_a_link_within_a_host_is_named(lab):
    hosts = simulated_hosts(1, 4, h1b={"link_hang_rate": {"h1d": 1}})
    lab.experiment(hosts=hosts, matrix={"workload": ["all_reduce"]}, timeouts={"stall": "1s"}, isolate=True)
    lab.run(code=1)
    assert culprits(lab) == [("link", ["h1b", "h1d"])]
    assert [name for name, verdict in verdicts(lab, "devices").items() if verdict != "pass"] == ["h1b", "h1d"]
    page = (lab.run_folder / "report.html").read_text()
    assert page.count("the job failed through another member") == 2  # on the tiles of h1a and h1c


def test_a_host_that_keeps_the_whole_job_under_its_floor_is_named(lab):
    hosts, floor = simulated_hosts(4, h4a={"collective_speed": 0.7}), {"bus_gb_per_s": 35}
    lab.experiment(hosts=hosts, workloads={"all_reduce": {"per": "lab"}}, isolate=True, outliers={"floor": floor})
    lab.run(code=1)
    assert culprits(lab) == [("host", ["h4"])]
    assert verdicts(lab) == {host: "fail" if host == "h4" else "pass" for host in hosts}
    assert "h4a" in lab("table", "run", "--rows", "device", "--cols", "workload").stdout
    assert [each["device"] for each in json.loads(lab("outliers", "run", "--json", code=1).stdout)] == ["lab"]


def test_a_link_that_makes_its_host_slower_than_its_peer_is_named_though_sound_links_come_in_tiers(lab):
    script = "case {devices} in *h2a*h2c*) echo gb 50;; h?a,h?b) echo gb 400;; *) echo gb 100; esac"
    workload = {"command": sh(script), "per": "host", "metrics": {"gb_per_s": r"gb (\d+)"}}
    lab.experiment(hosts=shell_hosts(2, 4), workloads={"w": workload}, isolate=True)
    lab.run(code=1)
    assert culprits(lab) == [("link", ["h2a", "h2c"])]
    assert [name for name, verdict in verdicts(lab, "devices").items() if verdict != "pass"] == ["h2a", "h2c"]


def test_a_host_that_fails_only_in_small_jobs_is_named(lab):
    command = sh("echo step; [ {host}{nodes} != h32 ]")
    lab.experiment(hosts=shell_hosts(4), workloads={"w": {"command": command, "per": "lab"}}, isolate=True)
    lab.run(code=1)
    assert culprits(lab) == [("host", ["h3"])]


def test_a_sound_lab_is_cleared(lab):
    lab.experiment(hosts=shell_hosts(4), workloads={"w": {"command": ["true"], "per": "lab"}}, isolate=True)
    lab.run()
    assert (culprits(lab), set(verdicts(lab).values())) == ([], {"pass"})


def test_a_failure_that_never_comes_again_blames_nobody(lab):
    command = sh("echo step; [ {node_rank} != 0 ] || ! mkdir once")
    lab.experiment(hosts=shell_hosts(4), workloads={"w": {"command": command, "per": "lab"}}, isolate=True)
    lab.run()
    assert culprits(lab) == []
    assert "by_chance" in {each["kind"] for each in report(lab)["findings"]}


def test_a_host_whose_processes_a_signal_has_stopped_is_named_though_that_never_comes_again(lab):
    command = sh("echo step; if [ {host} = h3 ] && mkdir once; then kill -STOP $$; fi")
    workloads = {"w": {"command": command, "per": "lab", "alive": "step"}}
    lab.experiment(hosts=shell_hosts(3), workloads=workloads, timeouts={"stall": "3s", "grace": "1s"}, isolate=True)
    assert "as was seen at the time" in " ".join(lab.run(code=1).stdout.split())
    assert (culprits(lab), verdicts(lab)) == ([("host", ["h3"])], {"h1": "pass", "h2": "pass", "h3": "fail"})


def test_it_goes_on_without_a_member_that_the_job_has_left_sick(lab):
    hosts = shell_hosts(3, commands={"health": sh("[ ! -e {device}.sick ]")})
    command = sh("echo step; [ {host} != h3 ] || ! touch h3a.sick")
    lab.experiment(hosts=hosts, workloads={"w": {"command": command, "per": "lab", "alive": "step"}}, isolate=True)
    lab.run(code=1)
    assert (culprits(lab), verdicts(lab)) == ([("host", ["h3"])], {"h1": "pass", "h2": "pass", "h3": "fail"})


def test_a_known_culprit_is_named_and_excused(lab):
    workloads = {"w": {"command": fails_with("h3"), "per": "lab"}}
    lab.experiment(hosts=shell_hosts(4), workloads=workloads, isolate=True, known=[{"host": "h3"}])
    lab.run()
    assert culprits(lab) == [("host", ["h3"])]


def test_a_job_that_fails_with_any_members_blames_nobody(lab):
    workloads = {"w": {"command": sh("echo step; exit 1"), "per": "lab", "alive": "step"}}
    lab.experiment(hosts=shell_hosts(4), workloads=workloads, isolate=True)
    lab.run(code=1)
    assert (culprits(lab), set(verdicts(lab).values())) == ([], {"incomplete"})


@pytest.mark.parametrize(
    ("script", "code", "named"), [("! echo {hosts} | grep -q h2", 1, [("host", ["h2"])]), ("false", 3, [])]
)
def test_a_job_that_never_begins_is_a_host_s_fault_or_a_typo(lab, script, code, named):
    workloads = {"w": {"command": sh(f"{script} && echo step"), "per": "lab", "alive": "step"}}
    lab.experiment(hosts=shell_hosts(4), workloads=workloads, isolate=True)
    lab.run(code=code)
    assert culprits(lab) == named
    assert named or lab.table("cells")["trial_round"].max() == 2


def test_it_keeps_to_a_budget_and_resumes(lab):
    command = fails_with("h1", "h3")
    command[-1] = "[ -e quick -o {nodes} = 4 ] || sleep 100; " + command[-1]
    lab.experiment(hosts=shell_hosts(4), workloads={"w": {"command": command, "per": "lab"}})
    lab.run(code=1)
    assert "gridsoak resume" in lab("extend", "run", "--isolate", "--budget", "12s", code=1).stdout
    assert (culprits(lab), set(verdicts(lab).values())) == ([], {"incomplete"})
    lab.write("quick", "")
    lab("resume", "run", "--budget", "none", code=1)
    assert culprits(lab) == [("link", ["h1", "h3"])]


def test_a_run_without_it_can_be_extended_with_it(lab):
    workloads = {"w": {"command": fails_with("h1c", among="{devices}"), "per": "host"}}
    lab.experiment(hosts=shell_hosts(1, 4), workloads=workloads)
    lab.run(code=1)
    lab("extend", "run", "--isolate", code=1)
    assert culprits(lab) == [("device", ["h1c"])]


def test_devices_that_fail_only_when_loaded_together_are_named(lab):
    script = "touch {device}.on; echo step; sleep 0.5; [ -e h1a.on -a -e h1d.on ]; both=$?; sleep 0.3; rm {device}.on"
    script += "; [ $both = 1 ]"
    lab.experiment(
        hosts=shell_hosts(1, 4),
        workloads={"w": {"command": sh(script), "together": True, "alive": "step"}},
        isolate=True,
    )
    lab.run(code=1)
    assert culprits(lab) == [("set", ["h1a", "h1d"])]
    assert verdicts(lab, "devices") == {"h1a": "fail", "h1b": "pass", "h1c": "pass", "h1d": "fail"}
