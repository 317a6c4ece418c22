"""Cells laid out by any rows and columns, each entry with its verdicts or a metric."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import pandas as pd

from orchestrator.analysis.axes import values_of
from orchestrator.model.experiment import Experiment
from orchestrator.model.order import in_order
from orchestrator.model.status import BLAMED, FAILED_CELL
from orchestrator.model.words import natural, number
from orchestrator.report.sections.marks import LETTERS, legend, tally
from orchestrator.report.sections.safety_tables import grid_order
from orchestrator.report.sections.section import Section, TextTable

Key = tuple[str, ...]


@dataclass
class Entry:
    statuses: Counter[str]
    values: list[float]
    failure: tuple[float, str] | None = None  # the earliest, by its iteration and status

    def text(self, iteration: Callable[[float], str]) -> str:
        """Return the marks with the earliest failure's iteration: "H 31k", or "H 31k 2/6" for two of six cells."""
        marks = tally(self.statuses)
        if self.failure is None:
            return marks
        letter = LETTERS[self.failure[1]]
        return marks.replace(letter, f"{letter} {iteration(self.failure[0])}", 1)

    @property
    def median(self) -> float | None:
        return statistics.median(self.values) if self.values else None


@dataclass(frozen=True)
class Pivot:
    row_keys: Sequence[str]
    column_keys: Sequence[str]
    rows: list[Key]
    columns: list[Key]
    entries: dict[tuple[Key, Key], Entry]

    def table(self, say: Callable[[Entry], str]) -> TextTable:
        header = [*self.row_keys, *map(" ".join, self.columns)]
        found = ([self.entries.get((row, column)) for column in self.columns] for row in self.rows)
        rows = [[*row, *(say(e) if e else "" for e in entries)] for row, entries in zip(self.rows, found, strict=True)]
        return TextTable(header, rows, keys=self.row_keys)

    def section(self, title: str, iteration: Callable[[float], str], *, values: bool = False) -> Section:
        def say(entry: Entry) -> str:
            failed = BLAMED in entry.statuses or not FAILED_CELL.isdisjoint(entry.statuses)
            value = number(entry.median) if values and entry.values else ""
            return " ".join(filter(None, (value, entry.text(iteration) if failed or not value else "")))

        table = self.table(say)
        notes = legend(entry for row in table.rows for entry in row[len(self.row_keys) :])
        if any(entry.failure for entry in self.entries.values()):
            notes += " A failure has the iteration at which it came."
        return Section(title, table=table, footnote=notes)


def pivot(
    cells: pd.DataFrame, experiment: Experiment, rows: Sequence[str], columns: Sequence[str], value: str | None = None
) -> Pivot:
    """Lay the cells out by these rows and columns. Cells that share a row and a column are taken together."""

    def keys(names: Sequence[str]) -> Iterable[Key]:
        return zip(*(["-" if each is None else str(each) for each in values_of(cells[n])] for n in names), strict=True)

    entries: dict[tuple[Key, Key], Entry] = defaultdict(lambda: Entry(Counter(), []))
    figures = values_of(cells[value]) if value else [None] * len(cells)
    found = (keys(rows), keys(columns), values_of(cells["status"]), values_of(cells["failed_at_iteration"]), figures)
    for row, column, status, at, figure in zip(*found, strict=True):
        entry = entries[row, column]
        entry.statuses[status] += 1
        entry.values += [] if figure is None else [figure]
        if at is not None and status in FAILED_CELL:
            entry.failure = min((at, status), entry.failure or (at, status))
    row_values, column_values = ({each[side] for each in entries} for side in (0, 1))
    return Pivot(
        rows,
        columns,
        in_axis_order(row_values, rows, experiment),
        in_axis_order(column_values, columns, experiment),
        dict(entries),
    )


def in_axis_order(found: set[Key], names: Sequence[str], experiment: Experiment) -> list[Key]:
    places = [{value: place for place, value in enumerate(axis_order(experiment, name))} for name in names]

    def order(key: Key) -> list[object]:
        return [
            grid_order(value if value != "-" else None) if name == "grid" else (place.get(value, 0), natural(value))
            for name, value, place in zip(names, key, places, strict=True)
        ]

    return sorted(found, key=order)


def axis_order(experiment: Experiment, axis: str) -> Sequence[str]:
    """Return an axis's values for display: numbers by size in the matrix's direction, and words in its order."""
    values = experiment.axes.get(axis, ())
    ordered = in_order(axis, values)
    return ordered[::-1] if values and ordered.index(values[0]) > ordered.index(values[-1]) else ordered
