"""Outliers in words: a sentence for the conclusion, and one per odd device."""

import statistics
from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from orchestrator.analysis.axes import Row, group_numbers, records
from orchestrator.analysis.fade import EARLY, LATE, OWN_START, PEERS_END
from orchestrator.analysis.outliers import FLAGGED, WHOLE_HOST, Verdict
from orchestrator.analysis.speeds import CORES_HELD, POWER_LIMIT
from orchestrator.model.plural import count
from orchestrator.report.sections.section import Section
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
    PEERS_END: "where its peers ended",
}
_FACTS = {CORES_HELD: "{} cores", POWER_LIMIT: "a power limit of {} W"}


def reference_words(row: Row) -> str:
    if row["reference_kind"] == "floor" and row["better"] == "lower":
        return "the ceiling"
    if _of_a_pair(row):
        return "its one peer"
    return _REFERENCES[row["reference_kind"]].format(peers=row["peers"])


def _of_a_pair(row: Row) -> bool:
    return bool(row["reference_kind"] == "better_half" and row["peers"] == 2)


def device_names(outliers: pd.DataFrame) -> "pd.Series[str]":
    """In a table, several hosts may each have a gpu0, and a bare number would read as a count."""
    names = outliers["device"].astype(object)
    if (outliers.groupby("device")["host"].nunique() > 1).any():
        return outliers["host"].astype(object) + "/" + names
    return "device " + names if len(names) and all(map(str.isdecimal, map(str, names.unique()))) else names


def _of_whole_hosts(outliers: pd.DataFrame) -> "pd.Series[bool]":
    return outliers[WHOLE_HOST] if WHOLE_HOST in outliers else pd.Series(False, index=outliers.index)


def _unmeasured(outliers: pd.DataFrame) -> "pd.Series[bool]":
    """The rows of a metric that no device gave. That is the metric's problem, not any device's."""
    metric = group_numbers(outliers, [name for name in ("metric", "workload") if name in outliers])
    return ~outliers["value"].notna().groupby(metric).transform("any").astype(bool)


def unmeasured_metrics(outliers: pd.DataFrame) -> list[str]:
    return list(outliers.loc[_unmeasured(outliers), "metric"].unique())


def _by_verdict(names: "pd.Series[str]", verdicts: "pd.Series[str]") -> dict[Verdict, list[str]]:
    found, seen = {}, set[str]()
    for verdict in WORST_FIRST:
        found[verdict] = sorted(set(names[verdicts == verdict.value].unique()) - seen, key=natural)
        seen.update(found[verdict])
    return found


def devices_by_verdict(outliers: pd.DataFrame) -> dict[Verdict, list[str]]:
    """Each device once, under its worst verdict. One that is ok wherever it has peers is ok."""
    return _by_verdict(device_names(outliers), outliers["verdict"].mask(_unmeasured(outliers)))


def culprits(outliers: pd.DataFrame) -> tuple[dict[Verdict, list[str]], dict[Verdict, list[str]]]:
    """By verdict, the hosts whose devices are all flagged alike, and the devices that this does not explain."""
    of_hosts, names = _of_whole_hosts(outliers), device_names(outliers)
    explained = of_hosts | (names.isin(names[of_hosts]) & ~outliers["verdict"].isin(FLAGGED))
    hosts = _by_verdict(outliers["host"], outliers["verdict"].where(of_hosts))
    return hosts, _by_verdict(names, outliers["verdict"].mask(explained | _unmeasured(outliers)))


def speed_sentence(outliers: pd.DataFrame) -> str:
    if outliers.empty:
        return ""
    (hosts, found), unmeasured = culprits(outliers), unmeasured_metrics(outliers)
    if (outliers["verdict"] == Verdict.UNASSESSED.value).all():
        return "Speed is not assessed: no device has a peer, a baseline or a floor."
    parts = []
    for verdict, one, many in (
        (Verdict.SLOW, "is slow", "are slow"),
        (Verdict.SUSPECT, "is suspect", "are suspect"),
        (Verdict.NO_DATA, "has no data", "have no data"),
        (Verdict.UNASSESSED, "has nothing to compare with", "have nothing to compare with"),
    ):
        if names := hosts[verdict]:
            parts.append(f"hosts {listing(names)} {many}" if names[1:] else f"host {names[0]} {one}")
        if devices := found[verdict]:
            parts.append(f"{listing(devices)} {one if len(devices) == 1 else many}")
    if fine := len(found[Verdict.OK]):
        on = f" on {listing(outliers.loc[outliers['value'].notna(), 'metric'])}" if unmeasured else ""
        parts.insert(len(parts) - bool(found[Verdict.UNASSESSED]), f"{count(fine, 'device')} ok{on}")
    if unmeasured:
        parts.append(f"{listing(unmeasured)} {'have' if unmeasured[1:] else 'has'} no value")
    return f"Speed: {'; '.join(parts)}."


def _sensors(row: Row) -> str:
    readings = []
    for name, unit in (("clock_mhz", "MHz"), ("power_w", "W"), ("temperature_c", "C")):
        if (value := row.get(f"{name}_observed")) is not None:
            usual = row[f"_usual_{name}"]
            readings.append(f"{value:.0f} {unit}" + ("" if usual is None else f" (peers {usual:.0f})"))
    if reasons := row.get("throttle_reasons_observed"):
        readings.append(f"throttle reason {reasons.replace(',', ', ')}")
    return f" Sensors: {', '.join(readings)}." if readings else ""


def flagged_sentence(row: Row, axes: Sequence[str]) -> str:
    """tflops 21.3 against 64.1, the median of 12 (ratio 0.33) at 80.10.3 ff1 8x6"""
    ratio = "" if row["ratio"] is None else f" (ratio {row['ratio']:.2f})"
    where = f", at {place}" if (place := point(row, axes)) else ""
    lower = ", where lower is better" if row["better"] == "lower" else ""
    against = f"{number(row['value'])} against {number(row['reference'])}"
    if row["reference_kind"] == OWN_START:
        return f"{row['metric']} {_fade(row)}{where}{lower}"
    text = f"{row['metric']} {against}, {reference_words(row)}{ratio}{where}{lower}"
    if row.get(EARLY) is not None:
        text += f". It {_fade(row)}"
    if _of_a_pair(row) and row["ratio"] is not None:
        text += f". The gap is {abs(1 - row['ratio']):.0%}, and two devices are thin evidence"
    return text


def _fade(row: Row) -> str:
    low, high = sorted([row[EARLY], row[LATE]])
    factor = f"slowed {high / low:.3g}x" if low > 0 else "slowed"
    return f"{factor} within an attempt, fading from {number(row[EARLY])} to {number(row[LATE])}"


def slow_hosts(outliers: pd.DataFrame) -> list[Row]:
    """A finding for each host and metric on which all its devices are flagged alike, with each one's worst case."""
    worst: dict[tuple[str, str], dict[str, Row]] = defaultdict(dict)
    for row in sorted(records(outliers[_of_whole_hosts(outliers)]), key=_severity):
        worst[row["host"], row["metric"]].setdefault(row["device"], row)
    return [
        {
            "host": host,
            "metric": metric,
            "verdict": next(iter(rows.values()))["verdict"],
            "devices": sorted(rows, key=natural),
            "ratio": statistics.median([row["ratio"] for row in rows.values() if row["ratio"] is not None] or [0.0]),
            "worst": next(iter(rows.values())),
        }
        for (host, metric), rows in worst.items()
    ]


def host_sentence(found: Row, axes: Sequence[str]) -> str:
    worst = found["worst"]
    return (
        f"Host {found['host']} is {found['verdict']}: all {len(found['devices'])} of its devices are, with "
        f"{found['metric']} at {found['ratio'] - 1:+.0%} in the median, so look at what they share. "
        f"Worst is {worst['device']}: {flagged_sentence(worst, axes)}."
    )


def _differences(outliers: pd.DataFrame) -> list[str]:
    points = []
    for name, words in ((name, words) for name, words in _FACTS.items() if name in outliers):
        rows = outliers.assign(_name=device_names(outliers)).dropna(subset=name)
        for _, board in rows.drop_duplicates("_name").groupby("board", dropna=False):
            alike = sorted((len(same), same[name].iloc[0], list(same["_name"])) for _, same in board.groupby(name))
            if alike[1:]:
                told = (
                    f"{listing(names)} {'have' if n > 1 else 'has'} {words.format(number(v))}" for n, v, names in alike
                )
                apart = " Unless a grid holds them to the same cores, they are no peers." * (name == CORES_HELD)
                points.append(f"{', and '.join(told)}.{apart}")
    return points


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
    for row in records(rows[rows["verdict"].isin(FLAGGED) & ~_of_whole_hosts(rows)]):
        odd[row["_name"], None if "chip" in axes else row["chip"], row["metric"]].append(row)

    ranked = [(_severity(host["worst"]), host_sentence(host, axes)) for host in slow_hosts(outliers)]
    for (name, chip, metric), found in odd.items():
        worst = min(found, key=_severity)
        if chip is not None and (name, None, metric) in odd and _all_chips_alike(odd, name, metric):
            continue
        who = name + ("" if chip is None else f" chip {chip}")
        limit = worst.get(POWER_LIMIT) and f"limited to {number(worst[POWER_LIMIT])} W"
        about = ", ".join(filter(None, [worst["board"], worst["host"] and f"on {worst['host']}", limit]))
        alike = sum(row["verdict"] == worst["verdict"] for row in found)
        total = measured[name, metric]
        often = f" at {alike} of {total} points. Worst:" if chip is None and total > 1 else ":"
        text = f"{who}{f' ({about})' if about else ''} is {worst['verdict']}{often} "
        ranked.append((_severity(worst), text + f"{flagged_sentence(worst, axes)}.{_sensors(worst)}"))
    points = [text for _, text in sorted(ranked)]
    for lacking, silent in rows[rows["verdict"] == Verdict.NO_DATA.value].groupby("metric"):
        why = "is zero on every peer" if silent["value"].notna().all() else "has no value"
        points.append(f"{lacking!s} {why} for {listing(sorted(silent['_name'].unique(), key=natural), 8)}.")
    return Section("Speed", [*points, *_differences(outliers)])


def _all_chips_alike(odd: dict[tuple[str, int | None, str], list[Row]], name: str, metric: str) -> bool:
    """Where a slow device has several slow chips, the device is reported, not the chips."""
    return sum(key[0] == name and key[1] is not None and key[2] == metric for key in odd) > 1


def _severity(row: Row) -> tuple[int, float]:
    ratio = row["ratio"] or 0.0
    return FLAGGED.index(row["verdict"]), 1 / ratio if row["better"] == "lower" and ratio else ratio
