"""Finds workloads that fail before their first sign of life wherever they run.

The set-up is then at fault, not a device.

That holds for the attempts of one driver. Where the workload begins under a later one, somebody has mended the set-up.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator

from orchestrator.model.cell import Cell, Outcome
from orchestrator.model.experiment import Workload
from orchestrator.model.status import Status
from orchestrator.model.suite import Suite
from orchestrator.results.cells import Attempt

TRIES = 3  # after this many false starts on one device and firmware, a driver runs no more of that workload there
# A command with no pattern has no signs of life. It is taken not to have begun if it gives up within AT_ONCE_S on at
# least AT_ONCE_ON devices.
AT_ONCE_S, AT_ONCE_ON = 2.0, 3  # on fewer devices, that may be a quick test's honest answer
_Place = tuple[str, str | None, int]  # a device or a job's host, a firmware label, and a driver's number


class Starts:
    def __init__(self) -> None:
        self._begun: set[str] = set()  # workloads
        self._suspects: dict[tuple[str, int], dict[Attempt, None]] = defaultdict(dict)  # by workload and driver
        self._tries: dict[_Place, Counter[str]] = defaultdict(Counter)  # by workload
        # How often in a row a suite's process has failed to reach a test.
        self._false_starts: Counter[tuple[str, _Place]] = Counter()

    def tries(self, cell: Cell, firmware: str | None, driver_number: int) -> Counter[str]:
        """Return, by workload, how often that driver has failed to begin it where this cell runs."""
        return self._tries.get((cell.owner, firmware, driver_number)) or Counter()

    def is_given_up(self, cell: Cell, driver_number: int) -> bool:
        if (
            self._false_starts
            and self._false_starts[cell.workload, (cell.owner, cell.firmware, driver_number)] >= TRIES
        ):
            return True
        return bool(self._tries) and self.tries(cell, cell.firmware, driver_number)[cell.workload] >= TRIES

    def add(self, attempt: Attempt, workload: Workload) -> Iterator[Attempt]:
        """Take in an attempt's outcome, and yield the attempts whose `never_began` that has changed."""
        outcome, name = attempt.outcome, workload.name
        if outcome and workload.suite and not attempt.provisional:
            self._count_false_start(attempt, outcome, workload.suite)
        if outcome is None or name in self._begun:
            return
        if _has_begun(outcome):
            self._begun.add(name)
            for key in [key for key in self._suspects if key[0] == name and key[1] >= attempt.driver_number]:
                yield from (each for each in self._suspects.pop(key) if self._mark(each, never_began=False))
        elif outcome.status in (Status.CRASHED, Status.HUNG) and (
            outcome.began is False or _at_once(outcome, workload)
        ):
            suspects = self._suspects[name, attempt.driver_number]
            suspects[attempt] = None
            is_everywhere = len({each.cell.owner for each in suspects}) >= AT_ONCE_ON
            for each in suspects if is_everywhere else [attempt] if outcome.began is False else ():
                if self._mark(each, never_began=True):
                    yield each

    def _count_false_start(self, attempt: Attempt, outcome: Outcome, suite: Suite) -> None:
        """Count a suite's process that never reached a test.

        Otherwise thousands of tests would each fail that way, slowly.
        """
        key = attempt.cell.workload, (attempt.cell.owner, attempt.cell.firmware, attempt.driver_number)
        lacks_the_test = not suite.waits and outcome.exit_code == 0  # googletest has started, and found nothing to run
        if outcome.began:
            self._false_starts.pop(key, None)
        elif outcome.began is False and outcome.status is not Status.INTERRUPTED and not lacks_the_test:
            self._false_starts[key] += 1

    def _mark(self, attempt: Attempt, *, never_began: bool) -> bool:
        if attempt.never_began == never_began:
            return False
        attempt.never_began, cell = never_began, attempt.cell
        self._tries[cell.owner, cell.firmware, attempt.driver_number][cell.workload] += 1 if never_began else -1
        return True


def _has_begun(outcome: Outcome) -> bool:
    return bool(outcome.began) or outcome.iterations_done is not None or outcome.status is Status.PASSED


def _at_once(outcome: Outcome, workload: Workload) -> bool:
    if workload.shows_life or outcome.last_words is None or not (outcome.started_at and outcome.ended_at):
        return False
    return (outcome.exit_code or 0) > 0 and outcome.ended_at - outcome.started_at < AT_ONCE_S
