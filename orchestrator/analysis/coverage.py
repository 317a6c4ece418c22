"""What a claim of safety covers: the tested values of each axis, less the combinations that did not pass."""

import itertools
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from orchestrator.analysis.frontier import Frontier
from orchestrator.analysis.untested import LEFT_OUT, Combination, Untested, Why, in_blocks
from orchestrator.model.status import Status


@dataclass(frozen=True)
class Coverage:
    where: dict[str, Combination]  # by device and by axis
    untested: tuple[Untested, ...]  # the combinations of those values that it does not cover
    cell_ids: tuple[str, ...]  # the passes that show it


def coverage(frontiers: Sequence[Frontier], limit: float | None, axes: Collection[str]) -> Coverage:
    """Up to `limit`, or with None at every level. What was left out is for the caller to add.

    `axes` are the matrix's. Firmware that is merely observed is a fact about a device, and no axis.
    """
    first = frontiers[0]
    held = [key for key in first.group if key != "board" and (key != "firmware" or key in axes)]
    keys = ["device", *held, *(["workload"] if first.axis != "workload" else []), first.label_key]
    passed: dict[Combination, None] = {}
    others: dict[Combination, str] = {}
    cell_ids = []
    for frontier in frontiers:
        group = [frontier.group[key] for key in held]
        for cell in frontier.cells:
            if limit is None or (cell.level <= limit if frontier.upward else cell.level >= limit):
                combination = (cell.device, *group, *[cell.workload] * (first.axis != "workload"), cell.label)
                if cell.passed:
                    passed[combination] = None
                    cell_ids.append(cell.cell_id)
                else:
                    others[combination] = cell.status
    where = {key: tuple(dict.fromkeys(each[place] for each in passed)) for place, key in enumerate(keys)}
    gaps = [
        (combination, Why.UNSUPPORTED if status == Status.UNSUPPORTED else Why.SET_ASIDE)
        for combination, status in others.items()
        if status not in LEFT_OUT
    ]
    if len(passed) < math.prod(map(len, where.values())):
        missing = (each for each in itertools.product(*where.values()) if each not in passed and each not in others)
        gaps += [(combination, Why.NOT_PLANNED) for combination in missing]
    return Coverage(where, in_blocks(keys, gaps), tuple(cell_ids))
