"""Which card each chip number stands for.

UMD numbers remote chips by rules that differ between its versions, and none follows the cards' addresses. So the
numbers are taken from the ttnn that ran, where it has told them, and else from tt-smi.
"""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from orchestrator.backends.tenstorrent.cards import Card


class Chip(NamedTuple):
    card: str  # the board id
    address: str | None  # a remote chip has none


def numbered_by_smi(cards: Sequence[Card], card_at: Mapping[str, str], read: Sequence[Card]) -> dict[int, Chip]:
    """Number the chips as tt-smi does: those on PCIe by address, then the remote ones as in the snapshot `read`.

    If several remote chips are not all in the snapshot, their order is unknown and they are left out.
    """
    remote = [card.id for card in cards if card.chips > len(card.addresses)]
    if len(remote) > 1:
        places = {card.id: card.remote_place for card in read if card.remote_place is not None}
        remote = sorted(remote, key=places.__getitem__) if places.keys() >= set(remote) else []
    chips = [Chip(card_at[address], address) for address in sorted(card_at)]
    return dict(enumerate([*chips, *(Chip(card, None) for card in remote)]))


def numbered_by_ttnn(cards: Sequence[Card], card_at: Mapping[str, str], told: Path) -> dict[int, Chip] | None:
    """Number the chips from `told`, where a built-in listed each chip's card. None unless it has just these chips."""
    try:
        card_ids = json.loads(told.read_bytes())
        if Counter(card_ids) != {card.id: card.chips for card in cards}:
            return None
    except (OSError, TypeError, ValueError):
        return None
    addresses = {card.id: iter([at for at in sorted(card_at) if card_at[at] == card.id]) for card in cards}
    return {number: Chip(card, next(addresses[card], None)) for number, card in enumerate(card_ids)}
