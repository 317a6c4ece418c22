"""One counter of a workload: whether it moves, and how much work it has counted in all."""

import math

from orchestrator.model.untrusted import MAX_COUNT


class Counter:
    """Follows a counter that may count up or down, and may start afresh for each phase of its program."""

    def __init__(self) -> None:
        self.left_zero = False
        self.has_moved = False
        self._longest_rise = self._longest_fall = 0.0
        self._last: float | None = None
        self.highest, self._lowest = -math.inf, math.inf
        self._streak = 0  # rises in a row, or falls as a negative number
        self._downward = 0  # evidence of a countdown: falls, less a penalty for each rise
        self._fallen = 0.0
        self._afresh = False  # its last value began a new phase
        self._phase: float | None = None  # the length of the previous phase
        self._wound_up = False  # its last rise looked like a countdown's new start
        self._peak = self._earlier = 0.0  # the peak of this phase, and the sum of the earlier phases' peaks
        self._doubted: float | None = None  # the peak before a new start that no later value has confirmed

    @property
    def done(self) -> int:
        return min(MAX_COUNT, int(self._fallen if self._downward > 0 else self._earlier + self._peak))

    @property
    def even(self) -> bool:
        """Return False if the last phase differs in length from the one before, as its steps may then be other work."""
        return self._phase in (None, self._peak)

    @property
    def value(self) -> float:
        return self._last or 0.0

    @property
    def counts_down(self) -> bool:
        return self._downward > 0

    @property
    def longest_step(self) -> float:
        return self._longest_fall if self.counts_down else self._longest_rise

    @property
    def counted_down(self) -> bool:
        return self._downward > 0 and self._last == 0

    def saw(self, value: float) -> bool:
        """Take in the counter's next value, and return whether it is an advance."""
        last, self._last = self._last, value
        if value == last:
            return False
        self.left_zero |= value != 0
        streak = self._streak
        if last is not None:
            self.has_moved = True
            (self._rise if value > last else self._fall)(last, value)
        self._peak = max(self._peak, value)
        unseen = not self._lowest <= value <= self.highest
        self.highest, self._lowest = max(self.highest, value), min(self._lowest, value)
        # Two stuck counters printed in turn also go up and down, so a phase needs two steps one way. Its end is an
        # advance too, and so is the first step of the next.
        follows, self._afresh = (
            self._afresh,
            (streak >= 2 and self._doubted is not None) or (streak <= -2 and self._streak > 0 and self._wound_up),
        )
        return unseen or follows or self._afresh or self._streak >= 2 or (self._streak <= -2 and self._wound_up)

    def _rise(self, last: float, value: float) -> None:
        if self._doubted is not None and value >= self._doubted:  # the low value was another counter's
            self._earlier -= self._doubted
        self._longest_rise = max(self._longest_rise, value - last)
        self._doubted, self._wound_up = None, value >= 2 * last
        self._streak = max(self._streak, 0) + 1
        self._downward -= 2 if self._wound_up else 10  # a countdown may start afresh, but seldom creeps up

    def _fall(self, last: float, value: float) -> None:
        if self._streak > 0 and value <= last / 2:
            self._phase = self._peak
            self._earlier, self._doubted, self._peak = self._earlier + self._peak, self._peak, 0.0
        self._streak, self._downward = min(self._streak, 0) - 1, self._downward + 1
        self._fallen, self._longest_fall = self._fallen + last - value, max(self._longest_fall, last - value)
