"""Ends a program when its `duration` is over, gives it time for its closing check, and judges how it ends."""

import re
import signal
from collections.abc import Callable

from orchestrator.host.attempt.output_parser import OutputParser
from orchestrator.host.attempt.verdict import StatusAndReason
from orchestrator.host.clock import CLOCK
from orchestrator.host.process import tree
from orchestrator.host.process.output import last_line
from orchestrator.host.process.supervised import Process, describe_exit
from orchestrator.model.better import counts_errors
from orchestrator.model.experiment import OutlierRules, Workload
from orchestrator.model.status import Status
from orchestrator.workloads import units

LEAST_CLOSING_S, CLOSING_SHARE = 30.0, 0.1  # of the duration
PASS_ON_S = 2.0  # for a program to pass the signal on, and for a pipe's reader to pass the last lines on
# Exit codes that the guard's own SIGTERM causes, directly or by ending the reader of a pipe. fio exits with 128 on any
# signal.
_OWN_CODES = {0, 128, *(code for n in (signal.SIGTERM, signal.SIGPIPE) for code in (-n, 128 + n, 256 - n))}
_COUNTS_ERRORS = re.compile(
    r"(?<![\w.:=-])[1-9][\d,]* errors?\b(?! ?[:=])|(?<![a-z] )\berrors[:=] *[1-9]", re.IGNORECASE
)
_NAMES_THE_SIGNAL = re.compile(r"SIGTERM|signal:? 15\b", re.IGNORECASE)


def close(
    process: Process, workload: Workload, rules: OutlierRules, parser: OutputParser, must_stop: Callable[[], bool]
) -> StatusAndReason:
    limits, began_s, printed_before = workload.timeouts, CLOCK.now_s(), parser.log.length
    limit_s = limits.closing_s or max(LEAST_CLOSING_S, CLOSING_SHARE * (workload.duration_s or 0))
    telling = _Telling(process, min(PASS_ON_S, limit_s / 2))
    while telling.goes_on():
        if must_stop():
            return Status.INTERRUPTED, None
        if telling.awaits_answer and CLOCK.now_s() - began_s >= limit_s:
            waited = units.format_duration(limit_s)
            text = f"it had not ended {waited} after its duration, so its closing check may be unfinished"
            return Status.TIMED_OUT, f"{text}. Raise `timeouts.grace`"
        process.pump(0.02)
    # A shell dies of the signal at once, so the exit code that matters is that of the program which it started.
    codes = [process.code or 0, *(code for pid, code in process.orphan_codes.items() if pid in telling.handlers)]
    process.pump(0)
    process.finish_line()
    answer = parser.log.text()[printed_before - parser.log.length :] if parser.log.length > printed_before else ""
    ceilings = (name for outer, inner in rules.floor_by_board.items() for name in (outer, *inner))
    if not any(map(counts_errors, (*rules.floor, *ceilings))):  # else the user has said how many are too many
        for line in (line for line in answer.splitlines() if _COUNTS_ERRORS.search(line)):
            return Status.MISMATCH, f"at the end of its duration, the output says: {line.strip()[:300]}"
    if (code := next((code for code in codes if code not in _OWN_CODES), None)) is None:
        return Status.PASSED, None
    said = last_line(parser.log.text())
    reason = f"at the end of its duration: {describe_exit(code)}" + (f": {said}" if said else "")
    if code == signal.SIGTERM or (code > 0 and _NAMES_THE_SIGNAL.search(said)):
        return Status.ERROR, f"{reason}. That may be a failure, or only its answer to SIGTERM"
    return Status.ERROR if code in workload.error_exit_codes else Status.CRASHED, reason


class _Telling:
    """Sends SIGTERM down a process tree from its top.

    A program would report a failure if its workers were killed first, and could report nothing if its `tee` was.
    """

    def __init__(self, process: Process, pass_on_s: float) -> None:
        self.handlers: set[int] = set()  # the processes that had a handler for the signal
        self.awaits_answer = False
        self._process, self._pass_on_s = process, pass_on_s
        self._began_s = CLOCK.now_s()
        self._at_work = set(tree.with_descendants(process.tops()))  # any later process is a part of the closing check
        self._told: set[int] = set()
        self._deaf: set[int] = set()  # processes that ignore the signal, and so have no closing check
        self._fed_at_s: dict[int, float] = {}  # for each reader of a pipe, when its writer was last seen

    def goes_on(self) -> bool:
        """Signal the processes whose turn has come, and return whether there is anything left to wait for."""
        now_s, tops = CLOCK.now_s(), self._process.tops()
        living = tree.with_descendants(tops)
        self._fed_at_s |= dict.fromkeys(tree.fed_by_one_another(living), now_s)
        is_late = now_s - self._began_s >= self._pass_on_s  # a wrapper has not passed the signal on
        untold = [pid for pid in living if pid not in self._told and (pid in tops or pid in self._at_work)]
        for pid in untold:
            is_draining = pid in self._fed_at_s and now_s - self._fed_at_s[pid] < self._pass_on_s
            if (is_late or pid in tops) and not is_draining:
                self._tell(pid)
        self.awaits_answer = any(pid in self._told and pid not in self._deaf for pid in living)
        if not living:  # a template passes the exit code on a moment later
            return self._process.code is None and not is_late
        return self.awaits_answer or not is_late or any(self._may_end(pid, now_s) for pid in untold)

    def _may_end(self, pid: int, now_s: float) -> bool:
        """Return whether this process reads a pipe whose writer has gone, and so may still pass the last lines on."""
        return self._fed_at_s.get(pid, now_s) < now_s

    def _tell(self, pid: int) -> None:
        self._told.add(pid)
        if tree.has_in_mask(pid, "SigIgn", signal.SIGTERM):
            self._deaf.add(pid)
        elif tree.has_in_mask(pid, "SigCgt", signal.SIGTERM):
            self.handlers.add(pid)
        for number in (signal.SIGTERM, signal.SIGCONT):
            tree.signal_all([pid], number)
