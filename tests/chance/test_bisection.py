"""The search for the first bad build, through the real scheduler. benchmarks/chance.py has its rates."""

import pytest

from orchestrator.model.finding import Kind
from orchestrator.model.orders import Discard, Flash, Launch, Prepare
from orchestrator.report.sections.answer import answer
from tests.chance.labs import COMMITS, ROWS, Played, bisecting, by_attempt, experiment, flashing, regression


def first_bad(played):
    return [each.first_bad for each in played.findings.first_bad_builds]


@pytest.mark.parametrize(("good", "bad"), ROWS)
def test_it_finds_the_commit_at_rates_that_it_is_not_told(good, bad):
    runs = {at: Played(bisecting(), regression(at, good, bad, at)) for at in (1, 13, 29, 40, 52, 63)}
    assert sum(first_bad(played) == [COMMITS[at]] for at, played in runs.items()) >= 5
    assert sum(played.builds for played in runs.values()) <= 10 * len(runs)


@pytest.mark.parametrize("at", range(1, 16))
def test_a_firmware_that_always_fails_takes_six_flashes_at_most(at):
    played = Played(flashing(), regression(at, 0, 1, 0, "firmware"))
    assert first_bad(played) == [COMMITS[at]] and len(played.of(Flash)) <= 6


def test_all_devices_work_and_each_host_builds_a_commit_once():
    played = Played(bisecting([3, 2]), regression(20, 0, 0.3, 1))
    assert first_bad(played) == ["c20"] and len({order.device for order in played.of(Launch)}) == 5
    assert played.builds <= 12 and len(played.of(Discard)) == 2 and not any(played.history.prepared.on_disk.values())


def test_with_no_regression_it_says_so_and_every_device_has_run_the_newest():
    played = Played(bisecting([70]), regression(64, 0, 1, 0))
    findings = played.findings
    assert findings.exit_code == 0 and answer(findings).headline.startswith("No regression from commit c0 to c63")
    assert len({order.device for order in played.of(Launch) if order.point["commit"] == "c63"}) == 70


def test_a_fault_that_was_always_there_is_no_regression():
    findings = Played(bisecting(), regression(0, 0, 0.6, 3)).findings
    assert findings.exit_code == 1 and "Old and new fail alike" in answer(findings).headline


def test_a_commit_that_does_not_build_is_named_where_it_may_be_the_first_bad_one():
    played = Played(bisecting(), regression(30, 0, 1, 0), broken={"c30", "c31"})
    (found,) = played.findings.first_bad_builds
    assert found.candidates == ("c30", "c31", "c32") and found.confidence < 0.5 < found.candidates_confidence
    assert "c30 and c31 did not build" in answer(played.findings).headline


def test_a_newest_commit_that_does_not_build_leaves_the_run_incomplete():
    findings = Played(bisecting(), regression(64, 0, 1, 0), broken={"c63"}).findings
    assert findings.exit_code == 3 and "No regression from commit c0 to c62" in answer(findings).headline


def test_a_prepare_that_never_works_is_given_up_soon():
    played = Played(bisecting(), regression(9, 0, 1, 0), broken=set(COMMITS))
    assert len(played.of(Prepare)) == 5 and played.findings.exit_code == 3


def test_one_bad_card_does_not_hide_the_regression_of_the_others():
    def chance_of(order):
        return 0.9 if order.device == "h0d0" else 0.5 * (COMMITS.index(order.point["commit"]) >= 41)

    played = Played(bisecting([4]), by_attempt(chance_of, 5))
    (found,) = played.findings.first_bad_builds
    assert found.first_bad == "c41" and "h0d0" not in found.devices


def test_beside_a_search_for_the_edge_few_commits_are_built():
    def chance_of(order):
        return order.point["grid"] == "8x8" and COMMITS.index(order.point["commit"]) >= 22

    played = Played(bisecting(matrix={"grid": ["8x6", "8x7", "8x8"]}), by_attempt(chance_of, 0))
    (found,) = played.findings.first_bad_builds
    assert (found.first_bad, found.where["grid"]) == ("c22", "8x8") and found.confidence >= 0.95 and played.builds <= 10


@pytest.mark.parametrize("keys", [{"together": "true"}, {"workload": {"per": "host"}}, {"workload": {"per": "lab"}}])
def test_loads_of_several_devices(keys):
    played = Played(bisecting([2, 2], **keys), regression(7, 0, 1, 0))
    assert first_bad(played) == ["c7"] and not played.findings.of(Kind.UNDECIDED)


def test_any_ordered_axis_of_words():
    frozen = experiment([1], {"commit": COMMITS[:9]}, fails_when={"commit": "low"}, search="true")
    assert first_bad(Played(frozen, regression(4, 0.6, 0, 2))) == ["c3"]


@pytest.mark.parametrize("broken", ["c0", "c63"])
def test_it_ends_soon_where_an_end_does_not_build_and_all_else_fails(broken):
    assert len(Played(bisecting(), regression(0, 0, 1, 0), broken={broken}).of(Launch)) < 40


@pytest.mark.parametrize("builds", [4, 16])
@pytest.mark.parametrize("always_fails", ["h0d0", "h0d1"])
@pytest.mark.parametrize("rate", [1, 0.6])
def test_a_card_that_fails_on_every_build_does_not_answer_for_its_one_peer(builds, always_fails, rate):
    def chance_of(order):
        return rate if order.device == always_fails else float(COMMITS.index(order.point["commit"]) >= 2)

    frozen = experiment([2], {"commit": COMMITS[:builds]}, fails_when={"commit": "high"}, search="true")
    answers = [first_bad(Played(frozen, by_attempt(chance_of, seed))) for seed in range(100, 104)]
    assert all(answers) and answers.count(["c2"]) >= (4 if rate == 1 else 3)


def test_cards_that_all_fail_on_every_build_are_no_regression():
    findings = Played(bisecting([4]), regression(0, 0, 0.3, 3)).findings
    assert "Old and new fail alike" in answer(findings).headline and not findings.of(Kind.UNDECIDED)


def regression_of_one_card(seed):
    return by_attempt(lambda order: 0.5 * (order.device == "h0d2" and COMMITS.index(order.point["commit"]) >= 40), seed)


def test_quick_cards_do_not_answer_for_a_slow_one():
    runs = [Played(bisecting([3]), regression_of_one_card(seed), slowness={"h0d2": 100}) for seed in range(8)]
    assert [played.findings.exit_code for played in runs] == [1] * 8


def test_a_regression_of_one_card_is_said_to_be_that_cards():
    headline = answer(Played(bisecting([3]), regression_of_one_card(1)).findings).headline
    assert "The first bad commit on h0d2 is c40" in headline and "on h0d0 and h0d1," in headline


def test_a_card_that_always_fails_is_named_as_the_one_that_does():
    played = Played(bisecting([3]), by_attempt(lambda order: order.device == "h0d2", 0))
    assert "Old and new fail alike on h0d2." in answer(played.findings).headline


@pytest.mark.parametrize("builds", [2, 3, 16])
@pytest.mark.parametrize("slow", ["h0d0", "h0d1"])
@pytest.mark.parametrize("faulty", ["h0d0", "h0d1"])
def test_a_faulty_card_is_not_taken_for_a_bad_commit(builds, slow, faulty):
    frozen = experiment([2], {"commit": COMMITS[:builds]}, fails_when={"commit": "high"}, search="true")
    played = Played(frozen, by_attempt(lambda order: order.device == faulty, 0), slowness={slow: 30})
    assert not first_bad(played) and not played.findings.of(Kind.UNDECIDED)
