"""A run with the statistics that several checks need, each worked out once."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd

from orchestrator.analysis.axes import (
    Row,
    by_member,
    known_of,
    records,
    values_of,
    with_axes,
    with_members,
    with_owner,
    without_trials,
)
from orchestrator.analysis.crowding import crowding_workloads
from orchestrator.analysis.first_bad import Line, lines_along
from orchestrator.judge.blame import Inquiry
from orchestrator.judge.matrices import Matrix, matrices, without_pairs
from orchestrator.judge.proofs import Proof
from orchestrator.judge.safe.untested import Why, is_among, with_left_out
from orchestrator.judge.speeds import (
    Unusable,
    as_measured,
    no_speeds,
    peer_axes,
    rank,
    run_speeds,
    speed_axes,
    usable_baseline,
    without_replaced,
)
from orchestrator.model.finding import Finding, Kind
from orchestrator.model.order import easiest_first
from orchestrator.model.status import NO_VERDICT, Status
from orchestrator.model.words import point
from orchestrator.results.cells import HELD_BACK, Closed
from orchestrator.results.run import Run

# Column names that can't clash with an axis, since no axis has a dot in its name.
KNOWN, CLOSED = "cell.known", "cell.closed"
_SHARES = "its host failed with it among the devices at work, so it is not shown to be sound"


@dataclass(frozen=True, eq=False)
class Basis:
    run: Run
    outliers: pd.DataFrame
    axes: list[str]  # the columns of `outliers` that peers share, beside board and metric
    unusable: list[Unusable]

    @classmethod
    def of(cls, run: Run) -> "Basis":
        """Return the basis of a run. Its trials are left out, since they bear only on its questions of blame."""
        if run.cells["trial_round"].count():
            cells, attempts, metrics = map(without_trials, (run.cells, run.attempts, run.metrics))
            run = replace(run, cells=cells, attempts=attempts, metrics=metrics)
        if run.replaced:
            run = replace(run, metrics=without_replaced(run, jobs_only=True).metrics)
        rules, workloads = run.experiment.outliers, run.experiment.workloads.values()
        if run.metrics.empty and not (rules.baseline or len(run.traces) or any(each.metrics for each in workloads)):
            return cls(run, *no_speeds(run), [])
        speeds = run_speeds(run)
        baseline, unusable = usable_baseline(speeds, rules)
        return cls(run, without_pairs(rank(speeds, rules, baseline, run), run), speeds.axes, unusable)

    @cached_property
    def inquiries(self) -> list[Inquiry]:
        return list(map(Inquiry.into, self.run.questions))

    @cached_property
    def crowding(self) -> set[str]:
        """Return the workloads whose failures crowd at the starts of attempts."""
        return crowding_workloads(self.run.attempts)

    @cached_property
    def proofs(self) -> list[Proof]:
        return [Proof.of(each, self.crowding) for each in self.run.samples]

    @cached_property
    def bisected(self) -> list[Line]:
        run, experiment = self.run, self.run.experiment
        if not (axis := experiment.build_axis):
            return []
        closed = self.cells[CLOSED]
        cells = run.cells[closed.isna() | (closed.isin(HELD_BACK) & (run.cells["attempts"] > 0))]
        builds = easiest_first(experiment, axis)
        pairs = [name for name, workload in experiment.workloads.items() if workload.is_of_pairs]
        return list(
            lines_along(cells, run.attempts, builds, axis, only_failing=not experiment.only_bisects, pairs=pairs)
        )

    @cached_property
    def matrices(self) -> list[Matrix]:
        return list(matrices(self.run))

    @cached_property
    def host_of(self) -> dict[str, str]:
        found = self.run.found_devices
        return dict(zip(values_of(found["device"]), values_of(found["host"]), strict=True))

    @cached_property
    def cells(self) -> pd.DataFrame:
        """Return the cells with the columns KNOWN and CLOSED added.

        A job has its own name or its host's as `device`.
        """
        cells = self.run.cells
        closed = cells["cell_id"].map(self.run.closed) if self.run.closed else None
        return with_owner(cells).assign(**{KNOWN: known_of(cells), CLOSED: closed})

    @cached_property
    def planned(self) -> pd.DataFrame:
        """Return a row for each device and cell, and one for each point that `exclude` or `-k` left out on a device."""
        run, cells = self.run, self.run.cells
        if run.closed:
            is_open, closed = cells["status"].isin(NO_VERDICT), self.cells[CLOSED]
            for cause, why in ((Closed.EXCLUDED, Why.EXCLUDED), (Closed.CORDONED, Why.CORDONED)):
                cells = cells.assign(status=cells["status"].mask(is_open & closed.isin([cause]), why.value))
            is_gone = closed.isin([Closed.REPLACED])
            if is_gone.any():  # on firmware that has been replaced, an open cell is still a gap in what was shown
                has_heir = is_among(cells, cells[closed.isna()], ["firmware", "host", "workload"])
                is_gone &= (is_open & has_heir) | with_members(cells, self.replaced)
            cells = cells[~(closed.isin([Closed.ELSEWHERE]) | is_gone)]
        present = run.found_devices[~run.found_devices["device"].isin(self.replaced)]
        return with_left_out(by_member(cells, run.found_devices), present, run.experiment, run.selection is not None)

    @property
    def replaced(self) -> dict[str, str]:
        return self.run.replaced

    @cached_property
    def devices_of(self) -> dict[str, tuple[str, ...]]:
        """Return the devices that were found on each host, without those that have been replaced."""
        found, by_host = self.run.found_devices, defaultdict[str, tuple[str, ...]](tuple)
        for host, device in zip(values_of(found["host"]), values_of(found["device"]), strict=True):
            by_host[host] += () if device in self.replaced else (device,)
        return dict(by_host)

    @cached_property
    def chips(self) -> dict[str, int]:
        found = self.run.found_devices
        return dict(zip(values_of(found["device"]), values_of(found["chips"]), strict=True))

    def rows(self, chosen: "pd.Series[bool] | pd.Index[int]") -> list[Row]:
        """Return the chosen rows of `cells`, with the columns that a finding needs."""
        index = chosen if isinstance(chosen, pd.Index) else chosen.index[chosen]
        names = ["cell_id", "host", "device", "members", "board", "status", "reason", "host_losses", KNOWN, CLOSED]
        return records(self.cells.loc[index, list(dict.fromkeys([*names, *peer_axes(self.run)]))]) if len(index) else []

    def is_job(self, row: Row) -> bool:
        return bool(self.run.experiment.workloads[row["workload"]].is_job)

    def members(self, row: Row) -> tuple[str, ...]:
        return tuple(row["members"].split(",")) if self.is_job(row) else (row["device"],)

    def hosts_at_fault(self, row: Row, devices: Iterable[str]) -> tuple[str, ...]:
        """Return the hosts that a cell's failure stands against.

        A job across hosts that names no device blames none.
        """
        if not self.run.experiment.workloads[row["workload"]].spans_hosts:
            return (row["host"],)
        return tuple(dict.fromkeys(self.host_of[device] for device in devices))

    def point(self, row: Row) -> str:
        return point(row, peer_axes(self.run))

    def cells_measured(self, outliers: pd.DataFrame) -> pd.DataFrame:
        """Return the cells whose measurements led to these rows of `outliers`."""
        keys = ["device", *self.axes]
        cells, _ = with_axes(as_measured(self.run, self.run.cells), speed_axes(self.run))
        measured = cells.loc[cells["status"].isin([Status.PASSED, Status.FLAKY]), ["cell_id", "members", *keys]]
        return measured.astype("string").merge(outliers[keys].astype("string").drop_duplicates(), on=keys)


def shared_fault(finding: Finding, devices: Iterable[str]) -> Iterator[Finding]:
    """Yield the failure of a load on several devices, and a finding that those it does not blame are not cleared."""
    yield finding
    if not finding.known and (others := tuple(each for each in devices if each not in finding.devices)):
        yield Finding(Kind.SHARED_FAULT, _SHARES, finding.hosts, others, finding.cell_ids)
