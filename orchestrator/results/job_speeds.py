"""Which jobs count as slow, for the search for a slow member or link."""

import statistics
from collections import defaultdict
from collections.abc import Iterator, Sequence

from orchestrator.model.cell import point_key
from orchestrator.model.experiment import GROSS_GAP, Experiment
from orchestrator.model.status import Status
from orchestrator.results.cells import Attempt, CellHistory


class JobSpeeds:
    def __init__(self, experiment: Experiment, jobs: Sequence[CellHistory]) -> None:
        """Take the experiment's own `jobs`, without trials.

        Pairs are left to the judge, which ranks them within tiers.
        """
        self._experiment = experiment
        merits: dict[tuple[object, ...], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
        for entry in (entry for entry in jobs if not experiment.workloads[entry.cell.workload].is_of_pairs):
            for attempt, metric, merit in _merits(entry):
                merits[_peer_key(attempt, metric)][entry.cell.owner].append(merit)
        self._by_job = {key: {job: statistics.median(own) for job, own in each.items()} for key, each in merits.items()}

    def slow_attempts(self, entries: Sequence[CellHistory]) -> set[Attempt]:
        """Return the slow attempts among one job and its trials.

        A trial is slow if its speed is nearer to that of the slow job than to the speed that the job should have had.

        Trials are not compared with one another, since sound links come in tiers of speed. But a ring is as fast as its
        slowest step, so a sound part is no slower than a sound whole.
        """
        slow, bars = set(), {}
        for attempt, metric, merit in (each for entry in entries if not entry.cell.round for each in _merits(entry)):
            if (owed := self._missed(attempt, metric)) is not None and merit < owed:
                slow.add(attempt)
                bars[metric] = (merit + owed) / 2
        trials = (each for entry in entries if entry.cell.round for each in _merits(entry))
        return slow | {attempt for attempt, metric, merit in trials if metric in bars and merit < bars[metric]}

    def _missed(self, attempt: Attempt, metric: str) -> float | None:
        """Return the floor or the peers' median that the attempt's job falls short of, or None if it reaches both."""
        if (by_job := self._by_job.get(_peer_key(attempt, metric))) is None:
            return None
        own, rules = by_job[attempt.cell.owner], self._experiment.outliers
        if (floor := rules.floor_of(attempt.cell.board, metric)) is not None and own < (
            floor := floor if own >= 0 else -floor
        ):
            return floor
        if not (peers := [merit for job, merit in by_job.items() if job != attempt.cell.owner]):
            return None
        usual, gap = statistics.median(peers), rules.slow if len(peers) > 1 else max(rules.slow, GROSS_GAP)
        return usual if usual - own > gap * abs(usual) else None


def _peer_key(attempt: Attempt, metric: str) -> tuple[object, ...]:
    cell, conditions = attempt.cell, attempt.conditions
    ran = (conditions.length, frozenset(conditions.program.values()), frozenset(conditions.firmware))
    return point_key(cell.point), cell.board, len(cell.members), metric, *ran


def _merits(entry: CellHistory) -> Iterator[tuple[Attempt, str, float]]:
    """Yield the speeds of the cell's full passes, without those of single chips.

    Where lower is better the value is negated, so that more is always better.
    """
    for attempt, outcome in entry.counted():
        found = defaultdict(list)
        for each in outcome.measurements if outcome.status is Status.PASSED and not attempt.short else ():
            if each.chip is None and each.better != "none":
                found[each.metric].append(each.value if each.better == "higher" else -each.value)
        yield from ((attempt, metric, statistics.median(values)) for metric, values in found.items())
