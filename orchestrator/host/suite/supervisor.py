"""Runs one test as one attempt. The test's process may exist before the attempt, and stay after it."""

import math
import os
from collections.abc import Sequence
from dataclasses import replace

from orchestrator.host.attempt.launcher import Launcher
from orchestrator.host.attempt.supervisor import Supervisor
from orchestrator.host.attempt.verdict import StatusAndReason
from orchestrator.host.clock import CLOCK
from orchestrator.host.process.output import last_line
from orchestrator.host.process.supervised import Process, describe_exit, is_signal
from orchestrator.host.suite.runner import Runner, Said
from orchestrator.host.suite.shared_process import SharedProcess
from orchestrator.model.cell import Outcome
from orchestrator.model.orders import Launch
from orchestrator.model.status import FAILURES, Status
from orchestrator.model.suite import TEST
from orchestrator.model.untrusted import plain_text
from orchestrator.workloads import units


class TestSupervisor(Supervisor):
    def __init__(self, launcher: Launcher, order: Launch, then: Sequence[Launch]) -> None:
        super().__init__(launcher, order)
        self.shared: SharedProcess | None = None  # the process that runs this test, while there is one
        self._then, self._said = then, Said()
        self._has_pattern = bool(self._workload.progress or self._workload.alive)
        self._start_by_s = CLOCK.now_s() + self._workload.timeouts.start_s
        self._runner: Runner | None = None
        self._files: dict[str, str] = {}
        self._log_length_at_start = 0  # earlier output comes from the process's imports
        self._is_closing = self._was_stopped_first = False

    def _start(self) -> Process:
        self._was_stopped_first = bool(self._channel.stop or self._channel.abandoned)
        is_new, self.shared = not self.shared, self.shared or SharedProcess(self.invocation, self._then)
        shared, self._runner = self.shared, self.shared.runner
        self._sections.append(self._context.heading(shared.program))
        self._sections.append(
            f"--- {self._order.point[TEST]}{'' if is_new else ', in the process of the test before'}\n"
        )
        if not (is_new and shared.waits):
            self._ask_for_the_test()
        if is_new:
            self.shared = None  # in case it fails to start
            shared.start()
            self.shared = shared
        self._start_by_s, self._files = CLOCK.now_s() + self._workload.timeouts.start_s, shared.files
        return shared.process

    def _ask_for_the_test(self) -> None:
        assert self.shared
        self._wait_for_the_others()
        self._said.is_ready, self._start_by_s = False, CLOCK.now_s() + self._workload.timeouts.start_s
        self.shared.begin(self._order, self._then[0].point[TEST] if self._then else None)

    def _pump(self, process: Process, timeout_s: float) -> None:
        assert self.shared
        said, had_begun, printed_at_s = self._said, self._said.began, self._parser.printed_at_s
        if not self.shared.runner.unread:
            super()._pump(process, min(timeout_s, (said.deadline_s or math.inf) - CLOCK.now_s()))
        self.shared.runner.read(said, self._parser)
        if said.is_ready:
            self._log_length_at_start = len(self._parser.log.text())
            self._ask_for_the_test()
        if said.began and not had_begun:
            self._watchdog.start(CLOCK.now_s())  # imports are no part of a test's limits
            if said.files:
                self.shared.note_files(said.files)
                self._files = self.shared.files
        is_alive = not had_begun or self._parser.printed_at_s != printed_at_s
        if said.began and is_alive and not self._has_pattern:
            self._watchdog.alive(CLOCK.now_s())
        if said.status in FAILURES and not (said.is_over or self._failure):
            self._keep_failure(None)

    def _is_over(self, process: Process) -> bool:
        """Return whether the test is over.

        A process's last test lasts until it exits, as only that closes the device.
        """
        assert self.shared
        if not self._said.is_over:
            return False
        if not self._order.is_last_test if self.shared.waits else self.shared.next_test or not self._said.began:
            return True
        if not self._is_closing:
            self._is_closing = True
            self._watchdog.alive(CLOCK.now_s())
            process.close_input()
        return False

    def _own_limit(self) -> StatusAndReason | None:
        said, now_s = self._said, CLOCK.now_s()
        if self._was_stopped_first and not said.is_over:
            return Status.INTERRUPTED, None
        if not said.began and now_s >= self._start_by_s:
            limit = units.format_duration(self._workload.timeouts.start_s)
            return Status.HUNG, f"its process did not come to the test within the start limit of {limit}"
        if said.deadline_s and now_s >= said.deadline_s:
            return Status.HUNG, f"it reached its own timeout of {units.format_duration(said.limit_s or 0)}"
        return None

    def _exit_code(self, process: Process) -> int | None:
        """Return the exit code, or None if it is not this test's: a googletest process may end some tests later."""
        return None if self._said.is_over and not self._is_closing and self.shared else process.code

    def _end(self, process: Process, cut: StatusAndReason | None) -> None:
        assert self.shared
        stays = self._said.is_over and self._said.began and not (cut or self._is_closing)
        if stays and (self.shared.waits or self._may_run_on()):
            return
        self.shared = None
        super()._end(process, cut)

    def _may_run_on(self) -> bool:
        """Return whether a googletest process may go on.

        Trouble ends it, as nothing can check the device between tests.
        """
        self._sampler.read_counters()
        is_troubled = self._parser.hang or self._parser.unopened or self._sampler.events.faulty
        return not is_troubled and self._said.status is not Status.CRASHED

    def _lasting_pid(self) -> int | None:
        return self.shared.process.pid if self.shared else None

    def _ending(self, cut: StatusAndReason | None, code: int | None) -> StatusAndReason:
        said = self._said
        has_died = code is not None and (not said.is_over or (self._runner and self._runner.ended_badly(code)))
        if not (cut or has_died) or (said.is_over and not self._is_closing):
            return said.status or Status.ERROR, said.reason
        status, reason = cut or self._death(code or 0)
        if said.status in FAILURES:
            assert said.status
            return (
                said.status,
                f"{said.reason}; then {reason}" if status in FAILURES and reason != said.reason else said.reason,
            )
        if said.is_over and status is Status.INTERRUPTED:
            return said.status or Status.ERROR, said.reason
        return status, f"after the test, as its process ended: {reason}" if said.is_over else reason

    def _death(self, code: int) -> StatusAndReason:
        words = last_line(self._parser.log.text()[self._log_length_at_start :])
        ending = describe_exit(code) + (f": {words}" if words and not is_signal(code) else "")
        if self._said.began:
            return Status.CRASHED, ending
        if is_signal(code):
            return Status.CRASHED, f"before the test began: {ending}"
        if self._said.reason:
            return self._said.status or Status.ERROR, self._said.reason
        hint = ". The program may no longer have it, or a `wrap` may not pass standard input on" if not code else ""
        return Status.ERROR, f"its process ended before the test began, with {ending}{hint}"

    def _left_running(self, status: Status, code: int | None) -> bool:
        said = self._said
        ended_in_order = said.is_over and (
            self.shared or (self._is_closing and code is not None and not is_signal(code))
        )
        is_unexpected = status is Status.CRASHED and not said.expected
        return super()._left_running(status, 0 if ended_in_order and not is_unexpected else code or int(said.began))

    def _outcome(self, verdict: StatusAndReason, code: int | None = None, needs_reset: bool = False) -> Outcome:
        outcome, said = super()._outcome(verdict, code, needs_reset), self._said
        path = os.path.normpath(said.own_file or "").removeprefix(self._context.root)
        is_its_word = (outcome.status, outcome.reason) == (said.status, said.reason and plain_text(said.reason))
        return replace(
            outcome,
            began=said.began,
            last_words=None if said.began else outcome.last_words,
            signs_of_life=outcome.signs_of_life if self._workload.alive else 0,  # how much a test prints says nothing
            program=outcome.program | ({path: self._files[path]} if path in self._files else {}),
            expected_to_fail=said.expected and plain_text(said.expected) if is_its_word else None,
            said_by_test=is_its_word and said.began and not needs_reset,
        )
