"""A host under the load of all its devices: what fails or slows only then, and where that load was never reached."""

from collections.abc import Iterator

import pandas as pd

from orchestrator.analysis.axes import group_numbers, records
from orchestrator.judge.basis import CLOSED, KNOWN, Basis, shared_fault
from orchestrator.judge.speeds import peer_axes
from orchestrator.model.experiment import TRUTH, Company, Experiment
from orchestrator.model.finding import Finding, Kind
from orchestrator.model.plural import count
from orchestrator.model.status import FAILED_CELL, Status
from orchestrator.model.words import listing, point
from orchestrator.results.run import Run


def is_loaded(frame: pd.DataFrame) -> "pd.Series[bool]":
    """Return True for the rows in which the axis `together` is on."""
    return frame["together"].astype(str).str.casefold().map(TRUTH).astype(bool)


def loads_several(experiment: Experiment, cells: pd.DataFrame) -> "pd.Series[bool]":
    named = records(cells[["workload", "together"] if experiment.together_axis else ["workload"]])
    return pd.Series([experiment.company(row) in (Company.TOGETHER, Company.HOST) for row in named], cells.index, bool)


def under_full_load(basis: Basis) -> Iterator[Finding]:
    if not basis.run.experiment.together_axis:
        return
    axes = [axis for axis in peer_axes(basis.run) if axis != "together"]
    found = []
    for host, own in failed_only_under_load(basis).groupby("host"):
        where = listing((point(row, axes) for row in records(own)), 3)
        text = f"Host {host!s} fails only under full load: {listing(own['device'], 4)} passed {where} alone"
        found.append(Finding(Kind.FULL_LOAD, text, (str(host),), (), tuple(own["cell_id"])))
    for finding in (*found, *slowdowns(basis)):
        yield from shared_fault(finding, basis.devices_of[finding.hosts[0]])


def failed_only_under_load(basis: Basis) -> pd.DataFrame:
    if not basis.run.experiment.together_axis:
        return basis.cells[:0]
    cells, axes = _of_devices(basis.run, basis.cells), [axis for axis in peer_axes(basis.run) if axis != "together"]
    loaded, line = is_loaded(cells), group_numbers(cells, ["device", *axes])
    failed, passed = cells["status"].isin(FAILED_CELL), cells["status"] == Status.PASSED
    sound_alone = line.isin(line[passed & ~loaded]) & ~line.isin(line[failed & ~loaded])
    in_company = cells["host"].map(cells.groupby("host")["device"].nunique()) > 1
    return cells[loaded & failed & sound_alone & in_company & cells[KNOWN].isna()]


def slowdowns(basis: Basis) -> Iterator[Finding]:
    """Yield a finding for each host whose devices lose more speed under full load than those of other hosts.

    With no other host to compare with, no loss is expected, unless the devices share a CPU or a link.
    """
    run, axes = basis.run, [axis for axis in basis.axes if axis != "together"]
    speeds = basis.outliers[basis.outliers["value"] > 0]
    speeds = _of_devices(run, speeds if "chip" in axes else speeds[speeds["chip"].isna()])
    if speeds.empty:
        return
    loaded, line = is_loaded(speeds), group_numbers(speeds, ["device", "metric", *axes])
    alone = speeds["value"].where(~loaded).groupby(line).transform("median")
    kept = (speeds["value"] / alone) ** speeds["better"].map({"higher": 1, "lower": -1}).astype(float)
    rows = speeds.assign(**{"load.kept": kept})[loaded & kept.notna()]
    for _, peers in rows.groupby(group_numbers(rows, ["board", "metric", *axes])):
        first, hosts = records(peers)[0], peers.groupby("host")
        shares = hosts["load.kept"].median()[hosts["device"].nunique() > 1]
        shared = first["board"] == "cpu" or run.experiment.workloads[first["workload"]].builtin == "link"
        for host, share in shares.items():
            others = shares[shares.index != host]
            usual = min(1.0, float(others.median())) if len(others) else 0.0 if shared else 1.0
            if share < usual * (1 - run.experiment.outliers.slow):
                text = f"Host {host!s} slows under full load: its devices keep {share:.0%} of their {first['metric']}"
                peers_keep = f", where other hosts' keep {usual:.0%}" if len(others) else ""
                text += f" at {point(first, axes)}{peers_keep}"
                yield Finding(Kind.FULL_LOAD, text, (str(host),), figures={"speed_share": share})


def partial_loads(basis: Basis) -> Iterator[Finding]:
    """Yield a finding for each host whose cells passed beside too few neighbours to say anything of the full load."""
    if not basis.run.short_of_load:
        return
    cells = basis.cells
    short = cells[cells["cell_id"].isin(basis.run.short_of_load) & cells[KNOWN].isna() & cells[CLOSED].isna()]
    for host, own in short.groupby("host"):
        (first,) = basis.rows(own.index[:1])
        text = (
            f"Host {host!s} was not under full load for {count(len(own), 'cell')} that passed, such as "
            f"{basis.point(first)} on {first['device']}"
        )
        yield Finding(Kind.PARTIAL_LOAD, text, (str(host),), (), tuple(own["cell_id"]))


def _of_devices(run: Run, frame: pd.DataFrame) -> pd.DataFrame:
    return frame[~frame["workload"].isin(run.experiment.jobs)]
