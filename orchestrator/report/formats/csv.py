"""CSV in which a spreadsheet finds no formula, whether it splits lines at commas, semicolons or tabs."""

import csv
import io
import re
from collections.abc import Iterable, Sequence

# Quotes protect a field only from a reader that splits at commas. So every place where any reader may begin a field is
# checked.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@])""")
_NUMBER = re.compile(r"[+-]?[\d.]*(?:e[+-]?\d+)?")  # or a lone dash
_CALL = re.compile(r"[(|!]")  # what a formula needs, to do anything but add up


def to_csv(rows: Iterable[Sequence[str]]) -> str:
    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows(map(_as_text, rows))
    return file.getvalue()


def _as_text(row: Sequence[str]) -> list[str]:
    # Split at semicolons, a whole line may be one field, which a negative number would then begin as a formula.
    first_is_safe = not any(map(_CALL.search, row))
    return [
        text if _NUMBER.fullmatch(text) and (index or first_is_safe) else _FORMULA.sub(r"\1'", text)
        for index, text in enumerate(row)
    ]
