"""The trials as arrays, with each member identified by its index in the list."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from orchestrator.strategy.isolate.records import Limits, Trial

Mask = NDArray[np.bool_]
Counts = NDArray[np.intp]
Floats = NDArray[np.float64]
Group = tuple[int, ...]


def group(members: Iterable[int] | Counts) -> Group:
    return tuple(sorted({int(member) for member in members}))


def among(mask: Mask) -> Group:
    return tuple(np.flatnonzero(mask).tolist())


class Evidence:
    def __init__(self, members: Sequence[str], trials: Sequence[Trial], limits: Limits) -> None:
        place = {member: index for index, member in enumerate(members)}
        known = frozenset(members)
        self.count = len(members)
        self.smallest = limits.smallest
        self.largest = min(limits.largest or self.count, self.count)
        self.side_by_side = limits.side_by_side
        self.capped = limits.largest is not None and limits.largest <= 2
        """Whether only pairs or single members may be asked for."""
        self.rounds = len({trial.round for trial in trials})
        self.spare = 2 if self.count >= 12 and limits.side_by_side else 0
        """How many members may work beside a job while the lab still counts as idle."""

        # A failure may have been caused by a member that has since left, so it says nothing about those that remain.
        self.index = [
            index
            for index, trial in enumerate(trials)
            if trial.members & known and (not trial.failed or trial.members <= known)
        ]
        kept = [trials[index] for index in self.index]
        self.failed: Mask = np.array([trial.failed for trial in kept], bool)
        self.size: Counts = np.array([len(trial.members) for trial in kept], np.intp)
        self.planned: Mask = np.array([trial.round == 0 for trial in kept], bool)
        loaded: Counter[int] = Counter()
        for trial in trials:
            loaded[trial.round] += len(trial.members)
        # How many other members were at work during each trial.
        self.beside: Counts = np.array([loaded[trial.round] for trial in kept], np.intp) - self.size
        self.beside[self.planned] = self.count - self.size[self.planned]
        self.quiet: Mask = (self.beside <= self.spare) | (not limits.side_by_side)
        self.alone: Mask = self.quiet & (self.size <= limits.smallest)
        self.full: Mask = self.size + self.beside >= 0.8 * self.count
        """The trials that ran while nearly every member worked."""

        rows = [[place[member] for member in trial.members if member in place] for trial in kept]
        lengths = np.array([len(row) for row in rows], np.intp)
        flat = np.array([member for row in rows for member in row], np.intp)
        self.holds: Mask = np.zeros((self.count, len(kept)), bool)
        """For each member, the trials that it was in."""
        self.holds[flat, np.repeat(np.arange(len(kept)), lengths)] = True
        self._is_pair = lengths == 2
        starts = np.cumsum(lengths) - lengths
        self._ends = flat[starts], flat[starts + lengths - 1]
        self.passes = self.tally(~self.failed)
        self.pair_passes = self.tally(~self.failed & (self.size == 2))

        self.pointed: Floats = np.ones(self.count)
        """How much likelier each member is for having been named. A job that names the wrong member is apt to do so
        every time, so repeats add nothing."""
        for trial in kept:
            if trial.failed and (named := [place[member] for member in trial.named & trial.members]):
                self.pointed[named] = np.maximum(self.pointed[named], len(trial.members) / len(named))

    @cached_property
    def fickle(self) -> Mask:
        """The failed jobs of three or more members that have also passed together, with or without others."""
        large = self.size > 2
        failed, passed = (self.holds[:, large & (self.failed == side)].astype(np.float32) for side in (True, False))
        fickle = np.zeros_like(large)
        fickle[large & self.failed] = (failed.T @ passed == self.size[large & self.failed, None]).any(1)
        return fickle

    def passes_under_load(self, member: int) -> int:
        """Count the member's passes while the lab was as busy as when one of its small jobs failed."""
        held, load = self.holds[member], self.size + self.beside
        enough = load[held & self.failed & ~self.quiet & (self.size == self.smallest)].min(initial=self.count)
        return int(np.count_nonzero(held & ~self.failed & ~self.alone & (self.full | (load >= 0.9 * enough))))

    def tally(self, trials: Mask) -> Counts:
        """Count how many of these trials held each pair of members. The diagonal has each member's own count."""
        # There may be tens of thousands of pairs: too many to multiply out.
        first, second = (ends[trials & self._is_pair] for ends in self._ends)
        cells = np.concatenate([a * self.count + b for a in (first, second) for b in (first, second)])
        counts = np.bincount(cells, minlength=self.count**2).reshape(self.count, self.count)
        others = self.holds[:, trials & ~self._is_pair].astype(np.float32)
        if others.size:
            counts += (others @ others.T.copy()).astype(np.intp)
        return counts

    def holding(self, members: Group) -> Mask:
        """Return a mask of the trials that held all of these members."""
        return np.asarray(self.holds[list(members)].all(0))

    def overlap(self, members: Group) -> Counts:
        """Return how many of these members each trial held."""
        return np.asarray(self.holds[list(members)].sum(0))

    def members_of(self, trial: int) -> Group:
        return among(self.holds[:, trial])

    def outcomes(self, trials: Mask) -> tuple[int, int]:
        """Return how many of these trials failed, and how many passed."""
        failures = int(np.count_nonzero(trials & self.failed))
        return failures, int(np.count_nonzero(trials)) - failures
