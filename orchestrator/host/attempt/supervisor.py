"""One attempt, from `before` to `after`."""

import math
import os
import signal
import time
import traceback
from collections.abc import Iterator
from dataclasses import replace

from orchestrator.backends.base import BackendError
from orchestrator.host.attempt.capture import chip_number
from orchestrator.host.attempt.closing import close
from orchestrator.host.attempt.launcher import Invocation, Launcher
from orchestrator.host.attempt.meeting import Meeting
from orchestrator.host.attempt.output_parser import OutputParser
from orchestrator.host.attempt.shortfall import shortfalls
from orchestrator.host.attempt.tool_results import MAX_RESULTS_CHARS, ToolResults
from orchestrator.host.attempt.verdict import (
    StatusAndReason,
    has_begun,
    has_shown_work,
    judge,
    never_opened,
    setup_fault,
)
from orchestrator.host.attempt.watchdog import Watchdog
from orchestrator.host.clock import CLOCK
from orchestrator.host.context import require_success
from orchestrator.host.process.output import BoundedLog
from orchestrator.host.process.program import Program
from orchestrator.host.process.setup_faults import last_lines
from orchestrator.host.process.supervised import Process, describe_exit
from orchestrator.model.cell import Outcome
from orchestrator.model.errors import own_fault
from orchestrator.model.events import Ended, Progress
from orchestrator.model.experiment import Command, Workload
from orchestrator.model.orders import JOB_IS_OVER, LINGERED, Launch, Stop
from orchestrator.model.status import FAILURES, Status
from orchestrator.model.untrusted import checked, plain_text, without_escapes
from orchestrator.model.words import point
from orchestrator.workloads import units

# When the driver dies, its attempt gets this long to finish its piece. An attempt that is killed after standing still
# for this long may have left the device stuck.
STUCK_S = 5.0
_SHUTDOWN_CODES = (-signal.SIGTERM, -signal.SIGKILL, -signal.SIGHUP)
_SHUTDOWN_WAIT_S = 0.25
# A program may answer a shutdown's SIGTERM with exit code 0. So after that code, the guard waits for this share of the
# attempt's time to see whether it gets the signal too.
_WAIT_SHARE, _WAIT_SHARE_IF_SHORT = 0.001, 0.1
_TAIL_CHARS = 4096
_LAST_WORDS_CHARS = 600
_TAIL_PERIOD_S = 1.0


class Supervisor:
    def __init__(self, launcher: Launcher, order: Launch) -> None:
        self._launcher, self._order, self._sampler = launcher, order, launcher.sampler
        self._context, self._device, self._channel = launcher.context, launcher.device, launcher.context.channel
        self._workload = workload = self._context.experiment.workloads[order.point["workload"]]
        self.invocation = Invocation(launcher, order)
        folder = self._context.scratch.path / f"{order.meeting}.meeting"
        self._meeting = Meeting(folder, self._device.id, order.meeting_size) if order.meeting_size > 1 else None
        self._started_at = time.time()
        # Often only a job's first host prints. Another is watched from its first sign of life, if it gives one.
        self._may_be_silent = order.is_later_part(self._device.host) and not workload.builtin
        limits = replace(workload.timeouts, start_s=math.inf) if self._may_be_silent else workload.timeouts
        self._watchdog = Watchdog(limits, counts=workload.shows_life, duration_s=workload.duration_s)
        self._parser = OutputParser(workload, self._watchdog, self._context.backend.phrases)
        self._sections: list[str | BoundedLog] = []  # the parts of the log, including the workload's own output
        self._failure: Outcome | None = None
        self._setup_fault: str | None = None  # a fault of the host's set-up that explains a crash or a hang
        self._process: Process | None = None
        self._ended_s: float | None = None  # when the process ended, unless the guard ended it
        self._program: dict[str, str] = {}
        self._results: ToolResults | None = None
        self._whole_output = BoundedLog(MAX_RESULTS_CHARS // 2)  # kept only where the results are in it
        self._stop_asked_s: float | None = None
        self._pieces_since_stop = 0
        self._tail_sent = (0, 0.0)  # the log's length when its tail was last sent, and the time of that

    def run(self) -> Ended:
        self._context.note_activity(point(self._order.point, list(self._order.point)))
        try:
            if self._heed_a_cordon() and not self._lasting_pid():
                outcome = self._outcome((Status.INTERRUPTED, self._why_interrupted()))
                return Ended(self._device.id, outcome, self._keep(outcome))
            return self._run()
        finally:
            if self._meeting:
                self._meeting.leave()

    def _run(self) -> Ended:
        context, experiment = self._context, self._context.experiment
        context.label = self._order.point.get("firmware")
        self._channel.on_poll = self._send_progress
        self._sampler.clear(self.invocation.devices)
        self._launcher.out.clear()  # the driver has had those files, or it would not have given this order
        # For what `before` leaves running, such as a power logger, which lives until `after` has run.
        hooks = Process(self._channel, lambda text: None) if experiment.before else None
        try:
            self._sampler.read_counters()
            if (earlier := self._sampler.take_events()).faulty:
                fault = earlier.describe()
                outcome = replace(self._outcome((Status.ERROR, f"before it began: {fault}")), found_sick=fault)
                self._channel.on_poll = None
                return Ended(self._device.id, outcome, self._log(outcome))
            self._program = self.invocation.program_hashes()
            if experiment.before:  # a file that `before` rebuilds is not tracked as a program
                self._hook("before", experiment.before)
                self._program = dict(self._program.items() & self.invocation.program_hashes().items())
            outcome = self._supervise()
        except BackendError as error:
            self._sampler.read_counters()
            outcome = self._outcome(self._sampler.events.apply_to(Status.ERROR, str(error)))
        except Exception as error:
            outcome = self._after_own_fault(error)
        if experiment.after:
            self._keep(outcome)
            try:
                self._hook("after", experiment.after, status=outcome.status.value)
            except BackendError as error:
                both = "; ".join(filter(None, (outcome.reason, str(error))))
                outcome = replace(outcome, reason=both, after_failed=plain_text(str(error)))
            if not self._sampler.events.faulty:
                self._sampler.take_events()
                self._sampler.read_counters()
                status, reason = self._sampler.events.apply_to(outcome.status, outcome.reason)
                outcome = replace(outcome, status=status, reason=reason)
        lasting_pid = self._lasting_pid()  # a suite's process keeps the device open, so nothing else can query it
        if hooks:
            hooks.disown(lasting_pid or 0)
            context.end(hooks, self._workload.timeouts.grace_s)
        self._channel.on_poll = None

        holders = map(context.foreign_holder, () if lasting_pid else self.invocation.devices)
        holder = ", ".join(filter(None, holders)) or None
        kept_out = outcome.status in (Status.HUNG, Status.CRASHED) and outcome.iterations_done is None
        if holder and (kept_out or outcome.unopened) and not self._sampler.events.faulty:
            reason = f"the device is held by {holder}"  # a second user blocks at its lock, or is turned away
            outcome = replace(outcome, status=Status.ERROR, reason=reason, needs_reset=False, unopened=False)
        outcome = checked(outcome)
        self._owe_reset(outcome.needs_reset or bool(lasting_pid), sync=outcome.needs_reset)
        log = self._keep(outcome)
        if outcome.status is Status.PASSED and not (holder or lasting_pid or outcome.needs_reset or self._channel.stop):
            self._sampler.read_idle()
            context.take_log()
        if samples := self._sampler.take():
            self._channel.send(replace(self._progress(), samples=samples))
        artifacts = self._launcher.out.collect(context.secrets, passed=outcome.status is Status.PASSED)
        return Ended(self._device.id, outcome, log, holder, context.unkillable, self._channel.abandoned, artifacts)

    def _keep(self, outcome: Outcome) -> str:
        """Save the outcome on this host's disk, in case the driver never hears of it. Return the log."""
        secrets = self._context.secrets
        log = secrets.hide(self._log(outcome))
        self._context.scratch.keep(self._device.id, secrets.hide_in(outcome), log)
        return log

    def _owe_reset(self, owed: bool, *, sync: bool = False) -> None:
        for device in self.invocation.devices:
            self._context.owe_reset(device, owed, sync=sync)

    def _meet(self, meeting: Meeting) -> float:
        def wait(seconds: float) -> bool:
            self._channel.wait([], seconds)
            return not (self._channel.stop or self._channel.abandoned)

        return meeting.attend(self._context.timeouts.together_s, wait)

    def _after_own_fault(self, error: Exception) -> Outcome:
        self._sections.append(traceback.format_exc())
        self._sampler.stop(failed=False)
        if self._process:
            self._end(self._process, (Status.ERROR, None))
        return self._failure or self._outcome((Status.ERROR, own_fault(error)), needs_reset=bool(self._process))

    def _hook(self, name: str, command: Command | None, **more: str) -> None:
        if command is None:
            return
        context, limits = self._context, self._workload.timeouts
        try:
            program = self.invocation.hook(command, **more)
            limit_s = limits.triage_s if name == "triage" else limits.command_s
            done = context.run(program, limit_s, leave_children=name == "before", urgent=name != "triage")
            output = require_success(f"`{name}`", done)
            if name == "before":
                self._parser.read_before(output)
        finally:
            self._sections.append(f"--- {name}\n{context.take_log()}")

    def _before_command(self, program: Program) -> None:
        self._sections.append(self._context.heading(program))
        self._wait_for_the_others()

    def _wait_for_the_others(self) -> None:
        if self._meeting:
            time.sleep(max(0.0, self._meet(self._meeting) - time.time()))

    def _supervise(self) -> Outcome:
        self._owe_reset(True)  # until this guard has seen it end, nobody knows that it ended well
        self._process = process = self._start()
        self._sections.append(self._parser.log)
        self._sampler.start()
        cut = self._watch(process)
        self._ended_s = None if cut else CLOCK.now_s()
        if cut and cut[0] is Status.PASSED and process.code is None:
            cut = close(process, self._workload, self._context.experiment.outliers, self._parser, self._must_stop_now)
        elif not cut and process.code is not None:  # its last words decide on the triage, and on whom to blame
            process.finish_line()
        if self._parser.said_hung:
            cut = Status.HUNG, self._parser.said_hung
        advanced_s = self._watchdog.advanced_at_s
        stood_still = advanced_s is not None and CLOCK.now_s() - advanced_s >= STUCK_S
        stuck = cut is not None and process.code is None and stood_still
        if cut and cut[0] is not Status.PASSED:
            self._parser.ignore_errors()
        hung = cut is not None and cut[0] is Status.HUNG
        if hung or (self._exit_code(process) and (cut is None or cut[0] is Status.CRASHED)):
            folders = self.invocation.folders_on_state_disk()
            self._setup_fault = setup_fault(self._workload, self._parser, self._watchdog, process, folders)
        if self._setup_fault:
            hung = stuck = False
        if self._order.members and (hung or self._is_ended_for_its_job()):
            self._blame_what_stood_still(process)
        if hung:
            stalled = map(chip_number, self._watchdog.stalled_chips(CLOCK.now_s()))
            self._parser.faulty_chips.update(chip for chip in stalled if chip is not None)
            self._keep_failure(cut)
            try:
                self._hook("triage", self._context.stack.commands.triage, pid=str(process.pid or ""))
            except BackendError as error:
                self._sections.append(f"{error}\n")
        if not cut and process.code:
            self._parser.faulty_chips |= self._parser.standing_still  # a rank that has died
        self._end(process, cut)
        code = self._exit_code(process)
        if cut is None or cut[0] is Status.PASSED:
            self._read_results()
        by_process = self._judge_process(cut, code)
        self._sections.append(self._sampler.stop(failed=self._sampler.events.apply_to(*by_process)[0] in FAILURES))
        verdict = self._sampler.events.apply_to(*by_process)  # now with the errors of the last moment
        outcome = self._outcome(verdict, code, hung or stuck or self._left_running(verdict[0], code))
        if verdict[0] is Status.ERROR and never_opened(self._workload, self._parser, self._watchdog):
            outcome = replace(outcome, unopened=True)
        self._context.known_clean |= self._watchdog.advanced_at_s is not None
        if self._parser.paused_s >= 1:
            self._sections.append(f"--- the guard was paused for {units.format_duration(self._parser.paused_s)}\n")
        return outcome

    def _is_ended_for_its_job(self) -> bool:
        return bool(self._channel.stop and self._channel.stop.reason in (JOB_IS_OVER, LINGERED))

    def _blame_what_stood_still(self, process: Process) -> None:
        """Blame the chips that hold a job up.

        When one rank stops, all wait. Only the job's own messages, or a process that a signal has stopped, tell which
        it was.
        """
        self._parser.faulty_chips |= self._parser.standing_still
        if self._order.gathering and not self._parser.standing_still and process.is_stopped():
            self._parser.faulty_chips.update(range(sum(device.chips for device in self.invocation.devices)))

    def _chips_with_hardware_errors(self) -> Iterator[int]:
        """Yield the first chip of each member of a job that logged a hardware error."""
        first = 0
        for device in self.invocation.devices if self._order.members else ():
            if (None if device.id == self._device.id else device.id) in self._sampler.events.faulty_members:
                yield first
            first += device.chips

    # A test of a suite differs from other attempts in the next eight methods, and in little else.

    def _start(self) -> Process:
        process = self.invocation.start(self._parser.feed, self._before_command)
        if self._workload.results and not self._workload.results.file:
            process.copy_output_to(self._whole_output)
        self._watchdog.start(CLOCK.now_s())
        return process

    def _pump(self, process: Process, timeout_s: float) -> None:
        if not process.pump(timeout_s) or not timeout_s:
            self._parser.peek(process.unfinished_line)

    def _is_over(self, process: Process) -> bool:
        """Return whether the attempt is over although its process goes on, as a test of a suite can be."""
        return False

    def _own_limit(self) -> StatusAndReason | None:
        return None

    def _exit_code(self, process: Process) -> int | None:
        return process.code

    def _end(self, process: Process, cut: StatusAndReason | None) -> None:
        self._context.end(process, self._workload.timeouts.grace_s)

    def _lasting_pid(self) -> int | None:
        return None

    def _ending(self, cut: StatusAndReason | None, code: int | None) -> StatusAndReason | None:
        """Return the status and reason that take the place of the exit code, or None to judge by that code."""
        return cut

    def _read_results(self) -> None:
        if not (rule := self._workload.results):
            return
        names = self.invocation.names_for_tool(rule.device_is) if rule.device_is else None
        self._results = results = ToolResults(rule, self.invocation.devices, names)
        if not rule.file:
            results.read(without_escapes(self._whole_output.text()))
        else:
            results.read_file(
                os.path.join(self._launcher.out.path(self._order.cell_id, self._order.attempt), rule.file or "")
            )
        self._parser.faulty_chips |= results.faulty_chips

    def _left_running(self, status: Status, code: int | None) -> bool:
        """Return whether the workload may have died without closing the device, or has reported it stuck."""
        if self._parser.hang or self._parser.said_hung or self._parser.unopened:
            return True
        loaded = bool(self._workload.command) or self._parser.job_loaded
        killed = (code or 0) < 0 and loaded and not self._setup_fault
        began = status is not Status.ERROR or self._watchdog.advanced_at_s is not None or killed
        return self._context.backend.reset_after_crash and code != 0 and began

    def _watch(self, process: Process) -> StatusAndReason | None:
        """Watch until the process ends or must be ended. Return the status and reason, or None to judge by its exit."""
        watchdog = self._watchdog
        while True:
            advanced_s = watchdog.advanced_at_s
            self._pump(process, watchdog.wait_s(CLOCK.now_s()))
            if self._is_over(process):
                return None
            if process.code is not None:
                return self._ended_unasked(process)
            if self._parser.ready and self._meeting:
                self._parser.ready, began_s = False, CLOCK.now_s()
                process.tell(str(self._meet(self._meeting)))
                watchdog.excuse(CLOCK.now_s() - began_s)
                advanced_s = watchdog.advanced_at_s
            if self._parser.too_slow_pattern:
                return Status.ERROR, None
            if self._parser.said_hung:
                return self._after_its_own_watchdog(process)
            if self._parser.mismatch and not self._failure:
                self._keep_failure(None)
            if self._sampler.events.faulty and not self._failure:
                self._keep_failure((Status.CRASHED, None))
            if watchdog.verdict(CLOCK.now_s()):
                # Should the guard itself have been held up, a sign of life may still be unread in the terminal.
                self._pump(process, 0)
                if self._is_over(process):
                    return None
                if process.code is None and (verdict := watchdog.verdict(CLOCK.now_s())):
                    return verdict
            if reached := self._own_limit():
                return reached
            advanced = watchdog.advanced_at_s != advanced_s
            if self._must_stop(process, advanced):
                return Status.INTERRUPTED, None
            if watchdog.due(CLOCK.now_s()) and (ending := self._end_duration(process, advanced)):
                return ending

    def _after_its_own_watchdog(self, process: Process) -> StatusAndReason:
        """Give a program that has reported a hang a moment to print what it knows, and return that hang."""
        self._keep_failure(None)
        deadline_s = CLOCK.now_s() + self._workload.timeouts.grace_s
        while process.code is None and CLOCK.now_s() < deadline_s and not self._must_stop_now():
            self._pump(process, deadline_s - CLOCK.now_s())
            if self._is_over(process):
                break
        return Status.HUNG, self._parser.said_hung

    def _must_stop_now(self) -> bool:
        return bool(self._channel.terminated or (self._channel.stop and self._channel.stop.now))

    def _end_duration(self, process: Process, advanced: bool) -> StatusAndReason | None:
        if not self._watchdog.served(CLOCK.now_s()):
            return None
        if not self._workload.command and self._watchdog.done is not None:  # it can be stopped at a piece
            return (Status.PASSED, None) if self._ignores_stop(process, advanced) else None
        if not self._workload.shows_life and process.is_stopped():
            return Status.HUNG, "a signal had stopped it before the end of its duration"
        return Status.PASSED, None

    def _must_stop(self, process: Process, advanced: bool) -> bool:
        channel, now_s = self._channel, CLOCK.now_s()
        if self._must_stop_now():
            return True
        if not (channel.stop or channel.abandoned):
            return False
        # Cut off from the driver, only the end of a piece stops work: a partition must not erase a hang.
        if not channel.silent:
            if self._watchdog.advanced_at_s is None:
                return True  # it has no piece to finish
            if channel.closed_at and now_s - channel.closed_at >= STUCK_S:
                return True
        return advanced if self._workload.command else self._ignores_stop(process, advanced)

    def _ignores_stop(self, process: Process, advanced: bool) -> bool:
        """Ask a job to stop, and return whether it has ignored that for too long, as when a wrap blocks the request."""
        if self._stop_asked_s is None:
            self._stop_asked_s = CLOCK.now_s()
            process.ask_to_stop()
        self._pieces_since_stop += advanced
        return advanced and self._pieces_since_stop > 2 and CLOCK.now_s() - self._stop_asked_s >= STUCK_S

    def _ended_unasked(self, process: Process) -> StatusAndReason | None:
        """Return the verdict on a process that exited by itself, or None if its exit code can be trusted."""
        if self._host_is_going_down(process):
            return Status.INTERRUPTED, None
        if process.orphaned:
            return Status.ERROR, f"gridsoak's template process ended with {describe_exit(process.code or 0)}"
        served = not process.code and self._parser.job_state == ("stopped",) and self._watchdog.served(CLOCK.now_s())
        return (Status.PASSED, None) if served else None

    def _host_is_going_down(self, process: Process) -> bool:
        """Return whether the host is shutting down, which is neither a crash of the workload nor a pass.

        A shutdown signals every process in any order, so this waits briefly for the guard's own signal.
        """
        done = self._watchdog.done
        wait_s = _SHUTDOWN_WAIT_S if process.code in _SHUTDOWN_CODES else 0.0
        if process.code == 0 and (ran_s := time.time() - self._started_at) > _SHUTDOWN_WAIT_S:
            short = done is not None and done < self._order.iterations - 1
            wait_s = min(_SHUTDOWN_WAIT_S, ran_s * (_WAIT_SHARE_IF_SHORT if short else _WAIT_SHARE))
        deadline = CLOCK.now_s() + wait_s
        while not self._channel.terminated and CLOCK.now_s() < deadline:
            process.pump(deadline - CLOCK.now_s())
        return self._channel.terminated

    def _judge_process(self, cut: StatusAndReason | None, code: int | None) -> StatusAndReason:
        """Judge by the process's output and exit alone. The caller applies the errors that the device has logged."""
        if (
            self._parser.hang
            and self._workload.shows_life
            and not (self._context.known_clean or has_begun(self._workload, self._watchdog))
        ):
            # The device may have been stuck before this attempt.
            self._parser.unopened, self._parser.hang = self._parser.hang, None
        status, reason = judge(self._workload, self._parser, self._watchdog, self._ending(cut, code), code)
        if self._results:
            status, reason = self._results.amend(status, reason, None if cut else code)
        elif self._parser.runner_lines:
            status, reason = self._parser.runner_lines.amend(status, reason, None if cut else code)
        if status is Status.PASSED and not (self._may_be_silent and self._watchdog.advanced_at_s is None):
            found = shortfalls(self._demands(), self.invocation.asked, self._parser, self._watchdog, self._ended_s)
            if lack := next(found, None):
                status, reason = Status.ERROR, f"{'it ran for its duration' if cut else 'exit code 0'}, but {lack}"
        if self._setup_fault and status in (Status.CRASHED, Status.HUNG):
            status, reason = Status.ERROR, f"{self._setup_fault}; {reason}"
        if status is Status.INTERRUPTED:
            reason = self._why_interrupted()
        return status, reason

    def _demands(self) -> Workload:
        """Return the workload to check the output against.

        Only a job's first part must print `success` and `digest`.
        """
        return replace(self._workload, success=None, digest=None) if self._may_be_silent else self._workload

    def _why_interrupted(self) -> str:
        channel = self._channel
        cause = "the host shut down" if channel.terminated else "the driver went away"
        return (channel.stop.reason or "stopped on request") if channel.stop else cause

    def _keep_failure(self, cut: StatusAndReason | None) -> None:
        """Store and send a failure as soon as it is certain, in case the host dies before the attempt is over."""
        verdict = self._sampler.events.apply_to(*self._judge_process(cut, None))
        self._failure = self._outcome(verdict, None, needs_reset=True)
        self._owe_reset(True, sync=True)
        self._keep(self._failure)
        self._channel.send(self._progress())

    def _outcome(self, verdict: StatusAndReason, code: int | None = None, needs_reset: bool = False) -> Outcome:
        status, reason = verdict
        parser, done, now_s, last_s = self._parser, self._watchdog.done, CLOCK.now_s(), self._watchdog.advanced_at_s
        last_progress_at = last_s and time.time() - (now_s - last_s)
        worked_s = self._watchdog.worked_s(None if status is Status.HUNG else self._ended_s or now_s)
        if self._failure and self._failure.status is Status.HUNG:  # ignore what it printed while it was being killed
            done, last_progress_at = self._failure.iterations_done, self._failure.last_progress_at
        began = has_shown_work(self._workload, parser, self._watchdog, status)
        blames_device = bool(parser.hang or parser.said_hung or self._sampler.events.faulty)
        may_be_set_up = status in FAILURES and not (began or blames_device)
        ratings, results = self.invocation.ratings, self._results
        measurements = (*parser.measurements(), *(results.measurements if results else ()))
        xfail = parser.runner_lines and parser.runner_lines.expected_to_fail
        failed_at = parser.mismatch_at if parser.mismatch else done
        outcome = Outcome(
            cell_id=self._order.cell_id,
            attempt=self._order.attempt,
            status=status,
            reason=reason,
            started_at=self._started_at,
            ended_at=time.time(),
            iterations_done=done,
            failed_at_iteration=failed_at if status in FAILURES else None,
            exit_code=code,
            measurements=tuple(replace(m, rating=ratings.get(m.metric)) for m in measurements),
            faulty_chips=tuple(sorted({*parser.faulty_chips, *self._chips_with_hardware_errors()})),
            notes=self.invocation.notes | parser.notes,
            needs_reset=needs_reset,
            traces=parser.traces(),
            pattern_problems=parser.problems(status),
            beside=self._meeting.beside if self._meeting else None,
            digests=parser.digests.values(),
            digest_scope=parser.digests.scope,
            links=self._sampler.events.links(),
            program=self._program,
            began=began or (None if blames_device else began),
            last_words=last_lines(parser.log.text())[-_LAST_WORDS_CHARS:] if may_be_set_up else None,
            signs_of_life=self._watchdog.signs,
            chips_counted=len(self._watchdog.chips),
            digest_once=parser.digests.times_given == 1,
            expected_to_fail=xfail if reason == xfail else None,
            results=tuple(results.results) if results else (),
            last_progress_at=last_progress_at,
            worked_s=self._failure.worked_s if self._failure else round(worked_s, 6),
        )
        return checked(outcome)

    def _log(self, outcome: Outcome) -> str:
        text = "".join(plain_text(s) if isinstance(s, str) else s.text() for s in self._sections)
        return f"{text}--- {outcome.status}{f': {outcome.reason}' if outcome.reason else ''}\n"

    def _progress(self) -> Progress:
        order = self._order
        return Progress(self._device.id, order.cell_id, order.attempt, self._watchdog.done, self._failure)

    def _heed_a_cordon(self) -> bool:
        """Return whether a device is cordoned. If so, stop the attempt at its next piece, as the driver would."""
        for device, cordon in self._context.cordons.on(self.invocation.devices).items():
            self._channel.stop = self._channel.stop or Stop(self._device.id, reason=f"{device} was {cordon}")
            return True
        return False

    def _send_progress(self) -> None:
        self._heed_a_cordon()
        log, now_s, tail = self._parser.log, CLOCK.now_s(), None
        if log.length != self._tail_sent[0] and now_s - self._tail_sent[1] >= _TAIL_PERIOD_S:
            tail, self._tail_sent = log.text()[-_TAIL_CHARS:], (log.length, now_s)
        self._channel.send(replace(self._progress(), log_tail=tail, samples=self._sampler.take()))
