"""The search for the first bad build, where a failure may come by chance and a good build may fail too.

A *line* is one board's cells along the builds, with every other axis held still. Each device takes the build at which
one more attempt tells most for what it costs.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from orchestrator.analysis.change_point import NO_CHANGE, Answer, Counts, Floats, Group, alike
from orchestrator.model.order import ranks
from orchestrator.model.preparation import preparation_for
from orchestrator.model.records import CellsInferred, Inferred
from orchestrator.model.status import FAILED_CELL, Status
from orchestrator.model.words import as_shown
from orchestrator.results.cells import Attempt, CellHistory, Track
from orchestrator.results.history import History
from orchestrator.results.samples import Batch
from orchestrator.strategy.base import Step, Write, first_on
from orchestrator.strategy.batched import Batched

# An attempt that needs a build or a flash must be this many times as informative as one that does not.
# A flash costs more, because a host keeps its builds but has only one firmware at a time.
BUILD_COST, FLASH_COST = 2.0, 10.0
FREE_FLASHES, FLASH_WEAR = 5, 1.5  # each further flash costs this much more, so that no card is flashed to and fro
LEAST_GAIN = 0.02  # builds with less than this share of the best build's gain are not worth running
NO_GAIN = 1e-6  # below this, the remaining doubt lies among builds that no device can run
MOST_LEAD_ATTEMPTS = 20  # a device that is this far ahead of twice its peers' count waits for them
MAX_ATTEMPTS = 3000  # the limit for one line under one driver


class _Line(NamedTuple):
    groups: list[tuple[Group, Answer]]
    worth: dict[CellHistory, float]  # the value of one more attempt, for each cell that may be asked for


class Lines:
    """The lines of a run, and what each shows."""

    def __init__(self, history: History, axis: str, may_run: Callable[[CellHistory], bool], driver_number: int) -> None:
        self.axis, self.rank = axis, ranks(history.created.experiment, axis)
        self.batches = Batched(history, "attempts", self._look_at, along=axis)
        self._history, self._may_run, self._driver_number = history, may_run, driver_number

    def place(self, entry: CellHistory) -> int:
        return self.rank[entry.cell.point[self.axis]]

    def _look_at(self, batch: Batch) -> _Line:
        counts: dict[str, Counts] = defaultdict(lambda: np.zeros((len(self.rank), 2), np.int64))
        usable: dict[str, list[CellHistory]] = defaultdict(list)
        tried = 0
        for entry in (entry for entry in batch.entries if self.axis in entry.cell.point):
            own = counts[entry.cell.owner]
            if entry.attempts:
                tally = self.batches.tallies.of(entry)
                own[self.place(entry)] += tally.failures, tally.attempts - tally.failures
                tried += sum(attempt.driver_number == self._driver_number for attempt in entry.attempts)
            if self._may_run(entry) and not (entry.attempts and self.batches.is_in_vain(entry, self._driver_number)):
                usable[entry.cell.owner] += [] if not entry.attempts and entry.is_unsupported else [entry]
        groups = [(group, group.belief.answer()) for group in (alike(counts) if counts else ())]
        worth: dict[CellHistory, float] = {}
        for group, answer in groups if tried < MAX_ATTEMPTS else ():
            entries = [entry for owner in group.owners for entry in usable[owner]]
            worth |= self._worth(group, answer, entries, counts) if entries else {}
        return _Line(groups, worth)

    def _worth(
        self, group: Group, answer: Answer, entries: list[CellHistory], counts: dict[str, Counts]
    ) -> dict[CellHistory, float]:
        places = np.unique([self.place(entry) for entry in entries])
        is_tried = group.belief.counts.sum(axis=1) > 0
        if not is_tried.any() and any(a.never_began for entry in entries for a in entry.attempts):
            # Either the set-up or the build is at fault. Trying the oldest build tells which.
            return {entry: 1.0 for entry in entries if self.place(entry) == places[0]}
        known = np.union1d(places, np.flatnonzero(is_tried))
        is_open = (places > answer.last_good) & (places < answer.first_bad)
        speaks_for_all = known[0] in answer.builds and known[-1] in answer.builds
        if answer.is_sure and not speaks_for_all:
            ends = {known[0], known[-1]}
            return {entry: 1.0 for entry in entries if self.place(entry) in ends and not is_tried[self.place(entry)]}
        if group.is_confounded and not group.doubted:  # each device tries the side of the change that it has not shown
            has_failed = {owner: counts[owner][answer.first_bad :, 0].any() for owner in group.owners}
            side = {owner: answer.last_good if failed else answer.first_bad for owner, failed in has_failed.items()}
            return {entry: 1.0 for entry in entries if self.place(entry) == side[entry.cell.owner]}
        if group.unconfirmed and not group.doubted:
            oldest = (entry for entry in entries if self.place(entry) == group.oldest_tried)
            return {entry: 1.0 for entry in oldest if entry.cell.owner in group.unconfirmed}
        if len(known) > 1 and (group.doubted or not answer.is_sure):
            gains = self._gains(group, answer, entries)
            if group.doubted and answer.is_sure:  # it takes attempts on both sides to tell devices apart
                made = {owner: counts[owner].sum() for owner in group.owners}
                others = sum(made.values()) - made[group.doubted]
                most = MOST_LEAD_ATTEMPTS + 2 * min(made[group.doubted], others)
                entries = [entry for entry in entries if made[entry.cell.owner] < most]
            least = max(LEAST_GAIN * gains[places].max(), NO_GAIN)
            return {entry: gain for entry in entries if (gain := gains[self.place(entry)]) >= least}
        if answer.first_bad != NO_CHANGE and len(known) > 1:
            is_end = (places == answer.last_good) | (places == answer.first_bad)
            gains, wanted = group.belief.gains(), set(places[is_open | (is_end & ~is_tried[places])].tolist())
            worth = {entry: gains[place] + 1e-9 for entry in entries if (place := self.place(entry)) in wanted}
            # A device that came after the answer, such as a new card, must still show that it passes a good build.
            idle = (entry for entry in entries if not counts[entry.cell.owner].any())
            return worth or {entry: 1.0 for entry in idle if self.place(entry) == answer.last_good}
        # Each device runs the newest build itself: it must not pass on the other devices' attempts alone.
        newest = (entry for entry in entries if self.place(entry) == known[-1])
        untried = [entry for entry in newest if not counts[entry.cell.owner][known[-1]].any()]
        behind = (e for e in entries if self.place(e) == group.newest_tried and e.cell.owner in group.behind)
        return dict.fromkeys([*untried, *behind], 1.0)

    def _gains(self, group: Group, answer: Answer, entries: list[CellHistory]) -> Floats:
        gains = group.belief.gains() + 1e-12
        if group.doubted and answer.is_sure:  # look for the odd device at builds that have both failures and passes
            gains = np.minimum(*group.belief.counts.T) + gains
        unusable = np.ones(len(gains), bool)
        unusable[[self.place(entry) for entry in entries]] = False
        # Builds that do not compile come in runs, so the neighbours of one are a poor bet.
        return gains / (1 + np.convolve(unusable & ~group.belief.counts.any(axis=1), [0.25, 0.5, 0, 0.5, 0.25])[2:-2])


class Bisection:
    """Finds the first bad build. Beside an edge search, it only confirms the lines that turn from good to bad."""

    def __init__(self, history: History, lines: Lines) -> None:
        self._history, self._experiment, self.lines = history, history.created.experiment, lines
        self._only_bisects = self._experiment.only_bisects
        self._suspects: tuple[object, set[Batch]] = (None, set())

    def wants(self, entry: CellHistory) -> bool:
        batch = self.lines.batches.of_entry(entry)
        return batch is not None and self._follows(batch) and entry in self.lines.batches.plan(batch).worth

    def next(self, track: Track, firmware: str | None) -> Step | None:
        """Return the next step. The lines take turns, and one that needs no build or flash goes first."""
        best = [found for batch in self._open_lines(track) if (found := self._best(batch, track, firmware))]
        best.sort(key=lambda entry: (self._cost(entry, firmware), len(entry.attempts)))
        return first_on((Step(entry.cell) for entry in best), firmware)

    def learn(self, attempt: Attempt) -> None:
        """Do nothing, since the history has all that this strategy needs."""

    def settle(self) -> None:
        """Do nothing, since `BuildInferences` records what follows."""

    def left(self, track: Track) -> int:
        return 0  # nobody knows how many attempts it will take

    def ahead(self, track: Track) -> list[tuple[Step, float]]:
        return []

    def _open_lines(self, track: Track) -> Iterator[Batch]:
        return filter(self._follows, self.lines.batches.of_track(track))

    def _best(self, batch: Batch, track: Track, firmware: str | None) -> CellHistory | None:
        worth = self.lines.batches.plan(batch).worth
        own = (entry for entry in batch.by_track[track] if entry in worth)
        return max(own, key=lambda e: (worth[e] / self._cost(e, firmware), -len(e.attempts)), default=None)

    def _cost(self, entry: CellHistory, firmware: str | None) -> float:
        cost, flashing = 1.0, self._history.flashes.get(entry.cell.host)
        if entry.cell.firmware != firmware:
            cost = FLASH_COST * FLASH_WEAR ** min(100, max(0, (flashing.count if flashing else 0) - FREE_FLASHES))
        if wanted := preparation_for(self._experiment, entry.cell):
            at_hand = all(wanted.key in self._history.prepared.on_disk[host] for host in entry.cell.hosts)
            cost *= 1 if at_hand else BUILD_COST
        return cost

    def _follows(self, batch: Batch) -> bool:
        if self._only_bisects:
            return True
        version = [(track.revision, track.outcomes) for track in self._history.tracks.all]
        if self._suspects[0] != version:
            self._suspects = version, self._earliest_turns()
        return batch in self._suspects[1]

    def _earliest_turns(self) -> set[Batch]:
        """Return, for each board and workload, the line that goes from passing to failing at the earliest build."""
        turns: dict[object, tuple[float, Batch]] = {}
        for batch in self.lines.batches.all():
            entries = [entry for entry in batch.entries if self.lines.axis in entry.cell.point]
            failed = (self.lines.place(e) for e in entries if e.attempts and e.own_status in FAILED_CELL)
            if (first := min(failed, default=math.inf)) == math.inf:
                continue
            key, passes = (entries[0].cell.board, entries[0].cell.workload), (Status.PASSED, Status.INFERRED_PASS)
            has_passed = any(self.lines.place(entry) < first and entry.status in passes for entry in entries)
            if has_passed and first < turns.get(key, (math.inf,))[0]:
                turns[key] = first, batch
        return {batch for _, batch in turns.values()}


class BuildInferences:
    """Gives the builds that did not run their status, once their line has its answer."""

    def __init__(self, history: History, lines: Lines, write: Write) -> None:
        self._history, self._lines, self._write = history, lines, write
        self._names = [as_shown(value) for value in sorted(lines.rank, key=lines.rank.__getitem__)]

    def next(self, track: Track, firmware: str | None) -> Step | None:
        return None

    def learn(self, attempt: Attempt) -> None:
        if batch := self._lines.batches.of_entry(self._history.cells[attempt.cell.id]):
            self._bring_up_to_date(batch)

    def settle(self) -> None:
        for batch in self._lines.batches.all():
            self._bring_up_to_date(batch)

    def left(self, track: Track) -> int:
        return 0

    def ahead(self, track: Track) -> list[tuple[Step, float]]:
        return []

    def _bring_up_to_date(self, batch: Batch) -> None:
        line = self._lines.batches.plan(batch)
        of_owner = {owner: pair for pair in line.groups for owner in pair[0].owners}
        changed: dict[Inferred | None, list[str]] = defaultdict(list)
        for entry in (entry for entry in batch.entries if self._lines.axis in entry.cell.point):
            if (inferred := self._inferred(entry, *of_owner[entry.cell.owner], batch)) != entry.inferred:
                changed[inferred].append(entry.cell.id)
        if changed:
            self._write(CellsInferred(tuple((inferred, tuple(ids)) for inferred, ids in changed.items())))

    def _inferred(self, entry: CellHistory, group: Group, answer: Answer, batch: Batch) -> Inferred | None:
        place, names = self._lines.place(entry), self._names
        if not (answer.is_sure and group.is_alike) or place not in answer.builds:
            return None
        if entry.closed or self._history.why_unbuilt(entry):
            return None
        if answer.first_bad != NO_CHANGE:
            why = f"follows from the bisection: {names[answer.last_good]} is good, and {names[answer.first_bad]} is bad"
            status = Status.INFERRED_FAIL if place >= answer.first_bad else Status.INFERRED_PASS
            return None if answer.last_good < place < answer.first_bad else Inferred(status, why)
        if place == answer.builds[-1]:
            own = (each for each in batch.by_track[entry.track] if each.attempts and self._lines.place(each) == place)
            if not any(self._lines.batches.tallies.of(each).attempts for each in own):
                return None
        failures, passes = group.belief.counts.sum(axis=0)
        why = (
            f"follows from the bisection: nothing changed from {names[answer.builds[0]]} to {names[answer.builds[-1]]}"
        )
        return Inferred(Status.INFERRED_FAIL if failures > passes else Status.INFERRED_PASS, why)
