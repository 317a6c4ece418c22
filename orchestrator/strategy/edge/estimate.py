"""Estimates what a search will cost, by simulating it against edges at several places."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from orchestrator.model.cell import Cell
from orchestrator.model.experiment import Experiment
from orchestrator.model.order import ranks
from orchestrator.strategy.base import Step
from orchestrator.strategy.edge.evidence import Known
from orchestrator.strategy.edge.search import Search

EDGES = (-1, 0.2, 0.4, 0.6, 0.8, 2)  # where the edge lies, from the easiest corner (0) to the hardest (1)
MAX_PLAYED_CELLS = 20_000  # with more cells than this on a device, only the first and last edge are simulated


@dataclass(frozen=True)
class Cost:
    cells: int = 0  # how many cells run at all
    in_full: int = 0
    failures: int = 0
    iterations: int = 0
    seconds: float | None = None  # known only if every workload has a `duration`
    builds: int = 0  # how many firmware labels or commits the search runs on


def play(
    experiment: Experiment, cells: Sequence[Cell], attempt: Callable[[Step], Known], *, coarse_first: bool = False
) -> dict[str, Known]:
    """Simulate a whole search of one device, and return its evidence. `attempt` says how each step ends."""
    search, evidence, running = Search(experiment, cells), dict[str, Known](), None
    while steps := search.decide(evidence, running, coarse_first=coarse_first).steps:
        builds = [step.cell.point.get(search.build_axis) for step in steps]
        running = running if running in builds else builds[0]
        for step in (step for step, build in zip(steps, builds, strict=True) if build == running):
            known = attempt(step)
            evidence[step.cell.id] = Known.TRIED if step.short and known is Known.PASSED else known
            if known is not Known.PASSED:
                break
    return evidence


def costs(experiment: Experiment, cells: Sequence[Cell]) -> Iterator[Cost]:
    """Yield the cost of searching one device, for each of EDGES. Contradictory results in a real run cost more."""
    rank = {axis: ranks(experiment, axis) for axis in experiment.searched_axes}
    top = {axis: max(1, *rank[axis].values()) for axis in rank}

    def attempt(edge: float, steps: list[Step], step: Step) -> Known:
        steps.append(step)
        hardness = sum(rank[axis][step.cell.point[axis]] / top[axis] for axis in rank) / len(rank)
        return Known.FAILED if hardness > edge else Known.PASSED

    for edge in EDGES if len(cells) <= MAX_PLAYED_CELLS else (EDGES[0], EDGES[-1]):
        steps: list[Step] = []
        failures = sum(
            known is Known.FAILED for known in play(experiment, cells, partial(attempt, edge, steps)).values()
        )
        yield cost_of(experiment, steps, failures)


def cost_of(experiment: Experiment, steps: Sequence[Step], failures: int = 0) -> Cost:
    """Return the cost of these steps. A step that fails is counted at its full length."""
    pairs = [(step, experiment.workloads[step.cell.workload]) for step in steps]
    times = [workload.duration_at(step.cell.point) for step, workload in pairs]
    return Cost(
        cells=len({step.cell.id for step in steps}),
        in_full=sum(not step.short for step in steps),
        failures=failures,
        iterations=sum((w.short_iterations or 0) if step.short else w.iterations for step, w in pairs if not w.timed),
        seconds=None if None in times else sum(filter(None, times)),
        builds=len({step.cell.point.get(experiment.build_axis or "firmware") for step in steps} - {None}),
    )
