"""A host under the load of all its devices: what fails or slows only then, and where that load was never reached."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from orchestrator.analysis.axes import group_numbers, known_of, records
from orchestrator.model.experiment import TRUTH, Company, Experiment
from orchestrator.model.plural import count
from orchestrator.model.status import FAILED_CELL, NO_VERDICT, Status
from orchestrator.report.speeds import peer_axes
from orchestrator.report.words import listing, point
from orchestrator.results.run import Run


@dataclass(frozen=True)
class HostRemark:
    host: str
    text: str
    cell_ids: tuple[str, ...] = ()  # the failures that it explains


def is_loaded(frame: pd.DataFrame) -> "pd.Series[bool]":
    """Of a frame that has the axis."""
    return frame["together"].astype(str).str.casefold().map(TRUTH).astype(bool)


def runs_together(experiment: Experiment, cells: pd.DataFrame) -> "pd.Series[bool]":
    named = records(cells[["workload", *["together"] * experiment.together_axis]])
    return pd.Series([experiment.company(row) is Company.TOGETHER for row in named], cells.index, bool)


def full_load_findings(run: Run, outliers: pd.DataFrame, axes: list[str]) -> list[HostRemark]:
    return [*_failures(run), *_slowdowns(run, outliers, axes)] if run.experiment.together_axis else []


def _failures(run: Run) -> Iterator[HostRemark]:
    cells, axes = _of_devices(run, run.cells), [axis for axis in peer_axes(run) if axis != "together"]
    loaded, line = is_loaded(cells), group_numbers(cells, ["device", *axes])
    failed, passed = cells["status"].isin(FAILED_CELL), cells["status"] == Status.PASSED
    sound_alone = line.isin(line[passed & ~loaded]) & ~line.isin(line[failed & ~loaded])
    in_company = cells["host"].map(cells.groupby("host")["device"].nunique()) > 1
    for host, own in cells[loaded & failed & sound_alone & in_company & known_of(cells).isna()].groupby("host"):
        where = listing((point(row, axes) for row in records(own)), 3)
        text = f"Host {host!s} fails only under full load: {listing(own['device'], 4)} passed {where} alone"
        yield HostRemark(str(host), text, tuple(own["cell_id"]))


def _slowdowns(run: Run, outliers: pd.DataFrame, axes: list[str]) -> Iterator[HostRemark]:
    """Against what full load costs the other hosts. With none, against no loss, where devices share nothing."""
    axes = [axis for axis in axes if axis != "together"]
    speeds = outliers[outliers["value"] > 0]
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
                text += f" at {point(first, axes)}" + f", where other hosts' keep {usual:.0%}" * bool(len(others))
                yield HostRemark(str(host), text)


def partial_loads(run: Run) -> Iterator[HostRemark]:
    """A pass beside fewer devices than were meant to run says nothing of the full load."""
    experiment, cells, axes = run.experiment, run.cells, peer_axes(run)
    if "beside" in experiment.axes or not experiment.gathers:
        return
    cells = cells[runs_together(experiment, cells) & (cells["status"] != Status.UNSUPPORTED)]
    keys = ["host", "repeat", *(axis for axis in axes if axis != "grid" or "grid" in experiment.axes)]
    place = group_numbers(cells, keys)
    troubled = place.isin(place[cells["status"].isin(FAILED_CELL | NO_VERDICT)])  # which is said already
    meant = (cells.groupby(place)["device"].transform("size") - 1).mask(troubled, 0)
    passes = run.attempts[(run.attempts["status"] == Status.PASSED) & ~run.attempts["void"]]
    beside = cells["cell_id"].map(passes.groupby("cell_id")["beside"].max()).astype(float)
    for host, own in cells[(cells["status"] == Status.PASSED) & (beside < meant)].groupby("host"):
        text = (
            f"Host {host!s} was not under full load for {count(len(own), 'cell')} that passed, such as "
            f"{point(records(own)[0], axes)} on {own['device'].iloc[0]}. Rerun that host with `--status any`"
        )
        yield HostRemark(str(host), text)


def _of_devices(run: Run, frame: pd.DataFrame) -> pd.DataFrame:
    return frame[~frame["workload"].isin(run.experiment.host_jobs)]
