"""`cordon` and `uncordon`: taking a device or a host out of service, and putting it back."""

import socket
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from orchestrator.api.lab import devices
from orchestrator.cluster.contact import host_of
from orchestrator.host.context import user_name
from orchestrator.model.errors import ClusterError, InputError, suggest
from orchestrator.model.events import InventoryTaken, Unreachable
from orchestrator.model.service import MAX_REASON_CHARS, Cordon, CordonChange, Usage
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
        sentences = [_sentence(host, device, change, usage.get(device, Usage())) for host, device in changed]
        return list(dict.fromkeys([*sentences, *_cordoned_themselves(reached, change)]))
    names = [*map(host_of, reached), *usage]
    if not change.cordon and name in map(str.casefold, names):
        return [f"{change.name} was not cordoned.", *_cordoned_themselves(reached, change)]
    for each in (each for each in found if isinstance(each, Unreachable) and each.bad_input):
        raise InputError(f"nothing was changed on {each.host}: {each.reason}")
    for each in (each for each in found if isinstance(each, Unreachable)):
        raise ClusterError(
            f"nothing was changed. A cordon is kept on its host, and {each.host} is not reached: {each.reason}"
        )
    hint = suggest(change.name, names) if lab else f"{suggest(change.name, names)} For another machine, give --lab."
    raise InputError(f"there is no device or host {change.name!r}. {hint}")


def _cordoned_themselves(reached: Sequence[InventoryTaken], change: CordonChange) -> Iterator[str]:
    """Yield a sentence on each card that keeps a cordon of its own when that of its host is lifted."""
    for each in reached:
        if not change.cordon and each.inventory.host.casefold() == change.name.casefold():
            yield from (
                _sentence(each.inventory.host, name, change, use) for name, use in each.usage.items() if use.cordon
            )


def _sentence(host: str, device: str, change: CordonChange, usage: Usage) -> str:
    who = host if device == host else f"{device} on {host}"
    if not change.cordon and usage.cordon:
        return f"{who} is still {usage.cordon}"
    if not change.cordon:
        return f"{who} is back in service. `gridsoak extend RUN` runs what a run has missed on it."
    return f"{who} is {change.cordon}" + (
        ". It is still at work: a sweep gives it up at its next piece." if usage.holder else ""
    )
