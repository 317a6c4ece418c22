"""Compares each device with its own past."""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from orchestrator.analysis.axes import Row, group_numbers, records
from orchestrator.analysis.outliers import SHARED_BOARD
from orchestrator.analysis.steps import Array, Step, episodes, find_steps, lasting_loss

# Column names, dotted so that no axis clashes. ORDER numbers the times from 0. A change of WORK starts a new series.
ORDER, WORK, _ALL = "trend.order", "trend.work", "trend.all"
FAILURES = "failures"  # in place of a metric
FALSE_ALARMS = 0.008  # the share of nights with a new false alarm in an unchanged lab, if scatter is normal
MAX_MEASUREMENTS = 2000  # only this many of a series' newest measurements are used
_POINTS_FOR_ALL = 3
_BLIND = math.log(1.5)  # a series that could hide such a step is not called steady
_ZERO = 1e-9  # a zero has no logarithm, so this share of the series' greatest value replaces it


class Course(StrEnum):
    """The verdict on a device's trend, from worst to best."""

    SLOWER = "slower"
    FLAKIER = "flakier"
    FASTER = "faster"
    STEADY = "steady"
    UNASSESSED = "unassessed"


@dataclass(frozen=True)
class Move:
    verdict: Course
    last_before: float  # this and the next two are values of ORDER
    since: float
    until: float
    ratio: float  # after over before, in the metric's own unit
    point: Row  # the axes; empty where the device has one point, or all its points together show it
    scope: str | None  # device, host or fleet. None where no peer was measured then
    peers_ratio: float | None
    once: bool = False  # the very next measurement was back at the old level


@dataclass
class Trend:
    device: str
    board: str | None
    metric: str
    verdict: Course = Course.UNASSESSED
    move: Move | None = None  # the current change
    ratio: float | None = None
    threshold: float | None = None  # the least share by which the newest measurement would have been a step
    absent: bool = False  # the device is missing from the newest run
    points: int = 0  # how many points were judged
    points_moved: int = 0
    earlier: list[Move] = field(default_factory=list)
    lasting: Move | None = None  # an older loss that the device has not recovered from
    behind: Row | None = None  # its worst row of `outliers`, where it is slow beside its peers or a floor
    vanished: bool = False
    orders: Array = field(default_factory=lambda: np.empty(0))
    shares: Array = field(default_factory=lambda: np.empty(0))  # relative to the first level, for a plot


def speed_trends(speeds: pd.DataFrame, axes: Sequence[str], newest: float | None = None) -> list[Trend]:
    """Return a trend for each device and metric.

    The rows need `device`, `board`, `host`, `metric`, `better`, `value`, ORDER and WORK. The verdict is for the time
    `newest`, or else for each device's own newest measurement.
    """
    if not (speeds["value"] > 0).any():
        return []
    lab = _Series(speeds, list(axes))
    members = defaultdict(list)
    for number, head in enumerate(lab.heads):
        members[head["device"], head["metric"]].append(number)
    lasts = speeds.groupby(["device", "metric"])[ORDER].max().to_dict()  # a row without a value counts here
    return [lab.trend(own, lasts[key] if newest is None else newest) for key, own in members.items()]


class _Series:
    """A series for each device, metric and point; and one more of all its points, which scatters less."""

    def __init__(self, speeds: pd.DataFrame, axes: list[str]) -> None:
        self._axes, pool_keys = axes, ["board", "metric", "better", WORK, *axes]
        speeds = speeds[speeds["value"] >= 0]
        number = group_numbers(speeds, ["device", *pool_keys])
        speeds = speeds[usable := speeds["value"].groupby(number).transform("max") > 0]
        number = pd.Series(pd.factorize(number[usable])[0], speeds.index)
        heads = speeds.loc[~number.duplicated(), ["device", *pool_keys]].reset_index(drop=True).assign(**{_ALL: False})
        values = speeds["value"].groupby([number.rename("series"), speeds[ORDER]]).median()
        values = values.groupby(level=0).tail(MAX_MEASUREMENTS)
        sign = np.where(heads["better"] == "lower", -1, 1)[values.index.get_level_values(0)]
        values = values.clip(lower=_ZERO * values.groupby(level=0).transform("max"))
        heads, logs = self._with_all_points(heads, values.reset_index().assign(log=sign * np.log(values.to_numpy())))
        self.heads, self._values, self._orders = records(heads), logs["log"].to_numpy(), logs[ORDER].to_numpy()
        lengths = np.bincount(logs["series"])
        self._ends, self._lengths = np.cumsum(lengths), lengths
        self._pools = group_numbers(heads, [*pool_keys, _ALL]).to_numpy()
        self._of_pool: dict[Any, Any] = pd.Series(self._pools).groupby(self._pools).indices
        # Split a device's allowance of false alarms among its series.
        # A device with many points can spare some sensitivity, and gets a third of that allowance.
        has_all = heads.groupby("device")[_ALL].transform("any")
        kinds = heads.groupby(["device", _ALL])["metric"].transform("size") * np.where(has_all, 2 * 3, 1)
        self._judged = find_steps(
            self._values,
            self._orders,
            lengths,
            self._pools,
            (FALSE_ALARMS / heads["device"].nunique() / kinds).to_numpy(),
            (heads["board"].astype(object) == SHARED_BOARD).to_numpy(),
        )
        self._hosts = speeds.drop_duplicates(["device", ORDER]).set_index(["device", ORDER])["host"].to_dict()
        self._peer_shifts = cache(self._shifts_of_pool)

    def _with_all_points(self, heads: pd.DataFrame, logs: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Add a series for each device and metric: the median of its usual points, each relative to its own median."""
        owner = logs["series"].map(group_numbers(heads, ["device", "board", "metric", "better"]))
        series = logs.groupby("series")["log"]
        usual = series.transform("size") >= 0.8 * logs[ORDER].groupby(owner).transform("nunique")
        shares = (logs["log"] - series.transform("median"))[usual].groupby([owner, logs[ORDER]])
        together = shares.median()[shares.size() >= _POINTS_FOR_ALL].rename("log").reset_index()
        numbers, owners = pd.factorize(together["series"])
        more = heads.loc[logs["series"].groupby(owner).first()[owners], ["device", "board", "metric", "better"]]
        return (
            pd.concat([heads, more.assign(**{_ALL: True})], ignore_index=True),
            pd.concat([logs, together.assign(series=numbers + len(heads))], ignore_index=True),
        )

    def _of(self, number: int) -> tuple[Array, Array]:
        own = slice(self._ends[number] - self._lengths[number], self._ends[number])
        return self._orders[own], self._values[own]

    def _levelled(self, number: int) -> Array:
        return self._judged.values[self._ends[number] - self._lengths[number] : self._ends[number]]

    def trend(self, members: Sequence[int], newest: float) -> Trend:
        head, judged = self.heads[members[-1]], self._judged
        trend = Trend(head["device"], head["board"], head["metric"])
        measured = [number for number in members if self._orders[self._ends[number] - 1] == newest]
        current = [number for number in measured if judged.threshold[number] < _BLIND or number in judged.steps]
        trend.absent = not measured
        standing, lasting = [], []
        earlier = [(number, step) for number in members for step in judged.odd.get(number, ())]
        for number in filter(judged.steps.__contains__, members):
            before, now = episodes(judged.steps[number], self._levelled(number))
            if number in measured and (loss := lasting_loss(before, self._levelled(number))):
                lasting.append((number, loss))
            earlier += [(number, step) for step in (*before, None if number in current else now) if step]
            standing += [(number, now)] if now and number in current else []
        shown = (current or members)[-1]
        if current:
            trend.verdict, trend.points = Course.STEADY, sum(not self.heads[n][_ALL] for n in current)
            trend.ratio = self._ratio(shown, float(np.median(judged.shift[current])))
            trend.threshold = math.expm1(judged.threshold[current].min())
        if standing:
            shown, step = min(standing, key=self._importance)
            trend.move = self._move(shown, step, len(members) > 1)
            trend.verdict, trend.ratio = trend.move.verdict, trend.move.ratio
            trend.points_moved = sum(each.size * step.size > 0 and not self.heads[n][_ALL] for n, each in standing)
        if lasting and trend.verdict is not Course.SLOWER:
            trend.lasting = self._move(*min(lasting, key=self._importance), len(members) > 1)
        trend.earlier = self._distinct(earlier, trend.move, len(members) > 1)
        trend.orders, values = self._of(shown)
        level = values[: min([3, *(step.since for step in judged.steps.get(shown, ()))])]
        trend.shares = np.exp(self._sign(shown) * (values - np.median(level)))
        return trend

    def _importance(self, found: tuple[int, Step]) -> tuple[bool, bool, float]:
        """Return a sort key that puts a loss before a gain, all points before one point, and then the largest first."""
        number, step = found
        return step.size > 0, not self.heads[number][_ALL], -abs(step.size)

    def _distinct(self, found: list[tuple[int, Step]], standing: Move | None, several: bool) -> list[Move]:
        """Return the earlier moves, counting once a change that several points show, even if some missed its day."""
        moves = [standing] if standing else []
        for number, step in sorted(
            found, key=lambda each: (self._of(each[0])[0][each[1].since], self._importance(each))
        ):
            before, since = self._of(number)[0][step.since - 1 : step.since + 1]
            alike = (move for move in moves if (move.verdict is Course.FASTER) == (step.size > 0))
            if not any(before < move.since and move.last_before < since for move in alike):
                moves.append(self._move(number, step, several))
        return moves[bool(standing) :]

    def _sign(self, number: int) -> int:
        return -1 if self.heads[number]["better"] == "lower" else 1

    def _ratio(self, number: int, shift: float) -> float:
        return round(math.exp(self._sign(number) * shift), 5)

    def _move(self, number: int, step: Step, several: bool) -> Move:
        head, orders = self.heads[number], self._of(number)[0]
        last_before, since, until = (float(orders[place]) for place in (step.since - 1, step.since, step.found))
        peers = self._peer_shifts(self._pools[number], last_before, since, until).copy()
        del peers[head["device"]]
        host, scope = self._hosts.get((head["device"], since)), "device" if peers else None
        moved = {device for device, shift in peers.items() if shift * math.copysign(1, step.size) >= abs(step.size) / 2}
        beside = {device for device in peers if pd.notna(host) and self._hosts.get((device, since)) == host}
        if beside and moved >= beside and len(moved - beside) < len(peers.keys() - beside) / 2:
            scope = "host"
        elif len(moved) > len(peers) / 2:
            scope = "fleet"
        point = {axis: head[axis] for axis in self._axes if head[axis] is not None and several}
        peers_ratio = self._ratio(number, float(np.median(list(peers.values())))) if peers else None
        verdict = Course.FASTER if step.size > 0 else Course.SLOWER
        ratio, once = self._ratio(number, step.size), step in self._judged.odd.get(number, ())
        return Move(verdict, last_before, since, until, ratio, point, scope, peers_ratio, once)

    def _shifts_of_pool(self, pool: int, last_before: float, since: float, until: float) -> dict[str, float]:
        """Return each device's shift over that period, for the pool's devices measured both before and during it."""
        shifts = {}
        for number in self._of_pool[pool].tolist():
            orders, values = self._of(number)
            past, first, end = np.searchsorted(orders, [last_before + 0.5, since - 0.5, until + 0.5])
            if past and first < end:
                before, after = values[:past][-5:].tolist(), values[first:end][-3:].tolist()
                shifts[self.heads[number]["device"]] = statistics.median(after) - statistics.median(before)
        return shifts
