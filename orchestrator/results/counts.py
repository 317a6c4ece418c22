"""Finds passes that counted far less than their command does elsewhere, and so have not done their work.

Programs count in their own units, so only other attempts can say how much is the whole.
"""

import statistics
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

from orchestrator.model.cell import PACE, Outcome, point_key
from orchestrator.model.experiment import GROSS_GAP, Workload
from orchestrator.model.status import Status
from orchestrator.model.suite import TEST
from orchestrator.results.cells import Attempt

LEAST_SHARE = 0.6
LEAST_SHARE_IF_TIMED = 0.25  # for counts under a `duration` and for matches of `alive`, which scatter as speeds do
LEAST_TELLING_COUNT = 10  # a smaller one may equal `iterations` by chance


@dataclass
class _Tally:
    """Passes that should count alike."""

    passes: list[Attempt] = field(default_factory=list)
    best: Attempt | None = None


class Counts:
    def __init__(self) -> None:
        self._of_peers: dict[tuple[object, ...], _Tally] = defaultdict(_Tally)
        # The best pass here is one that counted exactly its iterations.
        self._of_workload: dict[object, _Tally] = defaultdict(_Tally)

    def add(self, attempt: Attempt, workload: Workload) -> Iterator[Attempt]:
        """Take in an attempt's outcome. Yield the attempts that it shows to be too short, and set their `shortfall`."""
        outcome, cell = attempt.outcome, attempt.cell
        if not outcome or outcome.status is not Status.PASSED or workload.builtin or not _size(attempt)[1]:
            return
        if not attempt.short:
            peers = self._of_peers[cell.board, len(cell.members), point_key(cell.point), attempt.conditions.length]
            for each, best in _joined(peers, attempt, leads=not peers.best or _size(attempt) > _size(peers.best)):
                if why := _against_a_peer(each, best, workload):
                    each.shortfall = why
                    yield each
        # Once a workload has counted the iterations that it was given, we know that it counts iterations at every
        # point.
        if workload.takes_iterations and not workload.duration_s and (done := outcome.iterations_done) is not None:
            family = workload.suite and workload.suite.family(cell.point[TEST])  # each test has a unit of its own
            tally, asked = self._of_workload[workload.name, family], _asked(attempt, workload)
            tells = not tally.best and asked - 1 <= done <= asked and done >= LEAST_TELLING_COUNT
            for each, _ in _joined(tally, attempt, leads=tells):
                if (done := _size(each)[1]) + 1 < LEAST_SHARE * (asked := _asked(each, workload)):
                    each.shortfall = f"it ended well, but counted {done:,} of its {asked:,} iterations"
                    yield each


def _joined(tally: _Tally, new: Attempt, *, leads: bool) -> Iterator[tuple[Attempt, Attempt]]:
    """Add a pass to the tally. Yield each pass that must now be compared with the best one, paired with that best."""
    tally.passes.append(new)
    tally.best = new if leads else tally.best
    if tally.best:
        yield from ((each, tally.best) for each in (tally.passes if leads else [new]) if not each.shortfall)


def _asked(attempt: Attempt, workload: Workload) -> int:
    return (
        min(workload.short_iterations or 1, attempt.conditions.length) if attempt.short else attempt.conditions.length
    )


def _size(attempt: Attempt) -> tuple[int, int]:
    """Return how many chips the attempt counted on, and its count. Without a counter, signs of life are counted."""
    assert attempt.outcome
    done = attempt.outcome.iterations_done
    return attempt.outcome.chips_counted, attempt.outcome.signs_of_life if done is None else done


def _against_a_peer(attempt: Attempt, best: Attempt, workload: Workload) -> str | None:
    assert attempt.outcome and best.outcome
    (chips, done), (most_chips, most) = _size(attempt), _size(best)
    has_counter, ran_as_long = (
        attempt.outcome.iterations_done is not None,
        _ran_s(attempt.outcome) >= _ran_s(best.outcome) / 2,
    )
    if chips < most_chips:
        return f"it ended well, but counted on {chips} of the {most_chips} chips that {best.cell.owner} did"
    if done + 1 >= most * (LEAST_SHARE if has_counter and not workload.duration_s else LEAST_SHARE_IF_TIMED):
        return None
    # The judge will fail a device that worked as long but far slower. Setting its pass aside would lose that finding.
    if ran_as_long and (not has_counter or _is_far_slower(attempt.outcome, best.outcome)):
        return None
    what = f"counted {done:,}" if has_counter else f"gave {done:,} signs of life"
    return f"it ended well, but {what}, where {best.cell.owner} had {most:,}"


def _ran_s(outcome: Outcome) -> float:
    return (outcome.ended_at or 0) - (outcome.started_at or 0)


def _is_far_slower(own: Outcome, best: Outcome) -> bool:
    speeds = {(each.metric, each.chip): each.value * each.scale for each in best.measurements}
    gaps = [
        (usual - each.value * each.scale) / usual * {"higher": 1, "lower": -1, "none": 0}[each.better]
        for each in own.measurements
        if (usual := speeds.get((each.metric, each.chip)))
    ]
    for pace in (statistics.median(each.values) for each in own.traces if each.metric == PACE):
        gaps.append(1 - pace * _ran_s(best) / (best.iterations_done or 1))
    return any(gap >= GROSS_GAP for gap in gaps)
