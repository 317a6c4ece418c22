"""Parses a column of numbers from a tool or a spreadsheet, with a decimal point or comma, and perhaps units."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Literal

from orchestrator.model.quantity import unit_scale

Decimal = Literal[".", ","]
# nvidia-smi puts its reason for a missing value in square brackets.
MISSING = re.compile(r"|--?|#?n/?a|nan|null|none|err!|\[\D+\]|\N{EM DASH}|\N{EN DASH}", re.IGNORECASE)
_WITH_UNIT = re.compile(r"(.*\d)\s*((?:[^\W\d_]|[%/\N{DEGREE SIGN}])+)")
_SPACES = "' \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_GROUPING: dict[Decimal, str] = {".": "," + _SPACES, ",": "." + _SPACES}
_SPELLING = {
    mark: re.compile(
        rf"[-+]?(?:(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{grouping}][0-9]{{3}})+)(?:[{mark}][0-9]*)?|[{mark}][0-9]+)"
        r"(?:[eE][-+]?[0-9]+)?"
    )
    for mark, grouping in _GROUPING.items()
}


class NumberError(ValueError):
    def __init__(self, index: int, message: str) -> None:
        super().__init__(message)
        self.index = index


def parse_numbers(
    texts: Sequence[str], delimiter: str, decimal: Decimal | None = None, metrics: Sequence[str] | None = None
) -> list[float | None]:
    """Return the column's numbers, with None for each missing value.

    One decimal mark holds for the whole column, so 19,25 on one row settles 19,250 on another.
    `metrics` gives each text's metric, if the column holds several.
    """
    present = {index: text for index, text in enumerate(texts) if not MISSING.fullmatch(text)}
    units = dict.fromkeys(present, "")
    for index, text in present.items():
        if not text[-1].isdigit() and (match := _WITH_UNIT.fullmatch(text)):
            present[index], units[index] = match.groups()
    marks = [decimal] if decimal else list(_SPELLING)
    for index, text in present.items():
        fitting = [mark for mark in marks if _SPELLING[mark].fullmatch(text)]
        if not fitting:
            if any(spelling.fullmatch(text) for spelling in _SPELLING.values()):
                raise NumberError(index, f"{text!r} does not have the column's decimal mark, {marks[0]!r}. Use one.")
            raise NumberError(index, f"the value {texts[index]!r:.60} is not a number. Correct it, or empty it.")
        marks = fitting
    mark = marks[0] if len(marks) == 1 else _customary_mark(present, delimiter)
    plain = str.maketrans({mark: ".", **dict.fromkeys(_GROUPING[mark], "")})
    numbers = {index: float(text.translate(plain)) for index, text in present.items()}
    for index, factor in _unit_factors(units, metrics).items():
        numbers[index] *= factor
    for index, number in numbers.items():
        if not math.isfinite(number):
            raise NumberError(index, f"the value {texts[index]!r:.60} is too large to be a measurement.")
    return [numbers.get(index) for index in range(len(texts))]


def _unit_factors(units: dict[int, str], metrics: Sequence[str] | None) -> dict[int, float]:
    """Return a factor for each value. Where a metric has several units (MB/s, GB/s), all become the smallest."""
    by_metric: dict[str, dict[int, str]] = defaultdict(dict)
    for index, unit in units.items() if any(units.values()) else ():
        by_metric[metrics[index].casefold() if metrics else ""][index] = unit
    factors: dict[int, float] = {}
    for own in by_metric.values():
        scales = {unit: unit_scale(unit) or 1.0 for unit in own.values()}
        # The units without their prefixes. A bare number may stand beside 10.4k or 208 W, but not beside 1.1 GB/s.
        bases = {unit: re.sub("^.i?", "", unit) if scale != 1 else unit for unit, scale in scales.items()}
        first = next((unit for unit in scales if unit), "")
        for index, unit in own.items():
            if _folded(bases[unit]) != _folded(bases[first]) and (unit or scales[first] != 1):
                has = f"the unit {unit!r}" if unit else "no unit"
                raise NumberError(index, f"the value has {has}, and another has {first!r}. Use one unit.")
        smallest = min(scales.values()) if bases[first] else 1.0
        factors |= {index: scales[unit] / smallest for index, unit in own.items()}
    return factors


def _folded(unit: str) -> str:
    return unit[:1] + unit[1:].casefold() if unit[:1] in "bB" else unit.casefold()  # b is bits, and B is bytes


def _customary_mark(present: dict[int, str], delimiter: str) -> Decimal:
    """Guess the decimal mark from the delimiter, where every mark has three digits after it and could be either.

    Raises NumberError where a wrong guess would be harmful.
    """
    marked = {index: text for index, text in present.items() if "." in text or "," in text}
    custom: Decimal = "," if delimiter == ";" else "."
    # Among plain numbers, a wrong guess would make some devices a thousand times slower than the rest.
    harmless = len(marked) == len(present) or delimiter == ","
    for index, text in marked.items():
        if custom not in text or not harmless:
            raise NumberError(
                index,
                f"{text!r} is ambiguous: its mark may be decimal, or may group thousands. "
                "Say which mark is decimal, with --decimal point or --decimal comma.",
            )
    return custom
