"""The driver's end of the cluster. It never imports Ray.

Ray ends its own driver process when the head dies, takes over signal handlers and prints to the terminal. So
Ray's driver is a child, the hub, which can be replaced without losing the journal's writer.
"""

import contextlib
import os
import select
import shutil
import signal
import subprocess
import tempfile
import time
from multiprocessing.connection import Pipe
from pathlib import Path

from orchestrator.cluster.messages import CannotStart, ClusterSettings, Connect, Enroll, Ready, Spare, Tidy
from orchestrator.host.process.output import last_line
from orchestrator.host.process.program import python_argv
from orchestrator.host.process.tree import kill_session
from orchestrator.model.device import Inventory
from orchestrator.model.errors import ClusterError, InputError
from orchestrator.model.events import Event, InventoryTaken, Lost, Meanwhile, RayEnded, Revived, Unreachable
from orchestrator.model.orders import Order, Stop
from orchestrator.model.untrusted import plain_text

START_TRIES = 3
START_LIMIT_S = 120
CLOSE_LIMIT_S = 10
MAX_LOG_CHARS = 20_000


class Cluster:
    def __init__(self, settings: ClusterSettings) -> None:
        self._settings = settings
        self.connecting: set[str] = set()  # the hosts that have not answered yet
        self._standing: list[Enroll | Spare] = []  # what a new hub must be told again
        self._woken_s = time.monotonic()
        self._unanswered: set[str] = set()  # the devices whose last order has no answer yet
        self._failed_starts = 0
        self._ready: Ready | None = None
        self._start()

    def wait_until_ready(self) -> Ready:
        """Wait until the hub has joined an existing cluster. A refusal is an InputError, since nothing has run yet."""
        try:
            message = self._connection.recv() if self._connection.poll(START_LIMIT_S) else None
        except (EOFError, OSError):
            message = CannotStart(self._last_log_line())
        if not isinstance(message, Ready):
            reason = message.reason if message else f"no answer in {START_LIMIT_S} s"
            raise InputError(f"cannot join the Ray cluster at {self._settings.address}: {reason}")
        self._ready = message
        return message

    def connect(self, host: str, *, collects: bool = True) -> None:
        self.connecting.add(host)
        self._post(Connect(host, collects))

    def enroll(self, inventory: Inventory) -> None:
        self._standing.append(Enroll(inventory))
        self._post(self._standing[-1])

    def spare(self, device: str) -> None:
        self._standing.append(Spare(device))
        self._post(self._standing[-1])

    def send(self, order: Order) -> None:
        if not isinstance(order, Stop):
            self._unanswered.add(order.device)
        self._post(order)

    def receive(self, timeout_s: float) -> list[Event]:
        if not select.select([self._connection], [], [], timeout_s)[0]:
            if time.monotonic() - self._woken_s > self._settings.experiment.timeouts.silence_s:
                self._wake()
            return []
        try:
            message = self._connection.recv()
        except (EOFError, OSError):
            return self._restart(self._last_log_line())
        match message:
            case Ready():
                self._ready, self._failed_starts = message, 0
                return []
            case CannotStart():
                return self._restart(message.reason)
            case InventoryTaken():
                self.connecting.discard(message.inventory.host)
            case Unreachable():
                self.connecting.discard(message.host)
            case _ if not isinstance(message, Meanwhile | Revived):
                self._unanswered.discard(message.device)
        return [message]

    def tidy(self) -> None:
        self._post(Tidy())

    def close(self) -> None:
        """Close the hub's input and wait for it. The hub then removes all that it started, as when the driver dies."""
        self._connection.close()
        self._wake()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._hub.wait(CLOSE_LIMIT_S)
        kill_session(self._hub.pid)
        self._hub.wait()
        shutil.rmtree(self._temp, ignore_errors=True)

    def _start(self) -> None:
        # Not under TMPDIR: Ray puts sockets here, and their paths may be 107 bytes at most.
        self._temp = Path(tempfile.mkdtemp(prefix="gridsoak-", dir="/tmp"))
        self._connection, theirs = Pipe()
        with theirs, (self._temp / "hub.log").open("wb") as log:
            self._hub = subprocess.Popen(
                [*python_argv("orchestrator.cluster.hub"), str(theirs.fileno()), str(self._temp)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                cwd=self._temp,
                start_new_session=True,  # out of reach of Ctrl-C
            )
        for message in (self._settings, *self._standing, *map(Connect, self.connecting)):
            self._post(message)

    def _post(self, message: object) -> None:
        with contextlib.suppress(OSError):  # `receive` finds the hub gone, and answers for it
            self._connection.send(message)

    def _wake(self) -> None:
        """Send SIGCONT to the hub and Ray's head, which would hold the run up for good if a signal had stopped them."""
        self._woken_s = time.monotonic()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._hub.pid, signal.SIGCONT)

    def _log(self) -> str:
        with contextlib.suppress(OSError):
            return plain_text((self._temp / "hub.log").read_text(errors="replace")[-MAX_LOG_CHARS:])
        return ""

    def _last_log_line(self) -> str:
        return last_line(self._log()) or "its hub was killed"

    def _restart(self, reason: str) -> list[Event]:
        self._failed_starts += self._ready is None
        if self._failed_starts == START_TRIES:
            raise ClusterError(f"Ray does not start: {reason}. `gridsoak resume` goes on once it does.")
        ended = RayEnded(reason, self._log())
        self.close()
        self._ready = None
        self._start()
        lost, self._unanswered = self._unanswered, set()
        return [ended, *(Lost(device, f"Ray ended ({reason})", host_lost=False) for device in sorted(lost))]
