"""Turns cards into devices: cards that are cabled together are opened, locked and reset as one."""

import hashlib
from collections import Counter
from collections.abc import Sequence

from orchestrator.backends.tenstorrent.cards import Card, Topology
from orchestrator.model.device import Device, Part
from orchestrator.model.grid import Grid

OUTWARD = (
    "it is cabled to another host, or to a card that is hidden here: "
    "a reset or a flash drops those links, and can break what runs at their other end"
)


def devices_of(topology: Topology, host: str) -> list[Device]:
    return [_device(group, topology, host) for group in _groups(topology)]


def cards_of(device: Device) -> list[Card]:
    """Return the device's cards as they were when the run was planned. The `card` axis indexes this list."""
    return [Card(p.id, p.board, p.chips, p.addresses, widths=p.widths, ethernet_links=p.links) for p in device.parts]


def _groups(topology: Topology) -> list[list[Card]]:
    """Group the cards by their links. Coordinates are no guide, since those of uncabled cards repeat."""
    trays = [card.id for card in topology.cards if card.galaxy]
    group_of = {card.id: {card.id} for card in topology.cards}
    for near, far in (*topology.links, *((trays[0], tray) for tray in trays)):
        joined = group_of[near] | group_of[far]
        group_of.update(dict.fromkeys(joined, joined))
    groups: dict[str, list[Card]] = {}
    for card in sorted(topology.cards, key=lambda card: (card.addresses, card.nodes)):
        groups.setdefault(min(group_of[card.id]), []).append(card)
    return list(groups.values())


def _device(cards: Sequence[Card], topology: Topology, host: str) -> Device:
    # A 4U Galaxy is reached through N150s, which run no workload.
    working = [card for card in cards if card.galaxy] or cards
    board = _board(working)
    grids = [grid for card in working if (grid := card.grid)]
    firmwares = {firmware for card in cards for firmware in card.firmwares}
    parts = tuple(Part(c.id, c.board, c.chips_when_whole, c.addresses, c.widths, c.ethernet_links) for c in cards)
    # For people and for programs that read `devices --json`. gridsoak itself reads `parts`.
    details = {f"card {n}": " ".join((p.id, p.board, str(p.chips), *p.addresses)) for n, p in enumerate(parts)}
    if any(card.id in topology.unsure for card in cards):
        details["cabling"] = "unknown"
    device_id = _id(cards, board, host)
    return Device(
        id=device_id,
        host=host,
        board=board,
        backend="tenstorrent",
        chips=sum(card.chips_when_whole for card in working),
        max_grid=Grid(min(grid.x for grid in grids), min(grid.y for grid in grids)) if grids else None,
        firmware=next(iter(firmwares)) if len(firmwares) == 1 else None,
        cards=() if device_id == cards[0].id else tuple(card.id for card in cards),
        details=details,
        parts=parts,
        warnings=tuple(dict.fromkeys(_warnings(cards, topology))),
    )


def _board(cards: Sequence[Card]) -> str:
    counts = Counter(card.board for card in cards)
    if counts == {"n300": 4}:
        return "t3k"
    if cards[0].galaxy:
        return cards[0].board
    return "+".join(board if count == 1 else f"{board}x{count}" for board, count in sorted(counts.items()))


def _id(cards: Sequence[Card], board: str, host: str) -> str:
    # Different Galaxies report the same board id. For those, and for cards with no id, the host's name is added.
    unique = all(card.identified and not card.galaxy for card in cards)
    if unique and len(cards) == 1:
        return cards[0].id
    names = sorted(card.id for card in cards) + ([] if unique else [host])
    return f"{board}-{hashlib.sha256(' '.join(names).encode()).hexdigest()[:8]}"


def _warnings(cards: Sequence[Card], topology: Topology) -> list[str]:
    warnings = [topology.warnings[card.id] for card in cards if card.id in topology.warnings]
    places = Counter(place for card in cards if not card.galaxy for place in set(card.coordinates))
    if clashes := [place for place, count in places.items() if count > 1]:
        warnings.append(
            f"its cards are cabled, but several have a chip at {clashes[0]}: run tt-topology to lay them out"
        )
    if any(card.id in topology.outward for card in cards):
        warnings.append(OUTWARD)
    warnings += [
        f"the remote chip of card {card.id} does not answer: a run will reset it first"
        for card in cards
        if card.chips < card.chips_when_whole
    ]
    warnings += [f"the DRAM of card {card.id} has failed its training" for card in cards if card.untrained]
    for card in cards:
        widest = max(
            (width or 0 for like in topology.cards if like.board == card.board for width in like.widths), default=0
        )
        if narrow := [width for width in card.widths if width and width < widest and not card.galaxy]:
            warnings.append(f"card {card.id} has a PCIe link of x{narrow[0]}, where another {card.board} has x{widest}")
    if len(firmwares := {firmware for card in cards for firmware in card.firmwares if firmware}) > 1:
        warnings.append(f"its chips run different firmware ({', '.join(sorted(firmwares))}): flash the host")
    return warnings
