"""The throughput that is given up by staying on the safe side of a frontier."""

import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from orchestrator.analysis.axes import values_of
from orchestrator.analysis.speeds import counted
from orchestrator.judge.safe.frontier import CORES, Frontier
from orchestrator.model.status import Status


@dataclass(frozen=True)
class Cost:
    metric: str
    against: float  # the harshest level that has a measurement
    share: float  # the share of the throughput at that level that is given up


def throughput_costs(frontiers: Sequence[Frontier], metrics: pd.DataFrame) -> list[list[Cost]]:
    """Return, for each frontier, a cost for each metric in which higher is better.

    Each device and workload is compared with itself. Else the few that survive the largest grid would be
    set against all the others. An attempt that hung counts with its speed until then.
    """
    if not frontiers or frontiers[0].names:
        return [[] for _ in frontiers]
    level = CORES if frontiers[0].axis == CORES else f"{frontiers[0].axis}_num"
    keys = list(frontiers[0].group)
    metrics = metrics[metrics["better"] == "higher"]
    if metrics.empty:
        return [[] for _ in frontiers]
    rows = counted(metrics.assign(status=metrics["status"].replace(Status.HUNG.value, Status.PASSED.value)))
    rows = rows[(rows["value"] > 0) & rows[level].notna()]  # a command may have no grid
    names = [*keys, "metric", level, "device", "workload"]
    rows = rows.assign(_chip=rows["chip"]).astype(dict.fromkeys(keys, "string"))
    medians = rows.groupby([*names, "_chip"], dropna=False, sort=False)["value"].median().reset_index()

    # group -> metric -> level -> (device, workload, chip) -> value
    found: dict[Any, Any] = defaultdict(lambda: defaultdict(lambda: defaultdict(dict)))
    columns = (values_of(medians[name]) for name in [*names, "_chip", "value"])
    for *group, metric, at, device, workload, chip, value in zip(*columns, strict=True):
        found[tuple(group)][metric][at][device, workload, chip] = value
    return [
        [cost for pair in found[tuple(frontier.group.values())].items() if (cost := _cost(frontier, *pair))]
        for frontier in frontiers
    ]


def _cost(frontier: Frontier, metric: str, levels: dict[float, dict[Any, float]]) -> Cost | None:
    if frontier.safe is None or frontier.safe not in levels:
        return None
    safe = levels[frontier.safe]
    for level in sorted(levels, reverse=frontier.upward):
        if level == frontier.safe:
            break
        if ratios := [safe[key] / value for key, value in levels[level].items() if key in safe]:
            return Cost(metric, level, 1 - statistics.median(ratios))
    return None
