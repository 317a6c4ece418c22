"""One attempt's `start`, `stall`, `total` and `duration`. It is given the time, and reads no clock."""

import itertools
import math
from collections import deque
from dataclasses import dataclass, field

from orchestrator.host.attempt.counter import Counter
from orchestrator.model.experiment import Timeouts
from orchestrator.model.status import Status
from orchestrator.workloads import units

MAX_CHIPS = 1000
STEPS_NAMED = 3
LONG_STEP = 0.1  # of the stall limit. Steps that long may mean a limit that is too short, so the reason gives them


@dataclass
class _Chip:
    counter: Counter | None = None
    first_s: float = math.inf  # of its signs of life
    finished: bool = False
    advanced_s: deque[float] = field(default_factory=lambda: deque(maxlen=STEPS_NAMED + 1))

    @property
    def done(self) -> int:
        return self.counter.done if self.counter else 0


class Watchdog:
    def __init__(self, timeouts: Timeouts, *, counts: bool, duration_s: float | None = None) -> None:
        """`counts` is False for a command with neither `progress` nor `alive`, which has no `start` and `stall`."""
        self.advanced_at_s: float | None = None
        self._timeouts, self._counts, self._duration_s = timeouts, counts, duration_s
        self._began_s = self._ends_s = math.inf
        self._chips: dict[str | None, _Chip] = {}  # None: the whole device

    @property
    def done(self) -> int | None:
        """A device has done what its slowest chip has."""
        return min((chip.done for chip in self._chips.values() if chip.counter), default=None)

    @property
    def chips(self) -> list[str]:
        return [name for name in self._chips if name is not None]

    @property
    def counts_evenly(self) -> bool:
        return all(chip.counter.even for chip in self._chips.values() if chip.counter)

    def at_zero(self) -> list[str | None]:
        """The chips whose counter has only ever been 0."""
        return [name for name, chip in self._chips.items() if chip.counter and not chip.counter.left_zero]

    def start(self, now_s: float) -> None:
        self._began_s = now_s
        self.start_duration(now_s)

    def excuse(self, waited_s: float) -> None:
        """A wait for other devices is not held against this one."""
        self._began_s += waited_s
        if self.advanced_at_s is not None:
            self.advanced_at_s += waited_s

    def start_duration(self, now_s: float) -> None:
        self._ends_s = now_s + (self._duration_s or math.inf)

    def saw(self, counter: float, now_s: float, chip: str | None = None, *, last: bool = False) -> bool:
        """Whether that is an advance. `last` says that it is as far as this counter has to go."""
        entry = self._chip(chip)
        entry.counter = entry.counter or Counter()
        if advanced := entry.counter.saw(counter):
            self.alive(now_s, chip)
        entry.finished = last or entry.counter.counted_down
        return advanced

    def alive(self, now_s: float, chip: str | None = None) -> None:
        self.advanced_at_s = now_s
        entry = self._chip(chip)
        entry.first_s = min(entry.first_s, now_s)
        entry.advanced_s.append(now_s)

    def deadline_s(self) -> float:
        return min(self._progress_deadline_s(), self._total_deadline_s())

    def wait_s(self, now_s: float) -> float:
        """The time until the next deadline."""
        return min(self.deadline_s(), math.inf if self.due(now_s) else self._ends_s) - now_s

    def due(self, now_s: float) -> bool:
        return now_s >= self._ends_s

    def served(self, now_s: float) -> bool:
        """Alive for its whole duration. Only a sign of life after that time shows it, from every chip."""
        if not (self._counts and self.due(now_s)):
            return self.due(now_s)
        if self.advanced_at_s is None or self.advanced_at_s < self._ends_s:
            return False
        # Where `alive` alone goes on, the chips' counters may never move again.
        waited_out = self.advanced_at_s >= self._ends_s + self._timeouts.stall_s
        return waited_out or all(self._chips[name].advanced_s[-1] >= self._ends_s for name in self.chips)

    def left_behind(self) -> list[str]:
        """The chips that have stood still while another went on, and have not finished."""
        chips = {name: self._chips[name] for name in self.chips}
        going = [chip for chip in chips.values() if len(chip.advanced_s) > 1]
        went_on_s = max((chip.advanced_s[-2] for chip in going), default=-math.inf)
        behind = [name for name, chip in chips.items() if chip.advanced_s[-1] < went_on_s]
        if self._duration_s:  # nothing finishes in a program that runs until it is stopped
            return behind
        return [name for name in behind if not (chips[name].finished or _has_had_its_turn(chips[name], going))]

    def far_behind(self) -> list[str]:
        """Of those, the ones that have not done half of what the furthest has."""
        furthest = max((chip.done for chip in self._chips.values()), default=0)
        return [name for name in self.left_behind() if 2 * self._chips[name].done < furthest]

    def stalled_chips(self, now_s: float) -> list[str]:
        # A healthy chip that is merely slower than its neighbours is left behind at times, but not for long.
        since_s = now_s - min(self._timeouts.stall_s, self._timeouts.total_s or math.inf) / 2
        return [name for name in self.left_behind() if self._chips[name].advanced_s[-1] <= since_s]

    def verdict(self, now_s: float) -> tuple[Status, str] | None:
        if now_s < self.deadline_s():
            return None
        limits = self._timeouts
        if self._progress_deadline_s() <= self._total_deadline_s():
            if self.advanced_at_s is None:
                return Status.HUNG, f"no progress within the start limit of {units.format_duration(limits.start_s)}"
            return Status.HUNG, self._stood_still(limits.stall_s, now_s)
        total = units.format_duration(limits.total_s or 0)
        if self.advanced_at_s is None:
            return Status.HUNG, f"not finished within the total limit of {total}, and no progress seen"
        if (still_s := now_s - self._oldest_sign_s()) > (limits.total_s or 0) / 2:
            return Status.HUNG, f"{self._stood_still(still_s, now_s)}; that is most of the total limit of {total}"
        at = "" if self.done is None else f" at iteration {self.done:,}"
        return Status.TIMED_OUT, f"reached the total limit of {total}{at}"

    def _stood_still(self, span_s: float, now_s: float) -> str:
        stalled = self.stalled_chips(now_s)
        chip = self._chips[stalled[0] if stalled else next(iter(self._chips))]
        text = f"no progress for {units.format_duration(span_s)}"
        if stalled:
            text = f"chip{'s' * (len(stalled) > 1)} {', '.join(stalled[:8])}: {text}"
        if self.done is not None:
            text += f" after iteration {chip.done if stalled else self.done:,}"
        steps_s = [later - earlier for earlier, later in itertools.pairwise(chip.advanced_s)]
        if max(steps_s, default=0) >= LONG_STEP * self._timeouts.stall_s:
            text += f"; its last steps took {', '.join(map(units.format_duration, steps_s))}"
        return text

    def _chip(self, name: str | None) -> _Chip:
        if name not in self._chips:
            name = name if len(self._chips) < MAX_CHIPS else None
            return self._chips.setdefault(name, _Chip())
        return self._chips[name]

    def _progress_deadline_s(self) -> float:
        if not self._counts:
            return math.inf
        if self.advanced_at_s is None:
            return self._began_s + self._timeouts.start_s
        return self._oldest_sign_s() + self._timeouts.stall_s

    def _oldest_sign_s(self) -> float:
        assert self.advanced_at_s is not None
        return min((self._chips[name].advanced_s[-1] for name in self.left_behind()), default=self.advanced_at_s)

    def _total_deadline_s(self) -> float:
        return self._began_s + (self._timeouts.total_s or math.inf)


def _has_had_its_turn(chip: _Chip, going: list[_Chip]) -> bool:
    """For a program that tests chips in turn: the active ones began after this one stopped, and are no further."""
    since_s = chip.advanced_s[-1]
    return all(each.first_s > since_s and each.done <= chip.done for each in going if each.advanced_s[-2] > since_s)
