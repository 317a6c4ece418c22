"""What a proof and a bisection share: they group cells into batches, and cache a plan for each until it changes."""

from collections import defaultdict
from collections.abc import Callable
from typing import Generic, TypeVar

from orchestrator.model.proof import Unit
from orchestrator.results.cells import CellHistory, Track
from orchestrator.results.history import History
from orchestrator.results.samples import Batch, Tallies, batches

Plan = TypeVar("Plan")


class Batched(Generic[Plan]):
    def __init__(
        self, history: History, unit: Unit, plan_for: Callable[[Batch], Plan], along: str | None = None
    ) -> None:
        self.tallies = Tallies(history.created.experiment, unit)
        self._history, self._plan_for, self._along = history, plan_for, along
        self._shape: object = None
        self._all: list[Batch] = []
        self._of_track: dict[Track, list[Batch]] = {}
        self._of_entry: dict[CellHistory, Batch] = {}
        self._plans: dict[Batch, tuple[object, Plan]] = {}

    def all(self) -> list[Batch]:
        self._refresh()
        return self._all

    def of_track(self, track: Track) -> list[Batch]:
        self._refresh()
        return self._of_track.get(track, [])

    def of_entry(self, entry: CellHistory) -> Batch | None:
        self._refresh()
        return self._of_entry.get(entry)

    def plan(self, batch: Batch) -> Plan:
        if self._plans.get(batch, (None,))[0] != (version := batch.version):
            self._plans[batch] = version, self._plan_for(batch)
        return self._plans[batch][1]

    def is_in_vain(self, entry: CellHistory, driver_number: int) -> bool:
        return entry.is_in_vain(driver_number, lambda attempt: any(self.tallies.of_attempt(entry, attempt)))

    def _refresh(self) -> None:
        """Rebuild the batches if the cells have changed, as when a host joins or a check shows other firmware."""
        history = self._history
        if self._shape == (shape := [(len(t.cells), t.current, t.firmware) for t in history.tracks.all]):
            return
        self._shape, self._plans, self._of_track = shape, {}, defaultdict(list)
        self._all = batches(history.created.experiment, history.cells.values(), self._along)
        self._of_entry = {entry: batch for batch in self._all for entry in batch.entries}
        for batch in self._all:
            for track in batch.by_track:
                self._of_track[track].append(batch)
