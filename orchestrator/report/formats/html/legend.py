"""A legend is made from the tiles that are drawn, so it has each of their marks and no other."""

import re
from collections.abc import Collection
from typing import NamedTuple

from orchestrator.report.formats.html.tile import Tile
from orchestrator.report.sections.marks import LETTERS

_COLOURS = {
    "passed": "passed",
    "inferred_pass": "inferred to pass, not run in full",
    "inferred_fail": "inferred to fail, not run in full",
    "out": "left out, so not tested",
    "unsupported": "unsupported",
}
# The marks that may stand in a tile of any colour: how each is found, and what it means.
_MARKS = {
    "\N{DAGGER}": ("(?<!host)\N{DAGGER}", "the device was lost"),
    "host\N{DAGGER}": ("host\N{DAGGER}", "its host died more than once"),
    "!": ("!", "it ran to its end, but showed a fault, such as an odd output"),
    "known": ("known", "a known failure"),
    "?": (r"\?", "no verdict"),
    "missing": ("missing", "the device was not found"),
}


class Key(NamedTuple):
    kind: str  # its colour. Empty for a mark that has none of its own
    mark: str
    meaning: str


class Legend(NamedTuple):
    entries: list[Key]
    notes: list[str]


def legend(tiles: Collection[Tile]) -> Legend:
    # One of each look is enough, and which number a tile has makes no difference here.
    looks = sorted({(tile.kind, re.sub(r"\d[\d.]*[kMGT]?", "0", tile.text)) for tile in tiles})

    def kinds_with(pattern: str) -> list[str]:
        return [kind for kind, text in looks if re.search(pattern, text)]

    def sample(kind: str) -> str:
        return next((text for own, text in looks if own == kind and text != "0"), "")

    kinds = {kind for kind, _ in looks}
    plain = [Key(kind, sample(kind), meaning) for kind, meaning in _COLOURS.items() if kind in kinds]
    failures = [
        Key(kind if kind in kinds else "", letter if kinds_with(letter) else "", kind)
        for kind, letter in LETTERS.items()
        if kind in kinds or kinds_with(letter)
    ]
    marks = [
        Key(next((kind for kind in found if kind not in LETTERS), ""), mark, meaning)
        for mark, (pattern, meaning) in _MARKS.items()
        if (found := kinds_with(pattern))
    ]
    notes = {
        r"[A-Z] 0(?!/)": "A number after a letter is the iteration at which it failed.",
        "0/0": "A count such as 1/3 means one of the tile's three cells.",
        r"\+": "A letter after + is a further way in which its attempts failed.",
        "^0": "Where devices are overlaid, a number is how many of them fail.",
    }
    return Legend([*plain[:1], *failures, *plain[1:], *marks], [note for at, note in notes.items() if kinds_with(at)])
