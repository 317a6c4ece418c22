"""How far a numeric axis is safe. With `cores` as the axis, that is the safe grid."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import asdict, dataclass
from itertools import chain, dropwhile
from typing import Any, NamedTuple

import pandas as pd

from orchestrator.analysis.axes import Record, axes_of, values_of
from orchestrator.analysis.rates import NO_HANG_BOUND
from orchestrator.model.errors import InputError, suggest
from orchestrator.model.status import FAILED_CELL, NO_VERDICT, Status

CORES = "cores"
REPEATED_HOST_LOSS = 2  # once may be the network; twice under one cell is the cell


class _Cell(NamedTuple):
    level: float
    label: str  # the grid, or the axis value as typed
    cell_id: str
    host: str
    device: str
    workload: str
    status: str
    reason: str | None
    iterations: int | None
    passed: bool
    failed: bool
    lost: bool
    left_unrun: bool  # by the quarantine of a device that a cell lost


@dataclass(frozen=True)
class Obstacle:
    """What the first level that is not safe came to."""

    level: float
    failed: int  # cells
    without_verdict: int
    cells: int
    never_passed: tuple[str, ...]  # workloads


@dataclass(frozen=True)
class Frontier:
    axis: str
    group: dict[str, str | None]  # firmware, board, and the axes that are held still
    safe: float | None
    safe_excluding_lost: float | None
    upward: bool  # False where low values are the harsh ones, as with a voltage: safe from `safe` up
    labels: tuple[str, ...]  # the grids at `safe` that every workload passed
    labels_excluding_lost: tuple[str, ...]
    exceptions: tuple[Record, ...]  # the cells that `safe_excluding_lost` sets aside
    obstacle: Obstacle | None  # None where nothing harsher was planned
    passed_beyond: tuple[str, ...]  # clean, though a level that is no harsher is not
    monotone: bool  # False where one of those is harsher than a level that failed
    without_verdict: int  # cells, at any level
    devices: int  # that passed at `safe`
    devices_untested: tuple[str, ...]  # that passed nothing at `safe`, since it does not fit them
    iterations: int | None  # of all passes at `safe`
    least_iterations: int | None  # of the shortest of them
    by_device: dict[str, float | None]  # `safe`, had each device been alone
    harshest: float  # of the levels that some device supports

    @property
    def hang_rate_bound(self) -> float | None:
        return min(1.0, NO_HANG_BOUND / self.iterations) if self.iterations else None

    def as_dict(self) -> Record:
        """The form of the JSON report. A further axis never hides one of its keys."""
        name, labels = (CORES, "grids") if self.axis == CORES else ("limit", "values")
        own: Record = {
            name: self.safe,
            f"{name}_excluding_lost": self.safe_excluding_lost,
            labels: list(self.labels),
            f"{labels}_excluding_lost": list(self.labels_excluding_lost),
            "exceptions": list(self.exceptions),
            "obstacle": self.obstacle and asdict(self.obstacle),
            "passed_beyond": list(self.passed_beyond),
            "monotone": self.monotone,
            "without_verdict": self.without_verdict,
            "devices": self.devices,
            "devices_untested": list(self.devices_untested),
            "iterations": self.iterations,
            "least_iterations": self.least_iterations,
            "hang_rate_bound": self.hang_rate_bound,
        }
        if self.axis != CORES:
            own = {"axis": self.axis, "direction": "up_to" if self.upward else "from", **own}
        return {f"axis_{key}" if key in own else key: value for key, value in self.group.items()} | own


def safe_grids(cells: pd.DataFrame, per_device: bool = False) -> pd.DataFrame:
    """The safe core count per firmware, board and further axis, from cells.parquet."""
    frontiers = find_frontiers(cells)
    return device_table(frontiers) if per_device else frontier_table(frontiers)


def device_table(frontiers: Sequence[Frontier]) -> pd.DataFrame:
    keys = list(frontiers[0].group) if frontiers else ["firmware", "board"]
    rows = [(*f.group.values(), *limit) for f in frontiers for limit in f.by_device.items()]
    return pd.DataFrame(rows, columns=[*keys, "device", CORES]).astype({CORES: "Int64"})


def frontier_table(frontiers: Sequence[Frontier]) -> pd.DataFrame:
    counts = [CORES, "cores_excluding_lost"]
    if not frontiers:
        return pd.DataFrame(columns=["firmware", "board", *counts, "grids", "exceptions"])
    table = pd.DataFrame([frontier.as_dict() for frontier in frontiers])
    return table.astype(dict.fromkeys(counts, "Int64")) if frontiers[0].axis == CORES else table


def find_frontiers(cells: pd.DataFrame, axis: str = CORES) -> list[Frontier]:
    """How far `axis` is safe, with all else but the workload held still."""
    level, label = (CORES, "grid") if axis == CORES else (f"{axis}_num", axis)
    if level not in cells:
        numeric = [str(name).removesuffix("_num") for name in cells if str(name).endswith("_num")]
        raise InputError(f"{axis!r} is not an axis whose values are all numbers. {suggest(axis, numeric)}")
    still = [name for name in axes_of(cells) if name not in ("firmware", "workload", label)]
    still = [name for name in still if cells[name].notna().any()]
    keys = ["firmware", "board", *still]

    killed_host = cells["host_losses"].fillna(0) >= REPEATED_HOST_LOSS
    columns = [
        cells[level],
        cells[label],
        *(cells[name] for name in ("cell_id", "host", "device", "workload", "status", "reason")),
        cells["iterations_done"],
        (cells["status"] == Status.PASSED.value) & ~killed_host,
        cells["status"].isin(FAILED_CELL) | killed_host,
        cells["device_lost"] & ~killed_host,
        cells["quarantined"] & cells["device"].isin(cells.loc[cells["device_lost"], "device"]),
    ]
    groups: dict[tuple[Any, ...], list[_Cell]] = defaultdict(list)
    rows = map(_Cell._make, zip(*map(values_of, columns), strict=True))
    for key, cell in zip(zip(*(values_of(cells[k]) for k in keys), strict=True), rows, strict=True):
        if cell.level is not None:
            groups[key].append(cell)
    by_board = sorted(groups, key=lambda key: key[1])  # firmware keeps the matrix's order: labels have none
    return [_frontier(axis, dict(zip(keys, key, strict=True)), groups[key]) for key in by_board]


def _frontier(axis: str, group: dict[str, str | None], planned: list[_Cell]) -> Frontier:
    workloads = list(dict.fromkeys(cell.workload for cell in planned))
    cells = [cell for cell in planned if cell.status != Status.UNSUPPORTED]
    levels: dict[float, list[_Cell]] = {level: [] for level in sorted({cell.level for cell in cells})}
    for cell in cells:
        levels[cell.level].append(cell)

    aside = _set_aside(cells)
    upward = True
    if axis != CORES and levels and any(cell.failed for cell in levels[min(levels)]):
        downward = dict(reversed(levels.items()))
        if _last_safe(levels, workloads, aside) is None and _last_safe(downward, workloads):
            levels, upward = downward, False

    order = list(levels)
    reached = _last_safe(levels, workloads) or 0
    lenient = (_last_safe(levels, workloads, aside) or 0) if aside else reached
    at_safe = levels[order[reached - 1]] if reached else []
    at_lenient = levels[order[lenient - 1]] if lenient else []
    counts = [cell.iterations for cell in at_safe if cell.iterations is not None]
    tested = {cell.device for cell in at_safe}
    beyond = [levels[level] for level in order[reached:]]
    after_failure = list(dropwhile(lambda found: not any(cell.failed for cell in found), beyond))[1:]
    return Frontier(
        axis=axis,
        group=group,
        safe=at_safe[0].level if at_safe else None,
        safe_excluding_lost=at_lenient[0].level if at_lenient else None,
        upward=upward,
        labels=_clean_labels(at_safe, workloads),
        labels_excluding_lost=_clean_labels((c for c in at_lenient if c not in aside), workloads),
        exceptions=tuple(
            _exception(axis, cell) for level in order[:lenient] for cell in levels[level] if cell in aside
        ),
        obstacle=_obstacle(beyond, workloads),
        passed_beyond=_clean_labels(chain(*beyond), workloads),
        monotone=not _clean_labels(chain(*after_failure), workloads),
        without_verdict=sum(cell.status in NO_VERDICT for cell in cells),
        devices=len(tested),
        devices_untested=tuple(sorted({cell.device for cell in planned} - tested)) if at_safe else (),
        iterations=sum(counts) if counts else None,
        least_iterations=min(counts) if counts and len(counts) == len(at_safe) else None,
        by_device=_by_device(planned, levels),
        harshest=order[-1] if order else max(cell.level for cell in planned),
    )


def _by_device(planned: list[_Cell], levels: dict[float, list[_Cell]]) -> dict[str, float | None]:
    workloads = defaultdict(set)
    for cell in planned:
        workloads[cell.device].add(cell.workload)
    own: dict[str, dict[float, list[_Cell]]] = {device: defaultdict(list) for device in workloads}
    for cell in chain(*levels.values()):
        own[cell.device][cell.level].append(cell)
    reached = {device: _last_safe(own[device], workloads[device]) for device in own}
    return {device: list(own[device])[count - 1] if count else None for device, count in reached.items()}


def _set_aside(cells: list[_Cell]) -> frozenset[_Cell]:
    """A lost device may be a fault of its own, but only where another came through the same cell whole."""
    killed = {(cell.label, cell.device) for cell in cells if cell.lost}
    survived = {(c.label, c.workload) for c in cells if c.passed and (c.label, c.device) not in killed}
    return frozenset(c for c in cells if c.left_unrun or (c.lost and (c.label, c.workload) in survived))


def _last_safe(
    levels: dict[float, list[_Cell]], workloads: Collection[str], aside: frozenset[_Cell] = frozenset()
) -> int | None:
    """How many levels are safe, counted from the mildest."""
    reached = None
    for count, cells in enumerate(levels.values(), 1):
        if not all(cell.passed or cell in aside for cell in cells):
            break
        if len({cell.workload for cell in cells if cell.passed}) == len(workloads):
            reached = count
    return reached


def _clean_labels(cells: Iterable[_Cell], workloads: list[str]) -> tuple[str, ...]:
    passed: dict[str, set[str]] = defaultdict(set)
    spoiled = set()
    for cell in cells:
        if cell.passed:
            passed[cell.label].add(cell.workload)
        else:
            spoiled.add(cell.label)
    return tuple(label for label, done in passed.items() if len(done) == len(workloads) and label not in spoiled)


def _obstacle(beyond: list[list[_Cell]], workloads: list[str]) -> Obstacle | None:
    if not beyond:
        return None
    cells = next((cells for cells in beyond if not all(cell.passed for cell in cells)), beyond[0])
    passed = {cell.workload for cell in cells if cell.passed}
    return Obstacle(
        cells[0].level,
        failed=sum(cell.failed for cell in cells),
        without_verdict=sum(not cell.failed and not cell.passed for cell in cells),
        cells=len(cells),
        never_passed=tuple(workload for workload in workloads if workload not in passed),
    )


def _exception(axis: str, cell: _Cell) -> Record:
    named = {name: getattr(cell, name) for name in ("device", "host", "workload", "status", "reason", "cell_id")}
    return named | {"grid" if axis == CORES else "value": cell.label, "device_lost": cell.lost}


def lab_limit(frontiers: Sequence[Frontier], excluding_lost: bool = False) -> float | None:
    """The level that is safe in every group, if there is one."""
    limits = [f.safe_excluding_lost if excluding_lost else f.safe for f in frontiers]
    known = [limit for limit in limits if limit is not None]
    if not known or len(known) < len(limits) or len({f.upward for f in frontiers}) > 1:
        return None
    return min(known) if frontiers[0].upward else max(known)
