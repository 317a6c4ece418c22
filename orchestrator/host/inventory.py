"""Takes a host's inventory. It changes nothing, and leaves a device alone that someone else is using."""

import os
from collections import Counter
from dataclasses import replace

from orchestrator.backends.base import BackendError, SetupFault
from orchestrator.host import noexec, systemd
from orchestrator.host.context import HostContext
from orchestrator.host.health import DeviceHealth
from orchestrator.host.suite.collection import NotCollected, collect
from orchestrator.host.usage import usage_of
from orchestrator.model.device import Device, Inventory
from orchestrator.model.errors import InputError, suggest
from orchestrator.model.events import InventoryTaken, Unreachable
from orchestrator.model.experiment import Host
from orchestrator.model.service import Usage
from orchestrator.model.versions import known_version


def take_inventory(context: HostContext) -> InventoryTaken | Unreachable:
    host = context.host
    if refusal := noexec.refusal(context):
        return Unreachable(host.name, refusal, bad_input=True)
    try:
        found = [replace(each, board=each.board.casefold()) for each in context.backend.discover()]
        hidden_by = context.backend.hidden_by()
    except BackendError as error:
        if not (change := context.assignment.cordon_change) or change.name.casefold() != host.name.casefold():
            return Unreachable(host.name, str(error))
        found, hidden_by = [], None  # a host whose driver is down is one that a person may well want to cordon
    try:
        _check_bundles(context)
    except BackendError as error:
        return Unreachable(host.name, str(error), bad_input=True)
    devices, left_out = split_by_only(host, found)
    try:
        changed = context.cordons.change(change, devices) if (change := context.assignment.cordon_change) else []
    except OSError as error:
        return Unreachable(host.name, f"the cordon could not be written: {error}", bad_input=True)
    except InputError as error:
        return Unreachable(host.name, str(error), bad_input=True)
    usage = {each.id: usage_of(context, each) for each in devices}
    devices = [
        each if each.id in context.assignment.spared else _as_it_is(context, each, usage[each.id]) for each in devices
    ]
    lost = context.backend.lost()
    if host.only is not None:  # a lost device counts as missing only if `only` names it
        devices, lost = [replace(each, warnings=(*each.warnings, *lost.values())) for each in devices], {}
    missing = (*lost.values(), *_missing(host, found))
    inventory = Inventory(
        host.name, tuple(devices), tuple(left_out), missing, tuple(lost), hidden_by, _warnings(context)
    )
    taken = InventoryTaken(inventory, usage, tuple(changed), context.cordons.in_the_way())
    if not (context.assignment.collects and context.experiment.suites):
        return taken
    context.assignment = replace(context.assignment, inventory=inventory)
    try:
        return replace(taken, inventory=replace(inventory, collected=collect(context, devices)))
    except (SetupFault, NotCollected) as error:
        return Unreachable(host.name, str(error), bad_input=isinstance(error, SetupFault))


def _warnings(context: HostContext) -> tuple[str, ...]:
    remote = context.assignment.remote
    machine = f"host {context.host.name}" if remote else systemd.THIS_MACHINE
    found = (systemd.logout_warning(remote=remote), systemd.ageing_warning(), noexec.warning(context))
    return tuple(f"{machine}: {warning}" for warning in found if warning)


def split_by_only(host: Host, found: list[Device]) -> tuple[list[Device], list[Device]]:
    if host.only is None:
        return found, []
    only = {name.casefold() for name in host.only}
    ours = [d for d in found if d.id.casefold() in only or only >= {lock.casefold() for lock in d.locks}]
    return ours, [device for device in found if device not in ours]


def _as_it_is(context: HostContext, device: Device, usage: Usage) -> Device:
    """Return the device with its cordon, its holder or its firmware. Firmware is read only if the device is free."""
    device = replace(device, firmware=known_version(device.firmware))
    if usage.cordon:
        return replace(device, cordon=str(usage.cordon))
    if usage.holder:
        return replace(device, warnings=(*device.warnings, f"busy: held by {usage.holder}"))
    if device.firmware and not context.host.stack.commands.firmware:
        return device
    return replace(device, firmware=DeviceHealth(context, device).identify_firmware())


def _missing(host: Host, found: list[Device]) -> tuple[str, ...]:
    counts = Counter(device.board for device in found)
    missing = [
        f"host {host.name} has {counts[board]} of {count} {board}"
        for board, count in host.expect.items()
        if counts[board] < count
    ]
    names = [name for device in found for name in (device.id, *device.cards)]
    for name in host.only or ():
        if name.casefold() not in map(str.casefold, names):
            missing.append(f"host {host.name} has no device {name!r}, which `only` names. {suggest(name, names)}")
    if not found and not missing:
        missing.append(f"host {host.name} has no devices")
    return tuple(missing)


def _check_bundles(context: HostContext) -> None:
    for label, bundle in context.experiment.bundles_for(context.host).items():
        path = bundle.on(context.root)
        if not os.path.isfile(path):
            raise BackendError(f"the bundle of firmware {label} is not there: {path}. Copy it there.")
        context.backend.check_bundle(path, context.experiment.firmware[label].reports)
