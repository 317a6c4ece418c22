"""What fits across an A4 sheet. Paper can't scroll, and CSS can't carry a table's columns over."""

import math
from collections.abc import Sequence

from orchestrator.report.sections.section import TextTable

LONG_WORD = 14  # characters. A longer one may break anywhere
_SHEET = 100  # characters of a plain table, at the size of print
_GAP = 1  # between columns


def even_parts(length: int, most: int) -> list[slice]:
    """Return as few slices as possible, alike in size, so that no column is left on its own."""
    size = math.ceil(length / math.ceil(length / most))
    return [slice(start, start + size) for start in range(0, length, size)]


def has_long_word(text: str) -> bool:
    return len(text) > LONG_WORD and any(len(word) > LONG_WORD for word in text.split())


def is_crowded(table: TextTable) -> bool:
    """Return whether the table fits the sheet only if even short words break."""
    return sum(map(_width, zip(table.header, *table.rows, strict=True))) > _SHEET


def _width(column: Sequence[str]) -> int:
    return _GAP + min(LONG_WORD, max((len(word) for text in column for word in text.split()), default=0))
