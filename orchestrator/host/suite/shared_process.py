"""The process that the tests on one device share, from one attempt to the next."""

import itertools
from collections.abc import Sequence

from orchestrator.backends.base import BackendError
from orchestrator.host.attempt.launcher import Invocation
from orchestrator.host.attempt.output_parser import OutputParser
from orchestrator.host.attempt.supervisor import STUCK_S
from orchestrator.host.attempt.watchdog import Watchdog
from orchestrator.host.clock import CLOCK
from orchestrator.host.context import cannot_start
from orchestrator.host.process.supervised import describe_exit, is_signal
from orchestrator.host.suite.gtest_runner import Gtest
from orchestrator.host.suite.pytest_runner import Pytest
from orchestrator.host.suite.runner import Runner, Said
from orchestrator.model.events import Warned
from orchestrator.model.orders import Launch
from orchestrator.model.suite import TEST
from orchestrator.programs import hashes
from orchestrator.workloads import units

RUNNERS: dict[str, type[Runner]] = {"pytest": Pytest, "gtest": Gtest}
MAX_FILTER_CHARS = 100_000  # Linux takes no argument of more than 128 KiB


class SharedProcess:
    def __init__(self, invocation: Invocation, then: Sequence[Launch]) -> None:
        """`then` are the tests that are to follow the invocation's own."""
        self.context, self.workload, self.devices = invocation.context, invocation.workload, invocation.devices
        assert self.workload.suite
        self.waits = self.workload.suite.waits
        self.files: dict[str, str] = {}  # the hashes of the test files, as they were when it imported them
        self.leaves_reset_owed = False  # a reset stays owed, however well the process ends
        self._key, self._has_run = invocation.process_key(), set[str]()
        self._tests = [invocation.order.point[TEST]]  # for a process that does not wait, all the tests that it will run
        if not self.waits and not (self.context.experiment.before or self.context.experiment.after):
            self._tests += _in_its_own_order(invocation, then)
        kind = RUNNERS[self.workload.suite.kind]
        self.program, self.runner = kind.program(invocation, self._tests), kind(self.context.channel)
        self.process = self.runner.process

    def start(self) -> None:
        try:
            self.process.start(self.program, stoppable=self.waits)
        except (OSError, ValueError) as error:
            raise BackendError(cannot_start(self.program, error)) from None

    def serves(self, invocation: Invocation) -> bool:
        """Return whether this process can run the invocation's test.

        No test runs twice in one process, since a second run would meet the state that the first has left.
        """
        test = invocation.order.point.get(TEST)
        if not self.waits:
            return test == self.next_test
        self.process.pump(0)
        return self.process.code is None and test not in self._has_run and invocation.process_key() == self._key

    @property
    def next_test(self) -> str | None:
        """Return the test that the process goes on to by itself, or None if it waits for orders or has no more."""
        return None if self.waits else next(iter(self._tests[len(self._has_run) :][:1]), None)

    def begin(self, order: Launch, next_test: str | None) -> None:
        self._has_run.add(order.point[TEST])
        self.runner.begin(order, next_test if self.waits else self.next_test)

    def note_files(self, paths: Sequence[str]) -> None:
        self.files = {path.removeprefix(self.context.root): sha256 for path, sha256 in hashes(paths).items()}

    def close(self) -> str | None:
        """Let the process end its fixtures, outside any attempt.

        Return what went wrong that may be the device's doing.
        """
        channel, process, limits = self.context.channel, self.process, self.workload.timeouts
        said, began_s = Said(began=True, is_over=True), CLOCK.now_s()
        parser = OutputParser(self.workload, Watchdog(limits, counts=False))
        process.close_input()
        printed_s, is_hung = began_s, False
        while self.waits and process.code is None and not is_hung:
            if channel.terminated or (channel.abandoned and CLOCK.now_s() - began_s >= STUCK_S):
                break
            printed_s = CLOCK.now_s() if process.pump(limits.stall_s) else printed_s
            is_hung = CLOCK.now_s() >= min(printed_s + limits.stall_s, began_s + limits.start_s + limits.stall_s)
            self.runner.read(said, parser)
        code, name = process.code, f"the process of {self.workload.name}"
        self.context.end(process, limits.grace_s)
        for device in self.devices:
            self.context.owe_reset(device, self.leaves_reset_owed or code is None or is_signal(code))
        if said.late_error:
            text = f"{self.devices[0].id}: a fixture failed as {name} ended: {said.late_error}"
            channel.send(Warned(self.devices[0].id, text))
        is_explained = not self.waits or channel.terminated or process.killed_for_memory_at_s is not None
        if not (is_hung or (code and not is_explained)):
            return None
        self.context.add_to_log(f"--- the end of {name}\n{parser.log.text()}")
        if is_hung:
            return f"{name} had not ended {units.format_duration(CLOCK.now_s() - began_s)} after its last test"
        return f"{name} ended with {describe_exit(code or 0)}"


def _in_its_own_order(invocation: Invocation, then: Sequence[Launch]) -> list[str]:
    """Return as many of the next tests as one googletest process can run.

    It runs tests only in the order of its list.
    """
    inventory, lead = invocation.context.assignment.inventory, invocation.order
    listed = (each.tests for each in (inventory.collected if inventory else ()) if lead.device in each.devices)
    tests = next((each for each in listed if lead.point[TEST] in each), {})
    later = itertools.dropwhile(lambda test: test != lead.point[TEST], tests)
    found, chars = [], 0
    for order in then:
        chars += len(test := order.point[TEST]) + 1
        if chars > MAX_FILTER_CHARS or invocation.process_key(order) != invocation.process_key() or test not in later:
            break
        found.append(test)
    return found
