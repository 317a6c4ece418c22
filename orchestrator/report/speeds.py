"""The speeds in a run or a table, and their verdicts with a note on each check that could not be made."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from orchestrator.analysis.axes import records, with_axes
from orchestrator.analysis.baseline import baseline_values
from orchestrator.analysis.fade import TRACE_COLUMNS, with_fades
from orchestrator.analysis.numbers import Decimal
from orchestrator.analysis.outliers import floors_by_board, judge_speeds, with_whole_hosts
from orchestrator.analysis.sensors import with_sensors
from orchestrator.analysis.speeds import CORES_HELD, IDENTITY, POWER_LIMIT, device_speeds
from orchestrator.analysis.table import Table, read_table
from orchestrator.analysis.table_layout import Layout, without_unit
from orchestrator.model.columns import RUN_ID
from orchestrator.model.errors import InputError, suggest
from orchestrator.model.experiment import OutlierRules
from orchestrator.model.grid import Grid
from orchestrator.model.quantity import parse_quantity
from orchestrator.model.status import Status
from orchestrator.results.run import Run, open_run

_SOUNDS_LIKE_A_TIME = re.compile(
    r"latency|duration|elapsed|temperature|(^|[_ (])(time|[mun]s|secs?|seconds)($|[_ )])", re.I
)


@dataclass(frozen=True)
class Speeds:
    values: pd.DataFrame  # from `device_speeds`
    axes: list[str]
    notes: list[str] = field(default_factory=list)
    complete: bool = True


def peer_axes(run: Run) -> list[str]:
    """Firmware splits peers only where it is an axis: a GPU on an odd VBIOS must still be compared."""
    firmware = ["firmware"] if "firmware" in run.experiment.axes else []
    return [*firmware, "workload", "grid", *run.experiment.further_axes]


def as_measured(run: Run, frame: pd.DataFrame) -> pd.DataFrame:
    """Cells or metrics, with each axis as the device met it."""
    if "chip" in run.experiment.further_axes and "value" in frame:  # metrics lose a value such as "all"
        frame = frame.assign(chip=frame["cell_id"].map(run.cells.set_index("cell_id")["chip"]))
    if jobs := run.experiment.host_jobs:  # their peers are the hosts with as many devices
        of_host, sizes = frame["workload"].isin(jobs), run.found_devices["host"].value_counts()
        frame = frame.assign(device=frame["device"].mask(of_host, frame["host"]))
        if sizes.nunique() > 1:
            boards = frame["host"].map(sizes).astype(str) + " x " + frame["board"]
            frame = frame.assign(board=frame["board"].mask(of_host, boards))
    # With no grid given, a built-in workload takes all cores, and one board's cards may differ in those.
    devices = run.found_devices
    uneven = devices[devices.groupby("board")["max_grid"].transform("nunique") > 1]
    if "grid" in run.experiment.axes or uneven.empty:
        return frame
    built_in = frame["workload"].isin([w.name for w in run.experiment.workloads.values() if w.takes_grid])
    return frame.assign(grid=frame["device"].map(uneven.set_index("device")["max_grid"]).where(built_in))


def run_speeds(run: Run) -> Speeds:
    axes = peer_axes(run)
    declared = {
        name: {metric: str(rule.better) for metric, rule in workload.metrics.items()}
        for name, workload in run.experiment.workloads.items()
    }
    cells = as_measured(run, run.cells)
    values = device_speeds(as_measured(run, run.metrics), axes, cells, declared)
    return Speeds(_with_differences(values, _device_facts(run)), with_axes(cells, axes)[1])


def run_traces(run: Run) -> pd.DataFrame:
    """Those of the attempts that count, with their cells' own columns."""
    attempts, axes = with_axes(as_measured(run, run.attempts), peer_axes(run))
    counted = attempts[(attempts["status"] == Status.PASSED.value) & ~attempts["void"]]
    counted = counted if "short_try" in axes else counted[~counted["short_try"]]
    own = counted[["cell_id", "attempt", *IDENTITY, *axes]]
    # A trace's own columns get a prefix, since an axis may be called `late`.
    traces = run.traces.drop(columns=[RUN_ID, *["chip"] * ("chip" in axes)], errors="ignore")
    return own.merge(traces.rename(columns=TRACE_COLUMNS), on=["cell_id", "attempt"])


def _device_facts(run: Run) -> pd.DataFrame:
    facts = []
    for row in records(run.found_devices):
        limit = parse_quantity(json.loads(row["details"] or "{}").get("power_limit_w", ""))
        cores = row["max_grid"] and Grid.parse(row["max_grid"]).cores
        facts.append((row["host"], row["device"], row["board"], cores, limit and limit.value))
    columns = ["host", "device", "board", CORES_HELD, POWER_LIMIT]
    return pd.DataFrame(facts, columns=columns).astype({CORES_HELD: float, POWER_LIMIT: float})


def _with_differences(frame: pd.DataFrame, facts: pd.DataFrame) -> pd.DataFrame:
    """Adds each device's cores and power limit, where those differ within a board."""
    for name in facts.columns.intersection([CORES_HELD, POWER_LIMIT]):
        uneven = facts[facts.groupby("board", dropna=False)[name].transform("nunique") > 1]
        if len(uneven) and len(frame):
            known = uneven.drop_duplicates(["host", "device"])[["host", "device", name]]
            frame = frame.merge(known.astype(frame.dtypes[["host", "device"]].to_dict()), how="left")
    return frame


def table_speeds(table: Table) -> Speeds:
    facts = table.metrics.assign(**{name: None for name in ("host", "board") if name not in table.metrics})
    values = _with_differences(device_speeds(table.metrics, table.axes), facts)
    return Speeds(values, with_axes(table.metrics, table.axes)[1], table.notes, table.complete)


def with_lower(values: pd.DataFrame, lower: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
    """With `--lower` applied, and a note on each metric that may lack it."""
    metrics = list(values["metric"].unique())
    for metric in lower:
        spellings = (without_unit(metric).casefold(), metric.casefold())
        if not (chosen := [each for each in metrics if metric == "all" or each.casefold() in spellings]):
            raise InputError(f"--lower {metric}: no such metric. {suggest(metric, [*metrics, 'all'])}")
        values = values.assign(better=values["better"].mask(values["metric"].isin(chosen), "lower"))
    higher = filter(_SOUNDS_LIKE_A_TIME.search, values.loc[values["better"] == "higher", "metric"].unique())
    return values, [
        f"{each} is ranked as higher is better. If it is a time or the like, give --lower." for each in higher
    ]


def read_baseline(
    path: str, axes: tuple[str, ...] = (), decimal: Decimal | None = None, layout: Layout = Layout()
) -> Speeds:
    """A run's folder or a table. Raises InputError unless it holds a speed to compare with."""
    source = Path(path).expanduser()
    speeds = (
        run_speeds(open_run(source)) if source.is_dir() else table_speeds(read_table(source, axes, decimal, layout))
    )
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
    """A floor or baseline that applies to nothing would silently let every device pass."""
    if speeds.values.empty:
        return []
    metrics = list(speeds.values["metric"].unique())
    problems = [
        f"The floor on {metric!r} was not applied: no such speed was measured. {suggest(metric, metrics)}"
        for metric in rules.floor
        if metric.casefold() not in map(str.casefold, metrics)
    ]
    boards = {str(board).casefold() for board in speeds.values["board"].dropna().unique()}
    for pair in ((outer, inner) for outer, floors in rules.floor_by_board.items() for inner in floors):
        named = [name for name in pair if name.casefold() in map(str.casefold, metrics)]
        if not named and boards.intersection(map(str.casefold, pair)):
            problems.append(f"The floor on {' '.join(pair)} was not applied: no such speed was measured.")
    floored = floors_by_board(speeds.values, rules).notna() | speeds.values["metric"].isin(list(rules.floor))
    names = {name.casefold() for outer, floors in rules.floor_by_board.items() for name in (outer, *floors)}
    unfloored = speeds.values[~floored & speeds.values["metric"].str.casefold().isin(names)]
    for board, metric in unfloored[["board", "metric"]].drop_duplicates().itertuples(index=False):
        problems.append(f"No floor on {metric!r} was applied to {board}: `floor` names other boards alone.")
    if baseline and baseline_values(speeds.values, baseline.values).isna().all(axis=None):
        problems.append(
            "The baseline was not applied: it matches no measurement. It needs the same board, metric and "
            "axis values, and a column for each axis that takes several values."
        )
    return problems


def judge(speeds: Speeds, rules: OutlierRules, baseline: Speeds | None, run: Run | None = None) -> pd.DataFrame:
    outliers = judge_speeds(speeds.values, speeds.axes, rules, baseline.values if baseline else None)
    if run is None:
        return with_whole_hosts(outliers, speeds.axes)
    if run.traces["dropped"].any():
        traces = _with_differences(run_traces(run), _device_facts(run))
        turned = traces["metric"].map(dict(zip(outliers["metric"], outliers["better"], strict=True)))  # by --lower
        outliers = with_fades(outliers, traces[(turned != "lower") | (traces["better"] == "lower")], speeds.axes, rules)
    return with_sensors(
        with_whole_hosts(outliers, speeds.axes), as_measured(run, run.metrics), run.sensors[0], peer_axes(run)
    )
