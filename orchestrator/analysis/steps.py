"""Steps and drift in series of measurements, each judged as it stood on its own day.

Values are logarithms, so a difference is a share, and higher is better. Series lie end to end in one array.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

Array = np.ndarray[Any, Any]

LEAST = math.log(1.02)  # steady GPUs move by up to 1.1% from day to day, far more often than their scatter predicts
NEWS_FOR = 7  # after this many measurements, a new level is the series' normal one
# A series too short to estimate its scatter still shows a step that is large, and many times its own range.
_SHORT, _TIMES_ITS_RANGE = 8, 6
_CLEAR_AFTER = {1: math.log(1.5) - 1e-4, 2: math.log(1.2), 3: math.log(1.1)}  # by how many measurements precede it
_AGREEING = 3  # this many later measurements that agree outweigh the first one
_WINDOWS = (1, 3, 7)  # how many of the newest measurements are tested together. More show a smaller step
_RECENT, _ANCHOR, _SCATTER = 5, 20, 30  # the most measurements that each reference uses
_LEAST_MOVES, _OWN_MOVES = 3, 6  # moves needed to estimate a scatter, and for a series to overrule its peers'
_UNLIKE = 1.5  # a series with more than this times its pool's scatter relies less on the pool
_POOL_WEIGHT = 14  # in degrees of freedom
_DEGREES_PER_MOVE = 0.5  # the degrees of freedom that each move adds, as the moves overlap and a quartile is taken


@dataclass(frozen=True)
class Step:
    since: int  # the index in the series at which the step began
    found: int  # the index at which it was detected
    before: float
    after: float
    threshold: float

    @property
    def size(self) -> float:
        return self.after - self.before

    def is_news_at(self, place: int) -> bool:
        """Return whether the step is still recent at `place`. A slow drift stays recent longer, as it shows slowly."""
        return place - self.found < max(NEWS_FOR, 3 * (self.found - self.since))


@dataclass(frozen=True)
class Judged:
    steps: dict[int, list[Step]]  # by series
    odd: dict[int, list[Step]]  # by series, the steps that the very next measurement undid
    values: Array  # the input, with each such odd measurement set to the level before it
    shift: Array  # how far each series' newest measurement is from its recent ones
    threshold: Array  # the shift that would be a step; NaN where there is no past, or no scatter to go by


def find_steps(values: Array, times: Array, lengths: Array, pools: Array, luck: Array, is_shared: Array) -> Judged:
    """Find the steps in each series.

    Series in the same pool share an estimate of scatter. `luck` is each series' allowed chance of a false step a day.
    For a device that `is_shared` with other programs, no step is found until there is such an estimate.
    """
    first = np.cumsum(lengths) - lengths
    scatter = _Scatter(values, times, lengths, pools, luck / (len(_WINDOWS) + 1))
    values, is_short = values.copy(), (lengths <= _SHORT) & ~is_shared
    judged = Judged(defaultdict(list), defaultdict(list), values, *np.full((2, len(lengths)), np.nan))
    level_from = np.zeros(len(lengths), int)
    for place in range(1, lengths.max(initial=0)):
        series = np.flatnonzero((lengths > place) & (scatter.known | is_short))
        for number in series[level_from[series] == place - 1] if place > 1 else ():
            level_from[number] = _without_odd_one(judged, number, values[first[number] : first[number] + place + 1])
        for window, recent in ((1, True), *((each, False) for each in _WINDOWS)):
            held = place + 1 - window - level_from[series]
            own, held = series[enough := held >= min(window, 3)], held[enough]
            # A drift drags the recent measurements along, and leaves the first ones where they were.
            taken = np.minimum(held, _RECENT if recent else np.clip(held // 2, 2, _ANCHOR))
            before = _medians(values, first[own] + level_from[own] + (held - taken) * recent, taken)
            after = _medians(values, first[own] + place + 1 - window, np.full(len(own), window))
            newest = (lengths[own] == place + 1) & recent
            worth = (np.abs(after - before) >= LEAST) | newest
            own, before, after, newest = own[worth], before[worth], after[worth], newest[worth]
            threshold = scatter.threshold(own, place, np.sqrt(_variance(taken[worth]) + _variance(np.array(window))))
            threshold = np.where(scatter.known[own], threshold, np.nan)
            judged.shift[own[newest]], judged.threshold[own[newest]] = (after - before)[newest], threshold[newest]
            for index in np.flatnonzero(is_short[own] & recent):
                past = values[first[own[index]] + level_from[own[index]] : first[own[index]] + place]
                trusted = 1 if scatter.is_well_known[own[index]] else min(len(past), 3)  # peers say more than its past
                clear = max(_CLEAR_AFTER[trusted], _TIMES_ITS_RANGE * np.ptp(past))
                threshold[index] = np.fmin(threshold[index], clear)
            for index in np.flatnonzero(np.abs(after - before) >= threshold):
                number = own[index]
                level = values[first[number] + level_from[number] : first[number] + place + 1]
                level_from[number] += _start_of_step(level, before[index], after[index])
                step = Step(level_from[number], place, before[index], after[index], threshold[index])
                judged.steps[number].append(step)
    return judged


def _without_odd_one(judged: Judged, number: int, values: Array) -> int:
    """Withdraw the step at the last but one of `values`, if the last is back at the old level.

    Returns the index at which the current level begins.
    """
    steps = judged.steps[number]
    step = steps[-1]
    if abs(values[-1] - step.before) < abs(values[-1] - step.after):
        judged.odd[number].append(steps.pop())
        values[-2] = step.before
    if not steps:
        del judged.steps[number]
    return steps[-1].since if steps else 0


def lasting_loss(changes: Sequence[Step], values: Array) -> Step | None:
    """Return the greatest earlier loss that the series has not recovered from, with `after` set to its level now."""
    now = float(np.median(values[-3:]))
    losses = (step for step in changes if step.size < 0 and step.before - now >= max(LEAST, step.threshold / 2))
    loss = max(losses, key=lambda step: step.before, default=None)
    return loss and replace(loss, after=now)


def episodes(steps: Sequence[Step], values: Array) -> tuple[list[Step], Step | None]:
    """Return a series' earlier changes, and its current one if any. Consecutive steps one way are one change."""
    found: list[Step] = []
    stands = False
    for previous, step in itertools.pairwise([*steps[:1], *steps]):
        last = found[-1] if stands and previous.is_news_at(step.since) else None
        net = step.after - last.before if last else 0
        onward = last and step.size * last.size > 0
        if last and (onward or (last.size < 0 and net <= -LEAST)):  # a loss that is made good in part is still one
            found[-1] = replace(step, since=last.since, before=last.before)
        else:
            found.append(step)
            stands = not (last and abs(net) < step.threshold)  # else it is back where it was
    # If several later measurements agree with each other but not with the first, the first was probably the odd one.
    rests_on_the_first = (
        steps[-1].since == 1 and len(values) > _AGREEING and np.ptp(values[1:]) < abs(steps[-1].size) / 3
    )
    if not stands or rests_on_the_first:
        return found, None
    now = replace(found[-1], after=float(np.median(values[steps[-1].since :][-3:])))
    way, least = math.copysign(1, found[-1].size), max(LEAST, now.threshold / 2)
    going_on = way * (now.after - found[-1].after) >= least / 2  # a drift, between two of its steps
    if not steps[-1].is_news_at(len(values) - 1 - NEWS_FOR * going_on):
        return found, None
    holds = way * now.size >= least and way * (values[-1] - now.before) >= least / 2
    return (found[:-1], now) if holds else (found, None)


def _variance(count: Array) -> Array:
    """Return the variance of the median of `count` measurements, each of variance 1."""
    return np.where(count > 2, math.pi / 2, 1) / count


def _start_of_step(level: Array, before: float, after: float) -> int:
    """Return the index from which the measurements are, in total, nearer to `after`. It is never 0."""
    gain = np.abs(level - before) - np.abs(level - after)
    return len(level) - 1 - int(np.cumsum(gain[:0:-1]).argmax())


def _sorted_rows(values: Array, first: Array, count: Array) -> Array:
    """Return a sorted row for each stretch of `count` values from `first`, padded with infinity."""
    places = np.arange(count.max(initial=1))
    inside = places < count[:, None]
    return np.sort(np.where(inside, values[np.where(inside, first[:, None] + places, 0)], np.inf))


def _middle(rows: Array, count: Array) -> Array:
    each = np.arange(len(rows))
    return (rows[each, (count - 1) // 2] + rows[each, count // 2]) / 2  # type: ignore[no-any-return]


def _medians(values: Array, first: Array, count: Array) -> Array:
    return _middle(_sorted_rows(values, first, count), count)


def _scatter_of(size: Array, place: Array, count: Array) -> Array:
    """Estimate one measurement's scatter from `size`, the move at index `place` among `count` sorted moves."""
    return size / (math.sqrt(2) * ndtri(0.5 + (place + 1) / np.maximum(count + 1, 3) / 2))  # type: ignore[no-any-return]


def _pooled(moves: "pd.Series[float]", pool: Array, share: float, spared: int) -> "pd.Series[float]":
    """Estimate each pool's scatter from the `share` quantile of its moves. The `spared` largest may be steps."""
    sizes = moves.abs().groupby(pool)
    count, place = sizes.transform("size").to_numpy(), sizes.rank(method="first").to_numpy() - 1
    chosen = place == np.maximum(0, np.minimum((share * (count - 1)).astype(int), count - 1 - spared))
    return pd.Series(_scatter_of(moves.abs().to_numpy(), place, count)[chosen], pool[chosen])


class _Scatter:
    """Estimates scatter from the moves between neighbours, less their median, so no step or drift inflates it."""

    def __init__(self, values: Array, times: Array, lengths: Array, pools: Array, luck: Array) -> None:
        ends = np.cumsum(lengths)
        self._moves, self._first, self._luck = np.diff(values, append=0), ends - lengths, luck
        moves = pd.DataFrame({"move": self._moves, "pool": np.repeat(pools, lengths), "time": np.roll(times, -1)})
        moves = moves.drop(ends - 1)
        # The newest moves are the ones being tested, so they count only where there is too little else.
        older = pd.Series(~moves.index.isin(ends - 2), moves.index)
        moves = moves[older | (older.groupby(moves["pool"]).transform("sum") < 2 * _LEAST_MOVES)]
        pool, move = moves["pool"].to_numpy(), moves["move"]
        count = np.bincount(pool, minlength=pools.max() + 1)[pools]
        usual = _pooled(move - move.groupby(pool).transform("median"), pool, 0.75, 0)
        widest = _pooled(move - move.groupby([pool, moves["time"]]).transform("median"), pool, 0.95, 2)
        self.known, self.is_well_known = count >= _LEAST_MOVES, count >= _POOL_WEIGHT
        self._usual, self._widest = (each.reindex(pools).to_numpy() for each in (usual, widest.clip(lower=usual)))
        self._degrees = np.clip(_DEGREES_PER_MOVE * count, _LEAST_MOVES, _POOL_WEIGHT)

    def threshold(self, series: Array, place: int, spread: Array) -> Array:
        """Return the least difference that is a step, if it scatters `spread` times as much as one measurement."""
        moves, degrees = min(place - 1, _SCATTER), self._degrees[series]
        # Until it has shown its own scatter, a series may be as unsteady as any in its pool.
        scatter = (self._usual if moves >= _OWN_MOVES else self._widest)[series]
        if moves >= _LEAST_MOVES and len(series):
            count, quartile = np.full(len(series), moves), 3 * (moves - 1) // 4
            rows = _sorted_rows(self._moves, self._first[series] + place - 1 - moves, count)
            sizes = np.sort(np.abs(rows - _middle(rows, count)[:, None]))
            own, weight = _scatter_of(sizes[:, quartile], np.array(quartile), count), _DEGREES_PER_MOVE * (moves - 1)
            if moves >= _OWN_MOVES:  # the pool counts for less where it is much steadier than this series
                degrees = degrees * np.minimum(1, _UNLIKE * (scatter + 1e-9) / (own + 1e-9)) ** 2
            scatter = np.sqrt((degrees * scatter**2 + weight * own**2) / (degrees + weight))
            degrees = degrees + weight
        return np.maximum(LEAST, -stdtrit(degrees, self._luck[series] / 2) * scatter * spread)  # type: ignore[no-any-return]
