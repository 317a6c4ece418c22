"""`prove`: its policy on plain values, and then through the real driver."""

import json
import math
import random

import pytest

from orchestrator.analysis.sequential import decide
from orchestrator.judge.comparison import compare_runs
from orchestrator.model.errors import InputError
from orchestrator.model.finding import Kind
from orchestrator.model.orders import Launch, Reset
from orchestrator.model.proof import Tally, Target
from orchestrator.model.records import RunExtended
from orchestrator.report import render
from orchestrator.report.comparison import comparison_json
from tests.chance.labs import Played, experiment, steady
from tests.support import sh, shell_host, wait_for

RATE = 1 / 2e6


def report(played):
    findings = played.findings
    return json.loads(render(findings.run, findings, "json"))


@pytest.mark.parametrize(
    ("text", "length", "unit"),
    [
        ("1 in 2M", 2e6, "iterations"),
        ("2 per 1,000,000 Iterations", 5e5, "iterations"),
        ("1/1e6", 1e6, "iterations"),
        ("1 in 100h", 360_000, "seconds"),
        ("1 in 90 min", 5400, "seconds"),
        ("1 in 1h30m", 5400, "seconds"),
        ("1 IN 1k attempts", 1000, "attempts"),
        ("1 in 50 resets", 50, "resets"),
    ],
)
def test_a_rate_as_people_type_it(text, length, unit):
    assert Target.parse(text) == Target(length, unit)


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"prove": "1 in 2m"}, "millions or minutes"),
        ({"prove": "2M"}, "no failure rate"),
        ({"prove": "1 in 1"}, "at most 1 in 2"),
        ({"prove": "1 in 5 boots"}, "neither a count nor a time"),
        ({"prove": "1 in 2M", "spread": "true"}, "Drop `spread`"),
        ({"prove": "1 in 2M", "workload": {"progress": None}}, "counts no iterations"),
        ({"prove": "1 in 9 resets", "host_keys": {"commands": {}}}, "host h0 has none"),
    ],
)
def test_what_cannot_be_proved_is_refused(keys, words):
    with pytest.raises(InputError, match=words):
        Played(experiment(**keys), None)


@pytest.mark.parametrize("length", [3, 20])
def test_at_the_target_itself_a_look_after_every_attempt_seldom_decides(length):
    rng, target, verdicts = random.Random(length), Target(length, "attempts"), []
    for _ in range(400):
        tally = Tally()
        while (verdict := decide(target, {"a": tally}).verdict) == "undecided" and tally.attempts < 12 * length:
            tally = Tally(tally.exposure + 1, tally.failures + (rng.random() < 1 / length), tally.attempts + 1)
        verdicts.append(verdict)
    assert verdicts.count("shown") <= 20 and verdicts.count("refuted") <= 20


@pytest.mark.parametrize("hosts", [[1], [4, 4], [40]])
@pytest.mark.parametrize("prove", ["1 in 2M", "1 in 10h"])
def test_a_sound_lab_is_shown_soon_with_all_devices_at_work(hosts, prove):
    played = Played(experiment(hosts, prove=prove), steady(0, 0))
    (proof,) = report(played)["proofs"]
    assert (
        played.proof[0] == proof["verdict"] == "shown" and played.proof[1] <= 4.5 and proof["bound"] <= proof["target"]
    )
    exposures = [each["exposure"] for each in proof["devices"]]
    assert min(exposures) >= 0.8 * max(exposures) and played.findings.exit_code == 0
    assert len(played.of(Launch)) <= 200 * sum(hosts)


def test_each_point_has_its_own_verdict_and_a_refuted_one_ends_soon():
    fails_at = steady(10 * RATE, 1)
    frozen = experiment([4], {"size": ["small", "large"]}, prove="1 in 2M")
    found = report(Played(frozen, lambda order: fails_at(order) if order.point["size"] == "large" else math.inf))
    verdicts = {each["where"]["size"]: (each["verdict"], each["exposure"] < 2e6) for each in found["proofs"]}
    assert verdicts == {"small": ("shown", False), "large": ("refuted", True)} and found["exit_code"] == 1


def test_a_failure_under_a_rate_that_is_shown_is_a_note_and_its_cell_is_not_safe():
    frozen = experiment([4], {"grid": ["8x8"]}, prove="1 in 2M")
    played = Played(frozen, lambda order: 30_000 if (order.device, order.attempt) == ("h0d1", 3) else math.inf)
    found = report(played)
    assert (found["exit_code"], found["proofs"][0]["verdict"], found["proofs"][0]["failures"]) == (0, "shown", 1)
    (note,) = (each for each in found["findings"] if each["kind"] == "within_rate")
    assert (
        found["safe_grids"][0]["cores"] is None and [each["cell_id"] for each in found["failures"]] == note["cell_ids"]
    )
    assert "<failure" not in render(played.findings.run, played.findings, "junit")


def test_one_bad_device_is_named_though_the_pool_is_under_the_target():
    found = report(Played(experiment([32], prove="1 in 2M"), steady(0, 3, h0d7=20 * RATE)))
    (proof,) = found["proofs"]
    assert (proof["verdict"], proof["bad_devices"]) == ("refuted", ["h0d7"])
    assert {each["device"]: each["verdict"] for each in found["device_verdicts"] if each["verdict"] != "pass"} == {
        "h0d7": "fail"
    }


@pytest.mark.parametrize(
    "keys",
    [
        {},
        {"host_keys": {"reset_scope": "host"}},
        {"together": "true"},
        *({"workload": {"per": per}} for per in ("host", "lab")),
    ],
)
def test_each_attempt_follows_a_reset_of_its_own(keys):
    played = Played(experiment([2, 2], prove="1 in 10 resets", **keys), steady(0, 0))
    attempts = played.findings.run.attempts
    assert played.findings.exit_code == 0 and attempts["after_reset"].all() and set(attempts["status"]) == {"passed"}
    assert 35 <= len(attempts) <= 42 and len(played.of(Reset)) <= 4 * len(attempts) + 4


def test_failures_that_crowd_at_the_starts_of_attempts_are_bounded_by_attempt():
    frozen = experiment([2], prove="1 in 2M", iterations="200k")
    found = report(Played(frozen, lambda order: 50 if order.attempt == 2 else math.inf))
    (proof,), (rates,) = found["proofs"], found["hang_rates"]
    assert (proof["verdict"], proof["bound_unit"], found["exit_code"]) == ("undecided", "attempts", 3)
    assert rates["hang_rate_bound"] is None and rates["attempt_hang_rate_bound"] > rates["attempt_hang_rate"] > 0.01


def test_failures_at_a_steady_rate_are_not_taken_to_crowd():
    frozen = experiment([2], repeats="30", iterations="100k")
    runs = (Played(frozen, steady(1 / 3e5, seed, h0d1=1 / 2e4)) for seed in range(12))
    assert not any(played.findings.basis.crowding for played in runs)


def test_a_workload_that_counts_nothing_does_not_run_for_ever():
    played = Played(experiment(prove="1 in 2M"), steady(0, 0), counts=False)
    assert len(played.of(Launch)) == 3 and "counts no iterations" in played.findings.of(Kind.UNDECIDED)[0].text


@pytest.mark.parametrize(
    ("rate", "words"),
    [
        (1 / 2e4, "No change shown"),
        (1 / 4e5, "times rarer, and at least"),
        (0, "are at least"),
        (1 / 2e3, "more frequent"),
    ],
)
def test_compare_leads_with_the_rate_pooled_over_devices(rate, words):
    frozen = experiment([8], repeats="3", iterations="20k")
    a, b = (Played(frozen, steady(each, seed)).findings.run for seed, each in enumerate((1 / 2e4, rate)))
    assert words in json.loads(comparison_json(compare_runs(a, b)))["conclusion"].partition(": ")[0]


@pytest.mark.parametrize(("known", "code"), [("1", 1), ("2", 0)])
def test_a_known_failure_excuses_a_higher_rate_only_at_its_own_point(known, code):
    def run(rate, seed):
        frozen = experiment(
            [8], {"n": ["1", "2"]}, repeats="3", iterations="20k", known=[{"n": known, "reason": "old"}]
        )
        worse = steady(rate, seed)
        return Played(frozen, lambda order: worse(order) if order.point["n"] == "2" else 5000).findings.run

    comparison = compare_runs(run(1 / 5e3, 0), run(1 / 1e3, 1))
    assert (comparison.fails_more_often, comparison.exit_code) == (bool(code), code)


def test_compare_does_not_exit_0_where_the_fix_was_refuted_as_its_control_was():
    a, b = (Played(experiment([2], prove="1 in 2M"), steady(20 * RATE, seed)).findings.run for seed in (1, 2))
    assert compare_runs(a, b).exit_code == 1


def test_resets_are_real_and_a_proof_that_is_cut_short_goes_on(lab):
    commands = {"reset": sh("touch fresh-{device}")}
    work = {"w": {"command": sh("rm fresh-{device} && test {device}{attempt} != A12 && sleep $(cat pause)")}}
    lab.experiment(hosts={"h": shell_host("A1", "A2", commands=commands)}, workloads=work, prove="1 in 5 resets")
    lab.write("pause", "0.5")
    driver = lab.start()
    wait_for(lambda: len(lab.journal("AttemptEnded")) >= 5)
    driver.kill()
    found = json.loads(lab("report", "run", "--format", "json").stdout)
    assert (found["proofs"][0]["verdict"], found["exit_code"]) == ("undecided", 3)
    lab.write("pause", "0")
    assert "The target is met" in lab("resume", "run").stdout
    assert lab.table("attempts").status.eq("crashed").sum() == 1


def test_time_counts_without_the_start_up_and_the_stall(lab):
    script = "sleep 0.6; for n in 1 2 3; do sleep 0.1; echo at $n; done; test {attempt} = 1 || sleep 99"
    work = {"w": {"command": sh(script), "progress": r"at (\d)"}}
    lab.experiment(workloads=work, prove="1 in 1h", timeouts={"stall": "1s"})
    assert "1 in 1h" in lab.run(code=1).stdout
    attempts = lab.table("attempts")
    idle_s = (attempts.ended_at - attempts.started_at).dt.total_seconds() - attempts.worked_s
    assert list(attempts.status[:2]) == ["passed", "hung"] and attempts.worked_s.min() > 0.1
    assert idle_s[0] > 0.3 and idle_s[1] > 1.3
    assert (attempts.ended_at - attempts.last_progress_at).dt.total_seconds()[1] >= 1


def test_beside_one_bad_device_a_single_sound_one_gets_its_verdict():
    found = report(Played(experiment([2], prove="1 in 2M"), steady(0, 0, h0d1=30 * RATE)))
    assert [each["verdict"] for each in found["device_verdicts"]] == ["pass", "fail"]


@pytest.mark.parametrize("keys", [{"prove": "1 in 10 resets"}, {"iterations": "2000"}])
def test_where_earlier_passes_count_no_more_neither_do_the_failures_among_them(keys):
    played = Played(experiment(prove="1 in 10 attempts"), lambda order: 500 if order.attempt in (20, 40) else math.inf)
    played.history.apply(RunExtended(experiment(**{"prove": "1 in 10 attempts"} | keys), (), {}), 0)
    assert played.proof[0] == "undecided" and played.proof[1] < 0.5
    played.drive()
    assert played.findings.exit_code == 0
