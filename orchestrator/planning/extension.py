"""A run's experiment, grown by a newer one. What would change the meaning of a cell that it has is refused."""

import copy
import graphlib
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from orchestrator.model.cell import Cell, point_key
from orchestrator.model.device import Inventory
from orchestrator.model.errors import InputError
from orchestrator.model.experiment import Experiment, Host, Lab, content_of
from orchestrator.model.order import goes_by_size
from orchestrator.model.quantity import parse_quantity
from orchestrator.model.records import JobsPlanned, RunExtended
from orchestrator.model.suite import TEST, Suite, without
from orchestrator.model.versions import known_version
from orchestrator.model.words import as_shown
from orchestrator.planning.plan import Planner
from orchestrator.results.history import History

_KEYS = {"file": "function", "suite": "axes` or `runner", "stack": "python`, `wrap`, `env` or `commands"}


def extended(old: Experiment, new: Experiment) -> Experiment:
    """Nothing is ever taken out of a run, so what `new` lacks stays."""
    if changes := list(_changes_of_meaning(old, new)):
        raise InputError(
            f"the run can't be extended by {new.source}, since that would change what its cells meant: "
            f"{'; '.join(changes[:8])}. Undo that, or start a new run."
        )
    axes = {axis: _joined(axis, old, new) for axis in old.axes if axis in new.axes}
    # Where one of the two lists an axis that tests give and the other does not, the run takes every value.
    open_axes = tuple(axis for axis in axes if axis in (*old.open_axes, *new.open_axes))
    if "firmware" in new.axes and "firmware" not in axes:
        axes = {"firmware": new.axes["firmware"], **axes}
    return replace(
        new,
        axes=axes,
        open_axes=open_axes,
        collected=(),
        lab=old.lab if new.lab.implied and not old.lab.implied else _joined_lab(old.lab, new.lab),
        workloads=old.workloads | new.workloads,
        firmware=old.firmware | new.firmware,
        commits=old.commits | new.commits,
        repeats=max(old.repeats, new.repeats),
        files=tuple(sorted({*old.files, *new.files})) if _drops_any(old, new) else new.files,
    )


def extension(history: History, planner: Planner, found: Sequence[Inventory]) -> RunExtended:
    """With each host's inventory, any new devices in it, and the cells that the run lacks."""
    inventories = dict(history.inventories)
    for now in found:
        frozen = inventories.get(now.host, Inventory(now.host)).devices
        added = [device for device in now.devices if device.id not in {each.id for each in frozen}]
        inventories[now.host] = replace(now, devices=(*frozen, *added))
    planner.admit(list(inventories.values()))
    read_back = {d.id: version for now in found for d in now.devices if (version := known_version(d.firmware))}
    record = RunExtended(
        planner.experiment, (), {}, firmware={d: read_back[d] for d in history.devices if d in read_back}
    )
    after = copy.deepcopy(history.tracks) if _may_change_cells(history, record) else history.tracks
    if after is not history.tracks:
        for device in record.firmware:
            after.firmware_seen(device, record.firmware)
        after.extend(planner.experiment, ())
    cells = [entry.cell for track in after.all if track.current for entry in track.cells]
    had = {cell.key for cell in cells}
    plans = tuple(planner.plan(inventory, without=had) for inventory in inventories.values())
    hosts = inventories.values() if planner.experiment.jobs else ()
    further = list(planner.further_jobs(list(hosts)))
    asked = (*(cell for inventory in hosts for cell in planner.cells(inventory) if cell.is_job), *further)
    jobs = {(cell.owner, *cell.key[:3]): cell.key for cell in asked}
    replaced = [c.id for c in cells if c.is_job and jobs.get((c.owner, *c.key[:3]), c.key) != c.key]
    record = replace(record, jobs=JobsPlanned.of(cell for cell in further if cell.key not in had))
    replaced += _of_tests_that_are_gone(cells, inventories.values(), planner.experiment.suites)
    return replace(record, plans=plans, replaced_jobs=tuple(replaced))


def _of_tests_that_are_gone(
    cells: Sequence[Cell], inventories: Iterable[Inventory], suites: Mapping[str, Suite]
) -> Iterator[str]:
    """Such as the cell of a file that could not be collected, and whose tests now can be."""
    tests = {
        (device, point_key(point)): each.tests
        for inventory in inventories
        for each in inventory.collected
        for device, point in itertools.product(each.devices, each.points)
    }
    for cell in (cell for cell in cells if cell.workload in suites):
        now = tests.get((cell.members[0].id, point_key(without(cell.point, suites[cell.workload].own_axes))))
        if now is not None and cell.point[TEST] not in now:
            yield cell.id


def _may_change_cells(history: History, record: RunExtended) -> bool:
    """A new firmware axis gives cells their labels, and a reflash begins new ones."""
    gains_axis = record.experiment.axes.keys() - history.created.experiment.axes.keys()
    return bool(gains_axis) or any(history.devices[d].firmware != version for d, version in record.firmware.items())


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
        f"belong among {', '.join(map(as_shown, before[:16]))}. List them all, in order."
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
    yield from (f"the axis {axis!r} is new" for axis in new.axes if axis not in (*old.axes, "board", "firmware"))
    yield from (f"the axis {axis!r} is gone" for axis in old.axes if axis not in (*new.axes, "board"))
    for key in ("env", "prepare", "before", "after"):
        if content_of(getattr(old, key)) != content_of(getattr(new, key)):
            yield f"`{key}` differs"
    for name in (name for name in old.workloads if name in new.workloads):
        own = (replace(each, env={}, prepare=None, before=None, after=None).definition(name) for each in (old, new))
        yield from _differences(f"workload {name}", *own)
    for label in (label for label in old.firmware if label in new.firmware and label in old.axes.get("firmware", ())):
        before, after = content_of(old.firmware[label]), content_of(new.firmware[label])
        yield from _differences(f"firmware {label}", before | {"bundle": before["bundle"] or after["bundle"]}, after)
    for name in (name for name in old.lab.hosts if name in new.lab.hosts):
        yield from _differences(f"host {name}", _of_host(old.lab.hosts[name]), _of_host(new.lab.hosts[name]))
        listed = {device.id: content_of(device) for device in new.lab.hosts[name].devices}
        for device in (device for device in old.lab.hosts[name].devices if device.id in listed):
            yield from _differences(f"device {device.id}", content_of(device), listed[device.id])


def _differences(whose: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[str]:
    keys = (key for key in {**before, **after} if before.get(key) != after.get(key))
    return (f"`{_KEYS.get(key, key)}` of {whose} differs" for key in keys)


def _of_host(host: Host) -> dict[str, Any]:
    """How a host is reached, checked and reset is no part of a cell."""
    stack = content_of(host.stack)
    return {"backend": host.backend, "options": host.options, **{key: stack[key] for key in ("python", "wrap", "env")}}
