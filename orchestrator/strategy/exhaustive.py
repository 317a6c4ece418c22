"""Runs every cell that is owed, in the matrix's order."""

from collections import deque
from collections.abc import Callable, Iterator
from itertools import islice

from orchestrator.model.firmware import flash_order
from orchestrator.results.cells import Attempt, CellHistory, Track
from orchestrator.results.history import History
from orchestrator.strategy.base import Step, first_on

_Queues = dict[str | None, deque[CellHistory]]  # by firmware label


class Exhaustive:
    def __init__(self, history: History, owes: Callable[[CellHistory], bool]) -> None:
        self._experiment, self._owes = history.created.experiment, owes
        self._queues: dict[Track, tuple[int, _Queues]] = {}  # each with the revision that it was made at

    def next(self, track: Track, firmware: str | None) -> Step | None:
        return first_on(map(self._head, self._queues_of(track).values()), firmware)

    def learn(self, attempt: Attempt) -> None:
        """Do nothing, since no outcome changes the order of the cells."""

    def settle(self) -> None:
        """Do nothing, since this strategy infers nothing."""

    def left(self, track: Track) -> int:
        queues = self._queues_of(track).values()
        return sum(
            -(-len(queue) // (len(queue[-1].pool.entries) if queue[-1].pool else 1)) for queue in queues if queue
        )

    def ahead(self, track: Track) -> Iterator[tuple[Step, float]]:
        owed = (entry for queue in self._queues_of(track).values() for entry in queue)
        return ((Step(entry.cell), 1 / len(entry.pool.entries) if entry.pool else 1) for entry in owed)

    def _head(self, queue: deque[CellHistory]) -> Step | None:
        while queue and not self._owes(queue[0]):
            queue.popleft()
        if not queue or queue[0].pool:  # another device may take a spread workload's next cell
            return Step(queue[0].cell) if queue else None
        return Step(queue[0].cell, later=(each.cell for each in islice(queue, 1, None) if self._owes(each)))

    def _queues_of(self, track: Track) -> _Queues:
        if self._queues.get(track, (None,))[0] != track.revision:
            labels = flash_order(self._experiment, track.members[0].host, self._experiment.axes.get("firmware", ()))
            queues: _Queues = {label: deque() for label in labels} or {None: deque()}
            for entry in filter(self._owes, track.cells):
                queues[entry.cell.firmware].append(entry)
            self._queues[track] = track.revision, queues
        return self._queues[track][1]
