"""An attempt that several guards run, one part each, and how their outcomes add up to its own."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from orchestrator.model.cell import Cell, Measurement, Outcome, Trace
from orchestrator.model.device import Device
from orchestrator.model.orders import JOB_IS_OVER, LINGERED
from orchestrator.model.status import FAILURES, Status

OfAChip = TypeVar("OfAChip", Measurement, Trace)


class Part(NamedTuple):
    outcome: Outcome
    provisional: bool


def members_of_part(cell: Cell, leads: Sequence[str], lead: str) -> tuple[Device, ...]:
    """Return the members of one part: those from its lead up to the next lead."""
    ids = [device.id for device in cell.members]
    later = leads[leads.index(lead) + 1 :]
    return cell.members[ids.index(lead) : ids.index(later[0]) if later else None]


def deciding_lead(outcomes: Mapping[str, Outcome]) -> str:
    """Return the lead of the part whose outcome decides that of the whole attempt.

    `outcomes` are in the order in which they came. That matters, since one part's trouble soon brings the others down.
    """
    troubled = {
        lead: each for lead, each in outcomes.items() if each.status is not Status.PASSED and each.reason != JOB_IS_OVER
    }
    if not troubled:
        return next((lead for lead, each in outcomes.items() if each.status is not Status.PASSED), next(iter(outcomes)))
    first = next(iter(troubled.values()))

    def precedence(lead: str) -> int:
        each = troubled[lead]
        if each.status is Status.MISMATCH:
            return 0
        # A host that is lost, or a program that is missing there, may be heard of after its peers have crashed.
        if each.status is Status.ERROR and (each is first or not each.began):
            return 1
        if each.status is Status.INTERRUPTED and each.reason != LINGERED and first.status is not Status.HUNG:
            return 2
        return 3 + (not each.faulty_chips) if each.status in FAILURES or each.reason == LINGERED else 5

    return min(troubled, key=precedence)


def merged(cell: Cell, leads: Sequence[str], outcomes: Mapping[str, Outcome]) -> Outcome:
    """Return the outcome of the whole attempt from those of its parts. Chips are numbered across all the members."""
    lead, first_chip, chips = deciding_lead(outcomes), {}, 0
    for device in cell.members:
        first_chip[device.id], chips = chips, chips + device.chips
    deciding, in_order = outcomes[lead], [outcomes[each] for each in leads]
    status, reason = Status.HUNG if deciding.reason == LINGERED else deciding.status, deciding.reason
    if status is Status.PASSED:
        deciding = in_order[0]
    else:
        host = next(device.host for device in cell.members if device.id == lead)
        reason = f"on {host if len(cell.hosts) > 1 else lead}: {reason}"

    def renumbered(found: Sequence[OfAChip], lead: str) -> list[OfAChip]:
        return [each if each.chip is None else replace(each, chip=each.chip + first_chip[lead]) for each in found]

    faulty = {chip + first_chip[each] for each in leads for chip in outcomes[each].faulty_chips}
    return replace(
        deciding,
        status=status,
        reason=reason,
        started_at=min(filter(None, (each.started_at for each in in_order)), default=None),
        ended_at=max(filter(None, (each.ended_at for each in in_order)), default=None),
        iterations_done=min((n for each in in_order if (n := each.iterations_done) is not None), default=None),
        measurements=tuple(m for each in leads for m in renumbered(outcomes[each].measurements, each)),
        traces=tuple(trace for each in leads for trace in renumbered(outcomes[each].traces, each)),
        faulty_chips=tuple(sorted(faulty)) if status in FAILURES else (),
        needs_reset=any(each.needs_reset for each in in_order),
        host_lost=any(each.host_lost for each in in_order),
        # If a part hung, the parts that it kept from beginning do not show a fault of the set-up.
        began=any(each.began for each in in_order) or (None if faulty else deciding.began),
        links=(),
        program=in_order[0].program,
    )
