"""The speeds in a run or a table, and their verdicts with a word on each check that could not be made."""

from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from orchestrator.analysis.axes import with_axes
from orchestrator.analysis.baseline import baseline_values
from orchestrator.analysis.numbers import Decimal
from orchestrator.analysis.outliers import judge_speeds
from orchestrator.analysis.sensors import with_sensors
from orchestrator.analysis.speeds import device_speeds
from orchestrator.analysis.table import Table, read_table
from orchestrator.model.errors import InputError, suggest
from orchestrator.model.experiment import OutlierRules
from orchestrator.results.run import Run, open_run


@dataclass(frozen=True)
class Speeds:
    values: pd.DataFrame  # from `device_speeds`
    axes: list[str]
    notes: list[str] = field(default_factory=list)


def peer_axes(run: Run) -> list[str]:
    """Firmware that is merely observed parts no peers: a GPU on an odd VBIOS is just the one to compare."""
    firmware = ["firmware"] if "firmware" in run.experiment.axes else []
    return [*firmware, "workload", "grid", *run.experiment.further_axes]


def as_measured(run: Run, frame: pd.DataFrame) -> pd.DataFrame:
    """Cells or metrics, with each axis as the device met it."""
    if "chip" in run.experiment.further_axes and "value" in frame:  # metrics lose a value such as "all"
        frame = frame.assign(chip=frame["cell_id"].map(run.cells.set_index("cell_id")["chip"]))
    # With no grid given, a built-in workload takes all cores, and one board's cards may differ in those.
    devices = run.devices
    uneven = devices[devices.groupby("board")["max_grid"].transform("nunique") > 1]
    if "grid" in run.experiment.axes or uneven.empty:
        return frame
    built_in = frame["workload"].isin([w.name for w in run.experiment.workloads.values() if w.builtin])
    return frame.assign(grid=frame["device"].map(uneven.set_index("device")["max_grid"]).where(built_in))


def run_speeds(run: Run) -> Speeds:
    axes = peer_axes(run)
    declared = {
        name: {metric: str(rule.better) for metric, rule in workload.metrics.items()}
        for name, workload in run.experiment.workloads.items()
    }
    cells = as_measured(run, run.cells)
    values = device_speeds(as_measured(run, run.metrics), axes, cells, declared)
    return Speeds(values, with_axes(cells, axes)[1])


def table_speeds(table: Table) -> Speeds:
    return Speeds(device_speeds(table.metrics, table.axes), with_axes(table.metrics, table.axes)[1], table.notes)


def read_baseline(path: str, axes: tuple[str, ...] = (), decimal: Decimal | None = None) -> Speeds:
    """A run's folder or a table. Raises InputError unless it holds a speed to compare with."""
    source = Path(path).expanduser()
    speeds = run_speeds(open_run(source)) if source.is_dir() else table_speeds(read_table(source, axes, decimal))
    if not (speeds.values["value"] > 0).any():
        raise InputError(f"{path} holds no speeds, so it cannot be a baseline. Give a run that measured some.")
    return speeds


def usable_baseline(speeds: Speeds, rules: OutlierRules) -> tuple[Speeds | None, list[str]]:
    """An experiment's baseline, and what keeps its limits from being applied. Neither may cost the report."""
    try:
        baseline = read_baseline(rules.baseline) if rules.baseline else None
    except InputError as error:
        return None, [f"The baseline was not applied: {error}", *unusable_limits(speeds, rules, None)]
    return baseline, unusable_limits(speeds, rules, baseline)


def unusable_limits(speeds: Speeds, rules: OutlierRules, baseline: Speeds | None) -> list[str]:
    """A floor or baseline that applies to nothing would let every device pass without a word."""
    if speeds.values.empty:
        return []
    metrics = list(speeds.values["metric"].unique())
    problems = [
        f"The floor on {metric!r} was not applied: no such speed was measured. {suggest(metric, metrics)}"
        for metric in rules.floor
        if metric.casefold() not in map(str.casefold, metrics)
    ]
    if baseline and baseline_values(speeds.values, baseline.values).isna().all(axis=None):
        problems.append(
            "The baseline was not applied: it matches no measurement. It needs the same board, metric and "
            "axis values, and a column for each axis that takes several values."
        )
    return problems


def judge(speeds: Speeds, rules: OutlierRules, baseline: Speeds | None, run: Run | None = None) -> pd.DataFrame:
    outliers = judge_speeds(speeds.values, speeds.axes, rules, baseline.values if baseline else None)
    if run is None:
        return outliers
    return with_sensors(outliers, as_measured(run, run.metrics), run.telemetry, peer_axes(run))
