"""Holds a workload to the part of a device that its cell names: all of it, one `card`, or one `chip`."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.backends.base import Pin, SetupFault
from orchestrator.backends.tenstorrent.cards import Card
from orchestrator.backends.tenstorrent.grouping import cards_of
from orchestrator.backends.tenstorrent.mock import write_descriptor
from orchestrator.model.device import Device
from orchestrator.workloads import ttnn_names

WHOLE = "all"
FIRST_INSPECTOR_PORT = 50052  # just above tt-metal's default, which a colleague's process may hold


@dataclass(frozen=True)
class PinTarget:
    cards: list[Card]  # the cards that the workload can see
    chips: int  # how many chips those cards have
    chip: int | None  # as ttnn numbers the visible chips: from 0, the PCIe chips first

    @classmethod
    def read(cls, device: Device, params: Mapping[str, str]) -> "PinTarget":
        cards, chips = cards_of(device), device.chips
        if (card := params.get("card", WHOLE).casefold()) != WHOLE:
            cards = [each for index, each in enumerate(cards) if card in (str(index), each.id)]
            if not cards:
                last = len(cards_of(device)) - 1
                raise SetupFault(f"it has no card {card}: give a board id, 0 to {last}, or {WHOLE}")
            chips = cards[0].chips
        if (chip := params.get("chip", WHOLE).casefold()) == WHOLE:
            return cls(cards, chips, None)
        if chip not in map(str, range(chips)):
            owner = "it" if card == WHOLE else f"card {card}"
            raise SetupFault(f"{owner} has no chip {chip}: give 0 to {chips - 1}, or {WHOLE}")
        return cls(cards, chips, int(chip))

    @property
    def ethernet_dispatch(self) -> bool:
        return all(card.board == "n300" for card in self.cards)

    @property
    def arch_yaml(self) -> str:
        """The value of WH_ARCH_YAML, by which an old tt-metal chooses how to dispatch."""
        return "wormhole_b0_80_arch_eth_dispatch.yaml" if self.ethernet_dispatch else "wormhole_b0_80_arch.yaml"

    @property
    def mesh(self) -> str:
        """The id of this many chips among the parameters of tt-metal's tests."""
        return {1: "1chips", 2: "2chips", 8: "8chips", 32: "galaxy"}.get(self.chips, "all")


def inspector_port(addresses: Sequence[str]) -> int:
    domain, bus = (int(part, 16) for part in addresses[0].split(":")[:2])
    return FIRST_INSPECTOR_PORT + domain % 32 * 256 + bus  # unlike a node number, it outlasts a reset


def make_pin(target: PinTarget, addresses: Sequence[str], folder: Path, dev: Path, mock: str | None) -> Pin:
    """Return the pin for the target. `folder` must be the device's own, as a shared kernel cache gets corrupted."""
    env = {
        "TT_VISIBLE_DEVICES": ",".join(addresses),
        "TT_METAL_CACHE": str(folder / "cache"),
        "TT_METAL_LOGS_PATH": str(folder),
        ttnn_names.FOLDER_VARIABLE: str(folder),
        "TT_METAL_INSPECTOR_RPC_SERVER_ADDRESS": f"localhost:{inspector_port(addresses)}",
    }
    try:
        folder.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()  # an existing folder may be another user's, or read-only
        if mock:
            env["TT_METAL_MOCK_CLUSTER_DESC_PATH"] = str(write_descriptor(mock, folder))
            env |= {"TT_METAL_INSPECTOR_RPC": "0", "OMPI_MCA_btl": "self"}  # a mock needs no listener
    except OSError as error:
        raise SetupFault(f"cannot write the kernel cache in {folder}: {error.strerror}") from None
    engine_options = {
        "cards": [card.id for card in target.cards],
        "chips": target.chips,
        "chip": target.chip,
        "nodes": len(addresses),
        "dev": str(dev),
        "ethernet_dispatch": target.ethernet_dispatch,
        "mock": mock is not None,
    }
    return Pin(env, engine_options=engine_options)
