"""The state that results from a journal: every cell with its attempts, and the state of each device and host."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from orchestrator.model import records
from orchestrator.model.cell import Conditions, Outcome
from orchestrator.model.device import Device, Inventory
from orchestrator.model.device_state import DeviceState
from orchestrator.model.errors import InputError
from orchestrator.model.preparation import preparation_for
from orchestrator.model.status import FAILURES, NO_VERDICT, Status
from orchestrator.model.untrusted import checked
from orchestrator.model.versions import known_version
from orchestrator.model.words import listing
from orchestrator.results.cells import Attempt, CellHistory, Closed, Pool, is_other_firmware
from orchestrator.results.counts import Counts
from orchestrator.results.journal import read_records, writer_of
from orchestrator.results.parts import Part, members_of_part, merged
from orchestrator.results.prepared import Failure, PreparedFolders
from orchestrator.results.starts import Starts
from orchestrator.results.tracks import Tracks

_AFTER_A_PAUSE = (records.DriverStarted, records.RunExtended, records.Voided)
_OF_ANY_VERB = (records.CellsInferred, records.ProgramsFound)


@dataclass(slots=True)
class DeviceHistory:
    device: Device
    last_attempt: Attempt | None = None  # the last one that this device's own guard ran
    state: DeviceState = field(default_factory=DeviceState)
    since_check: list[Attempt] = field(default_factory=list)  # the attempts that it took part in since its last check
    was_just_reset: bool = False  # this driver has reset it, and nothing has run on it since
    cordon: str | None = None
    replaced_by: str | None = None
    faults_when_replaced: tuple[str, ...] = ()
    came_later: bool = False  # it was not in its host's first plan

    @property
    def firmware(self) -> str | None:
        return known_version(self.state.versions.get("firmware") or self.device.firmware)


class Sickness(NamedTuple):
    """A device that was sound has failed a check."""

    device: Device
    fault: str
    attempts: list[Attempt]  # those that ran since the previous check
    driver_number: int


@dataclass
class Flashing:
    """What the run has done to one host's firmware."""

    latest: records.FlashStarted | records.FlashEnded
    driver_number: int
    label: str | None = None  # the label of its last successful flash
    failures: list[records.FlashEnded] = field(default_factory=list)
    count: int = 0  # how many flashes succeeded
    checked_since: bool = False  # a device has been checked since the latest flash, so no flash blocks the host


@dataclass
class History:
    created: records.RunCreated
    created_at: float
    updated_at: float = 0.0
    attempts: list[Attempt] = field(default_factory=list)
    devices: dict[str, DeviceHistory] = field(default_factory=dict)
    inventories: dict[str, Inventory] = field(default_factory=dict)
    unreachable: dict[str, str] = field(default_factory=dict)
    losses: list[records.HostLost] = field(default_factory=list)
    sicknesses: list[Sickness] = field(default_factory=list)
    left: dict[str, records.HostLeft] = field(default_factory=dict)
    flashes: dict[str, Flashing] = field(default_factory=dict)
    programs: records.ProgramsFound = field(default_factory=lambda: records.ProgramsFound({}))
    assumed_firmware: str | None = None  # the last label that a person vouched for
    driving: bool = False  # a driver is at work
    driver_number: int = 0  # the number of the latest driver, counted from 1
    # Devices on which a process of an earlier driver may still be running.
    unsure: set[str] = field(default_factory=set)
    ended_well: bool = True  # the last driver wrote its last line
    interrupted: bool = False  # a person stopped it
    fail_on_suspect: bool = False  # as the last driver was told
    busy_s: float = 0.0  # the total time for which drivers were at work
    _timed_at: float = 0.0
    _with_xfail: set[str] = field(default_factory=set)  # the workloads that have reported an xfail
    _running: dict[str, list[Attempt]] = field(default_factory=dict)  # by host
    # The firmware version that each device last reported.
    _read_back: dict[str, str | None] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.tracks = Tracks(self.created.experiment, self._would_be_known)
        self.cells = self.tracks.cells
        self.starts, self._counts, self.prepared = Starts(), Counts(), PreparedFolders()

    def apply(self, record: records.Record, at: float) -> None:
        if not isinstance(record, _OF_ANY_VERB):
            self.busy_s += 0 if isinstance(record, _AFTER_A_PAUSE) else max(0.0, at - (self._timed_at or at))
            self._timed_at = at
        self.updated_at, program_changes = at, self.tracks.program_changes
        self._apply(record, at)
        if isinstance(record, records.Voided | records.RunExtended) or program_changes != self.tracks.program_changes:
            self._compare_attempts_anew()

    def _apply(self, record: records.Record, at: float) -> None:
        match record:
            case records.AttemptStarted():
                self._start(record, at)
            case records.AttemptEnded():
                self._end(record)
            case records.ArtifactsStored():
                self.attempt(record.cell_id, record.attempt).has_artifacts = True
            case records.HostPlanned():
                self._plan(record)
            case records.JobsPlanned():
                self._plan_jobs(record)
            case records.ProgramsFound():
                self.programs = record
                self.prepared.scripts_seen(record.prepare)
                self.tracks.built_by(self.prepared.version if self.prepared.scripts else "")
                for host in self.inventories:
                    self._expect_programs(host)
            case records.HostUnreachable():
                self.unreachable[record.host] = record.reason
            case records.HostLost():
                self.losses.append(record)
            case records.DeviceChecked():
                self._check(record)
            case records.DeviceQuarantined() | records.CheckNotMade():
                device = self.devices[record.device]
                device.state = device.state.after(record)
            case records.DeviceCordoned():
                self._cordon(record.device, record.cordon)
            case records.CellsSkipped():
                for entry in map(self.cells.__getitem__, record.cell_ids):
                    entry.skipped, entry.skipped_by = record, self.driver_number
                    entry.track.revision += 1
            case records.Voided():
                self._void(record)
            case records.FlashStarted() | records.FlashEnded():
                self._flash(record)
            case records.PrepareStarted() | records.PrepareEnded() | records.PreparedRemoved():
                self.prepared.apply(record, self.driver_number)
                for track in self.tracks.all if self.prepared.failures or self.prepared.builds else ():
                    track.revision += 1
            case records.HostLeft():
                self.left[record.host] = record
            case records.CellsInferred():
                for inferred, cell_ids in record.changes:
                    for cell_id in cell_ids:
                        self.cells[cell_id].inferred = inferred
            case records.RunExtended():
                self._extend(record)
            case records.DriverStarted():
                self.driver_number += 1
                self.interrupted, self.fail_on_suspect = False, record.fail_on_suspect
                self.close_open_attempts()
                self.unsure, self.ended_well = self.unsure_devices(), False
                self.driving, self.assumed_firmware = True, record.assumed_firmware or self.assumed_firmware
                for device in self.devices.values():
                    device.was_just_reset = False
            case records.DriverEnded():
                self.unsure, self.ended_well, self.interrupted = set(record.unsure), True, record.interrupted
                self.close_open_attempts()
                if not record.interrupted:
                    self.prepared.since_driver = self.driver_number + 1
            case records.RunCreated():
                pass

    def listed_cells(self) -> list[CellHistory]:
        """Return the cells that the tables list.

        A cell that was replaced before anything was known of it is left out.

        So is a cell of a spread workload that did not run, except that one such cell stands for each point that is
        still owed.
        """
        entries = list(self.cells.values())
        stand_ins: dict[tuple[Pool, object], CellHistory] = {}
        for entry in (entry for entry in entries if entry.pool and not entry.closed):
            assert entry.pool
            if entry.own_status in NO_VERDICT or not entry.attempts:
                other = stand_ins.setdefault((entry.pool, entry.firmware), entry)
                stand_ins[entry.pool, entry.firmware] = max(
                    other, entry, key=lambda e: (len(e.attempts), not e.is_unsupported)
                )
        owed = set(stand_ins.values())
        return [
            entry
            for entry in entries
            if entry.attempts
            or entry.inferred
            or (entry in owed if entry.pool else entry.closed is not Closed.REPLACED)
        ]

    def close_open_attempts(self) -> None:
        """Give each running attempt a provisional outcome, since no driver watches it.

        Its host may have the real one.
        """
        self.driving = False
        for name, device in self.devices.items():
            if (attempt := device.last_attempt) and attempt.part(name) is None:
                reason = "the driver ended before this attempt did"
                outcome = Outcome(attempt.cell.id, attempt.number, Status.INTERRUPTED, reason)
                self._end(records.AttemptEnded(outcome, True, awaits_check=True, lead=name if attempt.leads else None))

    def unsure_devices(self) -> set[str]:
        """Return the devices on which something may still be running. This holds only while no driver is at work."""
        return self.unsure if self.ended_well else set(self.devices)

    def attempt(self, cell_id: str, number: int) -> Attempt:
        return next(a for a in reversed(self.cells[cell_id].attempts) if a.number == number)

    def unlisted(self, host: str) -> set[str]:
        """Return the host's devices whose tests a cordon has kept from being listed, and so from being planned."""
        inventory = self.inventories[host]
        cordoned = {device.id for device in inventory.devices if device.cordon and self.created.experiment.suites}
        return cordoned.difference(*(each.devices for each in inventory.collected))

    def has_tests_to_list(self, host: str) -> bool:
        return host not in self.inventories or bool(self.unlisted(host))

    def prepare_failure(self, entry: CellHistory) -> Failure | None:
        failures = self.prepared.failures
        if not (failures and (wanted := preparation_for(self.created.experiment, entry.cell))):
            return None
        return next(filter(None, (failures.get((host, wanted.key)) for host in entry.cell.hosts)), None)

    def why_unbuilt(self, entry: CellHistory) -> str | None:
        failure = self.prepare_failure(entry)
        return failure.reason if failure else None

    def known_reason(self, entry: CellHistory) -> str | None:
        """Return why the cell's failure is excused, or None if it is not.

        An xfail, `known` or a replaced card can excuse it. A job's failure must be known for each member that may have
        caused it.
        """
        experiment, cell = self.created.experiment, entry.cell
        if cell.workload in self._with_xfail and (xfail := entry.expected_to_fail):
            return xfail
        has_gone = not entry.track.current and any(self.devices[each.id].replaced_by for each in cell.members)
        if not (experiment.known or has_gone):
            return None
        failed = [(attempt, outcome) for attempt, outcome in entry.counted() if outcome.status in FAILURES]
        blamed = {name for attempt, _ in failed for name in attempt.faulty_members or [None]}
        members = [each for each in cell.members if not blamed or None in blamed or each.id in blamed]
        gone = [f"{each.id} was replaced by {new}" for each in members if (new := self.devices[each.id].replaced_by)]
        is_theirs = None in blamed or not blamed or len(gone) == len(members)
        if gone and is_theirs and (failed or any(outcome.host_lost for _, outcome in entry.counted())):
            return gone[0]
        return experiment.known_reason(list(map(cell.values, members)), entry.status, [o.status for _, o in failed])

    def _would_be_known(self, failed: CellHistory, other: CellHistory) -> bool:
        members, failures = map(other.cell.values, other.cell.members), [o.status for _, o in failed.counted()]
        failures = [status for status in failures if status in FAILURES]
        return bool(
            failed.expected_to_fail or self.created.experiment.known_reason(list(members), failed.status, failures)
        )

    def is_expected_to_fail(self, entry: CellHistory) -> bool:
        """Return whether `known` would excuse the cell, if a search inferred that it fails."""
        members = list(map(entry.cell.values, entry.cell.members))
        return bool(self.created.experiment.known_reason(members, Status.INFERRED_FAIL, []))

    def changed_programs(self, found: records.ProgramsFound) -> dict[str, str]:
        """Return the files that have changed since the run last saw them, each with the workloads that use it."""
        changed: dict[str, list[str]] = {}
        for host in self.inventories:
            for workload, files in self._programs_on(host, found):
                for path, sha256 in files.items():
                    if self.tracks.recipe(workload, host).program.get(path, sha256) != sha256:
                        changed.setdefault(path, []).append(workload)
        for path, sha256 in found.prepare.items():
            if self.prepared.scripts.get(path, sha256) != sha256:
                changed[path] = list(self.created.experiment.workloads)
        return {path: listing(workloads, 8) for path, workloads in changed.items()}

    def _plan(self, record: records.HostPlanned) -> None:
        inventory = record.inventory
        is_new = inventory.host not in self.inventories
        self.inventories[inventory.host] = inventory
        self.unreachable.pop(inventory.host, None)
        for device in inventory.devices:
            self.devices.setdefault(device.id, DeviceHistory(device, came_later=not is_new))
            self._cordon(device.id, device.cordon)
        self.tracks.add(record.all_cells())
        if is_new:
            self._expect_programs(inventory.host)
        if self.created.experiment.suites:
            collected = (each for found in self.inventories.values() for each in found.collected)
            self.created = replace(self.created, experiment=self.created.experiment.with_collected(collected))
        for each in inventory.collected:
            self.tracks.program_seen(each.workload, inventory.host, each.files)

    def _cordon(self, device: str, cordon: str | None) -> None:
        if cordon != self.devices[device].cordon:
            self.devices[device].cordon = cordon
            self.tracks.cordon(device, is_cordoned=cordon is not None)

    def _plan_jobs(self, record: records.JobsPlanned) -> None:
        self.tracks.add(record.all_cells(lambda name: self.devices[name].device))

    def _expect_programs(self, host: str) -> None:
        for workload, files in self._programs_on(host, self.programs):
            self.tracks.program_seen(workload, host, files)

    def _programs_on(self, host: str, found: records.ProgramsFound) -> Iterator[tuple[str, dict[str, str]]]:
        remote = self._is_remote(host)
        for workload, files in found.programs.items():
            yield workload, {path: sha256 for path, sha256 in files.items() if not (remote and path in found.local)}

    def _extend(self, record: records.RunExtended) -> None:
        for device, version in record.firmware.items():
            self._firmware_seen(device, version)
        replaced = ("experiment", "file_hashes", "overrides", "lab_file")
        self.created = replace(self.created, **{name: getattr(record, name) for name in replaced})
        for old, new in record.replaced_devices.items():
            self.devices[old].replaced_by = new
            self.devices[old].faults_when_replaced = record.replaced_faults.get(old, ())
            self.tracks.replace_device(old, new)
        self.tracks.extend(record.experiment, record.replaced_jobs)
        for plan in record.plans:
            self._plan(plan)
        self._plan_jobs(record.jobs)

    def _start(self, record: records.AttemptStarted, at: float) -> None:
        entry = self.cells[record.cell_id]
        cell, members = entry.cell, [self.devices[device.id] for device in entry.cell.members]
        firmware = tuple(known_version(each.state.checked and each.state.checked.firmware) for each in members)
        if not any(entry.track.firmware) and "firmware" not in self.created.experiment.axes:
            entry.track.firmware = firmware
        conditions = Conditions(
            entry.recipe.definition, entry.recipe.program, firmware, record.iterations or entry.length
        )
        checked, bundle = members[0].state.checked, record.bundle_sha256
        attempt = Attempt(cell, record.attempt, at, checked, bundle, conditions, record.short, self.driver_number)
        # The guard began it by itself, so it may be reported only to a later driver.
        if record.follows and (before := members[0].last_attempt):
            attempt.driver_number, attempt.bundle_sha256 = before.driver_number, before.bundle_sha256
            attempt.conditions = before.conditions._replace(program=conditions.program)
        if wanted := preparation_for(self.created.experiment, cell):
            attempt.builds = self.prepared.builds_of(wanted.key, cell.hosts)
        if entry.pool and not entry.attempts:
            entry.pool.tried.append(entry)
        entry.attempts += (attempt,)
        entry.skipped, entry.skipped_by = None, 0
        attempt.leads = record.leads
        for lead in record.leads or [cell.members[0].id]:
            self.devices[lead].last_attempt = attempt
        attempt.after_reset = all(member.was_just_reset for member in members)
        for member in members:
            member.since_check.append(attempt)
            member.was_just_reset = False
        self.attempts.append(attempt)
        running = [other for other in self._running.get(cell.host, ()) if other.outcome is None]
        for other in running:
            other.most_beside = max(other.most_beside, len(running))
            if entry.peers is not None and self.cells[other.cell.id].peers is entry.peers:
                other.company, attempt.company = (*other.company, attempt), (*attempt.company, other)
        self._running[cell.host], attempt.most_beside = [*running, attempt], len(running)

    def _end(self, record: records.AttemptEnded) -> None:
        outcome = checked(record.outcome)
        entry = self.cells[outcome.cell_id]
        if not entry.attempts or entry.attempts[-1].number < outcome.attempt:  # its first line was damaged, and deleted
            self._start(records.AttemptStarted(outcome.cell_id, outcome.attempt), self.updated_at)
        attempt = self.attempt(outcome.cell_id, outcome.attempt)
        if record.lead:
            if not (whole := self._end_part(attempt, record, outcome)):
                return
            record, outcome = whole, whole.outcome
        if outcome.program and outcome.program != attempt.conditions.program:
            if attempt.driver_number == self.driver_number:  # otherwise the current driver has seen newer files
                self._program_seen(entry.cell.workload, entry.cell.host, outcome.program)
            attempt.conditions = attempt.conditions._replace(program=outcome.program)
        attempt.outcome, attempt.provisional, attempt.gave_way = outcome, record.provisional, record.gave_way
        # Each part has already updated its own devices. But a program that was started on one host has used all of
        # them.
        is_of_all = not attempt.leads or self.created.experiment.workloads[entry.cell.workload].launch_first
        for device in (self.devices[member.id] for member in entry.cell.members if is_of_all):
            if not attempt.leads or (outcome.needs_reset and not record.provisional):
                device.state = device.state.after(record)
        entry.track.outcomes += 1
        if entry.peers and outcome.status in FAILURES:
            entry.failed_in_company += (attempt,)
        if outcome.expected_to_fail:
            self._with_xfail.add(entry.cell.workload)
        if entry.pool and outcome.status is not Status.PASSED:
            entry.touch()
        self._compare_with_others(attempt)

    def _end_part(
        self, attempt: Attempt, record: records.AttemptEnded, outcome: Outcome
    ) -> records.AttemptEnded | None:
        """Record the outcome of one part.

        Return the end of the whole attempt once every part has ended, or else None.
        """
        assert record.lead
        attempt.parts = parts = (attempt.parts or {}) | {record.lead: Part(outcome, record.provisional)}
        for member in members_of_part(attempt.cell, attempt.leads, record.lead):
            self.devices[member.id].state = self.devices[member.id].state.after(record)
        attempt.gave_way |= record.gave_way
        attempt.provisional = any(each.provisional for each in parts.values())
        if len(parts) < len(attempt.leads):
            return None
        whole = merged(attempt.cell, attempt.leads, {lead: each.outcome for lead, each in parts.items()})
        return replace(record, outcome=whole, provisional=attempt.provisional, gave_way=attempt.gave_way)

    def _compare_with_others(self, attempt: Attempt) -> None:
        """Compare the attempt with others of its workload, since its outcome may change whether those are evidence."""
        if attempt.void_reason is None and not self.cells[attempt.cell.id].superseded(attempt):
            workload = self.created.experiment.workloads[attempt.cell.workload]
            counts = () if attempt.cell.round else self._counts.add(attempt, workload)  # a smaller job may count less
            for changed in (*self.starts.add(attempt, workload), *counts):
                self.cells[changed.cell.id].touch()

    def _compare_attempts_anew(self) -> None:
        self.starts, self._counts = Starts(), Counts()
        for attempt in self.attempts:
            if attempt.never_began or attempt.shortfall:
                attempt.never_began, attempt.shortfall = False, None
                self.cells[attempt.cell.id].touch()
        for attempt in self.attempts:
            self._compare_with_others(attempt)

    def _program_seen(self, workload: str, host: str, files: dict[str, str]) -> None:
        """Record a host's program files.

        Hosts on the driver's machine share its files, so a change holds for them all.
        """
        before = self.tracks.recipe(workload, host).program
        changed = {path: sha256 for path, sha256 in files.items() if before.get(path, sha256) != sha256}
        self.tracks.program_seen(workload, host, files)
        if changed and not self._is_remote(host):
            for other in (name for name in self.inventories if not self._is_remote(name)):
                self.tracks.program_seen(workload, other, changed)

    def _is_remote(self, host: str) -> bool:
        return bool(self.created.address or self.created.experiment.lab.hosts[host].remote)

    def _check(self, record: records.DeviceChecked) -> None:
        device = self.devices[record.device]
        before, attempts = device.state, device.since_check
        device.state, device.since_check = before.after(record), []
        if record.reset and not record.fault:
            self._note_reset(device)
        if flashing := self.flashes.get(device.device.host):
            flashing.checked_since = True
        if record.fault and (attempts or not before.sick):
            self._found_sick(Sickness(device.device, record.fault, attempts, self.driver_number))
        elif version := known_version(record.firmware):
            if before.unchecked and before.checked and is_other_firmware((version,), (before.checked.firmware,)):
                self._cast_doubt(attempts, f"its firmware changed to {version} before the next check")
            if not (flashing and flashing.driver_number == self.driver_number):  # `restore` asks for no cells
                self._firmware_seen(record.device, version)

    def _note_reset(self, device: DeviceHistory) -> None:
        host = device.device.host
        takes_host = self.created.experiment.lab.hosts[host].reset_scope == "host"
        for each in self.inventories[host].devices if takes_host else [device.device]:
            self.devices[each.id].was_just_reset = True

    def _found_sick(self, sickness: Sickness) -> None:
        self.sicknesses.append(sickness)
        for attempt in (each for each in sickness.attempts if each.outcome and each.outcome.said_by_test):
            if attempt.outcome and attempt.outcome.status is Status.ERROR:
                attempt.met_a_sick_device = True
                self.cells[attempt.cell.id].touch()
        last = sickness.attempts[-1] if sickness.attempts else None
        if last and last.outcome and last.outcome.status in FAILURES:
            last.device_lost = True
        elif not is_own_doing(sickness):
            passes = [each for each in sickness.attempts if each.outcome and each.outcome.status is Status.PASSED]
            self._cast_doubt(passes[-1:], f"it passed, but {sickness.device.id} was sick when it was next checked")

    def _cast_doubt(self, attempts: list[Attempt], why: str) -> None:
        for attempt in attempts:
            attempt.doubt = why
            self.cells[attempt.cell.id].touch()

    def _firmware_seen(self, device: str, version: str) -> None:
        self._read_back[device] = version
        self.tracks.firmware_seen(device, self._read_back)

    def _flash(self, record: records.FlashStarted | records.FlashEnded) -> None:
        flashing = self.flashes.setdefault(record.host, Flashing(record, self.driver_number))
        flashing.latest, flashing.driver_number, flashing.checked_since = record, self.driver_number, False
        self.left.pop(record.host, None)
        if isinstance(record, records.FlashEnded) and record.failure:
            flashing.failures.append(record)
        elif isinstance(record, records.FlashEnded) and not record.refusal:
            flashing.label, flashing.count = record.label, flashing.count + 1

    def _void(self, record: records.Voided) -> None:
        for cell_id in record.cell_ids:
            self.cells[cell_id].skipped = None
            for attempt in self.cells[cell_id].attempts:
                attempt.void_reason = None if record.undo else attempt.void_reason or record.reason


def is_own_doing(sickness: Sickness) -> bool:
    """Return whether the device fell sick under work that ran to its end, with no other user in between.

    A kill can leave a sound card in need of a reset, and so can another user between two drivers.
    """
    last = sickness.attempts[-1] if sickness.attempts else None
    if not (last and last.outcome and last.driver_number == sickness.driver_number):
        return False
    outcome = last.outcome
    if outcome.status is Status.ERROR and outcome.said_by_test:  # its fixture may have found the device sick already
        return any(each.outcome and each.outcome.status is not Status.ERROR for each in sickness.attempts)
    if outcome.status is Status.ERROR:
        ended_by_itself = outcome.exit_code is not None and outcome.exit_code >= 0
        return not outcome.unopened and (ended_by_itself or outcome.host_lost)
    return outcome.status not in (Status.INTERRUPTED, Status.TIMED_OUT)


def read_history(folder: Path, *, own: bool = False, while_present: Collection[str] = ()) -> History:
    """Replay a run's journal, and return its history.

    `own` is for the run's writer, which holds the lock itself.

    With `while_present`, the replay stops just before the last of those cards was replaced.
    """
    present = set(while_present)
    live = not (own or present) and writer_of(
        folder
    )  # asked first: a driver that ends after this has closed its attempts itself
    lines = read_records(folder)
    at, created = next(lines)
    if not isinstance(created, records.RunCreated):
        raise InputError(f"{folder}: the journal has lost its first line. Restore it from a copy.")
    history = History(created, at)
    for number, (at, record) in enumerate(lines, 2):
        if present and isinstance(record, records.RunExtended):
            present -= record.replaced_devices.keys()
        if while_present and not present:  # of all that came later, only a `void` bears on that time
            if isinstance(record, records.Voided):
                history.apply(replace(record, cell_ids=tuple(filter(history.cells.get, record.cell_ids))), at)
            continue
        try:
            history.apply(record, at)
        except KeyError as unknown:
            raise InputError(
                f"{folder}: line {number} of the journal names {unknown}, which no line before it planned. "
                "Restore the journal from a copy."
            ) from None
    if not live:
        history.close_open_attempts()
    return history
