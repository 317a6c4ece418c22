"""Whether a failure of a spread workload follows its test or its device, by the try on a second device."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from orchestrator.analysis.axes import Row, group_numbers
from orchestrator.judge.basis import KNOWN, Basis
from orchestrator.judge.speeds import peer_axes
from orchestrator.model.cell import IN_RUN
from orchestrator.model.finding import Finding, Kind
from orchestrator.model.status import FAILED_CELL, Status
from orchestrator.model.words import listing

_RUN = "cell.run"  # the column of run ids, for when several runs are judged as one. No axis has a dot in its name
_NOT_CLEARED = "it failed a test that failed on another device too, so it is neither blamed nor shown to be sound"


class SecondTries:
    def __init__(self, basis: Basis) -> None:
        self._basis, cells = basis, basis.cells
        names = [name for name, workload in basis.run.experiment.workloads.items() if workload.spread]
        own = cells[cells["workload"].isin(names) & cells["status"].isin([Status.PASSED, *FAILED_CELL])]
        own = own.assign(**{_RUN: [cell_id.partition(IN_RUN)[2] for cell_id in own["cell_id"]]})
        points = group_numbers(own, list(dict.fromkeys([_RUN, "board", "firmware", "repeat", *peer_axes(basis.run)])))
        points = points[points.isin(points[own["status"].isin(FAILED_CELL)])]
        at_point: dict[int, list[Row]] = defaultdict(list)
        self.at_point_of: dict[str, list[Row]] = {}  # by a cell's id
        for number, row in zip(points, basis.rows(points.index), strict=True):
            self.at_point_of[row["cell_id"]] = at_point[number]
            at_point[number].append(row)

    def is_expected(self, row: Row) -> bool:
        """Return whether the failure was known beforehand. That of a card which has since been replaced was not."""
        return bool(row[KNOWN]) and self._basis.replaced.keys().isdisjoint(self._basis.members(row))

    def findings(self, finding: Finding, row: Row) -> Iterator[Finding]:
        """Yield the findings that replace a failed cell's own, now that its second try is taken into account."""
        others = [each for each in self.at_point_of[row["cell_id"]] if each["device"] != row["device"]]
        others = [each for each in others if each["status"] == Status.PASSED or not self.is_expected(each)]
        if passed := [each["device"] for each in others if each["status"] == Status.PASSED]:
            follows, why = "device", f"It follows the device: {listing(passed)} passed"
        elif others:
            follows, why = "test", f"It follows the test: {listing(each['device'] for each in others)} failed too"
        else:
            follows, why = None, "No second device has tried it"
        finding = replace(finding, text=f"{finding.text.rstrip('.')}. {why}", figures={"follows": follows, "why": why})
        if follows != "test":
            yield finding
            return
        yield replace(finding, hosts=(), devices=())
        yield Finding(Kind.SHARED_FAULT, _NOT_CLEARED, finding.hosts, self._basis.members(row), finding.cell_ids)
