"""What a claim of safety covers: the tested values of each axis, without the combinations that did not pass."""

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from operator import itemgetter

from orchestrator.judge.safe.frontier import Frontier
from orchestrator.judge.safe.untested import LEFT_OUT, Combination, Untested, Why, in_blocks
from orchestrator.model.status import Status

_WHY: dict[str, Why] = {Status.UNSUPPORTED: Why.UNSUPPORTED, Status.INFERRED_PASS: Why.INFERRED}


@dataclass(frozen=True)
class Coverage:
    where: dict[str, Combination]  # by device and by axis
    untested: tuple[Untested, ...]  # the combinations of those values that it does not cover
    cell_ids: tuple[str, ...]  # the passes that show it
    inferred: dict[str, Combination]  # like `where`, for the cells within the limit that a search only infers to pass
    inferred_ids: tuple[str, ...]


def coverage(frontiers: Sequence[Frontier], limit: float | None, axes: Collection[str]) -> Coverage:
    """Return what the passes cover up to `limit`, or at every level if that is None.

    The caller must add what was left out. `axes` are those of the matrix, so firmware that is only observed is not one.
    """
    first = frontiers[0]
    held = [key for key in first.group if key != "board" and (key != "firmware" or key in axes)]
    keys = ["device", *held, *(["workload"] if first.axis != "workload" else []), first.label_key]
    has_workload = first.axis != "workload"
    passed: dict[Combination, None] = {}
    others: dict[Combination, str] = {}
    cell_ids: dict[str, None] = {}
    inferred_ids: dict[str, None] = {}
    for frontier in frontiers:
        group = [frontier.group[key] for key in held]
        for cell in frontier.cells:
            if limit is None or (cell.level <= limit if frontier.upward else cell.level >= limit):
                own = (cell.workload, cell.label) if has_workload else (cell.label,)
                combination = (cell.device, *group, *own)
                if cell.passed and not cell.inferred:
                    passed[combination] = cell_ids[cell.cell_id] = None
                    continue
                others[combination] = cell.status
                if cell.passed:
                    inferred_ids[cell.cell_id] = None
    # Where one repeat ran and another was inferred, the point did run.
    others = {
        each: status for each, status in others.items() if not (each in passed and status == Status.INFERRED_PASS)
    }
    where, inferred = _values(keys, passed), [each for each, status in others.items() if status == Status.INFERRED_PASS]
    gaps = [(each, _WHY.get(status, Why.SET_ASIDE)) for each, status in others.items() if status not in LEFT_OUT]
    if len(passed) < math.prod(map(len, where.values())):
        missing = (each for each in itertools.product(*where.values()) if each not in passed and each not in others)
        gaps += [(combination, Why.NOT_PLANNED) for combination in missing]
    return Coverage(where, in_blocks(keys, gaps), tuple(cell_ids), _values(keys, inferred), tuple(inferred_ids))


def _values(keys: Sequence[str], combinations: Collection[Combination]) -> dict[str, Combination]:
    return {key: tuple(dict.fromkeys(map(itemgetter(place), combinations))) for place, key in enumerate(keys)}
