"""Measurements of pairs, as the readers of matrices and of tables give them."""

from dataclasses import dataclass, field

from orchestrator.analysis.links import Pair
from orchestrator.importers.table import Table
from orchestrator.model.experiment import Better


@dataclass(frozen=True)
class PairSet:
    """The pairs that are ranked together."""

    metric: str
    better: Better
    pairs: list[Pair]
    members: list[str]  # also those that have no value
    setting: str = ""  # what distinguishes this set from others with the same metric
    shares: dict[str, float] = field(default_factory=dict)  # overrides of `slow` and `suspect`, for noisy links

    @property
    def name(self) -> str:
        return f"{self.metric} at {self.setting}" if self.setting else self.metric


@dataclass(frozen=True)
class PairFile:
    sets: list[PairSet]
    notes: list[str]
    complete: bool = True
    devices: Table | None = None  # figures of single devices that the same output holds
