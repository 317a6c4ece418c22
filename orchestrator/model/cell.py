"""A cell, and the outcome of one attempt at it."""

import hashlib
from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from orchestrator.model.device import Device
from orchestrator.model.experiment import Better
from orchestrator.model.quantity import Comma
from orchestrator.model.status import Status
from orchestrator.model.words import as_shown

IN_RUN = "@"  # joins a cell's id to its run's id, in findings that cover several runs
DIGESTS_KEPT = 100  # an attempt's first digests are stored as given, and each later one as a hash of all so far
UP_TO = "-up-to-"  # separates such a hash from the number of digests that it covers
PACE = "iterations_per_s"  # the metric traced for a workload that prints a counter but no speed


@dataclass(frozen=True, slots=True)
class Cell:
    """What must be shown: one point of the matrix, on one device or on a set of them."""

    id: str
    members: tuple[Device, ...]  # the guard of the first member runs the cell
    point: Mapping[str, str]  # the value of each axis but the board; all devices' cells share this mapping
    repeat: int  # from 1
    unsupported: str | None = None  # why the plan rules it out
    is_job: bool = False  # it belongs to its members as a whole, even if there is only one
    job_name: str | None = None  # set for a job that is not exactly one whole host, such as "h1+h2"
    round: int = 0  # for a trial that `isolate` asked for, its round, counted from 1; otherwise 0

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
        """The name under which the cell is shown and ranked: its job name, its host (for a job) or its device."""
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
        """What the cell tests, regardless of its id. Cells added after a reflash have the keys of the earlier ones."""
        return point_key(self.point), self.repeat, self.round, *(device.id for device in self.members)

    def values(self, device: Device) -> dict[str, str]:
        """Return every value that `-k`, `exclude` and `known` can match, for one of the cell's members."""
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
    """Return a key for the point that does not depend on the order of the axes in the file."""
    return "\0".join(f"{axis}={value}" for axis, value in sorted(point.items()))


def cell_id(members: str, key: str, repeat: int) -> str:
    """Return a cell's id, from its devices' ids joined by commas, its `point_key` and its repeat."""
    return short_hash(f"{members}\0{key}\0{repeat}")


def unused_id(cell_id: str, taken: Container[str]) -> str:
    """Return an id that is not taken. An id follows from its point, so it may be that of the cell being replaced."""
    while cell_id in taken:
        cell_id = short_hash(cell_id)
    return cell_id


def short_hash(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def member_with_chip(members: Sequence[tuple[str, int]], chip: int) -> str | None:
    """Return the id of the job's member that has this chip, or None.

    A job numbers the chips of all its members consecutively, from 0. Each member is given as its id and its number of
    chips.
    """
    for device, chips in members:
        if 0 <= chip < chips:
            return device
        chip -= chips
    return None


class Conditions(NamedTuple):
    """The conditions that an attempt ran under, or that its cell asks for.

    The devices that ran beside it are left out, since those are known only once their attempts have ended.
    """

    definition: str  # a hash of `Experiment.definition`
    program: Mapping[str, str]  # the SHA-256 of each file that it runs, by path
    firmware: tuple[str | None, ...]  # the version that each member read back, or None where it is unknown
    length: int  # in iterations


@dataclass(frozen=True, slots=True)
class Rating:
    """The speed that a device should reach in a built-in workload, going by the specifications that it reports."""

    speed: float  # in the metric's unit, at the device's top clock
    least_share: float | None = None  # every healthy device reaches this share of `speed`; None if unknown


@dataclass(frozen=True, slots=True)
class Measurement:
    metric: str
    value: float
    chip: int | None = None
    better: Better = "higher"
    scale: float = 1.0  # the factor of the printed unit's prefix, such as 2**20 for MiB/s
    comma: Comma | None = None
    rating: Rating | None = None


@dataclass(frozen=True, slots=True)
class Trace:
    """A time series of one metric during one attempt."""

    metric: str
    chip: int | None
    better: Better
    early: float  # the median of the first part of the series
    late: float  # the median of the last part
    dropped: bool  # it ended worse than it began, by more than its scatter explains
    values: tuple[float, ...]  # a few points of the series, for a plot
    seconds: tuple[float, ...]  # when each value arrived; empty if they all arrived at once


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
    key: str  # the workload's key that has the pattern: progress, alive, mismatch or metrics.NAME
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
    """The digests of one attempt's output, and what decides which other attempts they are compared with."""

    cell: Cell
    values: tuple[str, ...]
    conditions: str  # what peers must share besides the board and the point
    versions: str = ""  # the software versions, with which a correct output may differ
    timed: bool = False  # a `duration` ended the attempt, so a peer may have got further
    constant: bool = False  # if there is just one value, the attempt gave it repeatedly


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
    found_sick: str | None = None  # a hardware fault that was found before the work began
    digests: tuple[str, ...] = ()  # the digests of its output, in order
    digest_scope: str = ""  # a built-in's processor and kernel, which must match for digests to be comparable
    beside: int | None = None  # where devices were meant to start together, how many others did start with this one
    program: dict[str, str] = field(default_factory=dict)  # as in `Conditions`, hashed on its host
    after_failed: str | None = None  # why the `after` command failed
    began: bool | None = None  # whether the work began; None if unknown, or if the device is plainly at fault
    last_words: str | None = None  # the last output of a failure that showed neither work nor a fault of the device
    signs_of_life: int = 0
    chips_counted: int = 0  # how many distinct chips the signs of life named
    digest_once: bool = False  # the workload gave exactly one digest, exactly once
    expected_to_fail: str | None = None  # the reason of a test's xfail
    said_by_test: bool = False  # the test runner reported this status itself, and its process is still usable
    results: tuple[ToolResult, ...] = ()
    last_progress_at: float | None = None  # the time of the last sign of life, on the same clock as `started_at`
    worked_s: float | None = None  # the time spent working, without start-up and without the stall of a hang
