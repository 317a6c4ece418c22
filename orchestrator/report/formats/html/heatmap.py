"""The page's device-by-grid maps: one per firmware and further axis, with a block per workload and rows by host."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import pandas as pd

from orchestrator.analysis.axes import Row, group_numbers, known_of, records, values_of
from orchestrator.judge.safe.untested import LEFT_OUT
from orchestrator.model.plural import count
from orchestrator.model.status import BLAMED, FAILED_CELL, INFERRED, NO_VERDICT, REPEATED_HOST_LOSS, Status
from orchestrator.model.words import natural, short
from orchestrator.report.formats.html.evidence import Lead
from orchestrator.report.formats.html.names import brief
from orchestrator.report.formats.html.tile import Tile, colour_of, kinds_of
from orchestrator.report.formats.html.widths import even_parts
from orchestrator.report.sections.marks import LETTERS, tally
from orchestrator.report.sections.overview import FOLD_ABOVE
from orchestrator.report.sections.safety_tables import grid_order

MAX_COLUMNS = 21  # of one table: as many as fit on A4. The rest go to the next
_NAME_COLUMNS = 4  # the most that a workload's name takes before it wraps, at four characters each
_TILE_COLUMNS = ["cell_id", "status", "reason", "device_lost", "host_losses", "failed_at_iteration", "iterations_done"]
_Column = tuple[str, str | None]  # workload and grid


_ABSENT = Tile("absent")
_MISSING = Tile("open", "missing")


class MapRow(NamedTuple):
    devices: list[str]  # several, where a large lab's rows are alike
    tiles: tuple[Tile, ...]
    verdict: str = ""  # the verdict on its speed, if that is flagged
    remark: str = ""


class Group(NamedTuple):
    hosts: list[str]  # several, where a large lab's hosts are alike
    board: str
    rows: list[MapRow]


@dataclass(frozen=True)
class HeatMap:
    about: dict[str, str | None]  # its value of each axis
    blocks: dict[str, list[str | None]]  # the grids of each workload
    groups: list[Group]
    tiles: set[Tile]
    part: str  # 1 of 2, where a map takes several tables

    @property
    def title(self) -> str:
        # Only some cells have an axis that tests give.
        return ", ".join(f"{axis} {brief(value)}" for axis, value in self.about.items() if value is not None)

    @property
    def troubled(self) -> bool:
        return any(tile.kind not in ("passed", "inferred_pass", "absent", "unsupported", "out") for tile in self.tiles)

    @property
    def partial(self) -> bool:
        """Return whether some of the map was not tested."""
        return any(tile.kind in ("out", "unsupported", "inferred_pass") for tile in self.tiles)

    @property
    def usual_hint(self) -> str:
        hints = Counter(tile.hint for group in self.groups for tile in group.rows[0].tiles if tile.kind == "passed")
        return hints.most_common(1)[0][0] if hints else ""

    @property
    def height(self) -> int:
        return sum(len(group.rows) for group in self.groups)


@lru_cache(maxsize=256)
def _lines(statuses: tuple[str, ...]) -> str:
    return "\n".join(re.findall(r"\S+(?: \d+/\d+)?", tally(Counter(statuses))))


def _failed(cells: Sequence[Row], leads: Sequence[Lead]) -> Tile:
    """Return a tile with a line for each kind of failure, and its earliest iteration.

    A line such as +M is a kind that some attempt had, but that is no cell's status.
    """
    statuses = tuple(cell["status"] for cell in cells)
    text = _lines(statuses)
    for kind in kinds_of(leads):
        letter = LETTERS[kind]
        iterations = [cell["failed_at_iteration"] for cell in cells if cell["status"] == kind]
        if kind not in statuses:
            text += f"\n+{letter}"
        elif known := [at for at in iterations if at is not None]:
            text = text.replace(letter, f"{letter} {short(min(known))}", 1)
    if any(cell["status"] not in FAILED_CELL and cell["host_losses"] >= REPEATED_HOST_LOSS for cell in cells):
        return Tile("lost", text + "\nhost\N{DAGGER}")
    if any(cell["device_lost"] for cell in cells):
        return Tile("lost", text + "\N{DAGGER}")
    if all(cell["known"] for cell in cells if cell["status"] in FAILED_CELL):
        return Tile("known", text + "\nknown")
    return Tile(colour_of(leads), text)


def _tile(cells: Sequence[Row], leads: Sequence[Lead]) -> Tile:
    if any(cell["status"] in FAILED_CELL for cell in cells):
        return _failed(cells, leads)
    if killer := next((cell for cell in cells if cell["host_losses"] >= REPEATED_HOST_LOSS), None):
        return Tile("lost", "host\N{DAGGER}", killer["reason"])
    if any(cell["status"] == BLAMED for cell in cells):
        return Tile("lost", "!", "It ran to its end, but showed a fault, such as an odd output")
    if guess := next((cell for cell in cells if cell["status"] == Status.INFERRED_FAIL), None):
        return Tile(guess["status"], "(x)", f"Inferred to fail: {guess['reason']}")
    if waiting := next((cell for cell in cells if cell["status"] in NO_VERDICT), None):
        hint = f"{waiting['status']}: {waiting['reason']}"[:200]
        return Tile("open", "?", hint)
    if guess := next((cell for cell in cells if cell["status"] == Status.INFERRED_PASS), None):
        return Tile(guess["status"], "(\N{CHECK MARK})", f"Inferred to pass: {guess['reason']}")
    if cells[0]["status"] in LEFT_OUT:
        return Tile("out", "out", f"not tested: {cells[0]['status'].replace('_', ' ')}")
    if all(cell["status"] == Status.UNSUPPORTED for cell in cells):
        return Tile("unsupported", "\N{EN DASH}", cells[0]["reason"])
    return _passed(sum(cell["iterations_done"] or 0 for cell in cells))


@lru_cache(maxsize=64)  # most cells of a run share one tile
def _passed(iterations: float) -> Tile:
    if not iterations:
        return Tile("passed", "\N{CHECK MARK}")
    return Tile("passed", "\N{CHECK MARK}", f"No hang in {count(iterations, 'iteration')}")


def _tiles(cells: pd.DataFrame, place: "pd.Series[int]", leads: Mapping[str, Lead]) -> list[Tile]:
    """Return a tile for each place. Most places simply passed, and those are made without a look at each cell."""
    iterations = cells["iterations_done"].astype(float).groupby(place).sum()
    tiles = list(map(_passed, iterations.tolist()))
    plain = (cells["status"] == Status.PASSED.value) & (cells["host_losses"] < REPEATED_HOST_LOSS)
    eventful = defaultdict(list)
    for cell in records(cells[_TILE_COLUMNS].assign(place=place, known=known_of(cells))[place.isin(place[~plain])]):
        eventful[cell["place"]].append(cell)
    for number, found in eventful.items():
        own = [leads[cell["cell_id"]] for cell in found if cell["cell_id"] in leads]
        tiles[number] = _tile(found, own).leading_to(own).of(cell["status"] for cell in found)
    return tiles


def heat_maps(
    cells: pd.DataFrame,
    axes: Sequence[str],
    leads: Mapping[str, Lead],
    flagged: Mapping[str, str],
    missing: Sequence[Row] = (),
) -> Iterator[HeatMap]:
    """Yield a map for each point of `axes`.

    `leads` says where a cell links to, and `flagged` which devices are slow.
    """
    keys = [*axes, "device", "workload", "grid"]
    place = group_numbers(cells, keys)
    places = cells.loc[~place.duplicated(), keys].iloc[place.drop_duplicates().argsort()]
    maps: dict[tuple[str | None, ...], dict[str, dict[_Column, Tile]]] = defaultdict(lambda: defaultdict(dict))
    values = zip(*(values_of(places[axis]) for axis in axes), strict=True) if axes else [()] * len(places)
    names = (values_of(places[key]) for key in keys[-3:])
    for at, device, workload, grid, tile in zip(values, *names, _tiles(cells, place, leads), strict=True):
        maps[at][device][workload, grid] = tile
    devices = records(cells[["host", "board", "device"]].drop_duplicates())
    devices += [{"host": each["host"], "board": each["board"] or "", "device": each["device"]} for each in missing]
    devices.sort(key=lambda device: list(map(natural, device.values())))
    order = {name: number for number, name in enumerate(places["workload"].unique())}  # the same in every map
    why_missing = {each["device"]: each["reason"] or "" for each in missing}

    for at, found in maps.items():
        tables = _tables(sorted(dict.fromkeys(chain(*found.values())), key=lambda column: order[column[0]]))
        for number, columns in enumerate(tables, 1):
            rows: dict[tuple[str, str], list[MapRow]] = defaultdict(list)
            for host, board, name in map(dict.values, devices):
                if own := found.get(name):
                    tiles = tuple([own.get(column, _ABSENT) for column in columns])
                    rows[host, board].append(MapRow([name], tiles, flagged.get(name, "")))
                elif name in why_missing:
                    rows[host, board].append(MapRow([name], (_MISSING,) * len(columns), remark=why_missing[name]))
            groups = [Group([host], board, each) for (host, board), each in rows.items()]
            if sum(map(len, rows.values())) > FOLD_ABOVE:
                groups = _folded_hosts([group._replace(rows=_folded(group.rows)) for group in groups])
            blocks = defaultdict(list)
            for workload, grid in columns:
                blocks[workload].append(grid)
            drawn = set[Tile]().union(*(row.tiles for group in groups for row in group.rows))
            part = f"{number} of {len(tables)}" if len(tables) > 1 else ""
            yield HeatMap(dict(zip(axes, at, strict=True)), blocks, groups, drawn, part)


def _tables(columns: list[_Column]) -> list[list[_Column]]:
    tables: list[list[_Column]] = []
    room = 0
    for workload in dict.fromkeys(workload for workload, _ in columns):
        block = sorted((c for c in columns if c[0] == workload), key=lambda column: grid_order(column[1]))
        for part in even_parts(len(block), MAX_COLUMNS):
            width = max(len(block[part]), min(_NAME_COLUMNS, math.ceil(len(workload) / 4)))
            if width > room:
                tables.append([])
                room = MAX_COLUMNS
            tables[-1] += block[part]
            room -= width
    return tables


def _folded(rows: list[MapRow]) -> list[MapRow]:
    """Merge a host's devices that have the same row, so that the odd ones stand out."""
    alike = defaultdict(list)
    for row in rows:
        # The hint of an inferred tile names cells of its own device.
        tiles = tuple([tile._replace(hint="") if tile.kind in INFERRED else tile for tile in row.tiles])
        alike[tiles, row.verdict, row.remark].append(row)
    return [
        MapRow([row.devices[0] for row in same], *key) if len(same) > 1 else same[0]
        for key, same in sorted(alike.items(), key=lambda item: -len(item[1]))
    ]


def _folded_hosts(groups: list[Group]) -> list[Group]:
    """Merge the hosts that have come down to the same single row. A host with a slow device keeps its own."""
    alike = defaultdict(list)
    for group in groups:
        first, *others = group.rows
        stands_alone = others or first.verdict or first.remark
        alike[group.board, group.hosts[0] if stands_alone else first.tiles].append(group)
    folded = []
    for first_group, *rest in alike.values():
        devices = [device for group in (first_group, *rest) for device in group.rows[0].devices]
        hosts = [group.hosts[0] for group in (first_group, *rest)]
        rows = [first_group.rows[0]._replace(devices=devices), *first_group.rows[1:]]
        folded.append(Group(hosts, first_group.board, rows))
    return folded
