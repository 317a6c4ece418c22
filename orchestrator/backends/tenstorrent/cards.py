"""A card, whichever source it was read from, and what is known of each type."""

import re
from dataclasses import dataclass, field

from orchestrator.model.grid import Grid

ADDRESS = re.compile(r"[0-9a-f]{4,8}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7]")
ORIGIN = (0, 0, 0, 0)  # where a PCIe chip sits until tt-topology has placed it

# By part number: bits 36 to 55 of a board id, and also the PCI subsystem id.
# Variants (p150a, p150b) share a name, since a cluster descriptor does not tell them apart.
_BOARDS = {
    0x18: "n150",
    0x14: "n300",
    **dict.fromkeys((0x0B, 0x35), "galaxy-wh"),
    **dict.fromkeys((0x36, 0x43), "p100"),
    **dict.fromkeys((0x40, 0x41, 0x42), "p150"),
    **dict.fromkeys((0x44, 0x45, 0x46), "p300"),
    **dict.fromkeys((0x47, 0x202), "galaxy-bh"),
}
WORMHOLES = ("n150", "n300", "galaxy-wh", "wormhole")
_SENSOR_LIMITS = {"clock_mhz": 5000, "power_w": 2000, "temperature_c": 200, "voltage_v": 2, "pcie_width": 33}
_BLACKHOLES = ("p100", "p150", "p300", "galaxy-bh", "blackhole")
_USUALLY_HARVESTED = {"n150": 1, "n300": 2, "galaxy-wh": 0, "p100": 2, "p150": 2, "p300": 2, "galaxy-bh": 1}


@dataclass(frozen=True)
class Card:
    """One board, with all its chips."""

    id: str  # the board id, as 16 lower-case hex digits; see `identified`
    board: str
    chips: int
    addresses: tuple[str, ...] = ()  # the PCIe addresses of its chips, sorted. An N300's remote chip has none
    nodes: tuple[int, ...] = ()  # N of /dev/tenstorrent/N, when it was read
    harvested: int | None = None  # rows (Wormhole) or columns (Blackhole) that its smallest chip lacks
    coordinates: tuple[tuple[int, ...], ...] = ()  # on the ethernet mesh, PCIe chips first
    firmwares: tuple[str | None, ...] = ()  # by chip
    widths: tuple[int | None, ...] = ()  # the lanes of each PCIe link, in the order of `addresses`
    untrained: bool = False  # a chip's DRAM has failed its training
    ethernet_links: int | None = None  # how many links are up and lead to a chip of this host
    remote_place: int | None = field(default=None, compare=False)  # its remote chip's index in the snapshot

    @property
    def identified(self) -> bool:
        """Whether `id` is a real board id. Where the source has none, `id` only says where the card sits."""
        return serial(self.id) is not None

    @property
    def galaxy(self) -> bool:
        return self.board.startswith("galaxy")

    @property
    def blackhole(self) -> bool:
        return self.board in _BLACKHOLES

    @property
    def chips_when_whole(self) -> int:
        # A P300 or a Galaxy has a node for each chip, and a container may be given any number of them.
        return max(self.chips, 2) if self.board == "n300" else self.chips

    @property
    def grid(self) -> Grid | None:
        """The compute cores that ttnn offers, with ethernet dispatch where that frees a row."""
        harvested = _USUALLY_HARVESTED.get(self.board) if self.harvested is None else self.harvested
        if harvested is None:
            return None
        if self.board in WORMHOLES:  # 10 rows, of which one dispatches if it can be spared
            return Grid(8, 9 if harvested == 0 else min(8, 10 - harvested))
        return Grid(13 - harvested, 10)  # 14 columns, of which one dispatches


@dataclass(frozen=True)
class Topology:
    """Cards, and the ethernet cables between them."""

    cards: tuple[Card, ...]
    links: tuple[tuple[str, str], ...] = ()  # by card id
    outward: tuple[str, ...] = ()  # the cards with a link to one that is not among these
    unsure: tuple[str, ...] = ()  # the cards whose links could not be read
    warnings: dict[str, str] = field(default_factory=dict)  # by card id


def serial(text: str | None) -> str | None:
    """Return a board id in lower case, or None if invalid. A chip that does not answer gives all ones or zeros."""
    folded = (text or "").strip().lower()
    return folded if re.fullmatch(r"[0-9a-f]{16}", folded) and set(folded) not in ({"0"}, {"f"}) else None


def board_of_part(part: int) -> str | None:
    return _BOARDS.get(part)


def board_of_serial(board_id: str) -> str | None:
    return board_of_part(int(board_id, 16) >> 36 & 0xFFFFF)


def firmware_version(text: str | None) -> str | None:
    """Return a bundle's version, or None for a placeholder that means that it could not be read."""
    version = (text or "").strip()
    readable = re.fullmatch(r"[0-9]{1,3}(\.[0-9]{1,3}){2,3}", version)
    return version if readable and set(version.split(".")) not in ({"0"}, {"255"}) else None


def plausible(sensor: str, text: object, per_unit: float = 1) -> float | None:
    """Return a reading, or None for what a chip reports in place of one: 0, 65535, all ones, 10000 V."""
    try:
        value = float(str(text)) / per_unit
    except ValueError:
        return None
    return value if 0 < value < _SENSOR_LIMITS[sensor] else None


def release(version: str) -> tuple[int, ...]:
    """Return a key that sorts firmware versions by age. The numbering went from 80.18.1.0 to 18.2.0."""
    parts = tuple(int(part) for part in re.findall(r"[0-9]{1,9}", version))
    return parts[1:] if parts[:1] == (80,) else parts


def needs_old_stack(version: str) -> bool:
    """Return whether the firmware is older than 18.3, and so needs old software.

    Of the software that accepts such firmware, only ttnn 0.67.0 is known to take a PCI address for a pin.
    """
    return release(version) < (18, 3)
