"""Which part of a job is to blame: the question, and the tries that bear on it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

# What a question's members are: a job's hosts, its devices, devices that ran together, or one device's cards or chips.
Among = Literal["hosts", "devices", "neighbours", "pieces"]


@dataclass(frozen=True, slots=True)
class Try:
    cell_id: str
    members: tuple[str, ...]
    round: int  # 0 for a cell of the experiment's own
    fault: str | None = None  # a status, or "slow"
    named: tuple[str, ...] = ()  # the members that the job itself blamed


@dataclass(frozen=True, slots=True)
class Question:
    among: Among
    point: dict[str, str]
    devices: dict[str, tuple[str, ...]]  # each member's devices, with the members in the job's order
    hosts: dict[str, str]  # each member's host
    is_of_pairs: bool
    cell_ids: tuple[str, ...]  # the experiment's own cells that raise the question
    tries: tuple[Try, ...]
    rounds: int  # how many rounds of trials have been planned
    false_starts: tuple[Try, ...]  # jobs that failed before any sign of life, while the workload has never begun
    out: dict[str, bool]  # the members that are in quarantine, and whether each was found sick
    known: dict[str, str]  # the members whose failure `known` excuses, with its reason
    owed: tuple[str, ...]  # the cells that bear on the question and may yet run

    def hosts_of(self, members: Iterable[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(self.hosts[member] for member in members))

    def devices_of(self, members: Iterable[str]) -> tuple[str, ...]:
        return tuple(dict.fromkeys(device for member in members for device in self.devices[member]))
