"""How far an axis is safe. With `cores` as the axis, that is the safe grid."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from itertools import chain, dropwhile
from typing import Any, NamedTuple

import pandas as pd

from orchestrator.analysis.axes import Row, axes_of, by_member, known_of, values_of
from orchestrator.analysis.direction import infer_direction
from orchestrator.analysis.rates import NO_HANG_BOUND
from orchestrator.judge.safe.harder import UNSAFE
from orchestrator.judge.safe.untested import LEFT_OUT, Untested, Why, in_blocks
from orchestrator.model.columns import FAMILY
from orchestrator.model.errors import InputError, suggest
from orchestrator.model.experiment import Direction
from orchestrator.model.status import INFERRED, NO_VERDICT, REPEATED_HOST_LOSS, Status
from orchestrator.model.suite import TEST

CORES = "cores"


class Bound(StrEnum):
    """Why nothing harder is called safe. Only FAILED is evidence against the devices."""

    FAILED = "failed"
    NO_VERDICT = "no_verdict"
    KNOWN = "known"  # it passed, but is known to fail
    LEFT_OUT = "left_out"
    UNSUPPORTED = "unsupported"
    HARDEST_TRIED = "hardest_tried"
    NO_DIRECTION = "no_direction"  # nothing says which way the axis gets harder


class LevelCell(NamedTuple):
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
    inferred: bool
    failed: bool
    lost: bool
    left_unrun: bool  # it did not run because another cell lost its device, which was then quarantined
    beyond: bool  # a cell that is easier on another axis has failed
    family: str | None = None  # set for a test of a suite

    @property
    def safe(self) -> bool:
        return self.passed and not self.beyond


_Levels = dict[float, list[LevelCell]]  # the easiest first


@dataclass(frozen=True)
class Obstacle:
    """The results at the first level that is not safe."""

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
    exceptions: tuple[Row, ...]  # the cells that `safe_excluding_lost` sets aside
    obstacle: Obstacle | None  # None where nothing harsher was planned
    passed_beyond: tuple[str, ...]  # the labels that passed, though a level that is no harsher is not safe
    monotone: bool  # False where one of those is harsher than a level that failed
    without_verdict: int  # cells, at any level
    devices: int  # how many devices passed at `safe`
    devices_untested: tuple[str, ...]  # the devices that passed nothing at `safe`, since it does not fit them
    iterations: int | None  # the total of the passes at `safe`, for the workload that has the fewest
    least_iterations: int | None  # those of the shortest pass at `safe`
    by_device: dict[str, float | None]  # `safe`, had each device been alone
    harshest: float  # the harshest level that some device supports
    directed: bool = True  # False where neither end is known to be the harder one, so that nothing is `safe`
    bound: Bound = Bound.HARDEST_TRIED
    bound_level: float | None = None  # the next one after `safe`
    device_bounds: dict[str, Bound] = field(default_factory=dict)
    untested: tuple[Untested, ...] = ()  # what `exclude` or `-k` left out of the group
    names: tuple[str, ...] = ()  # the name of each level, for an axis whose values are ranked by their order
    inferred: bool = False  # on some device, no safe level from `safe` on was run in full
    counts_starts: bool = False  # failures crowd at the starts of attempts, so its iterations bound nothing
    cells: tuple[LevelCell, ...] = field(default=(), repr=False, compare=False)

    @property
    def label_key(self) -> str:
        return "grid" if self.axis == CORES else self.axis

    @property
    def direction(self) -> str | None:
        return ("up_to" if self.upward else "from") if self.directed else None

    def value_at(self, level: float | None) -> float | str | None:
        return self.names[int(level)] if self.names and level is not None else level

    @property
    def hang_rate_bound(self) -> float | None:
        return min(1.0, NO_HANG_BOUND / self.iterations) if self.iterations and not self.counts_starts else None

    def as_dict(self) -> Row:
        """Return the frontier as the JSON report has it. An axis named like one of its keys gets `axis_` in front."""
        name, labels = (CORES, "grids") if self.axis == CORES else ("limit", "values")
        own: Row = {
            name: self.value_at(self.safe),
            f"{name}_excluding_lost": self.value_at(self.safe_excluding_lost),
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
            "bound": self.bound.value,
            "untested": [block.as_dict() for block in self.untested],
            "inferred": self.inferred,
        }
        if self.axis != CORES or not self.upward:
            own = {"axis": self.axis, "direction": self.direction, **own}
        return {f"axis_{key}" if key in own else key: value for key, value in self.group.items()} | own


def safe_grids(cells: pd.DataFrame, per_device: bool = False) -> pd.DataFrame:
    """Return the safe core count for each firmware, board and further axis, from the rows of cells.parquet."""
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


def find_frontiers(
    cells: pd.DataFrame,
    axis: str = CORES,
    fails_when: Direction | None = None,
    order: Sequence[str] = (),
    beyond: "pd.Series[bool] | None" = None,
) -> list[Frontier]:
    """Return how far `axis` is safe, with all else but the workload held still.

    `order` ranks the values of an axis that are not numbers.

    Without `fails_when`, more cores are harder, and another axis takes one direction from all the cells, or none.
    The cells that are `beyond` a failure on another axis are not safe, even if they passed.
    """
    cells = by_member(cells)
    level, label = (CORES, "grid") if axis == CORES else (f"{axis}_num", axis)
    if level not in cells and not order:
        numeric = [str(name).removesuffix("_num") for name in cells if str(name).endswith("_num")]
        raise InputError(f"{axis!r} is not an axis whose values are all numbers. {suggest(axis, numeric)}")
    still = [name for name in axes_of(cells) if name not in ("firmware", "workload", label)]
    families = cells[FAMILY] if FAMILY in cells else pd.Series(None, index=cells.index, dtype="string")
    if FAMILY in cells:  # a limit holds for all of a suite's tests, as it does for all workloads
        cells = cells.assign(**{TEST: cells[TEST].where(families.isna())})
    still = [name for name in still if cells[name].notna().any()]
    keys = [*(["firmware"] if axis != "firmware" else []), "board", *still]

    killed_host = cells["host_losses"].fillna(0) >= REPEATED_HOST_LOSS
    columns = [
        cells[label].astype(object).map({name: float(n) for n, name in enumerate(order)}) if order else cells[level],
        cells[label],
        *(cells[name] for name in ("cell_id", "host", "device")),
        pd.Series("", index=cells.index) if axis == "workload" else cells["workload"],
        *(cells[name] for name in ("status", "reason", "iterations_done")),
        cells["status"].isin([Status.PASSED, Status.INFERRED_PASS]) & ~killed_host & known_of(cells).isna(),
        cells["status"].isin(INFERRED),
        cells["status"].isin(UNSAFE) | killed_host,
        cells["device_lost"] & ~killed_host,
        cells["quarantined"] & cells["device"].isin(cells.loc[cells["device_lost"], "device"].unique()),
        pd.Series(False, index=cells.index) if beyond is None else beyond,
        families,
    ]
    groups: dict[tuple[Any, ...], list[LevelCell]] = defaultdict(list)
    rows = map(LevelCell._make, zip(*map(values_of, columns), strict=True))
    for key, cell in zip(zip(*(values_of(cells[k]) for k in keys), strict=True), rows, strict=True):
        if cell.level is not None:
            groups[key].append(cell)
    direction = fails_when or ("high" if axis == CORES else _inferred(groups))
    planned = [key for key, found in groups.items() if any(cell.status not in LEFT_OUT for cell in found)]
    planned.sort(key=lambda key: key[keys.index("board")])  # firmware keeps the matrix's order: labels have none
    return [_frontier(axis, dict(zip(keys, key, strict=True)), groups[key], direction, order) for key in planned]


def _inferred(groups: dict[tuple[Any, ...], list[LevelCell]]) -> Direction | None:
    return infer_direction(
        ((number, cell.device, cell.workload), cell.level, cell.failed)
        for number, found in enumerate(groups.values())
        for cell in found
        if cell.passed or cell.failed
    )


class _Walk:
    """Walks the levels from the easiest one on, for as long as everything passes."""

    def __init__(self, matrix: Sequence[LevelCell], direction: Direction | None) -> None:
        planned = [cell for cell in matrix if cell.status not in LEFT_OUT]
        self.workloads = list(dict.fromkeys(cell.workload for cell in planned))
        self.cells = [cell for cell in planned if cell.status != Status.UNSUPPORTED]
        self.levels: _Levels = {n: [] for n in sorted({c.level for c in self.cells}, reverse=direction == "low")}
        for cell in self.cells:
            self.levels[cell.level].append(cell)
        # A device that was left out of a workload altogether narrows the claim. One that was left out of a
        # single grid would seem to have passed it, so that grid is never the limit.
        tried = {(cell.device, cell.workload) for cell in planned} if len(planned) < len(matrix) else set()
        self._holed = {c.label for c in matrix if c.status in LEFT_OUT and (c.device, c.workload) in tried}
        # Nor is a grid the limit if a test that runs on other grids was skipped there, whatever else has passed.
        ran = {(cell.family, cell.label) for cell in self.cells if cell.family}
        families, skipped = {family for family, _ in ran}, (c for c in planned if c.status == Status.UNSUPPORTED)
        self._skipped = {c.label for c in skipped if c.family in families and (c.family, c.label) not in ran}
        self._directed = direction is not None
        self._sign = -1 if direction == "low" else 1  # a level times this rises with its harshness
        self._cordoned = {cell.level * self._sign for cell in matrix if cell.status == Why.CORDONED}

    def safe_levels(self, aside: frozenset[LevelCell] = frozenset()) -> int:
        """Return how many levels are safe, ignoring the cells in `aside`."""
        reached = 0
        for count, cells in enumerate(self.levels.values() if self._directed else (), 1):
            if not all(cell.safe or cell in aside for cell in cells):
                break
            passed = [cell for cell in cells if cell.passed]
            labels = {cell.label for cell in passed} - self._holed - self._skipped
            if len({cell.workload for cell in passed}) == len(self.workloads) and labels:
                reached = count
        return reached

    def at(self, reached: int) -> list[LevelCell]:
        return list(self.levels.values())[reached - 1] if reached else []

    def bound(self, reached: int) -> Bound:
        if not self.cells:
            return Bound.UNSUPPORTED
        if reached == len(self.levels):
            return Bound.HARDEST_TRIED
        if not self._directed and any(cell.passed for cell in self.cells):
            return Bound.NO_DIRECTION
        cells = self.at(reached + 1) if self._directed else self.cells
        if any(cell.failed or cell.beyond for cell in cells):
            return Bound.LEFT_OUT if self._directed and self._skips_a_cordoned_level(reached) else Bound.FAILED
        if not all(cell.passed for cell in cells):
            return Bound.NO_VERDICT if any(cell.status in NO_VERDICT for cell in cells) else Bound.KNOWN
        return Bound.LEFT_OUT if any(cell.label in self._holed for cell in cells) else Bound.UNSUPPORTED

    def _skips_a_cordoned_level(self, reached: int) -> bool:
        """Return whether a level between the last safe one and the next one tried was kept from running by a cordon."""
        last_safe = self.at(reached)[0].level * self._sign if reached else -math.inf
        return any(last_safe < level < self.at(reached + 1)[0].level * self._sign for level in self._cordoned)

    def clean_labels(self, cells: Iterable[LevelCell]) -> tuple[str, ...]:
        passed: dict[str, set[str]] = defaultdict(set)
        spoiled = self._holed | self._skipped
        for cell in cells:
            if cell.passed:
                passed[cell.label].add(cell.workload)
            else:
                spoiled.add(cell.label)
        return tuple(name for name, done in passed.items() if len(done) == len(self.workloads) and name not in spoiled)


def _frontier(
    axis: str, group: dict[str, str | None], matrix: list[LevelCell], direction: Direction | None, names: Sequence[str]
) -> Frontier:
    walk = _Walk(matrix, direction)
    levels, aside = list(walk.levels.values()), _set_aside(walk.cells)
    reached = walk.safe_levels()
    lenient = walk.safe_levels(aside) if aside else reached
    at_safe, at_lenient, beyond = walk.at(reached), walk.at(lenient), levels[reached:]
    after_failure = list(dropwhile(lambda found: not any(cell.failed for cell in found), beyond))[1:]
    exposures: Counter[str] = Counter()
    for cell in at_safe:  # each workload counts in units of its own
        exposures[cell.workload] += cell.iterations or 0

    by_device = defaultdict(list)
    for cell in matrix:
        by_device[cell.device].append(cell)
    walks = {device: own for device, found in by_device.items() if (own := _Walk(found, direction)).workloads}
    safe_counts = {device: own.safe_levels() for device, own in walks.items()}
    tested = {cell.device for cell in at_safe}
    # Where a search has inferred a device's cells at the group's limit, it ran those at the device's own.
    guessed = {cell.device for cell in at_safe if cell.inferred}
    proof = [cell for cell in at_safe if cell.device not in guessed]
    proof += [cell for device in guessed for cell in walks[device].at(safe_counts[device])]
    counts = [cell.iterations for cell in proof if cell.iterations is not None and not cell.inferred]
    left_out = [((c.device, c.workload, c.label), c.status) for c in matrix if c.status in LEFT_OUT]
    if axis == "workload":
        left_out = [((device, label), why) for (device, _, label), why in left_out]  # type: ignore[misc]
    label_key = "grid" if axis == CORES else axis
    return Frontier(
        axis=axis,
        group=group,
        safe=at_safe[0].level if at_safe else None,
        safe_excluding_lost=at_lenient[0].level if at_lenient else None,
        upward=direction != "low",
        labels=walk.clean_labels(at_safe),
        labels_excluding_lost=walk.clean_labels(cell for cell in at_lenient if cell not in aside),
        exceptions=tuple(_exception(axis, cell) for cell in chain(*levels[:lenient]) if cell in aside),
        obstacle=_obstacle(beyond, walk.workloads) if direction else None,
        passed_beyond=walk.clean_labels(_shown(beyond)),
        monotone=not (direction and walk.clean_labels(_shown(after_failure))),
        without_verdict=sum(cell.status in NO_VERDICT for cell in walk.cells),
        devices=len(tested),
        devices_untested=tuple(sorted(by_device.keys() - tested)) if at_safe else (),
        iterations=min(exposures.values(), default=0) or None,
        least_iterations=min(counts) if counts and len(counts) == len(proof) else None,
        by_device={device: walks[device].at(n)[0].level if n else None for device, n in safe_counts.items()},
        harshest=levels[-1][0].level if levels else max(cell.level for cell in matrix),
        directed=direction is not None,
        bound=walk.bound(reached),
        bound_level=beyond[0][0].level if beyond and direction else None,
        device_bounds={device: walks[device].bound(n) for device, n in safe_counts.items()},
        untested=in_blocks(list(dict.fromkeys(["device", "workload", label_key])), left_out),
        names=tuple(names),
        inferred=any(cell.inferred for cell in proof),
        cells=tuple(matrix),
    )


def _shown(levels: Iterable[list[LevelCell]]) -> Iterable[LevelCell]:
    """Return the levels' cells without the inferred passes, which show nothing beyond the limit."""
    return (cell for cell in chain(*levels) if not (cell.inferred and cell.passed))


def _set_aside(cells: list[LevelCell]) -> frozenset[LevelCell]:
    """Return the cells that the lenient limit ignores, since a lost device may show a separate fault.

    These are the cells that lost their device where another device passed, and those that then could not run.
    """
    killed = {(cell.label, cell.device) for cell in cells if cell.lost}
    survived = {
        (c.label, c.workload) for c in cells if c.passed and not c.inferred and (c.label, c.device) not in killed
    }
    return frozenset(c for c in cells if c.left_unrun or (c.lost and (c.label, c.workload) in survived))


def _obstacle(beyond: list[list[LevelCell]], workloads: list[str]) -> Obstacle | None:
    if not beyond:
        return None
    cells = next((cells for cells in beyond if not all(cell.safe for cell in cells)), beyond[0])
    passed = {cell.workload for cell in cells if cell.passed}
    return Obstacle(
        cells[0].level,
        failed=sum(cell.failed for cell in cells),
        without_verdict=sum(not cell.failed and not cell.passed for cell in cells),
        cells=len(cells),
        never_passed=tuple(workload for workload in workloads if workload not in passed),
    )


def _exception(axis: str, cell: LevelCell) -> Row:
    named = {name: getattr(cell, name) for name in ("device", "host", "workload", "status", "reason", "cell_id")}
    return named | {"grid" if axis == CORES else "value": cell.label, "device_lost": cell.lost}


def lab_limit(frontiers: Sequence[Frontier], excluding_lost: bool = False) -> float | None:
    """Return the level that is safe in every group, or None if there is none."""
    limits = [f.safe_excluding_lost if excluding_lost else f.safe for f in frontiers]
    known = [limit for limit in limits if limit is not None]
    if not known or len(known) < len(limits) or len({f.upward for f in frontiers}) > 1:
        return None
    return min(known) if frontiers[0].upward else max(known)
