"""A metric's values over one attempt: in bounded memory, as one figure, and as a trace of how it began and ended."""

import itertools
import math
import statistics
from collections.abc import Sequence
from dataclasses import replace

from orchestrator.model.better import counts_errors
from orchestrator.model.cell import PACE, Trace
from orchestrator.model.experiment import Better

MIN_POINTS = 4
TRACE_POINTS = 24
LATE_SHARE = 0.2
MIN_LATE_S = 0.5  # at its power cap a healthy GPU dips by 15% about once a second, for less than this
MIN_TIMED_S = 1.0  # values that came faster than this were printed together, and only their order counts
MIN_CLOCKED_S = 2.0  # a speed that gridsoak times itself says nothing over less
STEEP_LOSS = 0.25


class Series:
    """Holds any number of values in bounded memory: past `limit`, every second one is dropped."""

    def __init__(self, limit: int) -> None:
        self.values: list[float] = []
        self.times_s: list[float] = []
        self.count = 0
        self._limit, self._step = limit, 1
        self._exact = {"min": math.inf, "max": -math.inf, "sum": 0.0, "last": 0.0}

    def add(self, value: float, at_s: float = 0.0) -> None:
        if self.count % self._step == 0:
            self.values.append(value)
            self.times_s.append(at_s)
            if len(self.values) > self._limit:
                self.values, self.times_s, self._step = self.values[::2], self.times_s[::2], self._step * 2
        self.count += 1
        exact = self._exact
        exact.update(min=min(exact["min"], value), max=max(exact["max"], value), last=value)
        exact["sum"] += value

    def rescale(self, factor: float) -> None:
        self.values = [value * factor for value in self.values]
        self._exact = {name: value * factor for name, value in self._exact.items()}

    def reduced(self, how: str) -> float:
        if how == "count":
            return float(self.count)
        if how == "median":
            return statistics.median(self.values)
        return self._exact["sum"] / self.count if how == "mean" else self._exact[how]

    @property
    def span_s(self) -> float:
        return self.times_s[-1] - self.times_s[0] if self.times_s else 0.0

    def trace(self, metric: str, chip: int | None, better: Better) -> Trace | None:
        first = next((place for place, value in enumerate(self.values) if value), len(self.values))
        values, times_s = self.values[first:], self.times_s[first:]
        is_count = better == "lower" and counts_errors(metric)  # a count of errors may well rise as it goes
        if better == "none" or is_count or len(values) < MIN_POINTS:
            return None
        timed, sign = self.span_s >= MIN_TIMED_S, -1 if better == "lower" else 1

        def last(share: float, at_least_s: float = 0.0) -> int:
            count = max(1, round(share * len(values)))
            if not timed:
                return count
            # A device that has slowed gives few values for its time, so choose the late values by their age too.
            ages_s = [times_s[-1] - at_s for at_s in times_s[len(values) // 2 :]]
            return max(min(count, sum(a <= share * self.span_s for a in ages_s)), sum(a <= at_least_s for a in ages_s))

        def ends(first_count: int, last_count: int, least_loss: float) -> tuple[float, float, bool]:
            early, late = statistics.median(values[:first_count]), statistics.median(values[-last_count:])
            merits = [sign * v for v in values[:first_count]], [sign * v for v in values[-max(2, last_count) :]]
            return early, late, sign * (early - late) > least_loss * abs(early) and _dropped(*merits)

        # The early speed is that of a whole half, so that a boost at the start is not taken for the device's speed.
        half = len(values) // 2
        usual = (half, last(LATE_SHARE, MIN_LATE_S))
        # No power cap explains a steep loss, so that is also sought where it began earlier or later.
        others = [(half, last(LATE_SHARE)), (half, last(LATE_SHARE / 2)), (max(2, len(values) // 3), usual[1])]
        steep = (found for counts in (usual, *others) if (found := ends(*counts, STEEP_LOSS))[2])
        chosen = next(steep, None) or ends(*usual, 0.0)
        return Trace(metric, chip, better, *chosen, _thinned(values), _thinned(times_s) if timed else ())


def pace_trace(counts: Series) -> Trace | None:
    """Return the trace of a counter's pace. Steps are pooled, since lines may come in bursts.

    A pace also shows the program's own pauses, so only a steep loss counts as a drop.
    """
    if counts.span_s < MIN_CLOCKED_S:
        return None
    rates, (from_s, done) = Series(TRACE_POINTS * 2), (counts.times_s[0], counts.values[0])
    for at_s, count in zip(counts.times_s, counts.values, strict=True):
        if at_s - from_s >= counts.span_s / TRACE_POINTS / 2 and count > done:
            rates.add((count - done) / (at_s - from_s), at_s)
            from_s, done = at_s, count
    trace = rates.trace(PACE, None, "higher")
    return trace and replace(trace, dropped=trace.dropped and trace.late < (1 - STEEP_LOSS) * trace.early)


def _dropped(early: Sequence[float], late: Sequence[float]) -> bool:
    """Return whether the late values lie below the early ones by more than scatter, a rhythm or one odd value."""
    usual = statistics.median(early)
    gap = usual - statistics.median(late)
    scatter = 1.48 * statistics.median(abs(value - usual) for value in early)  # a standard deviation, robustly
    low_early, high_late = sorted(early)[len(early) // 4], sorted(late)[-1 - (len(late) - 1) // 3]
    return gap > 3 * scatter and high_late < min(low_early, usual - gap / 4)


def _thinned(values: Sequence[float]) -> tuple[float, ...]:
    points = min(TRACE_POINTS, len(values))
    edges = [len(values) * place // points for place in range(points + 1)]
    return tuple(float(f"{statistics.median(values[a:b]):.4g}") for a, b in itertools.pairwise(edges))
