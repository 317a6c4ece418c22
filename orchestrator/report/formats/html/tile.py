"""A tile of a map or a shmoo: its colour, and its way to the cells behind it."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from html import escape
from typing import NamedTuple

from markupsafe import Markup

from orchestrator.model.status import Status
from orchestrator.report.formats.html.evidence import Lead
from orchestrator.report.sections.marks import LETTERS


class Tile(NamedTuple):
    """The cells at one point, with all their repeats. Its text says all that its colour does."""

    kind: str
    text: str = ""
    hint: str = ""
    link: str = ""
    more: tuple[tuple[int, str], ...] = ()  # further repeats, each with its link
    statuses: str = ""  # its cells' statuses, for the filter. Empty if `kind` is their only status

    def of(self, statuses: Iterable[str]) -> "Tile":
        found = " ".join(sorted(set(statuses)))
        return self if found == self.kind else self._replace(statuses=found)

    def leading_to(self, leads: Sequence[Lead]) -> "Tile":
        """Return the tile with a link to the gravest cell. If that has no drawer to list the others, link them too."""
        if not leads:
            return self
        first, *rest = sorted(leads)
        more = () if first.has_drawer else tuple((lead.repeat, lead.link) for lead in rest if lead.link)
        return self._replace(link=first.link, more=more)


def draw_tiles(tiles: Iterable[Tile], usual_hint: str = "") -> Markup:
    """Return the tiles as HTML. Their table states `usual_hint` once, since on each tile it would bloat the page."""
    return Markup("".join([_draw(tile, usual_hint) for tile in tiles]))


@lru_cache(maxsize=256)  # most tiles are alike
def _draw(tile: Tile, usual_hint: str) -> str:
    hint = "" if tile.hint == usual_hint else f' title="{escape(tile.hint)}"'
    statuses = f' data-status="{escape(tile.statuses)}"' if tile.statuses else ""
    text = link_to(tile.link, tile.text) if tile.link else escape(tile.text)
    more = "".join(link_to(link, f"#{repeat}") for repeat, link in tile.more)
    return f'<td class="{tile.kind}"{hint}{statuses}>{text}{more}</td>'


def link_to(target: str, text: str) -> Markup:
    """Return a link.

    One to a file stays inactive until the script has seen that the run's files lie beside the page.
    """
    attribute = "href" if target.startswith("#") else "data-href"
    return Markup(f'<a {attribute}="{escape(target)}">{escape(text)}</a>')


def kinds_of(leads: Sequence[Lead]) -> list[str]:
    """Return every kind of failure among these cells and their attempts, the gravest first."""
    found = frozenset[str]().union(*[lead.kinds for lead in leads])
    return [kind for kind in LETTERS if kind in found]


def colour_of(leads: Sequence[Lead]) -> str:
    """Return the colour of the gravest kind of failure. Flaky cells keep their own if they all fail in one way."""
    kinds = kinds_of(leads)
    flaky = all(Status.FLAKY in lead.kinds for lead in leads if lead.kinds)
    return Status.FLAKY if flaky and len(kinds) <= 2 else kinds[0]
