"""The speeds in a run or a table, and their verdicts with a note on each check that could not be made."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple
from weakref import WeakKeyDictionary

import pandas as pd

from orchestrator.analysis.axes import column_of, records, standing, with_axes, with_members, with_owner, without_trials
from orchestrator.analysis.baseline import baseline_values
from orchestrator.analysis.fade import TRACE_COLUMNS, with_fades
from orchestrator.analysis.outliers import (
    floors_by_board,
    judge_speeds,
    with_slowdowns,
    with_whole_hosts,
    with_worst_of_both,
)
from orchestrator.analysis.pace import slow_paces
from orchestrator.analysis.sensors import OBSERVED, with_sensors
from orchestrator.analysis.speeds import CONDITIONS, CORES_HELD, IDENTITY, POWER_LIMIT, device_speeds
from orchestrator.importers.numbers import Decimal
from orchestrator.importers.table import Table, read_table
from orchestrator.importers.table_layout import Layout, without_unit
from orchestrator.model.better import inferred_better, is_time
from orchestrator.model.cell import PACE
from orchestrator.model.columns import RUN_ID
from orchestrator.model.errors import InputError, suggest
from orchestrator.model.experiment import OutlierRules
from orchestrator.model.grid import Grid
from orchestrator.model.quantity import parse_quantity
from orchestrator.model.status import Status
from orchestrator.results.run import Run
from orchestrator.results.stored import read_run

_CONDITIONS_OF: "WeakKeyDictionary[Run, pd.Series[str] | None]" = WeakKeyDictionary()
_CONDITION_WORDS = {
    "iterations_asked": "{:.0f} iterations",
    "definition_hash": "definition {:.6}",
    "program_sha256": "program {:.6}",
}


@dataclass(frozen=True)
class Speeds:
    values: pd.DataFrame  # from `device_speeds`
    axes: list[str]
    notes: list[str] = field(default_factory=list)
    complete: bool = True


class Unusable(NamedTuple):
    """A floor or baseline that could not be applied."""

    text: str
    board: str | None = None  # set if the problem concerns only this board


def peer_axes(run: Run) -> list[str]:
    """Return the axes that tell one of a device's cells from another."""
    firmware = ["firmware"] if "firmware" in run.experiment.axes or run.reflashed else []
    return [*firmware, "workload", "grid", *run.experiment.further_axes]


def speed_axes(run: Run) -> list[str]:
    """Return the axes in which devices must agree for their speeds to be compared.

    Firmware splits peers only if it is an axis or has changed, since a GPU on an odd VBIOS must still be compared.
    """
    axes = [axis for axis in peer_axes(run) if axis != "firmware" or axis in run.experiment.axes]
    return axes if _conditions(run) is None else [*axes, CONDITIONS]


def _conditions(run: Run) -> "pd.Series[str] | None":
    """Return, by cell and attempt, words for what sets a pass apart from others of its workload.

    The result is None if nothing does.
    """
    if run not in _CONDITIONS_OF:
        _CONDITIONS_OF[run] = _find_conditions(run)
    return _CONDITIONS_OF[run]


def share_conditions(whole: Run, part: Run) -> None:
    """Give a part of a run the same axes of speed as the whole, though its own passes may all be alike."""
    _CONDITIONS_OF[part] = _conditions(whole)


def _find_conditions(run: Run) -> "pd.Series[str] | None":
    passes = standing(
        run.attempts[
            ["cell_id", "attempt", "host", "workload", "status", "void", "other_conditions", *_CONDITION_WORDS]
        ]
    )
    passes = passes[passes["status"] == Status.PASSED.value]
    parts = ["firmware " + passes["cell_id"].map(run.reflashed).astype("string")] if run.reflashed else []
    if passes["program_sha256"].nunique() > 1:
        passes = passes.assign(program_sha256=_edited_files(passes, run.outdated_programs))
    for column, words in _CONDITION_WORDS.items():
        if passes[column].nunique() > 1:
            varies = passes.groupby("workload")[column].transform("nunique") > 1
            named = passes[column].where(varies & (passes[column] != ""))
            if varies.any():
                parts.append(named.map(words.format, na_action="ignore").astype("string"))
    if not parts:
        return None
    joined = parts[0]
    if len(parts) > 1:
        joined = joined.str.cat(pd.concat(parts[1:], axis=1), sep=" ", na_rep="").str.strip()
    return joined.mask(joined == "").set_axis(pd.MultiIndex.from_frame(passes[["cell_id", "attempt"]]))


def _edited_files(passes: pd.DataFrame, outdated: Sequence[str]) -> "pd.Series[str]":
    """Return, for each pass, the hashes of those of its files that are known to have had another version.

    Other files may differ too: hosts may each have a build of their own of one tool, and must still be compared.
    """
    programs, edited = passes["program_sha256"].fillna(""), set(outdated)
    for _, on_host in programs.groupby([passes["workload"], passes["host"]]):
        versions = [set(text.split(",")) for text in on_host.unique() if text]
        edited |= {sha256 for files in versions for sha256 in files - versions[0] | versions[0] - files}
    return programs.map({text: ",".join(filter(edited.__contains__, text.split(","))) for text in programs.unique()})


def as_measured(run: Run, frame: pd.DataFrame) -> pd.DataFrame:
    """Return cells, attempts or metrics with each axis set to the value that the device really ran under."""
    if "chip" in run.experiment.further_axes and "value" in frame:  # the metrics table can't hold a chip such as "all"
        frame = frame.assign(chip=frame["cell_id"].map(run.cells.set_index("cell_id")["chip"]))
    if (conditions := _conditions(run)) is not None:
        keys = pd.MultiIndex.from_frame(frame[["cell_id", "attempt"]]) if "attempt" in frame else frame["cell_id"]
        found = conditions if "attempt" in frame else conditions.groupby(level=0).last()
        frame = frame.assign(**{CONDITIONS: found.reindex(keys).set_axis(frame.index)})
    if frame["device"].hasnans:  # a job's peers are the hosts that gave it as many devices
        sizes = run.cells.loc[run.cells["device"].isna(), "members"].str.count(",")
        if sizes.nunique() > 1:
            boards = (frame["members"].str.count(",") + 1).astype(str) + " x " + frame["board"]
            frame = frame.assign(board=frame["board"].mask(frame["device"].isna(), boards))
        frame = with_owner(frame)
    # With no grid given, a built-in workload takes all cores, and one board's cards may differ in those.
    devices = run.found_devices
    uneven = devices[devices.groupby("board")["max_grid"].transform("nunique") > 1]
    if "grid" in run.experiment.axes or uneven.empty:
        return frame
    built_in = frame["workload"].isin([w.name for w in run.experiment.workloads.values() if w.takes_grid])
    return frame.assign(grid=frame["device"].map(uneven.set_index("device")["max_grid"]).where(built_in))


def without_replaced(run: Run, *, jobs_only: bool = False) -> Run:
    """Return the run without the rows of its replaced cards, or only without those of their jobs.

    A job is ranked under its host's name, which now has other cards.
    """
    if not run.replaced:
        return run
    cells, attempts, metrics = (
        frame[~(with_members(frame, run.replaced) & (frame["device"].isna() | (not jobs_only)))]
        for frame in (run.cells, run.attempts, run.metrics)
    )
    part = replace(run, cells=cells, attempts=attempts, metrics=metrics)
    share_conditions(run, part)
    return part


def run_speeds(run: Run) -> Speeds:
    run = without_replaced(run, jobs_only=True)
    axes = speed_axes(run)
    declared: dict[str, dict[str, str]] = {
        name: {metric: inferred_better(metric) if r.is_inferred else r.better for metric, r in workload.metrics.items()}
        for name, workload in run.experiment.workloads.items()
    }
    # Not every test gives every metric, so a metric is missing only if no test gives it.
    for name in run.experiment.suites:
        given = set(run.metrics.loc[run.metrics["workload"] == name, "metric"])
        declared[name] = {metric: better for metric, better in declared[name].items() if metric not in given}
    cells = as_measured(run, without_trials(run.cells))
    values = device_speeds(as_measured(run, without_trials(run.metrics)), axes, cells, declared)
    return Speeds(_with_differences(values, _device_facts(run)), with_axes(cells, axes)[1])


def no_speeds(run: Run) -> tuple[pd.DataFrame, list[str]]:
    """Return an empty table like that of `rank`, and its axes. `rank` itself is slow even on empty frames."""
    axes = list(map(column_of, speed_axes(run)))
    names = dict.fromkeys([*IDENTITY, *axes, "metric", "better", "chip", "reference_kind", "verdict"], "str")
    figures = dict.fromkeys(["value", "samples", "reference", "ratio", "peers", *OBSERVED], "float")
    return pd.DataFrame({name: pd.Series(dtype=kind) for name, kind in (names | figures).items()}), axes


def _passes(run: Run) -> tuple[pd.DataFrame, list[str]]:
    attempts, axes = with_axes(as_measured(run, standing(without_trials(run.attempts))), speed_axes(run))
    return attempts[(attempts["status"] == Status.PASSED.value) & ~attempts["short_try"]], axes


def run_traces(run: Run) -> pd.DataFrame:
    """Return the traces of the full passes that count, with their cells' own columns."""
    counted, axes = _passes(run)
    own = counted[["cell_id", "attempt", *IDENTITY, *axes]]
    # A trace's own columns get a prefix, since an axis may be called `late`.
    traces = run.traces.drop(columns=[RUN_ID, *(["chip"] if "chip" in axes else [])], errors="ignore")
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
    """Add each device's cores and power limit to the frame, where those differ within a board."""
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
    """Return the values with `--lower` applied, and a note on each further metric that may need it."""
    metrics = list(values["metric"].unique())
    for metric in lower:
        spellings = (without_unit(metric).casefold(), metric.casefold())
        if not (chosen := [each for each in metrics if metric == "all" or each.casefold() in spellings]):
            raise InputError(f"--lower {metric}: no such metric. {suggest(metric, [*metrics, 'all'])}")
        values = values.assign(better=values["better"].mask(values["metric"].isin(chosen), "lower"))
    higher = values.loc[values["better"] == "higher", "metric"].unique()
    doubted = (each for each in higher if is_time(each) or "temperature" in each.casefold())
    return values, [
        f"{each} is ranked as higher is better. If it is a time or the like, give --lower." for each in doubted
    ]


def read_baseline(
    path: str, axes: tuple[str, ...] = (), decimal: Decimal | None = None, layout: Layout = Layout()
) -> Speeds:
    """Read the speeds of a run's folder or a table. Raise InputError if it holds no speed to compare with."""
    source = Path(path).expanduser()
    if source.is_dir():
        speeds = run_speeds(without_replaced(read_run(source)))
    else:
        speeds = table_speeds(read_table(source, axes, decimal, layout))
    if not (speeds.values["value"] > 0).any():
        raise InputError(f"{path} holds no speeds, so it cannot be a baseline. Give a run that measured some.")
    return speeds


def usable_baseline(speeds: Speeds, rules: OutlierRules) -> tuple[Speeds | None, list[Unusable]]:
    """Return an experiment's baseline, and the limits that can't be applied.

    A bad baseline must not stop the report.
    """
    try:
        baseline = read_baseline(rules.baseline) if rules.baseline else None
    except InputError as error:
        return None, [Unusable(f"The baseline was not applied: {error}"), *unusable_limits(speeds, rules, None)]
    return baseline, unusable_limits(speeds, rules, baseline)


def unusable_limits(speeds: Speeds, rules: OutlierRules, baseline: Speeds | None) -> list[Unusable]:
    """Return the floors and baselines that apply to nothing, since those would silently let every device pass."""
    if speeds.values.empty:
        return []
    metrics = list(speeds.values["metric"].unique())
    problems = [
        Unusable(f"The floor on {metric!r} was not applied: no such speed was measured. {suggest(metric, metrics)}")
        for metric in rules.floor
        if metric.casefold() not in map(str.casefold, metrics)
    ]
    boards = {str(board).casefold() for board in speeds.values["board"].dropna().unique()}
    for pair in ((outer, inner) for outer, floors in rules.floor_by_board.items() for inner in floors):
        named = [name for name in pair if name.casefold() in map(str.casefold, metrics)]
        if not named and (own := boards.intersection(map(str.casefold, pair))):
            text = f"The floor on {' '.join(pair)} was not applied: no such speed was measured."
            problems.append(Unusable(text, min(own)))
    floored = floors_by_board(speeds.values, rules).notna() | speeds.values["metric"].isin(list(rules.floor))
    names = {name.casefold() for outer, floors in rules.floor_by_board.items() for name in (outer, *floors)}
    unfloored = speeds.values[~floored & speeds.values["metric"].str.casefold().isin(names)]
    for board, metric in unfloored[["board", "metric"]].drop_duplicates().itertuples(index=False):
        text = f"No floor on {metric!r} was applied to {board}: `floor` names other boards alone."
        problems.append(Unusable(text, board))
    if baseline and baseline_values(speeds.values, baseline.values).isna().all(axis=None):
        text = (
            "The baseline was not applied: it matches no measurement. It needs the same board, metric and "
            "axis values, and a column for each axis that takes several values."
        )
        problems.append(Unusable(text))
    return problems


def rank(speeds: Speeds, rules: OutlierRules, baseline: Speeds | None, run: Run | None = None) -> pd.DataFrame:
    """Judge each speed against its peers. A replaced card can show another to be slow, but helps none to pass."""
    if run is None or not run.replaced:
        return with_whole_hosts(_rank(speeds, rules, baseline, run), speeds.axes)
    with_all = _rank(speeds, rules, baseline, without_replaced(run, jobs_only=True))
    values = speeds.values[~speeds.values["device"].isin(list(run.replaced))]
    of_present = _rank(replace(speeds, values=values), rules, baseline, without_replaced(run))
    return with_worst_of_both(with_all, of_present, list(run.replaced), speeds.axes)


def _rank(speeds: Speeds, rules: OutlierRules, baseline: Speeds | None, run: Run | None) -> pd.DataFrame:
    outliers = judge_speeds(speeds.values, speeds.axes, rules, baseline.values if baseline else None)
    if run is None:
        return outliers
    if (run.traces["metric"] == PACE).any():
        passes, axes = _passes(run)
        passes = passes[~passes["workload"].isin(outliers["workload"].unique())]
        if len(passes) and len(paces := slow_paces(passes, run.traces, axes, rules)):
            outliers = pd.concat([outliers, paces], ignore_index=True) if len(outliers) else paces
    if run.traces["dropped"].any():
        traces = _with_differences(run_traces(run), _device_facts(run))
        turned = traces["metric"].map(dict(zip(outliers["metric"], outliers["better"], strict=True)))  # by --lower
        traces = traces[(turned != "lower") | (traces["better"] == "lower")]
        built_in = [name for name, workload in run.experiment.workloads.items() if workload.builtin]
        outliers = with_fades(outliers, traces, speeds.axes, rules, built_in)
    outliers = with_sensors(outliers, as_measured(run, run.metrics), run.sensors[0], speed_axes(run))
    return with_slowdowns(outliers, rules)
