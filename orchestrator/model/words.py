"""Numbers, lists and names as they read in a sentence."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from orchestrator.model.columns import NAMED_AXES

# Controls, the marks that reverse the direction of text, and what XML cannot hold.
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")

_COMMIT = re.compile("[0-9a-f]{40}|[0-9a-f]{64}")
COMMIT_CHARS = 10
MAX_SENTENCE_WORDS = 30


def printable(text: str) -> str:
    return _UNPRINTABLE.sub("?", text)


def one_line(text: object, limit: int = 2000) -> str:
    line = " ".join(str(text).split())
    line = line if line.isprintable() else printable(line)
    return line if len(line) <= limit else line[: limit - 3] + "..."


def listing(names: Iterable[object], limit: int = 4, joint: str = "and") -> str:
    """Return a list in words, such as "a, b and c" or "a, b, c and 9 more"."""
    words = list(dict.fromkeys(map(str, names)))
    if len(words) > limit:
        words[limit - 1 :] = [f"{len(words) - limit + 1:,} more"]
    return f" {joint} ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def number(value: float | None) -> str:
    """Format a number to four significant digits. A large one, such as a throughput, is written out in full."""
    if value is None:
        return "-"
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e15 else f"{value:.4g}"


def short(amount: float) -> str:
    """Format an amount as 812, 31k or 1.2M. It is rounded down, so that it never claims iterations that did not run."""
    for size, suffix in ((10**12, "T"), (10**9, "G"), (10**6, "M"), (10**3, "k")):
        if amount >= size:
            tenths = int(amount * 10 // size)
            return f"{tenths / 10 if tenths < 100 else tenths // 10:g}{suffix}"
    return f"{amount:.0f}"


def one_in(rate: float | None) -> str:
    return f"1 in {short(1 / rate)}" if rate else "-"


def percent(share: float | None) -> str:
    """Format a share as a percentage. A share below 1 is never rounded up to 100.00%."""
    return "-" if share is None else f"{min(share, 0.9999) if share < 1 else share:.2%}"


def is_commit(value: str) -> bool:
    return len(value) >= 40 and _COMMIT.fullmatch(value) is not None


def as_shown(value: object) -> str:
    """Return an axis's value for display. A commit is shown by the start of its hash, as git does."""
    return text[:COMMIT_CHARS] if is_commit(text := str(value)) else text


def starts_commit(start: str, value: str) -> bool:
    return len(start) >= 7 and is_commit(value) and value.startswith(start)


def point(row: Mapping[str, Any], axes: Sequence[str]) -> str:
    """Return a point of the matrix in words, such as "80.10.3 ff1 8x7 throttle=3"."""
    words = (
        str(row[a]) if a in (*NAMED_AXES, "board") else f"{a}={as_shown(row[a])}" for a in axes if row[a] is not None
    )
    return " ".join(words)


def natural(text: object) -> list[tuple[str, int]]:
    """A sort key under which gpu2 comes before gpu10."""
    return [(letters, int(digits or -1)) for letters, digits in re.findall(r"(\D*)(\d{0,18})", str(text))]


def fitting(*wordings: str) -> str:
    """The first of these sentences that is short enough to read at a glance, or else the last."""
    return next((each for each in wordings if len(each.split()) <= MAX_SENTENCE_WORDS), wordings[-1])


def as_sentence(text: str) -> str:
    """For words of our own. A name at the start of a sentence must keep its case, and needs only the stop."""
    return f"{text[:1].upper()}{text[1:]}."
