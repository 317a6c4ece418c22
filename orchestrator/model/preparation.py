"""What `prepare` makes for a cell. Cells that give it the same command line share one folder on each host."""

from functools import lru_cache
from typing import NamedTuple

from orchestrator.model.cell import Cell, short_hash
from orchestrator.model.device import file_name
from orchestrator.model.experiment import Experiment
from orchestrator.model.placeholders import names_in
from orchestrator.model.vocabulary import PREPARED
from orchestrator.model.words import point


class Preparation(NamedTuple):
    key: str  # the name of its folder
    values: tuple[tuple[str, str], ...]  # the name and value of each placeholder in the command

    def log(self, host: str) -> str:
        return f"logs/prepare/{file_name(host)}/{self.key}.log"

    def __str__(self) -> str:
        return point(dict(self.values), list(dict(self.values))) or "the run"


def preparation_for(experiment: Experiment, cell: Cell) -> Preparation | None:
    if not experiment.prepare:
        return None
    argv, values = experiment.prepare.argv, experiment.workloads[cell.workload].params_of(cell.point)
    values["board"] = cell.board
    return _preparation(argv, tuple((name, values.get(name, "")) for name in _placeholders(argv)))


@lru_cache(4)
def _placeholders(argv: tuple[str, ...]) -> list[str]:
    return [name for name in dict.fromkeys(names_in(argv)) if name not in (PREPARED, "host")]


@lru_cache(16384)
def _preparation(argv: tuple[str, ...], values: tuple[tuple[str, str], ...]) -> Preparation:
    return Preparation(short_hash(repr((argv, values))), values)
