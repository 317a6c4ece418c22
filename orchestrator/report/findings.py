"""All that a run shows, worked out once for every format."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from orchestrator import analysis
from orchestrator.analysis.axes import with_axes
from orchestrator.analysis.cost import Cost
from orchestrator.analysis.frontier import Frontier, frontier_table
from orchestrator.analysis.outliers import Verdict
from orchestrator.model.errors import ExitCode
from orchestrator.model.status import Status
from orchestrator.report.speeds import as_measured, judge, peer_axes, run_speeds, usable_baseline
from orchestrator.results.run import Run


def speed_exit_code(outliers: pd.DataFrame, fail_on_suspect: bool) -> ExitCode:
    verdicts = set(outliers["verdict"].unique())
    if Verdict.SLOW in verdicts or (fail_on_suspect and Verdict.SUSPECT in verdicts):
        return ExitCode.FINDING
    return ExitCode.INCOMPLETE if Verdict.NO_DATA in verdicts else ExitCode.CLEAN


@dataclass(frozen=True, eq=False, repr=False)
class Findings:
    """What the exit code needs is here at once. The rest is worked out when it is first asked for."""

    run: Run
    rates: analysis.Rates
    outliers: pd.DataFrame
    axes: list[str]  # the columns of `outliers` that peers share, beside board and metric
    unchecked: tuple[str, ...]  # limits that the experiment asks for, and that could not be applied

    def exit_code(self, fail_on_suspect: bool = False) -> ExitCode:
        speed = speed_exit_code(self.outliers, fail_on_suspect)
        if self.rates.failed or speed is ExitCode.FINDING:
            return ExitCode.FINDING
        if self.rates.without_verdict or self.run.gaps or self.unchecked or not self.rates.total:
            return ExitCode.INCOMPLETE
        return speed

    def flagged_cells(self, verdict: str) -> set[str]:
        """The ids of the cells whose measurements led to this verdict."""
        keys = ["device", *self.axes]
        flagged = self.outliers.loc[self.outliers["verdict"] == verdict, keys].astype("string")
        cells, _ = with_axes(as_measured(self.run, self.run.cells), peer_axes(self.run))
        measured = cells.loc[cells["status"].isin([Status.PASSED, Status.FLAKY]), ["cell_id", *keys]]
        return set(measured.astype("string").merge(flagged.drop_duplicates(), on=keys)["cell_id"])

    @cached_property
    def safe_grids(self) -> pd.DataFrame:
        return frontier_table(self.grid_frontiers)

    @cached_property
    def grid_frontiers(self) -> list[Frontier]:
        return analysis.find_frontiers(self.run.cells)

    @cached_property
    def axis_frontiers(self) -> list[Frontier]:
        """Along the experiment's `frontier` axis."""
        axis = self.run.experiment.frontier
        return analysis.find_frontiers(self.run.cells, axis) if f"{axis}_num" in self.run.cells and axis else []

    @cached_property
    def grid_costs(self) -> list[list[Cost]]:
        return analysis.throughput_costs(self.grid_frontiers, as_measured(self.run, self.run.metrics))

    @cached_property
    def axis_costs(self) -> list[list[Cost]]:
        return analysis.throughput_costs(self.axis_frontiers, as_measured(self.run, self.run.metrics))

    @cached_property
    def hang_rates(self) -> pd.DataFrame:
        by = ["firmware", "board", *self.run.experiment.further_axes, "grid"]
        return analysis.hang_rates(self.run.attempts, by)

    @cached_property
    def lone_failures(self) -> pd.DataFrame:
        return analysis.lone_failures(self.run.cells, peer_axes(self.run))

    @cached_property
    def faulty_chips(self) -> pd.DataFrame:
        return analysis.faulty_chips(self.run.attempts)

    @cached_property
    def sensor_alarms(self) -> pd.DataFrame:
        return analysis.sensor_alarms(self.run.telemetry, self.run.attempts)

    def __repr__(self) -> str:
        verdicts = self.outliers["verdict"].value_counts().to_dict()
        return f"<Findings: cells {self.rates.counts}, speeds {verdicts}>"


def assess(run: Run) -> Findings:
    rules = run.experiment.outliers
    speeds = run_speeds(run)
    baseline, unchecked = usable_baseline(speeds, rules)
    outliers = judge(speeds, rules, baseline, run)
    return Findings(run, analysis.pass_rates(run.cells), outliers, speeds.axes, tuple(unchecked))
