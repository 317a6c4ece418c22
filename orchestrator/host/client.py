"""Starts a guard and talks to it: all that a device's actor does."""

import contextlib
import os
import select
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from multiprocessing.connection import Pipe

from orchestrator.host.assignment import Assignment, Poll, TakeInventory
from orchestrator.host.process.mark import end_marked
from orchestrator.host.process.program import python_argv
from orchestrator.host.process.tree import kill_session
from orchestrator.model.cell import Outcome
from orchestrator.model.events import Event, InventoryTaken, Progress, Unreachable, Warned, WentOn
from orchestrator.model.orders import Order

POLL_S = 0.25
GATHER_S = 0.05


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
        self._wake_fd = os.eventfd(0)
        self._failure: Outcome | None = None
        self._done: int | None = None  # the count that the running attempt last reported

    def exchange(self, order: Order | TakeInventory | None, wait_s: float = POLL_S, quiet_s: float = 0) -> list[Event]:
        """Send the order, or else a poll. Return what arrives in `wait_s`, or up to an answer, a failure or `wake`.

        While nothing arrives that the driver does not know yet, it waits for as long as `quiet_s`.
        """
        events: list[Event] = []
        began, next_poll = time.monotonic(), 0.0
        deadline = began + max(wait_s, quiet_s)
        try:
            while not events or self._can_wait(events[-1]):
                if events and isinstance(events[-1], WentOn):  # quick tests are passed on some at a time
                    deadline = min(deadline, time.monotonic() + GATHER_S)
                if (now := time.monotonic()) >= next_poll and (now < deadline or not next_poll):
                    with contextlib.suppress(OSError):  # a guard that has exited may have left a message to read
                        self._connection.send(order or Poll())
                    order, next_poll = None, now + POLL_S
                left_s = max(0, min(deadline, next_poll) - now)
                ready = select.select([self._connection.fileno(), self._wake_fd], [], [], left_s)[0]
                if self._connection.fileno() in ready:
                    _add(events, event := self._connection.recv())
                    if self._is_news(event):
                        deadline = min(deadline, began + wait_s)
                    if isinstance(events[-1], WentOn) and time.monotonic() >= deadline:
                        break
                elif ready:
                    os.eventfd_read(self._wake_fd)
                    break
                elif time.monotonic() >= deadline:
                    break
        except (EOFError, OSError):
            if not events:
                kill_session(self._pid)
                end_marked(self._mark)
                raise GuardDied("its guard process ended") from None
        return events

    def wake(self) -> None:
        """Make `exchange` return early. Call this from another thread."""
        os.eventfd_write(self._wake_fd, 1)

    def _is_news(self, event: Event) -> bool:
        before, self._done = self._done, event.done if isinstance(event, Progress) else None
        return not isinstance(event, Progress) or bool(event.done != before or event.log_tail or event.samples)

    def _can_wait(self, event: Event) -> bool:
        if not isinstance(event, Progress):
            return isinstance(event, WentOn)
        before, self._failure = self._failure, event.failure
        return event.failure in (None, before)

    def close(self) -> None:
        if not self._connection.closed:
            self._connection.close()
            os.close(self._wake_fd)


def _add(events: list[Event], event: Event) -> None:
    """Append an event. Successive progress reports are merged, since each costs the driver some work."""
    if events and isinstance(event, Progress) and isinstance(last := events[-1], Progress):
        events[-1] = replace(event, log_tail=event.log_tail or last.log_tail, samples=last.samples + event.samples)
    else:
        events.append(event)


def take_inventory(
    assignment: Assignment,
    environ: Mapping[str, str] = os.environ,
    notice: Callable[[str], None] = lambda text: None,
    given_up: threading.Event | None = None,
) -> InventoryTaken | Unreachable:
    """Find a host's devices, in a guard of its own: a vendor's tool or driver may hang there too."""
    try:
        guard = GuardClient(assignment, environ)
        try:
            events = guard.exchange(TakeInventory())
            while not events or isinstance(events[0], Warned):
                if given_up and given_up.is_set():
                    raise GuardDied("nobody waits for its inventory")
                for event in events:
                    assert isinstance(event, Warned)
                    notice(event.text)
                events = guard.exchange(None)
        finally:
            guard.close()
    except GuardDied as error:
        return Unreachable(assignment.host, str(error))
    assert isinstance(events[0], InventoryTaken | Unreachable)
    return events[0]
