"""A lab's past, from runs or from dated tables, in the one form that `trend` judges."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from orchestrator.analysis.axes import known_of, records, with_axes, with_owner, without_trials
from orchestrator.analysis.speeds import counted
from orchestrator.analysis.trend import ORDER, WORK
from orchestrator.importers.numbers import Decimal
from orchestrator.importers.table import read_table
from orchestrator.importers.table_layout import CONDITIONS, TEMPERATURE, WHEN, Layout
from orchestrator.importers.times import in_rounds
from orchestrator.model import columns
from orchestrator.model.errors import InputError
from orchestrator.model.status import Status
from orchestrator.results.cells import Closed
from orchestrator.results.definitions import THE_WORK, changed_definitions, definitions
from orchestrator.results.many import stack
from orchestrator.results.missing import MISSING
from orchestrator.results.stored import Stored, open_stored
from orchestrator.results.telemetry import read_summary

_ANEW = "That is other work, so its history begins anew there."
_KEPT = "Its history goes on across that."
_UNUSED = ("cell_id", "grid_x", "grid_y", "cores", "repeat", "attempt", "reason", "log", "first_failure")
# A device's host, versions and temperature by name, and each part of a workload's definition by workload and key.
Conditions = dict[Any, Any]


@dataclass(frozen=True)
class Past:
    speeds: pd.DataFrame  # as `speed_trends` takes them
    axes: list[str]
    when: Callable[[float], str | float]  # gives the date or number that an ORDER value stands for
    conditions: Callable[[str, float], Conditions]  # gives a device's conditions at an ORDER value
    notes: list[str]
    simulated: bool = False
    runs: list[Stored] = field(default_factory=list)  # an ORDER value is an index into this list
    cells: pd.DataFrame | None = None  # those that ran and are not `known`, with ORDER and WORK
    devices: pd.DataFrame | None = None  # those that each run found, with their hosts and ORDER


def read_past(sources: Sequence[Path], axes: Sequence[str], decimal: Decimal | None, layout: Layout) -> Past:
    folders = [source for source in sources if source.is_dir()]
    if not folders:
        return _of_tables(sources, axes, decimal, layout)
    if other := next((source for source in sources if not source.is_dir()), None):
        raise InputError(f"{other} is no folder, and {folders[0]} is. Give runs alone, or tables alone.")
    if axes or layout != Layout(dated=True):
        raise InputError(f"--axis, --device, --board, --value and --wide are for tables, and {folders[0]} is a run.")
    return _of_runs(*open_stored(folders))


def _of_runs(runs: list[Stored], notes: list[str]) -> Past:
    experiments, defined = [run.facts.experiment for run in runs], [definitions(run.facts) for run in runs]
    # If each run has only one firmware, a new one counts as a change in the device, and not as another point.
    axes = ["firmware"] if any(len(each.axes.get("firmware", ())) > 1 for each in experiments) else []
    axes += ["workload", "grid", *dict.fromkeys(axis for each in experiments for axis in each.further_axes)]
    works = pd.DataFrame(
        [
            (float(n), name, str([each.get(key) for key in THE_WORK]))
            for n, found in enumerate(defined)
            for name, each in found.items()
        ],
        columns=[ORDER, "workload", WORK],
    )
    works[WORK] = pd.factorize(works[WORK])[0]
    replaced = {
        (n, cell_id)
        for n, run in enumerate(runs)
        for cell_id, why in run.facts.closed.items()
        if why is Closed.REPLACED
    }

    def read(name: str, keys: list[str]) -> tuple[pd.DataFrame, list[str]]:
        frame = stack(runs, name, set(_UNUSED) - ({"cell_id"} if replaced else set()), place=ORDER)
        if replaced:  # each device counts as it was at the end of its run
            frame = frame[~pd.MultiIndex.from_frame(frame[[ORDER, "cell_id"]]).isin(replaced)]
        frame, keys = with_axes(with_owner(without_trials(frame)), keys)
        return frame.merge(works.astype({"workload": frame["workload"].dtype})), keys

    cells, _ = read("cells", axes)
    cells = cells[(cells["attempts"] > 0) & (cells["status"] != Status.UNSUPPORTED.value) & known_of(cells).isna()]
    metrics, keys = read("metrics", list(dict.fromkeys([*axes, "chip"])))
    devices = stack(runs, "devices", ("details",), place=ORDER)
    devices = devices[devices["health"] != MISSING].set_index(["device", ORDER])
    if mixed := sorted(devices.index[devices["simulated"].groupby("device").transform("nunique") > 1].unique("device")):
        raise InputError(f"{mixed[0]} is simulated in some of these runs and real in others. Give one kind alone.")
    found = dict(zip(devices.index, records(devices[["host", "firmware", "versions"]]), strict=True))

    @cache
    def temperatures(order: float) -> dict[str, float]:
        return read_summary(runs[int(order)].path)[0].groupby("device")["temperature_c"].max().dropna().to_dict()  # type: ignore[return-value]

    def conditions(device: str, order: float) -> Conditions:
        own = found.get((device, order), {})
        said = {"host": own.get("host"), **json.loads(own.get("versions") or "{}")}
        said |= {
            "firmware": None if "firmware" in axes else own.get("firmware"),
            TEMPERATURE: temperatures(order).get(device),
        }
        return said | {(name, key): value for name, each in defined[int(order)].items() for key, value in each.items()}

    notes += [f"{runs[-1].path} is still running."] if runs[-1].facts.driving else []
    changed = changed_definitions([(str(run.path), run.facts) for run in runs])
    notes += [f"{text} {_ANEW if set(keys_) & set(THE_WORK) else _KEPT}" for text, keys_ in changed]
    starts = [run.facts.started_at.isoformat(timespec="seconds") for run in runs]
    return Past(
        counted(metrics),
        keys,
        lambda order: starts[int(order)],
        conditions,
        notes,
        bool(devices["simulated"].any()),
        runs,
        cells,
        devices[["host"]].reset_index(),
    )


def _of_tables(paths: Sequence[Path], axes: Sequence[str], decimal: Decimal | None, layout: Layout) -> Past:
    tables = [read_table(path, axes, decimal, layout) for path in paths]
    frames = [_dated(table.metrics, path) for table, path in zip(tables, paths, strict=True)]
    if len({pd.api.types.is_float_dtype(frame[WHEN]) for frame in frames}) > 1:
        raise InputError("some of these tables have dates, and others numbers. Give them one kind of time.")
    notes = list(dict.fromkeys(note for table in tables for note in table.notes))
    speeds, keys = with_axes(
        counted(pd.concat(frames, ignore_index=True)), list(dict.fromkeys(axis for t in tables for axis in t.axes))
    )
    numbered = pd.api.types.is_float_dtype(speeds[WHEN])
    order, times = pd.factorize(speeds[WHEN] if numbered else in_rounds(speeds[WHEN]), sort=True)
    speeds[ORDER], speeds[WORK] = order.astype(float), 0
    if (shared := speeds.groupby(["device", ORDER])["host"].nunique() > 1).any():
        notes.append(f"{shared.idxmax()[0]} is on several hosts at once, so ids are taken to be each host's own.")  # type: ignore[index]
        speeds["device"] = speeds["host"].fillna("") + "/" + speeds["device"]
    names = {column: column.removeprefix(CONDITIONS) for column in speeds.columns if column.startswith(CONDITIONS)}
    said = speeds[["device", ORDER, "host", *names]].rename(columns=names).groupby(["device", ORDER]).last()

    def when(order: float) -> str | float:
        if isinstance(time := times[int(order)], pd.Timestamp):
            return time.date().isoformat() if time == time.normalize() else time.isoformat(timespec="seconds")
        return int(time) if time.is_integer() else float(time)

    def conditions(device: str, order: float) -> Conditions:
        return records(said.loc[[(device, order)]])[0]

    return Past(speeds, keys, when, conditions, notes, bool(speeds["simulated"].any()))


def _dated(frame: pd.DataFrame, path: Path) -> pd.DataFrame:
    """Return the frame with a WHEN column. In a run's own metrics.parquet, all rows get the run's first time."""
    if WHEN in frame:
        return frame
    time, run_id = (columns.own_name(name, frame) for name in (columns.TIME, columns.RUN_ID))
    if run_id not in frame:
        raise InputError(f"{path} has no times. Give its run's folder.")
    return frame.assign(**{WHEN: frame.groupby(run_id)[time].transform("min")})
