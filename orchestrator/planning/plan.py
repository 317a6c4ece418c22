"""The cells and flashes of each host, and the mistakes that only an inventory can show."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

from orchestrator.backends import make_backend, plug_ins
from orchestrator.backends.base import Backend, BackendError, Completed
from orchestrator.model.cell import Cell, point_key
from orchestrator.model.device import Device, Inventory
from orchestrator.model.errors import InputError, suggest
from orchestrator.model.experiment import OWN_PORTS, Experiment, is_listed
from orchestrator.model.firmware import flash_order, running_label
from orchestrator.model.placeholders import fill, names_in
from orchestrator.model.records import HostPlanned, JobsPlanned, PlannedCell
from orchestrator.model.versions import first_unmet
from orchestrator.planning.pairs import round_robin
from orchestrator.spec.document import Document
from orchestrator.spec.matrix import MAX_CELLS, Matrix, check_size, devices_in_matrix, joined
from orchestrator.spec.selection import Selection
from orchestrator.workloads import all_reduce

LAB = "lab"  # the name of a job of all hosts


class Planner:
    def __init__(self, experiment: Experiment, selection: str | None, planned: Sequence[Inventory] = ()) -> None:
        check_size(experiment, None)
        self.experiment = experiment
        self.inventories = list(planned)
        self._selection = None if selection is None else Selection.of(selection, experiment)
        self._matrices: dict[tuple[int, ...], tuple[Matrix, object]] = {}  # keyed by the id() of a device's tests

    def admit(self, inventories: Sequence[Inventory]) -> None:
        """Add these hosts, before their cells are expanded.

        Raises InputError if ids clash or the matrix is too large.
        """
        devices = [device for inventory in (*self.inventories, *inventories) for device in inventory.devices]
        owners: dict[str, str] = {}
        for device in devices:
            if owners.setdefault(device.id, device.host) != device.host:
                raise InputError(
                    f"device {device.id} is found on both {owners[device.id]} and {device.host}. If they are one "
                    "machine, share its devices out with `only`."
                )
            if "," in device.id and self.experiment.jobs:
                raise InputError(f"the id {device.id!r} has a comma, which parts a job's devices. Give it another.")
        for inventory in inventories:
            self._require_resets(inventory)
            if (ports := self.experiment.lab.ports) and (needed := OWN_PORTS + len(inventory.devices)) > ports[
                1
            ] - ports[0] + 1:
                raise InputError(f"host {inventory.host} needs {needed} ports, and `ports` has fewer. Widen it.")
        collected = [each for inventory in inventories for each in inventory.collected]
        check_size(self.experiment, len(devices_in_matrix(self.experiment, devices)), collected)
        self.inventories += inventories

    def _require_resets(self, inventory: Inventory) -> None:
        experiment, host = self.experiment, inventory.host
        if not (experiment.resets_each_attempt and (devices := devices_in_matrix(experiment, inventory.devices))):
            return
        labels = experiment.axes.get("firmware") or [None]
        has_command = all(experiment.stack(host, label).commands.reset for label in labels)
        if not has_command and type(self._backend(devices[0])).reset is Backend.reset:
            raise InputError(f"each attempt is to follow a reset, and host {host} has none. Give its `commands.reset`.")

    def cells(self, inventory: Inventory) -> Iterator[Cell]:
        """Yield each device's cells, and then the host's jobs, without devices that `exclude` or `-k` leaves out."""
        selection = self._selection
        yield from filter(selection.matches if selection else None, self._all_cells(inventory))
        for parts in self._parts([inventory], "host"):
            if chosen := self._chosen(parts):
                yield self._job(chosen)

    def further_jobs(self, inventories: Sequence[Inventory], *, across_hosts: bool = True) -> Iterator[Cell]:
        """Yield the jobs of pairs, round by round, and those of the whole lab once every host is known."""
        order = list(self.experiment.lab.hosts)
        inventories = sorted(inventories, key=lambda each: order.index(each.host))
        for inventory in inventories:
            yield from self._pairs(self._parts([inventory], "device_pair"), lambda device: device.id)
        if across_hosts:
            yield from self._pairs(self._parts(inventories, "host_pair"), lambda device: device.host)
        for parts in self._parts(inventories, "lab") if across_hosts and len(inventories) == len(order) else ():
            if chosen := self._chosen(parts):
                yield self._job(chosen, LAB)

    def _parts(self, inventories: Sequence[Inventory], per: str) -> list[list[Cell]]:
        """Return, for each point and repeat of the workloads with this `per`, a cell for each device taking part."""
        names = {name for name, workload in self.experiment.workloads.items() if workload.per == per}
        jobs: dict[tuple[str, int], list[Cell]] = defaultdict(list)
        for part in (part for each in (inventories if names else ()) for part in self._all_cells(each, jobs=True)):
            if part.workload in names and not part.members[0].cordon:
                jobs[point_key(part.point), part.repeat].append(part)
        return list(jobs.values())

    def _further_parts(self, inventory: Inventory) -> Iterator[Cell]:
        found = (self._parts([inventory], per) for per in ("device_pair", "host_pair", "lab"))
        return (part for jobs in found for parts in jobs for part in self._chosen(parts))

    def _chosen(self, parts: Sequence[Cell]) -> list[Cell]:
        if not self._selection:
            return list(parts)
        whole = joined(parts)
        return [part for part in parts if self._selection.matches(replace(part, id=whole.id))]

    def _pairs(self, jobs: Sequence[Sequence[Cell]], member_of: Callable[[Device], str]) -> Iterator[Cell]:
        names = list(dict.fromkeys(member_of(part.members[0]) for parts in jobs for part in parts))
        if (count := len(names) * (len(names) - 1) // 2 * len(jobs)) > MAX_CELLS:
            raise InputError(
                f"there are {count:,} jobs of pairs, and the limit is {MAX_CELLS:,}. Use `per: lab` and --isolate."
            )
        by_member: list[dict[str, list[Cell]]] = [defaultdict(list) for _ in jobs]
        for own, parts in zip(by_member, jobs, strict=True):
            for part in parts:
                own[member_of(part.members[0])].append(part)
        for pair in ((names[a], names[b]) for a, b in round_robin(len(names))):
            for own in (own for own in by_member if own[pair[0]] and own[pair[1]]):
                chosen = self._chosen([*own[pair[0]], *own[pair[1]]])
                if len({member_of(part.members[0]) for part in chosen}) == 2:
                    yield self._job(chosen, "+".join(pair))

    def _job(self, parts: Sequence[Cell], name: str | None = None) -> Cell:
        job = joined(parts, name)
        workload = self.experiment.workloads[job.workload]
        has_one_rank = len(parts) == 1 and {**workload.params, **job.point}.get("ranks_per_device", "1") == "1"
        is_alone = has_one_rank and workload.builtin == all_reduce.NAME
        return replace(job, unsupported=job.unsupported or "all_reduce needs two devices") if is_alone else job

    def plan_further_jobs(
        self, inventories: Sequence[Inventory], without: Container[object] = (), *, across_hosts: bool = True
    ) -> JobsPlanned:
        cells = self.further_jobs(inventories, across_hosts=across_hosts)
        return JobsPlanned.of(cell for cell in cells if cell.key not in without)

    def plan(self, inventory: Inventory, without: Container[object] = ()) -> HostPlanned:
        """Return the host's plan. `without` holds the keys of the cells that the run already has."""
        points: dict[int, tuple[int, dict[str, str]]] = {}  # keyed by id(), since cells share their points
        own: dict[str, list[PlannedCell]] = defaultdict(list)
        jobs: dict[tuple[str, ...], list[PlannedCell]] = defaultdict(list)
        for cell in (cell for cell in self.cells(inventory) if not (without and cell.key in without)):
            if id(cell.point) not in points:
                points[id(cell.point)] = (len(points), dict(cell.point))
            rows = jobs[tuple(device.id for device in cell.members)] if cell.is_job else own[cell.owner]
            rows.append((cell.id, points[id(cell.point)][0], cell.repeat, cell.unsupported))
        return HostPlanned(
            inventory,
            tuple(point for _, point in points.values()),
            {device: tuple(rows) for device, rows in own.items()},
            tuple((members, tuple(rows)) for members, rows in jobs.items()),
        )

    def flashes(self, plan: HostPlanned, assumed: str | None) -> list[str]:
        """Return the labels that the host would be flashed with, in order."""
        experiment, host = self.experiment, plan.inventory.host
        label_of = {d.id: running_label(experiment.firmware, d.firmware, assumed) for d in plan.inventory.devices}
        running = set(label_of.values())
        own = itertools.chain(plan.all_cells(), self._further_parts(plan.inventory))
        cells = (cell for cell in own if not cell.unsupported) if "firmware" in experiment.axes else ()
        wanted = {cell.firmware for cell in cells if any(label_of[each.id] != cell.firmware for each in cell.members)}
        labels = flash_order(experiment, host, wanted)
        restore = experiment.lab.hosts[host].restore
        if restore and (plan.points or experiment.jobs) and (set(labels[-1:]) or running) != {restore}:
            labels.append(restore)
        return labels

    def check_flashes(self, plan: HostPlanned, assumed: str | None, document: Document) -> None:
        """Raise InputError if a flash could never be made, so that this shows now and not hours into the run."""
        host = plan.inventory.host
        for label in self.flashes(plan, assumed):
            device, command = plan.inventory.devices[0], self.experiment.stack(host, label).commands.flash
            if not command and type(self._backend(device)).flash_argv is Backend.flash_argv:
                message = f"host {host} needs a flash of {label}, and has no way to flash. Give `commands.flash`."
                raise document.error(("matrix", "firmware"), message)
            needs_bundle = "bundle" in names_in(command.argv) if command else not device.simulated
            if needs_bundle and not self.experiment.firmware[label].bundle:
                message = f"host {host} needs a flash of {label}. Add `firmware: {{{label}: {{bundle: FILE}}}}`."
                raise document.error(("matrix", "firmware"), message)

    def check_names(self, document: Document) -> None:
        """Raise InputError unless the lab has the boards, hosts and devices that the experiment names."""
        experiment = self.experiment
        devices = [device for inventory in self.inventories for device in inventory.devices]
        missing = [sentence for inventory in self.inventories for sentence in inventory.missing]
        if not devices:
            raise InputError(f"there is no device to run on: {'; '.join(missing) or '`only` leaves them all out'}.")
        boards = sorted({device.board for device in devices})
        known = {*boards, *(board for host in experiment.lab.hosts.values() for board in host.expect)}
        known |= {device.board for inventory in self.inventories for device in inventory.left_out}
        for index, board in enumerate(experiment.axes.get("board", ())):
            if board not in known:
                raise document.error(("matrix", "board", index), f"no device is a {board!r}. {suggest(board, boards)}")
        names = {"host": list(experiment.lab.hosts), "device": [device.id for device in devices], "board": list(known)}
        for index, exclusion in enumerate(experiment.exclude):
            for key in names.keys() & exclusion.keys() if not missing else ():
                for value in exclusion[key]:
                    if value.casefold() not in map(str.casefold, names[key]) and key not in experiment.axes:
                        message = f"the lab has no {key} {value!r}. {suggest(value, names[key])}"
                        raise document.error(("exclude", index, key), message)
        self._check_tests(document)

    def _check_tests(self, document: Document) -> None:
        """Raise InputError if a suite has no test, one of its axes has no value, or `exclude` names no such value."""
        experiment = self.experiment.with_collected(c for inventory in self.inventories for c in inventory.collected)
        for name, suite in experiment.suites.items():
            own = [each for each in experiment.collected if each.workload == name]
            here, tests = ("workloads", name), {test: axes for each in own for test, axes in each.tests.items()}
            if own and not any(point["workload"] == name for point in experiment.points(own)):
                why = "none of its tests has values that the matrix lists" if tests else "it selects no test"
                raise document.error((*here, suite.kind), f"{why}. Check its paths and its filter.")
            # An id that names no test belongs to a file that could not be collected, which is the thing to mend first.
            named = [test for test in tests if suite.kind == "gtest" or "::" in test]
            for axis in (axis for axis in suite.axes if named and not any(axis in tests[test] for test in named)):
                raise document.error((*here, "axes", axis), f"the pattern is in no test's id, such as {named[0]}.")
        for index, exclusion in enumerate(experiment.exclude):
            for axis, value in ((a, v) for a in exclusion if a in experiment.open_axes for v in exclusion[a]):
                if not any(is_listed(axis, each, [value]) for each in experiment.axes[axis]):
                    message = f"no test that was collected is {value!r}. {suggest(value, experiment.axes[axis])}"
                    raise document.error(("exclude", index, axis), message)

    def check_whole(self, plans: Sequence[HostPlanned], document: Document) -> None:
        """Once every host has answered, run `check_names`, and raise InputError if the plan has no cell."""
        self.check_names(document)
        experiment = self.experiment
        devices = [device for inventory in self.inventories for device in inventory.devices]
        missing = [sentence for inventory in self.inventories for sentence in inventory.missing]
        if any(device.cordon for device in devices):
            return
        if any(plan.points for plan in plans) or next(self.further_jobs(self.inventories), None):
            return
        for name, workload in experiment.workloads.items():
            if workload.is_of_pairs and not self._selection:
                raise document.error(
                    ("workloads", name, "per"), f"the lab has no {workload.per.replace('_', ' ')} to run it on."
                )
        cells = [c for each in self.inventories for jobs in (False, True) for c in self._all_cells(each, jobs=jobs)]
        if cells and self._selection:
            raise self._selection.nothing_selected(cells)
        if self._selection and experiment.suites and not experiment.exclude:  # so no test was collected
            raise self._selection.nothing_selected([])
        if devices_in_matrix(experiment, devices):
            raise document.error(("exclude",), "every cell is excluded. Remove an entry.")
        raise document.error(("matrix", "board"), f"no device of these boards is there. {' '.join(missing)}")

    def _all_cells(self, inventory: Inventory, *, jobs: bool = False) -> Iterator[Cell]:
        for device in devices_in_matrix(self.experiment, inventory.devices):
            collected = [each for each in inventory.collected if device.id in each.devices]
            if (key := tuple(map(id, collected))) not in self._matrices:
                self._matrices[key] = Matrix(self.experiment, collected), collected
            try:
                yield from self._matrices[key][0].cells(
                    device, partial(self._unsupported, self._backend(device)), jobs=jobs
                )
            except Exception as error:
                if device.backend not in plug_ins():
                    raise
                raise InputError(f"the {device.backend} back end failed to say what it supports: {error!r}") from error

    def _backend(self, device: Device) -> Backend:
        return make_backend(device.backend, self.experiment.lab.hosts[device.host], _no_tools, "")

    def _unsupported(self, backend: Backend, device: Device, point: Mapping[str, str]) -> str | None:
        workload = self.experiment.workloads[point["workload"]]
        params = {**workload.params, **point} if workload.params else point
        label = point.get("firmware")
        if workload.builtin and not workload.takes_grid:
            if workload.builtin not in backend.further_builtins:
                return f"the {backend.name} back end has no built-in {workload.builtin}"
            params = {name: value for name, value in params.items() if name not in ("dtype", "scaling", "grid")}
        reason = backend.unsupported(device, params, bool(workload.builtin))
        if not reason and type(backend).unsupported_env is not Backend.unsupported_env:
            texts = self.experiment.attempt_env(device.host, label, workload)
            env = {name: fill(text, params) for name, text in texts.items() if params.keys() >= set(names_in([text]))}
            reason = backend.unsupported_env(device, env)
        if reason or not workload.requires:
            return reason
        firmware = self.experiment.firmware[label].reports if label else device.firmware
        versions = device.versions | ({"firmware": firmware} if firmware else {})
        # Conditions are judged in order, and one on a version that is not known yet waits for the health check.
        known = itertools.takewhile(lambda condition: condition.subject in versions, workload.requires)
        return first_unmet(known, versions)


def _no_tools(argv: Sequence[str], *, limit_s: float, env: Mapping[str, str] | None = None) -> Completed:
    raise BackendError(f"{argv[0]} cannot be run while planning")
