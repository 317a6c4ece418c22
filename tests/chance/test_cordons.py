"""A cordon or an `exclude` in the middle of a proof or a search stops work, and hides nothing that was shown."""

from dataclasses import replace

import pytest

from orchestrator.judge.comparison import compare_runs
from orchestrator.model.records import RunExtended
from orchestrator.report.sections.answer import answer
from orchestrator.report.sections.commands import next_steps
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
    assert "h0d2 waits for `uncordon`" in dict(next_steps(played.findings, "run"))["gridsoak resume run"]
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


def never_fails():
    return by_attempt(lambda order: 0, 0)


def excluding(played, **values):
    played.frozen = replace(played.frozen, exclude=({key: (value,) for key, value in values.items()},))
    played.history.apply(RunExtended(played.frozen, (), {}), 0)
    return back_in_service(played)


@pytest.mark.parametrize("workload", [{}, {"per": "host"}])
def test_a_proof_that_a_cordon_leaves_undecided_passes_nothing(workload):
    frozen = experiment([2], prove="1 in 30 attempts", workload=workload)
    played = Played(frozen, never_fails(), cordoned_after={"h0d0": 3} | ({} if workload else {"h0d1": 3}))
    assert played.findings.exit_code == 3 and {each.verdict for each in played.findings.devices} == {"incomplete"}


def test_cards_that_went_on_without_its_load_do_not_pass():
    frozen = experiment([3], prove="1 in 30 attempts", together="true")
    played = Played(frozen, never_fails(), cordoned_after={"h0d2": 2})
    assert {each.verdict for each in played.findings.devices} == {"incomplete"}
    assert "h0d0 and h0d1 did not run under full load" in answer(played.findings).headline


def test_a_cordon_that_takes_the_load_away_proves_no_fix():
    frozen = experiment([3], prove="1 in 30 attempts", together="true")
    before = Played(frozen, by_attempt(lambda order: order.device == "h0d0", 0))
    after = Played(frozen, never_fails(), cordoned_after={"h0d2": 0})
    assert [each.verdict for each in after.findings.proofs] == ["undecided"] and after.findings.exit_code == 3
    comparison = compare_runs(before.findings.run, after.findings.run)
    assert list(comparison.news) == ["undecided", "passes_in_both", "undecided"]
    assert all(row["change"] != "rarer" for row in comparison.rate_changes)
    assert "counts no" not in " ".join(each.text for each in after.findings)
    assert [each.verdict for each in back_in_service(after).findings.proofs] == ["shown"]
    assert "fixed" in set(compare_runs(before.findings.run, after.findings.run).news)

    without = Played(replace(frozen, exclude=({"device": ("h0d2",)},)), never_fails())
    assert without.findings.exit_code == 0 and "fixed" not in set(
        compare_runs(before.findings.run, without.findings.run).news
    )


@pytest.mark.parametrize("is_excluded", [False, True])
def test_passes_without_its_load_do_not_outweigh_a_failure_under_it(is_excluded):
    frozen = experiment([3], prove="1 in 30 attempts", together="true")
    fails_under_load = by_attempt(lambda order: order.device == "h0d1" and order.attempt == 1, 0)
    played = Played(frozen, fails_under_load, cordoned_after={"h0d2": 1})
    played = excluding(played, device="h0d2") if is_excluded else played
    assert played.findings.cells.set_index("device").at["h0d1", "status"] == "hung"
    assert [each.verdict for each in played.findings.proofs] == ["undecided"] and played.findings.exit_code != 0


def test_an_excluded_card_that_has_run_too_little_does_not_pass():
    played = excluding(Played(proving(), never_fails(), cordoned_after={"h0d2": 1}), device="h0d2")
    assert (played.findings.exit_code, played.verdict_of("h0d2"), played.verdict_of("h0d0")) == (
        0,
        "incomplete",
        "pass",
    )


def test_a_proof_that_is_excluded_whole_before_its_answer_passes_no_card():
    frozen = experiment([1], {"n": ["1", "2"]}, prove="1 in 30 attempts")
    played = excluding(Played(frozen, never_fails(), cordoned_after={"h0d0": 4}), n="2")
    assert [each.verdict for each in played.findings.proofs] == ["shown"]
    assert (played.findings.exit_code, played.verdict_of("h0d0")) == (0, "incomplete")


def test_excluding_the_card_that_refuted_a_proof_does_not_show_it():
    played = excluding(Played(proving(), by_attempt(lambda order: order.device == "h0d2", 0)), device="h0d2")
    assert [each.verdict for each in played.findings.proofs] == ["refuted"]


def test_excluding_the_first_bad_commit_does_not_move_the_answer():
    played = excluding(Played(bisecting([2]), regression(20, 0, 1, 0)), commit="c20")
    assert [each.candidates for each in played.findings.first_bad_builds] == [("c20",)]


@pytest.mark.parametrize("workload", [{}, {"per": "host"}])
@pytest.mark.parametrize("commit", ["c0", "c63"])
def test_a_search_ends_though_one_card_was_never_to_run_one_commit(workload, commit):
    frozen = bisecting([3], exclude=[{"device": "h0d2", "commit": commit}], workload=workload)
    findings = Played(frozen, never_fails()).findings
    assert findings.exit_code == 0 and answer(findings).headline.startswith("No regression")
