"""The page's shmoo plots, as maps whose tiles are too small for more than a mark."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator.analysis.axes import records
from orchestrator.model.status import FAILED_CELL, Status
from orchestrator.report.findings import Findings
from orchestrator.report.formats.html.heatmap import Tile
from orchestrator.report.sections.marks import LETTERS
from orchestrator.report.sections.pivot import Entry
from orchestrator.report.sections.shmoo import Plane, planes

MAX_TILES = 60_000  # of all plots: about 3 MB
_PLAIN = {
    Status.INFERRED_FAIL: Tile("inferred_fail", "x"),
    **dict.fromkeys((Status.NOT_RUN, Status.ERROR, Status.TIMED_OUT, Status.INTERRUPTED), Tile("open", "?")),
    Status.INFERRED_PASS: Tile("inferred_pass", "\N{MIDDLE DOT}"),
    Status.PASSED: Tile("passed", "\N{CHECK MARK}"),
    Status.UNSUPPORTED: Tile("unsupported", "\N{EN DASH}"),
}


@dataclass(frozen=True)
class Shmoo:
    title: str
    row_axis: str
    column_axis: str
    columns: list[str]
    rows: list[tuple[str, list[Tile], str | None]]  # each with its limit


def shmoos(findings: Findings, links: Mapping[str, str]) -> tuple[list[Shmoo], bool]:
    """And whether those are all."""
    found: list[Shmoo] = []
    tiles = 0
    for plane in planes(findings):
        if (tiles := tiles + len(plane.pivot.entries)) > MAX_TILES and found:
            return found, False
        found.append(_shmoo(plane, links))
    return found, True


def _shmoo(plane: Plane, links: Mapping[str, str]) -> Shmoo:
    pivot = plane.pivot
    keys = [*pivot.row_keys, *pivot.column_keys]
    failing = plane.cells[plane.cells["status"].isin([*FAILED_CELL, Status.INFERRED_FAIL])]
    devices = failing.groupby(keys)["device"].nunique().to_dict() if plane.device is None else {}
    linked = records(plane.cells.loc[plane.cells["cell_id"].isin(links), [*keys, "cell_id"]])
    link_at = {(row[keys[0]], row[keys[1]]): links[row["cell_id"]] for row in reversed(linked)}
    rows = []
    for row in pivot.rows:
        places = [(*row, *column) for column in pivot.columns]
        entries = (pivot.entries.get((row, column)) for column in pivot.columns)
        tiles = [_tile(e, devices.get(at), link_at.get(at, "")) for at, e in zip(places, entries, strict=True)]  # type: ignore[arg-type]
        rows.append((row[0], tiles, plane.limits.get(row)))
    return Shmoo(plane.title, keys[0], keys[1], list(itertools.chain(*pivot.columns)), rows)


def _tile(entry: Entry | None, failing_devices: int | None, link: str) -> Tile:
    if entry is None:
        return Tile("absent")
    if status := next((status for status in LETTERS if status in entry.statuses), None):
        return Tile(status, str(failing_devices or LETTERS[status]), entry.text(lambda at: f"at {at:,.0f}"), link)
    tile = next((tile for status, tile in _PLAIN.items() if status in entry.statuses), Tile("out", ""))
    return tile._replace(text=str(failing_devices or tile.text), link=link)
