"""Carries out the orders for tests on one device. Quick tests follow one another without a word from the driver."""

from dataclasses import replace

from orchestrator.host.attempt.launcher import Launcher
from orchestrator.host.clock import CLOCK
from orchestrator.host.suite.shared_process import SharedProcess
from orchestrator.host.suite.supervisor import TestSupervisor
from orchestrator.model.cell import Outcome
from orchestrator.model.events import Ended, WentOn
from orchestrator.model.orders import Launch
from orchestrator.model.status import Status

# Asking the driver takes some milliseconds, which is as long as many tests take. So it is asked only this often.
UNASKED_S = 1.0


class SuiteSession:
    def __init__(self, launcher: Launcher) -> None:
        self._launcher, self._context, self._device = launcher, launcher.context, launcher.device
        self._shared: SharedProcess | None = None
        self._errors_in_a_row = 0

    def run(self, order: Launch) -> Ended:
        ask_at_s, then = CLOCK.now_s() + UNASKED_S, order.then
        while True:
            ended = self._run_test(order, then)
            if not (then and self._goes_on(ended, ask_at_s)):
                return ended
            self._context.scratch.keep_for_longer(self._device.id)
            self._context.channel.send(WentOn(self._device.id, ended.outcome, ended.log))
            order, then = then[0], then[1:]

    def make_way(self, order: Launch) -> Ended | None:
        """End the shared process before other work.

        If that goes wrong, return the order's answer, without an attempt.
        """
        if not (fault := self.close()):
            return None
        outcome = Outcome(order.cell_id, order.attempt, Status.ERROR, f"before it began: {fault}", needs_reset=True)
        return Ended(self._device.id, replace(outcome, found_sick=fault), self._context.take_log())

    def close(self) -> str | None:
        """End the shared process, if there is one. Return what went wrong that may be the device's doing."""
        shared, self._shared = self._shared, None
        return shared.close() if shared else None

    def _run_test(self, order: Launch, then: tuple[Launch, ...]) -> Ended:
        supervisor = TestSupervisor(self._launcher, order, then)
        if self._shared and not self._shared.serves(supervisor.invocation) and (refused := self.make_way(order)):
            return refused
        supervisor.shared, self._shared = self._shared, None
        try:
            ended = supervisor.run()
        finally:
            self._shared = supervisor.shared
        outcome = ended.outcome
        self._errors_in_a_row = self._errors_in_a_row + 1 if outcome.status is Status.ERROR else 0
        if not self._shared:
            return ended
        self._shared.leaves_reset_owed |= outcome.needs_reset
        # One failed fixture concerns only its test. A second in a row may mean a stuck device, so check that once.
        is_trouble = self._errors_in_a_row == 2 or (outcome.status is Status.CRASHED and not outcome.expected_to_fail)
        return replace(ended, suite_goes_on=outcome.said_by_test and not is_trouble)

    def _goes_on(self, ended: Ended, ask_at_s: float) -> bool:
        if not self._shared or ended.outcome.needs_reset:
            return False
        if not self._shared.waits:  # such a process has already gone on to the next test
            return True
        channel = self._context.channel
        is_plain = ended.suite_goes_on and ended.outcome.status in (Status.PASSED, Status.UNSUPPORTED)
        return is_plain and not (ended.artifacts or channel.stop or channel.abandoned) and CLOCK.now_s() < ask_at_s
