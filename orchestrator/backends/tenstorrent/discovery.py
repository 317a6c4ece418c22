"""Finds a host's cards and cables. The driver's files come first, and only a card that is free is opened."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from orchestrator.backends.base import BackendError, SetupFault
from orchestrator.backends.tenstorrent import topology_cache
from orchestrator.backends.tenstorrent.cards import ORIGIN, Card, Topology
from orchestrator.backends.tenstorrent.descriptor import read_descriptor
from orchestrator.backends.tenstorrent.smi import Smi
from orchestrator.backends.tenstorrent.sysfs import Node, Sysfs, allowed

_GIVE_DESCRIPTOR = "give `options.cluster_desc` in the lab file"


def read_topology(
    sysfs: Sysfs,
    open_smi: Callable[[], Smi],
    cluster_desc: Path | None,
    env: Mapping[str, str],
    leased: Callable[[str], bool],
) -> Topology:
    if not (nodes := sysfs.nodes()):
        cause = "it has no card" if sysfs.driver else "the driver (tt-kmd) is not loaded"
        if addresses := sysfs.without_driver():
            cause = f"the driver (tt-kmd) has not taken the card at {addresses[0]}. Load it, or give another `backend`"
        kind = BackendError if sysfs.driver else SetupFault
        raise kind(f"there is no device under {sysfs.dev}: {cause}")
    # Where a batch scheduler or the user has set it, the other cards are someone else's.
    if not (nodes := allowed(nodes, env.get("TT_VISIBLE_DEVICES"))):
        raise SetupFault("TT_VISIBLE_DEVICES is empty, which hides every card. Unset it")
    with _fault_of_the_lab_file():
        given = read_descriptor(cluster_desc) if cluster_desc else None
    remembered = topology_cache.recall(nodes)
    cards = list(remembered.cards) if remembered else _from_sysfs(nodes)
    in_use = [card for card in cards if leased(card.id) or sysfs.holders(_nodes_of([card], nodes))]
    # Once the cables are known, open no card while any is in use, since they may be cabled together.
    free = [] if in_use and (remembered or given) else [card for card in cards if card not in in_use]
    obstacle = "a card is in use" if in_use else None
    read: list[Card] = []
    cables = None
    failure = BackendError
    try:
        if free:
            smi, free_nodes = open_smi(), _nodes_of(free, nodes)
            read = smi.snapshot(free_nodes)
            cables = None if given else smi.topology(free_nodes, env.get("PATH"))
    except BackendError as error:
        obstacle, failure = obstacle or str(error), type(error)

    read = [card for card in read if _nodes_of([card], nodes)]  # not those reached by cable alone
    unread = [card for card in cards if not _nodes_of([card], _nodes_of(read, nodes))]
    cards = [_placed(card, nodes) for card in (*read, *unread)]
    if not in_use and not any(card.identified for card in cards):
        raise failure(
            f"neither the driver nor tt-smi can name the cards ({obstacle}). "
            "Firmware older than 18.3 needs tt-smi 3.x on the PATH of the host's `env`"
        )
    if given:
        with _fault_of_the_lab_file():
            topology = _cabled_as(given, cards, str(cluster_desc))
    elif cables and not unread:
        up = {card.id: card.ethernet_links for card in cables.cards}
        topology = _cabled_as(cables, [replace(c, ethernet_links=up.get(c.id)) for c in cards], "UMD's discovery")
    elif remembered and {card.id for card in cards} == {card.id for card in remembered.cards}:
        note = f"its cables are as they were last read, since {obstacle}"
        topology = _cabled_as(remembered, cards, "the last reading")
        return replace(topology, warnings={card.id: note for card in cards if len(cards) > 1})
    elif not unread:
        topology = _cabled_by_coordinates(cards, obstacle)
    else:
        return _partly_read(cards, cables, obstacle)
    if not unread:
        topology_cache.remember(topology, nodes)
    return topology


@contextlib.contextmanager
def _fault_of_the_lab_file() -> Iterator[None]:
    """Turn a BackendError into a SetupFault: a bad `options.cluster_desc` says nothing about the cards."""
    try:
        yield
    except BackendError as error:
        raise SetupFault(str(error)) from None


def _nodes_of(cards: Sequence[Card], nodes: Sequence[Node]) -> list[Node]:
    return [node for node in nodes if any(node.address in card.addresses for card in cards)]


def _from_sysfs(nodes: Sequence[Node]) -> list[Card]:
    by_card: dict[str, list[Node]] = {}
    for node in nodes:
        by_card.setdefault(node.serial or f"pci-{node.address}", []).append(node)
    cards = [
        Card(card_id, own[0].board or "unknown", len(own), tuple(node.address for node in own))
        for card_id, own in by_card.items()
    ]
    return [replace(card, chips=card.chips_when_whole) for card in cards]  # sysfs shows no remote chip


def _placed(card: Card, nodes: Sequence[Node]) -> Card:
    own = _nodes_of([card], nodes)
    firmwares = card.firmwares or tuple(node.firmware for node in own)
    return replace(card, nodes=tuple(node.number for node in own), firmwares=firmwares)


def _cabled_as(source: Topology, cards: Sequence[Card], name: str) -> Topology:
    """Take the links and harvesting of `source`, which may list more cards, or name them by node."""
    ours: dict[str, Card] = {}
    for card in cards:
        twin = next((c for c in source.cards if (c.id == card.id if c.identified else c.nodes == card.nodes)), None)
        if twin is None:
            raise BackendError(f"{name} does not list card {card.id} at {card.addresses[0]}. Write it afresh")
        harvested = twin.harvested if card.harvested is None else card.harvested
        ours[twin.id] = replace(card, harvested=harvested, coordinates=card.coordinates or twin.coordinates)
    links = [(ours[near].id, ours[far].id) for near, far in source.links if near in ours and far in ours]
    cut = [end for link in source.links if not ours.keys() >= set(link) for end in link]
    outward = [ours[end].id for end in (*source.outward, *cut) if end in ours]
    return Topology(tuple(ours.values()), tuple(links), tuple(outward))


def _cabled_by_coordinates(cards: Sequence[Card], obstacle: str | None) -> Topology:
    """Guess the cables from coordinates: tt-topology places cabled cards, and leaves any other at the origin.

    In doubt, cards count as cabled: that costs time, where the other mistake resets half of a mesh.
    """
    placed = [card for card in cards if card.coordinates]
    taken = {place for card in placed if card.coordinates[0] != ORIGIN for place in card.coordinates}
    cabled = [card for card in placed if card.coordinates[0] != ORIGIN or taken.isdisjoint(card.coordinates)]
    note = f"its cables are guessed from its coordinates, since {obstacle}: {_GIVE_DESCRIPTOR}"
    return Topology(
        tuple(cards),
        tuple((cabled[0].id, card.id) for card in cabled if taken),
        warnings={card.id: note for card in cards if len(cards) > 1},
    )


def _partly_read(cards: Sequence[Card], cables: Topology | None, obstacle: str | None) -> Topology:
    """Return the topology when some cards could not be read.

    A card that was read, and has no cable to an unread one, is known. Each of the others is taken to stand alone.
    """
    known = {card.id for card in cables.cards} - set(cables.outward) if cables else set()
    unsure = [card.id for card in cards if card.id not in known]
    if len(unsure) == 1:  # there is nothing left for it to be cabled to
        unsure = []
    warnings = {card.id: f"it could not be read, since {obstacle}" for card in cards if card.id not in known}
    note = f"its cables are unknown, since {obstacle}. If it has any, it will not be run: {_GIVE_DESCRIPTOR}"
    warnings |= dict.fromkeys(unsure, note)
    warnings |= {
        card.id: f"it has no id and will not be run, since {obstacle}" for card in cards if not card.identified
    }
    ids = {card.id for card in cards}
    links = [link for link in (cables.links if cables else ()) if ids >= set(link)]
    return Topology(tuple(cards), tuple(links), unsure=tuple(unsure), warnings=warnings)
