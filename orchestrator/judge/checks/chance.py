"""Failures that come by chance: what a proof or a bisection has decided, and what that makes of each failure."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from orchestrator.analysis.sequential import Verdict
from orchestrator.judge.basis import CLOSED, Basis
from orchestrator.judge.proofs import Proof
from orchestrator.model.finding import Finding, Kind
from orchestrator.model.plural import count
from orchestrator.model.words import listing, point

_FOLLOW_A_FAILURE = (Kind.SHARED_FAULT, Kind.FULL_LOAD)


def proofs(basis: Basis) -> Iterator[Finding]:
    for proof in basis.proofs:
        shares, decision, failing = proof.samples.shares, proof.decision, list[str]()
        if proof.verdict is Verdict.REFUTED:
            failing = [name for name in proof.failing if name not in decision.cleared]
            failing = list(decision.bad) if decision.going_on else failing
            failures = count(sum(shares[name].tally.failures for name in failing), "failure")
            exposure = proof.target.amount(sum(shares[name].tally.exposure for name in failing))
            text = f"{listing(failing)}: {proof.target} is refuted at {proof.name}, by {failures} in {exposure}"
            # A job's failure names the members that are at fault, where it can.
            yield _about(basis, Kind.REFUTED, text, proof, failing if _is_of_devices(proof) else ())
        left = [name for name in shares if name not in (*failing, *decision.cleared)]
        # Where the proof has its answer without them, devices that are held back and have not failed are a stated gap.
        is_settled = proof.verdict is not Verdict.UNDECIDED or proof.is_withdrawn
        if gap := [name for name in left if is_settled and shares[name].is_held_back and name not in proof.failing]:
            text = f"{listing(gap)}: it was taken out of the proof at {proof.name} before it was cleared"
            yield _about(basis, Kind.LEFT_OUT, text, proof, gap)
        if left := [name for name in left if name not in gap]:
            text = f"{listing(left)}: {proof.target} is not shown at {proof.name}: {_why_undecided(proof)}"
            yield replace(_about(basis, Kind.UNDECIDED, text, proof, left), figures={"can_go_on": _can_go_on(proof)})


def _is_of_devices(proof: Proof) -> bool:
    return all(share.devices == (name,) for name, share in proof.samples.shares.items())


def _about(basis: Basis, kind: Kind, text: str, proof: Proof, names: Iterable[str]) -> Finding:
    devices = tuple(device for name in names for device in proof.samples.shares[name].devices)
    return Finding(kind, text, tuple(dict.fromkeys(basis.host_of[each] for each in devices)), devices)


def _can_go_on(proof: Proof) -> bool:
    shares = proof.samples.shares
    return not (all(shares[name].is_excluded for name in proof.decision.going_on) or proof.counts_nothing)


def _why_undecided(proof: Proof) -> str:
    tally, target = proof.tally, proof.target
    if proof.counts_nothing:
        return f"the workload counts no {target.unit}. Give the rate in attempts"
    if proof.crowds:
        return "its failures crowd at the starts of attempts. Give the rate in resets or attempts"
    if proof.verdict is Verdict.REFUTED and not proof.decision.going_on:
        return "other devices of its board have refuted it"
    if all(proof.samples.shares[name].is_held_back for name in proof.decision.going_on):
        return "it can't go on while it is cordoned or excluded"
    if len(proof.decision.going_on) < len(proof.samples.shares) - len(proof.decision.bad):
        return "its board's other devices have shown it, but it has failed, or has run too little"
    return f"{count(tally.failures, 'failure')} in {target.amount(tally.exposure)} neither show nor refute it"


def bisections(basis: Basis) -> Iterator[Finding]:
    experiment = basis.run.experiment
    for line in basis.bisected if experiment.only_bisects else ():
        if not line.is_decided:
            where = point(line.where, list(line.where))
            text = f"{listing(line.owners)}: the search along {experiment.build_axis} at {where} has no sure answer yet"
            hosts = tuple(dict.fromkeys(basis.host_of[each] for each in line.members))
            yield Finding(Kind.UNDECIDED, text, hosts, line.members, figures={"can_go_on": True})
            continue
        for row in basis.rows(basis.cells["cell_id"].isin(line.behind)) if line.behind else ():
            text = f"{row['device']}: it has run {basis.point(row)} too seldom to be cleared"
            hosts = tuple(dict.fromkeys(basis.host_of[each] for each in basis.members(row)))
            kind, figures = (Kind.LEFT_OUT, {}) if row[CLOSED] else (Kind.UNDECIDED, {"can_go_on": True})
            yield Finding(kind, text, hosts, basis.members(row), figures=figures)


def reweighed(basis: Basis, findings: Iterable[Finding]) -> Iterator[Finding]:
    """Yield the findings, with new kinds for those that a proof or a bisection makes less serious.

    Under `prove` the rate is judged, and not each failure. A bisection may do without a value that did not build.
    """
    kinds = dict(_kinds_of_failures(basis))
    for finding in findings:
        if finding.kind is Kind.NOT_BUILT and _is_passed_over(basis, finding):
            yield replace(finding, kind=Kind.PASSED_OVER, hosts=(), devices=())
        elif finding.known or not (kinds and finding.cell_ids and kinds.keys() >= set(finding.cell_ids)):
            yield finding
        elif finding.kind is Kind.FAILED_CELL:
            yield replace(finding, kind=kinds[finding.cell_ids[0]])
        elif finding.kind not in _FOLLOW_A_FAILURE:
            yield finding


def _kinds_of_failures(basis: Basis) -> Iterator[tuple[str, Kind]]:
    """Yield the kind that a failure gets, for each cell of a proof whose device has not refuted the target."""
    for proof in basis.proofs:
        for name, share in proof.samples.shares.items():
            if name in proof.decision.cleared:
                yield from ((cell_id, Kind.WITHIN_RATE) for cell_id in share.cell_ids)
            elif proof.verdict is Verdict.UNDECIDED or (proof.decision.going_on and name not in proof.decision.bad):
                yield from ((cell_id, Kind.FAILED_UNDECIDED) for cell_id in share.cell_ids)


def _is_passed_over(basis: Basis, finding: Finding) -> bool:
    if not basis.run.experiment.only_bisects:
        return False
    lines = (line for line in basis.bisected if not line.cell_ids.isdisjoint(finding.cell_ids))
    return all(line.is_decided and line.open_cell_ids.isdisjoint(finding.cell_ids) for line in lines)
