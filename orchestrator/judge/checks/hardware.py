"""Findings from health checks and telemetry, apart from the cells' verdicts."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from orchestrator.analysis.axes import Row, records, values_of
from orchestrator.analysis.sensors import sensor_alarms
from orchestrator.judge.basis import Basis
from orchestrator.model.finding import Finding, Kind
from orchestrator.model.plural import count
from orchestrator.model.words import listing, number, one_line
from orchestrator.model.xid import name_xid
from orchestrator.results.missing import MISSING
from orchestrator.results.run import Run

_Unit = tuple[str, int | None]  # a device, or one of its chips
MAX_REASON_CHARS = 240


def incidents(basis: Basis) -> Iterator[Finding]:
    """Yield the incidents from the journal.

    A finding that something is missing also gets its host's missing devices.
    """
    devices = basis.run.devices
    for each in basis.run.incidents:
        if each.kind is Kind.MISSING:
            is_missing = (devices["health"] == MISSING) & devices["host"].isin(each.hosts)
            yield replace(each, devices=tuple(devices.loc[is_missing, "device"]))
        else:
            yield each


def health(basis: Basis) -> Iterator[Finding]:
    """Yield a finding for each unhealthy device.

    One that is quarantined only for want of a reset is unchecked instead.
    """
    devices = basis.run.devices
    unchecked = {name for each in basis.run.incidents if each.kind is Kind.UNCHECKED for name in each.devices}
    for row in records(devices[devices["health"].isin(["faulty", "quarantined"]) & ~devices["device"].isin(unchecked)]):
        text = f"{row['device']} on {row['host']} is {row['health']}: {one_line(row['reason'], MAX_REASON_CHARS)}"
        yield Finding(Kind.UNHEALTHY, text, (row["host"],), (row["device"],))


def links(basis: Basis) -> Iterator[Finding]:
    run = basis.run
    widths: dict[_Unit, float] = {}
    generations: dict[_Unit, float] = {}
    for device, link in run.links:
        widths[device, link.chip] = min(link.width, widths.get((device, link.chip), link.width))
        if link.generation:
            generations[device, link.chip] = max(link.generation, generations.get((device, link.chip), 0))
    for unit, own, usual in _below_peers(run, widths):
        text = f"has a PCIe link of x{own:g} under load, where its peers have x{usual:g}"
        yield replace(_of(run, unit, Kind.NARROW_LINK, text), figures={"width": own})
    for unit, own, usual in _below_peers(run, generations):
        yield _of(run, unit, Kind.SLOW_LINK, f"reached PCIe generation {own:g}, where its peers reached {usual:g}")


def sensors(basis: Basis) -> Iterator[Finding]:
    run, limits = basis.run, _power_limits_w(basis.run)
    lowered = list(_below_peers(run, limits))
    raised = [] if lowered else _below_peers(run, {unit: -limit for unit, limit in limits.items()})
    for unit, own, usual in (*lowered, *((unit, -own, -usual) for unit, own, usual in raised)):
        text = f"has a power limit of {number(own)} W, where its peers have {number(usual)} W"
        yield _of(run, unit, Kind.POWER_LIMIT, text)
    for row in records(sensor_alarms(run.sensors[0], run.attempts)) if len(run.sensors[0]) else ():
        yield Finding(Kind.SENSOR_ALARM, _alarm_sentence(row), (row["host"],), (row["device"],), figures=row)


def _alarm_sentence(row: Row) -> str:
    events = [*row["slowdowns"], *map(name_xid, row["xids"])]
    amounts = {
        "uncorrected ECC error": row["ecc_uncorrected"],
        "corrected ECC error": row["ecc_corrected"],
        "new ECC error": row["ecc_errors"] - row["ecc_uncorrected"] - row["ecc_corrected"],  # in an older run
        "PCIe replay": row["pcie_replays"],
        "NVLink error": row["nvlink_errors"],
    }
    events += [count(amount, noun) for noun, amount in amounts.items() if amount > 0]
    return f"{row['device']} on {row['host']} logged {listing(events, 8)}"


def _power_limits_w(run: Run) -> dict[_Unit, float]:
    """Return each device's lowest power limit under load, or its limit at the start if telemetry has none."""
    details = {device: json.loads(text or "{}") for device, text in _column(run, "details").items()}
    limits = {device: float(own["power_limit_w"]) for device, own in details.items() if "power_limit_w" in own}
    if len(run.sensors[0]):
        limits |= {str(d): w for d, w in run.sensors[0].groupby("device")["power_limit_w"].min().dropna().items()}
    return {(device, None): round(limit) for device, limit in limits.items()}


def _below_peers(run: Run, values: Mapping[_Unit, float]) -> Iterator[tuple[_Unit, float, float]]:
    """Yield each unit that is below at least half of the others of its board, with its value and their usual one."""
    boards, by_board = _column(run, "board") if values else {}, defaultdict(list)
    for (device, _), value in values.items():
        by_board[boards[device]].append(value)
    for unit, own in values.items():
        peers = by_board[boards[unit[0]]]
        if (above := [value for value in peers if value > own]) and 2 * len(above) >= len(peers) - 1:
            yield unit, own, statistics.median_low(above)


def _column(run: Run, name: str) -> dict[str, str]:
    return dict(zip(values_of(run.devices["device"]), values_of(run.devices[name]), strict=True))


def _of(run: Run, unit: _Unit, kind: Kind, text: str) -> Finding:
    (device, chip), host = unit, _column(run, "host")[unit[0]]
    who = f"{device} on {host}" if chip is None else f"Chip {chip} of {device} on {host}"
    return Finding(kind, f"{who} {text}", (host,), (device,))
