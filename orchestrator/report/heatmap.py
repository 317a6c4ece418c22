"""The page's device-by-grid maps: one per firmware and further axis, with a block per workload."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.analysis.axes import Record
from orchestrator.model.status import FAILED_CELL, NO_VERDICT, Status
from orchestrator.report.overview import FOLD_ABOVE, LETTERS
from orchestrator.report.safety import grid_order
from orchestrator.report.words import count, listing, natural, short

MAX_COLUMNS = 24  # of one table; workloads that do not fit go to the next
_Column = tuple[str, str | None]  # workload and grid


class Tile(NamedTuple):
    """A device's cells at one point, repeats together. Text says all that colour does."""

    kind: str
    text: str = ""
    hint: str = ""
    link: str = ""


@dataclass(frozen=True)
class Row:
    name: str
    hint: str
    board: str
    tiles: Sequence[Tile]


@dataclass(frozen=True)
class HeatMap:
    title: str
    blocks: dict[str, list[str]]  # the grids of each workload
    rows: list[Row]
    troubled: bool


def _tile(cells: Sequence[Record], links: Mapping[str, str]) -> Tile:
    if len(cells) == 1 and cells[0]["status"] == "passed":  # nearly all of a large run
        return _passed(cells[0]["iterations_done"])
    if not cells:
        return Tile("absent")
    failed = [cell for cell in cells if cell["status"] in FAILED_CELL]
    if failed:
        first = min(failed, key=lambda cell: cell["failed_at_iteration"] or 0)
        at = first["failed_at_iteration"]
        text = LETTERS[first["status"]] + ("" if at is None else f" {short(at)}")
        text += f" {len(failed)}/{len(cells)}" if cells[1:] else ""
        kind = "lost" if any(cell["device_lost"] for cell in failed) else first["status"]
        return Tile(kind, text + "\N{DAGGER}" * (kind == "lost"), "", links.get(first["cell_id"], ""))
    if waiting := next((cell for cell in cells if cell["status"] in NO_VERDICT), None):
        hint = f"{waiting['status']}: {waiting['reason']}"[:200]
        return Tile("open", "?", hint, links.get(waiting["cell_id"], ""))
    if all(cell["status"] == Status.UNSUPPORTED for cell in cells):
        return Tile("unsupported", "\N{EN DASH}", cells[0]["reason"])
    return _passed(sum(cell["iterations_done"] or 0 for cell in cells))


def _passed(iterations: int | None) -> Tile:
    if not iterations:
        return Tile("passed", "\N{CHECK MARK}")
    return Tile("passed", "\N{CHECK MARK}", f"No hang in {count(iterations, 'iteration')}")


def heat_maps(cells: Sequence[Record], axes: Sequence[str], links: Mapping[str, str]) -> Iterator[HeatMap]:
    """`axes` are those that get a map per value. `links` says where each cell that did not pass leads."""
    maps: dict[tuple[str, ...], dict[tuple[str, str, str], dict[_Column, list[Record]]]]
    maps = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for cell in cells:
        device = cell["board"], cell["device"], cell["host"]
        maps[tuple(cell[axis] for axis in axes)][device][cell["workload"], cell["grid"]].append(cell)
    for values, devices in maps.items():
        title = ", ".join(f"{axis} {value}" for axis, value in zip(axes, values, strict=True))
        order = sorted(devices, key=lambda device: (natural(device[0]), natural(device[1])))
        for columns in _tables(list(dict.fromkeys(column for row in devices.values() for column in row))):
            rows = [
                Row(name, f"on {host}", board, [_tile(devices[board, name, host][c], links) for c in columns])
                for board, name, host in order
            ]
            blocks = defaultdict(list)
            for workload, grid in columns:
                blocks[workload].append(grid or "")
            troubled = any(
                tile.kind not in ("passed", "absent", "unsupported") for r in rows for tile in r.tiles
            )
            yield HeatMap(title, blocks, _folded(rows) if len(rows) > FOLD_ABOVE else rows, troubled)


def _tables(columns: list[_Column]) -> list[list[_Column]]:
    tables: list[list[_Column]] = [[]]
    for workload in dict.fromkeys(workload for workload, _ in columns):
        block = sorted((c for c in columns if c[0] == workload), key=lambda column: grid_order(column[1]))
        if tables[-1] and len(tables[-1]) + len(block) > MAX_COLUMNS:
            tables.append([])
        tables[-1] += block
    return tables


def _folded(rows: list[Row]) -> list[Row]:
    """Devices of one board with the same uneventful row share it, so that the odd ones stand out."""
    alike = defaultdict(list)
    for row in rows:
        alike[row.board, tuple(row.tiles)].append(row)
    boards = Counter(row.board for row in rows)
    folded = [
        Row(count(len(same), "device"), listing((row.name for row in same), 200), *key)
        if same[1:]
        else same[0]
        for key, same in sorted(alike.items(), key=lambda item: -len(item[1]))
    ]
    return sorted(folded, key=lambda row: list(boards).index(row.board))
