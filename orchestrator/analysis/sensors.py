"""Adds telemetry to findings. It only explains a verdict; the host has already decided each attempt's status."""

from collections.abc import Iterable, Sequence

import pandas as pd

from orchestrator.analysis.axes import records, with_axes
from orchestrator.analysis.speeds import counted
from orchestrator.model.device import SLOWDOWNS

_READINGS = {"clock_mhz": "median", "power_w": "median", "temperature_c": "max"}
_COUNTERS = ("ecc_errors", "ecc_corrected", "ecc_uncorrected", "pcie_replays", "nvlink_errors")
OBSERVED = [f"{name}_observed" for name in (*_READINGS, "throttle_reasons")]


def _words(lists: Iterable[str]) -> list[str]:
    return sorted({word for text in set(lists) for word in text.split(",") if word})


def with_sensors(
    outliers: pd.DataFrame, metrics: pd.DataFrame, telemetry: pd.DataFrame, axes: Sequence[str] | None = None
) -> pd.DataFrame:
    """Adds the clock, power, peak temperature and throttle reasons of the attempts that were measured."""
    metrics, axes = with_axes(metrics, axes)
    if telemetry.empty or outliers.empty:
        return outliers.assign(**dict.fromkeys(OBSERVED))
    if "idle" in telemetry:
        telemetry = telemetry[~telemetry["idle"].eq(True)]
    keys = ["device", *axes]
    measured = counted(metrics)[["cell_id", "attempt", *keys]].drop_duplicates()
    # Renamed first: an axis may be called clock_mhz too.
    samples = telemetry.rename(columns={name.removesuffix("_observed"): name for name in OBSERVED})
    samples = samples[["cell_id", "attempt", *OBSERVED]].merge(measured, on=["cell_id", "attempt"])
    readings = samples.groupby(keys, dropna=False, sort=False).agg(
        {f"{name}_observed": how for name, how in _READINGS.items()}
    )
    reasons = OBSERVED[-1]
    throttled = samples.loc[samples[reasons].fillna("") != "", [*keys, reasons]].drop_duplicates()
    joined = (
        throttled.astype({reasons: object})
        .groupby(keys, dropna=False, sort=False)[reasons]
        .agg(lambda lists: ",".join(_words(lists)))
    )
    outliers = outliers.merge(readings.reset_index(), on=keys, how="left")
    return outliers.merge(joined.reset_index(), on=keys, how="left")


def sensor_alarms(telemetry: pd.DataFrame, attempts: pd.DataFrame) -> pd.DataFrame:
    """Return a row per device that logged a slowdown, an Xid, or a new memory or link error, outside void attempts."""
    telemetry = telemetry.assign(**{name: 0 for name in _COUNTERS if name not in telemetry})
    slowed = telemetry["throttle_reasons"].fillna("").str.contains("|".join(SLOWDOWNS))
    counted_up = (telemetry[list(_COUNTERS)].fillna(0) > 0).any(axis=1)
    alarming = telemetry[slowed | counted_up | (telemetry["xids"].fillna("") != "")]
    void = {(row["cell_id"], row["attempt"]) for row in records(attempts[attempts["void"]])}
    keep = [pair not in void for pair in zip(alarming["cell_id"], alarming["attempt"], strict=True)]
    alarms = [
        {
            "host": host,
            "device": device,
            "slowdowns": [word for word in _words(rows["throttle_reasons"].dropna()) if word in SLOWDOWNS],
            "xids": sorted(map(int, _words(rows["xids"].dropna()))),
            **{name: int(rows[name].sum()) for name in _COUNTERS},
        }
        for (host, device), rows in alarming.loc[keep].groupby(["host", "device"])
    ]
    return pd.DataFrame(alarms, columns=["host", "device", "slowdowns", _COUNTERS[0], "xids", *_COUNTERS[1:]])
