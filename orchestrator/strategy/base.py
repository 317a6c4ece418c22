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
    later: Iterable[Cell] | None = None  # those that follow it whatever comes of it, if known. To be read at once
    iterations: int | None = None  # in place of the cell's own


class Strategy(Protocol):
    """It chooses cells. Leases, resets, flashes and who must run beside a cell are the scheduler's business.

    One that is given a `Write` may add cells as the run goes, with `HostPlanned`, or say what it infers.
    """

    def next(self, track: Track, firmware: str | None) -> Step | None:
        """What to run next on these devices. It may be asked any number of times, and takes nothing for done.

        `firmware` is the label that they run. A step on another label says that only a flash would let it go on.
        """

    def learn(self, attempt: Attempt) -> None:
        """That attempt has an outcome, which is in the history."""

    def left(self, track: Track) -> int:
        """How many steps it has in view, for the display."""

    def ahead(self, track: Track) -> Iterable[tuple[Step, float]]:
        """The steps that `left` counts, each with how often these devices are likely to take it. This may be slow."""

    def settle(self) -> None:
        """Writes what follows from the history, where that has changed other than by an outcome."""


class Sampler(Strategy, Protocol):
    """A strategy that repeats cells, whatever verdicts they have, until its question is answered."""

    def wants(self, entry: CellHistory) -> bool:
        """Whether it may yet ask for this cell."""


def first_on(steps: Iterable[Step | None], firmware: str | None) -> Step | None:
    """The first that needs no flash, or else the first."""
    first = None
    for step in filter(None, steps):
        if step.cell.firmware == firmware:
            return step
        first = first or step
    return first
