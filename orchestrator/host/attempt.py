"""One attempt, from `before` to `after`."""

import json
import os
import signal
import time
import traceback
from dataclasses import replace

from orchestrator.backends.base import BackendError
from orchestrator.host.bench import Bench, cannot_start, require_success
from orchestrator.host.capture import chip_number
from orchestrator.host.clock import CLOCK
from orchestrator.host.output import BoundedLog
from orchestrator.host.process import Process, describe_exit
from orchestrator.host.program import Program
from orchestrator.host.reading import Reading
from orchestrator.host.sampler import Sampler
from orchestrator.host.template import Template
from orchestrator.host.verdict import Verdict, judge, never_opened
from orchestrator.host.watchdog import Watchdog
from orchestrator.model.cell import Outcome
from orchestrator.model.device import Device
from orchestrator.model.errors import own_fault
from orchestrator.model.events import Ended, Progress
from orchestrator.model.experiment import Command
from orchestrator.model.grid import Grid
from orchestrator.model.orders import Launch
from orchestrator.model.placeholders import fill
from orchestrator.model.status import FAILURES, Status
from orchestrator.model.untrusted import checked, plain_text
from workloads.units import format_duration

# A dead driver's attempt gets this long to finish its piece. One that is killed after standing still for
# as long may have left the device stuck.
STUCK_S = 5.0
_SHUTDOWN_CODES = (-signal.SIGTERM, -signal.SIGKILL, -signal.SIGHUP)
_SHUTDOWN_WAIT_S = 0.25
# A program may answer SIGTERM with exit 0. These shares of its time are spent on waiting for the guard's own signal.
_WAIT_SHARE, _WAIT_SHARE_IF_SHORT = 0.001, 0.1
_TAIL_CHARS = 4096
_TAIL_PERIOD_S = 1.0


class Launcher:
    """What the attempts on one device share."""

    def __init__(self, bench: Bench, device: Device) -> None:
        self.bench, self.device = bench, device
        self.sampler = Sampler(bench.backend, device)
        self._template: Template | None = None

    def template(self, program: Program, preload: tuple[str, ...]) -> Template:
        if not (self._template and self._template.serves(program, preload)):
            self.close()
            self._template = Template(program, preload)
        return self._template

    def close(self) -> None:
        if self._template:
            self._template.close()
            self._template = None


class Attempt:
    def __init__(self, launcher: Launcher, order: Launch) -> None:
        self._launcher, self._order, self._sampler = launcher, order, launcher.sampler
        self._bench, self._device, self._line = launcher.bench, launcher.device, launcher.bench.line
        self._workload = workload = self._bench.experiment.workloads[order.point["workload"]]
        self._params = self._gather_params()
        self._started_at = time.time()
        self._watchdog = Watchdog(workload.timeouts, counts=workload.shows_life, duration_s=workload.duration_s)
        self._reading = Reading(workload, self._watchdog, self._bench.backend.phrases)
        self._sections: list[str | BoundedLog] = []  # of the log, the workload's own output among them
        self._failure: Outcome | None = None
        self._process: Process | None = None
        self._stop_asked_s: float | None = None
        self._pieces_since_stop = 0
        self._tail_sent = (0, 0.0)  # the log's length then, and when

    def run(self) -> Ended:
        bench, experiment = self._bench, self._bench.experiment
        bench.label = self._order.point.get("firmware")
        self._line.on_poll = self._send_progress
        self._sampler.clear()
        # For what `before` leaves running, such as a power logger, which lives until `after` has run.
        hooks = Process(self._line, lambda text: None) if experiment.before else None
        try:
            self._hook("before", experiment.before)
            outcome = self._supervise()
        except BackendError as error:
            outcome = self._outcome((Status.ERROR, str(error)))
        except Exception as error:
            outcome = self._after_own_fault(error)
        if experiment.after:
            bench.scratch.keep(self._device.id, outcome, self._log(outcome))
            try:
                self._hook("after", experiment.after)
            except BackendError as error:
                outcome = replace(outcome, reason="; ".join(filter(None, (outcome.reason, str(error)))))
        if hooks:
            bench.end(hooks, self._workload.timeouts.grace_s)
        self._line.on_poll = None

        holder = bench.foreign_holder(self._device)
        kept_out = outcome.status in (Status.HUNG, Status.CRASHED) and outcome.iterations_done is None
        if holder and (kept_out or outcome.unopened) and not self._sampler.symptoms.faulty:
            reason = f"the device is held by {holder}"  # a second user blocks at its lock, or is turned away
            outcome = replace(outcome, status=Status.ERROR, reason=reason, needs_reset=False, unopened=False)
        outcome = checked(outcome)
        bench.owe_reset(self._device, outcome.needs_reset, sync=outcome.needs_reset)
        log = self._log(outcome)
        bench.scratch.keep(self._device.id, outcome, log)
        if outcome.status is Status.PASSED and not (holder or outcome.needs_reset or self._line.stop):
            self._sampler.read_idle()
            bench.take_log()
        if samples := self._sampler.take():
            self._line.send(replace(self._progress(), samples=samples))
        return Ended(self._device.id, outcome, log, holder, bench.unkillable, self._line.abandoned)

    def _after_own_fault(self, error: Exception) -> Outcome:
        self._sections.append(traceback.format_exc())
        self._sampler.stop(failed=False)
        if self._process:
            self._bench.end(self._process, self._workload.timeouts.grace_s)
        return self._failure or self._outcome((Status.ERROR, own_fault(error)), needs_reset=bool(self._process))

    def _gather_params(self) -> dict[str, str]:
        order, workload = self._order, self._workload
        params = {**workload.params, **order.point, "iterations": str(order.iterations)}
        params |= {"repeat": str(order.repeat), "attempt": str(order.attempt), "cell_id": order.cell_id}
        if "grid" in params:
            grid = Grid.parse(params["grid"])
            params |= {"grid_x": str(grid.x), "grid_y": str(grid.y), "cores": str(grid.cores)}
        if workload.builtin:
            params["builtin"] = workload.builtin
        return self._bench.values(self._device, params, ())

    def _program(self, argv: list[str], cwd: str) -> tuple[Program, dict[str, object]]:
        """With the cell's environment and pin. Also the pin's options for an engine."""
        bench = self._bench
        texts = bench.experiment.attempt_env(bench.host.name, bench.label, self._workload)
        values = self._values(*texts.values())
        pin = bench.backend.pin(self._device, self._params)
        env = bench.environ | {name: fill(text, values) for name, text in texts.items()} | pin.env
        return Program(argv, env, cwd, bench.lease.fds if bench.lease else (), pin.cpus), pin.engine_options

    def _values(self, *texts: str) -> dict[str, str]:
        return self._bench.values(self._device, self._params, texts)

    def _hook(self, name: str, command: Command | None, **more: str) -> None:
        if command is None:
            return
        bench, limits = self._bench, self._workload.timeouts
        try:
            argv = bench.argv(command, bench.values(self._device, self._params | more, command.argv))
            program, _ = self._program(argv, bench.root + command.folder)
            limit_s = limits.triage_s if name == "triage" else limits.command_s
            done = bench.run(program, limit_s, leave_children=name == "before", urgent=name != "triage")
            output = require_success(f"`{name}`", done)
            if name == "before":
                self._reading.read_before(output)
        finally:
            self._sections.append(f"--- {name}\n{bench.take_log()}")

    def _start(self) -> Process:
        bench, workload, wrap = self._bench, self._workload, self._bench.stack.wrap
        prefix = bench.argv(wrap, self._values(*wrap.argv)) if wrap else []
        if workload.command:
            argv = bench.argv(workload.command, self._values(*workload.command.argv))
        else:
            argv = bench.python_argv(self._params)
        cwd = workload.cwd.on(bench.root)
        if workload.builtin and not os.path.isdir(cwd):  # the run may be resumed far from its experiment
            cwd = "/"
        program, engine_options = self._program([*prefix, *argv], cwd)
        try:
            if workload.command:
                self._sections.append(f"$ {' '.join(program.argv)}\n")
                process = Process(self._line, self._reading.feed)
                process.start(program)
            elif wrap:  # no socket reaches through a wrap, so there is no template behind one
                process = Process(self._line, self._reading.feed)
                argv = [*program.argv, "job", self._request(engine_options)]
                process.start(replace(program, argv=argv), stoppable=True)
            else:
                preload = bench.backend.preload if workload.builtin else workload.preload
                template = self._launcher.template(program, preload)
                process = Process(self._line, self._reading.feed)
                process.fork(template, self._request(engine_options))
        except (OSError, ValueError) as error:
            raise BackendError(cannot_start(program, error)) from None
        return process

    def _request(self, engine_options: dict[str, object]) -> str:
        workload = self._workload
        request = {
            "builtin": workload.builtin,
            "engine": self._bench.backend.engine,
            "engine_options": engine_options,
            "file": workload.file and workload.file.on(self._bench.root),
            "function": workload.function,
            "params": self._params,
            "iterations": self._order.iterations,
        }
        return json.dumps(request)

    def _supervise(self) -> Outcome:
        self._bench.owe_reset(self._device, True)  # until this guard has seen it end, nobody knows that it ended well
        self._sampler.read_counters()
        self._process = process = self._start()
        self._watchdog.start(CLOCK.now_s())
        self._sections.append(self._reading.log)
        self._sampler.start()
        cut = self._watch(process)
        advanced_s = self._watchdog.advanced_at_s
        stuck = cut is not None and advanced_s is not None and CLOCK.now_s() - advanced_s >= STUCK_S
        if cut and cut[0] is not Status.PASSED:
            self._reading.ignore_errors()
        if hung := cut is not None and cut[0] is Status.HUNG:
            stalled = map(chip_number, self._watchdog.stalled_chips(CLOCK.now_s()))
            self._reading.faulty_chips.update(chip for chip in stalled if chip is not None)
            self._keep_failure(cut)
            try:
                self._hook("triage", self._bench.stack.commands.triage, pid=str(process.pid or ""))
            except BackendError as error:
                self._sections.append(f"{error}\n")
        self._bench.end(process, self._workload.timeouts.grace_s)
        self._sections.append(self._sampler.stop(failed=self._judge(cut, process.code)[0] in FAILURES))
        verdict = self._judge(cut, process.code)  # now with the errors of the last moment
        outcome = self._outcome(verdict, process.code, hung or stuck or self._left_running(verdict[0], process.code))
        if verdict[0] is Status.ERROR and never_opened(self._reading, self._watchdog):
            outcome = replace(outcome, unopened=True)
        if self._reading.paused_s >= 1:
            self._sections.append(f"--- the guard was paused for {format_duration(self._reading.paused_s)}\n")
        return outcome

    def _left_running(self, status: Status, code: int | None) -> bool:
        """Whether the workload may have gone without closing the device, or has said that it is stuck."""
        if self._reading.hang or self._reading.unopened:
            return True
        began = status is not Status.ERROR or self._watchdog.advanced_at_s is not None or (code or 0) < 0
        return self._bench.backend.reset_after_crash and code != 0 and began

    def _watch(self, process: Process) -> Verdict | None:
        """Until the process ends, or until there is a reason to end it, which is returned."""
        watchdog = self._watchdog
        while True:
            advanced_s = watchdog.advanced_at_s
            if not process.pump(watchdog.wait_s(CLOCK.now_s())):
                self._reading.peek(process.unfinished_line)
            if process.code is not None:
                return self._ended_unasked(process)
            if self._reading.blind:
                return Status.ERROR, None
            if self._reading.mismatch and not self._failure:
                self._keep_failure(None)
            if self._sampler.symptoms.faulty and not self._failure:
                self._keep_failure((Status.CRASHED, None))
            if watchdog.verdict(CLOCK.now_s()):
                # Should the guard itself have been held up, the news may still be in the terminal.
                process.pump(0)
                self._reading.peek(process.unfinished_line)
                if process.code is None and (verdict := watchdog.verdict(CLOCK.now_s())):
                    return verdict
            advanced = watchdog.advanced_at_s != advanced_s
            if self._must_stop(process, advanced):
                return Status.INTERRUPTED, None
            if watchdog.due(CLOCK.now_s()) and (ending := self._end_duration(process, advanced)):
                return ending

    def _end_duration(self, process: Process, advanced: bool) -> Verdict | None:
        if not self._watchdog.served(CLOCK.now_s()):
            return None
        if not self._workload.command and self._watchdog.done is not None:  # it can be stopped at a piece
            return (Status.PASSED, None) if self._ignores_stop(process, advanced) else None
        if not self._workload.shows_life and process.is_stopped():
            return Status.HUNG, "a signal had stopped it before the end of its duration"
        return Status.PASSED, None

    def _must_stop(self, process: Process, advanced: bool) -> bool:
        line, now_s = self._line, CLOCK.now_s()
        if line.terminated or (line.stop and line.stop.now):
            return True
        if not (line.stop or line.abandoned):
            return False
        # Cut off from the driver, only the end of a piece stops work: a partition must not erase a hang.
        if not line.silent:
            if self._watchdog.advanced_at_s is None:
                return True  # it has no piece to finish
            if line.closed_at and now_s - line.closed_at >= STUCK_S:
                return True
        return advanced if self._workload.command else self._ignores_stop(process, advanced)

    def _ignores_stop(self, process: Process, advanced: bool) -> bool:
        """Asks a job to stop. It does so by itself, unless a wrap has kept the request from it."""
        if self._stop_asked_s is None:
            self._stop_asked_s = CLOCK.now_s()
            process.ask_to_stop()
        self._pieces_since_stop += advanced
        return advanced and self._pieces_since_stop > 2 and CLOCK.now_s() - self._stop_asked_s >= STUCK_S

    def _ended_unasked(self, process: Process) -> Verdict | None:
        """Where the process's own ending does not tell what became of it."""
        if self._host_is_going_down(process):
            return Status.INTERRUPTED, None
        if process.orphaned:
            return Status.ERROR, f"gridsoak's template process ended with {describe_exit(process.code or 0)}"
        served = not process.code and self._reading.last_word == ("stopped",) and self._watchdog.served(CLOCK.now_s())
        return (Status.PASSED, None) if served else None

    def _host_is_going_down(self, process: Process) -> bool:
        """It signals every process, in any order. That is no crash of the workload, and no pass either."""
        done, wait_s = self._watchdog.done, _SHUTDOWN_WAIT_S * (process.code in _SHUTDOWN_CODES)
        if process.code == 0 and (ran_s := time.time() - self._started_at) > _SHUTDOWN_WAIT_S:
            short = done is not None and done < self._order.iterations - 1
            wait_s = min(_SHUTDOWN_WAIT_S, ran_s * (_WAIT_SHARE_IF_SHORT if short else _WAIT_SHARE))
        deadline = CLOCK.now_s() + wait_s
        while not self._line.terminated and CLOCK.now_s() < deadline:
            process.pump(deadline - CLOCK.now_s())
        return self._line.terminated

    def _judge(self, cut: Verdict | None, code: int | None) -> Verdict:
        status, reason = judge(self._workload, self._reading, self._watchdog, cut, code)
        if status is Status.INTERRUPTED:
            line = self._line
            cause = "the host shut down" if line.terminated else "the driver went away"
            reason = (line.stop.reason or "stopped on request") if line.stop else cause
        return self._sampler.symptoms.weigh(status, reason)

    def _keep_failure(self, cut: Verdict | None) -> None:
        """The verdict is certain. Put it out of reach of a host that dies before the attempt is over."""
        self._failure = self._outcome(self._judge(cut, None), None, needs_reset=True)
        self._bench.owe_reset(self._device, True, sync=True)
        self._bench.scratch.keep(self._device.id, self._failure, self._log(self._failure))
        self._line.send(self._progress())

    def _outcome(self, verdict: Verdict, code: int | None = None, needs_reset: bool = False) -> Outcome:
        status, reason = verdict
        reading, done = self._reading, self._watchdog.done
        if self._failure and self._failure.status is Status.HUNG:
            done = self._failure.iterations_done  # whatever it printed while it was being killed
        # An axis may hold it to one of the chips.
        chips = 1 if self._params.keys() & {"chip", "card"} else self._device.chips
        failed_at = reading.mismatch_at if status is Status.MISMATCH else done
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
            measurements=reading.measurements(),
            faulty_chips=tuple(sorted(reading.faulty_chips)),
            notes=reading.notes,
            needs_reset=needs_reset,
            traces=reading.traces(),
            pattern_problems=reading.problems(status, chips),
            links=self._sampler.symptoms.links(),
        )
        return checked(outcome)

    def _log(self, outcome: Outcome) -> str:
        text = "".join(plain_text(s) if isinstance(s, str) else s.text() for s in self._sections)
        return f"{text}--- {outcome.status}{f': {outcome.reason}' if outcome.reason else ''}\n"

    def _progress(self) -> Progress:
        order = self._order
        return Progress(self._device.id, order.cell_id, order.attempt, self._watchdog.done, self._failure)

    def _send_progress(self) -> None:
        log, now_s, tail = self._reading.log, CLOCK.now_s(), None
        if log.length != self._tail_sent[0] and now_s - self._tail_sent[1] >= _TAIL_PERIOD_S:
            tail, self._tail_sent = log.text()[-_TAIL_CHARS:], (log.length, now_s)
        self._line.send(replace(self._progress(), log_tail=tail, samples=self._sampler.take()))
