"""A table's header and rows, from CSV in its dialects, Markdown, JSON Lines, or columns that spaces align."""

import csv
import io
import itertools
import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from orchestrator.analysis.axes import values_of
from orchestrator.importers.table_layout import SUMMARY, Layout
from orchestrator.model.errors import InputError

HEADER_WITHIN_LINES = 50
_GAPS = (r"\s{2,}", r"\s+")  # with the first, a name may have a space in it
_DELIMITERS = ",;\t|"
_RULE = re.compile(r"[\s|:]*-[\s|:-]*")
_NO_ROW = re.compile(r"[\s=+-]*|```.*|#(?!\d).*")  # between aligned rows
_NEEDS = (
    "A table has the columns `device` and `value`. Name others with --device and --value, or give --wide "
    "for a column for each device. A table of pairs has `a` and `b` in place of `device`."
)

Row = tuple[int, list[str]]  # its line, and its fields


class NoHeaderError(InputError):
    """No line has the columns that were sought."""


@dataclass
class Text:
    header: list[str]
    rows: Iterator[Row]
    delimiter: str = ","
    notes: list[str] = field(default_factory=list)  # complete once the rows are read


def split(path: Path, text: str, layout: Layout) -> Text:
    """Split the text into header and rows. The header is the first line that has the needed columns."""
    lines = io.StringIO(text, newline=None).readlines()
    if re.match(r'\s*\{\s*"', text):
        return _json_lines(path, lines)
    if re.match(r"\s*\[\s*\{", text):
        raise InputError(f"{path} is one JSON array. Give an object on each line, as `jq -c '.[]'` makes of it.")
    if re.match(r" +\S.*\n0 .*\n1 ", "".join(lines[:3])):  # pandas prints no heading over its index
        lines[0] = f"index  {lines[0]}"
    found = [
        (_fit(lines, number, delimiter, layout), number, delimiter)
        for delimiters in (_DELIMITERS, _GAPS)  # a title may well have the words "device" and "value" in it
        for number in range(min(len(lines), HEADER_WITHIN_LINES))
        for delimiter in delimiters
    ]
    filled = [line.strip() for line in lines[:HEADER_WITHIN_LINES] if line.strip()]
    if not filled:
        raise InputError(f"{path} is empty. {_NEEDS}")
    (needs_met, width), number, delimiter = max(found, key=lambda each: each[0])
    # If the user named columns, go on with the likeliest header, so that the error can say which one it lacks.
    if needs_met < 2 and not (width > 1 and (layout.device or layout.values)):
        likely = max(filled, key=lambda line: sum(word in line.casefold() for word in ("device", "value")))
        lacking = "a column for each device" if layout.wide else "`device` and `value`"
        raise NoHeaderError(f"{path} has no header with {lacking}; it has {likely[:100]!r}. {_NEEDS}")
    if delimiter in _GAPS:
        return _aligned(path, lines, number, layout)
    if _is_markdown(lines, number, delimiter):
        notes: list[str] = []
        return Text(_cells(lines[number]), _markdown_rows(lines, number, notes), delimiter, notes)
    return Text(_fields(lines[number], delimiter), _rows(path, lines[number + 1 :], number + 1, delimiter), delimiter)


def of_frame(frame: pd.DataFrame, numbers: Sequence[int], delimiter: str = ",") -> Text:
    rows = zip(*(values_of(column) for _, column in frame.items()), strict=True)
    texts = (["" if value is None else str(value).strip() for value in row] for row in rows)
    return Text([str(name).strip() for name in frame.columns], zip(numbers, texts, strict=True), delimiter)


def _json_lines(path: Path, lines: list[str]) -> Text:
    filled = {number: line for number, line in enumerate(lines, 1) if line.strip()}
    for number, line in filled.items():  # pandas would not say which line it is
        try:
            json.loads(line).keys()
        except (ValueError, AttributeError, RecursionError):
            text = (
                f"{path}, line {number}: {line.strip()[:60]!r} is no JSON object. Give one whole object on each line."
            )
            raise InputError(text) from None
    try:
        source = io.StringIO("".join(filled.values()))
        frame = pd.read_json(source, lines=True, dtype=False, precise_float=True)
    except ValueError as error:
        raise InputError(f"{path} can't be read as JSON Lines: {error}. Give its numbers as plain ones.") from None
    return of_frame(frame, list(filled))


def _aligned(path: Path, lines: list[str], header: int, layout: Layout) -> Text:
    """Read columns aligned by spaces, split at the gap that fits most rows. A row that doesn't fit is an error."""
    kept = {n: line.strip() for n, line in enumerate(lines[header:], header + 1) if not _NO_ROW.fullmatch(line.strip())}

    def misfits(gap: str) -> list[int]:
        width = len(_fields(lines[header], gap))
        return [number for number, line in kept.items() if len(_fields(line, gap)) != width]

    best = max(_fit(lines, header, gap, layout)[0] for gap in _GAPS)
    gap = min((gap for gap in _GAPS if _fit(lines, header, gap, layout)[0] == best), key=lambda gap: len(misfits(gap)))
    kept = {
        number: line for number, line in kept.items() if number == header + 1 or not SUMMARY.fullmatch(line.split()[0])
    }
    for number in misfits(gap):
        raise InputError(
            f"{path}, line {number}: {kept[number][:100]!r} does not fit the header's columns. "
            "Put two spaces between columns, and N/A where there is no value."
        )
    source = io.StringIO("\n".join(kept.values()))
    frame = pd.read_csv(
        source, sep=gap, engine="python", dtype=str, keep_default_na=False, quoting=csv.QUOTE_NONE, header=None
    )
    return of_frame(frame[1:].set_axis(list(frame.iloc[0]), axis="columns"), list(kept)[1:], " ")


def _fit(lines: list[str], number: int, delimiter: str, layout: Layout) -> tuple[int, int]:
    """Return how many of the two needed columns this line has as a header, and a width to break ties below two."""
    read = _cells if _is_markdown(lines, number, delimiter) else lambda line: _fields(line, delimiter)
    header = read(lines[number])
    if delimiter in _GAPS:  # any sentence has spaces, so a row of its width must follow
        below = (line for line in lines[number + 1 : number + 5] if not _NO_ROW.fullmatch(line.strip()))
        if not any(len(read(line)) == len(header) for line in below) or (not layout.wide and layout.fit(header) < 2):
            return 0, 0
    if not layout.wide:
        return (2, 0) if (needs_met := layout.fit(header)) == 2 else (needs_met, len(header))
    below = (line for line in itertools.islice(lines, number + 1, None) if any(read(line)))
    row = read(next((line for line in below if not _RULE.fullmatch(line)), ""))
    fits = sum(map(bool, header)) > 1 and len(row) == len(header) and any(re.match(r"[-+.]?\d", text) for text in row)
    return (2, 0) if fits else (0, 0)


def _fields(line: str, delimiter: str) -> list[str]:
    if delimiter in _GAPS:
        return re.split(delimiter, line.strip())
    reader = csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
    return [text.strip() for text in next(reader, [])]


def _rows(path: Path, lines: list[str], offset: int, delimiter: str) -> Iterator[Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    start = offset + 1
    try:
        for fields in reader:
            yield start, [text.strip() for text in fields]
            start = offset + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {start}: {error}. Check the quotes on that line.") from None


def _is_markdown(lines: list[str], number: int, delimiter: str) -> bool:
    return delimiter == "|" and any("|" in line and _RULE.fullmatch(line) for line in lines[number + 1 : number + 2])


def _cells(line: str) -> list[str]:
    cells = re.split(r"(?<!\\)\|", line.strip().removeprefix("|").removesuffix("|"))
    return [re.sub(r"\\(\W|_)", r"\1", cell.strip().strip("*`")) for cell in cells]


def _markdown_rows(lines: list[str], header: int, notes: list[str]) -> Iterator[Row]:
    """Yield the rows of a Markdown table, skipping the text around it and any table with other columns."""
    ours = True
    for number in range(header + 1, len(lines)):
        if _is_markdown(lines, number, "|") and "|" in lines[number]:
            ours = _cells(lines[number].casefold()) == _cells(lines[header].casefold())
            notes += [] if ours else [f"the table on line {number + 1} has other columns, and is passed over."]
        elif ours and "|" in lines[number] and not _RULE.fullmatch(lines[number]):
            yield number + 1, _cells(lines[number])
