"""The interface between a strategy and the scheduler."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, Protocol

from orchestrator.model.cell import Cell
from orchestrator.model.records import Record
from orchestrator.results.cells import Attempt, CellHistory, Track

Write = Callable[[Record], None]  # once it returns, the record is in the journal and in the history


class Step(NamedTuple):
    cell: Cell
    short: bool = False  # a search's short try
    later: Iterable[Cell] | None = None  # the cells sure to follow, if known. Read this iterator at once
    iterations: int | None = None  # replaces the cell's own length


class Strategy(Protocol):
    """Chooses cells. Leases, resets, flashes and what must run beside a cell are left to the scheduler.

    A strategy that is given a `Write` may add cells as the run goes, or record what it infers.
    """

    def next(self, track: Track, firmware: str | None) -> Step | None:
        """Return what to run next on these devices. It may be asked repeatedly, and must not assume that a step ran.

        `firmware` is the label that they run. A step on another label means that going on needs a flash.
        """

    def learn(self, attempt: Attempt) -> None:
        """Take note that this attempt has ended. Its outcome is already in the history."""

    def left(self, track: Track) -> int:
        """Return how many further steps the strategy foresees, for the progress display."""

    def ahead(self, track: Track) -> Iterable[tuple[Step, float]]:
        """The steps that `left` counts, each with how often these devices are likely to take it. This may be slow."""

    def settle(self) -> None:
        """Record what follows from the history, after it has changed by something other than an outcome."""


class Sampler(Strategy, Protocol):
    """A strategy that repeats cells, whatever verdicts they have, until its question is answered."""

    def wants(self, entry: CellHistory) -> bool:
        """Return whether the strategy may yet ask for this cell."""


def first_on(steps: Iterable[Step | None], firmware: str | None) -> Step | None:
    """Return the first step that needs no flash, or else the first step."""
    first = None
    for step in filter(None, steps):
        if step.cell.firmware == firmware:
            return step
        first = first or step
    return first
