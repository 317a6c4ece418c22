"""Extends a run by a newer experiment. A changed workload must run again; other changes of meaning are refused."""

import copy
import graphlib
import itertools
import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from orchestrator.model.cell import Cell, point_key, unused_id
from orchestrator.model.device import Inventory
from orchestrator.model.errors import InputError
from orchestrator.model.experiment import Experiment, Host, Lab, content_of
from orchestrator.model.order import goes_by_size
from orchestrator.model.quantity import parse_quantity
from orchestrator.model.records import HostPlanned, JobsPlanned, PlannedCell, RunExtended
from orchestrator.model.suite import TEST, Suite, without
from orchestrator.model.versions import known_version
from orchestrator.model.words import as_shown
from orchestrator.planning.plan import Planner
from orchestrator.results.cells import CellHistory, Closed
from orchestrator.results.history import History

_KEYS = {"file": "function", "suite": "axes` or `runner", "stack": "python`, `wrap`, `env` or `commands"}


def extended(old: Experiment, new: Experiment) -> Experiment:
    """Return the old experiment extended by the new one. Nothing is taken out of a run, so what `new` lacks stays."""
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


def redefinitions(old: Experiment, new: Experiment) -> dict[str, list[str]]:
    """Return, for each workload whose definition has changed, the keys that differ."""
    found = {}
    for name in (name for name in old.workloads if name in new.workloads):
        before, after = old.definition(name), new.definition(name)
        if keys := [_KEYS.get(key, key) for key in {**before, **after} if before.get(key) != after.get(key)]:
            found[name] = keys
    return found


def extension(
    history: History, planner: Planner, found: Sequence[Inventory], replaced_devices: Mapping[str, str]
) -> RunExtended:
    """Return the record that extends the run: each host's current inventory, and the cells that the run lacks."""
    experiment, inventories = planner.experiment, dict(history.inventories)
    for now in found:
        inventories[now.host] = _as_it_is_now(inventories.get(now.host, Inventory(now.host)), now, replaced_devices)
    planner.admit(list(inventories.values()))
    read_back = {d.id: version for now in found for d in now.devices if (version := known_version(d.firmware))}
    firmware = {device: read_back[device] for device in history.devices if device in read_back}
    record = RunExtended(experiment, (), {}, firmware=firmware, replaced_devices=dict(replaced_devices))
    entries = _open_cells(history, record)
    further = list(planner.further_jobs(list(inventories.values()))) if experiment.jobs else []
    replaced = _outdated(history, planner, entries, list(inventories.values()), further)
    had = {entry.cell.key for entry in entries if entry.cell.id not in replaced}
    plans = tuple(_with_new_ids(planner.plan(each, without=had), history.cells) for each in inventories.values())
    jobs = JobsPlanned.of(replace(job, id=unused_id(job.id, history.cells)) for job in further if job.key not in had)
    cells = [entry.cell for entry in entries]
    gone = _cells_of_vanished_tests(cells, inventories.values(), experiment.suites)
    return replace(record, plans=plans, jobs=jobs, replaced_jobs=(*sorted(replaced), *gone))


def _as_it_is_now(frozen: Inventory, now: Inventory, replaced: Container[str]) -> Inventory:
    """Return the host's updated inventory. Planned devices stay as they were, and new ones are added.

    A device that has gone stays too and is listed as missing, unless it was replaced.
    """
    present, known = {device.id: device for device in now.devices}, {device.id for device in frozen.devices}
    kept = [device for device in frozen.devices if device.id not in replaced]
    gone = [d.id for d in kept if d.id not in present and d.id not in {each.id for each in now.left_out}]
    advice = "If another card has taken its place, say so with `extend --replaced`"
    return replace(
        now,
        devices=(
            *(replace(each, cordon=present.get(each.id, each).cordon) for each in kept),
            *(device for device in now.devices if device.id not in known),
        ),
        missing=(*now.missing, *(f"host {now.host} no longer has {device}. {advice}" for device in gone)),
    )


def _open_cells(history: History, record: RunExtended) -> list[CellHistory]:
    """Return the cells of the current tracks, as they will be once the record's firmware and axes are applied."""
    after = copy.deepcopy(history.tracks) if _may_change_cells(history, record) else history.tracks
    if after is not history.tracks:
        for device in record.firmware:
            after.firmware_seen(device, record.firmware)
        after.extend(record.experiment, ())
    tracks = (track for track in after.all if not any(each.id in record.replaced_devices for each in track.members))
    return [entry for track in tracks if track.current for entry in track.cells]


def _outdated(
    history: History,
    planner: Planner,
    entries: Sequence[CellHistory],
    inventories: Sequence[Inventory],
    further: Sequence[Cell],
) -> set[str]:
    """Return the ids of the cells to replace: jobs whose members have changed, and cells of a workload's old shape.

    Where a redefined workload's cells keep their shape, they stay, and their attempts are superseded.
    """
    experiment = planner.experiment
    redefined = redefinitions(history.created.experiment, experiment)
    were_replaced = {cell_id for cell_id, entry in history.cells.items() if entry.set_apart is Closed.REPLACED}
    if not (redefined or were_replaced or experiment.jobs):
        return set()
    asked = [*(cell for inventory in inventories for cell in planner.cells(inventory)), *further]
    shapes = {(cell.key, cell.job_name, cell.unsupported, experiment.company(cell.point)) for cell in asked}
    members = {(cell.owner, *cell.key[:3]): cell.key for cell in asked if cell.is_job}
    outdated = set()
    for entry in entries:
        cell = entry.cell
        is_excluded = any(experiment.excludes(cell.values(device)) for device in cell.members)
        may_differ = cell.id in were_replaced or (cell.workload in redefined and not is_excluded)
        has_other_shape = may_differ and (cell.key, cell.job_name, cell.unsupported, entry.company) not in shapes
        if has_other_shape or (cell.is_job and members.get((cell.owner, *cell.key[:3]), cell.key) != cell.key):
            outdated.add(cell.id)
    return outdated


def _with_new_ids(plan: HostPlanned, taken: Container[str]) -> HostPlanned:
    def renamed(rows: Iterable[PlannedCell]) -> tuple[PlannedCell, ...]:
        return tuple((unused_id(cell_id, taken), point, repeat, why) for cell_id, point, repeat, why in rows)

    cells = {device: renamed(rows) for device, rows in plan.cells.items()}
    return replace(plan, cells=cells, jobs=tuple((members, renamed(rows)) for members, rows in plan.jobs))


def _cells_of_vanished_tests(
    cells: Sequence[Cell], inventories: Iterable[Inventory], suites: Mapping[str, Suite]
) -> Iterator[str]:
    """Yield the ids of cells whose test is no longer collected.

    An example is the cell that stood for a file that could not be collected, and whose tests now can be.
    """
    tests = {
        (device, point_key(point)): each.tests
        for inventory in inventories
        for each in inventory.collected
        for device, point in itertools.product(each.devices, each.points)
    }
    for cell in (cell for cell in cells if cell.workload in suites and TEST in cell.point):
        now = tests.get((cell.members[0].id, point_key(without(cell.point, suites[cell.workload].own_axes))))
        if now is not None and cell.point[TEST] not in now:
            yield cell.id


def _may_change_cells(history: History, record: RunExtended) -> bool:
    """Return whether the record changes existing cells: a new firmware axis labels them, and a reflash adds more."""
    gains_axis = record.experiment.axes.keys() - history.created.experiment.axes.keys()
    return bool(gains_axis) or any(history.devices[d].firmware != version for d, version in record.firmware.items())


def _joined(axis: str, old: Experiment, new: Experiment) -> tuple[str, ...]:
    """Return the old and new values of an axis, joined in order.

    If the axis has a direction and the order is unclear, raise InputError: a misplaced value would be inferred wrongly.
    """
    before, given = old.axes[axis], new.axes[axis]
    directed = axis in new.fails_when and axis != "grid"
    if directed and goes_by_size(axis, before):
        if not goes_by_size(axis, given):
            raise InputError(f"the run can't be extended: `{axis}` goes by size, so each value must be a number.")
        spellings = {parse_quantity(text): text for text in before}  # so that a new 6.0 is taken for the run's 6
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
    """Return the order that agrees with all these orders, or None unless there is exactly one."""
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
    """Return the new lab with the hosts that it lacks.

    A device that its host no longer lists is not kept, so it is missing. Another card may be in its slot by now.
    """
    return replace(new, hosts=old.hosts | new.hosts)


def _drops_any(old: Experiment, new: Experiment) -> bool:
    parts = ((old.workloads, new.workloads), (old.firmware, new.firmware), (old.lab.hosts, new.lab.hosts))
    return any(before.keys() - after.keys() for before, after in parts)


def _changes_of_meaning(old: Experiment, new: Experiment) -> Iterator[str]:
    yield from (f"the axis {axis!r} is new" for axis in new.axes if axis not in (*old.axes, "board", "firmware"))
    yield from (f"the axis {axis!r} is gone" for axis in old.axes if axis not in (*new.axes, "board"))
    for label in (label for label in old.firmware if label in new.firmware and label in old.axes.get("firmware", ())):
        before, after = content_of(old.firmware[label]), content_of(new.firmware[label])
        yield from _differences(f"firmware {label}", before | {"bundle": before["bundle"] or after["bundle"]}, after)
    for name in (name for name in old.lab.hosts if name in new.lab.hosts):
        yield from _differences(
            f"host {name}", _host_settings(old.lab.hosts[name]), _host_settings(new.lab.hosts[name])
        )
        listed = {device.id: content_of(device) for device in new.lab.hosts[name].devices}
        for device in (device for device in old.lab.hosts[name].devices if device.id in listed):
            yield from _differences(f"device {device.id}", content_of(device), listed[device.id])


def _differences(whose: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> Iterator[str]:
    keys = (key for key in {**before, **after} if before.get(key) != after.get(key))
    return (f"`{_KEYS.get(key, key)}` of {whose} differs" for key in keys)


def _host_settings(host: Host) -> dict[str, Any]:
    """Return the host's settings that affect what its cells mean. How it is reached, checked and reset does not."""
    stack = content_of(host.stack)
    return {"backend": host.backend, "options": host.options, **{key: stack[key] for key in ("python", "wrap", "env")}}
