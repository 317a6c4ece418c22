"""What is wrong with each machine, in the few words that a headline has room for."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from orchestrator.analysis.axes import Row, group_numbers, records
from orchestrator.judge.findings import Findings
from orchestrator.judge.speeds import peer_axes
from orchestrator.model.finding import Finding, Kind
from orchestrator.model.plural import count
from orchestrator.model.status import FAILED_CELL, Status
from orchestrator.model.suite import TEST
from orchestrator.model.words import fitting, listing, natural, one_line, point

MAX_COMMON_FAILURES = 3
MAX_NAME_CHARS = 100
# A machine with several faults is described by the first of them here: the gravest, or the cause of the others.
_FAULTS = {
    Kind.CULPRIT: "makes jobs fail",
    Kind.FULL_LOAD: "fails under full load",
    Kind.KILLED_HOST: "keeps going down under load",
    Kind.REFUTED: "fails too often",
    Kind.FAILED_CELL: "failed",
    Kind.ODD_OUTPUT: "computes other results than its peers",
    Kind.NARROW_LINK: "has a narrow PCIe link",
    Kind.FELL_SICK: "fell sick",
    Kind.UNHEALTHY: "is in quarantine",
    Kind.SLOW: "is slow",
    Kind.SUSPECT: "may be slow",
}
_VERBS: dict[str, str] = {Status.MISMATCH: "gave wrong output", Status.FLAKY: "failed now and then"}
_ONE_BIT = re.compile(r": bit (\d+)$")  # as the built-in `memory` ends its reason


@dataclass(frozen=True)
class Fault:
    host: str | None  # None for a job across hosts
    device: str | None  # None for a host as a whole
    text: str  # what follows its name, as in "is 10% slow"

    @property
    def sentence(self) -> str:
        return f"{self.device or (f'Host {self.host}' if self.host else 'A job across hosts')} {self.text}."

    @property
    def label(self) -> str:
        """Return the fault as it stands in the brackets after its host's name."""
        text = self.text.removeprefix("is ")
        return f"{self.device}: {text}" if self.device else text


def worst_faults(findings: Findings, found: Sequence[Finding]) -> list[Fault]:
    """Return the worst fault of each machine that these findings name."""
    kinds = list(_FAULTS)
    worst: dict[tuple[str | None, str | None], Finding] = {}
    for each in sorted(found, key=lambda each: (kinds.index(each.kind), each.figures.get("speed_share") or 0)):
        is_of_one = len(each.devices) == 1 and not each.figures.get("whole_host")
        for host in each.hosts or [None]:
            worst.setdefault((host, each.devices[0] if is_of_one else None), each)
    cell_ids = [each.cell_ids[0] for each in worst.values() if each.kind is Kind.FAILED_CELL]
    rows = {row["cell_id"]: row for row in records(findings.cells[findings.cells["cell_id"].isin(cell_ids)])}
    axes = _telling_axes(findings) if rows else []
    return [
        Fault(
            host,
            device,
            _failure(findings, rows[each.cell_ids[0]], axes) if each.kind is Kind.FAILED_CELL else _text(each),
        )
        for (host, device), each in sorted(worst.items(), key=lambda item: tuple(map(natural, item[0])))
    ]


def _text(finding: Finding) -> str:
    figures = finding.figures
    if "subject" in figures and len(finding.devices) != 1:
        what = "at fault" if finding.kind is Kind.CULPRIT else "slow"
        return f"has {listing(finding.devices) or 'a part'} {what} in jobs"
    if finding.kind is Kind.NARROW_LINK:
        return f"has a PCIe link of only x{figures['width']:g}"
    if (share := figures.get("speed_share")) is None or share > 0.995:  # one that fades may be fast on average
        return _FAULTS[finding.kind]
    slow = f"{1 - share:.0%} slow"
    return {Kind.FULL_LOAD: f"is {slow} under full load", Kind.SUSPECT: f"may be {slow}"}.get(
        finding.kind, f"is {slow}"
    )


def _failure(findings: Findings, row: Row, axes: Sequence[str]) -> str:
    is_memory = findings.run.experiment.workloads[row["workload"]].builtin == "memory"
    if is_memory and (bit := _ONE_BIT.search(row["reason"] or "")):
        return f"reads memory bit {bit[1]} wrong"
    return f"{_verb(row)} on {_name(row, axes)}"


def _verb(row: Row) -> str:
    """Return the verb for a failed cell. A test just "failed", since any failed assertion has the status `mismatch`."""
    status: str = row["status"]
    return "failed" if status == Status.MISMATCH and row.get(TEST) else _VERBS.get(status, status)


def _telling_axes(findings: Findings) -> list[str]:
    """Return the axes that name a cell: the workload, the test, and those that the experiment varies."""
    cells, experiment = findings.cells, findings.run.experiment
    return [
        a
        for a in peer_axes(findings.run)
        if a in ("workload", TEST) or (a in experiment.axes and cells[a].nunique() > 1)
    ]


def _name(row: Row, axes: Sequence[str]) -> str:
    """Return a cell's short name. A test goes by its own name, and not by its suite's."""
    test = row[TEST] if TEST in axes else None
    name = point(row, [axis for axis in axes if not test or axis not in ("workload", TEST)])
    return one_line(f"{test or ''} {name}", MAX_NAME_CHARS)


def common_failures(findings: Findings, cell_ids: Collection[str]) -> pd.DataFrame:
    """Return those of these failed cells that no peer has passed. They say more about the test than about a machine."""
    cells = findings.cells
    if not cell_ids:
        return cells[:0]
    points = group_numbers(cells, ["board", *peer_axes(findings.run)])
    failing = cells["device"].where(cells["status"].isin(FAILED_CELL)).groupby(points).transform("nunique")
    passing = cells["device"].where(cells["status"] == Status.PASSED).groupby(points).transform("nunique")
    # A built-in test is known to pass on sound cards, so in an acceptance one card that fails it is at fault.
    is_common = (passing == 0) & (failing > 1 if findings.run.experiment.is_acceptance else True)
    return cells[is_common & cells["cell_id"].isin(cell_ids)]


def common_sentences(findings: Findings, failed: pd.DataFrame) -> Iterator[str]:
    """Yield sentences such as "test_a and test_b hung on all 3 devices"."""
    if failed.empty:
        return
    axes, devices = _telling_axes(findings), defaultdict(list)
    for row in records(failed[list(dict.fromkeys([*axes, "status", "device"]))]):
        devices[_name(row, axes), _verb(row)].append(row["device"])
    alike = defaultdict(list)
    for (name, verb), own in devices.items():
        alike[verb, tuple(sorted(set(own), key=natural))].append(name)
    groups, everyone = list(alike.items()), len(findings.run.found_devices)
    for (verb, where), names in groups[:MAX_COMMON_FAILURES]:
        several = f"{'all ' if len(where) == everyone else ''}{len(where):,} devices"
        what = f"{verb} on {listing(where) if len(where) < 3 else several}."
        yield fitting(f"{listing(names, 3)} {what}", f"{names[0]} and {len(names) - 1:,} more {what}")
    if more := sum(len(names) for _, names in groups[MAX_COMMON_FAILURES:]):
        yield f"{count(more, 'more test' if findings.run.experiment.suites else 'more point')} failed."
