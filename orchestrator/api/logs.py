"""`logs`: the attempts whose logs it prints."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from orchestrator.analysis.axes import records, values_of
from orchestrator.model.cell import Cell
from orchestrator.model.device import Device
from orchestrator.results.history import read_history
from orchestrator.results.run import Run
from orchestrator.results.stored import stored_run
from orchestrator.spec.selection import Selection

MAX_LOGS_UNASKED = 20
_OF_THE_CELL = ("cell_id", "members", "device", "job_name", "repeat", "trial_round")
_OF_THE_ATTEMPT = ("attempt", "status", "void", "short_try", "log")


class Logged(NamedTuple):
    cell: Cell
    number: int
    status: str  # or `running`
    is_void: bool
    is_short: bool
    log: str


def logged_attempts(folder: Path, select: str | None, *, everything: bool) -> list[Logged]:
    """Return the attempts of the cells that `-k` selects.

    Without `-k` or `everything`, return those that did not pass, or the last few if all passed.
    """
    attempts = _from_tables(folder, select) or _from_journal(folder, select)
    if select or everything:
        return attempts
    return [each for each in attempts if each.status != "passed"] or attempts[-MAX_LOGS_UNASKED:]


def _from_journal(folder: Path, select: str | None) -> list[Logged]:
    """Return the selected attempts from the journal.

    Only the journal has the running attempts, and all the cells that are needed to say why `-k` selects none.
    """
    from orchestrator.api.drive import selected_cells

    selected = selected_cells(history := read_history(folder), select)
    axes, found = history.created.experiment.point_axes, []
    for each in (each for each in history.attempts if each.cell.id in selected):
        # Put the axes in the order of the table's columns. A cell has them in the order in which it was planned.
        cell = replace(each.cell, point={axis: each.cell.point[axis] for axis in axes if axis in each.cell.point})
        status = each.outcome.status if each.outcome else "running"
        found.append(Logged(cell, each.number, status, each.void_reason is not None, each.short, each.log))
    return found


def _from_tables(folder: Path, select: str | None) -> list[Logged]:
    if not (run := stored_run(folder)):
        return []
    selection = None if select is None else Selection.of(select, run.experiment)
    return [each for each in _ended_attempts(run) if not selection or selection.matches(each.cell)]


def _ended_attempts(run: Run) -> Iterator[Logged]:
    devices = {
        row["device"]: Device(id=row["device"], host=row["host"], board=row["board"], backend=row["backend"])
        for row in records(run.found_devices)
    }
    axes = run.experiment.point_axes
    labels = run.experiment.axes.get("firmware", ())  # the column has a version where a cell has no label

    @cache
    def point(values: tuple[str | None, ...]) -> dict[str, str]:
        pairs = zip(axes, values, strict=True)
        return {axis: value for axis, value in pairs if value is not None and (axis != "firmware" or value in labels)}

    @cache
    def members(names: str, device: str | None) -> tuple[Device, ...]:
        return tuple(devices[name] for name in ([device] if device else names.split(",")))

    parts = (
        zip(*(values_of(run.attempts[name]) for name in names), strict=True)
        for names in (_OF_THE_CELL, axes, _OF_THE_ATTEMPT)
    )
    for (cell_id, names, device, job_name, repeat, trial), values, own in zip(*parts, strict=True):
        cell = Cell(cell_id, members(names, device), point(values), repeat, None, device is None, job_name, trial or 0)
        yield Logged(cell, *own)
