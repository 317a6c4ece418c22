"""A part of a report, in a form that the terminal, Markdown and the page can each lay out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from orchestrator.model.finding import Finding
from orchestrator.model.words import one_line


class Remark(NamedTuple):
    about: str  # a device or a host
    text: str


@dataclass(frozen=True)
class TextTable:
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    figures: Sequence[str] = ()  # the columns that align right
    keys: Sequence[str] = ()  # columns that identify a row, repeated where the table is split

    def without_empty_columns(self) -> "TextTable":
        kept = [i for i in range(len(self.header)) if any(row[i] not in ("", "-") for row in self.rows)]
        return replace(self, header=[self.header[i] for i in kept], rows=[[r[i] for i in kept] for r in self.rows])


@dataclass(frozen=True)
class Section:
    title: str
    points: Sequence[str] = field(default_factory=list)
    table: TextTable | None = None
    footnote: str = ""

    def __bool__(self) -> bool:
        return bool(self.points or (self.table and self.table.rows))

    def with_points(self, points: Sequence[str]) -> "Section":
        return replace(self, points=points)

    def cut(self, limit: int, rows: int = 0) -> "Section":
        """Return the section cut to `limit` points and `rows` rows, with a count of the rest.

        `rows` defaults to 3 * limit.
        """
        points, table, footnote, rows = list(self.points), self.table, self.footnote, rows or 3 * limit
        if len(points) > limit + 1:
            points[limit:] = [f"... and {len(points) - limit:,} more."]
        if table and len(table.rows) > rows:
            footnote = f"... and {len(table.rows) - rows:,} more rows. {footnote}".strip()
            table = replace(table, rows=table.rows[:rows])
        return Section(self.title, points, table, footnote)


def cut_all(sections: Iterable[Section], limit: int) -> list[Section]:
    return [section.cut(limit) for section in sections if section]


def sentence(finding: Finding) -> str:
    return one_line(finding.text if finding.text.endswith((".", "?")) else f"{finding.text}.")
