"""The page's shmoo plots, as maps whose tiles are too small for more than a mark."""

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from orchestrator.analysis.axes import Row, records, values_of
from orchestrator.judge.findings import Findings
from orchestrator.judge.safe.harder import UNSAFE
from orchestrator.judge.speeds import peer_axes
from orchestrator.model.status import BLAMED, FAILED_CELL, Status
from orchestrator.report.formats.html.evidence import Lead
from orchestrator.report.formats.html.tile import Tile, colour_of, kinds_of
from orchestrator.report.formats.html.widths import even_parts
from orchestrator.report.sections.marks import LETTERS
from orchestrator.report.sections.pivot import Entry
from orchestrator.report.sections.shmoo import Plane, planes

MAX_TILES = 60_000  # of all plots: about 3 MB
MAX_COLUMNS = 28  # of one table: as many as fit on A4
_PLAIN: dict[str, Tile] = {
    BLAMED: Tile("lost", "!"),
    Status.INFERRED_FAIL: Tile("inferred_fail", "x"),
    **dict.fromkeys((Status.NOT_RUN, Status.ERROR, Status.TIMED_OUT, Status.INTERRUPTED), Tile("open", "?")),
    Status.INFERRED_PASS: Tile("inferred_pass", "\N{MIDDLE DOT}"),
    Status.PASSED: Tile("passed", "\N{CHECK MARK}"),
    Status.UNSUPPORTED: Tile("unsupported", "\N{EN DASH}"),
}


@dataclass(frozen=True)
class Shmoo:
    title: str
    about: Row  # its device, and its value of each axis that it holds still
    row_axis: str
    column_axis: str
    columns: list[str]
    rows: list[tuple[str, list[Tile], str | None]]  # each with its limit

    @property
    def tiles(self) -> set[Tile]:
        return set[Tile]().union(*(tiles for _, tiles, _ in self.rows))

    @property
    def parts(self) -> list[slice]:
        return even_parts(len(self.columns), MAX_COLUMNS)


def shmoos(findings: Findings, leads: Mapping[str, Lead]) -> tuple[list[Shmoo], bool]:
    """Return as many shmoos as the page has room for, and whether those are all."""
    found: list[Shmoo] = []
    tiles = 0
    for plane in planes(findings):
        if (tiles := tiles + len(plane.pivot.entries)) > MAX_TILES and found:
            return found, False
        found.append(_shmoo(plane, peer_axes(findings.run), leads))
    return found, True


def _shmoo(plane: Plane, axes: Sequence[str], leads: Mapping[str, Lead]) -> Shmoo:
    pivot = plane.pivot
    keys = [*pivot.row_keys, *pivot.column_keys]
    failing = plane.cells[plane.cells["status"].isin(UNSAFE)]
    devices = failing.groupby(keys)["device"].nunique().to_dict() if plane.device is None else {}
    leads_at = defaultdict(list)
    # `isin` would convert all the run's leads again for every plane.
    for cell_id, *at in zip(*(values_of(plane.cells[name]) for name in ("cell_id", *keys)), strict=True):
        if cell_id in leads:
            leads_at[tuple(at)].append(leads[cell_id])
    rows = []
    for row in pivot.rows:
        places = [(*row, *column) for column in pivot.columns]
        entries = (pivot.entries.get((row, column)) for column in pivot.columns)
        tiles = [_tile(e, devices.get(at), leads_at.get(at, ())) for at, e in zip(places, entries, strict=True)]
        rows.append((row[0], tiles, plane.limits.get(row)))
    (about,) = records(plane.cells[[axis for axis in axes if axis not in keys]].head(1))
    for name in ("host", "board", "device"):  # an overlay of several is about none of them
        found = plane.cells[name].unique()
        about[name] = found[0] if len(found) == 1 else None
    return Shmoo(plane.title, about, keys[0], keys[1], list(itertools.chain(*pivot.columns)), rows)


def _tile(entry: Entry | None, failing_devices: int | None, leads: Sequence[Lead]) -> Tile:
    if entry is None:
        return Tile("absent")
    if not FAILED_CELL.isdisjoint(entry.statuses) and (kinds := kinds_of(leads)):
        text = "".join(LETTERS[kind] for kind in kinds)
        if failing_devices:  # where they fail in one way, the colour says which
            text = f"{failing_devices}\n{text}" if len(kinds) > 1 else str(failing_devices)
        hint = entry.text(lambda at: f"at {at:,.0f}")
        hint += "".join(f" +{LETTERS[kind]}" for kind in kinds if kind not in entry.statuses)
        tile = Tile(colour_of(leads), text, hint)
    else:
        tile = next((tile for status, tile in _PLAIN.items() if status in entry.statuses), Tile("out", ""))
        tile = tile._replace(text=str(failing_devices or tile.text))
    # An overlay leaves the other cells to each device's own plane.
    return tile.leading_to([min(leads)] if failing_devices and leads else leads).of(entry.statuses)
