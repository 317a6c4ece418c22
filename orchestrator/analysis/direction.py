"""Infers which end of an axis is the harder one, where the experiment does not say."""

from collections import Counter
from collections.abc import Hashable, Iterable

from orchestrator.model.experiment import Direction

MAJORITY = 2  # a direction needs this many times the other's votes, not all, since real failures are scattered


def infer_direction(verdicts: Iterable[tuple[Hashable, float, bool]]) -> Direction | None:
    """Return the end of the axis at which failures lie, or None if that is unclear.

    Each verdict is a cell's line, its level, and whether it failed. The cells of a line differ only in level.
    Every pair of a pass and a failure in one line is a vote for the side that the failure is on.
    """
    votes: Counter[Direction] = Counter()
    below: Counter[tuple[Hashable, bool]] = Counter()
    at: Counter[tuple[Hashable, float, bool]] = Counter()
    for line, level, failed in sorted(verdicts, key=lambda verdict: verdict[1]):
        votes["high" if failed else "low"] += below[line, not failed] - at[line, level, not failed]
        below[line, failed] += 1
        at[line, level, failed] += 1
    sides: tuple[Direction, ...] = ("high", "low")
    return next((side for side in sides if votes[side] >= max(1, MAJORITY * (votes.total() - votes[side]))), None)
