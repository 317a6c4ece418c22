"""Boards for ttnn's mock device, which validates, allocates and builds programs, and computes nothing."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.backends.tenstorrent.cards import Card, Topology
from orchestrator.backends.tenstorrent.grouping import devices_of
from orchestrator.files import replace_file
from orchestrator.model.device import Device

MOCK_BOARDS = {"n150": ("n150", 1), "n300": ("n300", 1), "t3k": ("n300", 4)}  # the type and number of cards
_PART_NUMBERS = {"n150": 0x18, "n300": 0x14}
# A T3K is a 4x2 mesh with the PCIe chips (0 to 3) in the middle. A cable is two chips and its first channel.
_T3K_PLACES = [(1, 0), (1, 1), (2, 1), (2, 0), (0, 0), (0, 1), (3, 1), (3, 0)]
_T3K_CABLES = [(0, 3, 6), (1, 2, 0), (0, 1, 14), (2, 3, 14), (4, 5, 6), (6, 7, 6)]


def mock_device(name: str, host: str) -> Device:
    cards = _cards(name)
    (device,) = devices_of(Topology(tuple(cards), tuple((cards[0].id, card.id) for card in cards)), host)
    warning = "ttnn's mock device computes nothing: a pass says only that ttnn accepts the program"
    return replace(device, id=f"{host}-mock-{name}", cards=(), warnings=(warning,), simulated=True)


def write_descriptor(name: str, folder: Path) -> Path:
    """Write a cluster descriptor for the mock device, since the wheel of ttnn has none, and return its path."""
    path = folder / f"mock-{name}.yaml"
    replace_file(path, json.dumps(descriptor(name)).encode())
    return path


def descriptor(name: str) -> dict[str, Any]:
    cards = _cards(name)
    count = len(cards)
    chips = range(sum(card.chips for card in cards))
    places = _T3K_PLACES if name == "t3k" else [(0, 0), (1, 0)]
    wires = [(chip - count, 8, chip, 0) for chip in chips[count:]]
    wires += [(near, channel, far, channel) for near, far, channel in _T3K_CABLES if name == "t3k"]
    return {
        "arch": dict.fromkeys(chips, "wormhole_b0"),
        "chips": {chip: [*places[chip], 0, 0] for chip in chips},
        "chips_with_mmio": [{chip: chip} for chip in range(count)],
        "chip_pci_bdfs": {chip: card.addresses[0] for chip, card in enumerate(cards)},
        "ethernet_connections": [
            [{"chip": near, "chan": near_channel + lane}, {"chip": far, "chan": far_channel + lane}]
            for near, near_channel, far, far_channel in wires
            for lane in (0, 1)
        ],
        # A real N300 lacks two rows. With two, the mock offers 8x8 and then refuses its last row.
        "harvesting": {chip: {"noc_translation": True, "harvest_mask": 1} for chip in chips},
        "boards": [
            [{"board_id": int(card.id, 16)}, {"board_type": card.board}, {"chips": [*chips[index::count]]}]
            for index, card in enumerate(cards)
        ],
    }


def _cards(name: str) -> list[Card]:
    board, count = MOCK_BOARDS[name]
    first_id = 1 << 56 | _PART_NUMBERS[board] << 36 | 1
    return [
        Card(f"{first_id + index:016x}", board, 2 if board == "n300" else 1, (f"0000:{0xA1 + index:02x}:00.0",))
        for index in range(count)
    ]
