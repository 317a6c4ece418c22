"""The cards on the PCI bus, whether or not their driver has taken them."""

import contextlib
from dataclasses import dataclass
from pathlib import Path

_FOR_GUESTS = ("vfio-pci", "pci-stub")


@dataclass(frozen=True)
class Function:
    address: str
    part: str  # the vendor's id for this kind of card
    driver: str | None


def on_bus(root: Path, vendor: int, class_prefix: str = "0x") -> list[Function]:
    """In address order, without those that are kept for a virtual machine. A container sees all of its host's."""
    found = []
    for folder in sorted(root.glob("sys/bus/pci/devices/*")):
        with contextlib.suppress(OSError, ValueError):
            if int((folder / "vendor").read_text(), 16) != vendor:
                continue
            driver = (folder / "driver").readlink().name if (folder / "driver").is_symlink() else None
            if (folder / "class").read_text().startswith(class_prefix) and driver not in _FOR_GUESTS:
                found.append(Function(folder.name, (folder / "device").read_text().strip(), driver))
    return found
