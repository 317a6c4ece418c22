"""The failure rate that a proof is to show, and the tally of attempts that is compared with it."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from orchestrator.model.words import short
from orchestrator.workloads import units

Unit = Literal["iterations", "seconds", "attempts", "resets"]
MAX_ATTEMPTS = 10_000  # the longest target in attempts or resets. A proof takes about four times as many, each a row
_COUNTED: dict[str, Unit] = {"iteration": "iterations", "attempt": "attempts", "reset": "resets"}
_EXAMPLES = "Write it like `1 in 2M` (iterations), `1 in 100h`, `1 in 200 attempts` or `1 in 50 resets`."


@dataclass(frozen=True, slots=True)
class Target:
    length: float  # the target is one failure in this many of `unit`
    unit: Unit

    @classmethod
    def parse(cls, text: str) -> "Target":
        if not (match := re.fullmatch(r"\s*([0-9]{1,9})\s*(?:\bin\b|\bper\b|/)\s*(.+?)\s*", text, re.IGNORECASE)):
            raise ValueError(f"{text!r} is no failure rate. {_EXAMPLES}")
        failures, amount = int(match[1]), match[2]
        if re.fullmatch(r"[0-9.]+ ?m", amount):
            raise ValueError(f"{amount!r} may be millions or minutes. Write {amount[:-1]}M or {amount[:-1]}min.")
        counted = re.fullmatch(rf"(.+?)\s*({'|'.join(_COUNTED)})s?", amount, re.IGNORECASE)
        unit = _COUNTED[counted[2].casefold()] if counted else "iterations"
        if not counted and not re.fullmatch(r"[^a-z]+(e\+?\d+)? ?[km]?", amount, re.IGNORECASE):
            unit = "seconds"
        try:
            number = (counted[1] if counted else amount).replace(" M", "M").replace(" k", "k")
            whole = units.parse_duration_s(amount) if unit == "seconds" else units.parse_count(number)
        except ValueError:
            raise ValueError(f"{amount!r} is neither a count nor a time. {_EXAMPLES}") from None
        if not failures or (unit != "seconds" and whole < 2 * failures):
            raise ValueError(f"a rate is above zero, and at most 1 in 2. {_EXAMPLES}")
        if unit in ("attempts", "resets") and whole / failures > MAX_ATTEMPTS:
            raise ValueError(f"the limit is 1 in {MAX_ATTEMPTS:,} {unit}. Count iterations or time instead.")
        return cls(whole / failures, unit)

    def amount(self, exposure: float) -> str:
        """Return an exposure in words, such as "2M iterations" or "100h"."""
        return units.format_duration(exposure) if self.unit == "seconds" else f"{short(exposure)} {self.unit}"

    def __str__(self) -> str:
        return f"1 in {self.amount(self.length)}"


class Tally(NamedTuple):
    exposure: float = 0  # in the target's unit; a failed attempt counts up to its failure
    failures: int = 0
    attempts: int = 0


def total(tallies: Iterable[Tally]) -> Tally:
    return Tally(*map(sum, zip(*tallies, strict=True)))


@dataclass(frozen=True, slots=True)
class Share:
    """One device's part in a proof, or one job's."""

    devices: tuple[str, ...]
    cell_ids: tuple[str, ...]
    tally: Tally
    counts_nothing: bool = False  # its attempts pass, but report no count in the target's unit
    errors: int = 0  # attempts that gave no verdict
    is_held_back: bool = False  # a cordon or an `exclude` keeps it from running more
    is_excluded: bool = False


@dataclass(frozen=True, slots=True)
class Samples:
    """All that one board has shown at one point of the matrix."""

    target: Target
    where: dict[str, str]  # the board, and the point
    shares: dict[str, Share]  # by the name of the device or the job
    folder: str = ""  # its run's, where several runs are read as one
