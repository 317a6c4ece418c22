"""What pytest and googletest have in common: a process whose output tells of one test after another."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from orchestrator.host.attempt.launcher import Invocation
from orchestrator.host.attempt.output_parser import OutputParser
from orchestrator.host.channel import Channel
from orchestrator.host.process.program import Program
from orchestrator.host.process.supervised import Process
from orchestrator.model.orders import Launch
from orchestrator.model.status import Status

# A test's status is the first of its worst: a failed assertion stands, whatever then happens in the teardown.
_GRAVITY = {Status.PASSED: 0, Status.UNSUPPORTED: 1, Status.ERROR: 2}


@dataclass
class Said:
    """What the runner has said of one test so far."""

    is_ready: bool = False  # its process has done its imports, and waits to be told the test
    began: bool = False
    is_over: bool = False
    status: Status | None = None
    reason: str | None = None
    expected: str | None = None  # the reason of its xfail
    limit_s: float | None = None  # the limit of its timeout mark
    deadline_s: float | None = None
    late_error: str | None = None  # the error of a fixture that ended after the last test
    own_file: str | None = None
    files: list[str] = field(default_factory=list)  # the files that hold the suite's tests, named once by each process

    def add(self, status: Status, reason: str | None = None, expected: str | None = None) -> None:
        gravity = _GRAVITY.get(status, 3 if expected else 4)
        if self.status is None or gravity > _GRAVITY.get(self.status, 3 if self.expected else 4):
            self.status, self.reason, self.expected = status, reason, expected


class Listing(NamedTuple):
    tests: dict[str, str | None]  # in order, each with the reason why the runner would never start it
    files: list[str]


class Runner(ABC):
    """One process of a suite."""

    def __init__(self, channel: Channel) -> None:
        self.unread: deque[str] = deque()
        self.process = Process(channel, self.unread.append)

    @staticmethod
    @abstractmethod
    def program(invocation: Invocation, tests: Sequence[str] | None) -> Program:
        """Return the program that runs these tests in this order, or that lists all tests if `tests` is None."""

    @staticmethod
    @abstractmethod
    def listing(output: str, code: int) -> Listing | None:
        """Return the tests that the output lists, or None if it is not a whole list."""

    def ended_badly(self, code: int) -> bool:
        """Return whether the exit code is worse than the tests' outcomes explain, as after a failed closing check."""
        return code != 0

    @abstractmethod
    def begin(self, order: Launch, next_test: str | None) -> None: ...

    @abstractmethod
    def read(self, said: Said, parser: OutputParser) -> None:
        """Read the unread output into `said` and `parser`, as far as it belongs to the current test."""
