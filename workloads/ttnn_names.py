"""What the tenstorrent back end and its workloads must agree on."""

# With either set, ttnn leaves the cards alone, and a pass would be no verdict on them.
FAKE_DEVICE_VARIABLES = frozenset({"TT_METAL_MOCK_CLUSTER_DESC_PATH", "TT_METAL_SIMULATOR"})
CANNOT_OPEN = "ttnn cannot open the device"  # on these words, the guard has it reset
FOLDER_VARIABLE = "GRIDSOAK_TTNN_FOLDER"  # names a folder that is the device's own
CHIP_CARDS_FILE = "chip-cards.json"  # in that folder: the board id of each chip, in the order of ttnn's numbers


def chip_notes(cards: list[str], source: str) -> dict[str, str]:
    """Return an attempt's notes on which card each chip is on. `cards` has a board id for each chip number, from 0."""
    listed = ",".join(f"{chip}={card}" for chip, card in enumerate(cards))
    return {"chip_cards": listed, "chip_cards_from": source} if cards else {}
