"""Flash and power cycle. Each disturbs every card of a host, and so takes every lease first."""

import hashlib
import json
import os
import shutil
import subprocess
from dataclasses import asdict

from orchestrator.backends.base import BackendError
from orchestrator.backends.leases import Held, Lease
from orchestrator.host.bench import Bench, require_success
from orchestrator.host.client import python_argv
from orchestrator.host.flashnotes import FlashNotes
from orchestrator.host.program import Program
from orchestrator.host.survey import split_by_only
from orchestrator.model.device import Device
from orchestrator.model.events import Flashed, LastFlash, PowerCycled
from orchestrator.model.placeholders import names_in

_PER_HOST = {"host", "bundle", "firmware"}


def flash(bench: Bench, device: Device, label: str) -> Flashed:
    """Raises Held, or BackendError for a refusal. Nothing has been written then."""
    devices, lease, notes = _take_host(bench, "a flash by run")
    try:
        bench.label = label
        programs, sha256 = _prepare(bench, devices, label)
        task = {
            "programs": [{"argv": p.argv, "env": p.env, "cwd": p.cwd} for p in programs],
            "flash": asdict(LastFlash(bench.assignment.run_id, label, sha256)),
            "folder": str(bench.lease_folder),
            "locks": [lock for each in devices for lock in each.locks],
            "lease_fds": lease.fds,
        }
        notes.begin(label)
        flasher = subprocess.Popen(
            python_argv("orchestrator.host.flasher"),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            pass_fds=lease.fds,
            start_new_session=True,
        )
    except BaseException:
        lease.release()
        raise
    lease.leave_to_children()
    assert flasher.stdin and flasher.stdout
    with flasher.stdin:
        flasher.stdin.write(json.dumps(task).encode())
    # No limit and no signal, whatever becomes of the driver: a flash that is cut short can ruin a card.
    while not bench.line.wait([flasher.stdout.fileno()], 1):
        pass
    with flasher:
        report = flasher.stdout.read()
    failure, log = json.loads(report) if report else (notes.blocked() or "its process was killed", "")
    return Flashed(device.id, label, failure, bench.take_log() + log)


def power_cycle(bench: Bench, device: Device) -> PowerCycled:
    command = bench.stack.commands.power_cycle
    assert command
    _, lease, _ = _take_host(bench, "a power cycle by run")
    try:
        program = bench.lab_program(command, device, {}, pinned=False)
        require_success("`power_cycle`", bench.run(program, bench.timeouts.reset_s))
    finally:
        lease.release()
    return PowerCycled(device.id, bench.take_log())


def _take_host(bench: Bench, purpose: str) -> tuple[list[Device], Lease, FlashNotes]:
    if hidden := bench.backend.hidden_by():
        raise BackendError(f"it would disturb the devices that {hidden} hides")
    inventory = bench.assignment.inventory
    assert inventory
    # Found afresh, for a card that was added since the run began; and as frozen, for one that has dropped out.
    try:
        found = bench.backend.discover()
    except BackendError:
        found = []
    known = {device.id: device for device in (*inventory.devices, *inventory.left_out, *found)}
    devices, left_out = split_by_only(bench.host, list(known.values()))
    if left_out:
        raise BackendError(f"it would disturb {left_out[0].id}, which `only` leaves to someone else")
    lease = bench.take_lease(devices, purpose)
    try:
        notes = FlashNotes(bench.lease_folder, [lock for device in devices for lock in device.locks])
        if blocked := notes.blocked():
            raise BackendError(blocked)
        for device in devices:
            if holder := bench.foreign_holder(device):
                raise Held(f"{holder}, on {device.id}")
    except BaseException:
        lease.release()
        raise
    return devices, lease, notes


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
