"""Takes a host's inventory. It changes nothing, and leaves a device alone that someone else is using."""

import os
from collections import Counter
from dataclasses import replace

from orchestrator.backends.base import BackendError
from orchestrator.backends.leases import holder
from orchestrator.host.bench import Bench
from orchestrator.host.care import Care
from orchestrator.model.device import Device, Inventory
from orchestrator.model.errors import suggest
from orchestrator.model.events import Surveyed, Unreachable
from orchestrator.model.experiment import Host
from orchestrator.model.versions import known_version


def survey(bench: Bench) -> Surveyed | Unreachable:
    host = bench.host
    try:
        found = bench.backend.discover()
        hidden_by = bench.backend.hidden_by()
    except BackendError as error:
        return Unreachable(host.name, str(error))
    try:
        _check_bundles(bench)
    except BackendError as error:
        return Unreachable(host.name, str(error), bad_input=True)
    devices, left_out = split_by_only(host, found)
    devices = [each if each.id in bench.assignment.spared else _with_firmware(bench, each) for each in devices]
    lost = bench.backend.lost()
    if host.only is not None:  # what it names and the host lacks is missing in any case
        devices, lost = [replace(each, warnings=(*each.warnings, *lost.values())) for each in devices], {}
    missing = (*lost.values(), *_missing(host, found))
    return Surveyed(Inventory(host.name, tuple(devices), tuple(left_out), missing, tuple(lost), hidden_by))


def split_by_only(host: Host, found: list[Device]) -> tuple[list[Device], list[Device]]:
    if host.only is None:
        return found, []
    only = {name.casefold() for name in host.only}
    ours = [d for d in found if d.id.casefold() in only or only >= {lock.casefold() for lock in d.locks}]
    return ours, [device for device in found if device not in ours]


def _with_firmware(bench: Bench, device: Device) -> Device:
    device = replace(device, firmware=known_version(device.firmware))
    held = next(filter(None, (holder(lock, bench.lease_folder) for lock in device.locks)), None)
    if held := held or bench.foreign_holder(device):
        return replace(device, warnings=(*device.warnings, f"busy: held by {held}"))
    if device.firmware and not bench.host.stack.commands.firmware:
        return device
    return replace(device, firmware=Care(bench, device).identify_firmware())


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


def _check_bundles(bench: Bench) -> None:
    for label, bundle in bench.experiment.bundles_for(bench.host).items():
        path = bundle.on(bench.root)
        if not os.path.isfile(path):
            raise BackendError(f"the bundle of firmware {label} is not there: {path}. Copy it there.")
        bench.backend.check_bundle(path, bench.experiment.firmware[label].reports)
