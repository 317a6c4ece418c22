"""A run's experiment, grown by a newer one. What would change the meaning of a cell that it has is refused."""

import graphlib
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from orchestrator.model.device import Inventory
from orchestrator.model.errors import InputError
from orchestrator.model.experiment import Experiment, Host, Lab, Workload, content_of
from orchestrator.model.order import goes_by_size
from orchestrator.model.quantity import parse_quantity
from orchestrator.model.records import HostPlanned
from orchestrator.planning.plan import Planner
from orchestrator.results.history import History

_FREE_IN_WORKLOAD = ("iterations", "timeouts", "preload", "takes_iterations")
_KEYS = {
    "duration_s": "duration",
    "file": "function",
    "per_host": "per",
    "stack": "python`, `wrap`, `env` or `commands",
}


def extended(old: Experiment, new: Experiment) -> Experiment:
    """Nothing is ever taken out of a run, so what `new` lacks stays."""
    if changes := list(_changes_of_meaning(old, new)):
        raise InputError(
            f"the run can't be extended by {new.source}, since that would change what its cells meant: "
            f"{'; '.join(changes[:8])}. Undo that, or start a new run."
        )
    axes = {axis: _joined(axis, old, new) for axis in old.axes if axis in new.axes}
    return replace(
        new,
        axes=axes,
        lab=old.lab if new.lab.implied and not old.lab.implied else _joined_lab(old.lab, new.lab),
        workloads=old.workloads | new.workloads,
        firmware=old.firmware | new.firmware,
        repeats=max(old.repeats, new.repeats),
        files=tuple(sorted({*old.files, *new.files})) if _drops_any(old, new) else new.files,
    )


def new_plans(history: History, planner: Planner, found: Sequence[Inventory]) -> list[HostPlanned]:
    """For each host, its inventory with any new devices, and the cells that the run lacks."""
    inventories = dict(history.inventories)
    for now in found:
        frozen = inventories.get(now.host, Inventory(now.host)).devices
        added = [device for device in now.devices if device.id not in {each.id for each in frozen}]
        inventories[now.host] = replace(now, devices=(*frozen, *added))
    planner.admit(list(inventories.values()))
    return [planner.plan(inventory, without=history.cells) for inventory in inventories.values()]


def _joined(axis: str, old: Experiment, new: Experiment) -> tuple[str, ...]:
    """Along an axis with a direction, a value in the wrong place would be inferred wrongly."""
    before, given = old.axes[axis], new.axes[axis]
    directed = axis in new.fails_when and axis != "grid"
    if directed and goes_by_size(axis, before):
        if not goes_by_size(axis, given):
            raise InputError(f"the run can't be extended: `{axis}` goes by size, so each value must be a number.")
        spellings = {parse_quantity(text): text for text in before}  # 6.0 is the run's 6
        given = tuple(text if text in before else spellings.get(parse_quantity(text), text) for text in given)
        directed = False
    if set(given) >= set(before):
        return tuple(dict.fromkeys(given))
    joined = tuple(dict.fromkeys([*before, *given]))
    if not directed or joined == before:
        return joined
    if merged := _merged(before, given) or (axis == "firmware" and _by_version(joined, before, given)):
        return merged
    raise InputError(
        f"the run can't be extended: `{axis}` goes by the matrix's order, and it is not clear where the new values "
        f"belong among {', '.join(before[:16])}. List them all, in order."
    )


def _merged(*orders: Sequence[str]) -> tuple[str, ...] | None:
    """The one order that keeps them all, if there is just one."""
    steps = {pair for order in orders for pair in itertools.pairwise(order)}
    sorter = graphlib.TopologicalSorter[str]({value: () for order in orders for value in order})
    for earlier, later in steps:
        sorter.add(later, earlier)
    try:
        merged = tuple(sorter.static_order())
    except graphlib.CycleError:
        return None
    return merged if steps.issuperset(itertools.pairwise(merged)) else None


def _by_version(labels: Sequence[str], *orders: Sequence[str]) -> tuple[str, ...] | None:
    if not all(re.fullmatch(r"\d+(\.\d+)*", label) for label in labels):
        return None
    merged = tuple(sorted(labels, key=lambda label: list(map(int, label.split(".")))))
    return merged if all([label for label in merged if label in order] == list(order) for order in orders) else None


def _joined_lab(old: Lab, new: Lab) -> Lab:
    hosts = old.hosts | new.hosts
    for name in old.hosts.keys() & new.hosts.keys():
        devices = {device.id: device for device in (*old.hosts[name].devices, *new.hosts[name].devices)}
        hosts[name] = replace(hosts[name], devices=tuple(devices.values()))
    return replace(new, hosts=hosts)


def _drops_any(old: Experiment, new: Experiment) -> bool:
    parts = ((old.workloads, new.workloads), (old.firmware, new.firmware), (old.lab.hosts, new.lab.hosts))
    return any(before.keys() - after.keys() for before, after in parts)


def _changes_of_meaning(old: Experiment, new: Experiment) -> Iterator[str]:
    yield from (f"the axis {axis!r} is new" for axis in new.axes if axis not in (*old.axes, "board"))
    yield from (f"the axis {axis!r} is gone" for axis in old.axes if axis not in (*new.axes, "board"))
    yield from ["the axis `together` has another meaning"] * (old.together_axis != new.together_axis)
    for key in ("env", "before", "after"):
        if content_of(getattr(old, key)) != content_of(getattr(new, key)):
            yield f"`{key}` differs"
    for name in (name for name in old.workloads if name in new.workloads):
        yield from _differences(
            f"workload {name}", _of_workload(old.workloads[name]), _of_workload(new.workloads[name])
        )
    for label in (label for label in old.firmware if label in new.firmware and label in old.axes.get("firmware", ())):
        before, after = content_of(old.firmware[label]), content_of(new.firmware[label])
        yield from _differences(f"firmware {label}", before | {"bundle": before["bundle"] or after["bundle"]}, after)
    for name in (name for name in old.lab.hosts if name in new.lab.hosts):
        yield from _differences(f"host {name}", _of_host(old.lab.hosts[name]), _of_host(new.lab.hosts[name]))
        listed = {device.id: content_of(device) for device in new.lab.hosts[name].devices}
        for device in (device for device in old.lab.hosts[name].devices if device.id in listed):
            yield from _differences(f"device {device.id}", content_of(device), listed[device.id])


def _differences(whose: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[str]:
    return (f"`{_KEYS.get(key, key)}` of {whose} differs" for key in before if before[key] != after[key])


def _of_workload(workload: Workload) -> dict[str, Any]:
    return {key: value for key, value in content_of(workload).items() if key not in _FREE_IN_WORKLOAD}


def _of_host(host: Host) -> dict[str, Any]:
    """How a host is reached, checked and reset is no part of a cell."""
    stack = content_of(host.stack)
    return {"backend": host.backend, "options": host.options, **{key: stack[key] for key in ("python", "wrap", "env")}}
