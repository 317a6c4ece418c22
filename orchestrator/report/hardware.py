"""Findings from health checks and telemetry, apart from the cells' verdicts."""

import json
import statistics
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from orchestrator.analysis.axes import Row, records
from orchestrator.model.plural import count
from orchestrator.model.xid import name_xid
from orchestrator.report.words import listing, number, one_line
from orchestrator.results.run import Run

_Unit = tuple[str, int | None]  # a device, or one of its chips


@dataclass(frozen=True)
class Remark:
    kind: Literal["fell_sick", "narrow_link", "slow_link", "power_limit"]
    host: str
    device: str
    text: str

    @property
    def is_finding(self) -> bool:
        """A link's generation follows its load, and a power limit is someone's choice."""
        return self.kind in ("fell_sick", "narrow_link")


def hardware_findings(run: Run) -> list[Remark]:
    """From the journal alone."""
    hosts = _column(run, "host")
    found = [
        Remark("fell_sick", hosts[d], d, f"{d} on {hosts[d]} fell sick outside its cells: {one_line(fault, 480)}")
        for d, fault in run.fell_sick.items()
    ]
    widths: dict[_Unit, float] = {}
    for device, link in run.links:
        widths[device, link.chip] = min(link.width, widths.get((device, link.chip), link.width))
    for unit, own, usual in _below_peers(run, widths):
        text = f"{_name(unit, hosts)} has a PCIe link of x{own:g} under load, where its peers have x{usual:g}"
        found.append(Remark("narrow_link", hosts[unit[0]], unit[0], text))
    return found


def further_remarks(run: Run) -> Iterator[Remark]:
    hosts = _column(run, "host")
    generations: dict[_Unit, float] = {}
    for device, link in run.links:
        if link.generation:
            generations[device, link.chip] = max(link.generation, generations.get((device, link.chip), 0))
    for unit, own, usual in _below_peers(run, generations):
        text = f"{_name(unit, hosts)} reached PCIe generation {own:g}, where its peers reached {usual:g}"
        yield Remark("slow_link", hosts[unit[0]], unit[0], text)
    limits = _power_limits_w(run)
    lowered = list(_below_peers(run, limits))
    raised = [] if lowered else _below_peers(run, {unit: -limit for unit, limit in limits.items()})
    for unit, own, usual in (*lowered, *((unit, -own, -usual) for unit, own, usual in raised)):
        text = f"{_name(unit, hosts)} has a power limit of {number(own)} W, where its peers have {number(usual)} W"
        yield Remark("power_limit", hosts[unit[0]], unit[0], text)


def alarm_sentence(row: Row) -> str:
    events = [*row["slowdowns"], *map(name_xid, row["xids"])]
    amounts = {
        "uncorrected ECC error": row["ecc_uncorrected"],
        "corrected ECC error": row["ecc_corrected"],
        "new ECC error": row["ecc_errors"] - row["ecc_uncorrected"] - row["ecc_corrected"],  # in an older run
        "PCIe replay": row["pcie_replays"],
        "NVLink error": row["nvlink_errors"],
    }
    events += [count(amount, noun) for noun, amount in amounts.items() if amount > 0]
    return f"{row['device']} on {row['host']} logged {listing(events, 8)}."


def _power_limits_w(run: Run) -> dict[_Unit, float]:
    """The lowest under load, or else the one at the start."""
    details = {device: json.loads(text or "{}") for device, text in _column(run, "details").items()}
    limits = {device: float(own["power_limit_w"]) for device, own in details.items() if "power_limit_w" in own}
    lowest = run.sensors[0].groupby("device")["power_limit_w"].min().dropna()
    limits |= {str(device): limit for device, limit in lowest.items()}
    return {(device, None): round(limit) for device, limit in limits.items()}


def _below_peers(run: Run, values: Mapping[_Unit, float]) -> Iterator[tuple[_Unit, float, float]]:
    """Those that at least half of the others of their board are above, each with what is usual for those."""
    boards, by_board = _column(run, "board"), defaultdict(list)
    for (device, _), value in values.items():
        by_board[boards[device]].append(value)
    for unit, own in values.items():
        peers = by_board[boards[unit[0]]]
        if (above := [value for value in peers if value > own]) and 2 * len(above) >= len(peers) - 1:
            yield unit, own, statistics.median_low(above)


def _column(run: Run, name: str) -> dict[str, str]:
    return {row["device"]: row[name] for row in records(run.found_devices[["device", name]])}


def _name(unit: _Unit, hosts: Mapping[str, str]) -> str:
    device, chip = unit
    return f"{'' if chip is None else f'Chip {chip} of '}{device} on {hosts[device]}"
