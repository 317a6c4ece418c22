"""Devices that are slow or gave no speed, and limits that could not be applied."""

from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from orchestrator.analysis.axes import Row, records
from orchestrator.analysis.outliers import FLAGGED, Verdict, floors_by_board
from orchestrator.judge.basis import CLOSED, KNOWN, Basis, shared_fault
from orchestrator.judge.checks.full_load import is_loaded, slowdowns
from orchestrator.judge.speed_text import flagged_sentence, host_sentence, of_whole_hosts, slow_hosts, speed_share
from orchestrator.model.cell import member_with_chip
from orchestrator.model.finding import Finding, Kind
from orchestrator.model.status import FAILED_CELL
from orchestrator.model.words import point

KINDS = {Verdict.SLOW.value: Kind.SLOW, Verdict.SUSPECT.value: Kind.SUSPECT, Verdict.NO_DATA.value: Kind.NO_SPEED}


def ranks(basis: Basis) -> Iterator[Finding]:
    """Yield a finding for each speed that is slow, suspect or missing.

    A slow device is at fault, but the points at which it was measured are safe to run. So its finding names no cell.
    """
    outliers, of_hosts = basis.outliers, of_whole_hosts(basis.outliers)
    if not outliers["verdict"].isin(KINDS).any():
        return
    sags = pd.Series(False, index=outliers.index)
    if of_hosts.any() and basis.run.experiment.together_axis:
        sags = outliers["host"].isin([each.hosts[0] for each in slowdowns(basis)]) & is_loaded(outliers)
    for rows, is_the_hosts in ((outliers[~sags], False), (outliers[sags], True)) if of_hosts.any() else ():
        for verdict in FLAGGED:
            for found in slow_hosts(rows[rows["verdict"] == verdict]):
                text, figures = host_sentence(found, basis.axes), {"name": found["metric"], "whole_host": True}
                figures["speed_share"] = speed_share(found["worst"])
                devices = () if is_the_hosts else tuple(found["devices"])
                finding = Finding(KINDS[verdict], text, (found["host"],), devices, figures=figures)
                yield from shared_fault(finding, found["devices"] if verdict == Verdict.SLOW else ())
    for row in records(outliers[outliers["verdict"].isin(KINDS) & ~of_hosts]):
        finding = of_row(row, basis.axes)
        yield from _of_a_job(basis, row, finding) if basis.is_job(row) else [finding]


def unjudged(basis: Basis) -> Iterator[Finding]:
    """Yield a finding for each device none of whose speeds has anything to be compared with."""
    outliers = basis.outliers
    is_alone = outliers["verdict"] == Verdict.UNASSESSED.value
    if not is_alone.any():
        return
    alone = outliers[is_alone & ~outliers["device"].isin(outliers.loc[~is_alone, "device"].unique())]
    judged_hosts = set(outliers.loc[~is_alone, "host"])
    for row in records(alone.drop_duplicates("device")):
        # A host whose devices were judged one by one is not called unjudged for its job alone.
        is_job = basis.is_job(row)
        in_part = is_job and row["host"] in judged_hosts
        what = f"the speed of {row['workload']}" if in_part else "speed"
        text = f"{row['device']}: {what} was not judged: it has no peer, floor, baseline or rating to go by"
        where = basis.hosts_at_fault(row, ()), () if is_job else (row["device"],)
        yield Finding(Kind.SPEED_UNJUDGED, text, *where, figures={"in_part": in_part})


def of_row(row: Row, axes: list[str]) -> Finding:
    if row["verdict"] == Verdict.NO_DATA:
        text = f"it gave no {row['metric']} at {point(row, axes)}"
    else:
        text = f"{row['verdict']}: {flagged_sentence(row, axes)}"
    name = f"{row['metric']} {point(row, list(dict.fromkeys([*axes, 'chip'])))}"
    where = (row["host"],), (row["device"],)
    figures = {"name": name, "metric": row["metric"], "speed_share": speed_share(row)}
    return Finding(KINDS[row["verdict"]], f"{row['device']}: {text}", *where, figures=figures)


def _of_a_job(basis: Basis, row: Row, finding: Finding) -> Iterator[Finding]:
    """Yield the findings on a job's speed. The speed of one chip is put down to the member that has the chip."""
    cells = basis.cells[(basis.cells["host"] == row["host"]) & (basis.cells["workload"] == row["workload"])]
    cells = cells[cells["device"] == row["device"]]
    members = cells["members"].iloc[-1].split(",")
    chip = row["chip"] if isinstance(row["chip"], int) else -1
    member = member_with_chip([(each, basis.chips[each]) for each in members], chip)
    finding = replace(
        finding, devices=(member,) if member else (), hosts=basis.hosts_at_fault(row, [member] if member else [])
    )
    if finding.kind is Kind.NO_SPEED and not finding.hosts:
        finding = replace(finding, devices=tuple(members))
    at_its_point = tuple(
        each["cell_id"] for each in records(cells) if point(each, basis.axes) == point(row, basis.axes)
    )
    for each in shared_fault(finding, members if finding.kind is Kind.SLOW else ()):
        yield replace(each, cell_ids=at_its_point) if each.kind is Kind.SHARED_FAULT else each


def limits(basis: Basis) -> Iterator[Finding]:
    cells, outliers, rules = basis.cells, basis.outliers, basis.run.experiment.outliers
    for text, board in basis.unusable:
        devices = basis.run.found_devices
        own = devices[devices["board"].str.casefold() == board.casefold()] if board else devices
        own = own if len(own) else devices  # the board of a job
        yield Finding(Kind.LIMIT_UNCHECKED, text, tuple(own["host"].unique()), tuple(own["device"]))
    if not (rules.floor or rules.floor_by_board):
        return
    cells = cells[cells[CLOSED].isna() & cells[KNOWN].isna() & ~cells["status"].isin(FAILED_CELL)]
    given = outliers[["workload", "metric"]].drop_duplicates().astype({"workload": cells["workload"].dtype})
    owed = cells[["host", "device", "members", "board", "workload"]].drop_duplicates().merge(given)
    has_floor = owed["metric"].astype("string").str.casefold().isin(list(map(str.casefold, rules.floor)))
    measured = set(outliers[["device", "metric"]].itertuples(index=False))
    for row in records(owed[has_floor | floors_by_board(owed, rules).notna()]):
        if (row["device"], row["metric"]) not in measured:
            text = f"{row['device']}: it gave no {row['metric']} for its floor"
            yield Finding(Kind.NO_SPEED, text, (row["host"],), basis.members(row), figures={"name": row["metric"]})
