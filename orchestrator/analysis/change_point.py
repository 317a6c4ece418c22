"""At which build a workload began to fail more often, from each build's counts of failures and passes.

Neither rate is known. Each pair of a good build's rate and a bad one's is weighed at every place in the history, beside
the case that nothing changed. The same weights choose the next build to try, and give the answer its confidence.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]  # a row for each build, oldest first: its failures, and its passes

CONFIDENCE = 0.95
NO_CHANGE = 0  # in the place of the first bad build
# The shares of attempts that may fail, each with its weight before anything has run.
_GOOD = {0.0001: 0.5, 0.01: 0.14, 0.03: 0.14, 0.06: 0.14, 0.15: 0.06, 0.3: 0.02}
_BAD = {0.05: 0.06, 0.1: 0.14, 0.2: 0.14, 0.3: 0.14, 0.5: 0.14, 0.75: 0.1, 0.9: 0.06, 0.999: 0.22}
_LEAST_RISE = 3  # a bad build fails at least this many times as often as a good one
_UNCHANGED = 0.2  # the weight of the case that nothing changed
_FEW_BUILDS, _FLAKY_RATE = 16, 0.1
# Devices are searched as one, until the counts fit this many times better, for each device, with one of them apart.
_SURELY_ODD, _MAYBE_ODD = 100.0, 3.0

_PAIRS = [(g, b, _GOOD[g] * _BAD[b]) for g in _GOOD for b in _BAD if b >= _LEAST_RISE * g]
_GOOD_RATES, _BAD_RATES, _PAIR_WEIGHTS = map(np.array, zip(*_PAIRS, strict=True))
_STEADY = {rate: 0.7 * _GOOD.get(rate, 0) + 0.3 * _BAD.get(rate, 0) for rate in _GOOD | _BAD}
_STEADY_RATES, _STEADY_WEIGHTS = np.array(list(_STEADY)), np.array(list(_STEADY.values()))


class Answer(NamedTuple):
    """Builds that have not run can't be told apart, so the first bad one lies between two that have."""

    last_good: int  # -1 where nothing changed
    first_bad: int  # NO_CHANGE, likewise
    confidence: float  # that it lies after `last_good`, and no later than `first_bad`
    builds: range  # that it speaks for

    @property
    def is_sure(self) -> bool:
        return self.confidence >= CONFIDENCE


class Belief:
    def __init__(self, counts: Counts) -> None:
        self.counts = counts
        before, total = counts.cumsum(axis=0)[:-1], counts.sum(axis=0)
        changed = before @ _logs(_GOOD_RATES) + (total - before) @ _logs(_BAD_RATES)
        changed += np.log((1 - _UNCHANGED) / len(before) * _PAIR_WEIGHTS / _PAIR_WEIGHTS.sum())
        steady = total @ _logs(_STEADY_RATES) + np.log(_UNCHANGED * _STEADY_WEIGHTS)
        # Among few builds, one pass and one failure would seem to settle it. A flaky workload gives that just as well.
        steady += np.log(max(1, _FEW_BUILDS / len(before))) * (_STEADY_RATES >= _FLAKY_RATE)
        top = max(changed.max(), steady.max())
        changed, steady = np.exp(changed - top), np.exp(steady - top)
        whole = changed.sum() + steady.sum()
        self.log_fit = float(top + np.log(whole))
        self._changed, self._steady = changed / whole, steady / whole
        self.chances: Floats = np.concatenate([[self._steady.sum()], self._changed.sum(axis=1)])  # by first bad build

    def answer(self) -> Answer:
        """The likeliest. Where an end has not run, it may still be sure that nothing changed among the others."""
        whole, tried = self._likeliest(), np.flatnonzero(self.counts.any(axis=1)).tolist()
        for builds in () if whole.is_sure or not tried else (range(tried[-1] + 1), range(tried[0], tried[-1] + 1)):
            if 1 < len(builds) < len(self.counts):
                part = Belief(self.counts[builds.start : builds.stop])._likeliest()
                if part.is_sure and part.first_bad == NO_CHANGE:
                    return part._replace(builds=builds)
        return whole

    def _likeliest(self) -> Answer:
        builds = range(len(self.counts))
        ends = np.unique([0, *np.flatnonzero(self.counts.any(axis=1)), builds[-1]])
        spans = np.diff(self.chances.cumsum()[ends])
        if self.chances[NO_CHANGE] >= spans.max():
            return Answer(-1, NO_CHANGE, float(self.chances[NO_CHANGE]), builds)
        best = int(spans.argmax())
        return Answer(int(ends[best]), int(ends[best + 1]), min(1.0, float(spans[best])), builds)

    def gains(self) -> Floats:
        """For each build, how much one more attempt at it is expected to tell."""

        def expected(of_good: Floats, of_bad: Floats, of_steady: Floats) -> Floats:
            if_good, if_bad = self._changed @ of_good, self._changed @ of_bad
            all_good = float(if_good.sum() + self._steady @ of_steady)
            return np.concatenate([np.zeros(1), (if_bad - if_good).cumsum()]) + all_good

        rates = (_GOOD_RATES, _BAD_RATES, _STEADY_RATES)
        return _entropy(expected(*rates)) - expected(*map(_entropy, rates))


class Group(NamedTuple):
    owners: tuple[str, ...]
    belief: Belief
    doubted: str | None = None  # one that may yet prove to behave unlike the others


def alike(counts: Mapping[str, Counts]) -> list[Group]:
    """The devices that can be taken together, and then each that has shown that it can't."""
    rest, apart = dict(counts), list[Group]()
    while True:
        total = np.sum(list(rest.values()), axis=0)
        together, tried = Belief(total), [owner for owner in rest if rest[owner].any()]
        if len(tried) < 2 or not total[:, 0].any():
            return [Group(tuple(rest), together), *apart]
        fits = {owner: Belief(rest[owner]).log_fit + Belief(total - rest[owner]).log_fit for owner in tried}
        odd = max(fits, key=fits.__getitem__)
        lead = fits[odd] - together.log_fit - np.log(len(tried))
        if lead < np.log(_SURELY_ODD):
            return [Group(tuple(rest), together, odd if lead >= np.log(_MAYBE_ODD) else None), *apart]
        apart.append(Group((odd,), Belief(rest.pop(odd))))


def _logs(rates: Floats) -> Floats:
    """The log of the chance of a failure, and of a pass, at each rate."""
    return np.log([rates, 1 - rates])


def _entropy(chance: Floats) -> Floats:
    return -(chance * np.log(chance) + (1 - chance) * np.log1p(-chance))
