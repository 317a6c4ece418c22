"""The first build that fails more often, along an axis that `fails_when` orders."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from orchestrator.analysis.axes import (
    Row,
    axes_of,
    group_numbers,
    records,
    standing,
    with_owner,
)
from orchestrator.analysis.change_point import NO_CHANGE, Group, alike
from orchestrator.model.status import FAILURES, Status

_PLACE, _FAILURES, _PASSES = "build.place", "build.failures", "build.passes"  # no axis has a dot in its name


@dataclass(frozen=True)
class FirstBadBuild:
    board: str
    firmware: str | None  # `first_bad`, where the axis is the firmware
    last_good: str
    adjacent: bool  # False where builds between the two have no verdict, so that any of them may be the first
    devices: tuple[str, ...]
    cell_ids: tuple[str, ...]  # the cells that failed on the earliest bad build that has a failure
    by_chance: float  # the chance that no failure would fall on the last good build, if it were just as bad
    axis: str
    first_bad: str
    confidence: float  # the chance that `first_bad` itself is the first bad build
    candidates: tuple[str, ...]  # the builds after `last_good`, up to and including `first_bad`
    candidates_confidence: float  # the chance that one of the candidates is the first bad build
    where: Row  # the other axes
    good_counts: tuple[int, int]  # failures and attempts before `first_bad`
    bad_counts: tuple[int, int]  # failures and attempts from `first_bad` on
    subject: str | None = None  # set if the builds are commits
    last_good_subject: str | None = None


@dataclass(frozen=True)
class Line:
    """Devices of one board that behave alike along the builds, with every other axis held still."""

    where: Row
    owners: tuple[str, ...]
    members: tuple[str, ...]
    cell_ids: frozenset[str]
    open_cell_ids: frozenset[str]  # the cells of builds that the answer does not cover, or can't tell apart
    is_decided: bool
    first_bad: FirstBadBuild | None
    unchanged: tuple[str, str] | None  # the first and last build of a range in which surely nothing changed
    confidence: float
    counts: tuple[int, int]  # failures and attempts
    # The newest build's cells that have run too seldom for `unchanged` to hold on their devices.
    behind: tuple[str, ...]


def first_bad_builds(
    cells: pd.DataFrame, attempts: pd.DataFrame, builds: Sequence[str], axis: str = "firmware"
) -> list[FirstBadBuild]:
    """Return each device's first build that fails more often than those before it. `builds` are oldest first."""
    return earliest(list(lines_along(cells, attempts, builds, axis, only_failing=True)), builds)


def earliest(lines: Sequence[Line], builds: Sequence[str], apart: Collection[str] = ()) -> list[FirstBadBuild]:
    """Return each device's first bad build, from whichever of its lines is decided and turns bad earliest.

    A device gets a separate answer for each value of the axes in `apart`.
    """
    places, told = {name: place for place, name in enumerate(builds)}, set[object]()
    merged: dict[object, FirstBadBuild] = {}
    turns = [(line, line.first_bad) for line in lines if line.first_bad]
    for line, found in sorted(turns, key=lambda t: (not t[0].is_decided, places[t[1].first_bad], -t[1].confidence)):
        held = tuple(found.where.get(axis) for axis in apart)
        if devices := tuple(device for device in found.devices if (device, held) not in told):
            told.update((owner, held) for owner in line.owners)
            other = merged.get(key := (found.board, found.first_bad, found.last_good))
            merged[key] = _both(other, found) if other else replace(found, devices=devices)
    return sorted(merged.values(), key=lambda found: (found.board, places[found.first_bad]))


def _both(one: FirstBadBuild, other: FirstBadBuild) -> FirstBadBuild:
    where = {axis: value for axis, value in one.where.items() if other.where.get(axis) == value}
    devices = tuple(dict.fromkeys((*one.devices, *other.devices)))
    return replace(one, devices=devices, cell_ids=(*one.cell_ids, *other.cell_ids), where=where)


def lines_along(
    cells: pd.DataFrame,
    attempts: pd.DataFrame,
    builds: Sequence[str],
    axis: str,
    *,
    only_failing: bool,
    pairs: Collection[str] = (),
) -> Iterator[Line]:
    """Yield a `Line` for each board and point, and for each device that behaves unlike the rest of its board.

    `pairs` names the workloads of pairs, in which each pair is a line of its own.
    """
    if len(builds) < 2:
        return
    cells, counted = with_owner(cells), standing(attempts)
    is_sample = counted["is_sample"].fillna(True) if "is_sample" in counted else ~counted["short_try"]
    counted = counted[counted["status"].isin([*FAILURES, Status.PASSED]) & is_sample.astype(bool)]
    failures = counted["status"].isin(FAILURES).groupby(counted["cell_id"]).agg(["sum", "size"])
    rows = cells.assign(
        **{
            _PLACE: cells[axis].astype(object).map({name: place for place, name in enumerate(builds)}),
            _FAILURES: cells["cell_id"].map(failures["sum"]).fillna(0),
            _PASSES: cells["cell_id"].map(failures["size"] - failures["sum"]).fillna(0),
        }
    )
    rows = rows[rows[_PLACE].notna() & (rows["status"] != Status.UNSUPPORTED)].astype(
        dict.fromkeys([_PLACE, _FAILURES, _PASSES], int)
    )
    keys = ["board", *(name for name in axes_of(cells) if name != axis)]
    kinds = rows["device"].where(rows["workload"].isin(pairs), rows["members"].str.count(",").astype(str))
    line = group_numbers(rows.assign(members=kinds), [*keys, "members"])
    for _, own in rows[line.isin(line[rows[_FAILURES] > 0]) | (not only_failing)].groupby(line):
        if own[_PLACE].nunique() < 2:  # such as a job that has other members on one build, so there is nothing to seek
            continue
        counts = {}
        for owner, of_owner in own.groupby("device", sort=False):
            sums = (np.bincount(of_owner[_PLACE], of_owner[name], len(builds)) for name in (_FAILURES, _PASSES))
            counts[str(owner)] = np.column_stack(list(sums)).astype(np.int64)
        where = {name: value for name, value in records(own[keys].head(1))[0].items() if value is not None}
        for group in alike(counts):
            yield _line(own[own["device"].isin(group.owners)], counted, group, builds, axis, where)


def _line(
    rows: pd.DataFrame, attempts: pd.DataFrame, group: Group, builds: Sequence[str], axis: str, where: Row
) -> Line:
    answer, counts, place, found = group.belief.answer(), group.belief.counts, rows[_PLACE], None
    good, bad, is_sure = answer.last_good, answer.first_bad, answer.is_sure and group.is_alike
    has_passed = rows["status"].isin([Status.PASSED, Status.INFERRED_PASS, Status.FLAKY])
    failed, passed = rows[(rows[_FAILURES] > 0) & (place >= bad)], rows[has_passed & (place < bad)]
    if bad != NO_CHANGE and failed["device"].isin(passed["device"]).any():  # one device must have shown both sides
        compared = attempts.merge(rows.loc[place >= good, ["cell_id", _PLACE]], on="cell_id")
        found = FirstBadBuild(
            board=where["board"],
            firmware=builds[bad] if axis == "firmware" else None,
            last_good=builds[good],
            adjacent=bad == good + 1,
            devices=tuple(failed["device"].unique()),
            cell_ids=tuple(failed.loc[failed[_PLACE] == failed[_PLACE].min(), "cell_id"]),
            by_chance=_by_chance(compared, bad),
            axis=axis,
            first_bad=builds[bad],
            confidence=float(group.belief.chances[bad]),
            candidates=tuple(builds[good + 1 : bad + 1]),
            candidates_confidence=answer.confidence,
            where={name: value for name, value in where.items() if name != "board"},
            good_counts=(int(counts[:bad, 0].sum()), int(counts[:bad].sum())),
            bad_counts=(int(counts[bad:, 0].sum()), int(counts[bad:].sum())),
        )
    is_open = ~place.isin(answer.builds) | ((place > good) & (place < bad))
    return Line(
        where=where,
        owners=group.owners,
        members=tuple(dict.fromkeys(name for names in rows["members"].unique() for name in names.split(","))),
        cell_ids=frozenset(rows["cell_id"]),
        open_cell_ids=frozenset(rows.loc[is_open, "cell_id"]),
        is_decided=is_sure,
        first_bad=found,
        unchanged=(builds[answer.builds[0]], builds[answer.builds[-1]]) if is_sure and bad == NO_CHANGE else None,
        confidence=answer.confidence,
        counts=(int(counts[:, 0].sum()), int(counts.sum())),
        behind=tuple(rows.loc[rows["device"].isin(group.behind) & (place == group.newest_tried), "cell_id"]),
    )


def _by_chance(attempts: pd.DataFrame, first_bad: int) -> float:
    """Return the chance that, at equal failure rates, every failure would fall on the bad builds."""
    is_bad = attempts[_PLACE] >= first_bad
    failures = int((attempts["status"].isin(FAILURES) & is_bad).sum())
    exposure = attempts["iterations_done"].astype(float).clip(lower=1)
    if exposure.notna().all():
        return float(exposure[is_bad].sum() / exposure.sum()) ** failures
    return math.comb(int(is_bad.sum()), failures) / math.comb(len(attempts), failures)  # an attempt is the unit
