"""Keeps the last full reading of a host's cards, for when they are in use or hung and cannot be opened."""

import contextlib
import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import asdict, replace

from orchestrator.backends.tenstorrent.cards import Card, Topology
from orchestrator.backends.tenstorrent.sysfs import Node
from orchestrator.files import replace_file, state_root


def remember(topology: Topology, nodes: Sequence[Node]) -> None:
    with contextlib.suppress(OSError):  # readable by all: a colleague's run needs it while this one has the cards
        replace_file(state_root() / f"{_stem(nodes)}-{os.getuid()}.json", json.dumps(asdict(topology)).encode(), 0o644)


def recall(nodes: Sequence[Node]) -> Topology | None:
    """Return any user's latest reading of these slots. None if there is none, or a card has since been swapped."""
    try:
        latest = max(state_root().glob(f"{_stem(nodes)}-*.json"), key=lambda path: path.stat().st_mtime_ns)
        kept = json.loads(latest.read_bytes())
        cards = [
            Card(c["id"], c["board"], c["chips"], tuple(c["addresses"]), harvested=c["harvested"])
            for c in kept["cards"]
        ]
        topology = Topology(tuple(cards), tuple(map(tuple, kept["links"])), tuple(kept["outward"]))
        card_at = {address: card.id for card in cards for address in card.addresses}
        if any(node.serial not in (None, card_at[node.address]) for node in nodes):
            return None
    except (OSError, KeyError, TypeError, ValueError):
        return None
    return replace(topology, cards=tuple(replace(card, chips=card.chips_when_whole) for card in cards))


def _stem(nodes: Sequence[Node]) -> str:
    slots = " ".join(f"{node.folder.parent} {node.address}" for node in nodes)
    return f"gridsoak-tenstorrent-{hashlib.sha256(slots.encode()).hexdigest()[:12]}"
