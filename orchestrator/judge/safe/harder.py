"""Nothing is safe beyond a failure that is easier on every axis, however luckily it passed."""

import numpy as np
import pandas as pd

from orchestrator.analysis.axes import group_numbers, values_of, with_families
from orchestrator.analysis.direction import infer_direction
from orchestrator.judge.safe.untested import LEFT_OUT
from orchestrator.model.experiment import Direction, Experiment
from orchestrator.model.order import in_order, ranks
from orchestrator.model.status import BLAMED, FAILED_CELL, Status

UNSAFE = frozenset({*FAILED_CELL, Status.INFERRED_FAIL, BLAMED})
_PASSES = frozenset({Status.PASSED, Status.INFERRED_PASS})


def beyond_a_failure(cells: pd.DataFrame, experiment: Experiment, along: str) -> "pd.Series[bool]":
    """Return True for each cell that is as hard as a failure on every axis, and harder on one besides `along`.

    A walk along that one axis would not meet such a failure.
    """
    axes = experiment.searched_axes
    failed = cells["status"].isin(UNSAFE).to_numpy()
    if not (failed.any() and set(axes) - {along}):
        return pd.Series(False, index=cells.index)
    held = [axis for axis in dict.fromkeys(["device", "firmware", *experiment.axes]) if axis not in (*axes, "board")]
    cells = with_families(cells)
    places = [cells[axis].astype(object).map(ranks(experiment, axis)) for axis in axes]
    # False for a cell that was planned before the run gained the axis.
    placed = np.logical_and.reduce([place.notna() for place in places])
    index = np.array([group_numbers(cells, held), *(place.fillna(0) for place in places)], dtype=int)
    spoiled = np.zeros(index.max(axis=1) + 1, bool)
    spoiled[tuple(index[:, failed & placed])] = True
    for dimension in range(1, spoiled.ndim):
        spoiled = np.logical_or.accumulate(spoiled, dimension)
    beyond = np.zeros(len(cells), bool)
    for dimension in (n for n, axis in enumerate(axes, 1) if axis != along):
        easier = index.copy()
        easier[dimension] -= 1
        beyond |= spoiled[tuple(easier)] & (easier[dimension] >= 0)
    return pd.Series(beyond & placed, index=cells.index)


class RowLimits:
    """For each row of a shmoo, the hardest column up to which all is safe."""

    def __init__(self, cells: pd.DataFrame, experiment: Experiment, held: list[str], rows: str, columns: str) -> None:
        self._rows, self._columns, self._order = rows, columns, in_order(columns, experiment.axes[columns])
        self._direction = experiment.fails_when.get(columns) or self._inferred(cells, held)
        self._status = cells["status"].mask(beyond_a_failure(cells, experiment, columns), BLAMED)

    def _inferred(self, cells: pd.DataFrame, held: list[str]) -> Direction | None:
        ran = cells[cells["status"].isin([Status.PASSED, *FAILED_CELL])]
        level = ran[self._columns].astype(object).map({value: n for n, value in enumerate(self._order)})
        lines = group_numbers(ran, ["device", *held, self._rows])
        return infer_direction(zip(lines, level, ran["status"] != Status.PASSED.value, strict=True))

    def of(self, plane: pd.DataFrame) -> dict[str, str]:
        """Return the limit of each row, or nothing if neither end of the columns is the harder one.

        A limit that ends in "?" stops at a cell without a verdict, so it may really be further.
        """
        if not self._direction:
            return {}
        found: dict[str, dict[str, set[str]]] = {}
        parts = (plane[self._rows], plane[self._columns], self._status[plane.index])
        for row, column, status in zip(*map(values_of, parts), strict=True):
            found.setdefault(row, {}).setdefault(column, set()).add(status)
        return {row: self._limit(statuses) for row, statuses in found.items()}

    def _limit(self, by_column: dict[str, set[str]]) -> str:
        limit = ""
        for value in self._order[:: -1 if self._direction == "low" else 1]:
            statuses = by_column.get(value, set()) - {Status.UNSUPPORTED, *LEFT_OUT}
            if not statuses <= _PASSES:
                return f"{limit}?" if statuses.isdisjoint(UNSAFE) else limit or "none"
            limit = value if statuses else limit
        return limit or "none"
