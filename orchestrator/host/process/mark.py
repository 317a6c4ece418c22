"""A mark on every process that a guard starts, by which others can find them once the guard is dead.

It is the soft limit on file locks, which Linux has not enforced since 2.4. Unlike a session, a descriptor or an
environment, it survives all that a daemon does to detach itself, and unlike a process id it is never reused.
"""

import contextlib
import os
import re
import resource
import signal
import time
from collections.abc import Iterator

from orchestrator.host.process import tree

OWN = 2**61 + int.from_bytes(os.urandom(7))
END_LIMIT_S = 5.0
_RLIMIT_LOCKS = 10
_LIMIT = re.compile(rb"^Max file locks +(\d+)", re.MULTILINE)


@contextlib.contextmanager
def marking() -> Iterator[None]:
    """Put this guard's mark on the processes that are started in this block."""
    soft, hard = resource.getrlimit(_RLIMIT_LOCKS)
    if hard == resource.RLIM_INFINITY:  # else an administrator has set a limit, so no mark can be set
        resource.setrlimit(_RLIMIT_LOCKS, (OWN, hard))
    try:
        yield
    finally:
        resource.setrlimit(_RLIMIT_LOCKS, (soft, hard))


def end_marked(mark: int) -> list[int]:
    """Kill the processes that have this mark. Return the survivors, which are another user's or stuck in a driver."""
    deadline = time.monotonic() + END_LIMIT_S
    while (pids := [pid for pid in tree.living() if _mark_of(pid) == mark]) and time.monotonic() < deadline:
        tree.signal_all(pids, signal.SIGKILL)
        time.sleep(0.01)
    return pids


def _mark_of(pid: int) -> int | None:
    with contextlib.suppress(OSError), open(f"/proc/{pid}/limits", "rb") as file:
        return int(match[1]) if (match := _LIMIT.search(file.read())) else None
    return None
