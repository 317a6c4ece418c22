"""From measurements to one value per device, metric and point of the matrix."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from orchestrator.analysis.axes import standing, with_axes, with_owner
from orchestrator.model.status import Status

UNNAMED_METRIC = "value"  # the metric's name in a table with no `metric` column
IDENTITY = ["host", "device", "board", "simulated"]
# These columns are added where a board's devices differ in them. No axis has a dot in its name, so none can clash.
CORES_HELD, POWER_LIMIT = "device.cores", "device.power_limit_w"
CONDITIONS = "run.conditions"  # added where a run's passes ran under different conditions, which peers must share
# A device's rated speed in a built-in, the least that a healthy one gives, and the share of the rating it gave.
RATED, LEAST, RATED_SHARE = "rating.value", "rating.least", "rating.share"
_RATING_COLUMNS = {RATED: "rated_value", LEAST: "least_value"}
_DEFAULTS = {"host": None, "board": None, "simulated": False, "metric": UNNAMED_METRIC, "better": "higher"}


def counted(metrics: pd.DataFrame) -> pd.DataFrame:
    """Return the measurements to rank: those with a better direction, from full-length passes that are evidence."""
    rows = with_owner(standing(metrics))
    rows = rows.assign(**{name: value for name, value in _DEFAULTS.items() if name not in rows})
    keep = rows["better"] != "none"
    if "status" in rows:
        keep &= rows["status"] == Status.PASSED.value
    if "short_try" in rows:  # its length differs from its peers'
        keep &= ~rows["short_try"]
    rows = rows[keep]
    value = rows["value"].astype(float)
    chip = rows["chip"] if "chip" in rows else pd.Series(None, index=rows.index, dtype="Int64")
    return rows.assign(value=value.where(np.isfinite(value)), chip=chip)


def device_speeds(
    metrics: pd.DataFrame,
    axes: Sequence[str] | None = None,
    cells: pd.DataFrame | None = None,
    declared: Mapping[str, Mapping[str, str]] | None = None,
) -> pd.DataFrame:
    """Return each device's median per metric and point, and each chip's where chips were measured one by one.

    `metrics` needs `device` and `value`. A device that was measured at a point, or passed one of `cells`
    there, gets a null value for each metric that it lacks and its peers have, or that its workload has
    `declared` ({workload: {metric: better}}). One that failed or did not run there gets no row.
    """
    given = axes
    metrics, axes = with_axes(metrics, given)
    rows = counted(metrics)
    if "chip" not in axes:
        owner = [*IDENTITY, *axes, "metric", "better"]
        speeds = _medians(rows, [*owner, "chip"])
        whole = speeds["chip"].isna()
        from_chips = _medians(speeds[~whole], owner).assign(chip=None).astype({"chip": speeds["chip"].dtype})
        speeds = pd.concat([speeds, from_chips]).drop_duplicates([*owner, "chip"])
    else:
        speeds = _medians(rows, [*IDENTITY, *axes, "metric", "better"])

    places = speeds[[*IDENTITY, *axes]]
    if cells is not None:
        cells, _ = with_axes(cells, given)
        passed = cells.loc[cells["status"] == Status.PASSED.value, places.columns]
        places = pd.concat([places, passed.astype(places.dtypes.to_dict(), errors="ignore")])
    return _with_missing(speeds, places.drop_duplicates(), axes, declared or {})


def _medians(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    figures = {"value": ("value", "median"), "samples": ("value", "count")}
    figures |= {name: (own, "median") for name, own in _RATING_COLUMNS.items() if own in rows and rows[own].count()}
    return rows.groupby(keys, dropna=False, sort=False).agg(**figures).reset_index()


def _with_missing(
    speeds: pd.DataFrame, places: pd.DataFrame, axes: list[str], declared: Mapping[str, Mapping[str, str]]
) -> pd.DataFrame:
    point = ["board", "simulated", *axes]
    owed = places.merge(speeds[[*point, "metric", "better"]].drop_duplicates(), on=point)
    promised = [(workload, *pair) for workload, found in declared.items() for pair in found.items()]
    if promised:
        promises = pd.DataFrame(promised, columns=["workload", "metric", "better"])
        owed = pd.concat([owed, places.merge(promises[promises["better"] != "none"], on="workload")])
    both = pd.concat([speeds, owed], ignore_index=True)
    is_new = ~both.duplicated([*IDENTITY, *axes, "metric"])
    both = both[is_new | (both.index < len(speeds))]
    return both.assign(samples=both["samples"].fillna(0).astype(int)).reset_index(drop=True)
