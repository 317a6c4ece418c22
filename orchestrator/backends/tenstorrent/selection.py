"""The part of a device that a cell runs on: all of it, one `card`, or one `chip`."""

from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator.backends.base import BackendError
from orchestrator.backends.tenstorrent.cards import Card
from orchestrator.backends.tenstorrent.grouping import cards_of
from orchestrator.model.device import Device

WHOLE = "all"


@dataclass(frozen=True)
class Selection:
    cards: list[Card]  # those that the workload is shown
    chips: int  # on those cards
    chip: int | None  # as ttnn numbers them then: from 0, the PCIe chips first

    @classmethod
    def read(cls, device: Device, params: Mapping[str, str]) -> "Selection":
        cards, chips = cards_of(device), device.chips
        if (card := params.get("card", WHOLE).casefold()) != WHOLE:
            cards = [each for index, each in enumerate(cards) if card in (str(index), each.id)]
            if not cards:
                last = len(cards_of(device)) - 1
                raise BackendError(f"it has no card {card}: give a board id, 0 to {last}, or {WHOLE}")
            chips = cards[0].chips
        if (chip := params.get("chip", WHOLE).casefold()) == WHOLE:
            return cls(cards, chips, None)
        if chip not in map(str, range(chips)):
            owner = "it" if card == WHOLE else f"card {card}"
            raise BackendError(f"{owner} has no chip {chip}: give 0 to {chips - 1}, or {WHOLE}")
        return cls(cards, chips, int(chip))

    @property
    def mesh(self) -> str:
        """The id of this many chips among the parameters of tt-metal's tests."""
        return {1: "1chips", 2: "2chips", 8: "8chips", 32: "galaxy"}.get(self.chips, "all")
