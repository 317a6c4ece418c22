"""A column of numbers from a spreadsheet, whose decimal mark is a point or a comma."""

import math
import re
from collections.abc import Sequence
from typing import Literal

Decimal = Literal[".", ","]
_MISSING = frozenset({"", "-", "--", "na", "n/a", "[n/a]", "#n/a", "nan", "null", "none", "\N{EM DASH}", "\N{EN DASH}"})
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


def parse_numbers(texts: Sequence[str], delimiter: str, decimal: Decimal | None = None) -> list[float | None]:
    """One decimal mark holds for the whole column, so 19,25 on one row settles 19,250 on another."""
    present = {index: text for index, text in enumerate(texts) if text.casefold() not in _MISSING}
    marks = [decimal] if decimal else list(_SPELLING)
    for index, text in present.items():
        fitting = [mark for mark in marks if _SPELLING[mark].fullmatch(text)]
        if not fitting:
            if any(spelling.fullmatch(text) for spelling in _SPELLING.values()):
                raise NumberError(index, f"{text!r} does not have the column's decimal mark, {marks[0]!r}. Use one.")
            raise NumberError(index, f"the value {text!r:.60} is not a number. Write it with no unit, or empty it.")
        marks = fitting
    mark = marks[0] if len(marks) == 1 else _customary_mark(present, delimiter)
    plain = str.maketrans({mark: ".", **dict.fromkeys(_GROUPING[mark], "")})
    numbers = {index: float(text.translate(plain)) for index, text in present.items()}
    for index, number in numbers.items():
        if not math.isfinite(number):
            raise NumberError(index, f"the value {texts[index]!r:.60} is too large to be a measurement.")
    return [numbers.get(index) for index in range(len(texts))]


def _customary_mark(present: dict[int, str], delimiter: str) -> Decimal:
    """Every mark has three digits after it, so it could be either kind."""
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
