"""Reads UMD's cluster descriptor, in its 2024 form and its current one. Only it shows the cables."""

from collections import Counter, defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

from orchestrator.backends.base import BackendError
from orchestrator.backends.tenstorrent.cards import ADDRESS, Card, Topology, board_of_serial, serial

MAX_BYTES = 4 << 20  # a Galaxy's is 25 kB
_ON_BOARD_CHANNELS = ("8", "9")  # the channels of an N300's PCIe chip that are wired to its remote chip
_MAX_HARVESTED = 9
_NAMES_2024 = {"n150": "n150", "n300": "n300", "galaxy": "galaxy-wh", "p100": "p100", "p150a": "p150"}


def read_descriptor(path: Path) -> Topology:
    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    try:
        with path.open(encoding="utf-8") as file:
            text = file.read(MAX_BYTES)
        # Scalars stay text: as YAML 1.1, the address 0000:41:00.0 is the number 2460.0.
        document = YAML(typ="base").load(text)
    except OSError as error:
        raise BackendError(f"cannot read the cluster descriptor {path}: {error.strerror}.") from None
    except (YAMLError, UnicodeError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        place = f"{path}:{mark.line + 1}" if mark else path
        raise BackendError(f"{place}: not YAML: {getattr(error, 'problem', None) or error}.") from None
    advice = "Give a file that UMD wrote, such as cluster_descriptor.yaml."
    if not isinstance(document, dict) or not document.get("arch") or "chips_with_mmio" not in document:
        raise BackendError(f"{path} lists no chips under `arch` and `chips_with_mmio`. {advice}")
    try:
        return _topology(document)
    except KeyError as error:
        raise BackendError(f"{path}: the entry for {error} is missing. {advice}") from None
    except (AttributeError, IndexError, TypeError, ValueError) as error:
        raise BackendError(f"{path} is not laid out as a cluster descriptor ({error}). {advice}") from None


def _topology(document: dict[str, Any]) -> Topology:
    nodes = {chip: int(node) for chip, node in _merged(document["chips_with_mmio"]).items()}
    # The third item of a link, where there is one, is `routing_enabled`.
    cables = [(link[0], link[1]) for link in document.get("ethernet_connections") or ()]
    if document.get("boards"):
        members = {(b["board_id"], b["board_type"]): b["chips"] for b in map(_merged, document["boards"])}
        named = {_name(board_id, board): chips for (board_id, board), chips in members.items()}
    else:
        named = _boards_2024(document, nodes, cables)
    ends = Counter(end["chip"] for cable in cables for end in cable)
    cards = tuple(
        replace(_card(document, *name, chips, nodes), ethernet_links=sum(ends[chip] for chip in chips))
        for name, chips in named.items()
    )
    card_of = {chip: card_id for (card_id, _), chips in named.items() for chip in chips}
    if strays := document["arch"].keys() - card_of.keys():
        raise ValueError(f"chip {min(strays)} is on no board")
    links = {(card_of[near["chip"]], card_of[far["chip"]]) for near, far in cables}
    outward = {card_of[link[0]["chip"]] for link in document.get("ethernet_connections_to_remote_devices") or ()}
    warnings = {card.id: "a 2024 descriptor has no board ids" for card in cards if not card.identified}
    if document.get("io_device_type") == "JTAG":
        warnings = {card.id: "it was read over JTAG, and gridsoak runs over PCIe only" for card in cards}
    return Topology(cards, tuple(sorted(links)), tuple(sorted(outward)), warnings=warnings)


def _merged(entries: list[dict[str, Any]]) -> dict[str, Any]:
    """Merge a list of mappings with one key each, which is how UMD writes some mappings."""
    return {key: value for entry in entries for key, value in entry.items()}


def _name(board_id: str, board: str) -> tuple[str, str]:
    card_id = serial(f"{int(board_id, 16 if board_id.startswith('0x') else 10):016x}")
    if card_id is None:
        raise ValueError(f"{board_id} is not a board id")
    return card_id, board_of_serial(card_id) or board.lower()


def _boards_2024(
    document: dict[str, Any], nodes: dict[str, int], cables: list[tuple[Any, Any]]
) -> dict[tuple[str, str], list[str]]:
    """Return each board's chips from a 2024 descriptor. It has no board ids, so remote chips go by their wiring."""
    ends = [*cables, *((far, near) for near, far in cables)]
    on_board = {
        far["chip"]: near["chip"] for near, far in ends if near["chan"] in _ON_BOARD_CHANNELS and near["chip"] in nodes
    }
    boards = defaultdict(list)
    for chip, arch in document["arch"].items():
        board = _NAMES_2024.get(document.get("boardtype", {}).get(chip, "").lower(), arch.lower().split("_")[0])
        if board == "galaxy-wh":
            boards["galaxy", board].append(chip)
        elif chip in nodes or chip in on_board:
            boards[f"node{nodes[chip if chip in nodes else on_board[chip]]}", board].append(chip)
    return boards


def _card(document: dict[str, Any], card_id: str, board: str, chips: list[str], nodes: dict[str, int]) -> Card:
    chips = sorted(chips, key=lambda chip: (chip not in nodes, int(chip)))
    addresses = [document.get("chip_pci_bdfs", {}).get(chip, "").lower() for chip in chips]
    masks = [int(entry["harvest_mask"]) for chip, entry in document.get("harvesting", {}).items() if chip in chips]
    harvested = max((mask.bit_count() for mask in masks), default=None)
    if (harvested or 0) > _MAX_HARVESTED:
        raise ValueError(f"harvest_mask {max(masks)} leaves no cores")
    places = document.get("chips") or {}
    return Card(
        card_id,
        board,
        len(chips),
        addresses=tuple(sorted(filter(ADDRESS.fullmatch, addresses))),
        nodes=tuple(nodes[chip] for chip in chips if chip in nodes),
        harvested=harvested,
        coordinates=tuple(tuple(map(int, places[chip])) for chip in chips if chip in places),
    )
