"""How long a run will still take. Each cell that is owed is timed by its own kind, since cells differ in length."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.model.cell import Cell
from orchestrator.model.experiment import Company, Experiment
from orchestrator.model.suite import TEST
from orchestrator.strategy.base import Step

# A user's own axis may well set a command's length. We assume that it doesn't once this many values took about as long.
LEAST_VALUES_ALIKE = 3
MOST_RATIO_ALIKE = 2
_SAY_LITTLE_OF_LENGTH = ("firmware", "grid", "together", TEST)

_Point = tuple[tuple[str, str], ...]
_Kind = tuple[str, bool]  # a workload, and whether the attempt is a search's short try


class Running(NamedTuple):
    step: Step
    elapsed_s: float
    share: float  # how much of the step is done, or 0 if that is not known


class Guess(NamedTuple):
    seconds: float
    is_whole: bool  # False where it is only the least that the work will take


@dataclass
class _Mean:
    total_s: float = 0
    count: int = 0

    @property
    def seconds(self) -> float:
        return self.total_s / self.count


class TimeLeft:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment = experiment
        self._seen: dict[_Kind, dict[_Point, _Mean]] = defaultdict(lambda: defaultdict(_Mean))

    def learn(self, step: Step, seconds: float, *, passed: bool) -> None:
        """Record how long a step took.

        A failure that cut a set duration short says nothing of the next, and is ignored.
        """
        cell = step.cell
        if passed or not self._experiment.workloads[cell.workload].duration_at(cell.point):
            mean = self._seen[cell.workload, step.short][_point(cell)]
            mean.total_s += seconds
            mean.count += 1

    def guess(
        self,
        ahead: Mapping[str, Iterable[tuple[Step, float]]],
        running: Mapping[str, Running],
        neighbours: Mapping[str, Iterable[str]],
    ) -> Guess:
        """Return the time of the device that has the most to do. Work that keeps others waiting counts for them too."""
        lengths = _Lengths(self._experiment, self._seen, running.values())
        busy_s: dict[str, float] = defaultdict(float)
        is_whole, has_turns = True, self._experiment.together_axis

        def add(device: str, cell: Cell, guess: Guess, times: float) -> None:
            nonlocal is_whole
            is_whole = is_whole and guess.is_whole
            is_alone = has_turns and self._experiment.company(cell.point) is Company.ALONE
            for held in neighbours[device] if is_alone else (member.id for member in cell.members):
                busy_s[held] += guess.seconds * times

        for device, steps in ahead.items():
            now = running.get(device)
            if now:
                add(device, now.step.cell, lengths.rest_of(now), 1)
            for step, times in steps:
                is_under_way = now and now.step.cell.id == step.cell.id and now.step.short == step.short
                if (times := times - 1 if is_under_way else times) > 0:
                    add(device, step.cell, lengths.of(step), times)
        return Guess(max(busy_s.values(), default=0), is_whole)


class _Lengths:
    """What is known, at one moment, of the length of each kind of attempt."""

    def __init__(
        self, experiment: Experiment, seen: Mapping[_Kind, Mapping[_Point, _Mean]], running: Iterable[Running]
    ) -> None:
        self._workloads = experiment.workloads
        self._known: dict[tuple[int, bool], Guess] = {}
        self._seconds = {kind: {point: mean.seconds for point, mean in own.items()} for kind, own in seen.items()}
        for each in (each for each in running if each.share):
            own = self._seconds.setdefault((each.step.cell.workload, each.step.short), {})
            own.setdefault(_point(each.step.cell), each.elapsed_s / each.share)
        self._elsewhere = {kind: self._at_other_points(kind, own) for kind, own in self._seconds.items()}

    def of(self, step: Step) -> Guess:
        key = id(step.cell.point), step.short  # devices share their points, and a run may have a million cells
        return self._known.get(key) or self._known.setdefault(key, self._of(step))

    def _of(self, step: Step) -> Guess:
        cell = step.cell
        kind = cell.workload, step.short
        if (seconds := self._seconds.get(kind, {}).get(_point(cell))) is not None:
            return Guess(seconds, True)
        if not step.short and (duration_s := self._workloads[cell.workload].duration_at(cell.point)):
            return Guess(duration_s, True)
        return self._elsewhere.get(kind, Guess(0, False))

    def rest_of(self, running: Running) -> Guess:
        if running.share:
            return Guess(running.elapsed_s * (1 - running.share) / running.share, True)
        whole = self.of(running.step)
        is_overdue = running.elapsed_s > MOST_RATIO_ALIKE * whole.seconds + 1
        return Guess(max(0, whole.seconds - running.elapsed_s), whole.is_whole and not is_overdue)

    def _at_other_points(self, kind: _Kind, seconds: Mapping[_Point, float]) -> Guess:
        least, most = min(seconds.values()), max(seconds.values())
        is_alike = len(seconds) >= LEAST_VALUES_ALIKE and most <= MOST_RATIO_ALIKE * least
        if is_alike or self._workloads[kind[0]].builtin:
            return Guess(statistics.fmean(seconds.values()), True)
        return Guess(least, False)


def _point(cell: Cell) -> _Point:
    return tuple(item for item in cell.point.items() if item[0] not in _SAY_LITTLE_OF_LENGTH)
