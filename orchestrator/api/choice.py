"""What a `-k` chooses of a run that has been read: cells, and the devices and hosts that they stand for."""

import pandas as pd

from orchestrator.analysis.axes import by_member, records
from orchestrator.judge.excerpt import Choice
from orchestrator.model.cell import IN_RUN, Cell
from orchestrator.model.device import Device
from orchestrator.results.run import Run
from orchestrator.spec.selection import Selection


def as_cells(run: Run, rows: pd.DataFrame) -> list[Cell]:
    """For a selection to match. `rows` are by member."""
    axes = [axis for axis in dict.fromkeys([*run.experiment.axes, "grid"]) if axis != "board"]
    return [
        Cell(
            row["cell_id"].partition(IN_RUN)[0],
            (Device(id=row["device"], host=row["host"], board=row["board"], backend=""),),
            {axis: row[axis] for axis in axes if row[axis] is not None},
            row["repeat"],
        )
        for row in records(rows[["cell_id", "host", "device", "board", "repeat", *axes]])
    ]


def choose(run: Run, select: str) -> Choice:
    """A machine that has no cell, as when it is missing, is chosen if any of the matrix would have been on it."""
    selection, rows = Selection.of(select, run.experiment), by_member(run.cells, run.devices)
    cells = as_cells(run, rows)
    chosen = rows.loc[list(map(selection.matches, cells))]
    idle = records(run.devices.loc[~run.devices["device"].isin(rows["device"]), ["host", "device", "board"]])
    idle += [{"host": host} for host in run.experiment.lab.hosts.keys() - set(run.devices["host"])]
    known = ({key: value for key, value in machine.items() if value} for machine in idle)
    idle = [own for own in known if any(selection.chance(p | own, ()) for p in run.experiment.matrix_points())]
    if chosen.empty and not idle:
        raise selection.nothing_selected(cells)
    return Choice(
        frozenset(chosen["cell_id"]),
        frozenset([*chosen["device"], *(own["device"] for own in idle if "device" in own)]),
        frozenset([*chosen["host"], *(own["host"] for own in idle)]),
    )
