"""Flash, power cycle, and a reset that takes the host. Each disturbs every card, and so takes every lease first."""

import contextlib
import hashlib
import os
import shutil
from collections.abc import Iterator
from dataclasses import asdict

from orchestrator.backends.base import BackendError
from orchestrator.backends.leases import Held, Lease
from orchestrator.host.bench import Bench, require_success
from orchestrator.host.care import Care
from orchestrator.host.flasher import failure_of
from orchestrator.host.flashnotes import FlashNotes
from orchestrator.host.output import last_line
from orchestrator.host.program import Program
from orchestrator.host.protected import run_protected
from orchestrator.host.survey import split_by_only
from orchestrator.model.device import Device
from orchestrator.model.events import Checked, Flashed, LastFlash, PowerCycled
from orchestrator.model.placeholders import names_in

_PER_HOST = {"host", "bundle", "firmware"}


def flash(bench: Bench, device: Device, label: str) -> Flashed:
    """Raises Held, or BackendError for a refusal. Nothing has been written then."""
    with _whole_host(bench, "a flash by run") as (devices, lease, notes), bench.scratch.in_use() as files_fd:
        bench.label = label
        programs, sha256 = _prepare(bench, devices, label)
        task = {
            "flash": asdict(LastFlash(bench.assignment.run_id, label, sha256)),
            "folder": str(bench.lease_folder),
            "locks": [lock for each in devices for lock in each.locks],
        }
        finished = run_protected(bench.line, programs, [files_fd, *lease.fds], **task)
    if finished.refusal:
        raise BackendError(finished.refusal)
    failure = None
    if finished.ending:  # the flasher's note keeps everyone else away meanwhile
        failure = f"{failure_of(finished.ending, f' ({last_line(finished.output)})')}; {_read_back(bench, devices)}"
        with contextlib.suppress(OSError):
            notes.fail(label, failure)
    return Flashed(device.id, label, notes.blocked() or failure, finished.output + bench.take_log())


def reset(bench: Bench, device: Device, *, harder: bool = False) -> Checked:
    with _whole_host(bench, "a reset by run"):
        return Care(bench, device).reset(harder=harder)


def power_cycle(bench: Bench, device: Device) -> PowerCycled:
    command = bench.stack.commands.power_cycle
    assert command
    with _whole_host(bench, "a power cycle by run") as (devices, lease, _), bench.protecting():
        program = bench.lab_program(command, device, {}, pinned=False)
        # Settled first, since this guard may not live to see the cycle end.
        owed = [lock for each in devices for lock in each.locks if lease.owes_reset([lock])]
        lease.owe_reset(owed, False, sync=True)
        try:
            require_success("`power_cycle`", bench.run(program, bench.timeouts.reset_s))
        except BackendError:
            lease.owe_reset(owed, True)
            raise
    return PowerCycled(device.id, bench.take_log())


def _read_back(bench: Bench, devices: list[Device]) -> str:
    by_version: dict[str, list[str]] = {}
    for device in devices:
        by_version.setdefault(Care(bench, device).identify_firmware() or "nothing", []).append(device.id)
    return " and ".join(f"{', '.join(ids)} read{'s' * (len(ids) == 1)} back {v}" for v, ids in by_version.items())


@contextlib.contextmanager
def _whole_host(bench: Bench, purpose: str) -> Iterator[tuple[list[Device], Lease, FlashNotes]]:
    inventory = bench.assignment.inventory
    assert inventory
    try:
        hidden = bench.backend.hidden_by()
    except BackendError:  # a driver that has stopped answering is what a power cycle is for
        hidden = inventory.hidden_by
    if hidden:
        raise BackendError(f"it would disturb the devices that {hidden} hides")
    # Found afresh, for a card that was added since the run began; and as frozen, for one that has dropped out.
    try:
        found = bench.backend.discover()
    except BackendError:
        found = []
    known = {device.id: device for device in (*inventory.devices, *inventory.left_out, *found)}
    devices, left_out = split_by_only(bench.host, list(known.values()))
    if left_out:
        raise BackendError(f"it would disturb {left_out[0].id}, which `only` leaves to someone else")
    bench.lease = lease = bench.take_lease(devices, purpose, whole_machine=True)
    try:
        notes = FlashNotes(bench.lease_folder, [lock for device in devices for lock in device.locks])
        if blocked := notes.blocked():
            raise BackendError(blocked)
        for device in devices:
            if holder := bench.foreign_holder(device):
                raise Held(f"{holder}, on {device.id}")
        yield devices, lease, notes
    finally:
        bench.let_go()


def _prepare(bench: Bench, devices: list[Device], label: str) -> tuple[list[Program], str | None]:
    firmware, command = bench.experiment.firmware[label], bench.stack.commands.flash
    bundle, sha256 = firmware.bundle.on(bench.root) if firmware.bundle else None, None
    if bundle:
        with open(bundle, "rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        bench.backend.check_bundle(bundle, firmware.reports)
    if command is None:
        argv = bench.backend.flash_argv(devices, bundle, firmware.reports)
        programs = [Program(argv, bench.stack_env(None), "/")]
    else:
        names = set(names_in(command.argv))
        if "bundle" in names and not bundle:
            raise BackendError(f"firmware {label} has no `bundle`")
        targets: list[Device | None] = [None] if names <= _PER_HOST else [*devices]
        programs = [bench.lab_program(command, d, {"bundle": bundle or ""}, pinned=False) for d in targets]
    for program in programs:  # a tool that is missing has written nothing, and must not block the host
        if not shutil.which(program.argv[0], path=program.env.get("PATH", os.defpath)):
            raise BackendError(f"command not found, or not executable: {program.argv[0]}")
    return programs, sha256
