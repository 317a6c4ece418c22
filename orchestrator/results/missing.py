"""The devices that the lab file promises, or that their host has lost, and that the run never found."""

from collections import Counter
from collections.abc import Iterator

from orchestrator.model.device import Inventory
from orchestrator.model.experiment import Host
from orchestrator.results.history import History

MISSING = "missing"  # the `health` of such a device
MAX_MISSING = 1000  # of one board on one host, whatever `expect` says


def missing_devices(history: History) -> Iterator[dict[str, str | None]]:
    for name, host in history.created.experiment.lab.hosts.items():
        inventory = history.inventories.get(name)
        for device, board in _lacking(host, inventory or Inventory(name)):
            reason = f"host {name} lacks it" if inventory else f"host {name} was not reached"
            yield {"host": name, "device": device, "board": board, "reason": reason}


def _lacking(host: Host, inventory: Inventory) -> Iterator[tuple[str, str | None]]:
    """Yield the name and board of each missing device. The name is its id if that is known, or else is made up."""
    found = [*inventory.devices, *inventory.left_out]
    names = {name.casefold() for device in found for name in (device.id, *device.cards)}
    boards = {device.id.casefold(): device.board for device in host.devices}
    promised = [device.id for device in host.devices] if host.only is None else host.only
    named = [(name, boards.get(name.casefold())) for name in promised if name.casefold() not in names]
    named += [(name, None) for name in inventory.lost]
    yield from named
    counts = Counter([*(device.board for device in found), *(board for _, board in named)])
    unknown = counts[None]  # missing devices of unknown board: `expect` must not count them again
    for board, expected in host.expect.items():
        lacking = max(0, expected - counts[board])
        lacking, unknown = max(0, lacking - unknown), max(0, unknown - lacking)
        for number in range(1, min(lacking, MAX_MISSING) + 1):
            yield f"{host.name}-{board}-missing-{number}", board
