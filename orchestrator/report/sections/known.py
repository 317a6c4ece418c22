"""What became of the cells that `known` names."""

from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.analysis.axes import with_members
from orchestrator.judge.basis import KNOWN
from orchestrator.judge.findings import Findings
from orchestrator.model.plural import count
from orchestrator.model.status import FAILED_CELL, NO_VERDICT, Status
from orchestrator.model.words import listing, one_line
from orchestrator.report.sections.section import Section

MAX_REASON_CHARS = 120


@dataclass(frozen=True)
class KnownCells:
    reason: str
    failed: list[str]  # cell ids
    passed: list[str]
    devices_failed: list[str]
    devices_passed: list[str]


def by_reason(findings: Findings) -> list[KnownCells]:
    cells, found = findings.cells[findings.cells[KNOWN].notna()], []
    cells = cells[~with_members(cells, findings.basis.replaced)]  # "Out of service" has those
    for reason, own in cells.groupby(KNOWN, sort=False):
        sides = (
            own[own["status"].isin([*FAILED_CELL, *NO_VERDICT, Status.UNSUPPORTED])],
            own[own["status"] == Status.PASSED],
        )
        ids_and_devices = (list(side[name].unique()) for name in ("cell_id", "device") for side in sides)
        found.append(KnownCells(str(reason), *ids_and_devices))
    return [each for each in found if each.failed or each.passed]


def passing_sentence(passing: Sequence[KnownCells]) -> str:
    amount = sum(len(each.passed) for each in passing)
    reasons = listing(one_line(each.reason, MAX_REASON_CHARS) for each in passing)
    return (
        f"{count(amount, 'cell')} known to fail now {'passes' if amount == 1 else 'pass'} ({reasons}). "
        "A cell is not called safe while `known` names it."
    )


def known_section(findings: Findings) -> Section:
    points = []
    for each in by_reason(findings):
        parts = (
            [f"{count(len(each.failed), 'cell')} did not pass, on {listing(each.devices_failed)}"]
            if each.failed
            else []
        )
        parts += [f"{count(len(each.passed), 'cell')} passed, on {listing(each.devices_passed)}"] if each.passed else []
        points.append(f"{one_line(each.reason, MAX_REASON_CHARS)}: {'; '.join(parts)}.")
    return Section("Known failures", points)
