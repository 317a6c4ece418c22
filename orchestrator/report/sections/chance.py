"""Proofs and first bad builds, in words."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from orchestrator.analysis.axes import standing
from orchestrator.analysis.change_point import CONFIDENCE
from orchestrator.analysis.first_bad import FirstBadBuild, Line
from orchestrator.analysis.sequential import Verdict
from orchestrator.judge.findings import Findings
from orchestrator.judge.proofs import Proof
from orchestrator.model.order import easiest_first
from orchestrator.model.plural import count
from orchestrator.model.status import FAILURES, Status
from orchestrator.model.words import as_shown, fitting, listing, one_line, point
from orchestrator.report.sections.section import Section, TextTable

MAX_SUBJECT_CHARS = 72
MAX_PROOFS_WORDED = 4  # a table has them all
_WORST_FIRST = (Verdict.REFUTED, Verdict.UNDECIDED, Verdict.SHOWN)


def worded_proofs(findings: Findings) -> list[Proof]:
    return sorted(findings.proofs, key=lambda each: _WORST_FIRST.index(each.verdict))[:MAX_PROOFS_WORDED]


def proofs_answer(proofs: Sequence[Proof]) -> list[str]:
    """Sum up several proofs, in one sentence for each verdict."""
    target, sentences = proofs[0].target, []
    openings = (
        f"The target of {target} is missed, at 95% confidence,",
        f"The target of {target} is undecided",
        f"The target of {target} is met, at 95% confidence,",
    )
    for verdict, opening in zip(_WORST_FIRST, openings, strict=True):
        if names := [each.name for each in proofs if each.verdict is verdict]:
            sentences.append(fitting(f"{opening} for {listing(names)}.", f"{opening} at {count(len(names), 'point')}."))
    return sentences


def proof_sentences(proof: Proof, *, is_alone: bool) -> list[str]:
    """Return a sentence with the proof's verdict, and one with the evidence for it."""
    tally, target, bad = proof.tally, proof.target, proof.decision.bad
    devices = sum(len(share.devices) for share in proof.samples.shares.values())
    failures = count(tally.failures, "failure") if tally.failures else "no failure"
    seen = f"{failures} in {target.amount(tally.exposure)} on {count(devices, 'device')}"
    if errors := sum(share.errors for share in proof.samples.shares.values()):
        seen += f", beside {count(errors, 'attempt')} that gave no verdict"
    evidence = f"{'It' if is_alone else proof.name} had {seen}."
    if proof.verdict is Verdict.SHOWN:
        return [f"The target is met, at 95% confidence: {proof.name} fails less often than {target}.", evidence]
    if proof.verdict is Verdict.UNDECIDED:
        is_short = proof.bound and (proof.crowds or proof.bound.length < target.length)
        bound = f" That shows only {proof.bound}." if is_short else ""
        return [f"Undecided: {target} is neither shown nor refuted for {proof.name}.", evidence + bound]
    text = f"The target is missed, at 95% confidence: {proof.name} fails more often than {target}"
    if len(bad) in (0, len(proof.samples.shares)):
        seen_rate = replace(target, length=max(1, tally.exposure / max(1, tally.failures)))
        return [f"{text}.", f"{evidence} That is about {seen_rate}."]
    own = sum(proof.samples.shares[name].tally.failures for name in bad)
    rest = "It is shown for the other devices." if proof.decision.cleared else "It is not shown for the others."
    return [
        f"{text} on {listing(bad)}.",
        f"{listing(bad)} had {own:,} of the {count(tally.failures, 'failure')}. {rest}",
    ]


def proof_section(findings: Findings) -> Section:
    rows = [
        [
            proof.name,
            proof.verdict.value,
            proof.target.amount(proof.tally.exposure),
            f"{proof.tally.failures:,}",
            str(proof.bound or "-"),
            listing(proof.decision.bad),
        ]
        for proof in sorted(findings.proofs, key=lambda each: _WORST_FIRST.index(each.verdict))
    ]
    header = ["where", "verdict", "ran", "failures", "rate is under", "bad devices"]
    table = TextTable(header, rows, ["ran", "failures"]).without_empty_columns()
    return Section("Proofs", table=table if len(rows) > 1 else None)


def crowding_sentence(workloads: Sequence[str]) -> str:
    return (
        f"The failures of {listing(workloads)} crowd at the starts of attempts, so bounds are given by attempt. "
        "To prove a fix, count resets, as in `prove: 1 in 50 resets`."
    )


def first_bad_sentences(found: FirstBadBuild, every: Sequence[FirstBadBuild], lines: Sequence[Line]) -> list[str]:
    same_board = [each for each in every if each.board == found.board]
    who = f" on {found.board}" if len(same_board) < len(every) else ""
    spares_others = any(line.unchanged and line.where == {"board": found.board, **found.where} for line in lines)
    if spares_others or any(each.devices != found.devices and each.where == found.where for each in same_board):
        who = f" on {listing(found.devices)}"
    elif len(same_board) > 1:
        who += f" for {point(found.where, list(found.where))}"
    sureness = f"{min(found.candidates_confidence, 0.99):.0%} sure"
    if found.candidates_confidence < CONFIDENCE:
        sureness = f"only {sureness}"
    bad, good = _build(found.first_bad, found.subject), _build(found.last_good, found.last_good_subject)
    text = f"The first bad {found.axis}{who} is {bad}, {sureness}."
    if between := list(map(as_shown, found.candidates[:-1])):
        text = (
            f"The first bad {found.axis}{who} is {bad} or one just before it, {sureness}. "
            f"Of those, {listing(between, 6)} did not build or run."
        )
    (bad_failures, bad_attempts), (good_failures, good_attempts) = found.bad_counts, found.good_counts
    counts = (
        f"From {as_shown(found.first_bad)} on, {bad_failures:,} of {count(bad_attempts, 'attempt')} failed, "
        f"and before it {good_failures:,} of {good_attempts:,}."
    )
    return [text, f"The last good one is {good}.", counts]


def _build(value: str, subject: str | None) -> str:
    return f'{as_shown(value)} ("{one_line(subject, MAX_SUBJECT_CHARS)}")' if subject else as_shown(value)


def no_regression_sentences(lines: Sequence[Line], axis: str) -> Iterator[tuple[list[str], list[Line]]]:
    alike = defaultdict(list)
    for line in lines:
        if line.unchanged:
            alike[line.unchanged, bool(line.counts[0])].append(line)
    for ((first, last), has_failures), own in alike.items():
        failures, attempts = (sum(line.counts[column] for line in own) for column in (0, 1))
        names = listing((_line_name(line, lines) for line in own), 3)
        where = "" if len(own) == len(lines) else f" on {names}"
        sureness = min(0.99, *(line.confidence for line in own))
        text = f"No regression from {axis} {as_shown(first)} to {as_shown(last)}{where}, {sureness:.0%} sure."
        of_attempts = count(attempts, "attempt") + where
        if has_failures:
            yield [text, f"Old and new fail alike{where}.", f"{failures:,} of {of_attempts} failed."], own
        else:
            yield [text, f"All {of_attempts} passed. A fault in under 1 of 20 may not have shown."], own


def _line_name(line: Line, lines: Sequence[Line]) -> str:
    """Return the line's devices, and its point as far as that tells it from the other lines."""
    axes = [axis for axis, value in line.where.items() if any(other.where.get(axis) != value for other in lines)]
    at = point(line.where, [axis for axis in axes if axis != "board"])
    return f"{listing(line.owners)} for {at}" if at else listing(line.owners)


def builds_section(findings: Findings) -> Section:
    """Return a table of the builds that a bisection has tried, in their order."""
    experiment, cells = findings.run.experiment, findings.cells
    if not (experiment.only_bisects and (axis := experiment.build_axis)):
        return Section("")
    attempts = standing(findings.run.attempts)
    attempts = attempts[
        attempts["cell_id"].isin(cells["cell_id"]) & attempts["status"].isin([Status.PASSED, *FAILURES])
    ]
    by_build = attempts["status"].isin(FAILURES).groupby(attempts[axis])
    failures, made = by_build.sum().to_dict(), by_build.size().to_dict()
    rows = [
        [
            as_shown(build),
            f"{failures[build]:,} of {made[build]:,}",
            one_line(experiment.commits.get(build, ""), MAX_SUBJECT_CHARS),
        ]
        for build in easiest_first(experiment, axis)
        if build in made
    ]
    table = TextTable([axis, "attempts that failed", "subject"], rows).without_empty_columns()
    return Section(f"What was tried, {len(rows):,} of {len(experiment.axes[axis]):,}", table=table)


def left_on_bad_firmware(findings: Findings) -> Iterator[str]:
    run = findings.run
    for found in findings.first_bad_builds if run.experiment.build_axis == "firmware" and not run.driving else ():
        labels = list(easiest_first(run.experiment, "firmware"))
        bad = labels[labels.index(found.first_bad) :]
        if left := [device for device in found.devices if run.running_labels.get(device) in bad]:
            are = "are" if len(left) > 1 else "is"
            yield f"{listing(left)} {are} left on bad firmware."
