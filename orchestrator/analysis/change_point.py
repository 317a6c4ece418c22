"""At which build a workload began to fail more often, from each build's counts of failures and passes.

The failure rates before and after the change are unknown. So each pair of rates gets a probability at each build, as
does the case that nothing changed. These choose the next build to try, and give the answer its confidence.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]  # a row for each build, oldest first: its failures, and its passes

CONFIDENCE = 0.95
NO_CHANGE = 0  # stands for the first bad build where there is none
# The failure rates that a good build and a bad one may have, each with its prior weight.
_GOOD = {0.0001: 0.5, 0.01: 0.14, 0.03: 0.14, 0.06: 0.14, 0.15: 0.06, 0.3: 0.02}
_BAD = {0.05: 0.06, 0.1: 0.14, 0.2: 0.14, 0.3: 0.14, 0.5: 0.14, 0.75: 0.1, 0.9: 0.06, 0.999: 0.22}
_LEAST_RISE = 3  # a bad build fails at least this many times as often as a good one
_UNCHANGED = 0.2  # the prior weight of the case that nothing changed
_FEW_BUILDS, _FLAKY_RATE = 16, 0.1
# Devices are pooled, unless the counts fit this many times better with one set apart. The bar grows with their number.
_SURELY_ODD, _MAYBE_ODD = 100.0, 3.0
_LEAST_LUCK = 1e-6  # a device is tried no further once its run of passes is this unlikely

_PAIRS = [(g, b, _GOOD[g] * _BAD[b]) for g in _GOOD for b in _BAD if b >= _LEAST_RISE * g]
_GOOD_RATES, _BAD_RATES, _PAIR_WEIGHTS = map(np.array, zip(*_PAIRS, strict=True))
_STEADY = {rate: 0.7 * _GOOD.get(rate, 0) + 0.3 * _BAD.get(rate, 0) for rate in _GOOD | _BAD}
_STEADY_RATES, _STEADY_WEIGHTS = np.array(list(_STEADY)), np.array(list(_STEADY.values()))


class Answer(NamedTuple):
    """Where the first bad build lies.

    It is a span between two builds that ran, since the others can't be told apart.
    """

    last_good: int  # -1 where nothing changed
    first_bad: int  # NO_CHANGE where nothing changed
    confidence: float  # the chance that the first bad build is after `last_good` and no later than `first_bad`
    builds: range  # the builds that the answer covers

    @property
    def is_sure(self) -> bool:
        return self.confidence >= CONFIDENCE


class Belief:
    """The probability that each build is the first bad one, given the counts so far."""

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
        """Return the likeliest answer. If an end has not run, the answer may be that the other builds are unchanged."""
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
        """Return, for each build, the information that one more attempt at it is expected to give."""

        def expected(of_good: Floats, of_bad: Floats, of_steady: Floats) -> Floats:
            if_good, if_bad = self._changed @ of_good, self._changed @ of_bad
            all_good = float(if_good.sum() + self._steady @ of_steady)
            return np.concatenate([np.zeros(1), (if_bad - if_good).cumsum()]) + all_good

        rates = (_GOOD_RATES, _BAD_RATES, _STEADY_RATES)
        return _entropy(expected(*rates)) - expected(*map(_entropy, rates))


class Group(NamedTuple):
    owners: tuple[str, ...]
    belief: Belief
    doubted: str | None = None  # a device that may yet prove to behave unlike the others
    # Where the oldest build fails too, these devices have failed on later builds alone. A regression may hide there.
    unconfirmed: tuple[str, ...] = ()
    is_confounded: bool = False  # some devices gave the good builds' passes, and only others the bad builds' failures
    behind: tuple[str, ...] = ()  # where nothing changed, the devices that have not done their share of showing that

    @property
    def newest_tried(self) -> int:
        return int(np.flatnonzero(self.belief.counts.any(axis=1)).max(initial=0))

    @property
    def oldest_tried(self) -> int:
        return int(self.belief.counts.any(axis=1).argmax())

    @property
    def is_alike(self) -> bool:
        return not (self.doubted or self.unconfirmed or self.is_confounded)


def alike(counts: Mapping[str, Counts]) -> list[Group]:
    """Return one group of the devices that behave alike, and then a group for each device that clearly differs."""
    rest, apart = dict(counts), list[Group]()
    while True:
        total = np.sum(list(rest.values()), axis=0)
        together, tried = Belief(total), [owner for owner in rest if rest[owner].any()]
        if len(tried) < 2 or not total[:, 0].any():
            group = Group(tuple(rest), together)
            return [group._replace(behind=_behind(group, rest, tried)), *apart]
        fits = {owner: Belief(rest[owner]).log_fit + Belief(total - rest[owner]).log_fit for owner in tried}
        odd = max(fits, key=fits.__getitem__)
        lead = fits[odd] - together.log_fit - np.log(len(tried))
        if lead < np.log(_SURELY_ODD):
            group = Group(tuple(rest), together, odd if lead >= np.log(_MAYBE_ODD) else None)
            group = group._replace(unconfirmed=_unconfirmed(group, rest), is_confounded=_is_confounded(group, rest))
            return [group._replace(behind=_behind(group, rest, tried)), *apart]
        apart.append(Group((odd,), Belief(rest.pop(odd))))


def _is_confounded(group: Group, counts: Mapping[str, Counts]) -> bool:
    """Return whether no one device has shown the change. A faulty card beside a sound one looks just like that."""
    answer = group.belief.answer()
    if not answer.is_sure or (bad := answer.first_bad) == NO_CHANGE:
        return False
    return not any(own[:bad, 1].any() and own[bad:, 0].any() for own in counts.values())


def _behind(group: Group, counts: Mapping[str, Counts], tried: Sequence[str]) -> tuple[str, ...]:
    """Return the devices without a failure that have made under half of an even share of the newest build's attempts.

    Quick devices would otherwise answer for a slow one, which may be the only one with the regression.
    """
    if len(tried) < 2 or not (answer := group.belief.answer()).is_sure or answer.first_bad != NO_CHANGE:
        return ()
    newest = group.newest_tried
    least = group.belief.counts[newest].sum() // (2 * len(tried))
    return tuple(owner for owner in tried if counts[owner][newest].sum() < least and not counts[owner][:, 0].any())


def _unconfirmed(group: Group, counts: Mapping[str, Counts]) -> tuple[str, ...]:
    """Return the devices that must still fail on the oldest build themselves, before "nothing changed" is believed.

    One card that always fails would otherwise answer for the others. A card that keeps passing is set apart in time.
    """
    answer, oldest = group.belief.answer(), group.oldest_tried
    if not (answer.is_sure and answer.first_bad == NO_CHANGE and group.belief.counts[oldest, 0]):
        return ()
    failures, passes = group.belief.counts.sum(axis=0)
    pass_rate = (passes + 1) / (failures + passes + 2)
    late = (owner for owner, own in counts.items() if own[:, 0].any() and not own[oldest, 0])
    return tuple(owner for owner in late if pass_rate ** counts[owner][oldest, 1] > _LEAST_LUCK)


def _logs(rates: Floats) -> Floats:
    """The log of the chance of a failure, and of a pass, at each rate."""
    return np.log([rates, 1 - rates])


def _entropy(chance: Floats) -> Floats:
    return -(chance * np.log(chance) + (1 - chance) * np.log1p(-chance))
