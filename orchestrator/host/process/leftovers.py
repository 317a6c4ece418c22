"""Clears what a dead guard has left on a card, when the next holder of the lease finds it.

A flash or reset that is still going is waited for. Every other process that provably belongs to that guard is ended:
those that have its mark, and those that hold its lock.
"""

import contextlib
import json
import os
import re
import signal
import time
from collections.abc import Iterable

from orchestrator.host.leases import TOOL_AT, Owner
from orchestrator.host.process import tree
from orchestrator.host.process.mark import end_marked

_NOTE_BYTES = 256


def note_tool(lease_fds: Iterable[int], limit_s: float | None, pids: Iterable[int] = ()) -> None:
    """Note a protected tool in these leases, so that nothing which holds them is ended within `limit_s`.

    The note has the tool's process ids, since the lock alone would not show it: ssh closes inherited descriptors.
    """
    processes = [(pid, tree.started_at(pid)) for pid in pids]
    note = json.dumps([processes, None if limit_s is None else time.monotonic() + limit_s]).encode()
    for fd in lease_fds:
        with contextlib.suppress(OSError):
            os.pwrite(fd, note.ljust(_NOTE_BYTES), TOOL_AT)


def clear(owner: Owner, lease_fd: int) -> list[int]:
    """End what a dead owner has left, and return the processes that the card must still wait for."""
    try:
        processes, deadline_s = json.loads(os.pread(lease_fd, _NOTE_BYTES, TOOL_AT))
    except ValueError:  # there is no note, or a power loss has torn it
        processes, deadline_s = [], 0.0
    survivors = end_marked(owner.mark)
    at_work = [pid for pid, started_at in processes if tree.is_living(pid) and tree.started_at(pid) == started_at]
    if deadline_s is None or time.monotonic() < deadline_s:  # a flash has no limit
        return [*at_work, *survivors]
    left = [*tree.with_descendants(at_work), *_lock_holders(lease_fd)]
    tree.signal_all(left, signal.SIGKILL)
    return [*left, *survivors]


def _lock_holders(lease_fd: int) -> list[int]:
    lease, found = os.fstat(lease_fd), []
    for pid in tree.living():
        with contextlib.suppress(OSError):
            for fd in os.listdir(f"/proc/{pid}/fd"):
                # Check the name first: to stat another process's file may block, as on a dead NFS mount.
                with contextlib.suppress(OSError):
                    path = f"/proc/{pid}/fd/{fd}"
                    if os.readlink(path).endswith(".lease") and os.path.samestat(os.stat(path), lease):
                        with open(f"/proc/{pid}/fdinfo/{fd}") as info:
                            found += [pid] if re.search(r"^lock:.*FLOCK.*WRITE", info.read(), re.MULTILINE) else []
    return found
