"""The templates, as both pages load them."""

import base64
import hashlib
from functools import cache
from importlib.resources import files

import jinja2
from markupsafe import Markup, escape

from orchestrator.model.plural import count
from orchestrator.model.words import listing, percent
from orchestrator.report.formats.html import widths
from orchestrator.report.formats.html.names import anchor, brief
from orchestrator.report.formats.html.narrowing import status_words
from orchestrator.report.formats.html.tile import draw_tiles, link_to

_SCRIPTS = ("narrow.js", "sort.js", "drawers.js", "live.js")


@cache  # compiling them takes longer than filling them in, and a driver does so again and again
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
        optimized=False,  # folding constants takes a third of the compiling, and these have few
    )
    environment.filters |= {"count": count, "percent": percent, "listing": listing}
    environment.filters |= {"brief": brief, "status_words": status_words}
    environment.tests |= {"long": widths.has_long_word, "crowded": widths.is_crowded}
    environment.globals |= {"anchor": anchor, "draw_tiles": draw_tiles, "link_to": link_to}
    environment.globals |= {"at": _at, "entry": _entry}  # a macro costs several times as much to call
    return environment


def _at(share: float, start: float, length: float) -> str:
    """Return the position in a chart for a share between 0 and 1."""
    return f"{start + share * length:.1f}"


def _entry(tag: str, text: str, figure: bool = False, shown: str | None = None) -> Markup:
    """Return a cell of a plain table. `shown` is its text with links in it."""
    look = ' class="long"' if widths.has_long_word(text) else ' class="figure"' if figure else ""
    return Markup(f"<{tag}{look}>{escape(shown or text)}</{tag}>")


def template(name: str) -> jinja2.Template:
    return _environment().get_template(name)


@cache
def script() -> tuple[Markup, str]:
    """Return the page's script, and the hash by which the page's policy lets only that script run.

    No value of a run is ever put into the script.
    """
    parts = (files(__package__).joinpath("scripts", name).read_text(encoding="ascii") for name in _SCRIPTS)
    text = "\n".join(['"use strict";', *parts])
    return Markup(text), base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()
