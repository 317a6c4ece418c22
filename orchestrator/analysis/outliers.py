"""Finds slow devices, by comparing each with its peers, a baseline, a floor and its rating.

Only relative gaps decide. Among eight devices a z-score cannot pass 2.47, and one built on the median
absolute deviation raises an alarm on most healthy hosts.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from orchestrator.analysis.axes import group_numbers, with_axes
from orchestrator.analysis.baseline import baseline_values
from orchestrator.analysis.speeds import CORES_HELD, LEAST, RATED, RATED_SHARE, device_speeds
from orchestrator.model.better import counts_errors, is_time
from orchestrator.model.device import EMERGENCIES, SLOWDOWNS
from orchestrator.model.experiment import GROSS_GAP, OutlierRules

MIN_GROUP = 3  # in a pair, a small gap does not say which of the two is the odd one
BEST_SHARE = 16  # the "best" reference is the k-th best of k * 16 peers, so that one fluke can't fail a fleet
CLEAR_OF_LUCK = 3  # standard deviations
SHARED_BOARD = "cpu"  # other programs use its cores too, so even a gross gap may be theirs
_ROUNDING = 1e-9  # 90 against 100 is not "more than 10% worse", whatever floating point says


class Verdict(StrEnum):
    """Worst first."""

    SLOW = "slow"
    SUSPECT = "suspect"
    NO_DATA = "no_data"
    UNASSESSED = "unassessed"
    OK = "ok"


FLAGGED = (Verdict.SLOW.value, Verdict.SUSPECT.value)
WHOLE_HOST = "host.all_alike"


class _Test(NamedTuple):
    verdict: Verdict
    reference_kind: str
    reference: "pd.Series[float]"  # null where the test does not apply
    tolerance: "float | pd.Series[float]"  # also null where the test does not apply


def find_outliers(
    metrics: pd.DataFrame,
    rules: OutlierRules = OutlierRules(),
    baseline: pd.DataFrame | None = None,
    axes: Sequence[str] | None = None,
) -> pd.DataFrame:
    """Return a verdict per device, metric and point, from metrics.parquet or any frame with `device` and `value`."""
    before = None if baseline is None else device_speeds(baseline, axes)
    _, columns = with_axes(metrics, axes)
    return judge_speeds(device_speeds(metrics, axes), columns, rules, before)


def judge_speeds(
    speeds: pd.DataFrame, axes: Sequence[str], rules: OutlierRules, baseline: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Adds `reference`, `reference_kind`, `ratio`, `peers` and `verdict` to a `device_speeds` frame."""
    keyed, point = peer_keys(speeds, axes)
    chip_is_axis = "chip" in axes
    fixed = _fixed_tests(speeds, rules, baseline, chip_is_axis)
    judged = _judge(speeds, group_numbers(keyed, [*point, "chip"]), rules, fixed)

    # A chip's peers are those in the same place on other devices, since a remote chip may be slower by
    # design. Where there are too few of those, all chips of the board have to do.
    of_chip = speeds["chip"].astype("string").str.isdecimal().fillna(False).astype(bool)
    lonely = of_chip & (judged["peers"] < MIN_GROUP) & ~judged["verdict"].isin(FLAGGED)
    if lonely.any():
        group = group_numbers(keyed[of_chip], point)
        pooled = _judge(speeds[of_chip], group, rules, [])
        slow = pooled["verdict"] == Verdict.SLOW.value
        is_alone = (slow.groupby(group).transform("sum") == 1) & (judged["peers"][of_chip] == 1)
        by_design = slow & (slow.groupby(group).transform("mean") >= 0.5) & ~is_alone
        pooled.loc[by_design, "verdict"] = Verdict.SUSPECT.value
        pooled = pooled[lonely[of_chip] & (pooled["peers"] > 1)]
        judged.loc[pooled.index] = pooled
    outliers = pd.concat([speeds, judged], axis="columns")
    if RATED in speeds:
        outliers[RATED_SHARE] = speeds["value"] / speeds[RATED]
    if not chip_is_axis:  # the device has a row of its own, so a chip needs one only to be named
        outliers = outliers[~of_chip | outliers["verdict"].isin(FLAGGED)]
    return outliers.reset_index(drop=True)


def peer_keys(speeds: pd.DataFrame, axes: Sequence[str]) -> tuple[pd.DataFrame, list[str]]:
    """Return the frame, and the columns in which peers must agree.

    A workload with no grid uses all of a device's cores, so its peers must also have equally many.
    """
    point = ["board", "simulated", "metric", "better", *(axis for axis in axes if axis != "chip")]
    if CORES_HELD not in speeds:
        return speeds, point
    cores = speeds[CORES_HELD].where(speeds["grid"].isna()) if "grid" in axes else speeds[CORES_HELD]
    return speeds.assign(**{"peers.cores": cores}), [*point, "peers.cores"]


def with_whole_hosts(outliers: pd.DataFrame, axes: Sequence[str]) -> pd.DataFrame:
    """Mark the rows of each point at which all of a host's devices (at least two) are slow, or all are suspect."""
    flagged = outliers["verdict"].isin(FLAGGED) & outliers["host"].notna()
    if not flagged.any():
        return outliers
    place = group_numbers(outliers, ["host", "metric", *axes])
    own = outliers.loc[flagged if "chip" in axes else flagged & outliers["chip"].isna()]
    alike = own.groupby([place, "verdict"])["device"].transform("nunique")
    is_hosts_job = outliers["device"].isin(outliers["host"].unique())
    measured = outliers[outliers["value"].notna() & ~is_hosts_job]
    devices = own["host"].map(measured.groupby("host")["device"].nunique())
    whole = place[own.index[(alike > 1) & (alike == devices)]]
    return outliers.assign(**{WHOLE_HOST: flagged & place.isin(whole)}) if len(whole) else outliers


def with_worst_of_both(
    with_all: pd.DataFrame, of_present: pd.DataFrame, gone: Sequence[str], axes: Sequence[str]
) -> pd.DataFrame:
    """Return each device's rows from whichever ranking is harder on it: with the cards that are `gone`, or without.

    The rows of those cards come last. They never make their host slow as a whole.
    """
    full, own = _gravity(with_all), _gravity(of_present)
    worse = [device for device, gravity in full.items() if gravity > own.get(device, 0) and device not in gone]
    rows = [of_present[~of_present["device"].isin(worse)], with_all[with_all["device"].isin(worse)]]
    present = with_whole_hosts(pd.concat(rows, ignore_index=True), axes)
    of_gone = with_all[with_all["device"].isin(gone)].assign(**{WHOLE_HOST: False} if WHOLE_HOST in present else {})
    return pd.concat([present, of_gone], ignore_index=True)


def _gravity(outliers: pd.DataFrame) -> dict[str, int]:
    """Return 1 for each device that is suspect at worst, and 2 for each that is slow."""
    return {
        device: gravity
        for gravity, verdict in enumerate((Verdict.SUSPECT, Verdict.SLOW), 1)
        for device in outliers.loc[outliers["verdict"] == verdict.value, "device"]
    }


def with_slowdowns(outliers: pd.DataFrame, rules: OutlierRules) -> pd.DataFrame:
    """Raise a suspect to slow if its gap exceeds `slow` and the device itself reported throttling.

    A device that has only its rating to go by is raised too, but only for a thermal or power emergency.
    """
    suspect, is_lone = outliers["verdict"] == Verdict.SUSPECT.value, outliers["reference_kind"] == "rating"
    if not (suspect | is_lone).any():
        return outliers
    reasons = outliers["throttle_reasons_observed"].astype("string")
    held_back = suspect & reasons.str.contains("|".join(SLOWDOWNS), na=False)
    held_back |= is_lone & reasons.str.contains("|".join(EMERGENCIES), na=False)  # every device is under its rating
    ratio = outliers["ratio"].astype(float)
    loss = (ratio - 1).where(outliers["better"] == "lower", 1 - ratio)
    return outliers.assign(
        verdict=outliers["verdict"].mask(held_back & (loss > rules.slow + _ROUNDING), Verdict.SLOW.value)
    )


def gross_gap(rules: OutlierRules) -> float:
    """Return the tolerance for a gross gap. It is a hair under GROSS_GAP, so a gap of exactly that size counts."""
    return max(GROSS_GAP - 1e-4, rules.slow)


def limits(speeds: pd.DataFrame, rules: OutlierRules, chip_is_axis: bool) -> list[tuple[str, "pd.Series[float]", Any]]:
    """Return the limits that apply regardless of peers, each as its name, its reference and its tolerance."""
    found: list[tuple[str, pd.Series[float], Any]] = []
    floor = pd.Series(np.nan, speeds.index)
    if rules.floor or rules.floor_by_board:
        floors = {metric.casefold(): floor for metric, floor in rules.floor.items()}
        floor = floors_by_board(speeds, rules).fillna(speeds["metric"].str.casefold().map(floors).astype(float))
        if not chip_is_axis:  # a floor set for a whole device would condemn each of its chips
            floor = floor.where(speeds["chip"].isna())
        found.append(("floor", floor, 0.0))
    if LEAST in speeds:  # a floor that the user gives replaces the rating
        rated = speeds[RATED].where(speeds[LEAST].notna() & floor.isna())
        found.append(("rating", rated, (1 - speeds[LEAST] / rated).clip(lower=rules.slow)))
    return found


def floors_by_board(speeds: pd.DataFrame, rules: OutlierRules) -> "pd.Series[float]":
    floor = pd.Series(np.nan, speeds.index)
    for outer, floors in rules.floor_by_board.items():
        metric, board = (speeds[name].astype("string").str.casefold() for name in ("metric", "board"))
        for inner, value in floors.items():
            pair = [outer.casefold(), inner.casefold()]
            floor = floor.mask(metric.isin(pair) & board.isin(pair), value)
    return floor


def _fixed_tests(
    speeds: pd.DataFrame, rules: OutlierRules, baseline: pd.DataFrame | None, chip_is_axis: bool
) -> list[_Test]:
    tests = []
    if baseline is not None:
        before = baseline_values(speeds, baseline)
        tests.append(_Test(Verdict.SLOW, "baseline", before["own"], rules.slow))
        board = before["board"].where(before["own"].isna())
        tests.append(_Test(Verdict.SLOW, "baseline_board", board, rules.slow))
    return [*tests, *(_Test(Verdict.SLOW, *each) for each in limits(speeds, rules, chip_is_axis))]


def _judge(speeds: pd.DataFrame, group: "pd.Series[int]", rules: OutlierRules, fixed: list[_Test]) -> pd.DataFrame:
    value = speeds["value"]
    sign = pd.Series(np.where(speeds["better"] == "lower", -1.0, 1.0), index=speeds.index)
    peers = value.groupby(group).transform("count")
    # A speed or time of zero on every device means "not measured", but zero errors is a real and perfect result.
    is_count = (sign < 0) & speeds["metric"].isin([name for name in speeds["metric"].unique() if not is_time(name)])
    has_data = value.notna() & (is_count | (value.abs().groupby(group).transform("max") > 0))

    kind: Literal["mean", "median"] = "mean" if rules.rule == "dcgm" else "median"
    centre = value.groupby(group).transform(kind).where(peers > 1)
    clean = [_Test(Verdict.OK, kind, centre, 0), *(t._replace(verdict=Verdict.OK) for t in fixed)]
    if rules.rule == "dcgm":
        tests = [_Test(Verdict.SLOW, kind, centre, rules.slow), *fixed]
    else:
        merit = sign * value
        place = merit.groupby(group).rank(method="first", ascending=False)
        better_half = value.where(place <= np.ceil(peers / 2)).groupby(group).transform("median").where(peers > 1)
        best = value.where(place == np.ceil(peers / BEST_SHARE)).groupby(group).transform("max").where(peers > 1)
        # By luck alone, one small count of errors may be a third above another.
        is_count = is_count & speeds["metric"].isin(list(filter(counts_errors, speeds["metric"].unique())))
        is_luck = is_count & ((value - best) ** 2 < CLEAR_OF_LUCK**2 * (value + best))
        is_own = (speeds["board"].astype(object) != SHARED_BOARD) & ~is_luck
        other = better_half.where(peers < MIN_GROUP)  # with two devices, compare with the faster one
        clean.insert(0, _Test(Verdict.OK, "better_half", other, 0))
        tests = [
            _Test(Verdict.SLOW, kind, centre.where(peers >= MIN_GROUP), rules.slow),
            *fixed,
            _Test(Verdict.SLOW, "better_half", better_half.where(is_own), gross_gap(rules)),
            _Test(Verdict.SLOW, "best", best.where(is_own), gross_gap(rules)),
            _Test(Verdict.SUSPECT, "better_half", other, min(rules.suspect, rules.slow)),
            _Test(Verdict.SUSPECT, "better_half", better_half, rules.slow),
            _Test(Verdict.SUSPECT, kind, centre, rules.suspect),
            # Seven dead devices of eight make every median zero, and must not pass for that.
            _Test(Verdict.SUSPECT, "best", best.where(value == 0), rules.slow),
        ]

    # The first test that fires gives the verdict. Where none does, the first that applies gives `ok`.
    fired = [sign * (t.reference - value) > (t.tolerance + _ROUNDING) * t.reference.abs() for t in tests]
    tests += clean
    conditions = [(c & has_data).to_numpy() for c in (*fired, *(t.reference.notna() for t in clean))]
    chosen = np.select(conditions, list(range(len(tests))), default=len(tests))
    reference = pd.Series(np.select(conditions, [t.reference for t in tests], np.nan), index=speeds.index)
    verdicts = np.array([*(t.verdict.value for t in tests), Verdict.UNASSESSED.value], dtype=object)
    return pd.DataFrame(
        {
            "reference": reference,
            "reference_kind": np.array([*(t.reference_kind for t in tests), None], dtype=object)[chosen],
            "ratio": value / reference.where(reference != 0),
            "peers": peers,
            "verdict": np.where(has_data, verdicts[chosen], Verdict.NO_DATA.value),
        },
        index=speeds.index,
    ).astype({"reference_kind": object, "verdict": object})
