"""Finds the firmware, or the value of a two-valued axis, on which a board fails less often within one run."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from orchestrator.analysis.axes import column_of, group_numbers, records, with_axes
from orchestrator.analysis.rate_ratio import beyond_luck, exposures, rate_ratios, strata_of
from orchestrator.model.status import Status

ALL_PAIRS_UP_TO = 4  # with more firmware labels than this, only neighbouring ones are compared


@dataclass(frozen=True)
class RateDifference:
    axis: str
    better: str
    worse: str
    where: dict[str, str | None]  # the board, and the axes that are held still
    failures_better: int
    failures_worse: int
    ratio: float  # the worse value's failure rate over the better one's; infinite if the better one never failed
    ratio_low: float
    ratio_high: float
    by_chance: float
    all_hangs: bool
    cell_ids: list[str]


def rate_differences(cells: pd.DataFrame, axes: Mapping[str, Sequence[str]]) -> list[RateDifference]:
    """Return the differences in failure rate that luck does not explain, largest first.

    Each workload is a stratum of its own, and only devices that ran both values count.
    """
    cells = cells[(cells["attempts"] > 0) & (cells["status"] != Status.UNSUPPORTED.value)]
    if not cells["failures"].any():
        return []
    cells, names = with_axes(cells, [axis for axis in axes if axis not in ("board", "workload")])
    tested = [_test(cells, column_of(axis), pair, names) for axis, pair in _pairs(axes)]
    if not (tested := [each for each in tested if len(each[1])]):
        return []
    luck = pd.concat([ratios["luck"] for _, ratios, _ in tested], keys=range(len(tested)))
    stands = beyond_luck(luck)
    found = [
        _difference(about, row, own[own["rate.group"] == row["rate.group"]])
        for number, (about, ratios, own) in enumerate(tested)
        for row in records(ratios[stands.xs(number).to_numpy()])
    ]
    return sorted(found, key=lambda each: -each.ratio_low)


_About = tuple[str, tuple[str, str], list[str]]  # the axis, its two values, and the keys of a group


def _pairs(axes: Mapping[str, Sequence[str]]) -> Iterator[tuple[str, tuple[str, str]]]:
    for axis, values in axes.items():
        if axis == "firmware" or (len(values) == 2 and axis not in ("board", "workload")):
            yield from ((axis, pair) for pair in label_pairs(values))


def label_pairs(values: Sequence[str]) -> Iterator[tuple[str, str]]:
    return itertools.combinations(values, 2) if len(values) <= ALL_PAIRS_UP_TO else itertools.pairwise(values)


def _test(
    cells: pd.DataFrame, axis: str, pair: tuple[str, str], axes: list[str]
) -> tuple[_About, pd.DataFrame, pd.DataFrame]:
    keys = ["board", *(name for name in axes if name != axis)]
    own = cells[cells[axis].isin(pair)]
    own = own[own[axis].groupby(group_numbers(own, [*keys, "workload", "device"])).transform("nunique") == 2]
    own = own.assign(**{"rate.group": group_numbers(own, keys)})
    stratum = group_numbers(own, ["rate.group", "workload"])
    strata = strata_of(exposures(own), stratum, own[axis] == pair[1])
    ratios = rate_ratios(strata.join(own["rate.group"].groupby(stratum).first()), ["rate.group"])
    luck = 2 * np.minimum(ratios["luck_higher"], ratios["luck_lower"])
    return (axis, pair, keys), ratios.assign(luck=luck), own


def _difference(about: _About, row: Mapping[str, float], cells: pd.DataFrame) -> RateDifference:
    axis, (a, b), keys = about
    sides, sizes = (
        [(a, row["failures_a"]), (b, row["failures_b"])],
        np.array([row[f"rate_ratio{end}"] for end in ("", "_low", "_high")]),
    )
    if row["luck_lower"] < row["luck_higher"]:
        with np.errstate(divide="ignore"):
            sides, sizes = sides[::-1], 1 / sizes[[0, 2, 1]]
    (better, fewer), (worse, more) = sides
    hangs = bool((cells["first_failure"].dropna() == Status.HUNG).all())
    where, (ratio, low, high) = records(cells[keys].head(1))[0], sizes.tolist()
    return RateDifference(
        axis, better, worse, where, int(fewer), int(more), ratio, low, high, row["luck"], hangs, list(cells["cell_id"])
    )
