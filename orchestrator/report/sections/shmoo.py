"""A run over two numeric axes, as planes: each device's, and all of them overlaid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pandas as pd

from orchestrator.analysis.axes import group_numbers, records
from orchestrator.analysis.direction import infer_direction
from orchestrator.model.experiment import Direction, Experiment
from orchestrator.model.order import in_order
from orchestrator.model.quantity import parse_quantity
from orchestrator.model.status import FAILED_CELL, Status
from orchestrator.report.findings import Findings
from orchestrator.report.sections.pivot import Key, Pivot, pivot
from orchestrator.report.speeds import peer_axes
from orchestrator.report.words import natural, point

_PASSES = {Status.PASSED, Status.INFERRED_PASS}
_NO_PART = {Status.UNSUPPORTED, "excluded", "not_selected"}


@dataclass(frozen=True)
class Plane:
    title: str
    device: str | None  # None: all of them
    cells: pd.DataFrame
    pivot: Pivot
    limits: dict[Key, str]  # by row, the hardest column up to which all passed. Empty where no end is the harder one


def shmoo_axes(experiment: Experiment) -> tuple[str, str] | None:
    """Rows and columns: those of `fails_when` before others, in the matrix's order."""
    numeric = [
        axis
        for axis in experiment.further_axes
        if experiment.axes[axis][1:]
        and axis not in ("card", "chip")
        and all(map(parse_quantity, experiment.axes[axis]))
    ]
    chosen = sorted(numeric, key=lambda axis: axis not in experiment.fails_when)[:2]
    first, second = sorted(chosen, key=numeric.index) if chosen[1:] else (None, None)
    return (first, second) if first and second else None


def planes(findings: Findings, *, each_device: bool = True) -> Iterator[Plane]:
    """For each point of the other axes. With one device, its own plane is the overlay."""
    experiment, cells = findings.run.experiment, findings.mapped
    if not (axes := shmoo_axes(experiment)):
        return
    held = [axis for axis in peer_axes(findings.run) if axis not in axes and axis in experiment.axes]
    direction = experiment.fails_when.get(axes[1]) or _direction(cells, experiment, held, *axes)
    for _, group in cells.groupby(group_numbers(cells, held)):
        name, devices = point(records(group.head(1))[0], held), sorted(group["device"].unique(), key=natural)
        if devices[1:]:
            yield _plane(f"{name}, all {len(devices)} devices", None, group, experiment, axes, direction)
        for device in devices if each_device or not devices[1:] else ():
            yield _plane(f"{name}, {device}", device, group[group["device"] == device], experiment, axes, direction)


def _direction(
    cells: pd.DataFrame, experiment: Experiment, held: Sequence[str], rows: str, columns: str
) -> Direction | None:
    ran = cells[cells["status"].isin([Status.PASSED, *FAILED_CELL])]
    level = ran[columns].astype(object).map({v: n for n, v in enumerate(in_order(columns, experiment.axes[columns]))})
    lines = group_numbers(ran, ["device", *held, rows])
    return infer_direction(zip(lines, level, ran["status"] != Status.PASSED.value, strict=True))


def _plane(
    title: str,
    device: str | None,
    cells: pd.DataFrame,
    experiment: Experiment,
    axes: tuple[str, str],
    direction: Direction | None,
) -> Plane:
    found, limits = pivot(cells, experiment, axes[:1], axes[1:]), {}
    easiest_first = in_order(axes[1], experiment.axes[axes[1]])[:: -1 if direction == "low" else 1]
    for row in found.rows if direction else ():
        limits[row] = "none"
        for value in easiest_first:
            statuses = set(entry.statuses) - _NO_PART if (entry := found.entries.get((row, (value,)))) else set()
            if not statuses <= _PASSES:
                undecided = statuses.isdisjoint({*FAILED_CELL, Status.INFERRED_FAIL})
                limits[row] = limits[row].replace("none", "") + "?" if undecided else limits[row]
                break
            limits[row] = value if statuses else limits[row]
    return Plane(title, device, cells, found, limits)
