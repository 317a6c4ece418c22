"""A run's findings, and all that is derived from them, worked out once for every format."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd
import pyarrow as pa

from orchestrator.analysis.axes import by_member, is_in, known_of, with_axes, with_families, with_owner
from orchestrator.analysis.axis_rates import RateDifference, rate_differences
from orchestrator.analysis.culprits import faulty_chips, lone_failures
from orchestrator.analysis.firmware_speeds import SpeedDifference, speed_differences
from orchestrator.analysis.first_bad import FirstBadBuild, earliest
from orchestrator.analysis.rates import Rates, hang_rates, pass_rates
from orchestrator.judge.basis import CLOSED, KNOWN, Basis
from orchestrator.judge.blame import Blamed
from orchestrator.judge.marks import Marks
from orchestrator.judge.proofs import Proof
from orchestrator.judge.safe.cost import Cost, throughput_costs
from orchestrator.judge.safe.frontier import CORES, Frontier, find_frontiers, frontier_table
from orchestrator.judge.safe.harder import beyond_a_failure
from orchestrator.judge.safe.untested import Untested, left_out_blocks, matrix_keys
from orchestrator.judge.speeds import as_measured, peer_axes, speed_axes
from orchestrator.judge.verdicts import Machine, exit_code, machines
from orchestrator.model import columns
from orchestrator.model.errors import ExitCode
from orchestrator.model.finding import OF_FAILED_CELLS, Finding, Kind, Severity
from orchestrator.model.order import easiest_first, in_order
from orchestrator.model.status import FAILED_CELL, NO_VERDICT, Status
from orchestrator.model.suite import TEST
from orchestrator.results.cells import Closed
from orchestrator.results.run import Run
from orchestrator.results.tables import to_table, with_run_id


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    basis: Basis
    all: list[Finding]  # the worst first

    def __iter__(self) -> Iterator[Finding]:
        return iter(self.all)

    def of(self, *kinds: Kind) -> list[Finding]:
        return [each for each in self.all if each.kind in kinds]

    @property
    def run(self) -> Run:
        return self.basis.run

    @property
    def outliers(self) -> pd.DataFrame:
        return self.basis.outliers

    @property
    def axes(self) -> list[str]:
        return self.basis.axes

    @property
    def cells(self) -> pd.DataFrame:
        return self.basis.cells

    @cached_property
    def rates(self) -> Rates:
        """Return the pass rates.

        A cell without a verdict is not counted if it is replaced, cordoned or run elsewhere.
        """
        is_moot = self.cells[CLOSED].isin([Closed.REPLACED, Closed.ELSEWHERE, Closed.CORDONED]) & self.cells[
            "status"
        ].isin(NO_VERDICT)
        return pass_rates(self.cells[~is_moot] if is_moot.any() else self.run.cells)

    @cached_property
    def exit_code(self) -> ExitCode:
        return exit_code(self.all)

    def table(self) -> pa.Table:
        return with_run_id(
            to_table(columns.FINDINGS, [tuple(each.as_row().values()) for each in self]), self.run.run_id
        )

    @cached_property
    def _machines(self) -> tuple[list[Machine], list[Machine]]:
        run, cells = self.run, self.cells
        ran = cells["status"].isin([Status.PASSED, *FAILED_CELL]) & (cells[CLOSED] != Closed.REPLACED)
        tested = set(by_member(run.cells.loc[ran, ["device", "members"]].drop_duplicates())["device"])
        devices = zip(run.devices["host"], run.devices["device"], strict=True)
        return machines(run.experiment.lab.hosts, devices, tested, self.all, self.basis.replaced)

    @property
    def hosts(self) -> list[Machine]:
        return self._machines[0]

    @property
    def devices(self) -> list[Machine]:
        return self._machines[1]

    def cells_named(self, *kinds: Kind, severity: Severity | None = None) -> pd.DataFrame:
        found = (each for each in (self.of(*kinds) if kinds else self) if severity in (None, each.severity))
        cell_ids = {cell_id for each in found for cell_id in each.cell_ids}
        return self.cells[is_in(self.cells["cell_id"], cell_ids)] if cell_ids else self.cells[:0]

    def flagged_cells(self, verdict: str) -> set[str]:
        """Return the ids of the cells whose measurements led to this verdict on speed."""
        flagged = self.outliers[self.outliers["verdict"] == verdict]
        return set(self.basis.cells_measured(flagged)["cell_id"]) if len(flagged) else set()

    @cached_property
    def failed_cells(self) -> pd.DataFrame:
        """Return the failed cells: new failures first, then by the smallest grid, where a failure surprises most."""
        failed = self.cells_named(*OF_FAILED_CELLS).sort_values("cores", kind="stable")
        return failed.loc[failed[KNOWN].notna().sort_values(kind="stable").index]

    @cached_property
    def culprits(self) -> list[Blamed]:
        return [each.figures["culprit"] for each in self if "culprit" in each.figures]

    @cached_property
    def second_tries(self) -> dict[str, str]:
        """Return, by the id of a spread workload's failed cell, whether that follows the test or device, in words."""
        return {each.cell_ids[0]: each.figures["why"] for each in self.of(Kind.FAILED_CELL) if "why" in each.figures}

    @property
    def new_failures(self) -> pd.DataFrame:
        return self.failed_cells[self.failed_cells[KNOWN].isna()]

    @cached_property
    def marks(self) -> Marks:
        named = self.cells_named(severity=Severity.FAIL)
        jobs = set(self.run.cells.loc[self.run.cells["device"].isna(), "cell_id"])
        failures = (each for each in self.of(Kind.FAILED_CELL) if each.cell_ids[0] in jobs)
        at_fault = {each.cell_ids[0]: each.devices or self._of_blamed_hosts(each) for each in failures}
        return Marks(
            named.loc[~named["status"].isin(FAILED_CELL), "cell_id"].tolist(),
            {cell_id: devices for cell_id, devices in at_fault.items() if devices},
        )

    def _of_blamed_hosts(self, finding: Finding) -> tuple[str, ...]:
        """Return the devices of the hosts that were shown to be at fault in a failed job."""
        hosts = (host for each in self.culprits if finding.cell_ids[0] in each.cell_ids for host in each.hosts)
        return tuple(device for host in hosts for device in self.basis.devices_of.get(host, ()))

    @cached_property
    def matrix(self) -> pd.DataFrame:
        return self.marks.applied_to(self.basis.planned)

    @cached_property
    def mapped(self) -> pd.DataFrame:
        """Return the rows that the maps draw. An axis value that no cell has is left out, since it is said in words."""
        matrix, cells = self.matrix, self.run.cells
        for axis in matrix_keys(self.run.experiment)[1:] if matrix["cell_id"].hasnans else ():
            matrix = matrix[matrix[axis].isin(cells[axis].unique())]
        return matrix

    @cached_property
    def untested(self) -> tuple[Untested, ...]:
        return left_out_blocks(self.matrix, matrix_keys(self.run.experiment))

    @cached_property
    def safe_grids(self) -> pd.DataFrame:
        return frontier_table(self.grid_frontiers)

    @cached_property
    def grid_frontiers(self) -> list[Frontier]:
        return self._frontiers_along("grid")

    @cached_property
    def frontiers(self) -> list[list[Frontier]]:
        """Return the frontiers of the grid, then those along the `frontier` axis, or else each axis of `fails_when`."""
        experiment = self.run.experiment
        axes = [experiment.frontier] if experiment.frontier else list(experiment.fails_when)
        return list(filter(None, [self.grid_frontiers, *(self._frontiers_along(a) for a in axes if a != "grid")]))

    def _frontiers_along(self, axis: str) -> list[Frontier]:
        if axis == "grid" and not self.run.cells["grid"].count():
            return []
        experiment, matrix = self.run.experiment, self.matrix
        order = () if axis == "grid" or f"{axis}_num" in matrix else in_order(axis, experiment.axes[axis])
        beyond = beyond_a_failure(matrix, experiment, axis)
        level = CORES if axis == "grid" else axis
        found = find_frontiers(matrix, level, experiment.fails_when.get(axis), order, beyond)
        return [replace(each, counts_starts=True) for each in found] if self.basis.crowding else found

    @property
    def told(self) -> slice:
        """Return the slice of `frontiers` and `costs` that reports show: the limits that the experiment asks for."""
        experiment = self.run.experiment
        has_levels = "grid" in experiment.axes or experiment.fails_when or experiment.frontier
        if experiment.only_bisects or experiment.prove or experiment.is_acceptance or not has_levels:
            return slice(len(self.frontiers), None)
        return slice(bool(experiment.search and self.grid_frontiers and "grid" not in experiment.searched_axes), None)

    @property
    def axis_frontiers(self) -> list[Frontier]:
        return [each for found in self.frontiers for each in found if each.axis != CORES]

    @cached_property
    def costs(self) -> list[list[list[Cost]]]:
        """Return the throughput costs of each frontier, nested and ordered as `frontiers` is."""
        return [throughput_costs(found, as_measured(self.run, self.run.metrics)) for found in self.frontiers]

    @property
    def grid_costs(self) -> list[list[Cost]]:
        return self.costs[0] if self.grid_frontiers else []

    @property
    def axis_costs(self) -> list[list[Cost]]:
        return [each for found in self.costs[bool(self.grid_frontiers) :] for each in found]

    @cached_property
    def first_bad_builds(self) -> list[FirstBadBuild]:
        experiment = self.run.experiment
        if not (axis := experiment.build_axis):
            return []
        apart = [name for name in experiment.axes if name not in experiment.searched_axes]
        subjects = experiment.commits
        return [
            replace(each, subject=subjects.get(each.first_bad), last_good_subject=subjects.get(each.last_good))
            for each in earliest(self.basis.bisected, easiest_first(experiment, axis), apart)
        ]

    @property
    def proofs(self) -> list[Proof]:
        return [each for each in self.basis.proofs if not each.is_withdrawn]

    @cached_property
    def hang_rates(self) -> pd.DataFrame:
        keys = ["firmware", "board", *self.run.experiment.further_axes, "workload", "grid"]
        return hang_rates(self.run.attempts, keys, self.basis.crowding)

    @cached_property
    def rate_differences(self) -> list[RateDifference]:
        experiment = self.run.experiment
        # One test is not compared with another.
        axes = experiment.axes | ({TEST: ()} if TEST in experiment.open_axes else {})
        return rate_differences(with_families(with_owner(self.run.cells)), axes)

    @cached_property
    def speed_differences(self) -> list[SpeedDifference] | None:
        """Return the differences in speed between firmware labels, or None if there was nothing to compare."""
        run, labels = self.run, self.run.experiment.axes.get("firmware", ())
        if len(labels) < 2 or self.outliers.empty:
            return None
        metrics, axes = with_axes(as_measured(run, run.metrics), speed_axes(run))
        return speed_differences(metrics, labels, axes, run.experiment.outliers)

    @cached_property
    def lone_failures(self) -> pd.DataFrame:
        cells = self.run.cells
        lone = lone_failures(cells[cells["job_name"].isna()], peer_axes(self.run))
        return lone[known_of(self.run.cells)[lone.index].isna()]

    @cached_property
    def faulty_chips(self) -> pd.DataFrame:
        return faulty_chips(self.run.attempts)

    @property
    def chips_at_fault(self) -> pd.DataFrame:
        """Return the rows of `faulty_chips` that are worth naming. The only chip of a device is not."""
        devices, chips = self.run.found_devices, self.faulty_chips
        of_several = chips["device"].isin(devices.loc[devices["chips"] > 1, "device"])
        of_jobs = self.run.attempts.loc[self.run.attempts["device"].isna(), "faulty_members"].dropna()
        in_a_job = chips["device"].isin({member for names in of_jobs for member in names.split(",")})
        return chips[of_several | ((chips["chip"] > 0) & ~in_a_job)].astype({"named": int})

    def __repr__(self) -> str:
        return f"<Findings: {len(self.all)}, exit code {int(self.exit_code)}, cells {self.rates.counts}>"
