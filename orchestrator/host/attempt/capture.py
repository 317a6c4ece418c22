"""Reads the number and the chip from a match of a user's pattern."""

import re
from typing import NamedTuple

from orchestrator.model.quantity import parse_quantity, unit_scale

CHIP = "chip"
_CONTEXT_CHARS = 40  # how far from a capture the rest of its number is sought
# Matches a complete number, but not a piece of a version, an address, a hexadecimal id or a list of numbers.
_WHOLE_NUMBER = re.compile(
    r"(?:(?<![^\s=(\[])-)?(?<![\d.])(?:(?<!\d,)\d{1,3}(?:,\d{3})+(?!,\d)|\d+(?:_\d{3})*|(?<!\w)(?=\.\d))(?:\.\d+)?(?:[eE][-+]?\d+(?![a-f]))?"
    r"(?:[kKMGT](?![\w/]))?(?!\.?\d)"
)
_TOTAL_AFTER = re.compile(r" *(?:/|of|out of) *(\d+(?:[,_]\d{3})*(?:\.\d+)?[kMG]?)(?![\d/])| ?%")
_UNIT_AFTER = re.compile(r"( ?)([^\W\d][\w/]*)")


class Capture(NamedTuple):
    text: str
    value: float | None  # None: the text is no number
    unit: str = ""  # a unit inside the capture, by which `value` is already scaled
    cut_from: str | None = None  # the number as printed, where the capture has only a part of it
    total: float | None = None  # the total, if the number is printed as 3/10, 3 of 10 or 30%
    scale: float = 1.0  # the factor of a unit that follows the match. `value` is not scaled by it
    word_after: str = ""  # the word that follows the number, which may be its unit


def chip_of(match: re.Match[str]) -> str | None:
    return (match[CHIP] or None) if CHIP in match.re.groupindex else None


def chip_number(chip: str | None) -> int | None:
    return int(chip) if chip and re.fullmatch(r"\s*[0-9]{1,9}\s*", chip) else None


def read_capture(match: re.Match[str]) -> tuple[Capture, str | None]:
    """Return the number in the first group that matched, and the text of the `chip` group.

    If the pattern has only one group, that group is the number, even if it is named `chip`.
    """
    pattern, line = match.re, match.string
    chip_group = pattern.groupindex.get(CHIP) if pattern.groups > 1 else None
    chip = chip_of(match) if chip_group else None
    group = next((n for n in range(1, pattern.groups + 1) if n != chip_group and match[n]), None)
    text = match[group] if group else ""
    if not group or not (quantity := parse_quantity(text)):
        return Capture(text, None), chip
    # Text that the pattern spells out around the group was left out on purpose. So a number can only be cut short where
    # the group is at an end of the match.
    start, end = match.span(group)
    low = max(0, start - _CONTEXT_CHARS) if start == match.start() else start
    high = end + _CONTEXT_CHARS if end == match.end() and not quantity.unit else end
    sign = text[0] if text[0] in "+-" else ""
    cut_from = None
    for number in _WHOLE_NUMBER.finditer(line[low:high]):
        inside = low + number.start() <= start + len(sign) and end - len(quantity.unit) <= low + number.end()
        printed = number[0] if number[0].startswith("-") else sign + number[0]
        if inside and len(printed) > len(text) and (whole := parse_quantity(printed)):
            quantity, cut_from, end = whole, printed, low + number.end()
    scale = 1.0
    if end < high and not quantity.unit and (after := _UNIT_AFTER.match(line, end, high)) and len(after[2]) > 1:
        scale = unit_scale(after[2]) or 1.0
        if scale != 1 and not after[1]:
            cut_from = (cut_from or text) + after[2]
    word = _UNIT_AFTER.match(line, end, end + _CONTEXT_CHARS)
    total = 100.0 if quantity.unit == "%" else _total_after(line, end)
    return Capture(text, quantity.value, quantity.unit, cut_from, total, scale, word[2] if word else ""), chip


def _total_after(line: str, end: int) -> float | None:
    if not (match := _TOTAL_AFTER.match(line, end, end + _CONTEXT_CHARS)):
        return None
    return total.value if (total := parse_quantity(match[1] or "100")) else None
