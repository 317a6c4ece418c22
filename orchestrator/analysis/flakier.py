"""Devices that have begun to fail more often than they did."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from orchestrator.analysis.axes import Row, group_numbers, records
from orchestrator.analysis.rate_ratio import exposures, rate_ratios, strata_of

FALSE_ALARMS = 0.02  # an unchanged lab raises a false alarm on at most this share of nights
_WINDOWS = (1, 3, 7)  # how many of a device's newest runs are compared with its earlier ones
_PAST_RUNS = 60


@dataclass(frozen=True)
class Rise:
    since: float
    rates: Row  # a row of `rate_ratios`
    point: Row  # empty if the rise shows only in all of the device's cells together


def rises(cells: pd.DataFrame, order: "pd.Series[float]", keys: Sequence[str]) -> dict[str, Rise]:
    """Return the rise in failure rate of each device that has one and that failed in its newest run.

    `keys` are the columns that make a point, and `order` gives the place in time of each cell's run.
    """
    age = order.groupby(cells["device"]).rank(method="dense", ascending=False)
    failed = cells["failures"] > 0
    point = group_numbers(cells, ["device", *keys])
    kept = (age <= _PAST_RUNS) & point.isin(point[failed & (age <= _PAST_RUNS)])
    cells, order, age, failed, point = cells[kept], order[kept], age[kept], failed[kept], point[kept]
    found, tests = exposures(cells), []
    names = pd.DataFrame({"device": cells["device"], "point": point}).groupby(point).first()
    for window in _WINDOWS:
        strata = strata_of(found, point, age <= window).join(names)
        for by, members in (("device", cells["device"]), ("point", point)):
            ratios = rate_ratios(strata, [by])
            # Bonferroni's correction: half the allowance for each kind of test, split among its windows and rows.
            luck = ratios["luck_higher"] * 2 * len(_WINDOWS) * len(ratios)
            since = order[failed & (age <= window)].groupby(members).min()
            still = ratios[by].isin(members[failed & (age == 1)].unique())
            tests.append(ratios.assign(luck=luck, by=by, since=ratios[by].map(since))[(luck <= FALSE_ALARMS) & still])
    surest = pd.concat(tests).sort_values("luck", kind="stable").drop_duplicates("device")
    points = dict(zip(point[~point.duplicated()], records(cells.loc[~point.duplicated(), list(keys)]), strict=True))
    return {
        row["device"]: Rise(row["since"], row, points[row["point"]] if row["by"] == "point" else {})
        for row in records(surest)
    }
