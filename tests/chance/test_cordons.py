"""A cordon in the middle of a proof or a search stops a device's work, and hides nothing that it has shown."""

import pytest

from orchestrator.report.sections.answer import answer
from orchestrator.report.sections.summary import note_sections
from tests.chance.labs import COMMITS, Played, bisecting, by_attempt, experiment, regression


def proving():
    return experiment([3], prove="1 in 30 attempts")


def out_of_service(played):
    return " ".join(next(each for each in note_sections(played.findings) if each.title == "Out of service").points)


def back_in_service(played):
    played.cordoned_after = {}
    played.drive()
    return played


@pytest.mark.parametrize("attempts", [0, 1])
def test_the_others_show_a_proof_without_it_and_one_resume_tests_it(attempts):
    fails_later = by_attempt(lambda order: order.device == "h0d2" and order.attempt > 1, 0)
    played = Played(proving(), fails_later, cordoned_after={"h0d2": attempts})
    assert (played.findings.exit_code, played.verdict_of("h0d2"), played.verdict_of("h0d0")) == (
        0,
        "incomplete",
        "pass",
    )
    assert "h0d2 is cordoned" in out_of_service(played)
    assert back_in_service(played).findings.exit_code == 1 and played.findings.proofs[0].decision.bad == ("h0d2",)


def test_a_proof_is_not_shown_over_its_failure():
    fails_once = by_attempt(lambda order: order.device == "h0d2" and order.attempt == 3, 0)
    played = Played(proving(), fails_once, cordoned_after={"h0d2": 3})
    (proof,) = played.findings.proofs
    assert (proof.verdict, proof.tally.failures, played.findings.exit_code) == ("undecided", 1, 3)
    assert "is met" not in answer(played.findings).headline and "h0d2 is cordoned" in out_of_service(played)
    assert back_in_service(played).findings.exit_code == 0


@pytest.mark.parametrize("attempts", [0, 1, 3])
def test_a_search_infers_nothing_for_it_and_one_resume_tests_it(attempts):
    def chance_of(order):
        return order.device == "h0d2" and not played_first and COMMITS.index(order.point["commit"]) >= 40

    played_first = True
    played = Played(bisecting([3]), by_attempt(chance_of, 0), cordoned_after={"h0d2": attempts})
    assert (played.findings.exit_code, played.verdict_of("h0d2")) == (0, "incomplete")
    assert not any(entry.inferred for entry in played.history.cells.values() if entry.cell.owner == "h0d2")
    played_first = False
    assert back_in_service(played).findings.exit_code == 1


def test_a_search_keeps_the_failures_that_it_found():
    played = Played(bisecting([2]), regression(20, 0, 1, 0), cordoned_after={"h0d1": 4})
    (found,) = played.findings.first_bad_builds
    attempts = found.good_counts[1] + found.bad_counts[1]
    assert found.first_bad == "c20" and attempts == played.attempts_of("h0d0") + 4
