"""`cordon` and `uncordon`: taking a device or a host out of service, and putting it back."""

import socket
import time
from pathlib import Path

from orchestrator.api.lab import devices
from orchestrator.cluster.contact import host_of
from orchestrator.host.context import user_name
from orchestrator.model.errors import ClusterError, InputError, suggest
from orchestrator.model.events import InventoryTaken, Unreachable
from orchestrator.model.service import MAX_REASON_CHARS, Cordon, CordonChange
from orchestrator.workloads import units


def cordon(name: str, reason: str, duration: str | None, lab: Path | None, address: str | None) -> list[str]:
    """Take a device or a host out of service, and return a sentence for each device."""
    if not reason.strip() or len(reason) > MAX_REASON_CHARS:
        raise InputError(
            f"give a --reason of up to {MAX_REASON_CHARS} characters. Everyone who lists the devices sees it."
        )
    try:
        until = time.time() + units.parse_duration_s(duration) if duration else None
    except ValueError as error:
        raise InputError(f"--for: {error}") from None
    who = f"{user_name().removeprefix('user ')}@{socket.gethostname()}"
    return _change(CordonChange(name, Cordon(who, reason, time.time(), until)), lab, address)


def uncordon(name: str, lab: Path | None, address: str | None) -> list[str]:
    return _change(CordonChange(name, None), lab, address)


def _change(change: CordonChange, lab: Path | None, address: str | None) -> list[str]:
    found = [each for batch in devices(lab, address, change=change) for each in batch]
    reached = [each for each in found if isinstance(each, InventoryTaken)]
    name, usage = change.name.casefold(), {device: use for each in reached for device, use in each.usage.items()}
    named = (device for device in usage if device.casefold() == name and not change.cordon)
    for device in (device for device in named if usage[device].cordon):
        raise InputError(f"{device} stays out of service, since its whole host is cordoned. Uncordon the host.")
    if changed := [(each.inventory.host, device) for each in reached for device in each.changed]:
        return [
            _sentence(host, device, change, device in usage and bool(usage[device].holder)) for host, device in changed
        ]
    names = [*map(host_of, reached), *usage]
    if not change.cordon and name in map(str.casefold, names):
        return [f"{change.name} was not cordoned."]
    for each in (each for each in found if isinstance(each, Unreachable)):
        raise ClusterError(
            f"nothing was changed. A cordon is kept on its host, and {each.host} is not reached: {each.reason}"
        )
    hint = suggest(change.name, names) if lab else f"{suggest(change.name, names)} For another machine, give --lab."
    raise InputError(f"there is no device or host {change.name!r}. {hint}")


def _sentence(host: str, device: str, change: CordonChange, is_held: bool) -> str:
    who = host if device == host else f"{device} on {host}"
    if not change.cordon:
        return f"{who} is back in service. `gridsoak resume` runs what a run has missed on it."
    return f"{who} is {change.cordon}" + (
        ". It is still at work: a sweep gives it up at its next piece." if is_held else ""
    )
