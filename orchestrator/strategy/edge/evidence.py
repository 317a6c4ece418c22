"""What a search knows about each cell, and what it decides from that."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple

from orchestrator.model.cell import Cell
from orchestrator.model.status import Status
from orchestrator.strategy.base import Step


class Known(Enum):
    TRIED = auto()  # it passed a short try
    OWED = auto()  # it must run in full: it has no verdict from an earlier driver, or passed at a lower length
    PASSED = auto()
    FAILED = auto()
    LOST = auto()  # it failed and took its device along, which may be a fault of another kind
    STUCK = auto()  # this driver has tried it, and got no verdict
    UNSUPPORTED = auto()  # as a health check has shown


Evidence = Mapping[str, Known]  # by cell id. A cell that nothing is known of is absent


class Inference(NamedTuple):
    status: Status
    sources: tuple[Cell, ...]  # the cells that ran, from which it follows


@dataclass
class Decision:
    steps: list[Step] = field(default_factory=list)  # in order; they stay valid as long as each one passes
    inferred: dict[str, Inference] = field(default_factory=dict)
