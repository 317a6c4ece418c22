"""Reads the JSON snapshot of tt-smi 3.x to 6.x, which has an entry for each chip that answers."""

import contextlib
import json
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from orchestrator.backends.base import BackendError
from orchestrator.backends.tenstorrent.cards import ADDRESS, Card, board_of_serial, firmware_version, plausible, serial
from orchestrator.model.device import Sample

_BLACKHOLE_COLUMNS = 14
# In DDR_STATUS, a Wormhole has four bits for each channel, and a Blackhole two.
_WORMHOLE_TRAINED, _BLACKHOLE_TRAINED, _BLACKHOLE_ERRORS = 0x222222, 0x5555, 0xAAAAAAAA


def parse_snapshot(text: str) -> list[Card]:
    with _reading(text):
        return [_card(card_id, chips) for card_id, chips in _by_card(text).items()]


def read_sensors(text: str) -> dict[tuple[str, str | None], Sample]:
    """Return each chip's sample, keyed by board id and PCI address. A remote chip's address is None."""
    with _reading(text):
        return {(card, _address(chip)): _sample(chip) for card, chips in _by_card(text).items() for chip in chips}


@contextlib.contextmanager
def _reading(text: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError):
        said = " ".join(re.sub(r"\x1b\[[0-9;]*m", "", text).split())[:200]
        raise BackendError(f"tt-smi gave no snapshot, but {said!r}") from None


def _by_card(text: str) -> dict[str, list[dict[str, Any]]]:
    by_card = defaultdict(list)
    for number, chip in enumerate(json.loads(text)["device_info"]):
        given = chip["board_info"].get("board_id")
        # Up to 3.0.32 it has no leading zeros. A part number alone takes it past nine digits.
        if len(str(given)) <= 9 or not (card_id := serial(str(given).zfill(16))):
            place = _address(chip) or "no PCI address"
            raise BackendError(f"chip {number} of tt-smi's snapshot ({place}) has {given!r} for its board id")
        by_card[card_id].append(chip | {"place": number})
    return by_card


def _card(card_id: str, chips: list[dict[str, Any]]) -> Card:
    chips = sorted(chips, key=lambda chip: (_address(chip) is None, _address(chip)))
    places = [re.findall(r"[0-9]+", str(chip["board_info"].get("coords"))) for chip in chips]
    return Card(
        card_id,
        board_of_serial(card_id) or chips[0]["board_info"]["board_type"].split(" ")[0].lower(),
        len(chips),
        addresses=tuple(sorted(filter(None, map(_address, chips)))),
        harvested=max((count for count in map(_harvested, chips) if count is not None), default=None),
        coordinates=tuple(tuple(map(int, place)) for place in places if place),
        firmwares=tuple(firmware_version(chip["firmwares"].get("fw_bundle_version")) for chip in chips),
        widths=tuple(_width(chip) for chip in chips if _address(chip)),
        untrained=any(map(_untrained, chips)),
        remote_place=next((chip["place"] for chip in chips if not _address(chip)), None),
    )


def _address(chip: dict[str, Any]) -> str | None:
    address = str(chip["board_info"].get("bus_id")).lower()
    return address if ADDRESS.fullmatch(address) else None


def _is_wormhole(chip: dict[str, Any]) -> bool:
    return str(chip["board_info"]["board_type"]).endswith((" L", " R"))


def _width(chip: dict[str, Any]) -> int | None:
    text = str(chip["board_info"].get("pcie_width"))
    return int(text) or None if text.isdecimal() else None


def _untrained(chip: dict[str, Any]) -> bool:
    """Return whether a chip's DRAM has failed its training.

    The raw status is read too: an old tt-smi sees only a Wormhole's first channel, and misreads newer Blackholes.
    """
    words = chip.get("smbus_telem") or {}
    failed = chip["board_info"].get("dram_status") is False
    if not words.get("DDR_STATUS"):
        return failed
    status = int(words["DDR_STATUS"], 16)
    if _is_wormhole(chip):
        return failed or (status & 0xF == 2 and status & 0xFFFFFF != _WORMHOLE_TRAINED)
    channels = int(words.get("ENABLED_GDDR") or "0x7f", 16).bit_count()  # a P100 has seven
    return failed and bool(status & _BLACKHOLE_ERRORS or (status & _BLACKHOLE_TRAINED).bit_count() < channels)


def _sample(chip: dict[str, Any]) -> Sample:
    readings = chip.get("telemetry") or {}
    return Sample(
        clock_mhz=plausible("clock_mhz", readings.get("aiclk")),
        power_w=plausible("power_w", readings.get("power")),
        temperature_c=plausible("temperature_c", readings.get("asic_temperature")),
        voltage_v=plausible("voltage_v", readings.get("voltage")),
        idle=True,
    )


def _harvested(chip: dict[str, Any]) -> int | None:
    if _is_wormhole(chip):
        return None
    words = chip.get("smbus_telem") or {}
    enabled = words.get("ENABLED_TENSIX_COL") or words.get("TENSIX_ENABLED_COL")
    columns = int(enabled, 16).bit_count() if enabled else 0
    return _BLACKHOLE_COLUMNS - columns if 1 < columns <= _BLACKHOLE_COLUMNS else None
