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
class Chip:
    """What has been seen of one chip, or of the whole device."""

    counter: Counter | None = None
    first_s: float = math.inf  # the time of its first sign of life
    finished: bool = False
    total: float | None = None  # the total that was printed with its latest count
    times_printed: int = 0
    # Signs of life are numbered across all chips. Lines may come in bursts, so the numbers say more than the times.
    last_sign: int = 0
    longest_wait: int = 0  # the longest gap between two of its own signs, counted in signs of any chip
    advanced_s: deque[float] = field(default_factory=lambda: deque(maxlen=STEPS_NAMED + 1))

    @property
    def done(self) -> int:
        return self.counter.done if self.counter else 0


class Watchdog:
    def __init__(self, timeouts: Timeouts, *, counts: bool, duration_s: float | None = None) -> None:
        """`counts` is False for a command with neither `progress` nor `alive`. `start` and `stall` then don't apply."""
        self.advanced_at_s: float | None = None
        self._timeouts, self._counts, self._duration_s = timeouts, counts, duration_s
        self._began_s = self._ends_s = math.inf
        self.by_chip: dict[str | None, Chip] = {}  # None: the whole device
        self.signs = 0

    @property
    def done(self) -> int | None:
        """Return the count of the slowest chip, or None if no counter has been seen."""
        return min((chip.done for chip in self.by_chip.values() if chip.counter), default=None)

    @property
    def chips(self) -> list[str]:
        return [name for name in self.by_chip if name is not None]

    @property
    def counts_evenly(self) -> bool:
        return all(chip.counter.even for chip in self.by_chip.values() if chip.counter)

    def start(self, now_s: float) -> None:
        self._began_s = now_s
        self.start_duration(now_s)

    def excuse(self, waited_s: float) -> None:
        """Extend the limits by the time spent waiting for other devices, which is not this device's fault."""
        self._began_s += waited_s
        if self.advanced_at_s is not None:
            self.advanced_at_s += waited_s

    def start_duration(self, now_s: float) -> None:
        self._ends_s = now_s + (self._duration_s or math.inf)

    def saw(
        self, counter: float, now_s: float, chip: str | None = None, *, last: bool = False, total: float | None = None
    ) -> bool:
        """Take in a counter's value, and return whether it is an advance. `last` says that it is the final value."""
        entry = self._chip(chip)
        entry.counter, entry.total = entry.counter or Counter(), total
        if advanced := entry.counter.saw(counter):
            self.alive(now_s, chip)
        entry.finished = last or counter == total or entry.counter.counted_down
        return advanced

    def alive(self, now_s: float, chip: str | None = None) -> None:
        self.advanced_at_s = now_s
        entry = self._chip(chip)
        entry.first_s = min(entry.first_s, now_s)
        entry.advanced_s.append(now_s)
        self.signs += 1
        entry.longest_wait = max(entry.longest_wait, self.signs - (entry.last_sign or self.signs))
        entry.last_sign = self.signs

    def printed_by(self, chip: str | None) -> None:
        """Count a whole line that had this chip's counter.

        Unfinished lines don't count: they may be read repeatedly.
        """
        self._chip(chip).times_printed += 1

    def deadline_s(self) -> float:
        return min(self._progress_deadline_s(), self._total_deadline_s())

    def wait_s(self, now_s: float) -> float:
        """Return the time until the next deadline."""
        return min(self.deadline_s(), math.inf if self.due(now_s) else self._ends_s) - now_s

    def share_served(self, now_s: float) -> float:
        return 1 - (self._ends_s - now_s) / self._duration_s if self._duration_s else 1.0

    def worked_s(self, ended_s: float | None) -> float:
        """Return how long the workload worked, without its start-up where the signs of life show that.

        With no `ended_s`, count up to the last sign of life.
        """
        last_s = self.advanced_at_s
        if (until_s := ended_s or last_s) is None:
            return 0.0
        began_s = self._began_s
        if last_s is not None and self.signs > 1:  # its first piece took about as long as the others
            first_s = min(chip.first_s for chip in self.by_chip.values())
            began_s = max(began_s, first_s - (last_s - first_s) / (self.signs - 1))
        return max(0.0, until_s - began_s)

    def due(self, now_s: float) -> bool:
        return now_s >= self._ends_s

    def served(self, now_s: float) -> bool:
        """Return whether the workload was alive for its whole duration, as later signs of life from every chip show."""
        if not (self._counts and self.due(now_s)):
            return self.due(now_s)
        if self.advanced_at_s is None or self.advanced_at_s < self._ends_s:
            return False
        # Where `alive` alone goes on, the chips' counters may never move again.
        waited_out = self.advanced_at_s >= self._ends_s + self._timeouts.stall_s
        return waited_out or all(self.by_chip[name].advanced_s[-1] >= self._ends_s for name in self.chips)

    def left_behind(self) -> list[str]:
        """Return the unfinished chips that have stood still while another went on."""
        chips = {name: self.by_chip[name] for name in self.chips}
        going = [chip for chip in chips.values() if len(chip.advanced_s) > 1]
        went_on_s = max((chip.advanced_s[-2] for chip in going), default=-math.inf)
        behind = [name for name, chip in chips.items() if chip.advanced_s[-1] < went_on_s]
        if self._duration_s:  # nothing finishes in a program that runs until it is stopped
            return behind
        return [name for name in behind if not (chips[name].finished or _has_had_its_turn(chips[name], going))]

    def stalled_chips(self, now_s: float) -> list[str]:
        # A healthy chip that is merely slower than its neighbours is left behind at times, but not for long.
        since_s = now_s - min(self._timeouts.stall_s, self._timeouts.total_s or math.inf) / 2
        return [name for name in self.left_behind() if self.by_chip[name].advanced_s[-1] <= since_s]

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
        chip = self.by_chip[stalled[0] if stalled else next(iter(self.by_chip))]
        text = f"no progress for {units.format_duration(span_s)}"
        if stalled:
            text = f"chip{'s' if len(stalled) > 1 else ''} {', '.join(stalled[:8])}: {text}"
        if self.done is not None:
            text += f" after iteration {chip.done if stalled else self.done:,}"
        steps_s = [later - earlier for earlier, later in itertools.pairwise(chip.advanced_s)]
        if max(steps_s, default=0) >= LONG_STEP * self._timeouts.stall_s:
            text += f"; its last steps took {', '.join(map(units.format_duration, steps_s))}"
        return text

    def _chip(self, name: str | None) -> Chip:
        if name not in self.by_chip:
            name = name if len(self.by_chip) < MAX_CHIPS else None
            return self.by_chip.setdefault(name, Chip())
        return self.by_chip[name]

    def _progress_deadline_s(self) -> float:
        if not self._counts:
            return math.inf
        if self.advanced_at_s is None:
            return self._began_s + self._timeouts.start_s
        return self._oldest_sign_s() + self._timeouts.stall_s

    def _oldest_sign_s(self) -> float:
        assert self.advanced_at_s is not None
        return min((self.by_chip[name].advanced_s[-1] for name in self.left_behind()), default=self.advanced_at_s)

    def _total_deadline_s(self) -> float:
        return self._began_s + (self._timeouts.total_s or math.inf)


def _has_had_its_turn(chip: Chip, going: list[Chip]) -> bool:
    """Return whether the chip is merely done, in a program that tests chips in turn.

    That is so if the active chips began after this one stopped, and have got no further than it did.
    """
    since_s = chip.advanced_s[-1]
    return all(each.first_s > since_s and each.done <= chip.done for each in going if each.advanced_s[-2] > since_s)
