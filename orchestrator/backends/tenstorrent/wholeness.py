"""A card against itself as the run found it. A link that is narrow from the start is for its peers to show."""

from collections.abc import Iterator, Sequence

from orchestrator.backends.tenstorrent.cards import Card


def details_of(cards: Sequence[Card]) -> dict[str, str]:
    """What `Wholeness` starts from."""
    counts = dict(each for card in cards for each in _counts(card))
    return {name: str(count) for name, count in counts.items() if len(cards) > 1 or name.startswith("PCIe")}


class Wholeness:
    def __init__(self, details: dict[str, str]) -> None:
        self._first = dict(details)  # a card that was in use at discovery is first seen at a check

    def faults(self, cards: Sequence[Card]) -> Iterator[str]:
        for card in cards:
            if card.untrained:
                yield f"the DRAM of card {card.id} has failed its training"
            for name, count in _counts(card):
                if count < (first := int(self._first.setdefault(name, str(count)))):
                    yield f"the {name} are down to {count} from {first}"


def _counts(card: Card) -> Iterator[tuple[str, int]]:
    for address, width in zip(card.addresses, card.widths, strict=False):
        if width:
            yield f"PCIe lanes of card {card.id} at {address}", width
    if card.ethernet_links is not None:
        yield f"ethernet links of card {card.id}", card.ethernet_links
