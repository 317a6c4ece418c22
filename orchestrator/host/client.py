"""Starts a guard and talks to it: all that a device's actor does."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Mapping
from multiprocessing.connection import Pipe

from orchestrator.host.assignment import Assignment, Poll, TakeInventory
from orchestrator.host.process.mark import end_marked
from orchestrator.host.process.program import python_argv
from orchestrator.host.process.tree import kill_session
from orchestrator.model.events import Event, InventoryTaken, Progress, Unreachable
from orchestrator.model.orders import Order

POLL_S = 0.25


class GuardDied(Exception):
    pass


class GuardClient:
    def __init__(self, assignment: Assignment, environ: Mapping[str, str]) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            # That process forks and exits at once. A Ray worker that exits kills its own children, and the
            # guard must outlive it to clean up.
            argv = [*python_argv("orchestrator.host.guard"), str(theirs.fileno())]
            subprocess.run(argv, env=environ, pass_fds=[theirs.fileno()], stdin=subprocess.DEVNULL, cwd="/")
        try:
            self._pid, self._mark = self._connection.recv()
            self._connection.send(assignment)
        except (EOFError, OSError):
            raise GuardDied(f"the guard did not start under {sys.executable}") from None

    def exchange(self, order: Order | TakeInventory | None, wait_s: float = POLL_S) -> list[Event]:
        """Send the order, or else a poll. Return what arrives in `wait_s`, and at once on an answer."""
        events: list[Event] = []
        deadline = time.monotonic() + wait_s
        try:
            with contextlib.suppress(OSError):  # a guard that has exited may have left a message to read
                self._connection.send(order or Poll())
            while not events or isinstance(events[-1], Progress):
                if not self._connection.poll(max(0, deadline - time.monotonic())):
                    break
                events.append(self._connection.recv())
        except (EOFError, OSError):
            if not events:
                kill_session(self._pid)
                end_marked(self._mark)
                raise GuardDied("its guard process ended") from None
        return events

    def close(self) -> None:
        self._connection.close()


def take_inventory(assignment: Assignment, environ: Mapping[str, str] = os.environ) -> InventoryTaken | Unreachable:
    """Find a host's devices, in a guard of its own: a vendor's tool or driver may hang there too."""
    try:
        guard = GuardClient(assignment, environ)
        try:
            events = guard.exchange(TakeInventory())
            while not events:
                events = guard.exchange(None)
        finally:
            guard.close()
    except GuardDied as error:
        return Unreachable(assignment.host, str(error))
    assert isinstance(events[0], InventoryTaken | Unreachable)
    return events[0]
