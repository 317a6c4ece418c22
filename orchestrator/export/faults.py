"""Finds the cells that show each fault. A finding on speed names none, so those are found from its figures."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import pandas as pd

from orchestrator.analysis.axes import Row, by_member, group_numbers, records
from orchestrator.analysis.outliers import peer_keys
from orchestrator.judge.checks.speeds import KINDS, of_row
from orchestrator.judge.excerpt import Choice, Excerpt
from orchestrator.judge.findings import Findings
from orchestrator.model.finding import OF_FAILED_CELLS, Finding, Kind, Severity
from orchestrator.model.status import Status
from orchestrator.model.words import point

_OF_SPEED = (Kind.SLOW, Kind.SUSPECT)
_REMARKS = (Kind.SUSPECT, Kind.SLOW_LINK, Kind.POWER_LIMIT, Kind.SENSOR_ALARM, Kind.BY_CHANCE)


@dataclass(frozen=True)
class Speed:
    """One figure of a chosen device, beside those of its peers."""

    device: str
    where: str
    metric: str
    value: float | None
    reference: float | None
    reference_kind: str | None
    ratio: float | None
    verdict: str
    peers: list[float]  # sorted, so that the order does not reveal whose each is


@dataclass(frozen=True)
class Fault:
    finding: Finding
    speeds: list[Speed]
    cell_ids: list[str]


def speeds(whole: Findings, part: Excerpt) -> dict[int, Speed]:
    """Return each speed of the chosen devices with its peers' speeds, keyed by its row in `outliers`."""
    if part.outliers.empty:
        return {}
    keyed, keys = peer_keys(whole.outliers, whole.axes)
    groups, values = group_numbers(keyed, [*keys, "chip"]), whole.outliers["value"].dropna()
    of_group = dict(iter(values.groupby(groups)))
    found = {}
    for index, row in zip(part.outliers.index, records(part.outliers), strict=True):
        peers = of_group.get(groups[index], values[:0]).drop(index, errors="ignore")
        where = point(row, list(dict.fromkeys([*whole.axes, "chip"])))
        figures = (row[name] for name in ("metric", "value", "reference", "reference_kind", "ratio", "verdict"))
        found[index] = Speed(row["device"], where, *figures, sorted(peers))  # type: ignore[call-arg]
    return found


def faults(whole: Findings, part: Excerpt, choice: Choice, measured: dict[int, Speed]) -> list[Fault]:
    found = []
    flagged = part.outliers[part.outliers["verdict"].isin(KINDS)]
    rows = dict(zip(flagged.index, records(flagged), strict=True))
    for each in (each for each in part if _is_a_fault(each, part)):
        index = [at for at, row in rows.items() if each.kind in _OF_SPEED and _led_to(row, each, whole.axes)]
        if "matrix" in each.figures:
            cell_ids = [i for pair in each.figures["pairs"] for i in each.figures["matrix"].cell_ids[frozenset(pair)]]
        elif index:
            cell_ids = list(whole.basis.cells_measured(flagged.loc[index])["cell_id"])
        else:
            cell_ids = list(each.cell_ids) or _passed_cells(part.run.cells, each)
        found.append(Fault(each, [measured[at] for at in index], [i for i in cell_ids if i in choice.cell_ids]))
    return found


def _is_a_fault(finding: Finding, part: Excerpt) -> bool:
    """Return whether the finding is a fault of the exported machines. One blamed on another machine is not."""
    if finding.hosts and all(each.host not in finding.hosts for each in part.hosts):
        return False
    was_replaced_for_it = finding.kind is Kind.REPLACED and finding.unexcused
    return (
        bool(was_replaced_for_it) or finding.severity is Severity.FAIL or finding.kind in (*_REMARKS, *OF_FAILED_CELLS)
    )


def _led_to(row: Row, finding: Finding, axes: list[str]) -> bool:
    if finding.figures.get("whole_host"):
        return (row["host"], row["metric"], KINDS[row["verdict"]]) == (
            finding.hosts[0],
            finding.figures["name"],
            finding.kind,
        )
    return of_row(row, axes).text == finding.text


def _passed_cells(cells: pd.DataFrame, finding: Finding) -> list[str]:
    """Return the passed cells of the finding's machines, for a fault that any load may show, like a narrow link."""
    rows = by_member(cells[cells["status"] == Status.PASSED.value])
    own = rows["device"].isin(finding.devices) if finding.devices else rows["host"].isin(finding.hosts)
    return list(rows.loc[own, "cell_id"].unique())


def with_measured_cells(part: Excerpt, found: list[Fault]) -> Excerpt:
    """Return the excerpt with each finding on speed naming its cells, so that the page has a drawer for each."""
    cell_ids = {each.finding.text: tuple(each.cell_ids) for each in found if each.finding.kind in _OF_SPEED}

    def named(findings: Iterable[Finding]) -> list[Finding]:
        return [replace(each, cell_ids=cell_ids.get(each.text, each.cell_ids)) for each in findings]

    hosts, devices = ([replace(each, findings=named(each.findings)) for each in own] for own in part.verdicts)
    return replace(part, all=named(part), verdicts=(hosts, devices))
