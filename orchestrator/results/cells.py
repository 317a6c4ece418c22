"""A cell with its attempts, and the one rule for which of them are evidence.

The judge reads `status` to see what has been shown, and a driver reads it to see what is still owed. So the two can't
disagree.
"""

import itertools
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import StrEnum

from orchestrator.model import records
from orchestrator.model.cell import Cell, Conditions, Outcome, member_with_chip
from orchestrator.model.device import Device, file_name
from orchestrator.model.experiment import Company
from orchestrator.model.status import FAILED_CELL, FAILURES, NO_VERDICT, Status, cell_status
from orchestrator.model.versions import same_firmware
from orchestrator.model.words import listing
from orchestrator.results.parts import Part, deciding_lead
from orchestrator.results.prepared import Build

TRIES_ON_ERROR = 3
# A spread point is given up once this many devices have skipped it, since a further one is unlikely to run it.
SKIPS_ENOUGH = 3
STAYED_SHARE = 0.9  # a neighbour that was cut off this late in an attempt has given its load
_MISHAPS = (Status.ERROR, Status.INTERRUPTED)


class Closed(StrEnum):
    """Why a cell runs no more. It keeps the results that it has."""

    EXCLUDED = "excluded"  # `extend` has excluded it
    REPLACED = "replaced"  # by a cell on other firmware, or by a job with other members; or its test is gone
    CORDONED = "cordoned"  # for as long as one of its devices is cordoned
    ELSEWHERE = "elsewhere"  # its workload is spread, and other devices have run its point


# A person has stopped these cells' work. What they have shown still counts in a proof or a search.
HELD_BACK = (Closed.EXCLUDED, Closed.CORDONED)


@dataclass(slots=True, eq=False)
class Track:
    """The cells of one device, or the jobs of one set of devices. A reflash by hand begins a new track."""

    members: tuple[Device, ...]
    is_job: bool
    firmware: tuple[str | None, ...] = ()  # the versions that its first attempt ran on, if firmware is not an axis
    in_parts: bool = False  # its jobs are run by several guards: one for each host, or for each device
    number: int = 0  # in the order of planning, which is the order in which a device takes its jobs
    cells: list["CellHistory"] = field(default_factory=list)
    current: bool = True
    follows_reflash: bool = False
    cordoned: bool = False
    revision: int = 0  # it rises with every change in what is owed, other than by an attempt's own outcome
    outcomes: int = 0  # how many outcomes its cells have had

    @property
    def firmware_name(self) -> str | None:
        return "+".join(dict.fromkeys(filter(None, self.firmware))) or None


@dataclass(slots=True)
class Recipe:
    """The current definition and program files of a workload on one host."""

    definition: str
    # File hashes by path. It is never changed in place, since attempts share it.
    program: dict[str, str] = field(default_factory=dict)
    needs_reset: bool = False  # the experiment asks for a reset before each attempt


@dataclass(slots=True, eq=False)
class Attempt:
    cell: Cell
    number: int
    launched_at: float
    checked: records.DeviceChecked | None  # the versions that it ran with
    bundle_sha256: str | None
    conditions: Conditions
    short: bool
    driver_number: int
    outcome: Outcome | None = None  # None while it runs
    provisional: bool = False
    gave_way: bool = False
    device_lost: bool = False
    void_reason: str | None = None
    doubt: str | None = None  # a problem that a later check found, and that may have been there while the attempt ran
    never_began: bool = False  # it failed before its first sign of life, like every attempt of its workload
    shortfall: str | None = None  # why its pass is too short, compared with other attempts of its workload
    met_a_sick_device: bool = False  # it gave an error, and the next check failed
    has_artifacts: bool = False
    builds: tuple[Build, ...] = ()  # what `prepare` had made for it, on each of its hosts
    after_reset: bool = False  # it was the first on its devices since each was reset
    company: tuple["Attempt", ...] = ()  # the attempts of its neighbours' cells that ran at the same time
    most_beside: int = 0  # the most attempts of this run that ran beside it on its host at one time
    leads: tuple[str, ...] = ()  # the first device of each part, if the attempt has several parts
    parts: dict[str, Part] | None = None  # the parts that have ended, by lead, in the order of their outcomes

    def part(self, device: str) -> Part | None:
        """Return the outcome of the part that this device's guard ran, or None if it has none yet."""
        if self.leads:
            return self.parts.get(device) if self.parts else None
        return Part(self.outcome, self.provisional) if self.outcome else None

    @property
    def log(self) -> str:
        has_trouble = self.parts and self.outcome and self.outcome.status is not Status.PASSED
        lead = (
            deciding_lead({lead: each.outcome for lead, each in self.parts.items()})
            if self.parts and has_trouble
            else None
        )
        return log_of(self.cell, self.number, lead)

    @property
    def artifacts(self) -> str:
        return f"artifacts/{file_name(self.cell.members[0].id)}/{self.cell.id}-{self.number}"

    @property
    def undone(self) -> str | None:
        """Return why the attempt did too little work for a verdict, as other attempts of its workload show, or None."""
        if self.never_began and not self.device_lost and self.outcome:
            return f"it failed before its first sign of life, as it has wherever it ran: {self.outcome.reason}"
        return self.shortfall

    @property
    def beside(self) -> int:
        return self.most_beside if self.outcome is None or self.outcome.beside is None else self.outcome.beside

    @property
    def beside_devices(self) -> list[str]:
        """Return the neighbours that kept up their load until this attempt ended.

        A neighbour that failed counts too.
        """
        return [other.cell.owner for other in self.company if not self._outlasted(other.outcome)]

    def _outlasted(self, other: Outcome | None) -> bool:
        if other is None or other.status not in _MISHAPS:
            return False
        own = self.outcome
        if not (own and own.started_at and own.ended_at and other.ended_at):
            return True
        return other.ended_at < own.started_at + STAYED_SHARE * (own.ended_at - own.started_at)

    @property
    def faulty_members(self) -> list[str | None]:
        """Return, for each chip that a job's failure names, the member that has it, or None if that is unknown."""
        if not (self.cell.is_job and self.outcome):
            return []
        members = [(device.id, device.chips) for device in self.cell.members]
        named = [member_with_chip(members, chip) for chip in self.outcome.faulty_chips]
        # When one member of a job hangs, the others soon do too. So a hang of all members blames none of them.
        all_stood_still = self.outcome.status is Status.HUNG and len(set(named)) >= len(members) > 1
        return [None] * len(named) if all_stood_still else named


@dataclass(slots=True, eq=False)
class CellHistory:
    cell: Cell
    track: Track
    recipe: Recipe
    company: Company
    length: int  # the iterations that a pass must have run in order to count
    # If the cell is `together`: all cells at its point on its host, including itself.
    peers: list["CellHistory"] | None = None
    inferred: records.Inferred | None = None
    attempts: tuple[Attempt, ...] = ()
    failed_in_company: tuple[Attempt, ...] = ()  # kept apart, since a proof has thousands of attempts to look through
    skipped: records.CellsSkipped | None = None  # the latest reason why it has not run
    skipped_by: int = 0  # the number of the driver that gave that reason
    set_apart: Closed | None = None  # set if `extend` has closed the cell
    pool: "Pool | None" = None  # set if its workload is spread

    @property
    def closed(self) -> Closed | None:
        if not self.track.current:
            return Closed.REPLACED
        if self.track.cordoned and not self.set_apart:
            return Closed.CORDONED
        return self.set_apart or (Closed.ELSEWHERE if self.pool and self.pool.can_do_without(self) else None)

    @property
    def firmware(self) -> object:
        """Return the cell's firmware label, or the versions that its devices run if it has no label."""
        read_back = self.track.firmware if any(self.track.firmware) else (each.firmware for each in self.cell.members)
        return self.cell.firmware or tuple(read_back)

    @property
    def is_running(self) -> bool:
        return bool(self.attempts) and self.attempts[-1].outcome is None

    @property
    def has_its_own_answer(self) -> bool:
        """Return whether the cell has a verdict, or an error from its own device.

        No other device's result can take the place of those.
        """
        if not self.attempts or (status := self.own_status) in (Status.NOT_RUN, Status.INTERRUPTED):
            return False
        last = self._last_ended
        return status is not Status.ERROR or bool(last and last.outcome and last.outcome.ended_at)

    @property
    def follows_a_mishap(self) -> bool:
        return bool(self.attempts) and _is_mishap(self.attempts[-1])

    @property
    def expected_to_fail(self) -> str | None:
        """Return the reason of its test's xfail mark, or None if the mark does not cover all of the cell's failures."""
        outcomes = [outcome for _, outcome in self.counted()]
        deciding = [each for each in outcomes if each.status in FAILURES] or outcomes[-1:]
        return deciding[0].expected_to_fail if deciding and all(each.expected_to_fail for each in deciding) else None

    def touch(self) -> None:
        """Record that what the cell is owed has changed, for a reason other than an outcome of its own."""
        for entry in self.pool.entries if self.pool else [self]:
            entry.track.revision += 1

    @property
    def neighbours(self) -> list["CellHistory"]:
        """Return the cells that must run at the same time as this one."""
        others = (each for each in self.peers or () if each.cell.owner != self.cell.owner)
        return [each for each in others if not (each.closed or each.is_unsupported)]

    @property
    def is_unsupported(self) -> bool:
        if self.attempts:  # `own_status` would recurse, since it asks this of the cell's neighbours
            outcomes = (a.outcome for a in self.attempts if a.void_reason is None and not self.superseded(a))
            return cell_status([each.status for each in outcomes if each]) is Status.UNSUPPORTED
        return bool(self.cell.unsupported or (self.skipped and self.skipped.status is Status.UNSUPPORTED))

    def superseded(self, attempt: Attempt) -> str | None:
        """Return why the attempt ran other work than the cell now asks for, or None.

        Then even a failure does not count.
        """
        ran, asked = attempt.conditions, self.recipe
        if ran.definition != asked.definition:
            return "its workload has been redefined since"
        if ran.program is not asked.program:
            for path, sha256 in ran.program.items():
                if asked.program.get(path, sha256) != sha256:
                    return f"{os.path.basename(path)} has changed since"
        return None

    def other_conditions(self, attempt: Attempt) -> str | None:
        """Return why the attempt is not evidence for this cell, or None if it is.

        A failure is evidence even if it came under easier conditions than the cell asks for.
        """
        reason = self.superseded(attempt) or attempt.undone
        if reason or attempt.outcome is None or attempt.outcome.status is not Status.PASSED:
            return reason
        return self._lesser_conditions(attempt) or attempt.doubt

    def is_sample(self, attempt: Attempt) -> bool:
        """Return whether the attempt counts towards a failure rate.

        A failure counts only if a pass under the same conditions would have counted. A cordon does not lighten the
        load for which a rate is to be shown.
        """
        if attempt.short or not self.counts(attempt) or self._lesser_conditions(attempt):
            return False
        cordoned = (each for each in self.peers or () if each.closed is Closed.CORDONED and not each.is_unsupported)
        return all(each is self or each.cell.owner in attempt.beside_devices for each in cordoned)

    def _lesser_conditions(self, attempt: Attempt) -> str | None:
        if attempt.conditions.length < self.length:
            return f"it has passed only {attempt.conditions.length:,} of its {self.length:,} iterations"
        if is_other_firmware(attempt.conditions.firmware, self.track.firmware):
            return f"it passed on firmware {listing(filter(None, attempt.conditions.firmware))}"
        if self.recipe.needs_reset and not attempt.after_reset:
            return "it passed, but had no reset before it"
        if attempt.builds and any(build.is_outdated for build in attempt.builds):
            return "it passed, but `prepare` has since built another program"
        if self.company is Company.ALONE and attempt.most_beside:
            return "it passed, but was not alone on its host"
        if absent := self.absent_neighbours(attempt):
            return f"it passed, but not under its host's full load: {listing(absent)} did not run beside it"
        return None

    def absent_neighbours(self, attempt: Attempt) -> list[str]:
        if self.peers is None or attempt.short:
            return []
        wanted = [each.cell.owner for each in (*self.neighbours, *self._held_back_since_a_failure)]
        present = attempt.beside_devices
        # The guard counts the attempts that began at the same instant as this one, but can't say which they were.
        return [name for name in wanted if name not in present] or (wanted if attempt.beside < len(wanted) else [])

    @property
    def _held_back_since_a_failure(self) -> list["CellHistory"]:
        """Return the neighbours that ran beside a failure of this cell, and are now cordoned or excluded.

        The failure may need their load. So a pass without them does not show that the cell is flaky, or seldom fails.
        """
        failures = (
            each
            for each in self.failed_in_company
            if each.outcome and each.outcome.status in FAILURES and self.counts(each)
        )
        loaders = {name for each in failures for name in each.beside_devices}
        return [each for each in self.peers or () if each.cell.owner in loaders and each.closed in HELD_BACK]

    def counted(self) -> list[tuple[Attempt, Outcome]]:
        """Return the attempts that make up the verdict, each with its outcome."""
        return [(a, a.outcome) for a in self.attempts if a.outcome and self.counts(a)]

    def counts(self, attempt: Attempt) -> bool:
        return attempt.void_reason is None and not self.other_conditions(attempt)

    @property
    def status(self) -> Status:
        own = self.own_status
        return self.inferred.status if self.inferred and own in NO_VERDICT else own

    @property
    def own_status(self) -> Status:
        """Return the status that the cell's own attempts give, without inference.

        A short try's pass is not a verdict.
        """
        if not self.attempts:
            return Status.UNSUPPORTED if self.is_unsupported else Status.NOT_RUN
        counted = self.counted()
        status = cell_status(
            [Status.NOT_RUN if a.short and o.status is Status.PASSED else o.status for a, o in counted]
        )
        if status not in NO_VERDICT or (counted and counted[-1][0] is self._last_ended):
            return status
        # An earlier error or interruption is not why the cell lacks a verdict, since a later attempt got past it.
        return Status.ERROR if self.last_undone else Status.NOT_RUN

    @property
    def last_undone(self) -> Attempt | None:
        """Return the cell's latest attempt if it did too little work for a verdict, or else None."""
        last = self._last_ended
        return last if last and last.undone and last.void_reason is None and not self.superseded(last) else None

    @property
    def _last_ended(self) -> Attempt | None:
        return next((attempt for attempt in reversed(self.attempts) if attempt.outcome), None)

    def iterations_served(self, since_driver: int) -> int:
        """Return how many iterations the latest attempts did before they were interrupted.

        This is 0 for a `together` cell, because a full load can't be added up from pieces.
        """
        if self.company is Company.TOGETHER:
            return 0
        latest = itertools.takewhile(
            lambda a: a.driver_number >= since_driver and a.void_reason is None and _is_mishap(a),
            reversed(self.attempts),
        )
        pieces = (
            a.outcome for a in latest if a.outcome and a.conditions.length == self.length and not self.superseded(a)
        )
        return sum(outcome.iterations_done or 0 for outcome in pieces if outcome.status is Status.INTERRUPTED)

    def is_in_vain(self, driver_number: int, tells: Callable[[Attempt], bool]) -> bool:
        """Return whether this driver's last few tries at the cell all failed to give a result that `tells` accepts."""
        own = itertools.takewhile(lambda a: a.driver_number == driver_number, reversed(self.attempts))
        tries = (a for a in own if a.outcome and not (a.gave_way or a.outcome.unopened))
        latest = list(itertools.islice(tries, TRIES_ON_ERROR))
        return len(latest) == TRIES_ON_ERROR and not any(map(tells, latest))

    def tries_left(self, driver_number: int, times: int = 1) -> bool:
        """Return whether this driver should try the cell again, given that it is to finish `times` attempts."""
        if not self.attempts or self.attempts[-1].driver_number != driver_number:
            return True
        own = [(a, a.outcome) for a in self.attempts if a.outcome and a.driver_number == driver_number]
        finished = sum(not _is_mishap(a) and not (a.short and o.status is Status.PASSED) for a, o in own)
        in_a_row = itertools.takewhile(lambda pair: _is_mishap(pair[0]), reversed(own))
        return finished < times and sum(not (a.gave_way or o.unopened) for a, o in in_a_row) < TRIES_ON_ERROR


@dataclass(slots=True, eq=False)
class Pool:
    """The cells of one point of a spread workload, on all devices of one board. Few of them have to run."""

    # Says whether the first cell's failure would be a known failure on the second cell's device.
    is_known: Callable[[CellHistory, CellHistory], bool]
    passes_needed: int  # two if the workload has a digest, since only a peer can show that an output is right
    entries: list[CellHistory] = field(default_factory=list)
    tried: list[CellHistory] = field(default_factory=list)  # the entries that have had an attempt

    def can_do_without(self, entry: CellHistory) -> bool:
        """Return whether other devices' results make this cell unnecessary.

        One pass is enough, but a new failure needs a second try, which shows whether it follows the device.

        A device that skips its tests, or is known to fail them, gets through them quickly. So its results must not keep
        the tests from other devices.
        """
        if not self.tried or entry.is_running or entry.has_its_own_answer:
            return False
        others = self._others(entry)
        statuses = [each.own_status for each in others]
        failed = [each for each, status in zip(others, statuses, strict=True) if status in FAILED_CELL]
        if statuses.count(Status.PASSED) >= self.passes_needed or any(self.is_known(each, entry) for each in failed):
            return True
        new_failures = sum(not self.is_known(each, each) for each in failed)
        return new_failures > 1 or (not new_failures and statuses.count(Status.UNSUPPORTED) >= SKIPS_ENOUGH)

    def is_taken(self, entry: CellHistory, driver_number: int) -> bool:
        """Return whether enough other devices are running this point, or this driver has tried it on two in vain."""
        if not self.tried or entry.has_its_own_answer:
            return False
        others = self._others(entry)
        in_vain = sum(each.own_status in NO_VERDICT and not each.tries_left(driver_number) for each in others)
        running = sum(each.is_running for each in others)
        answered = sum(not each.is_running and each.own_status not in NO_VERDICT for each in others)
        # Where two passes are needed, a device must not pass the point over just because one other is at it.
        return in_vain > 1 or (running > 0 and running + answered >= self.passes_needed)

    def _others(self, entry: CellHistory) -> list[CellHistory]:
        """Return the cells that other devices have tried on the same firmware."""
        return [each for each in self.tried if each is not entry and each.firmware == entry.firmware]


def log_of(cell: Cell, attempt: int, lead: str | None = None) -> str:
    return f"logs/{file_name(lead or cell.members[0].id)}/{cell.id}-{attempt}.log"


def _is_mishap(attempt: Attempt) -> bool:
    """Return whether the attempt ended in an error or an interruption that is worth another try.

    A fixture that fails on a sound device is not worth one, since it would only fail again.
    """
    outcome = attempt.outcome
    return (
        outcome is not None and outcome.status in _MISHAPS and (attempt.met_a_sick_device or not outcome.said_by_test)
    )


def is_other_firmware(left: tuple[str | None, ...], right: tuple[str | None, ...]) -> bool:
    """Return whether some member's firmware differs. A version that is unknown on either side is not compared."""
    return left != right and any(a and b and not same_firmware(a, b) for a, b in zip(left, right, strict=False))
