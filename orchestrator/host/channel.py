"""A guard's connection to its actor. Every wait of the guard goes through here, so none can miss a stop."""

import contextlib
import os
import select
import signal
import socket
import struct
from collections import deque
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection
from types import FrameType

from orchestrator.host.assignment import Poll, TakeInventory
from orchestrator.host.clock import CLOCK
from orchestrator.model.events import Event
from orchestrator.model.orders import Order, Stop
from orchestrator.model.secrecy import Secrets

MAX_WAIT_S = 0.25


class Channel:
    def __init__(self, connection: "Connection[object, object]", silence_s: float, secrets: Secrets) -> None:
        self.secrets = secrets  # hidden in all that is sent
        self.stop: Stop | None = None
        self.silent = False  # no message from the driver for `silence_s`. Once set, it stays
        self.closed_at: float | None = None
        self.terminated = False  # the guard itself was told to end, as when its host shuts down
        self.child_ended = False
        self.on_poll: Callable[[], None] | None = None
        self._connection = connection
        self._silence_s = silence_s
        self._heard_at = CLOCK.now_s()
        self._orders: deque[Order | TakeInventory] = deque()

        # An actor that has stopped reading must not keep the guard, and its lease, for ever.
        with socket.socket(fileno=os.dup(connection.fileno())) as same:
            same.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", int(silence_s) + 1, 0))
        self._wake_fd, wake_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wake_writer, warn_on_full_buffer=False)
        for number in (signal.SIGCHLD, signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(number, self._note_signal)

    @property
    def abandoned(self) -> bool:
        return self.silent or self.terminated or self.closed_at is not None

    def next_order(self) -> Order | TakeInventory | None:
        """Wait for the next order and return it. Return None once nobody is left to give orders."""
        while not self._orders and not self.abandoned:
            self.wait([], MAX_WAIT_S)
        return None if self.abandoned else self._orders.popleft()

    def send(self, event: Event) -> None:
        try:
            self._connection.send(self.secrets.hide_in(event))
        except OSError:
            self._close()

    def wait(self, fds: Sequence[int], timeout_s: float) -> list[int]:
        """Wait until any of `fds` can be read, and return those that can. Return early on a signal or a message."""
        now_s = CLOCK.now_s()
        own = [self._wake_fd] if self.closed_at else [self._wake_fd, self._connection.fileno()]
        ready = select.select([*fds, *own], [], [], max(0, min(timeout_s, MAX_WAIT_S)))[0]
        if self._wake_fd in ready:
            with contextlib.suppress(BlockingIOError):
                os.read(self._wake_fd, 4096)
        if len(own) > 1 and own[1] in ready:
            self._receive()
        elif not self.closed_at and now_s - self._heard_at > self._silence_s:
            self.silent = True
        return [fd for fd in ready if fd not in own]

    def _receive(self) -> None:
        try:
            message = self._connection.recv()
        except (EOFError, OSError):
            self._close()
            return
        self._heard_at = CLOCK.now_s()
        if isinstance(message, Poll):
            if self.on_poll:
                self.on_poll()
        elif isinstance(message, Stop):
            self.stop = message if message.now else self.stop or message
        else:
            assert isinstance(message, Order | TakeInventory)
            self.stop = None  # it was meant for an attempt that has ended
            self._orders.append(message)

    def _close(self) -> None:
        self.closed_at = self.closed_at or CLOCK.now_s()
        self._connection.close()

    def _note_signal(self, number: int, frame: FrameType | None) -> None:
        if number == signal.SIGCHLD:
            self.child_ended = True
        else:
            self.terminated = True
