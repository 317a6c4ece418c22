"""Finding and signalling processes, through /proc."""

import contextlib
import ctypes
import os
import signal
import time
from collections.abc import Iterable, Sequence

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Make orphaned descendants, such as daemons, children of this process and not of init, so they can be found."""
    if ctypes.CDLL(None, use_errno=True).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0):
        raise OSError(ctypes.get_errno(), "prctl(PR_SET_CHILD_SUBREAPER)")


def children(pid: int) -> list[int]:
    found: list[int] = []
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        for thread in os.listdir(f"/proc/{pid}/task"):
            with (
                contextlib.suppress(FileNotFoundError, ProcessLookupError),
                open(f"/proc/{pid}/task/{thread}/children", "rb", buffering=0) as file,
            ):
                found += map(int, file.read().split())
    return found


def own_children() -> list[int]:
    """Return the caller's children, dead ones too. Usually it has none, which `waitid` tells sooner than /proc."""
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return []
    return children(os.getpid())


def with_descendants(pids: Iterable[int]) -> list[int]:
    found = list(pids)
    for pid in found:
        found += children(pid)
    return found


def signal_all(pids: Iterable[int], number: signal.Signals) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):  # gone, or run through sudo
            os.kill(pid, number)


def kill_session(session: int) -> None:
    """Kill every process of a session but the caller, until none lives or a second has passed."""
    deadline = time.monotonic() + 1
    while (pids := _living_in(session)) and time.monotonic() < deadline:
        signal_all(pids, signal.SIGKILL)
        time.sleep(0.01)


def is_stopped(pid: int) -> bool:
    return _stat(pid)[:1] == [b"T"]


def has_in_mask(pid: int, mask: str, number: signal.Signals) -> bool:
    """Return whether a signal is in one of a process's masks, such as SigIgn for the signals that it ignores."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/status", errors="replace") as file:
        return any(line.startswith(mask) and int(line.split()[1], 16) >> (number - 1) & 1 for line in file)
    return False


def fed_by_one_another(pids: Sequence[int]) -> list[int]:
    """Return the processes whose standard input is a pipe from the output of one of `pids`."""
    outputs = {_pipe(pid, 1) for pid in pids} - {None}
    return [pid for pid in pids if _pipe(pid, 0) in outputs] if outputs else []


def _pipe(pid: int, fd: int) -> str | None:
    with contextlib.suppress(OSError):
        return target if (target := os.readlink(f"/proc/{pid}/fd/{fd}")).startswith("pipe:") else None
    return None


def _stat(pid: int) -> list[bytes]:
    """Return the fields of /proc/PID/stat from the state on, or no fields if the process has gone."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        return file.read().rpartition(b")")[2].split()
    return []


def is_living(pid: int) -> bool:
    return _stat(pid)[:1] not in ([], [b"Z"])


def started_at(pid: int) -> int | None:
    """Return a process's start time in ticks since boot. Together with its id, that identifies it for good."""
    return int(stat[19]) if (stat := _stat(pid)) else None


def living() -> list[int]:
    """Return every living process but the caller."""
    return [
        pid for pid in map(int, filter(str.isdecimal, os.listdir("/proc"))) if pid != os.getpid() and is_living(pid)
    ]


def _living_in(session: int) -> list[int]:
    return [pid for pid in living() if _stat(pid)[3:4] == [b"%d" % session]]
