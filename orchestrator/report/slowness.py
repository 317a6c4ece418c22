"""Outliers in words: a sentence for the conclusion, and one per odd device."""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from orchestrator.analysis.axes import Record, group_numbers, records
from orchestrator.analysis.outliers import FLAGGED, Verdict
from orchestrator.model.plural import count
from orchestrator.report.section import Section
from orchestrator.report.words import listing, natural, number, point

WORST_FIRST = (Verdict.SLOW, Verdict.SUSPECT, Verdict.NO_DATA, Verdict.OK, Verdict.UNASSESSED)
_REFERENCES = {
    "median": "the median of {peers}",
    "mean": "the mean of {peers}",
    "better_half": "the better half of {peers}",
    "best": "the best of {peers}",
    "baseline": "its baseline",
    "baseline_board": "its board's baseline",
    "floor": "the floor",
}


def reference_words(row: Record) -> str:
    if row["reference_kind"] == "floor" and row["better"] == "lower":
        return "the ceiling"
    return _REFERENCES[row["reference_kind"]].format(peers=row["peers"])


def device_names(outliers: pd.DataFrame) -> "pd.Series[str]":
    """In a table, several hosts may each have a gpu0."""
    names = outliers["device"].astype(object)
    if (outliers.groupby("device")["host"].nunique() > 1).any():
        return outliers["host"].astype(object) + "/" + names
    return names


def devices_by_verdict(outliers: pd.DataFrame) -> dict[Verdict, list[str]]:
    """Each device once, under its worst verdict. One that is ok wherever it has peers is ok."""
    names, seen = device_names(outliers), set[str]()
    found = {}
    for verdict in WORST_FIRST:
        found[verdict] = sorted(set(names[outliers["verdict"] == verdict.value].unique()) - seen, key=natural)
        seen.update(found[verdict])
    return found


def speed_sentence(outliers: pd.DataFrame) -> str:
    if outliers.empty:
        return ""
    found = devices_by_verdict(outliers)
    if not any(found[verdict] for verdict in Verdict if verdict is not Verdict.UNASSESSED):
        return "Speed is not assessed: no device has a peer, a baseline or a floor."
    parts = []
    for verdict, one, many in (
        (Verdict.SLOW, "is slow", "are slow"),
        (Verdict.SUSPECT, "is suspect", "are suspect"),
        (Verdict.NO_DATA, "has no data", "have no data"),
        (Verdict.UNASSESSED, "has nothing to compare with", "have nothing to compare with"),
    ):
        if devices := found[verdict]:
            parts.append(f"{listing(devices)} {one if len(devices) == 1 else many}")
    if fine := len(found[Verdict.OK]):
        parts.insert(len(parts) - bool(found[Verdict.UNASSESSED]), f"{count(fine, 'device')} ok")
    return f"Speed: {'; '.join(parts)}."


def _sensors(row: Record) -> str:
    readings = []
    for name, unit in (("clock_mhz", "MHz"), ("power_w", "W"), ("temperature_c", "C")):
        if (value := row.get(f"{name}_observed")) is not None:
            usual = row[f"_usual_{name}"]
            readings.append(f"{value:.0f} {unit}" + ("" if usual is None else f" (peers {usual:.0f})"))
    if reasons := row.get("throttle_reasons_observed"):
        readings.append(f"throttle reason {reasons.replace(',', ', ')}")
    return f" Sensors: {', '.join(readings)}." if readings else ""


def flagged_sentence(row: Record, axes: Sequence[str]) -> str:
    """tflops 21.3 against 64.1, the median of 12 (ratio 0.33) at 80.10.3 ff1 8x6"""
    ratio = "" if row["ratio"] is None else f" (ratio {row['ratio']:.2f})"
    where = f", at {place}" if (place := point(row, axes)) else ""
    lower = ", where lower is better" if row["better"] == "lower" else ""
    return (
        f"{row['metric']} {number(row['value'])} against {number(row['reference'])}, "
        f"{reference_words(row)}{ratio}{where}{lower}"
    )


def speed_section(outliers: pd.DataFrame, axes: Sequence[str]) -> Section:
    """A point per odd device, chip and metric, with its worst case."""
    fine = outliers["verdict"] == Verdict.OK.value
    peers = group_numbers(outliers, ["board", "metric", *axes])
    usual = {
        f"_usual_{name}": outliers[column].astype(float).where(fine).groupby(peers).transform("median")
        for name in ("clock_mhz", "power_w", "temperature_c")
        if (column := f"{name}_observed") in outliers
    }
    rows = outliers.assign(_name=device_names(outliers), **usual)
    measured = rows[rows["value"].notna()].groupby(["_name", "metric"])["value"].size()
    odd = defaultdict(list)
    for row in records(rows[rows["verdict"].isin(FLAGGED)]):
        odd[row["_name"], None if "chip" in axes else row["chip"], row["metric"]].append(row)

    ranked = []
    for (name, chip, metric), found in odd.items():
        worst = min(found, key=_severity)
        if chip is not None and (name, None, metric) in odd and _all_chips_alike(odd, name, metric):
            continue
        who = name + ("" if chip is None else f" chip {chip}")
        about = ", ".join(filter(None, [worst["board"], worst["host"] and f"on {worst['host']}"]))
        alike = sum(row["verdict"] == worst["verdict"] for row in found)
        total = measured[name, metric]
        often = f" at {alike} of {total} points. Worst:" if chip is None and total > 1 else ":"
        text = f"{who}{f' ({about})' if about else ''} is {worst['verdict']}{often} "
        ranked.append((_severity(worst), text + f"{flagged_sentence(worst, axes)}.{_sensors(worst)}"))
    points = [text for _, text in sorted(ranked)]
    for lacking, silent in rows[rows["verdict"] == Verdict.NO_DATA.value].groupby("metric"):
        why = "is zero on every peer" if silent["value"].notna().all() else "has no value"
        points.append(f"{lacking!s} {why} for {listing(sorted(silent['_name'].unique(), key=natural), 8)}.")
    return Section("Speed", points)


def _all_chips_alike(odd: dict[tuple[str, int | None, str], list[Record]], name: str, metric: str) -> bool:
    """Where a slow device has several slow chips, the device is the news."""
    return sum(key[0] == name and key[1] is not None and key[2] == metric for key in odd) > 1


def _severity(row: Record) -> tuple[int, float]:
    ratio = row["ratio"] or 0.0
    return FLAGGED.index(row["verdict"]), 1 / ratio if row["better"] == "lower" and ratio else ratio
