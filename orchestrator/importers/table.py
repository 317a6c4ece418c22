"""Another tool's numbers, as tools write them and people save them: as text of several kinds, or as Parquet."""

import itertools
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from orchestrator.analysis.axes import axes_of
from orchestrator.analysis.speeds import UNNAMED_METRIC
from orchestrator.importers.numbers import Decimal, NumberError, parse_numbers
from orchestrator.importers.table_layout import (
    CONDITIONS,
    SUMMARY,
    TEMPERATURE,
    WHEN,
    Columns,
    Layout,
    LayoutError,
    find_columns,
    without_unit,
)
from orchestrator.importers.table_text import Row, Text, of_frame, split
from orchestrator.importers.times import parse_times
from orchestrator.model.better import inferred_better
from orchestrator.model.columns import NAMED_AXES
from orchestrator.model.errors import InputError
from orchestrator.model.quantity import parse_quantity
from orchestrator.model.versions import known_version
from orchestrator.model.words import listing

MAX_BYTES = 64 * 2**20
MAX_ROWS = 1_000_000
MAX_COLUMNS_NAMED = 30
PARQUET = b"PAR1"
_LOST_GPU = re.compile("Unable to determine the device handle")  # nvidia-smi prints this in place of a lost GPU's row
_TIME_OF_DAY = re.compile(r"\d\d?:\d\d")
UNIT = re.compile(r"(?<=[\d\s\[(])([^\W\d][\w/]*)[])]?$")  # the unit after a value, or in brackets after a name


@dataclass(frozen=True)
class Table:
    metrics: pd.DataFrame  # as `find_outliers` takes it
    axes: list[str]
    notes: list[str]  # choices that the reader made, which its user should hear of
    complete: bool = True  # False where it names a device that could not be read


def read_table(
    path: Path, axes: Sequence[str] = (), decimal: Decimal | None = None, layout: Layout = Layout()
) -> Table:
    """Read a table of devices. `axes` names further columns that peers must share; a note lists unused columns."""
    return parse_table(path, read_bytes(path), axes, decimal, layout)


def read_bytes(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}. Give a run's folder or a table.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path} is larger than {MAX_BYTES // 2**20} MiB. Keep a row per device and metric.")
    return data


def parse_table(path: Path, data: bytes, axes: Sequence[str], decimal: Decimal | None, layout: Layout) -> Table:
    if data.startswith(PARQUET):
        frame = read_parquet(path, data)
        if {"cell_id", "void", "metric", "value"} <= set(frame.columns) and replace(
            layout, dated=False
        ) == Layout():  # a run's own metrics.parquet
            return Table(frame, axes_of(frame), [])
        return _Reader(path, "row", of_frame(frame, range(1, len(frame) + 1)), layout).table(axes, decimal)
    return _Reader(path, "line", split(path, decoded(path, data), layout), layout).table(axes, decimal)


def decoded(path: Path, data: bytes) -> str:
    try:
        return unicodedata.normalize("NFC", data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{path}, line {line} is not UTF-8 text. Save the table as CSV UTF-8.") from None


def read_parquet(path: Path, data: bytes) -> pd.DataFrame:
    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        if file.metadata.num_rows > MAX_ROWS:
            raise InputError(f"{path} has more than {MAX_ROWS:,} rows. Keep a row per device and metric.")
        frame: pd.DataFrame = file.read().to_pandas()
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} is not a whole Parquet file: {error}. Write it again.") from None
    return frame.reset_index(drop=not any(frame.index.names))


class _Reader:
    def __init__(self, path: Path, unit: str, text: Text, layout: Layout) -> None:
        self._path, self._unit, self._text, self._layout = path, unit, text, layout
        self._header = text.header
        self._notes: list[str] = []
        self._complete = True

    def table(self, axes: Sequence[str], decimal: Decimal | None) -> Table:
        rows = list(itertools.islice((row for row in self._text.rows if self._holds_data(row[1])), MAX_ROWS + 1))
        width = len(self._header)
        try:
            padded = [fields + [""] * (width - len(fields)) for _, fields in rows]
            columns = find_columns(self._header, padded, self._layout, axes)
        except LayoutError as error:
            raise InputError(f"{self._path} {error}") from None
        self._check_widths(rows, columns)
        rows = self._without_summaries(list(zip((number for number, _ in rows), padded, strict=True)), columns)
        if not 0 < len(rows) * len(columns.values) <= MAX_ROWS:
            size = f"more than {MAX_ROWS:,} values" if rows else "a header and no rows"
            raise InputError(f"{self._path} has {size}. Give it a row per device and metric.")

        keys = self._keys(rows, columns)
        if self._layout.wide:  # a row has one unit, and the whole table one decimal mark
            frame = pd.concat([keys.assign(device=without_unit(self._header[place])) for place in columns.values])
            metrics = list(frame["metric"]) if "metric" in frame else None
            frame["value"] = self._numbers(rows, columns.values, decimal, metrics)
        else:
            frame = pd.concat([self._long(keys, rows, columns, place, decimal) for place in columns.values])
        if "metric" in frame:  # GFLOPS and gflops are one metric, under its first spelling
            frame["metric"] = frame["metric"].groupby(frame["metric"].str.casefold().to_numpy()).transform("first")
        if "better" not in frame and "lower" in (directions := self._directions(frame, rows, columns)):
            frame["better"] = directions
        self._note_repeats(frame, rows, columns)
        self._note_columns(columns)
        return Table(
            frame.reset_index(drop=True), [axis for axis in columns.axes if axis in frame], self._notes, self._complete
        )

    def _error(self, number: int, message: str) -> InputError:
        return InputError(f"{self._path}, {self._unit} {number}: {message}")

    def _holds_data(self, fields: list[str]) -> bool:
        if _LOST_GPU.match(fields[0] if fields else ""):
            self._notes.append(f"{self._path}: a GPU is missing from it: {', '.join(fields)[:200]}")
            self._complete = False
            return False
        if (
            not any(fields)
            or fields[0].startswith("```")
            or (len(fields) == len(self._header) and all(map(_same, fields, self._header)))
        ):
            return False
        return not fields[0].startswith("#") or bool(re.match(r"#\d", fields[0]))  # "#3" may be a device

    def _check_widths(self, rows: list[Row], columns: Columns) -> None:
        width, needed = len(self._header), max(*columns.values, columns.keys.get("device", 0))
        for number, fields in rows:
            if any(fields[width:]) or len(fields) <= needed:
                hint = "Quote a value that holds the delimiter." if len(fields) > width else "Complete it or delete it."
                raise self._error(number, f"{fields!r:.100} does not fit the header's {width} columns. {hint}")

    def _without_summaries(self, rows: list[Row], columns: Columns) -> list[Row]:
        place = columns.keys.get("device", 0)
        kept = [row for row in rows if not SUMMARY.fullmatch(row[1][place])]
        if self._layout.wide and not kept:  # each device's mean is all that there is
            return rows
        for number, fields in rows if len(kept) < len(rows) else ():
            if SUMMARY.fullmatch(label := fields[place]):
                what = "a summary" if self._layout.wide else "no device"
                self._notes.append(f"{self._path}, {self._unit} {number}: {label!r} is {what}, and is left out.")
        return kept

    def _keys(self, rows: list[Row], columns: Columns) -> pd.DataFrame:
        """Return the columns that say which device and metric each row is about, indexed by the row's position."""
        frame = pd.DataFrame(index=range(len(rows)))
        for name, place in columns.keys.items():
            column = [fields[place] for _, fields in rows]
            if name != "device" and not any(column):
                continue
            if name == "host" and self._layout.dated:  # in a history, the host is not part of a device's name
                column = [text or None for text in column]  # type: ignore[misc]
            elif "" in column and name not in NAMED_AXES:
                raise self._error(rows[column.index("")][0], f"the {name} is empty. Fill it in on every row.")
            frame[name] = column
        for name in frame.columns.intersection(["board", "better", "grid"]):
            frame[name] = frame[name].str.casefold()
        if "firmware" in frame:
            frame["firmware"] = frame["firmware"].map(known_version)
            if frame["firmware"].nunique(dropna=False) > 1:
                self._notes.append(f"{self._path}: devices with other firmware, or unknown firmware, are no peers.")
        if "better" in frame and not (known := frame["better"].isin(["higher", "lower", "none"])).all():
            number, fields = rows[int(known.argmin())]
            raise self._error(number, f"better is {fields[columns.keys['better']]!r}. Write higher or lower.")
        for name, place in columns.facts.items():
            quantities = (parse_quantity(fields[place]) for _, fields in rows)
            frame[name] = pd.Series([quantity and quantity.value for quantity in quantities], dtype=float)
        return frame.assign(**self._history(rows, columns)) if self._layout.dated else frame

    def _history(self, rows: list[Row], columns: Columns) -> dict[str, Any]:
        texts, *more = ([fields[place] for _, fields in rows] for place in columns.when)
        if more and all(map(_TIME_OF_DAY.match, more[0])):
            texts = list(map(" ".join, zip(texts, more[0], strict=True)))
        else:
            del columns.when[1:]  # beside a date, `time` may be how long it took
        try:
            found: dict[str, Any] = {WHEN: parse_times(texts)}
        except NumberError as error:
            raise self._error(rows[error.index][0], str(error)) from None
        for name, place in columns.conditions.items():
            read = _degrees if name == TEMPERATURE else known_version
            found[CONDITIONS + name] = pd.Series([read(fields[place]) for _, fields in rows])
        return found

    def _long(
        self, keys: pd.DataFrame, rows: list[Row], columns: Columns, place: int, decimal: Decimal | None
    ) -> pd.DataFrame:
        name, metrics = without_unit(self._header[place]), list(keys["metric"]) if "metric" in keys else None
        frame = keys.assign(value=self._numbers(rows, [place], decimal, metrics))
        if metrics and len(columns.values) > 1:
            return frame.assign(metric=frame["metric"] + f" {name}")
        return (
            frame if metrics or (name.casefold() == "value" and len(columns.values) == 1) else frame.assign(metric=name)
        )

    def _numbers(
        self, rows: list[Row], places: list[int], decimal: Decimal | None, metrics: list[str] | None
    ) -> "np.ndarray[Any, Any]":
        texts = [fields[place] for place in places for _, fields in rows]
        try:
            return np.array(parse_numbers(texts, self._text.delimiter, decimal, metrics), dtype=float)
        except NumberError as error:
            raise self._error(rows[error.index % len(rows)][0], str(error)) from None

    def _directions(self, frame: pd.DataFrame, rows: list[Row], columns: Columns) -> list[str]:
        """Return "higher" or "lower" for each row, from its metric's name and the first unit that the metric has."""
        names = list(frame["metric"]) if "metric" in frame else [UNNAMED_METRIC] * len(frame)
        texts = ((fields[place], self._header[place]) for place in columns.values for _, fields in rows)
        units = dict.fromkeys(names, "")
        for name, (text, heading) in zip(names, texts, strict=True):
            source = heading if heading.endswith(("]", ")")) else text if text[:1].isdigit() else ""
            units[name] = units[name] or (match[1] if (match := UNIT.search(source)) else "")
        better = {name: inferred_better(name, unit) for name, unit in units.items()}
        # A temperature is inferred as "none", but whoever puts one in a table wants it ranked, with lower as better.
        if lower := [name for name in better if better[name] != "higher"]:
            self._notes.append(f"{self._path}: lower is taken to be better for {listing(lower)}.")
        return ["lower" if name in lower else "higher" for name in names]

    def _note_repeats(self, frame: pd.DataFrame, rows: list[Row], columns: Columns) -> None:
        keys = frame.drop(columns="value").astype(str).fillna("")
        repeated = keys.duplicated()
        if not repeated.any():
            return
        again = int(repeated.argmax())
        first = int((keys == keys.iloc[again]).all(axis="columns").argmax())
        one, other = (rows[frame.index[place]][1] for place in (first, again))
        differing = [self._header[place].casefold() for place in self._unused(columns) if one[place] != other[place]]
        note = f"{self._path}: {frame['device'].iloc[again]} has several rows, and counts with their median."
        if differing:
            note += f" They differ in {differing[0]!r}: if that is a setting, give --axis to keep them apart."
        self._notes.append(note)

    def _note_columns(self, columns: Columns) -> None:
        notes = [*columns.notes, *self._text.notes]
        if unused := [repr(self._header[place]) for place in self._unused(columns) if self._header[place]]:
            more = len(unused) - MAX_COLUMNS_NAMED
            names = ", ".join(unused[:MAX_COLUMNS_NAMED]) + (f" and {more:,} more" if more > 0 else "")
            hint = "--axis" if self._layout.wide else "--value, --board or --axis"
            notes.append(f"passed over the column{'s' if len(unused) > 1 else ''} {names}. To use one, give {hint}.")
        self._notes += [f"{self._path}: {note}" for note in notes]

    def _unused(self, columns: Columns) -> list[int]:
        return sorted(set(range(len(self._header))) - columns.taken)


def _degrees(text: str) -> float:
    match = re.match(r"-?\d+(\.\d+)?", text.replace(",", "."))
    return float(match[0]) if match else np.nan


def _same(one: str, other: str) -> bool:
    return one.casefold() == other.casefold()
