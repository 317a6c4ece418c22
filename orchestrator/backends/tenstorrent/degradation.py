"""Compares cards with their state at the run's start. A link that was always narrow is found by its peers."""

from collections.abc import Iterable, Iterator

from orchestrator.backends.tenstorrent.cards import Card


class Degradation:
    def __init__(self, cards: Iterable[Card]) -> None:
        self._first = dict(each for card in cards for each in _counts(card))

    def faults(self, cards: Iterable[Card]) -> Iterator[str]:
        for card in cards:
            if card.untrained:
                yield f"the DRAM of card {card.id} has failed its training"
            for name, count in _counts(card):
                # A card that was in use at discovery is first seen here.
                if count < (first := self._first.setdefault(name, count)):
                    yield f"the {name} are down to {count} from {first}"


def _counts(card: Card) -> Iterator[tuple[str, int]]:
    for address, width in zip(card.addresses, card.widths, strict=False):
        if width:
            yield f"PCIe lanes of card {card.id} at {address}", width
    if card.ethernet_links is not None:
        yield f"ethernet links of card {card.id}", card.ethernet_links
