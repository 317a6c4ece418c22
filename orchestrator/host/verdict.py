"""From how an attempt ended to its status. Where several statuses apply, the design's upper one stands."""

from orchestrator.host.output import last_line
from orchestrator.host.process import describe_exit
from orchestrator.host.reading import Reading
from orchestrator.model.experiment import Workload
from orchestrator.model.status import Status

Verdict = tuple[Status, str | None]
_NOT_STARTED_CODES = (126, 127)  # how a shell or `env` says "not executable" and "not found"


def judge(workload: Workload, reading: Reading, cut: Verdict | None, code: int | None, counted: bool) -> Verdict:
    """`cut` is why the guard ended the process, where it did; else the process ended by itself with `code`."""
    if reading.mismatch:
        then = f"; then {cut[1]}" if cut and cut[0] is Status.HUNG else ""
        return Status.MISMATCH, reading.mismatch + then
    if cut:
        return cut
    assert code is not None
    said = last_line(reading.log.text()) if code else ""
    ending = describe_exit(code) + (f": {said}" if said else "")
    if workload.command:
        return _judge_command(workload, code, ending, counted)
    return _judge_job(reading.last_word, code, ending)


def _judge_command(workload: Workload, code: int, ending: str, counted: bool) -> Verdict:
    if code in workload.error_exit_codes or (code in _NOT_STARTED_CODES and not counted):
        return Status.ERROR, ending
    if code:
        return Status.CRASHED, ending
    if workload.progress and not counted:
        return Status.ERROR, f"exit code 0, but no line matched the progress pattern {workload.progress}"
    return Status.PASSED, None


def _judge_job(last_word: tuple[str, ...], code: int, ending: str) -> Verdict:
    match last_word:
        case ():
            return Status.ERROR, f"the workload's Python did not start: {ending}"
        case "error", reason:
            return Status.ERROR, reason
        case "crashed", reason:
            return Status.CRASHED, reason
        case _ if code:
            return Status.CRASHED, ending
        case ("stopped",):
            return Status.INTERRUPTED, None
        case ("finished",):
            return Status.PASSED, None
    return Status.ERROR, "exit code 0 before the workload returned"
