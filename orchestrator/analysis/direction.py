"""The order of an axis's values, and which end is the harder one where the experiment does not say."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

from orchestrator.model.experiment import Direction
from orchestrator.model.quantity import parse_quantity

MAJORITY = 2  # real silicon is speckled, so one way need not have every vote


def in_order(axis: str, values: Sequence[str]) -> Sequence[str]:
    """Amounts with units, such as 850mV or 64k, go by size. All else stays as the matrix has it."""
    sizes = {text: quantity.value for text in values if (quantity := parse_quantity(text))}
    return (
        sorted(values, key=sizes.__getitem__)
        if len(sizes) == len(values) and axis not in ("firmware", "workload")
        else values
    )


def infer_direction(verdicts: Iterable[tuple[Hashable, float, bool]]) -> Direction | None:
    """From each cell's line, level and whether it failed. The cells of a line differ in the level alone.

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
