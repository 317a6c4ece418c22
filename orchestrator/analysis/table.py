"""Another tool's numbers, as people save them: CSV in its dialects, or Parquet."""

import csv
import io
import itertools
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.analysis.axes import NAMED_AXES, axes_of, values_of
from orchestrator.analysis.numbers import Decimal, NumberError, parse_numbers
from orchestrator.model.columns import RESERVED
from orchestrator.model.errors import InputError, suggest

MAX_BYTES = 64 * 2**20
MAX_ROWS = 1_000_000
HEADER_WITHIN_LINES = 50
_DELIMITERS = ",;\t|"
_ALIASES = {"model": "board", "hostname": "host", "node": "host"}
_SUMMARY_ROW = re.compile(r"(grand |sub)?(totals?|sum|average|avg|mean|median):?", re.IGNORECASE)
_NEEDS = "A table has the columns `device` and `value`, and may have `board` (or `model`), `metric` and `host`."

_Row = tuple[int, list[str]]  # its line, and its fields


@dataclass(frozen=True)
class Table:
    metrics: pd.DataFrame  # as `find_outliers` takes it
    axes: list[str]
    notes: list[str]  # choices that the reader made, which its user should hear of


def read_table(path: Path, axes: Sequence[str] = (), decimal: Decimal | None = None) -> Table:
    """`axes` names further columns that peers must share. Other columns are left out."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Give a run's folder or a table.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES // 2**20} MiB. Keep a row per device and metric.")
    if data.startswith(b"PAR1"):
        frame = _read_parquet(path, data)
        if {"cell_id", "void", "metric", "value"} <= set(frame.columns):  # a run's own metrics.parquet
            return Table(frame, axes_of(frame), [])
        fields = zip(*(values_of(frame[name]) for name in frame.columns), strict=True)
        rows = [(n, ["" if v is None else str(v).strip() for v in row]) for n, row in enumerate(fields, 1)]
        return _Reader(path, "row", list(map(str, frame.columns)), axes).table(rows, ",", decimal)

    try:
        text = unicodedata.normalize("NFC", data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line} is not UTF-8 text. Save the table as CSV UTF-8.") from None
    delimiter, header, body = _split(path, text)
    return _Reader(path, "line", header, axes).table(body, delimiter, decimal)


def _read_parquet(path: Path, data: bytes) -> pd.DataFrame:
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        if file.metadata.num_rows > MAX_ROWS:
            raise InputError(f"{path} has more than {MAX_ROWS:,} rows. Keep a row per device and metric.")
        frame: pd.DataFrame = file.read().to_pandas()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a whole Parquet file: {error}. Write it again.") from None
    return frame.reset_index(drop=not any(frame.index.names))


def _split(path: Path, text: str) -> tuple[str, list[str], Iterator[_Row]]:
    """The header is the first line that names both columns, and it shows the delimiter."""
    lines = io.StringIO(text, newline=None).readlines()
    for number, line in enumerate(itertools.islice(lines, HEADER_WITHIN_LINES), 1):
        for delimiter in _DELIMITERS:
            header = next(csv.reader([line[: csv.field_size_limit()]], delimiter=delimiter, skipinitialspace=True))
            if {"device", "value"} <= {name.strip().casefold() for name in header}:
                return delimiter, header, _rows(path, lines[number:], number, delimiter)
    filled = [line.strip() for line in lines[:HEADER_WITHIN_LINES] if line.strip()]
    if not filled:
        raise InputError(f"{path} is empty. {_NEEDS}")
    likely = max(filled, key=lambda line: sum(word in line.casefold() for word in ("device", "value")))
    raise InputError(f"{path} has no header with `device` and `value`; it has {likely[:100]!r}. {_NEEDS}")


def _rows(path: Path, lines: list[str], offset: int, delimiter: str) -> Iterator[_Row]:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    start = offset + 1
    try:
        for fields in reader:
            yield start, [field.strip() for field in fields]
            start = offset + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"{path}, line {start}: {error}. Check the quotes on that line.") from None


class _Reader:
    def __init__(self, path: Path, unit: str, header: list[str], axes: Sequence[str]) -> None:
        self._path, self._unit = path, unit
        self._header = [name.strip().casefold() for name in header]
        names = [
            _ALIASES[name] if name in _ALIASES and _ALIASES[name] not in self._header else name for name in self._header
        ]
        asked = [axis.strip().casefold() for axis in axes]
        for name in ("device", "value", *asked):
            if name not in names:
                raise InputError(f"{path} has no column {name!r}. {suggest(name, filter(None, names))}")
        own = ("host", "device", "board", "metric", "better", "value")
        if taken := sorted(RESERVED.intersection(asked).difference(own)):
            raise InputError(f"--axis {taken[0]}: that is the name of a result column. Rename it in {path}.")
        self._axes = [n for n in dict.fromkeys([*NAMED_AXES, *asked]) if n in names and n not in own]
        self._places = {name: names.index(name) for name in (*own, *self._axes) if name in names}
        for name in self._places:
            if names.count(name) > 1:
                raise InputError(f"{path} has {names.count(name)} columns for {name!r}. Keep one.")
        self._notes: list[str] = []

    def _error(self, number: int, message: str) -> InputError:
        return InputError(f"{self._path}, {self._unit} {number}: {message}")

    def table(self, body: Iterator[_Row] | list[_Row], delimiter: str, decimal: Decimal | None) -> Table:
        rows = list(itertools.islice((row for row in body if self._holds_data(*row)), MAX_ROWS + 1))
        if not 0 < len(rows) <= MAX_ROWS:
            size = f"more than {MAX_ROWS:,} rows" if rows else "a header and no rows"
            raise InputError(f"{self._path} has {size}. Give it a row per device and metric.")
        width = len(self._header)
        rows = [(number, fields + [""] * (width - len(fields))) for number, fields in rows]
        texts = {name: [fields[place] for _, fields in rows] for name, place in self._places.items()}
        try:
            values = parse_numbers(texts.pop("value"), delimiter, decimal)
        except NumberError as error:
            raise self._error(rows[error.index][0], str(error)) from None
        for name, column in list(texts.items()):
            if name != "device" and not any(column):
                del texts[name]
            elif "" in column and name not in NAMED_AXES:
                raise self._error(rows[column.index("")][0], f"the {name} is empty. Fill it in on every row.")
        frame = pd.DataFrame(texts).assign(value=pd.Series(values, dtype=float))
        for name in frame.columns.intersection(["board", "better", "grid"]):
            frame[name] = frame[name].str.casefold()
        if "metric" in frame:  # GFLOPS and gflops are one metric, under its first spelling
            frame["metric"] = frame["metric"].groupby(frame["metric"].str.casefold()).transform("first")
        if "better" in frame and not (known := frame["better"].isin(["higher", "lower", "none"])).all():
            first = int(known.argmin())
            raise self._error(rows[first][0], f"better is {texts['better'][first]!r}. Write higher or lower.")
        self._note_repeats(frame, rows)
        return Table(frame, [axis for axis in self._axes if axis in frame], self._notes)

    def _holds_data(self, number: int, fields: list[str]) -> bool:
        if not any(fields) or [field.casefold() for field in fields] == self._header:
            return False
        if fields[0].startswith("#") and not re.match(r"#\d", fields[0]):  # "#3" may be a device
            return False
        width = len(self._header)
        if any(fields[width:]) or len(fields) <= max(self._places["value"], self._places["device"]):
            hint = "Quote a value that holds the delimiter." if fields[width:] else "Complete it or delete it."
            raise self._error(number, f"{fields!r:.100} does not fit the header's {width} columns. {hint}")
        if _SUMMARY_ROW.fullmatch(label := fields[self._places["device"]]):
            self._notes.append(f"{self._path}, {self._unit} {number}: {label!r} is no device, and is left out.")
            return False
        return True

    def _note_repeats(self, frame: pd.DataFrame, rows: list[_Row]) -> None:
        keys = [name for name in frame.columns if name != "value"]
        repeated = frame.duplicated(keys)
        if not repeated.any():
            return
        again = int(repeated.argmax())
        first = int((frame[keys] == frame[keys].iloc[again]).all(axis="columns").argmax())
        differing = [
            name
            for place, name in enumerate(self._header)
            if place not in self._places.values() and rows[first][1][place] != rows[again][1][place]
        ]
        note = f"{self._path}: {frame['device'].iloc[again]} has several rows, and counts with their median."
        if differing:
            note += f" They differ in {differing[0]!r}: if that is a setting, give --axis to keep them apart."
        self._notes.append(note)
