"""A run's cells by the devices that they belong to, and how a reflash or an extension changes them."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace

from orchestrator.model.cell import Cell, point_key, short_hash
from orchestrator.model.experiment import Company, Experiment, Stack
from orchestrator.model.firmware import running_label
from orchestrator.results.cells import CellHistory, Closed, Pool, Recipe, Track, is_other_firmware


class Tracks:
    def __init__(self, experiment: Experiment, is_known: Callable[[CellHistory, CellHistory], bool]) -> None:
        self.cells: dict[str, CellHistory] = {}
        self.all: list[Track] = []
        self.outdated_programs: set[str] = set()  # the hashes of files that some host has since seen changed
        self.program_changes = 0
        self._experiment = experiment
        self._current: dict[str, list[Track]] = {}  # by device: its own, and then those of its jobs
        self._recipes: dict[tuple[str, str], Recipe] = {}  # by workload and host
        self._peers: dict[tuple[str, str, int], list[CellHistory]] = {}
        self._pools: dict[tuple[object, ...], Pool] = {}
        self._is_known = is_known
        self._built_by = ""
        self._cordoned: set[str] = set()  # devices
        # Each new card, with a spread point and repeat that it must run itself.
        self._inherited: set[tuple[object, ...]] = set()

    def of(self, device: str) -> list[Track]:
        return self._current.get(device, [])

    def add(self, cells: Iterable[Cell]) -> None:
        track = None
        for cell in cells:
            if track is None or track.members is not cell.members or cell.job_name:
                track = self._track_for(cell)
            self._enter(track, cell)

    def recipe(self, workload: str, host: str) -> Recipe:
        if (workload, host) not in self._recipes:
            self._recipes[workload, host] = Recipe(
                self._definition(workload), needs_reset=self._experiment.resets_each_attempt
            )
        return self._recipes[workload, host]

    def program_seen(self, workload: str, host: str, files: Mapping[str, str]) -> None:
        """Record a workload's program files on a host. From now on, its cells there must run these versions."""
        recipe = self.recipe(workload, host)
        if not files.items() <= recipe.program.items():
            for path, before in recipe.program.items():
                if files.get(path, before) != before:
                    self.outdated_programs = self.outdated_programs - {files[path]} | {before}
                    self.program_changes += 1
            recipe.program = recipe.program | dict(files)
            for track in (track for track in self.all if self._pools or track.members[0].host == host):
                track.revision += 1

    def built_by(self, version: str) -> None:
        """Record the version of the scripts of `prepare`. It is a part of every workload's definition."""
        if version != self._built_by:
            self._built_by, self.program_changes = version, self.program_changes + 1
            for (workload, _), recipe in self._recipes.items():
                recipe.definition = self._definition(workload)
            for track in self.all:
                track.revision += 1

    def firmware_seen(self, device: str, versions: Mapping[str, str | None]) -> None:
        """Begin new tracks for a device whose firmware has changed. `versions` are what each device last reported."""
        for old in [] if "firmware" in self._experiment.axes else list(self.of(device)):
            now = tuple(versions.get(member.id) for member in old.members)
            if not is_other_firmware(now, old.firmware):
                continue
            earlier = (t for t in self.all if _same_members(t, old) and not is_other_firmware(now, t.firmware))
            new = next(earlier, None) or Track(old.members, old.is_job, now, old.in_parts, follows_reflash=True)
            self._retire(old)
            if old.cells and old.cells[0].cell.round:  # whether a trial is wanted again is for `isolate` to say
                continue
            self._make_current(new)
            had = {entry.cell.key: entry for entry in new.cells}
            for entry in old.cells:
                twin = had.get(entry.cell.key) or self._enter(
                    new, replace(entry.cell, id=short_hash(f"{entry.cell.id}\0{new.firmware_name}"))
                )
                twin.set_apart, twin.length = entry.set_apart, entry.length

    def cordon(self, device: str, *, is_cordoned: bool) -> None:
        (self._cordoned.add if is_cordoned else self._cordoned.discard)(device)
        # This also changes what is owed by its neighbours, and by devices that share its spread work.
        for track in self.all:
            track.cordoned, track.revision = self._has_a_cordon(track), track.revision + 1

    def replace_device(self, old: str, new: str) -> None:
        """Retire the old card's tracks. The new card must run the old one's spread work, or nothing would test it."""
        for track in list(self.of(old)):
            self._inherited |= {(new, *_place(each.cell)) for each in track.cells if each.pool and each.attempts}
            self._inherited |= {(new, *place) for device, *place in self._inherited if device == old}
            for entry in (entry for entry in track.cells if entry.peers):
                entry.peers = list(entry.peers or ())  # its passes are not held to the load of a card that came later
            self._retire(track)

    def _has_a_cordon(self, track: Track) -> bool:
        return bool(self._cordoned) and any(device.id in self._cordoned for device in track.members)

    def extend(self, experiment: Experiment, replaced_jobs: Iterable[str]) -> None:
        gains_firmware = "firmware" in experiment.axes and "firmware" not in self._experiment.axes
        self._experiment, replaced = experiment, set(replaced_jobs)
        for entry in self.cells.values():
            if entry.skipped and entry.recipe.definition != self._definition(entry.cell.workload):
                entry.skipped = None  # the reason may no longer hold, as when a `requires` was removed
        for (workload, _), recipe in self._recipes.items():
            recipe.definition, recipe.needs_reset = self._definition(workload), experiment.resets_each_attempt
        if gains_firmware:
            self._give_labels()
        self._pools = {}
        for entry in self.cells.values():
            self._pool(entry)
        for entry in self._current_cells():
            cell = entry.cell
            excluded = any(experiment.excludes(cell.values(device)) for device in cell.members)
            entry.set_apart = Closed.REPLACED if cell.id in replaced else Closed.EXCLUDED if excluded else None
            if not entry.set_apart:
                entry.length = experiment.workloads[cell.workload].iterations

    def _give_labels(self) -> None:
        """Give a label of the new firmware axis to the cells that clearly ran on it. The other cells run no more."""
        firmware, self._peers = self._experiment.firmware, {}
        unlabelled = list(self.all)
        # Retire them first, so that no cell joins one of them.
        for track in [track for track in unlabelled if track.current]:
            self._retire(track)
        for track in unlabelled:
            (label, *others) = {running_label(firmware, version, None) for version in track.firmware} or {None}
            if not others and label in self._experiment.axes["firmware"] and firmware[label].stack == Stack():
                entries, track.cells = track.cells, []
                for entry in entries:
                    entry.cell = replace(entry.cell, point={**entry.cell.point, "firmware": label})
                    for attempt in entry.attempts:
                        attempt.cell = entry.cell
                    self._join(self._track_for(entry.cell), entry)

    def _has_grids(self, cell: Cell) -> bool:
        return "grid" in self._experiment.matrix or not self._experiment.workloads[cell.workload].takes_grid

    def _current_cells(self) -> Iterator[CellHistory]:
        return (entry for track in self.all if track.current for entry in track.cells)

    def _definition(self, workload: str) -> str:
        settings = json.dumps(self._experiment.definition(workload), sort_keys=True, default=repr)
        return short_hash(settings + self._built_by)

    def _track_for(self, cell: Cell) -> Track:
        workload = self._experiment.workloads[cell.workload]
        in_parts = cell.is_job and (workload.spans_hosts or not workload.is_job)
        wanted = Track(cell.members, cell.is_job, in_parts=in_parts)
        # Each trial has a track of its own, so that the trials of a round run in their order.
        alike = (each for each in self.of(cell.members[0].id) if _same_members(each, wanted) and not cell.round)
        track = next(alike, wanted)
        if track is wanted:
            self._make_current(track)
        track.revision += 1
        return track

    def _make_current(self, track: Track) -> None:
        if not track.cells:
            track.number = len(self.all)
            self.all.append(track)
        track.cordoned = self._has_a_cordon(track)
        track.current, track.revision = True, track.revision + 1
        for device in track.members:
            own = self.of(device.id)
            self._current[device.id] = [*own, track] if track.is_job else [track, *own]

    def _retire(self, track: Track) -> None:
        track.current = False
        for device in track.members:
            self._current[device.id].remove(track)

    def _enter(self, track: Track, cell: Cell) -> CellHistory:
        experiment, recipe = self._experiment, self.recipe(cell.workload, cell.host)
        length = experiment.workloads[cell.workload].iterations
        company = Company.HOST if cell.is_job else experiment.company(cell.point)
        self.cells[cell.id] = entry = CellHistory(cell, track, recipe, company, length)
        self._join(track, entry)
        self._pool(entry)
        return entry

    def _pool(self, entry: CellHistory) -> None:
        cell, entry.pool = entry.cell, None
        if self._inherited and any((device.id, *_place(cell)) in self._inherited for device in cell.members):
            return
        if (workload := self._experiment.workloads[cell.workload]).spread and not cell.round:
            key = (cell.board, len(cell.members), point_key(cell.point), cell.repeat)
            entry.pool = self._pools.get(key) or self._pools.setdefault(
                key, Pool(self._is_known, 2 if workload.digest else 1)
            )
            entry.pool.entries.append(entry)
            entry.pool.tried += [entry] if entry.attempts else []

    def _join(self, track: Track, entry: CellHistory) -> None:
        cell, entry.track = entry.cell, track
        track.cells.append(entry)
        if entry.company is Company.TOGETHER:
            # If the matrix has no grids, each device runs its own largest grid, which must not keep peers apart.
            point = {axis: value for axis, value in cell.point.items() if axis != "grid" or self._has_grids(cell)}
            entry.peers = self._peers.setdefault((cell.host, point_key(point), cell.repeat), [])
            entry.peers.append(entry)


def _place(cell: Cell) -> tuple[str, int]:
    return point_key(cell.point), cell.repeat


def _same_members(one: Track, other: Track) -> bool:
    if (one.is_job, one.in_parts) != (other.is_job, other.in_parts) or one.members[-1].id != other.members[-1].id:
        return False
    is_of_a_trial = any(track.cells and track.cells[0].cell.round for track in (one, other))
    return not is_of_a_trial and [each.id for each in one.members] == [each.id for each in other.members]
