"""One workload's levels on one device: what to run next, and what follows from what has run.

The last axis is the inner one, and a row is a line of levels along it. On every axis, index 0 is the easiest.
"""

from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from orchestrator.model.cell import Cell
from orchestrator.model.status import Status
from orchestrator.strategy.base import Step
from orchestrator.strategy.edge.evidence import Evidence, Inference, Known

Mask = NDArray[np.bool_]

# A real edge is ragged, so without short tries the last few levels up to a row's limit all run.
# That margin is one level for every LEVELS_PER_MARGIN in the row, kept within the bounds of MARGINS.
MARGINS, LEVELS_PER_MARGIN = (2, 5), 6
MAX_SCANNED_LEVELS = 64  # the easiest row runs level by level, to find stripes of failures, unless it is longer
PROBE_SHARE = 4  # a probe goes a quarter into the unknown, not half, since a failure costs more than a pass
COARSE_ROWS = 6
STRIPE_FAILURES = 3
# If the easiest level fails, levels at these shares of the way to the hardest run too: a device may work only there.
LOOKS_FURTHER = tuple(eighths / 8 for eighths in range(1, 8))

_FAILURES = (Known.FAILED, Known.LOST)
_FINAL = (*_FAILURES, Known.PASSED, Known.STUCK)


class Stage(IntEnum):
    """A device takes all its sheets through one stage before the next."""

    COARSE = 0
    EDGE = 1
    LIMITS = 2
    DOUBTS = 3


def spread(values: NDArray[np.int64]) -> NDArray[np.int64]:
    """Return, for each level, the highest value at that level or at any easier one."""
    for axis in range(values.ndim):
        values = np.maximum.accumulate(values, axis)
    return values


def limits(safe: Mask) -> Mask:
    """Return the levels that are the last safe one along some axis."""
    found = np.zeros_like(safe)
    for axis in (axis for axis in range(safe.ndim) if safe.shape[axis] > 1 or axis == safe.ndim - 1):
        found |= safe & (np.flip(np.flip(safe, axis).cumsum(axis), axis) == 1)
    return found


def _has_beyond(marked: Mask, axes: Iterable[int]) -> Mask:
    """Return the levels for which another marked level is at least as hard along these axes."""
    counts = marked.astype(np.int64)
    for axis in axes:
        counts = np.flip(np.flip(counts, axis).cumsum(axis), axis)
    return counts > marked


class Sheet:
    def __init__(
        self, shape: tuple[int, ...], cells: Iterable[tuple[int, Cell]], evidence: Evidence, *, short_tries: bool
    ) -> None:
        """Take the cells easiest first, each with its level as an index into the flattened shape."""
        self._shape, self._evidence = shape, evidence
        self._levels: dict[int, list[Cell]] = {}
        for level, cell in cells:
            if evidence.get(cell.id) is not Known.UNSUPPORTED:
                self._levels.setdefault(level, []).append(cell)
        self._short_tries = short_tries and len(self._levels) > 1
        failed, stuck = self._levels_with(*_FAILURES), self._levels_with(Known.STUCK)
        self.safe = self._mask(self._levels) & (self._spread([*failed, *stuck]) < 0)  # safe so far
        # A single lost device, or a single level without a verdict, may be an accident, so the search goes past it.
        first = [evidence.get(cell.id) for level in failed[:1] for cell in self._levels[level]]
        lone_loss = first.count(Known.LOST) == 1 and Known.FAILED not in first
        passed = self._mask(self._levels_with(Known.PASSED))
        failed, stuck, pass_beyond = failed[lone_loss:], stuck[1:], _has_beyond(passed, range(passed.ndim))
        failure_below, self._further = self._spread(failed), list[Cell]()
        if not self.safe.any():  # a device may work only in a window, and failures below that say nothing of the rest
            stuck = [level for level in stuck if not pass_beyond.flat[level]]
            failure_below = self._spread([level for level in failed if not pass_beyond.flat[level]])
            stripes = self._stripes(failed, _has_beyond(passed, [0]))
            failure_below, pass_beyond = np.where(stripes < 0, failure_below, stripes), pass_beyond & (stripes < 0)
            if not (passed.any() or len(self._levels_with(Known.LOST)) > 1):
                self._further = [cell for level in self._far_levels() for cell in self._first_repeats(level)][:1]
        self._failure_below: list[int] = failure_below.ravel().tolist()
        self._stuck_below: list[int] = self._spread(stuck).ravel().tolist()
        self._pass_beyond: list[bool] = pass_beyond.ravel().tolist()
        self._rows: dict[int, list[int]] = {}
        for level in np.flatnonzero(self.safe).tolist():
            self._rows.setdefault(level // shape[-1], []).append(level)
        self._margin = 1 if self._short_tries else int(np.clip(shape[-1] // LEVELS_PER_MARGIN, *MARGINS))

    def next_steps(self, in_full: Mask, *, coarse_first: bool) -> tuple[Stage, list[Step]]:
        """Return the first stage that has steps left, and its steps. `in_full` marks the levels at a limit."""
        coarse = list(self._tries() if self._short_tries else self._walk(self._coarse_rows(coarse_first)))
        if coarse:
            return Stage.COARSE, coarse
        if edge := list(self._walk(self._rows)):
            return Stage.EDGE, edge
        if at_limits := [Step(c) for level in np.flatnonzero(in_full).tolist() for c in self._open(level)]:
            return Stage.LIMITS, at_limits
        return Stage.DOUBTS, list(map(Step, self._further or self._doubts()))

    def inferences(self, in_full: Mask) -> Iterator[tuple[Cell, Inference]]:
        required = in_full.ravel().tolist()
        for row in self._rows.values():
            if self._window(row):
                continue
            inference = Inference(Status.INFERRED_PASS, tuple(c for c in self._levels[row[-1]] if c.repeat == 1))
            for level in (level for level in row if not required[level] and not self._untried(level)):
                open_cells = (cell for cell in self._open(level) if self._evidence.get(cell.id) is not Known.OWED)
                yield from ((cell, inference) for cell in open_cells)
        causes: dict[int, Inference] = {}
        for level in () if self._further else self._levels:
            if (cause := self._failure_below[level]) >= 0 and not self._pass_beyond[level]:
                if cause not in causes:
                    failed = [cell for cell in self._levels[cause] if self._evidence.get(cell.id) in _FAILURES]
                    causes[cause] = Inference(Status.INFERRED_FAIL, tuple(failed[:1]))
                yield from ((cell, causes[cause]) for cell in self._open(level))

    def _stripes(self, failed: Sequence[int], pass_in_column: Mask) -> NDArray[np.int64]:
        """Return, for each level, the last of several consecutive failures earlier in its column, or else -1.

        A plane may fail in stripes, between columns that pass. Without this, every level of a stripe would have to run.
        """
        marked = np.where(pass_in_column, -1, self._marked(failed))
        so_far = (marked >= 0).cumsum(0)
        in_a_row = so_far - np.maximum.accumulate(np.where(marked < 0, so_far, 0), 0)
        return np.maximum.accumulate(np.where(in_a_row >= STRIPE_FAILURES, marked, -1), 0)

    def _far_levels(self) -> Iterator[int]:
        """Yield levels along the diagonal from the easiest level that the device has to its hardest."""
        levels = list(self._levels)
        places = np.array(np.unravel_index(np.array(levels, int), self._shape)).T
        for share in LOOKS_FURTHER if levels else ():
            wanted = np.ceil(places.min(0) + share * np.ptp(places, axis=0))
            yield levels[int(np.abs(places - wanted).sum(1).argmin())]

    def _tries(self) -> Iterator[Step]:
        return (Step(cell, True) for row in self._rows.values() for level in row for cell in self._untried(level))

    def _untried(self, level: int) -> list[Cell]:
        cells = self._levels[level] if self._short_tries else ()
        return [cell for cell in cells if cell.repeat == 1 and cell.id not in self._evidence]

    def _coarse_rows(self, several: bool) -> list[int]:
        every = max(1, int(np.prod(self._shape[:-1])) // (COARSE_ROWS - 1))
        return [number for number in self._rows if number % every == 0] if several else list(self._rows)[:1]

    def _walk(self, numbers: Iterable[int]) -> Iterator[Step]:
        """Yield the steps for these rows. Each starts just below the easier rows' bound, so it seldom fails twice."""
        easiest = next(iter(self._rows), None)
        for number in numbers:
            row, width = self._rows[number], self._shape[-1]
            own = (self._levels.get(level, ()) for level in range(number * width, (number + 1) * width))
            failures = sum(self._evidence.get(cell.id) in _FAILURES for cells in own for cell in cells)
            if not self._short_tries and number == easiest and len(self._shape) > 1 and width <= MAX_SCANNED_LEVELS:
                yield from (Step(cell) for level in row for cell in self._open(level) if cell.repeat == 1)
            elif not self._short_tries and (number == easiest or failures > 1) and (probe := self._probe(row)):
                yield from map(Step, probe)
                return
            else:
                yield from map(Step, self._window(row))

    def _probe(self, row: Sequence[int]) -> list[Cell]:
        """Return the cells of one level that narrows down the row's limit, or none if the margin covers the rest."""
        reached = max((place + 1 for place, level in enumerate(row) if not self._first_repeats(level)), default=0)
        unknown = len(row) - reached
        return self._first_repeats(row[reached + unknown // PROBE_SHARE]) if unknown > self._margin else []

    def _window(self, row: Sequence[int]) -> list[Cell]:
        """Return the cells that have yet to run at a row's limit and in the margin below it."""
        return [*(c for level in row[-self._margin : -1] for c in self._first_repeats(level)), *self._open(row[-1])]

    def _doubts(self) -> Iterator[Cell]:
        """Yield the cells that can't be inferred: owed ones, and those past an accident or before a harder pass."""
        safe = self.safe.ravel().tolist()
        for level in self._levels:
            if safe[level]:
                yield from (cell for cell in self._open(level) if self._evidence.get(cell.id) is Known.OWED)
            elif self._stuck_below[level] < 0 and (self._failure_below[level] < 0 or self._pass_beyond[level]):
                yield from self._open(level)

    def _open(self, level: int) -> list[Cell]:
        return [cell for cell in self._levels.get(level, ()) if self._evidence.get(cell.id) not in _FINAL]

    def _first_repeats(self, level: int) -> list[Cell]:
        return [cell for cell in self._open(level) if cell.repeat == 1]

    def _levels_with(self, *kinds: Known) -> list[int]:
        evidence = self._evidence
        return [level for level, cells in self._levels.items() if any(evidence.get(c.id) in kinds for c in cells)]

    def _mask(self, levels: Iterable[int]) -> Mask:
        mask = np.zeros(self._shape, bool)
        mask.flat[list(levels)] = True
        return mask

    def _spread(self, levels: Sequence[int]) -> NDArray[np.int64]:
        """Return, for each level, one of these levels that is no harder, or -1 where there is none."""
        return spread(self._marked(levels))

    def _marked(self, levels: Sequence[int]) -> NDArray[np.int64]:
        marked = np.full(self._shape, -1, np.int64)
        marked.flat[list(levels)] = levels
        return marked
