"""Reads the JSON snapshot of tt-smi 3.x to 6.x, which has an entry for each chip that answers."""

import json
import re
from collections import defaultdict
from typing import Any

from orchestrator.backends.base import BackendError
from orchestrator.backends.tenstorrent.cards import ADDRESS, Card, board_of_serial, firmware_version, serial

_BLACKHOLE_COLUMNS = 14


def parse_snapshot(text: str) -> list[Card]:
    try:
        by_card = defaultdict(list)
        for chip in json.loads(text)["device_info"]:
            if card_id := serial(chip["board_info"]["board_id"]):
                by_card[card_id].append(chip)
        return [_card(card_id, chips) for card_id, chips in by_card.items()]
    except (AttributeError, KeyError, TypeError, ValueError):
        said = " ".join(re.sub(r"\x1b\[[0-9;]*m", "", text).split())[:200]
        raise BackendError(f"tt-smi gave no snapshot, but {said!r}") from None


def _card(card_id: str, chips: list[dict[str, Any]]) -> Card:
    chips = sorted(chips, key=lambda chip: _address(chip) is None)
    places = [re.findall(r"[0-9]+", str(chip["board_info"].get("coords"))) for chip in chips]
    return Card(
        card_id,
        board_of_serial(card_id) or chips[0]["board_info"]["board_type"].split(" ")[0].lower(),
        len(chips),
        addresses=tuple(sorted(filter(None, map(_address, chips)))),
        harvested=max((count for count in map(_harvested, chips) if count is not None), default=None),
        coordinates=tuple(tuple(map(int, place)) for place in places if place),
        firmwares=tuple(firmware_version(chip["firmwares"].get("fw_bundle_version")) for chip in chips),
    )


def _address(chip: dict[str, Any]) -> str | None:
    address = str(chip["board_info"].get("bus_id")).lower()
    return address if ADDRESS.fullmatch(address) else None


def _harvested(chip: dict[str, Any]) -> int | None:
    if re.search(r" [LR]$", chip["board_info"]["board_type"]):  # only a Wormhole has that suffix
        return None
    words = chip.get("smbus_telem") or {}
    enabled = words.get("ENABLED_TENSIX_COL") or words.get("TENSIX_ENABLED_COL")
    columns = int(enabled, 16).bit_count() if enabled else 0
    return _BLACKHOLE_COLUMNS - columns if 1 < columns <= _BLACKHOLE_COLUMNS else None
