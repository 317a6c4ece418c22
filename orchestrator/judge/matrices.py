"""The speeds of a run's pairs, as one matrix for each metric of each question."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import pandas as pd

from orchestrator.analysis.axes import records, standing
from orchestrator.analysis.links import Pair
from orchestrator.analysis.outliers import Verdict
from orchestrator.model.experiment import Better
from orchestrator.model.question import Question
from orchestrator.model.status import Status
from orchestrator.model.words import point
from orchestrator.results.run import Run


@dataclass(frozen=True, eq=False)
class Matrix:
    question: Question
    metric: str  # empty where its jobs give none
    better: Better
    board: str
    pairs: list[Pair]
    cell_ids: dict[frozenset[str], list[str]]

    @property
    def title(self) -> str:
        where = point(self.question.point, list(self.question.point))
        return where if self.question.among == "hosts" else f"{where} on {next(iter(self.question.hosts.values()))}"


def matrices(run: Run) -> Iterator[Matrix]:
    if not (questions := [each for each in run.questions if each.is_of_pairs]):
        return
    metrics = standing(run.metrics)
    metrics = metrics[
        (metrics["status"] == Status.PASSED.value) & metrics["chip"].isna() & (metrics["better"] != "none")
    ]
    of_cell = defaultdict(list)
    for row in records(metrics.loc[~metrics["short_try"], ["cell_id", "metric", "better", "value"]]):
        of_cell[row["cell_id"]].append(row)
    devices = {row["device"]: row for row in records(run.found_devices[["device", "board", "details"]])}
    for question in questions:
        members = {each.cell_id: each.members for each in question.tries if not each.round}
        cell_ids = defaultdict(list)
        pairs: dict[tuple[str, Better], list[Pair]] = defaultdict(list)
        kinds = {name: "+".join(devices[each]["board"] for each in ids) for name, ids in question.devices.items()}
        paths = {
            name: json.loads(json.loads(devices[name]["details"] or "{}").get("paths", "{}"))
            for name in kinds
            if question.among == "devices"
        }
        is_mixed = len(set(kinds.values())) > 1  # then a pair's peers are those with its boards, and as many of them
        for cell_id, (a, b) in members.items():
            cell_ids[frozenset((a, b))].append(cell_id)
            words = (paths.get(a, {}).get(b), " with ".join(sorted((kinds[a], kinds[b]))) if is_mixed else None)
            for row in of_cell[cell_id]:
                pairs[row["metric"], row["better"]].append(
                    Pair(a, b, row["value"], ", ".join(filter(None, words)) or None)
                )
        board = devices[next(iter(question.devices.values()))[0]]["board"]
        for (metric, better), found in (pairs or {("", "none"): []}).items():
            yield Matrix(question, metric, better, board, found, dict(cell_ids))


def without_pairs(outliers: pd.DataFrame, run: Run) -> pd.DataFrame:
    """Drop the rows of pairs, except for baselines and missing speeds. Their matrix ranks them and applies floors."""
    if not (names := [name for name, workload in run.experiment.workloads.items() if workload.is_of_pairs]):
        return outliers
    stays = (outliers["reference_kind"] == "baseline") | (outliers["verdict"] == Verdict.NO_DATA.value)
    return outliers[~outliers["workload"].isin(names) | stays]
