"""Prints an inventory and a plan."""

import json
import sys
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from datetime import UTC, datetime

from pydantic_core import to_json
from rich.table import Table

from orchestrator.api.lab import LabPlan
from orchestrator.cli.estimates import proof_costs, proof_sentences, search_ranges, search_sentences
from orchestrator.cli.live import console
from orchestrator.cluster.contact import Found, refuse_bad_input
from orchestrator.host.systemd import driver_warnings
from orchestrator.model.cell import Cell, point_key
from orchestrator.model.device import Device, Inventory
from orchestrator.model.events import InventoryTaken, Unreachable
from orchestrator.model.plural import count
from orchestrator.model.service import Usage, when
from orchestrator.model.untrusted import plain_text
from orchestrator.model.words import as_shown, listing, one_line
from orchestrator.workloads import units

MAX_CELLS_LISTED = 40
MAX_VALUES_LISTED = 24
MAX_REASONS_LISTED = 10


def _table(*titles: str) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    for title in titles:
        table.add_column(
            title, overflow="fold", justify="right" if title in ("chips", "cells", "unsupported") else "left"
        )
    return table


def _device_json(device: Device) -> dict[str, object]:
    return {
        "host": device.host,
        "device": device.id,
        "board": device.board,
        "chips": device.chips,
        "backend": device.backend,
        "max_grid": device.max_grid and str(device.max_grid),
        "firmware": device.firmware,
        "versions": device.versions,
        "details": device.details,
        "warnings": device.warnings,
        "simulated": device.simulated,
    }


def _problems(
    inventories: Iterable[Inventory], unreachable: Iterable[Unreachable], *, with_use: bool = True
) -> list[str]:
    problems = [f"host {each.host} is not reached: {each.reason}" for each in unreachable]
    for inventory in inventories:
        problems += inventory.missing
        problems += [f"{device.id} is {device.cordon}" for device in inventory.devices if device.cordon and with_use]
        problems += [
            f"{device.id}: {warning}"
            for device in inventory.devices
            for warning in device.warnings
            if with_use or not warning.startswith("busy")
        ]
    return problems


def _machine_warnings(inventories: Iterable[Inventory]) -> dict[str, str | None]:
    """Return each warning once, with the first host that it is about. Several hosts may be this same machine."""
    hosts: dict[str, str | None] = {}
    for inventory in inventories:
        hosts |= {warning: inventory.host for warning in inventory.warnings if warning not in hosts}
    return hosts | {warning: None for warning in driver_warnings() if warning not in hosts}


def _plan_warnings(plan: LabPlan) -> list[str]:
    refused = plan.experiment.lab.slurm and any(plan.flashes.values())
    flashes = ["every flash is refused inside a Slurm job. Flash by hand before the job"] if refused else []
    return [*plan.warnings, *flashes, *_machine_warnings(host.inventory for host in plan.hosts)]


def _warn(problems: Iterable[str]) -> None:
    for problem in problems:
        print(problem, file=sys.stderr)


def print_lab(batches: Iterable[Sequence[Found]], as_json: bool) -> None:
    """Print the lab's devices. Each batch of hosts gets its table at once, while the others are waited for."""
    found: list[Found] = []
    for batch in batches:
        found += batch
        if not as_json:
            _print_devices(batch, as_json)
    if as_json:
        _print_devices(found, as_json)
    refuse_bad_input(found)


def _usage_json(usage: Usage) -> dict[str, object]:
    def at(seconds: float | None) -> str | None:
        return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds") if seconds else None

    cell, cordon, quarantine = usage.cell, usage.cordon, usage.last_quarantine
    return {
        "state": usage.state,
        "holder": usage.holder,
        "cell": cell and cell.text,
        "cell_since": at(cell.at) if cell else None,
        "cordon": cordon and asdict(cordon) | {"since": at(cordon.since), "until": at(cordon.until)},
        "flash_block": usage.flash_block,
        "last_quarantine": quarantine and {"reason": quarantine.text, "at": at(quarantine.at)},
    }


def _usage_lines(device: str, usage: Usage) -> Iterator[str]:
    if usage.cordon:
        yield f"{device} is {usage.cordon}"
    if usage.holder:
        cell = f", on {usage.cell.text} since {when(usage.cell.at)}" if usage.cell else ""
        yield f"{device} is held by {usage.holder}{cell}"
    if usage.flash_block:
        yield f"{device} is blocked: {usage.flash_block}"
    if quarantine := usage.last_quarantine:
        yield f"{device} was last quarantined on {when(quarantine.at)}: {one_line(quarantine.text)}"


def _unlisted_cordons(found: Sequence[Found]) -> dict[str, str | None]:
    """Return a warning, with its host, for each cordon that no listed device shows, such as a removed card's."""
    return {
        f"{each.inventory.host} can't be flashed or power-cycled, since {each.cordon_in_the_way}": each.inventory.host
        for each in found
        if isinstance(each, InventoryTaken) and each.cordon_in_the_way
        if not any(use.cordon for use in each.usage.values())
    }


def _print_devices(found: Sequence[InventoryTaken | Unreachable], as_json: bool) -> None:
    inventories = [each.inventory for each in found if isinstance(each, InventoryTaken)]
    devices = [device for inventory in inventories for device in inventory.devices]
    usage = {name: use for each in found if isinstance(each, InventoryTaken) for name, use in each.usage.items()}
    warnings = _machine_warnings(inventories) | _unlisted_cordons(found)
    if as_json:
        # The JSON lists only devices, so a host's warning goes to its first device.
        for warning, host in warnings.items() if devices else ():
            first = next((index for index, device in enumerate(devices) if device.host == host), 0)
            devices[first] = replace(devices[first], warnings=(*devices[first].warnings, warning))
        print(
            json.dumps(
                [_device_json(d) | (_usage_json(usage[d.id]) if d.id in usage else {}) for d in devices], indent=2
            )
        )
    else:
        table = _table(
            "host", "device", "board", "chips", "grid", "firmware", "driver", "back end", *(["state"] if usage else [])
        )
        for d in devices:
            backend = d.backend + (" (simulated)" if d.simulated and d.backend != "simulated" else "")
            versions = (d.firmware or "-", d.versions.get("driver", "-"))
            table.add_row(
                d.host,
                d.id,
                d.board,
                str(d.chips),
                str(d.max_grid or "-"),
                *versions,
                backend,
                *([usage[d.id].state.replace("_", " ")] if usage else []),
            )
        if devices:
            console().print(table)
        for line in (line for name, use in usage.items() for line in _usage_lines(name, use)):
            print(plain_text(line))
        for device in (device for inventory in inventories for device in inventory.left_out):
            print(f"{device.id} on {device.host} is left out by `only`.")
    unreachable = (each for each in found if isinstance(each, Unreachable) and not each.bad_input)
    _warn(_problems(inventories, unreachable, with_use=as_json))
    _warn(f"warning: {warning}" for warning in warnings)


def _cells(plan: LabPlan) -> Iterator[Cell]:
    yield from (cell for host in plan.hosts for cell in host.all_cells())
    yield from plan.further_jobs


def print_plan(plan: LabPlan) -> None:
    out, experiment = console(), plan.experiment
    table, reasons = _table("host", "device", "board", "firmware", "cells", "unsupported"), Counter[str]()
    total, used = 0, set[str]()
    for host in plan.hosts:
        devices = {device.id: device for device in host.inventory.devices}
        for members, rows in (*(((name,), rows) for name, rows in host.cells.items()), *host.jobs):
            unsupported, first = [reason for *_, reason in rows if reason], devices[members[0]]
            reasons.update(unsupported)
            used.update(members)
            total += len(rows)
            board = first.board + (" (simulated)" if first.simulated else "")
            amounts = f"{len(rows):,}", f"{len(unsupported):,}"
            table.add_row(first.host, ", ".join(members), board, first.firmware or "-", *amounts)
    total += len(plan.further_jobs)
    used.update(device.id for job in plan.further_jobs for device in job.members)
    reasons.update(job.unsupported for job in plan.further_jobs if job.unsupported)
    out.print(
        f"{experiment.name}: {count(total, 'cell')} on {count(len(used), 'device')}",
        style="bold",
    )
    for axis in experiment.axes:
        values = list(dict.fromkeys(point[axis] for host in plan.hosts for point in host.points if axis in point))
        more = f" and {len(values) - MAX_VALUES_LISTED:,} more" if len(values) > MAX_VALUES_LISTED else ""
        if values:
            out.print(f"  {axis}: {', '.join(map(as_shown, values[:MAX_VALUES_LISTED]))}{more}")
    out.print("", *([table, ""] if table.rows else []), sep="\n")
    for name, jobs in Counter(job.workload for job in plan.further_jobs).items():
        out.print(
            f"{name}: {count(jobs, 'job')}, one for each {experiment.workloads[name].per.replace('_', ' ')} and point"
        )
    if experiment.isolate:
        out.print("Isolation adds rounds of trials: a few to clear a sound job, and more to find a fault.")
    if total <= MAX_CELLS_LISTED:
        out.print(
            *(f"  {c.id}  {c.owner}  {c}{' (unsupported)' if c.unsupported else ''}" for c in _cells(plan)), sep="\n"
        )
    if spread := [name for name, workload in experiment.workloads.items() if workload.spread]:
        points = {(c.board, point_key(c.point), c.repeat) for c in _cells(plan) if c.workload in spread}
        out.print(f"Spread over each board's devices, {count(len(points), 'cell')} of {listing(spread)} will run.")
    for reason, cells in reasons.most_common(MAX_REASONS_LISTED):
        out.print(f"{cells:,} unsupported: {reason}")
    if experiment.search:
        out.print(*search_sentences(experiment, search_ranges(experiment, _cells(plan))), sep="\n")
    if experiment.prove:
        out.print(*proof_sentences(experiment, proof_costs(experiment, _cells(plan))), sep="\n")
    if experiment.budget_s:
        out.print(f"The budget ends it after {units.format_duration(experiment.budget_s)}.")
    flashes = {host: labels for host, labels in plan.flashes.items() if labels}
    if "firmware" in experiment.searched_axes and experiment.search:
        out.print("Builds are flashed only with --flash. Without it, only the one that is running is tried.")
        flashes = {}
    for name, labels in flashes.items():
        out.print(f"{name}: flash {', then '.join(labels)}")
    if made := sum(map(len, flashes.values())):
        out.print(
            f"{made} flash{'es' if made != 1 else ''}, made only with --flash. Without it, those cells are not run."
        )
    _warn(_problems((host.inventory for host in plan.hosts), plan.unreachable))
    _warn(f"warning: {warning}" for warning in _plan_warnings(plan))


def print_plan_json(plan: LabPlan) -> None:
    problems = _problems((host.inventory for host in plan.hosts), plan.unreachable)
    head = {
        "name": plan.experiment.name,
        "devices": [_device_json(device) for host in plan.hosts for device in host.inventory.devices],
        "flashes": [{"host": host, "firmware": label} for host, labels in plan.flashes.items() for label in labels],
        "problems": problems,
        "warnings": _plan_warnings(plan),
        "search": search_ranges(plan.experiment, _cells(plan)) if plan.experiment.search else None,
        "proof": proof_costs(plan.experiment, _cells(plan)) if plan.experiment.prove else None,
    }
    cells = (  # a generator, so that a million of them are never held as dicts
        {"cell_id": cell.id, "host": cell.host, "device": cell.device and cell.device.id, "board": cell.board}
        | {**cell.point, "repeat": cell.repeat, "unsupported": cell.unsupported}
        | ({"members": [device.id for device in cell.members]} if cell.is_job else {})
        for cell in _cells(plan)
    )
    sys.stdout.buffer.writelines([to_json({**head, "cells": cells}, ensure_ascii=True), b"\n"])
