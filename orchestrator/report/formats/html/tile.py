"""A tile of a map or a shmoo: its colour, and its way to the cells behind it."""

from collections.abc import Sequence
from typing import NamedTuple

from orchestrator.model.status import Status
from orchestrator.report.formats.html.evidence import Lead
from orchestrator.report.sections.marks import LETTERS


class Tile(NamedTuple):
    """The cells at one point, repeats together. Text says all that colour does."""

    kind: str
    text: str = ""
    hint: str = ""
    link: str = ""
    more: tuple[tuple[int, str], ...] = ()  # further repeats, each with its link

    def leading_to(self, leads: Sequence[Lead]) -> "Tile":
        """To the gravest cell, whose drawer lists the others. Where it has none, the tile must."""
        if not leads:
            return self
        first, *rest = sorted(leads)
        more = () if first.has_drawer else tuple((lead.repeat, lead.link) for lead in rest if lead.link)
        return self._replace(link=first.link, more=more)


def kinds_of(leads: Sequence[Lead]) -> list[str]:
    """Every kind of failure among these cells and their attempts, the gravest first."""
    return [kind for kind in LETTERS if any(kind in lead.kinds for lead in leads)]


def colour_of(leads: Sequence[Lead]) -> str:
    """The gravest kind's. Flaky cells keep their own while they all fail in one way."""
    kinds = kinds_of(leads)
    flaky = all(Status.FLAKY in lead.kinds for lead in leads if lead.kinds)
    return Status.FLAKY if flaky and len(kinds) <= 2 else kinds[0]
