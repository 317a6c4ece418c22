"""Finds matrices in a text, as p2pBandwidthLatencyTest and nvbandwidth print them or as people save them."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from orchestrator.importers.table_layout import SUMMARY
from orchestrator.importers.table_text import HEADER_WITHIN_LINES, Row
from orchestrator.model.errors import InputError

SPACES = " "
_DELIMITERS = ("\t", ",", ";", "|", SPACES)  # spaces last, since they can't show an empty cell
# What only those tools print. Markdown may have eaten the corner's backslash.
TOOL_MARK = re.compile(r"P2P=(?:En|Dis)abled|P2P Connectivity|[CG]PU\((?:row|column)\)|\bD\\+D\b")
_TOOL_CORNER = re.compile(r"D\\*D|GPU|CPU")
_TITLE = re.compile(
    r"matrix|bandwidth ?(?!latency)\b|\blatency|\b[kmgt]i?b(/s|ps)|[(\[][mun\N{MICRO SIGN}]?s[)\]]", re.I
)
_TEST = re.compile(r"Running (\w+)\.")
_NO_ROW = re.compile(r"[\s,;|:-]*|\s*```.*")


@dataclass(frozen=True)
class Matrix:
    line: int  # the line number of its header
    title: str
    test: str  # the test that nvbandwidth was running
    corner: str
    labels: list[str]
    rows: list[Row]  # without their labels: as many as there are columns, or just one
    delimiter: str
    is_tools: bool  # it was printed by one of those two tools


def find_matrices(path: Path, text: str) -> Iterator[Matrix]:
    """Yield the matrices in the text. A tool's may be anywhere; any other must be square, with matching labels."""
    text = text.replace("\N{NO-BREAK SPACE}", " ")  # as copied from a web page
    lines = [(n, line.rstrip()) for n, line in enumerate(io.StringIO(text, newline=None), 1)]
    lines = [(n, line) for n, line in lines if not _NO_ROW.fullmatch(line)]
    place, title, test = 0, "", ""
    end = len(lines) if TOOL_MARK.search(text) else min(len(lines), HEADER_WITHIN_LINES)
    while place < end:
        tried = (_matrix_at(path, lines, place, delimiter, title, test) for delimiter in _DELIMITERS)
        if matrix := next(filter(None, tried), None):
            yield matrix
            place += 1 + len(matrix.rows)
            title, end = matrix.title if matrix.corner == "GPU" else "", len(lines)  # its CPU half has no title
        else:
            line = lines[place][1].strip(' \t,;|#*"')
            title = line if _TITLE.search(line) else ""
            test = match[1] if (match := _TEST.search(line)) else test
            place += 1


def _fields(line: str, delimiter: str) -> list[str]:
    if delimiter == SPACES:
        return line.split()
    if delimiter == "|":
        line = line.strip().removeprefix("|").removesuffix("|")
    reader = csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True)
    return [text.strip().strip("*`") for text in next(reader, [])]


def _matrix_at(
    path: Path, lines: list[tuple[int, str]], place: int, delimiter: str, title: str, test: str
) -> Matrix | None:
    number, line = lines[place]
    header = _fields(line, delimiter)
    if "(column)" in title:
        header = [name.removeprefix("GPU") for name in header]
    while header and not header[-1]:
        header.pop()
    first = _fields(lines[place + 1][1], delimiter)[:1] if place + 1 < len(lines) else []
    has_corner = not (header[:1] == first or header[:2] == ["0", "1"])
    corner, labels = (header[0], header[1:]) if has_corner and header else ("", header)
    if len(labels) < 2 or len(set(labels)) < len(labels) or "" in labels:
        return None
    is_marked = TOOL_MARK.search(f"{title} {corner}") and (not corner or _TOOL_CORNER.fullmatch(corner))
    is_tools = bool(is_marked) and all(map(str.isdecimal, labels))

    rows: list[Row] = []
    for label, (row_number, text) in zip(labels, lines[place + 1 : place + 1 + len(labels)], strict=False):
        name, *cells = _fields(text, delimiter) or [""]
        if label.casefold() not in (name.casefold(), name.removeprefix("GPU")):
            break
        rows.append((row_number, cells))
    is_one_row = is_tools and len(rows) == 1 and "(column)" in title and _is_closed(lines, place + 2, title)
    if len(rows) < len(labels) and not is_one_row:
        if is_tools:
            raise InputError(
                f"{path}, line {number}: this matrix has {len(labels)} columns, and its row {labels[len(rows)]} is "
                "missing. Give the whole of it."
            )
        return None
    for _, text in lines[place + 1 + len(rows) : place + 2 + len(rows)] if not is_tools else ():
        more = _fields(text, delimiter)
        if len(more) > len(labels) and more[1][:1].isdigit() and more[1:] != labels and not SUMMARY.fullmatch(more[0]):
            return None  # it has more rows than columns
    for row_number, cells in rows:
        if delimiter != SPACES and not is_tools:  # half a matrix may lack its empty cells
            cells.extend([""] * (len(labels) - len(cells)))
        if len(cells) < len(labels) or any(cells[len(labels) :]):
            raise InputError(
                f"{path}, line {row_number}: this row has {len(cells)} values, and the matrix {len(labels)} columns. "
                "Write N/A where there is no value."
            )
    rows = [(row_number, cells[: len(labels)]) for row_number, cells in rows]
    return Matrix(number, title, test, corner, labels, rows, delimiter, is_tools)


def _is_closed(lines: list[tuple[int, str]], place: int, title: str) -> bool:
    """Return whether a matrix of one row is complete, and not the start of one that was cut short."""
    return "GPU(row)" not in title or any(text.startswith(("SUM", "&&&&")) for _, text in lines[place : place + 1])
