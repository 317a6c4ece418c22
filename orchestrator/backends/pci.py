"""The cards on the PCI bus, whether or not their driver has taken them."""

import contextlib
import re
from dataclasses import dataclass
from pathlib import Path

_FOR_GUESTS = ("vfio-pci", "pci-stub")
_NO_ANSWER = b"\xff\xff"  # in place of the vendor's id: a read that no card answers gives all ones


@dataclass(frozen=True)
class Function:
    address: str
    part: str  # the vendor's id for this kind of card
    driver: str | None


def on_bus(root: Path, vendor: int, class_prefix: str = "0x") -> list[Function]:
    """Return the vendor's cards in address order, except those kept for a VM. A container sees all of its host's."""
    found = []
    for folder in sorted(root.glob("sys/bus/pci/devices/*")):
        with contextlib.suppress(OSError, ValueError):
            if int((folder / "vendor").read_text(), 16) != vendor:
                continue
            driver = (folder / "driver").readlink().name if (folder / "driver").is_symlink() else None
            if (folder / "class").read_text().startswith(class_prefix) and driver not in _FOR_GUESTS:
                found.append(Function(folder.name, (folder / "device").read_text().strip(), driver))
    return found


def has_left_the_bus(root: Path, address: str) -> bool:
    """Return whether Linux has removed the card, or lists it though it no longer answers. False if unknown."""
    devices = root / "sys/bus/pci/devices"
    try:
        if not (devices / address).exists():
            return any(devices.iterdir())
        with open(devices / address / "config", "rb", buffering=0) as config:
            return config.read(2) == _NO_ANSWER
    except OSError:
        return False


def local_cpus(root: Path, address: str) -> list[int]:
    """Return the CPUs of the socket that the card is attached to, or none if Linux does not say."""
    try:
        spans = re.findall(r"(\d+)(?:-(\d+))?", (root / "sys/bus/pci/devices" / address / "local_cpulist").read_text())
    except OSError:
        return []
    return [cpu for first, last in spans for cpu in range(int(first), int(last or first) + 1)]
