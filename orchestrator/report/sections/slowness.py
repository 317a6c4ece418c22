"""Outliers in words: a sentence for the conclusion, and one per odd device."""

from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from orchestrator.analysis.axes import Row, group_numbers, records
from orchestrator.analysis.outliers import FLAGGED, Verdict
from orchestrator.analysis.speeds import CORES_HELD, POWER_LIMIT, RATED_SHARE
from orchestrator.judge.speed_text import flagged_sentence, gravity, host_sentence, of_whole_hosts, slow_hosts
from orchestrator.model.plural import count
from orchestrator.model.words import listing, natural, number
from orchestrator.report.sections.section import Remark, Section

WORST_FIRST = (Verdict.SLOW, Verdict.SUSPECT, Verdict.NO_DATA, Verdict.OK, Verdict.UNASSESSED)
MAX_RATED_METRICS = 2  # the most metrics that are named one by one
_FACTS = {CORES_HELD: "{} cores", POWER_LIMIT: "a power limit of {} W"}


def device_names(outliers: pd.DataFrame) -> "pd.Series[str]":
    """Return a clear name for each row's device.

    Several hosts may each have a gpu0, and a bare number reads as a count.
    """
    names = outliers["device"].astype(object)
    if (outliers.groupby("device")["host"].nunique() > 1).any():
        return outliers["host"].astype(object) + "/" + names
    return "device " + names if len(names) and all(map(str.isdecimal, map(str, names.unique()))) else names


def _unmeasured(outliers: pd.DataFrame) -> "pd.Series[bool]":
    """Return True for the rows of a metric that no device gave. That is the metric's problem, not any device's."""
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
    """Return the devices by their worst verdict. A device that is ok wherever it has peers is ok."""
    return _by_verdict(device_names(outliers), outliers["verdict"].mask(_unmeasured(outliers)))


def culprits(outliers: pd.DataFrame) -> tuple[dict[Verdict, list[str]], dict[Verdict, list[str]]]:
    """Return, by verdict, the hosts whose devices are all flagged alike, and the devices that this does not explain."""
    of_hosts, names = of_whole_hosts(outliers), device_names(outliers)
    explained = of_hosts | (names.isin(names[of_hosts]) & ~outliers["verdict"].isin(FLAGGED))
    hosts = _by_verdict(outliers["host"], outliers["verdict"].where(of_hosts))
    return hosts, _by_verdict(names, outliers["verdict"].mask(explained | _unmeasured(outliers)))


def speed_sentence(outliers: pd.DataFrame) -> str:
    if outliers.empty:
        return ""
    (hosts, found), unmeasured = culprits(outliers), unmeasured_metrics(outliers)
    if (outliers["verdict"] == Verdict.UNASSESSED.value).all():
        return f"Speed is not assessed: no device has a peer, a baseline or a floor.{_figures(outliers)}"
    parts, alone_in = [], ""
    if "workload" in outliers and outliers["workload"].nunique() > 1:
        alone_in = f" in {listing(outliers.loc[device_names(outliers).isin(found[Verdict.UNASSESSED]), 'workload'])}"
    for verdict, one, many in (
        (Verdict.SLOW, "is slow", "are slow"),
        (Verdict.SUSPECT, "is suspect", "are suspect"),
        (Verdict.NO_DATA, "has no data", "have no data"),
        (Verdict.UNASSESSED, f"has nothing to compare with{alone_in}", f"have nothing to compare with{alone_in}"),
    ):
        if names := hosts[verdict]:
            parts.append(f"hosts {listing(names)} {many}" if len(names) > 1 else f"host {names[0]} {one}")
        if devices := found[verdict]:
            parts.append(f"{listing(devices)} {one if len(devices) == 1 else many}")
    # A host's job is ranked under the host's name, and is no further device.
    is_job = outliers["device"].astype(object) == outliers["host"].astype(object)
    if fine := len(set(found[Verdict.OK]) - set(outliers.loc[is_job, "device"]) or found[Verdict.OK]):
        on = f" on {listing(outliers.loc[outliers['value'].notna(), 'metric'])}" if unmeasured else ""
        parts.insert(len(parts) - bool(found[Verdict.UNASSESSED]), f"{count(fine, 'device')} ok{on}")
    if unmeasured:
        parts.append(f"{listing(unmeasured)} {'have' if len(unmeasured) > 1 else 'has'} no value")
    return f"Speed: {'; '.join(parts)}.{_figures(outliers)}"


def _figures(outliers: pd.DataFrame) -> str:
    """Return a sentence with the speeds themselves if there are few, and one with their shares of any ratings."""
    if outliers["metric"].nunique() > MAX_RATED_METRICS or outliers.duplicated(["host", "device", "metric"]).any():
        return _shares_of_rating(outliers)
    ranges = outliers.groupby("metric", sort=False)["value"].agg(["min", "max"]).dropna()
    figures = [f"{metric} {listing(map(number, ends), joint='to')}" for metric, *ends in ranges.itertuples()]
    return (f" Measured: {', '.join(figures)}." if figures else "") + _shares_of_rating(outliers)


def _shares_of_rating(outliers: pd.DataFrame) -> str:
    if RATED_SHARE not in outliers:
        return ""
    ranges = outliers.dropna(subset=RATED_SHARE).groupby("metric", sort=False)[RATED_SHARE].agg(["min", "max"])
    if len(ranges) > MAX_RATED_METRICS:
        ends = (f"{end:.0%}" for end in (ranges["min"].min(), ranges["max"].max()))
        return f" Speeds are {listing(ends, joint='to')} of their ratings."
    shares = [
        f"{metric} {listing((f'{end:.0%}' for end in ends), joint='to')}" for metric, *ends in ranges.itertuples()
    ]
    return f" Share of the rating: {', '.join(shares)}." if shares else ""


def _sensors(row: Row) -> str:
    readings = []
    for name, unit in (("clock_mhz", "MHz"), ("power_w", "W"), ("temperature_c", "C")):
        if (value := row.get(f"{name}_observed")) is not None:
            usual = row[f"_usual_{name}"]
            readings.append(f"{value:.0f} {unit}" + ("" if usual is None else f" (peers {usual:.0f})"))
    if reasons := row.get("throttle_reasons_observed"):
        readings.append(f"throttle reason {reasons.replace(',', ', ')}")
    return f" Sensors: {', '.join(readings)}." if readings else ""


def _differences(outliers: pd.DataFrame) -> list[str]:
    points = []
    for name, words in ((name, words) for name, words in _FACTS.items() if name in outliers):
        rows = outliers.assign(_name=device_names(outliers)).dropna(subset=name)
        for _, board in rows.drop_duplicates("_name").groupby("board", dropna=False):
            alike = sorted((len(same), same[name].iloc[0], list(same["_name"])) for _, same in board.groupby(name))
            if len(alike) > 1:
                told = (
                    f"{listing(names)} {'have' if n > 1 else 'has'} {words.format(number(v))}" for n, v, names in alike
                )
                apart = " Unless a grid holds them to the same cores, they are no peers." if name == CORES_HELD else ""
                points.append(f"{', and '.join(told)}.{apart}")
    return points


def speed_section(outliers: pd.DataFrame, axes: Sequence[str]) -> Section:
    return Section("Speed", [*(each.text for each in slow_remarks(outliers, axes)), *speed_notes(outliers)])


def speed_notes(outliers: pd.DataFrame) -> list[str]:
    """Return sentences on which speeds are missing, and on how devices of one board differ in cores or power."""
    points, lacking = [], outliers["verdict"] == Verdict.NO_DATA.value
    for metric, silent in outliers.assign(_name=device_names(outliers))[lacking].groupby("metric"):
        why = "is zero on every peer" if silent["value"].notna().all() else "has no value"
        points.append(f"{metric!s} {why} for {listing(sorted(silent['_name'].unique(), key=natural), 8)}.")
    return [*points, *_differences(outliers)]


def slow_remarks(outliers: pd.DataFrame, axes: Sequence[str]) -> list[Remark]:
    """Return a remark for each odd device, chip and metric, with its worst case. The slowest come first."""
    if not outliers["verdict"].isin(FLAGGED).any():
        return []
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
    for row in records(rows[rows["verdict"].isin(FLAGGED) & ~of_whole_hosts(rows)]):
        odd[row["_name"], None if "chip" in axes else row["chip"], row["metric"]].append(row)

    ranked = [
        (gravity(host["worst"]), Remark(host["host"], host_sentence(host, axes))) for host in slow_hosts(outliers)
    ]
    for (name, chip, metric), found in odd.items():
        worst = min(found, key=gravity)
        if chip is not None and (name, None, metric) in odd and _all_chips_alike(odd, name, metric):
            continue
        who = name + ("" if chip is None else f" chip {chip}")
        limit = worst.get(POWER_LIMIT) and f"limited to {number(worst[POWER_LIMIT])} W"
        about = ", ".join(filter(None, [worst["board"], worst["host"] and f"on {worst['host']}", limit]))
        alike = sum(row["verdict"] == worst["verdict"] for row in found)
        total = measured[name, metric]
        often = f" at {alike} of {total} points. Worst:" if chip is None and total > 1 else ":"
        text = f"{who}{f' ({about})' if about else ''} is {worst['verdict']}{often} "
        ranked.append((gravity(worst), Remark(name, text + f"{flagged_sentence(worst, axes)}.{_sensors(worst)}")))
    return [remark for _, remark in sorted(ranked)]


def _all_chips_alike(odd: dict[tuple[str, int | None, str], list[Row]], name: str, metric: str) -> bool:
    """Return whether several of a device's chips are slow. Then the device is reported, and not its chips."""
    return sum(key[0] == name and key[1] is not None and key[2] == metric for key in odd) > 1
