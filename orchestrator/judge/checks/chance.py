"""Failures that come by chance: what a proof or a bisection has decided, and what that makes of each failure."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from orchestrator.analysis.sequential import Verdict
from orchestrator.judge.basis import Basis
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
        # A cordoned device that has not failed is a stated gap, which has a finding of its own.
        open_ones = (name for name, share in shares.items() if share.tally.failures or not share.is_cordoned)
        if left := [name for name in open_ones if name not in (*failing, *decision.cleared)]:
            text = f"{listing(left)}: {proof.target} is not shown at {proof.name}: {_why_undecided(proof)}"
            yield replace(_about(basis, Kind.UNDECIDED, text, proof, left), figures={"can_go_on": _can_go_on(proof)})


def _is_of_devices(proof: Proof) -> bool:
    return all(share.devices == (name,) for name, share in proof.samples.shares.items())


def _about(basis: Basis, kind: Kind, text: str, proof: Proof, names: Iterable[str]) -> Finding:
    devices = tuple(device for name in names for device in proof.samples.shares[name].devices)
    return Finding(kind, text, tuple(dict.fromkeys(basis.host_of[each] for each in devices)), devices)


def _can_go_on(proof: Proof) -> bool:
    return bool(proof.decision.going_on) and not proof.counts_nothing


def _why_undecided(proof: Proof) -> str:
    tally, target = proof.tally, proof.target
    if proof.counts_nothing:
        return f"the workload counts no {target.unit}. Give the rate in attempts"
    if proof.crowds:
        return "its failures crowd at the starts of attempts. Give the rate in resets or attempts"
    if proof.verdict is Verdict.REFUTED and not proof.decision.going_on:
        return "other devices of its board have refuted it"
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
        elif behind := tuple(each for each in line.behind if each not in basis.cordoned):
            text = f"{listing(behind)}: the newest {experiment.build_axis} has run too seldom there to clear it"
            hosts = tuple(dict.fromkeys(basis.host_of[each] for each in behind))
            yield Finding(Kind.UNDECIDED, text, hosts, behind, figures={"can_go_on": True})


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
