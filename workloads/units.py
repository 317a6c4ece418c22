"""Durations, counts and shares, as people type them."""

import re
from decimal import Decimal

_UNIT_S = {
    **dict.fromkeys(("ms", "msec"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}
_NUMBER = r"(?:[0-9]{1,18}(?:\.[0-9]{1,18})?|\.[0-9]{1,18})"
_TERM = re.compile(rf"({_NUMBER})\s*([a-z]+)\s*")
_GROUPED = re.compile(r"[0-9]{1,3}(?:[,_' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}][0-9]{3})+")
_SUFFIX = {"": 1, "k": 10**3, "m": 10**6}
MAX_DURATION_S = 3650 * 86400.0
MAX_COUNT = 10**15


def parse_duration_s(text: str) -> float:
    """Parse a duration such as 90s, 1h30m or 2 min. A bare number means seconds."""
    folded = text.strip().casefold()
    if re.fullmatch(_NUMBER, folded):
        folded += "s"
    terms = _TERM.findall(folded)
    if not terms or _TERM.sub("", folded) or any(unit not in _UNIT_S for _, unit in terms):
        raise ValueError(f"{text!r} is not a duration. Write it like 90s, 10m or 1h30m.")
    seconds = sum(float(number) * _UNIT_S[unit] for number, unit in terms)
    if not 0 < seconds <= MAX_DURATION_S:
        raise ValueError(f"{text!r} is out of range: a duration is above zero and at most ten years.")
    return seconds


def parse_count(text: str) -> int:
    """Parse a count such as 1000000, 1_000_000, 1,000,000, 1e6 or 1M."""
    folded = text.strip().casefold()
    if re.fullmatch(r"[0-9]{1,3}(\.[0-9]{3})+", folded):
        raise ValueError(f"{text!r} is ambiguous: the dot may group thousands. Write it with no dot.")
    if _GROUPED.fullmatch(folded):
        folded = re.sub(r"[^0-9]", "", folded)
    match = re.fullmatch(rf"({_NUMBER}(?:e\+?[0-9]{{1,2}})?)([km]?)", folded.replace("_", ""))
    count = Decimal(match[1]) * _SUFFIX[match[2]] if match else Decimal(0)
    if not 1 <= count <= MAX_COUNT or count != int(count):
        raise ValueError(f"{text!r} is not a whole number from 1 to 1e15. Write it like 1_000_000 or 1e6.")
    return int(count)


def parse_share(text: str) -> float:
    """Parse a share such as 5% or 0.05. A bare 5 is refused: read as 500%, it would silently switch a limit off."""
    match = re.fullmatch(rf"({_NUMBER})\s*(%?)", text.strip().replace(",", "."))
    share = float(match[1]) / (100 if match[2] else 1) if match else 0.0
    if not match or not 0 < share <= 1 or (share == 1 and not match[2]):
        raise ValueError(f"{text!r} is not a share above 0% and up to 100%. Write it like 5% or 0.05.")
    return share


def format_duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.3g}s"
    minutes, rest_s = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    terms = [(hours, "h"), (minutes, "m"), (0 if hours else rest_s, "s")]
    return "".join(f"{amount}{unit}" for amount, unit in terms if amount)
