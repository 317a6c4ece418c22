"""A run over two numeric axes, as planes: each device's, and all of them overlaid."""

from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from orchestrator.analysis.axes import group_numbers, records, with_families
from orchestrator.judge.excerpt import Excerpt
from orchestrator.judge.findings import Findings
from orchestrator.judge.safe.harder import RowLimits
from orchestrator.judge.speeds import peer_axes
from orchestrator.model.experiment import Experiment
from orchestrator.model.quantity import parse_quantity
from orchestrator.model.words import natural, point
from orchestrator.report.sections.pivot import Key, Pivot, pivot


@dataclass(frozen=True)
class Plane:
    title: str
    device: str | None  # None: all of them
    cells: pd.DataFrame
    pivot: Pivot
    limits: dict[Key, str]  # by row, the hardest column up to which all passed. Empty where no end is the harder one


def shmoo_axes(experiment: Experiment) -> tuple[str, str] | None:
    """Return the axes of a shmoo's rows and columns, in the matrix's order. Those of `fails_when` are preferred."""
    numeric = [
        axis
        for axis in experiment.further_axes
        if len(experiment.axes[axis]) > 1
        and axis not in ("card", "chip")
        and all(map(parse_quantity, experiment.axes[axis]))
    ]
    chosen = sorted(numeric, key=lambda axis: axis not in experiment.fails_when)[:2]
    first, second = sorted(chosen, key=numeric.index) if len(chosen) > 1 else (None, None)
    return (first, second) if first and second else None


def planes(findings: Findings, *, each_device: bool = True) -> Iterator[Plane]:
    """Yield the planes for each point of the other axes: all devices overlaid, and then each device's own.

    With only one device, its own plane is the overlay.
    """
    experiment, cells = findings.run.experiment, with_families(findings.mapped)
    if not (axes := shmoo_axes(experiment)):
        return
    cells = cells.dropna(subset=list(axes))  # a test may lack them
    held = [
        axis for axis in peer_axes(findings.run) if axis not in axes and (axis != "grid" or axis in experiment.axes)
    ]
    limits = RowLimits(cells, experiment, held, *axes)
    # Otherwise a limit might ignore a failure that is not shown.
    has_limits = not isinstance(findings, Excerpt) or findings.has_all_cells

    def plane(title: str, device: str | None, own: pd.DataFrame) -> Plane:
        by_row: dict[Key, str] = {(row,): limit for row, limit in limits.of(own).items() if has_limits}
        return Plane(title, device, own, pivot(own, experiment, axes[:1], axes[1:]), by_row)

    for _, group in cells.groupby(group_numbers(cells, held)):
        name, devices = point(records(group.head(1))[0], held), sorted(group["device"].unique(), key=natural)
        if len(devices) > 1:
            yield plane(f"{name}, all {len(devices)} devices", None, group)
        for device in devices if each_device or len(devices) < 2 else ():
            yield plane(f"{name}, {device}", device, group[group["device"] == device])
