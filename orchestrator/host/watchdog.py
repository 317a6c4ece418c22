"""The `start`, `stall` and `total` limits of one attempt. It is given the time, and reads no clock."""

import math

from orchestrator.model.experiment import Timeouts
from orchestrator.model.status import Status
from workloads.units import format_duration


class Watchdog:
    def __init__(self, timeouts: Timeouts, *, counts: bool) -> None:
        """`counts` is False for a command without a progress pattern, which has `total` alone."""
        self.done: int | None = None
        self.advanced_at_s: float | None = None
        self._timeouts, self._counts, self._began_s = timeouts, counts, math.inf
        self._highest = self._last = -math.inf
        self._rises = 0

    def start(self, now_s: float) -> None:
        self._began_s = now_s

    def saw(self, counter: float, now_s: float) -> None:
        # A counter may start again for a program's next phase. Two rises in a row tell that from two stuck
        # counters that are printed in turn.
        if counter != self._last:
            self._rises = self._rises + 1 if counter > self._last else 0
            if counter > self._highest or self._rises >= 2:
                self.advanced_at_s = now_s
        self._highest, self._last, self.done = max(self._highest, counter), counter, int(counter)

    def deadline_s(self) -> float:
        return min(self._progress_deadline_s(), self._total_deadline_s())

    def verdict(self, now_s: float) -> tuple[Status, str] | None:
        if now_s < self.deadline_s():
            return None
        limits = self._timeouts
        if self._progress_deadline_s() <= self._total_deadline_s():
            if self.advanced_at_s is None:
                return Status.HUNG, f"no progress within the start limit of {format_duration(limits.start_s)}"
            return (Status.HUNG, f"no progress for {format_duration(limits.stall_s)} after iteration {self.done:,}")
        total = format_duration(limits.total_s or 0)
        if self.advanced_at_s is None:
            return Status.HUNG, f"not finished within the total limit of {total}, and no progress seen"
        return Status.TIMED_OUT, f"reached the total limit of {total} at iteration {self.done:,}"

    def _progress_deadline_s(self) -> float:
        if not self._counts:
            return math.inf
        if self.advanced_at_s is None:
            return self._began_s + self._timeouts.start_s
        return self.advanced_at_s + self._timeouts.stall_s

    def _total_deadline_s(self) -> float:
        return self._began_s + (self._timeouts.total_s or math.inf)
