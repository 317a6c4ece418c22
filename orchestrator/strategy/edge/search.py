"""One device's search. Each plane is searched separately, and builds by halving, since they cost the most."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from orchestrator.model.cell import Cell
from orchestrator.model.experiment import Experiment
from orchestrator.model.order import ranks
from orchestrator.model.status import Status
from orchestrator.model.suite import TEST
from orchestrator.strategy.base import Step
from orchestrator.strategy.edge.evidence import Decision, Evidence, Inference, Known
from orchestrator.strategy.edge.sheet import Sheet, Stage, limits

_Plane = dict[str | None, list[tuple[int, Cell]]]  # by workload, each cell with its level
_Held = tuple[object, ...]  # the values of the axes that are not searched, except the workload and the build


class Search:
    def __init__(self, experiment: Experiment, cells: Iterable[Cell]) -> None:
        self._experiment = experiment
        is_dear = experiment.build_axis and experiment.is_dear(experiment.build_axis)
        self.build_axis = builds = (is_dear and experiment.build_axis) or "firmware"
        axes = sorted((axis for axis in experiment.searched_axes if axis != builds), key=lambda a: a == "grid")
        rank = {axis: ranks(experiment, axis) for axis in axes}
        self._sizes = {axis: max(rank[axis].values()) + 1 for axis in axes}
        held = [axis for axis in experiment.axes if axis not in (*axes, "board", builds, "workload")]
        self._planes: dict[str | None, dict[_Held, _Plane]] = defaultdict(dict)  # by build
        placed = []
        for cell in (cell for cell in cells if not cell.unsupported):
            level = 0
            for axis in self._along(cell):
                level = level * self._sizes[axis] + rank[axis][cell.point[axis]]
            placed.append((level, cell))
        for level, cell in sorted(placed, key=lambda pair: (pair[0], pair[1].repeat)):
            plane = self._planes[cell.point.get(builds)].setdefault(self._held(cell, held), {})
            plane.setdefault(None if "workload" in axes else cell.workload, []).append((level, cell))
        self._builds: list[str | None] = []  # the easiest first, where they are searched
        if builds in experiment.searched_axes:
            order = ranks(experiment, builds)
            self._builds = [label for label in sorted(order, key=order.__getitem__) if label in self._planes]

    def _along(self, cell: Cell) -> tuple[str, ...]:
        """Return the searched axes that apply to this cell.

        A test may lack an axis that others have, and a built-in's own grid is not a step along the tests' grids.
        """
        suite, is_open = self._experiment.workloads[cell.workload].suite, self._experiment.open_axes.__contains__
        return tuple(axis for axis in self._sizes if axis in cell.point and (suite or not is_open(axis)))

    def _held(self, cell: Cell, axes: Sequence[str]) -> _Held:
        """Return the key of the cell's plane. Tests share a plane only if they differ in nothing but their axes."""
        suite = self._experiment.workloads[cell.workload].suite
        point = {**cell.point, TEST: suite.family(cell.point[TEST])} if suite else cell.point
        return self._along(cell), *map(point.get, axes)

    def decide(
        self,
        evidence: Evidence,
        running: str | None = None,
        *,
        coarse_first: bool = False,
        may_run: Callable[[Cell], bool] = lambda cell: True,
    ) -> Decision:
        """Return the next steps and the inferences. The steps are for the `running` build, or one worth changing to."""
        decision = Decision()
        staged: dict[str | None, list[tuple[Stage, list[Step]]]] = defaultdict(list)
        for held in dict.fromkeys(held for planes in self._planes.values() for held in planes):
            planes = {label: found[held] for label, found in self._planes.items() if held in found}
            unvisited = [label for label in self._builds if label in planes and not _visited(planes[label], evidence)]
            for label in [label for label in planes if label not in unvisited]:
                staged[label] += self._search_plane(planes[label], evidence, decision, coarse_first)
            if unvisited:
                decision.inferred |= self._across_builds(planes, unvisited, evidence, decision)
            for label in unvisited:
                if any(cell.id not in decision.inferred for cell in _cells(planes[label])):
                    staged[label] += self._search_plane(planes[label], evidence, Decision(), coarse_first)
        for label, found in staged.items():
            staged[label] = [(stage, kept) for stage, steps in found if (kept := [s for s in steps if may_run(s.cell)])]
        for label in self._worth_running([label for label, found in staged.items() if found], running):
            first = min(stage for stage, _ in staged[label])
            decision.steps += (step for stage, steps in staged[label] if stage is first for step in steps)
        return decision

    def _search_plane(
        self, plane: _Plane, evidence: Evidence, decision: Decision, coarse_first: bool
    ) -> list[tuple[Stage, list[Step]]]:
        workloads = self._experiment.workloads
        shape = tuple(map(self._sizes.__getitem__, self._along(next(_cells(plane))))) or (1,)
        sheets = [
            Sheet(shape, cells, evidence, short_tries=all(workloads[n].short_iterations for n in names))
            for workload, cells in plane.items()
            for names in [[workload] if workload else workloads]
        ]
        device_limits = limits(np.logical_and.reduce([sheet.safe for sheet in sheets]))
        staged = []
        for sheet in sheets:
            in_full = limits(sheet.safe) | device_limits
            staged.append(sheet.next_steps(in_full, coarse_first=coarse_first))
            decision.inferred.update((cell.id, inference) for cell, inference in sheet.inferences(in_full))
        return staged

    def _across_builds(
        self, planes: dict[str | None, _Plane], unvisited: Sequence[str | None], evidence: Evidence, known: Decision
    ) -> dict[str, Inference]:
        """Infer the cells of unvisited builds, where the nearest builds with a verdict agree. Other cells must run."""
        lines: dict[object, list[Cell]] = defaultdict(list)
        for cell in (cell for label in self._builds if label in planes for cell in _cells(planes[label])):
            lines[
                cell.repeat, *(value for axis, value in sorted(cell.point.items()) if axis != self.build_axis)
            ].append(cell)
        found = {}
        for line in lines.values():
            verdicts = [_verdict(cell, evidence) or known.inferred.get(cell.id) for cell in line]
            before, after = _latest(verdicts), _latest(verdicts[::-1])[::-1]
            for cell, easier, harder in zip(line, before, after, strict=True):
                agreed = len({each.status for each in (easier, harder) if each}) == 1
                source = harder if harder and harder.status is Status.INFERRED_PASS else easier
                if (
                    cell.point.get(self.build_axis) in unvisited
                    and agreed
                    and source
                    and (source is harder or _fails(source))
                ):
                    found[cell.id] = source
        return found

    def _worth_running(self, open_labels: list[str | None], running: str | None) -> list[str | None]:
        if not self._builds:
            return open_labels
        if running in open_labels:  # staying on it costs no flash
            return [running]
        if self._builds[-1] in open_labels:  # no other build can show what passes on the hardest one
            return self._builds[-1:]
        stretches = (
            list(labels) for is_open, labels in itertools.groupby(self._builds, open_labels.__contains__) if is_open
        )
        first = next(stretches, [])
        return first[len(first) // 2 :][:1]


def _cells(plane: _Plane) -> Iterator[Cell]:
    return (cell for cells in plane.values() for _, cell in cells)


def _visited(plane: _Plane, evidence: Evidence) -> bool:
    return any(cell.id in evidence for cell in _cells(plane))


def _latest(verdicts: Sequence[Inference | None]) -> list[Inference | None]:
    """Return the list with each None replaced by the latest verdict before it, if there is one."""
    found: list[Inference | None] = [None]
    for verdict in verdicts:
        found.append(verdict or found[-1])
    return found[1:]


def _fails(inference: Inference) -> bool:
    return inference.status is Status.INFERRED_FAIL


def _verdict(cell: Cell, evidence: Evidence) -> Inference | None:
    """Return what this cell's own result implies for other builds, or None if it has none."""
    known = evidence.get(cell.id)
    if known is Known.PASSED:
        return Inference(Status.INFERRED_PASS, (cell,))
    return Inference(Status.INFERRED_FAIL, (cell,)) if known in (Known.FAILED, Known.LOST) else None
