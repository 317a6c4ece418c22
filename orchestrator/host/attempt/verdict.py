"""Decides an attempt's status from the way in which it ended."""

import signal
from collections.abc import Sequence

from orchestrator.host.attempt.output_parser import OutputParser
from orchestrator.host.attempt.watchdog import Watchdog
from orchestrator.host.process.output import last_line
from orchestrator.host.process.setup_faults import (
    KILLED_FOR_MEMORY,
    LOOK_PERIOD_S,
    NOT_STARTED_CODES,
    disk_is_full,
    said_could_not_run,
    said_no_space,
    sounds_like_a_mistake,
)
from orchestrator.host.process.supervised import Process, describe_exit
from orchestrator.model.experiment import Workload
from orchestrator.model.status import Status

StatusAndReason = tuple[Status, str | None]


def judge(
    workload: Workload, parser: OutputParser, watchdog: Watchdog, cut: StatusAndReason | None, code: int | None
) -> StatusAndReason:
    """Return the attempt's status and its reason.

    `cut` is why the guard ended the process. If it is None, the process ended by itself with `code`.
    """
    stalled = cut[1] if cut and cut[0] is Status.HUNG else None
    # A program may recover from a timeout of its runtime. If it then fails, the timeout still counts: its counters may
    # only have been printed late, as under pytest.
    gave_up = parser.said_hung or (parser.hang if not parser.worked_since_hang or (code and not cut) else None)
    then = f"; then {gave_up or stalled}" if gave_up or stalled else ""
    if parser.mismatch:
        return Status.MISMATCH, parser.mismatch + then
    if never_opened(workload, parser, watchdog):
        said = parser.job_state[1:] if parser.job_state[:1] == ("error",) else ()
        return Status.ERROR, said[0] if said else f"the device could not be opened: {parser.unopened}"
    if gave_up:
        return Status.HUNG, gave_up
    if parser.error:
        return Status.ERROR, parser.error + then
    if parser.too_slow_pattern:
        return Status.ERROR, f"the {parser.too_slow_pattern} pattern is too slow on this output, so that was not read"
    return cut or _judge_exit(workload, parser, watchdog, code or 0)


def has_shown_work(workload: Workload, parser: OutputParser, watchdog: Watchdog, status: Status) -> bool | None:
    """Return whether the workload showed that it had begun its work, or None if nothing can tell.

    After False, a failure may be one of the set-up and not of the device.
    """
    if (
        has_begun(workload, watchdog)
        or parser.has_results
        or status in (Status.PASSED, Status.MISMATCH, Status.UNSUPPORTED)
    ):
        return True
    return False if workload.shows_life or sounds_like_a_mistake(parser.log.text()) else None


def setup_fault(
    workload: Workload, parser: OutputParser, watchdog: Watchdog, process: Process, folders: Sequence[str]
) -> str | None:
    """Return the fault of the host's set-up that would explain a crash or a hang, if there is one.

    `folders` are those that the workload writes to. They need not exist.
    """
    if parser.hang or parser.said_hung:  # the runtime itself blames the device
        return None
    if workload.builtin and not parser.job_loaded:
        return "its engine was still being imported"
    killed_s = process.killed_for_memory_at_s
    worked_on_s = (watchdog.advanced_at_s or 0) - (killed_s or 0)  # a program that worked on has survived it
    if killed_s is not None and worked_on_s <= workload.timeouts.stall_s + LOOK_PERIOD_S:
        return KILLED_FOR_MEMORY
    # Only a program that gave up by itself can have reported why. After a hang or a memory fault, its output is no
    # guide, and a dump may have filled the disk after the crash.
    gave_up = process.code is not None and (0 < process.code < 128 or process.code == -signal.SIGBUS)
    if not (gave_up or process.code in (-signal.SIGABRT, 128 + signal.SIGABRT)):  # C++ aborts on an exception
        return None
    if workload.command and watchdog.advanced_at_s is None and said_could_not_run(last_line(parser.last_words)):
        return "it could not start"
    full = next(filter(disk_is_full, folders), None) if gave_up else None
    return said_no_space(parser.last_words) or (full and f"the disk that holds {full} is full")


def has_begun(workload: Workload, watchdog: Watchdog) -> bool:
    """Return whether the work has begun. A counter decides if there is one, as `alive` may match start-up output."""
    return (watchdog.done if workload.progress else watchdog.advanced_at_s) is not None


def never_opened(workload: Workload, parser: OutputParser, watchdog: Watchdog) -> bool:
    """Return whether the device was stuck before the workload began. The cell is then not to blame."""
    if not parser.unopened or parser.mismatch or parser.said_hung or parser.succeeded or has_begun(workload, watchdog):
        return False
    return not parser.hang or parser.job_state[:1] == ("error",)


def _judge_exit(workload: Workload, parser: OutputParser, watchdog: Watchdog, code: int) -> StatusAndReason:
    said = last_line(parser.log.text()) if code else ""
    ending = describe_exit(code) + (f": {said}" if said else "")
    if not workload.command:
        return _judge_job(parser.job_state, code, ending)
    if code in workload.error_exit_codes or (code in NOT_STARTED_CODES and watchdog.advanced_at_s is None):
        return Status.ERROR, ending
    return (Status.CRASHED, ending) if code else (Status.PASSED, None)


def _judge_job(job_state: tuple[str, ...], code: int, ending: str) -> StatusAndReason:
    match job_state:
        case ():
            return Status.ERROR, f"the workload's Python did not start: {ending}"
        case ("loading",):
            return Status.ERROR, f"the workload ended as it was imported: {ending}"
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
