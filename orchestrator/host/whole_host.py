"""Flash, power cycle, and a reset that takes the host. Each disturbs every card, and so takes every lease first."""

import contextlib
import hashlib
from collections.abc import Iterator
from dataclasses import asdict

from orchestrator.backends.base import BackendError, SetupFault
from orchestrator.host import slurm_job
from orchestrator.host.channel import Channel
from orchestrator.host.context import HostContext, require_success
from orchestrator.host.flash.flasher import failure_of
from orchestrator.host.flash.notes import FlashNotes
from orchestrator.host.flash.protected import SilenceAlarm, run_protected
from orchestrator.host.health import DeviceHealth
from orchestrator.host.inventory import split_by_only
from orchestrator.host.leases import Held, Lease
from orchestrator.host.process.output import last_line
from orchestrator.host.process.program import Program
from orchestrator.model.device import Device
from orchestrator.model.events import Checked, CycleNow, Flashed, FlashSilent, LastFlash, PowerCycled
from orchestrator.model.placeholders import names_in
from orchestrator.model.versions import same_firmware

_PER_HOST = {"host", "bundle", "firmware"}


def flash(context: HostContext, device: Device, label: str) -> Flashed:
    """Flash the host with a label. Raise Held, or BackendError for a refusal: in both cases nothing was written."""
    if job := slurm_job.job_id():  # a time limit, a preemption or scancel ends all that a job has started
        raise BackendError(f"the end of Slurm job {job} could cut it short. Flash by hand, and resume in a new job")
    with _whole_host(context, "a flash by run") as (devices, lease, notes), context.scratch.in_use() as files_fd:
        context.label = label
        programs, sha256 = _prepare(context, devices, label)
        reports, own_command = context.experiment.firmware[label].reports, bool(context.stack.commands.flash)
        written = LastFlash(context.assignment.run_id, label, sha256)
        task = {
            "proofs": [asdict(proof) for proof in context.backend.flash_proofs(devices, reports, own_command)],
            "flash": asdict(written),
            "folder": str(context.lease_folder),
            "locks": [lock for each in devices for lock in each.locks],
        }
        alarm = SilenceAlarm(
            context.timeouts.flash_silence_s,
            lambda pid, silent_s: context.channel.send(FlashSilent(device.id, label, pid, silent_s)),
        )
        finished = run_protected(context.channel, programs, [files_fd, *lease.fds], alarm, **task)
    if finished.refusal:
        raise BackendError(finished.refusal)
    failure = None
    if finished.ending:  # the flasher's note keeps everyone else away meanwhile
        failure = f"{failure_of(finished.ending, f' ({last_line(finished.output)})')}; {_read_back(context, devices)}"
        with contextlib.suppress(OSError):
            notes.fail(label, context.secrets.hide(failure))  # every user can read that note
    elif finished.version_decides and all(_runs(context, each, reports) for each in devices):
        with contextlib.suppress(OSError):
            notes.finish(written)
    return Flashed(device.id, label, notes.blocked() or failure, finished.output + context.take_log())


def reset(context: HostContext, device: Device, *, harder: bool = False) -> Checked:
    with _whole_host(context, "a reset by run"):
        checked = DeviceHealth(context, device).reset(harder=harder)
    if checked.reset_blocked:  # we hold every lease, so the program that blocks it is not one of ours
        raise SetupFault(checked.fault)
    return checked


def power_cycle(context: HostContext, device: Device) -> PowerCycled:
    command = context.stack.commands.power_cycle
    assert command
    with _whole_host(context, "a power cycle by run") as (devices, lease, _), context.protecting():
        # The owed resets are cleared first, since this guard may not live to see the cycle end.
        owed = [lock for each in devices for lock in each.locks if lease.owes_reset([lock])]
        lease.owe_reset(owed, False, sync=True)
        try:
            if context.host.power_cycle_on == "driver":
                _await_the_driver(context.channel, device)
            else:
                program = context.lab_program(command, device, {}, pinned=False)
                require_success("`power_cycle`", context.run(program, context.timeouts.reset_s))
        except BackendError:
            lease.owe_reset(owed, True)
            raise
    return PowerCycled(device.id, context.take_log())


def _await_the_driver(channel: Channel, device: Device) -> None:
    channel.send(CycleNow(device.id))
    while not (channel.stop or channel.abandoned):
        channel.wait([], 1)
    if channel.stop and channel.stop.reason:
        raise BackendError(channel.stop.reason)


def _runs(context: HostContext, device: Device, version: str) -> bool:
    return same_firmware(DeviceHealth(context, device).identify_firmware() or "", version)


def _read_back(context: HostContext, devices: list[Device]) -> str:
    by_version: dict[str, list[str]] = {}
    for device in devices:
        by_version.setdefault(DeviceHealth(context, device).identify_firmware() or "nothing", []).append(device.id)
    return " and ".join(
        f"{', '.join(ids)} read{'s' if len(ids) == 1 else ''} back {v}" for v, ids in by_version.items()
    )


@contextlib.contextmanager
def _whole_host(context: HostContext, purpose: str) -> Iterator[tuple[list[Device], Lease, FlashNotes]]:
    inventory = context.assignment.inventory
    assert inventory
    if shared := slurm_job.why_node_is_shared():
        raise BackendError(shared)
    if cordon := context.cordons.in_the_way():
        raise BackendError(cordon)
    try:
        hidden = context.backend.hidden_by()
    except BackendError:  # a driver that has stopped answering is what a power cycle is for
        hidden = inventory.hidden_by
    if hidden:
        raise BackendError(f"it would disturb the devices that {hidden} hides")
    # Use the devices found now, in case a card was added, and those of the inventory, in case one has dropped out.
    try:
        found = context.backend.discover()
    except BackendError:
        found = []
    known = {device.id: device for device in (*inventory.devices, *inventory.left_out, *found)}
    devices, left_out = split_by_only(context.host, list(known.values()))
    if left_out:
        raise BackendError(f"it would disturb {left_out[0].id}, which `only` leaves to someone else")
    context.lease = lease = context.take_lease(devices, purpose, whole_machine=True)
    try:
        notes = FlashNotes(context.lease_folder, [lock for device in devices for lock in device.locks])
        if blocked := notes.blocked():
            raise BackendError(blocked)
        for device in devices:
            if holder := context.foreign_holder(device):
                raise Held(f"{holder}, on {device.id}")
        yield devices, lease, notes
    finally:
        context.let_go()


def _prepare(context: HostContext, devices: list[Device], label: str) -> tuple[list[Program], str | None]:
    firmware, command = context.experiment.firmware[label], context.stack.commands.flash
    bundle, sha256 = firmware.bundle.on(context.root) if firmware.bundle else None, None
    if bundle:
        with open(bundle, "rb") as file:
            sha256 = hashlib.file_digest(file, "sha256").hexdigest()
        context.backend.check_bundle(bundle, firmware.reports)
    if command is None:
        argv = context.backend.flash_argv(devices, bundle, firmware.reports)
        programs = [Program(argv, context.stack_env(None), "/")]
    else:
        names = set(names_in(command.argv))
        if "bundle" in names and not bundle:
            raise SetupFault(f"firmware {label} has no `bundle`")
        targets: list[Device | None] = [None] if names <= _PER_HOST else [*devices]
        programs = [context.lab_program(command, d, {"bundle": bundle or ""}, pinned=False) for d in targets]
    for program in programs:  # a tool that is missing has written nothing, and must not block the host
        if missing := program.missing():
            raise SetupFault(missing)
    return programs, sha256
