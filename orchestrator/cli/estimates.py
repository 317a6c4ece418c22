"""What `plan` says of a search's cost, and `extend --dry-run` of what is owed."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from orchestrator.analysis.sequential import exposure_needed
from orchestrator.api.extension import Extension
from orchestrator.model.cell import Cell, point_key
from orchestrator.model.experiment import Experiment
from orchestrator.model.plural import count
from orchestrator.model.status import NO_VERDICT
from orchestrator.results.history import History
from orchestrator.strategy.agenda import Agenda
from orchestrator.strategy.base import Step
from orchestrator.strategy.edge.estimate import Cost, cost_of, costs
from orchestrator.strategy.prove import piece
from orchestrator.sweep.observer import changed_program
from orchestrator.workloads import units

MAX_CELLS_LISTED = 40


def search_ranges(experiment: Experiment, cells: Iterable[Cell]) -> dict[str, Any]:
    """Return the best-case and worst-case cost of a search.

    Counts are the lab's, and `seconds` the slowest device's.
    """
    by_device = defaultdict(list)
    for cell in (cell for cell in cells if not cell.unsupported):
        by_device[cell.is_job, cell.owner].append(cell)
    played: dict[object, list[Cost]] = {}  # devices with the same cells cost the same
    searched, whole = [], []
    for own in by_device.values():
        key = tuple((*cell.point.values(), cell.repeat) for cell in own)
        played[key] = played.get(key) or list(costs(experiment, own))
        searched.append(played[key])
        whole.append(cost_of(experiment, list(map(Step, own))))

    def span(name: str, total: Any = sum) -> list[Any]:
        return [total([end(getattr(cost, name) for cost in found) for found in searched] or [0]) for end in (min, max)]

    timed = all(cost.seconds is not None for cost in whole)
    return {
        **{name: span(name) for name in ("cells", "in_full", "failures", "iterations")},
        "seconds": span("seconds", max) if timed else None,
        "builds": span("builds", max),
        "exhaustive": {
            "cells": sum(cost.cells for cost in whole),
            "iterations": sum(cost.iterations for cost in whole),
            "seconds": max((cost.seconds or 0 for cost in whole), default=0) if timed else None,
        },
    }


def proof_costs(experiment: Experiment, cells: Iterable[Cell]) -> list[dict[str, Any]]:
    """Return what a proof costs on each board if nothing fails. `seconds` is None if only a run can tell."""
    assert experiment.prove
    target, needed = experiment.prove, exposure_needed(experiment.prove)
    pools: dict[tuple[str, str], list[Cell]] = defaultdict(list)
    in_service = (cell for cell in cells if not any(device.cordon for device in cell.members))
    for cell in (cell for cell in in_service if not cell.unsupported and cell.repeat == 1):
        own = cell.owner if experiment.workloads[cell.workload].is_of_pairs else ""
        pools[cell.board, own + point_key(cell.point)].append(cell)
    boards: dict[str, list[tuple[int, float, float | None]]] = defaultdict(list)
    for (board, _), own_cells in pools.items():
        workload, devices = experiment.workloads[own_cells[0].workload], len(own_cells)
        duration_s = workload.duration_at(own_cells[0].point)
        length = piece(target, devices) if workload.fits_proof else None if workload.timed else workload.iterations
        each = {"iterations": length, "seconds": duration_s}.get(target.unit, 1)  # what one attempt adds
        share = math.ceil(needed / devices / each) * each if each else needed / devices
        seconds = share if target.unit == "seconds" else share / each * duration_s if each and duration_s else None
        boards[board].append((devices, share, seconds))
    return [
        {
            "board": board,
            "points": len(found),
            "devices": max(devices for devices, _, _ in found),
            "unit": target.unit,
            "exposure_a_point": needed,
            "exposure_a_device": sum(share for _, share, _ in found),
            "seconds": None if any(each[2] is None for each in found) else sum(each[2] or 0 for each in found),
        }
        for board, found in boards.items()
    ]


def proof_sentences(experiment: Experiment, costs: Iterable[dict[str, Any]]) -> Iterator[str]:
    target = experiment.prove
    assert target
    yield f"To show {target}, each board must pass {target.amount(exposure_needed(target))} at each point."
    for cost in costs:
        time = f", or {units.format_duration(cost['seconds'])}" if cost["seconds"] and target.unit != "seconds" else ""
        yield (
            f"A sound {cost['board']} takes {target.amount(cost['exposure_a_device'])}{time} on each of its "
            f"{count(cost['devices'], 'device')}, for {count(cost['points'], 'point')}."
        )
    yield "Start-ups and resets come on top. One failure adds about half as much again."


def bisection_sentence(experiment: Experiment) -> str:
    values = len(experiment.axes[axis := experiment.build_axis or "firmware"])
    halvings = math.ceil(math.log2(values))
    return (
        f"The search for the first bad {axis} tries about {min(values, halvings + 2)} of its {values:,} values. "
        f"That takes about {2 * halvings + 2} attempts where a bad one always fails, "
        f"and {40 * halvings} where it fails 1 in 10."
    )


def search_sentences(experiment: Experiment, ranges: dict[str, Any]) -> Iterator[str]:
    def span(name: str) -> str:
        return " to ".join(dict.fromkeys(f"{end:,}" for end in ranges[name]))

    whole = ranges["exhaustive"]
    if experiment.only_bisects:
        yield bisection_sentence(experiment)
        return
    yield (
        f"The search along {', '.join(experiment.searched_axes)} runs about {span('cells')} of "
        f"{count(whole['cells'], 'cell')}, {span('in_full')} of them in full, and meets {span('failures')} failures. "
        "A contradiction adds to that."
    )
    if ranges["seconds"]:
        low, high, all_s = map(units.format_duration, (*ranges["seconds"], whole["seconds"]))
        time = f"{low} to {high} on the slowest device, where every cell would take {all_s}"
    else:
        low, high = (end / max(1, whole["iterations"]) for end in ranges["iterations"])
        time = f"{low:.0%} to {high:.0%} of what every cell would take ({span('iterations')} iterations)"
    yield f"Time: {time}. A hang adds up to {units.format_duration(experiment.timeouts.stall_s)} and a reset."
    if (axis := experiment.build_axis) and experiment.is_dear(axis):
        yield f"Bisection runs a device on {span('builds')} of {count(len(experiment.axes[axis]), 'build')}."


def extension_lines(history: History, extension: Extension) -> Iterator[str]:
    after = extension.applied_to(history)
    old, new = history.created.experiment, after.created.experiment
    yield from extension.changes(history)
    yield from itertools.starmap(changed_program, history.changed_programs(after.programs).items())
    for axis, values in new.axes.items():
        if added := [
            value for value in values if value not in old.axes.get(axis, () if axis == "firmware" else values)
        ]:
            more = " and more" if len(added) > MAX_CELLS_LISTED else ""
            yield f"new on {axis}: {', '.join(added[:MAX_CELLS_LISTED])}{more}"
    yield from (f"new host: {host}" for host in new.lab.hosts if host not in old.lab.hosts)
    yield from (f"new device: {d} on {after.devices[d].device.host}" for d in after.devices if d not in history.devices)
    if new.prove and new.prove != old.prove:
        yield f"the run goes on until {new.prove} is shown or refuted"
    if new.repeats != old.repeats:
        yield f"repeats: {new.repeats}, from {old.repeats}"
    for name, workload in old.workloads.items():
        if (now := new.workloads[name]).iterations != workload.iterations:
            yield f"iterations of {name}: {now.iterations:,}, from {workload.iterations:,}"
        if now.timeouts != workload.timeouts:
            yield f"new timeouts for {name}"
    yield from (f"host {each.host} is not reached: {each.reason}" for each in extension.unreachable)
    sampler, entries = Agenda(after).sampler, (entry for entry in after.listed_cells() if not entry.closed)
    owed = [entry.cell for entry in entries if entry.status in NO_VERDICT or (sampler and sampler.wants(entry))]
    kinds = Counter(
        "new"
        if cell.id not in history.cells
        else "unfinished"
        if history.cells[cell.id].status in NO_VERDICT
        else "to run again"
        for cell in owed
    )
    if len(owed) <= MAX_CELLS_LISTED:
        yield from (f"  {cell.id}  {cell.owner}  {cell}" for cell in owed)
    detail = f": {', '.join(f'{amount:,} {kind}' for kind, amount in kinds.items())}" if owed else ""
    yield f"{count(len(owed), 'cell')} would be owed{detail}."
    if owed and new.search:
        yield "The search runs only some of them."
    if history.created.selection:
        yield f"The run keeps its -k {history.created.selection!r}."
    yield "Nothing was changed."
