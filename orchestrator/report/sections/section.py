"""A part of a report, in a form that the terminal, Markdown and the page can each lay out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace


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

    def cut(self, limit: int) -> "Section":
        """At most `limit` points and three times as many rows, and a count of what is left out."""
        points, table, footnote = list(self.points), self.table, self.footnote
        if len(points) > limit + 1:
            points[limit:] = [f"... and {len(points) - limit:,} more."]
        if table and len(table.rows) > 3 * limit:
            footnote = f"... and {len(table.rows) - 3 * limit:,} more rows. {footnote}".strip()
            table = replace(table, rows=table.rows[: 3 * limit])
        return Section(self.title, points, table, footnote)


def cut_all(sections: Iterable[Section], limit: int) -> list[Section]:
    return [section.cut(limit) for section in sections if section]
