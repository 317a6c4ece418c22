"""What a `-k` chooses of a run that has been read: cells, and the devices and hosts that they stand for."""

import pandas as pd

from orchestrator.analysis.axes import by_member, records
from orchestrator.judge.excerpt import Choice
from orchestrator.model.cell import IN_RUN
from orchestrator.results.run import Run
from orchestrator.spec.selection import Selection


def _as_matched(run: Run, rows: pd.DataFrame) -> list[dict[str, str]]:
    """Return each row's values as `Cell.values` has them. `rows` has a row for each cell and member."""
    own = rows[[*run.experiment.point_axes, "host", "device", "board"]].assign(repeat=rows["repeat"].astype("string"))
    own["cell_id"] = rows["cell_id"].str.replace(f"{IN_RUN}.*", "", regex=True)
    return [{key: value for key, value in row.items() if value is not None} for row in records(own)]


def selected_rows(run: Run, rows: pd.DataFrame, select: str) -> pd.DataFrame:
    """Return the rows, of a cell and member each, that `-k` selects. Raise InputError if it selects none."""
    selection = Selection.of(select, run.experiment)
    if (chosen := _matching(selection, run, rows)).empty:
        raise selection.nothing_among(_as_matched(run, rows))
    return chosen


def _matching(selection: Selection, run: Run, rows: pd.DataFrame) -> pd.DataFrame:
    return rows.loc[[bool(selection.chance(values, ())) for values in _as_matched(run, rows)]]


def choose(run: Run, select: str) -> Choice:
    """Return the cells, devices and hosts that `-k` chooses.

    A machine without cells, such as a missing one, is chosen if `-k` matches any point that it would have run.
    """
    selection, rows = Selection.of(select, run.experiment), by_member(run.cells, run.devices)
    chosen = _matching(selection, run, rows)
    idle = records(run.devices.loc[~run.devices["device"].isin(rows["device"].unique()), ["host", "device", "board"]])
    idle += [{"host": host} for host in run.experiment.lab.hosts.keys() - set(run.devices["host"])]
    known = ({key: value for key, value in machine.items() if value} for machine in idle)
    idle = [own for own in known if any(selection.chance(p | own, ()) for p in run.experiment.matrix_points())]
    if chosen.empty and not idle:
        raise selection.nothing_among(_as_matched(run, rows))
    return Choice(
        frozenset(chosen["cell_id"]),
        frozenset([*chosen["device"], *(own["device"] for own in idle if "device" in own)]),
        frozenset([*chosen["host"], *(own["host"] for own in idle)]),
    )
