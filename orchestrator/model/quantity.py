"""Numbers as tools print them: 10.4k, 8.152e+03, 1,234, 201MiB/s."""

import math
import re
from functools import lru_cache
from typing import Literal, NamedTuple

MAX_CHARS = 400
# What a comma before three digits means: in 0,987 it must be a decimal mark, and in 1,012 it may group thousands.
Comma = Literal["decimal", "either"]
_LARGE = {letter: 1000.0**power for power, letter in enumerate("kmgtp", 1)}
_BINARY = {f"{letter}i": 1024.0**power for power, letter in enumerate("kmgtp", 1)}
_SMALL = {"m": 1e-3, "u": 1e-6, "\N{MICRO SIGN}": 1e-6, "\N{GREEK SMALL LETTER MU}": 1e-6, "n": 1e-9}
# Only a known unit takes a prefix, or the T of "5 Tests" would be tera. Before a counted unit, "m" is mega.
_COUNTED = r"b|bytes?|bits?|bps|hz|flops?|i?ops?|h(?=/)|hash(?:es)?|t(?=/)|it|tok|tokens?|req|pps|pix|pixels?"
_MEASURED = r"s|secs?|w|v|a|j"
_PER = r"(?:/[a-z]+)?"
_PREFIXED = re.compile(rf"([kmgtp]i?)(?:{_COUNTED}){_PER}|([kKMGTP]i?)|([^\W\d])(?:{_MEASURED}){_PER}", re.IGNORECASE)
_PLAIN = re.compile(rf"(?i:(?:{_COUNTED}|{_MEASURED}|seconds?){_PER})|[%x]|\N{{DEGREE SIGN}}?C|(?![kKMGT])\w+/s(?:ec)?")
_LONG_TIMES = {"min": 60.0, "h": 3600.0}
_QUANTITY = re.compile(
    r"\s*([-+]?)(?:([1-9][0-9]{0,2}(?:[,_][0-9]{3})+(?:\.[0-9]*)?)|([0-9]+(?:[.,][0-9]*)?|\.[0-9]+))"
    r"([eE][-+]?[0-9]+)?\s*([^\s0-9.,]*)[.,]?\s*"
)


class Quantity(NamedTuple):
    value: float  # with the unit's prefix multiplied in, so in bytes, seconds or volts
    unit: str  # as printed


@lru_cache(maxsize=256)
def unit_scale(unit: str) -> float | None:
    """Return the factor that the unit's prefix stands for, or None if the word is not a known unit."""
    if not unit or _PLAIN.fullmatch(unit):
        return 1.0
    if not (match := _PREFIXED.fullmatch(unit)):
        return _LONG_TIMES.get(unit)
    counted, alone, measured = match.groups()
    if measured:
        return _SMALL.get(measured) or (_LARGE[measured.lower()] if measured in "kKMG" else None)
    if alone and alone[0] not in "kKMGTP":  # a bare "m" may be milli, mega or minutes
        return None
    return (_LARGE | _BINARY)[(counted or alone).lower()]


def parse_quantity(text: str) -> Quantity | None:
    if len(text) > MAX_CHARS or not (match := _QUANTITY.fullmatch(text)) or (scale := unit_scale(match[5])) is None:
        return None
    sign, grouped, plain, exponent, unit = match.groups("")
    value = float(sign + (re.sub("[,_]", "", grouped) or plain.replace(",", ".")) + exponent)
    if scale != 1:
        value = float(f"{value * scale:.15g}")  # 10.4k is 10400, not 10400.000000000002
    return Quantity(value, unit) if math.isfinite(value) else None


def comma_of(text: str) -> Comma | None:
    if not (match := re.match(r"\s*[-+]?([0-9]+),[0-9]{3}(?![0-9]|[.,][0-9])", text)):
        return None
    return "decimal" if match[1][0] == "0" or len(match[1]) > 3 else "either"
