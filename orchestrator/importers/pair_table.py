"""A table with a row for each pair: its two ends, what was measured, and perhaps its class of path."""

import itertools
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.analysis.links import Pair
from orchestrator.importers.numbers import MISSING, Decimal, NumberError, parse_numbers
from orchestrator.importers.pair_set import PairFile, PairSet
from orchestrator.importers.table import MAX_ROWS, UNIT
from orchestrator.importers.table_layout import SUMMARY, Layout, without_unit
from orchestrator.importers.table_text import Row, Text
from orchestrator.model.better import inferred_better, is_speed
from orchestrator.model.errors import InputError, suggest
from orchestrator.model.experiment import Better
from orchestrator.model.words import listing, one_line

_NOUN = re.compile(r"(?:gpu|device|dev|host|node|rank|card|chip|nic)?(?:id|name)?")
_ENDS = (
    *(("a", "b"), ("1", "2"), ("i", "j"), ("src", "dst"), ("src", "dest"), ("source", "destination")),
    *(("source", "target"), ("source", "dest"), ("from", "to"), ("sender", "receiver"), ("client", "server")),
    *(("local", "remote"), ("first", "second"), ("", "peer")),
)
_BOTH_ENDS = ("pair", "gpupair", "hostpair", "nodepair", "devicepair", "link")
_JOINTS = (r"<->|<>|->|>|\N{LEFT RIGHT ARROW}|\N{RIGHTWARDS ARROW}", r",|\s+-\s+", r"\s+", r"[-\N{EN DASH}]")
_PATHS = ("path", "pathclass", "class", "topology", "topo", "linktype", "link", "connection")
# Pairs that differ in one of these are never peers.
_SETTING = re.compile(r"host|hostname|node|workload|test|(?:message|msg|buffer)?(?:size(?:[kmg]i?b|bytes)?|bytes)")
_NO_MEASUREMENT = re.compile(r"^(?:time|timestamp|date|run|repeat|round|index|iter\w*|)$|std|sigma|variance")


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", without_unit(name).casefold())


def end_columns(header: Sequence[str]) -> list[int]:
    """Return the indices of the columns with a pair's two ends, or of the one column that holds both."""
    names = list(map(_plain, header))

    def place(word: str) -> int | None:
        spelling = re.compile(f"{word}{_NOUN.pattern}|{_NOUN.pattern}{word}")
        return next((place for place, name in enumerate(names) if name and spelling.fullmatch(name)), None)

    # If gpu1 and gpu2 come with gpu0 or gpu3, they are columns of devices and not the two ends of a pair.
    numbered = sum(bool(_NOUN.fullmatch(name.rstrip("0123456789")) and name[-1:].isdigit()) for name in names)
    for one, other in _ENDS:
        a, b = place(one), place(other)
        if a is not None and b is not None and (one != "1" or numbered == 2):
            return [a, b]
    return [names.index(name) for name in _BOTH_ENDS if name in names][:1]


@dataclass(frozen=True)
class PairLayout(Layout):
    def fit(self, header: Sequence[str]) -> int:
        ends = end_columns(header)
        return 2 if ends and len(header) > len(ends) else 0


class PairReader:
    def __init__(self, path: Path, unit: str, text: Text, decimal: Decimal | None) -> None:
        self._path, self._unit, self._text, self._decimal = path, unit, text, decimal
        self._header, self._names = text.header, list(map(_plain, text.header))
        self._ends = end_columns(text.header)
        self._notes: list[str] = []

    def read(self, values: Sequence[str], axes: Sequence[str]) -> PairFile:
        rows = [row for row in self._rows() if len(set(self._ends_of(row))) == 2]  # a member with itself is no link
        named = [self._place(name) for name in values]
        free = [place for place in range(len(self._header)) if place not in (*self._ends, *named)]
        path, metric = self._first(_PATHS, free), self._first(["metric"], free)
        settings = [*map(self._place, axes), *(place for place in free if _SETTING.fullmatch(self._names[place]))]
        settings = list(dict.fromkeys(settings))
        free = [place for place in free if place not in (*settings, path, metric)]
        columns = list(dict.fromkeys(named)) or self._measurements(rows, free)
        if unused := [repr(self._header[place]) for place in free if place not in columns and self._header[place]]:
            self._notes.append(f"passed over {listing(unused, 30)}. To use a column, give --value or --axis.")

        ends = [self._ends_of(row) for row in rows]
        groups: dict[tuple[int, str, str], list[int]] = defaultdict(list)
        for column, (index, (_, fields)) in itertools.product(columns, enumerate(rows)):
            name = without_unit(self._header[column])
            if metric is not None and fields[metric]:
                name = f"{fields[metric]} {name}" if len(columns) > 1 else fields[metric]
            setting = " ".join(f"{self._header[place]}={fields[place]}" for place in settings)
            groups[column, name, setting].append(index)
        sets, complete = [], True
        numbers = {column: self._numbers(rows, column, metric) for column in columns}
        for (column, name, setting), indices in groups.items():
            pairs = [
                Pair(*ends[index], value, None if path is None else _path(rows[index][1][path]))
                for index in indices
                if (value := numbers[column][index]) is not None
            ]
            better = self._better(name, column, [rows[index][1][column] for index in indices])
            found = PairSet(name, better, pairs, list(dict.fromkeys(e for n in indices for e in ends[n])), setting)
            measured = {frozenset(pair[:2]) for pair in pairs}
            if missing := ["-".join(ends[index]) for index in indices if frozenset(ends[index]) not in measured]:
                self._notes.append(f"{found.name} has no value for {listing(missing)}.")
                complete = False
            if unused and len({pair[:2] for pair in pairs}) < len(pairs):
                self._notes.append("a pair's rows count with their median. If that mixes settings, give --axis.")
            sets.append(found)
        notes = dict.fromkeys([*self._notes, *self._text.notes])
        return PairFile(sets, [f"{self._path}: {note}" for note in notes], complete)

    def _error(self, number: int, message: str) -> InputError:
        return InputError(f"{self._path}, {self._unit} {number}: {message}")

    def _rows(self) -> list[Row]:
        width, rows = len(self._header), []
        for number, fields in itertools.islice(self._text.rows, MAX_ROWS + 1):
            if not any(fields) or re.match(r"```|#(?!\d)", fields[0]) or list(map(_plain, fields)) == self._names:
                continue
            if SUMMARY.fullmatch(next(filter(None, fields))):
                continue
            if any(fields[width:]) or len(fields) <= len(self._ends):
                hint = "Quote a value that holds the delimiter." if len(fields) > width else "Complete it or delete it."
                raise self._error(number, f"{fields!r:.100} does not fit the header's {width} columns. {hint}")
            rows.append((number, fields + [""] * (width - len(fields))))
        if not 0 < len(rows) <= MAX_ROWS:
            size = f"more than {MAX_ROWS:,} rows" if rows else "a header and no rows"
            raise InputError(f"{self._path} has {size}. Give it a row for each pair.")
        return rows

    def _place(self, name: str) -> int:
        if _plain(name) not in self._names:
            raise InputError(f"{self._path} has no column {name!r}. {suggest(name, filter(None, self._header))}")
        return self._names.index(_plain(name))

    def _first(self, names: Sequence[str], places: Sequence[int]) -> int | None:
        return next((place for name in names for place in places if self._names[place] == name), None)

    def _measurements(self, rows: list[Row], free: list[int]) -> list[int]:
        """Return the columns to rank: `value`, or those named like speeds or times, or the only numeric one."""
        numeric = [place for place in free if any(re.match(r"[-+.]?\d", fields[place]) for _, fields in rows)]
        likely = [place for place in numeric if not _NO_MEASUREMENT.search(self._names[place])]
        columns = (
            [place for place in free if self._names[place] == "value"]
            or [place for place in likely if is_speed(self._header[place]) or "bw" in self._names[place]]
            or (likely if len(likely) == 1 else [])
        )
        if not columns:
            names = suggest("", [self._header[place] for place in numeric])
            raise InputError(f"{self._path} is a table of pairs. Name the column to rank with --value. {names}".strip())
        for place in columns:
            if self._header.count(self._header[place]) > 1:
                raise InputError(f"{self._path} has several columns for {self._header[place]!r}. Keep one.")
        return columns

    def _ends_of(self, row: Row) -> tuple[str, str]:
        ends = [row[1][place] for place in self._ends]
        if len(ends) == 1:
            splits = (re.split(joint, ends[0].strip("()[]")) for joint in _JOINTS)
            ends = next((found for found in splits if len(found) > 1), ends)
        ends = [one_line(end) for end in ends]
        if len(ends) != 2 or not all(ends):
            given = ", ".join(row[1][place] for place in self._ends)
            raise self._error(row[0], f"{given!r:.60} is not the two ends of a pair. Give columns `a` and `b`.")
        return ends[0], ends[1]

    def _numbers(self, rows: list[Row], column: int, metric: int | None) -> list[float | None]:
        metrics = None if metric is None else [fields[metric] for _, fields in rows]
        try:
            texts = [fields[column] for _, fields in rows]
            numbers = parse_numbers(texts, self._text.delimiter, self._decimal, metrics)
        except NumberError as error:
            raise self._error(rows[error.index][0], str(error)) from None
        for (number, _), value in zip(rows, numbers, strict=True):
            if value is not None and value < 0:
                raise self._error(number, f"{value:g} is below zero. Correct it, or empty it.")
        return numbers

    def _better(self, name: str, column: int, texts: list[str]) -> Better:
        heading = self._header[column]
        source = heading if heading.endswith(("]", ")")) else next((text for text in texts if text[:1].isdigit()), "")
        if inferred_better(name, match[1] if (match := UNIT.search(source)) else "") == "higher":
            return "higher"
        self._notes.append(f"lower is taken to be better for {name}.")
        return "lower"


def _path(text: str) -> str | None:
    return None if MISSING.fullmatch(text) else text.upper()
