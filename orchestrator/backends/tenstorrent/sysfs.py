"""The kernel driver's files. Reading them opens no card, so it disturbs nobody."""

import contextlib
import os
import pwd
import stat
import struct
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.backends import pci
from orchestrator.backends.base import SetupFault
from orchestrator.backends.tenstorrent import cards
from orchestrator.model.device import Sample

VENDOR = 0x1E52
HUGEPAGES = "/dev/hugepages-1G"
HOLDER_LOOKS, HOLDER_PAUSE_S = 4, 0.1


@dataclass(frozen=True)
class Node:
    """A chip on PCIe. Its files are absent under old firmware, and fail around a reset."""

    number: int  # N of /dev/tenstorrent/N; it can change at a reset
    ordinal: int  # the driver's number for it, which differs where a container renames the node
    address: str
    folder: Path

    @property
    def serial(self) -> str | None:
        return cards.serial(_read(self.folder / "tt_serial"))

    @property
    def board(self) -> str | None:
        if serial := self.serial:
            return cards.board_of_serial(serial)
        with contextlib.suppress(ValueError):
            return cards.board_of_part(int(_read(self.folder / "device/subsystem_device") or "", 16))
        return None

    @property
    def firmware(self) -> str | None:
        return cards.firmware_version(_read(self.folder / "tt_fw_bundle_ver"))

    @property
    def heartbeat(self) -> str | None:
        return _read(self.folder / "tt_heartbeat")

    def sample(self, chip: int) -> Sample:
        # A Galaxy's chips have links of different widths by design.
        width = _reading("pcie_width", [self.folder / "device/current_link_width"])
        return Sample(
            chip,
            clock_mhz=_reading("clock_mhz", [self.folder / "tt_aiclk"]),
            power_w=_reading("power_w", self._hwmon("power1_input"), 1e6),
            temperature_c=_reading("temperature_c", self._hwmon("temp1_input"), 1e3),
            voltage_v=_reading("voltage_v", self._hwmon("in0_input"), 1e3),
            pcie_width=int(width) if width and not (self.board or "").startswith("galaxy") else None,
        )

    @property
    def behind_iommu(self) -> bool:
        return (_read(self.folder / "device/iommu_group/type") or "").startswith("DMA")

    def _hwmon(self, name: str) -> list[Path]:
        """Return all the hwmon files of this name: the driver may register a chip twice, with one entry dead."""
        with contextlib.suppress(OSError):
            return sorted(self.folder.glob(f"device/hwmon/hwmon*/{name}"))
        return []


class Sysfs:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.dev = root / "dev/tenstorrent"

    @property
    def driver(self) -> str | None:
        return _read(self.root / "sys/module/tenstorrent/version")

    def nodes(self) -> list[Node]:
        """Return the nodes in address order, as UMD numbers them. In a container, only dev shows which are ours."""
        found = []
        for name in filter(str.isdecimal, _names(self.dev)):  # not the folder by-id
            with contextlib.suppress(OSError):  # it has left the bus
                status = (self.dev / name).stat()
                ordinal = os.minor(status.st_rdev) if stat.S_ISCHR(status.st_mode) else int(name)
                folder = self.root / f"sys/class/tenstorrent/tenstorrent!{ordinal}"
                address = (folder / "device").resolve(strict=True).name.lower()
                if cards.ADDRESS.fullmatch(address):
                    found.append(Node(int(name), ordinal, address, folder))
        return sorted(found, key=lambda node: node.address)

    def without_driver(self) -> list[str]:
        """Return the addresses of the cards that are on the bus, but that tt-kmd has not taken."""
        return [function.address for function in pci.on_bus(self.root, VENDOR) if not function.driver]

    def pci_command(self, address: str) -> int | None:
        """Return a chip's PCI command register, which any user may read, or None if the chip does not answer."""
        try:
            with open(self.root / "sys/bus/pci/devices" / address / "config", "rb", buffering=0) as config:
                vendor, _, command = struct.unpack("<3H", config.read(6))
        except (OSError, struct.error):
            return None
        return int(command) if vendor == VENDOR else None

    def hugepage_fault(self) -> str | None:
        """Return what is wrong with the host's hugepages, or None. UMD only warns, and the workload fails obscurely."""
        needed = sum(not node.behind_iommu for node in self.nodes())
        if not needed or not (pages := self.root / "sys/kernel/mm/hugepages").is_dir():
            return None
        found = int(_read(pages / "hugepages-1048576kB/nr_hugepages") or 0)
        if found < needed:
            return f"the host has {found} of the {needed} hugepages of 1 GiB that its cards need with the IOMMU off"
        mounts = _read(self.root / "proc/mounts")
        if mounts is not None and f" {HUGEPAGES} hugetlbfs " not in mounts:
            return f"the hugepages are not mounted at {HUGEPAGES}, where the cards need them with the IOMMU off"
        return None

    def holders(self, nodes: Sequence[Node]) -> list[str]:
        """Return the processes that keep these nodes open.

        It looks several times, because any UMD on the host opens every node for an instant, whatever it is pinned to.
        """
        pids = self._pids(nodes)
        for _ in range(HOLDER_LOOKS):
            if pids:
                time.sleep(HOLDER_PAUSE_S)
                pids &= self._pids(nodes)
        return [self._describe(pid) for pid in sorted(pids)]

    def _pids(self, nodes: Sequence[Node]) -> set[str]:
        pids: set[str] = set()
        unlisted = set()
        for node in nodes:
            listed = _read(self.root / f"proc/driver/tenstorrent/{node.ordinal}/pids")
            if listed is None:
                unlisted.add(str(self.dev / str(node.number)))
            else:
                pids.update(listed.split())
        if unlisted:
            pids.update(self._openers(unlisted))
        return pids

    def _openers(self, paths: set[str]) -> Iterable[str]:
        """Yield the pids that have these files open, for a driver before 2.5. Only root sees other users' processes."""
        for pid in filter(str.isdecimal, _names(self.root / "proc")):
            folder = self.root / "proc" / pid / "fd"
            for fd in _names(folder):
                with contextlib.suppress(OSError):
                    if os.readlink(folder / fd) in paths:
                        yield pid

    def _describe(self, pid: str) -> str:
        if pid == "0":  # the driver's word for a process outside the reader's pid namespace
            return "a process outside this container"
        folder = self.root / "proc" / pid
        try:
            return f"{_read(folder / 'comm')} (pid {pid}) of user {pwd.getpwuid(folder.stat().st_uid).pw_name}"
        except (OSError, KeyError):
            return f"pid {pid}"


def allowed(nodes: Sequence[Node], visible_devices: str | None) -> list[Node]:
    """Return the nodes that TT_VISIBLE_DEVICES allows. As in UMD, its entries are ranks or parts of addresses."""
    if visible_devices is None:
        return list(nodes)
    chosen = set()
    for word in filter(None, visible_devices.split(",")):
        matches = {
            node for rank, node in enumerate(nodes) if (word == str(rank) if word.isdecimal() else word in node.address)
        }
        if not matches:
            raise SetupFault(f"TT_VISIBLE_DEVICES names {word!r}, which is no card here. Correct or unset it")
        chosen |= matches
    return [node for node in nodes if node in chosen]


def _names(folder: Path) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _read(path: Path) -> str | None:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return None


def _reading(sensor: str, paths: Iterable[Path], per_unit: float = 1) -> float | None:
    return next(filter(None, (cards.plausible(sensor, _read(path), per_unit) for path in paths)), None)
