"""A cell, and what one attempt at it came to."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from orchestrator.model.device import Device
from orchestrator.model.experiment import Better
from orchestrator.model.status import Status

IN_RUN = "@"  # in the findings of several runs, it joins a cell's id to its run's
PACE = "iterations_per_s"  # the trace of a workload that shows a counter and no speed


@dataclass(frozen=True, slots=True)
class Cell:
    """One point of the matrix on one device."""

    id: str
    device: Device
    point: Mapping[str, str]  # axis values but the board; shared by the cells of all devices
    repeat: int  # from 1
    unsupported: str | None = None  # why the plan rules it out

    @property
    def workload(self) -> str:
        return self.point["workload"]

    @property
    def firmware(self) -> str | None:
        return self.point.get("firmware")

    def values(self) -> dict[str, str]:
        """All that `-k` and `exclude` can match."""
        device = self.device
        own = {"host": device.host, "device": device.id, "board": device.board}
        return {**self.point, **own, "repeat": str(self.repeat), "cell_id": self.id}

    def __str__(self) -> str:
        named = ("firmware", "workload", "grid")
        words = [value if axis in named else f"{axis}={value}" for axis, value in self.point.items()]
        return " ".join(words) + (f" #{self.repeat}" if self.repeat > 1 else "")


def point_key(point: Mapping[str, str]) -> str:
    """The same whatever the order of the axes in the file."""
    return "\0".join(f"{axis}={value}" for axis, value in sorted(point.items()))


def cell_id(device_id: str, key: str, repeat: int) -> str:
    return hashlib.blake2b(f"{device_id}\0{key}\0{repeat}".encode(), digest_size=8).hexdigest()


@dataclass(frozen=True, slots=True)
class Measurement:
    metric: str
    value: float
    chip: int | None = None
    better: Better = "higher"
    scale: float = 1.0  # of the unit that the tool printed after it, such as 2**20 for MiB/s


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
    ENDED_EARLY = "ended_early"  # in under half of its `duration`
    CHIP_STOPPED = "chip_stopped"  # far behind the others, for less than the stall limit
    CHIPS_UNSEEN = "chips_unseen"


@dataclass(frozen=True, slots=True)
class PatternProblem:
    key: str  # of the workload: progress, alive, mismatch, duration or metrics.NAME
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
    timed: bool = False  # the clock ended it, so a peer may have got further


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
