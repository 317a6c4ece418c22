"""A shmoo drawn in characters, small enough for a summary."""

import math
from collections.abc import Iterator, Sequence

from orchestrator.judge.findings import Findings
from orchestrator.report.sections.marks import gravest, legend
from orchestrator.report.sections.section import Section, TextTable
from orchestrator.report.sections.shmoo import Plane, planes

MAX_ROWS = 20
MAX_WIDTH_CHARS = 78
MAX_COLUMNS = 56
_ONE_CHARACTER = {"ok": "o", "(ok)": "~", "(x)": "x", "out": "_"}


def drawn_shmoos(findings: Findings) -> Iterator[Section]:
    """Return a drawn shmoo for each point of the other axes, with all devices overlaid."""
    return map(_drawn, planes(findings, each_device=False))


def _drawn(plane: Plane) -> Section:
    pivot = plane.pivot
    row_step, column_step = math.ceil(len(pivot.rows) / MAX_ROWS), math.ceil(len(pivot.columns) / MAX_COLUMNS)
    rows, columns = pivot.rows[::row_step], pivot.columns[::column_step]
    found = ([pivot.entries.get((row, column)) for column in columns] for row in rows)
    marks = [[gravest(entry.statuses) if entry else "out" for entry in own] for own in found]
    notes = legend((mark for own in marks for mark in own), _ONE_CHARACTER)
    drawn = [[_ONE_CHARACTER.get(mark, mark) for mark in own] for own in marks]
    (down,), (across,), names = pivot.row_keys, pivot.column_keys, [column[0] for column in columns]
    if labels := _labels_that_fit(names, MAX_WIDTH_CHARS - len(f"  {down}  limit")):
        names = labels
    else:
        names, drawn = [f"{names[0]} to {names[-1]}"], [["".join(own)] for own in drawn]
    if row_step > 1 or column_step > 1:
        notes += f" It shows {len(rows)} of {len(pivot.rows)} rows, and {len(columns)} of {len(pivot.columns)} columns."
    if plane.limits:
        names, drawn = (
            [*names, "limit"],
            [[*own, plane.limits.get(row, "")] for row, own in zip(rows, drawn, strict=True)],
        )
    table = TextTable([down, *names], [[*row, *own] for row, own in zip(rows, drawn, strict=True)])
    return Section(f"Shmoo of {plane.title}: {down} down, {across} across", table=table, footnote=notes)


def _labels_that_fit(names: Sequence[str], room_chars: int) -> list[str] | None:
    """Return labels for every column, or for every second or third one, or None if even those do not fit."""
    for step in (1, 2, 3):
        labels = ["" if place % step else name for place, name in enumerate(names)]
        if sum(max(len(label), 1) + 2 for label in labels) <= room_chars:
            return labels
    return None
