"""A run's history as Arrow tables, with an explicit schema: absent is null, never 0."""

import json
import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.model import columns
from orchestrator.model.cell import Cell, Measurement, Outcome
from orchestrator.model.grid import Grid
from orchestrator.model.release import FORMAT
from orchestrator.model.status import FAILURES, INFERRED, Status
from orchestrator.model.suite import TEST
from orchestrator.model.untrusted import MAX_COUNT
from orchestrator.model.versions import known_version
from orchestrator.results.cells import Attempt, CellHistory, Closed
from orchestrator.results.folder import replacing_in
from orchestrator.results.history import DeviceHistory, History
from orchestrator.results.missing import MISSING, missing_devices

if TYPE_CHECKING:
    import pandas as pd

FINDINGS = "findings.parquet"  # the judge gives that table
_TYPES = {
    "text": pa.string(),
    "int": pa.int64(),
    "float": pa.float64(),
    "bool": pa.bool_(),
    "time": pa.timestamp("us", tz="UTC"),
    "floats": pa.list_(pa.float64()),
    "texts": pa.list_(pa.string()),
}
_WHY_CLOSED = {
    Closed.EXCLUDED: "excluded since the run was extended",
    Closed.REPLACED: "a newer cell stands for it",
    Closed.CORDONED: "its device is cordoned",
    Closed.ELSEWHERE: "another device has run it",
}
Values = tuple[Any, ...]


def to_table(kinds: columns.Columns, rows: Sequence[Values], axes: Sequence[str] | None = None) -> pa.Table:
    values: Iterable[Sequence[Any]] = zip(*rows, strict=True) if rows else [()] * len(kinds)
    arrays = [_array(kind, column) for kind, column in zip(kinds.values(), values, strict=True)]
    nullable = [
        {"name": name, "field_name": name, "pandas_type": "int64", "numpy_type": "Int64", "metadata": None}
        for name, kind in kinds.items()
        if kind == "int"
    ]
    # The "pandas" entry makes plain read_parquet keep integers with nulls as integers.
    metadata = {"gridsoak_format": str(FORMAT), "pandas": json.dumps({"columns": nullable, "index_columns": []})}
    if axes is not None:
        metadata["PANDAS_ATTRS"] = json.dumps({columns.FURTHER_AXES: axes})
    return pa.Table.from_arrays(arrays, names=list(kinds), metadata=metadata)


def to_frame(table: pa.Table) -> "pd.DataFrame":
    """Return the table as a frame, just as `pandas.read_parquet` would give it."""
    frame: pd.DataFrame = table.to_pandas()
    frame.attrs = json.loads((table.schema.metadata or {}).get(b"PANDAS_ATTRS", "{}"))
    return frame


def _array(kind: str, values: Sequence[Any]) -> pa.Array:
    if kind == "time":
        values = [None if seconds is None else round(seconds * 1e6) for seconds in values]
    return pa.array(values, _TYPES[kind])


def write_table(table: pa.Table, folder: Path, name: str) -> None:
    with replacing_in(folder, name, sync=True) as file:
        pq.write_table(table, file)


def build_tables(history: History) -> dict[str, pa.Table]:
    """Return the run's tables by name. It copies the lists that it reads, so a driver may go on adding to `history`."""
    own = _OwnColumns(history)
    ended = [(attempt, attempt.outcome) for attempt in list(history.attempts) if attempt.outcome]
    units = _Units(ended)
    devices = [*map(_device_row, list(history.devices.values())), *map(_missing_row, missing_devices(history))]
    attempts = [_attempt_row(own, *pair) for pair in ended]
    tables = {
        "cells": _cells(history, own, units),
        "attempts": to_table(own.kinds | columns.ATTEMPTS, attempts, own.axes),
        "metrics": _metrics(own, ended, units),
        "traces": to_table(columns.TRACES, [row for pair in ended for row in _trace_rows(*pair, units)]),
        "devices": to_table(columns.DEVICES, devices),
    }
    if any(workload.results for workload in history.created.experiment.workloads.values()):
        tables["results"] = to_table(columns.RESULTS, [row for pair in ended for row in _result_rows(*pair)])
    return {name: with_run_id(table, history.created.run_id) for name, table in tables.items()}


def with_run_id(table: pa.Table, run_id: str) -> pa.Table:
    return _with_column(table, columns.RUN_ID, pa.repeat(run_id, len(table)))


def _with_column(table: pa.Table, name: str, values: pa.Array) -> pa.Table:
    """Add a column at the end, or before `log` in `cells`, where all columns after `log` are metrics."""
    names = table.column_names
    place = names.index("log") if "first_failure" in names and "host_losses" in names else len(names)
    return table.add_column(place, columns.PREFIX + name if name in names else name, values)


class _Units:
    """Converts each metric to the smallest of its units, since a tool may print 980MiB/s and then 1.1GiB/s.

    It also settles what a comma means: if one device printed 0,987, then 1,012 from another is not a thousand.
    """

    def __init__(self, ended: list[tuple[Attempt, Outcome]]) -> None:
        self._smallest: dict[tuple[str, str], float] = {}
        self._has_decimal_comma: set[tuple[str, str]] = set()
        for attempt, outcome in ended:
            for each in outcome.measurements:
                key = (attempt.cell.workload, each.metric)
                self._smallest[key] = min(each.scale, self._smallest.get(key, math.inf))
                if each.comma == "decimal":
                    self._has_decimal_comma.add(key)

    def factor(self, attempt: Attempt, each: Measurement) -> float:
        key = (attempt.cell.workload, each.metric)
        factor = each.scale / self._smallest.get(key, each.scale)
        return factor / 1000 if each.comma == "either" and key in self._has_decimal_comma else factor


def _trace_rows(attempt: Attempt, outcome: Outcome, units: _Units) -> Iterable[Values]:
    for t in outcome.traces:
        factor = next((units.factor(attempt, m) for m in outcome.measurements if m.metric == t.metric), 1.0)
        head = (attempt.cell.id, attempt.number, t.chip, t.metric, t.better)
        yield (*head, t.early * factor, t.late * factor, t.dropped, [v * factor for v in t.values], t.seconds)


def _result_rows(attempt: Attempt, outcome: Outcome) -> Iterable[Values]:
    cell = attempt.cell
    for each in outcome.results:
        device = each.device or (cell.device and cell.device.id)
        yield cell.id, attempt.number, cell.host, cell.workload, each.test, device, each.status.value, each.reason


def _number(text: str) -> float | None:
    try:
        return number if math.isfinite(number := float(text)) else None
    except ValueError:
        return None


@cache
def _grid_columns(text: str | None) -> Values:
    grid = Grid.parse(text) if text else None
    return (text, grid.x, grid.y, grid.cores) if grid else (None,) * 4


class _OwnColumns:
    """The cell's own columns, which three tables share."""

    def __init__(self, history: History) -> None:
        experiment = history.created.experiment
        self._history = history
        self.kinds, self.axes = dict(columns.CELL), experiment.further_axes
        self._axes: list[tuple[str, bool]] = []
        for axis in experiment.further_axes:
            numeric = bool(values := experiment.axes[axis]) and all(_number(value) is not None for value in values)
            self._axes.append((axis, numeric))
            self.kinds[axis] = "text"
            if numeric:
                self.kinds[f"{axis}_num"] = "float"

    def other_conditions(self, attempt: Attempt) -> str | None:
        return self._history.cells[attempt.cell.id].other_conditions(attempt)

    def is_sample(self, attempt: Attempt) -> bool:
        return self._history.cells[attempt.cell.id].is_sample(attempt)

    def shares_its_link(self, attempt: Attempt) -> bool:
        """Return whether a `link` attempt ran beside others.

        Devices may share a link by design, so its rating holds only while the others rest.
        """
        return (
            self._history.created.experiment.workloads[attempt.cell.workload].builtin == "link" and attempt.beside > 0
        )

    def of(self, entry: CellHistory | Attempt, attempt: Attempt | None) -> Values:
        cell = entry.cell
        lead, point = cell.members[0], cell.point
        members = ",".join(device.id for device in cell.members) if cell.is_job else lead.id
        row: Values = (cell.id, cell.host, None if cell.is_job else lead.id, cell.board if cell.is_job else lead.board)
        row += (cell.firmware or self._firmware(cell, attempt), cell.workload, *_grid_columns(point.get("grid")))
        row += (cell.repeat, members, cell.job_name, cell.round or None, lead.simulated)
        for axis, numeric in self._axes:
            value = point.get(axis)  # only some cells have an axis that tests give
            row += (value, value and _number(value)) if numeric else (value,)
        return row

    def _firmware(self, cell: Cell, attempt: Attempt | None) -> str | None:
        """Return the firmware version that a cell without a label ran on, or is to run on."""
        history = self._history
        version = attempt and "+".join(dict.fromkeys(filter(None, attempt.conditions.firmware)))
        version = version or history.cells[cell.id].track.firmware_name or history.devices[cell.members[0].id].firmware
        # A run may have gained a firmware axis with a label of that very name, which this cell did not run under.
        return f"{version} (unlabelled)" if version in history.created.experiment.axes.get("firmware", ()) else version


def _json(mapping: Mapping[str, str] | None) -> str | None:
    return json.dumps(mapping, sort_keys=True, ensure_ascii=False) if mapping else None


def _attempt_row(own: _OwnColumns, attempt: Attempt, outcome: Outcome) -> Values:
    checked = attempt.checked
    return (
        *own.of(attempt, attempt),
        attempt.number,
        outcome.status.value,
        outcome.reason,
        attempt.device_lost,
        outcome.host_lost,
        attempt.void_reason is not None,
        attempt.void_reason,
        checked and known_version(checked.firmware),
        attempt.bundle_sha256,
        checked and checked.versions.get("driver"),
        checked and _json(checked.versions),
        outcome.iterations_done,
        outcome.failed_at_iteration,
        ",".join(map(str, outcome.faulty_chips)) or None,
        outcome.started_at or attempt.launched_at,
        outcome.ended_at,
        outcome.exit_code,
        _json(outcome.notes),
        attempt.log,
        attempt.short,
        attempt.artifacts if attempt.has_artifacts else None,
        " ".join(outcome.digests) or None,
        attempt.beside,
        ",".join(attempt.beside_devices) or None,
        ",".join(name or "" for name in members) if any(members := attempt.faulty_members) else None,
        attempt.conditions.length,
        ",".join(attempt.conditions.program.values()) or None,
        attempt.conditions.definition,
        own.other_conditions(attempt),
        outcome.last_progress_at,
        outcome.worked_s,
        outcome.signs_of_life or None,
        attempt.after_reset,
        own.is_sample(attempt),
    )


def _metrics(own: _OwnColumns, ended: list[tuple[Attempt, Outcome]], units: _Units) -> pa.Table:
    # A `chip` axis would clash with this table's own `chip` column. So its value fills that column instead.
    names = list(own.kinds)
    kept = [index for index, name in enumerate(names) if name != "chip"]
    rows, times = [], []
    for attempt, outcome in ended:
        if not outcome.measurements:
            continue
        times += [attempt.launched_at] * len(outcome.measurements)
        full = own.of(attempt, attempt)
        head = (*(full[i] for i in kept), attempt.number, outcome.status.value, attempt.void_reason is not None)
        axis, tail = attempt.cell.point.get("chip", ""), (attempt.short, own.other_conditions(attempt))
        is_shared = own.shares_its_link(attempt)
        for m in outcome.measurements:
            chip = int(axis) if axis.isdecimal() else m.chip
            rows.append(
                (*head, chip, m.metric, m.value * units.factor(attempt, m), m.better, *tail, *_rated(m, is_shared))
            )
    axes = [axis for axis in own.axes if axis != "chip"] + (["chip"] if "chip_num" in names else [])
    table = to_table({names[i]: own.kinds[names[i]] for i in kept} | columns.METRICS, rows, axes)
    return _with_column(table, columns.TIME, _array("time", times))


def _rated(measurement: Measurement, is_shared: bool) -> Values:
    if not (rating := measurement.rating):
        return None, None
    return rating.speed, None if is_shared or rating.least_share is None else rating.speed * rating.least_share


def _cells(history: History, own: _OwnColumns, units: _Units) -> pa.Table:
    experiment = history.created.experiment
    rows, medians, times, known = [], [], [], []
    for entry in (entries := history.listed_cells()):
        counted = entry.counted()
        rows.append(_cell_row(history, own, entry, counted))
        medians.append(_medians(_full_passes(counted), units))
        times.append(counted[-1][0].launched_at if counted else history.created_at)
        known.append(history.known_reason(entry))
    kinds = own.kinds | columns.CELLS
    declared = [name for w in experiment.workloads.values() for name in w.metrics]
    metrics = dict.fromkeys([*declared, *(name for found in medians for name in found)])
    for name in metrics:
        while name in kinds:  # a function may call its metric "status"
            name = f"metric_{name}"  # noqa: PLW2901
        kinds[name] = "float"
    rows = [(*row, *map(found.get, metrics)) for row, found in zip(rows, medians, strict=True)]
    table = _with_column(to_table(kinds, rows, own.axes), columns.TIME, _array("time", times))
    if suites := experiment.suites:
        families = [
            suite.family(e.cell.point[TEST]) if (suite := suites.get(e.cell.workload)) else None for e in entries
        ]
        table = _with_column(table, columns.FAMILY, _array("text", families))
    return _with_column(table, columns.KNOWN, _array("text", known))


def _full_passes(counted: list[tuple[Attempt, Outcome]]) -> list[tuple[Attempt, Outcome]]:
    return [(attempt, outcome) for attempt, outcome in counted if outcome.status is Status.PASSED and not attempt.short]


def _medians(passes: Iterable[tuple[Attempt, Outcome]], units: _Units) -> dict[str, float]:
    values = defaultdict(list)
    for attempt, outcome in passes:
        for measurement in outcome.measurements:
            values[measurement.metric].append(measurement.value * units.factor(attempt, measurement))
    return {metric: statistics.median(found) for metric, found in values.items()}


def _cell_row(history: History, own: _OwnColumns, entry: CellHistory, counted: list[tuple[Attempt, Outcome]]) -> Values:
    status = entry.status
    failures = [pair for pair in counted if pair[1].status in FAILURES]
    passes = _full_passes(counted)
    deciding = failures[:1] or (passes if status is Status.PASSED else counted)[-1:]
    attempt, outcome = deciding[0] if deciding else (None, None)
    counts = [o.iterations_done for _, o in counted if o.iterations_done is not None]
    host_losses = sum(o.host_lost for _, o in counted)

    reason = outcome.reason if outcome else None
    if entry.inferred and status in INFERRED:
        reason = entry.inferred.reason
    elif status is Status.ERROR and (undone := entry.last_undone):
        attempt, reason = undone, undone.undone
    elif status is Status.NOT_RUN or (status is Status.UNSUPPORTED and not outcome):
        reason = history.why_unbuilt(entry) or _why_not_run(entry)
    elif status is Status.FLAKY:
        reason = f"failed {len(failures)} of {len(failures) + len(passes)} attempts; first: {reason}"
    elif host_losses > 1 and not failures:
        host = "a host" if len(entry.cell.hosts) > 1 else f"host {entry.cell.host}"
        reason = f"{host} was lost under this cell {host_losses} times"
    return (
        *own.of(entry, attempt),
        status.value,
        reason,
        len(counted),
        len(failures),
        outcome.status.value if failures and outcome else None,
        outcome.failed_at_iteration if failures and outcome else None,
        min(MAX_COUNT, sum(counts)) if counts else None,
        bool(failures) and all(a.device_lost for a, _ in failures),
        status is Status.NOT_RUN and any(history.devices[each.id].state.quarantine for each in entry.cell.members),
        host_losses,
        attempt.log if attempt else None,
    )


def _why_not_run(entry: CellHistory) -> str:
    if entry.cell.unsupported:
        return entry.cell.unsupported
    if entry.closed:
        return _WHY_CLOSED[entry.closed]
    last, skipped = entry.attempts[-1] if entry.attempts else None, entry.skipped.reason if entry.skipped else None
    if last is None:
        return skipped or "not started"
    if last.outcome is None:
        return "running"
    if last.void_reason is not None:
        return skipped or f"void: {last.void_reason}"
    return "; ".join(filter(None, (entry.other_conditions(last) or "it has passed only a short try", skipped)))


def _device_row(entry: DeviceHistory) -> Values:
    device, checked = entry.device, entry.state.checked
    versions = device.versions | (checked.versions if checked else {})
    fault = checked and checked.fault
    health = "quarantined" if entry.state.quarantine else "faulty" if fault else "healthy" if checked else "unchecked"
    if health == "healthy" and entry.state.not_checked:
        health = "unchecked"
    return (
        device.host,
        device.id,
        device.board,
        device.backend,
        device.chips,
        device.max_grid and str(device.max_grid),
        device.simulated,
        entry.firmware,
        versions.get("driver"),
        _json(versions),
        _json(device.details),
        health,
        entry.state.quarantine or fault or entry.state.not_checked,
        entry.state.resets,
        entry.cordon,
        entry.replaced_by,
    )


def _missing_row(device: Mapping[str, str | None]) -> Values:
    return tuple({**device, "simulated": False, "health": MISSING}.get(name) for name in columns.DEVICES)
