"""The part of a job that is to blame, and what that means for the findings that name the job as a whole."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from orchestrator.judge.basis import Basis
from orchestrator.judge.blame import Blamed, Inquiry
from orchestrator.model.finding import Finding, Kind
from orchestrator.model.plural import count
from orchestrator.model.words import listing, point


def culprits(basis: Basis) -> Iterator[Finding]:
    for inquiry in basis.inquiries:
        question = inquiry.question
        where = point(question.point, list(question.point))
        for each in inquiry.culprits:
            faults = [one.fault for one in question.tries if one.fault and one.cell_id in each.cell_ids]
            sureness = min(each.confidence or 0, 0.999)  # so that rounding never shows 100%
            grounds = "as was seen at the time" if each in inquiry.witnessed else f"at {sureness:.1%} confidence"
            figures = {"culprit": each, "subject": subject(each, question.among)}
            text = f"{figures['subject']} at fault in {where}, {grounds}: "
            text += f"it explains {count(len(faults), 'job')} that ended as {listing(faults, joint='or')}"
            yield Finding(Kind.CULPRIT, text, each.hosts, each.devices, each.cell_ids, each.known, figures)
        if basis.run.experiment.isolate:
            yield from _what_is_left(inquiry, where)


def subject(culprit: Blamed, among: str) -> str:
    names = listing(culprit.members, 8)
    if among == "pieces":
        return f"{names}, in {culprit.devices[0]}, is"
    words = {"host": f"Host {names} is", "link": f"The link between {names} is", "set": f"{names} together are"}
    return words.get(culprit.kind, f"{names} on {culprit.hosts[0]} is")


def _what_is_left(inquiry: Inquiry, where: str) -> Iterator[Finding]:
    question, conclusion = inquiry.question, inquiry.conclusion
    blamed = {member for each in inquiry.culprits for member in each.members}
    left = [member for member in question.devices if member not in conclusion.cleared and member not in blamed]
    if question.tries and left and (question.among != "pieces" or not blamed):
        why = conclusion.doubt or "it has not finished"
        text = f"Isolation of {where} neither blames nor clears {listing(left)}: {why[0].lower()}{why[1:].rstrip('.')}"
        hosts, devices = question.hosts_of(left), question.devices_of(left)
        can_go_on = bool(conclusion.next_round or question.owed)
        yield Finding(Kind.NOT_ISOLATED, text, hosts, devices, figures={"can_go_on": can_go_on})
    explained = inquiry.explained_cells | {*question.cell_ids}
    if wrong := [one for one in question.tries if one.fault == "mismatch" and one.cell_id not in explained]:
        members = list(dict.fromkeys(member for one in wrong for member in one.members if member in question.devices))
        text = f"A trial of {where} gave wrong output, which no culprit explains, on {listing(members)}"
        hosts, devices = question.hosts_of(members), question.devices_of(members)
        cell_ids = tuple(one.cell_id for one in wrong)
        yield Finding(Kind.NOT_ISOLATED, text, hosts, devices, cell_ids, figures={"can_go_on": False})


def reassigned(basis: Basis, findings: Iterable[Finding]) -> Iterator[Finding]:
    """Yield the findings, with a job's failure moved to its culprit, so that the cleared members can pass."""
    of_cell = {cell_id: inquiry for inquiry in basis.inquiries for cell_id in inquiry.question.cell_ids}
    for finding in findings:
        inquiry = of_cell.get(finding.cell_ids[0]) if finding.cell_ids else None
        if not inquiry or finding.known or finding.kind not in (Kind.FAILED_CELL, Kind.SHARED_FAULT):
            yield finding
        elif finding.kind is Kind.FAILED_CELL:
            yield _of_a_failed_cell(basis, inquiry, finding)
        elif left := _not_cleared(basis, inquiry, finding):
            yield replace(finding, devices=left)


def _of_a_failed_cell(basis: Basis, inquiry: Inquiry, finding: Finding) -> Finding:
    (cell_id,) = finding.cell_ids
    if found := [each for each in inquiry.culprits if cell_id in each.cell_ids]:
        hosts = tuple(dict.fromkeys(host for each in found for host in each.hosts))
        devices = tuple(dict.fromkeys(device for each in found for device in each.devices))
        known = found[0].known if all(each.known for each in found) else None
        return replace(finding, hosts=hosts, devices=devices, known=known)
    if (
        inquiry.question.among == "neighbours"
        and inquiry.culprits
        and inquiry.cleared_devices.issuperset(finding.devices)
    ):
        return replace(finding, devices=())  # it went down with the culprit, which is on its host
    if (
        basis.run.experiment.isolate
        and cell_id in inquiry.failed_by_chance
        and inquiry.question.among in ("hosts", "devices")
    ):
        text = f"{finding.text.rstrip('.')}. That was chance: its members passed the trials that followed"
        return Finding(Kind.BY_CHANCE, text, cell_ids=finding.cell_ids)
    return finding


def _not_cleared(basis: Basis, inquiry: Inquiry, finding: Finding) -> tuple[str, ...]:
    """Return the finding's devices that are not cleared. None is cleared until something else explains the failure."""
    by_chance = inquiry.failed_by_chance if basis.run.experiment.isolate else ()
    if not any(cell_id in inquiry.explained_cells or cell_id in by_chance for cell_id in finding.cell_ids):
        return finding.devices
    known = (member for each in inquiry.culprits if each.known for member in each.members)
    free = inquiry.cleared_devices.union(inquiry.question.devices_of(known))
    return tuple(each for each in finding.devices if each not in free)
