"""Spreads the few retries of a workload that has never begun over cells far apart, since one of them may work."""

from orchestrator.results.cells import Attempt, Track
from orchestrator.results.starts import TRIES
from orchestrator.strategy.agenda import Agenda
from orchestrator.strategy.base import Step


class Scout:
    def __init__(self, agenda: Agenda) -> None:
        self._agenda = agenda

    def next(self, track: Track, firmware: str | None) -> Step | None:
        agenda = self._agenda
        tries = agenda.history.starts.tries(track.cells[0].cell, firmware, agenda.driver_number) if track.cells else {}
        for workload in (workload for workload in tries if 0 < tries[workload] < TRIES):
            own = (e for e in track.cells if (e.cell.workload, e.cell.firmware) == (workload, firmware))
            # Go half of the way through the untried cells, and the next time three quarters.
            if untried := [entry for entry in own if not entry.attempts and agenda.owes_verdict(entry)]:
                return Step(untried[len(untried) * (1 + tries[workload]) // 4].cell)
        return None

    def learn(self, attempt: Attempt) -> None:
        """Do nothing, since the history has all that this strategy needs."""

    def settle(self) -> None:
        """Do nothing, since this strategy infers nothing."""

    def left(self, track: Track) -> int:
        return 0  # the next strategy counts these cells

    def ahead(self, track: Track) -> list[tuple[Step, float]]:
        return []
