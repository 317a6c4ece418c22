"""A cell, and what one attempt at it came to."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from orchestrator.model.device import Device
from orchestrator.model.experiment import Better
from orchestrator.model.quantity import Comma
from orchestrator.model.status import Status
from orchestrator.model.words import as_shown

IN_RUN = "@"  # in the findings of several runs, it joins a cell's id to its run's
DIGESTS_KEPT = 100  # as they were given. Each later one is a hash of all so far,
UP_TO = "-up-to-"  # with this and their number behind it
PACE = "iterations_per_s"  # the trace of a workload that shows a counter and no speed


@dataclass(frozen=True, slots=True)
class Cell:
    """What must be shown: one point of the matrix, on one device or on a set of them."""

    id: str
    members: tuple[Device, ...]  # the first one's guard runs it
    point: Mapping[str, str]  # axis values but the board; shared by the cells of all devices
    repeat: int  # from 1
    unsupported: str | None = None  # why the plan rules it out
    is_job: bool = False  # it belongs to its members as a whole, even if there is only one
    job_name: str | None = None  # of a job that is not of one whole host, such as "h1+h2"
    round: int = 0  # from 1, of a trial: a part of a job, which `isolate` has asked for

    @property
    def device(self) -> Device | None:
        return None if self.is_job else self.members[0]

    @property
    def host(self) -> str:
        return self.members[0].host

    @property
    def hosts(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(device.host for device in self.members))

    @property
    def owner(self) -> str:
        """The name under which it is shown and ranked: its device's, its host's for a whole host's job, or its own."""
        return self.job_name or (self.host if self.is_job else self.members[0].id)

    @property
    def board(self) -> str:
        return "+".join(dict.fromkeys(device.board for device in self.members))

    @property
    def workload(self) -> str:
        return self.point["workload"]

    @property
    def firmware(self) -> str | None:
        return self.point.get("firmware")

    @property
    def key(self) -> tuple[object, ...]:
        """What it asks, whatever its id. The cells that a reflash begins have the keys of those before them."""
        return point_key(self.point), self.repeat, self.round, *(device.id for device in self.members)

    def values(self, device: Device) -> dict[str, str]:
        """All that `-k`, `exclude` and `known` can match, for one of its members."""
        own = {"host": device.host, "device": device.id, "board": device.board}
        return {**self.point, **own, "repeat": str(self.repeat), "cell_id": self.id}

    def __str__(self) -> str:
        named = ("firmware", "workload", "grid")
        words = [value if axis in named else f"{axis}={as_shown(value)}" for axis, value in self.point.items()]
        return (
            " ".join(words)
            + (f" #{self.repeat}" if self.repeat > 1 else "")
            + (f" (trial {self.round})" if self.round else "")
        )


def point_key(point: Mapping[str, str]) -> str:
    """The same whatever the order of the axes in the file."""
    return "\0".join(f"{axis}={value}" for axis, value in sorted(point.items()))


def cell_id(members: str, key: str, repeat: int) -> str:
    """`members` are the devices' ids, joined by commas."""
    return short_hash(f"{members}\0{key}\0{repeat}")


def short_hash(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def member_with_chip(members: Sequence[tuple[str, int]], chip: int) -> str | None:
    """A job numbers its members' chips in one run, from 0. Each member is given as its id and its number of chips."""
    for device, chips in members:
        if 0 <= chip < chips:
            return device
        chip -= chips
    return None


class Conditions(NamedTuple):
    """What an attempt ran under, or what its cell asks for. Who ran beside it is known only once they have ended."""

    definition: str  # a hash of `Experiment.definition`
    program: Mapping[str, str]  # the SHA-256 of each file that it runs, by path
    firmware: tuple[str | None, ...]  # as each member read it back. None is not known
    length: int  # in iterations


@dataclass(frozen=True, slots=True)
class Rating:
    """What a device should give in a built-in, by what it says of itself."""

    speed: float  # in the metric's unit, at the device's top clock
    least_share: float | None = None  # of that, which no healthy device falls under. None where that is not known


@dataclass(frozen=True, slots=True)
class Measurement:
    metric: str
    value: float
    chip: int | None = None
    better: Better = "higher"
    scale: float = 1.0  # of the unit that the tool printed after it, such as 2**20 for MiB/s
    comma: Comma | None = None
    rating: Rating | None = None


@dataclass(frozen=True, slots=True)
class Trace:
    """A speed over the course of one attempt."""

    metric: str
    chip: int | None
    better: Better
    early: float  # the median of its first part
    late: float  # of its last
    dropped: bool  # it ended worse than it began, by more than its scatter explains
    values: tuple[float, ...]  # a few, for a plot
    seconds: tuple[float, ...]  # when each came; empty where all came at once


class Problem(StrEnum):
    NEVER_MATCHED = "never_matched"
    STOPPED_MATCHING = "stopped_matching"
    NO_NUMBER = "no_number"
    CUT_SHORT = "cut_short"
    UNIT_TURNED = "unit_turned"  # it/s became s/it, or the reverse
    NO_CHIP_NUMBER = "no_chip_number"
    TOO_SLOW = "too_slow"


@dataclass(frozen=True, slots=True)
class PatternProblem:
    key: str  # of the workload: progress, alive, mismatch or metrics.NAME
    problem: Problem
    example: str = ""  # from the output


@dataclass(frozen=True, slots=True)
class Link:
    """A chip's PCIe link under load."""

    width: int
    generation: int | None = None
    chip: int | None = None


@dataclass(frozen=True, slots=True)
class Digest:
    """What one attempt's output came to."""

    cell: Cell
    values: tuple[str, ...]
    conditions: str  # beside its board and point, all that peers must share
    versions: str = ""  # an output may differ with these, and need not
    timed: bool = False  # the clock ended it, so a peer may have got further
    constant: bool = False  # it gave its one value again and again


@dataclass(frozen=True, slots=True)
class ToolResult:
    """What a tool's own results say of one of its tests."""

    test: str
    device: str | None  # None where they name none
    status: Status
    reason: str | None = None


@dataclass(frozen=True, slots=True)
class Outcome:
    cell_id: str
    attempt: int
    status: Status
    reason: str | None = None
    started_at: float | None = None  # seconds since the epoch, by the host's clock
    ended_at: float | None = None
    iterations_done: int | None = None
    failed_at_iteration: int | None = None
    exit_code: int | None = None  # negative for a signal
    measurements: tuple[Measurement, ...] = ()
    faulty_chips: tuple[int, ...] = ()  # those that a mismatch named, or that stood still
    notes: dict[str, str] = field(default_factory=dict)
    needs_reset: bool = False  # it may have left the device stuck, or found it so
    host_lost: bool = False
    traces: tuple[Trace, ...] = ()
    pattern_problems: tuple[PatternProblem, ...] = ()
    unopened: bool = False  # the device was too stuck for the work to begin
    links: tuple[Link, ...] = ()
    found_sick: str | None = None  # the hardware fault that it found before it began
    digests: tuple[str, ...] = ()  # of its output, in order
    digest_scope: str = ""  # what else must be alike for them to be: a built-in's processor and kernel
    beside: int | None = None  # how many others began their load with it, where they were meant to
    program: dict[str, str] = field(default_factory=dict)  # as in `Conditions`, hashed on its host
    after_failed: str | None = None  # why the `after` command did
    began: bool | None = None  # whether its work did. None where that can't be told, or the device is plainly at fault
    last_words: str | None = None  # of a failure that showed no work, and nothing against the device
    signs_of_life: int = 0
    chips_counted: int = 0  # that those named
    digest_once: bool = False  # it gave a single digest, a single time
    expected_to_fail: str | None = None  # the reason of a test's xfail
    said_by_test: bool = False  # a test's runner gave this status, and its process is none the worse for it
    results: tuple[ToolResult, ...] = ()
    last_progress_at: float | None = None  # its last sign of life, as `started_at`
    worked_s: float | None = None  # without its start-up, and without the stall of a hang
