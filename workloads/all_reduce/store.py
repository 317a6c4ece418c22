"""Where the ranks of a job find one another: a table of keys that its first host keeps.

torch's own store listens on every interface, and asks DNS for the name of each peer. This one does neither.
"""

import contextlib
import json
import socket
import threading
import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from torch._C._distributed_c10d import Store

from ..job import SetupError
from .group import Group

MAX_LINE_BYTES = 2**20
CONNECT_S, RETRY_S = 2.0, 0.05


class Server:
    """Serves the table.

    It takes the port at once, but has no thread until `start`, so ranks can be forked in between.
    """

    def __init__(self, group: Group) -> None:
        self._key, port = group.key, group.master[1]
        self._values: dict[str, str] = {}  # in hexadecimal
        self._changed = threading.Condition()
        family = socket.AF_INET6 if ":" in group.address else socket.AF_INET
        try:
            self.listener = socket.create_server((group.address, port), family=family, backlog=socket.SOMAXCONN)
        except OSError as error:
            raise SetupError(f"cannot listen on port {port} of {group.address}: {error.strerror}") from None

    def start(self) -> None:
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.listener.shutdown(socket.SHUT_RDWR)  # which wakes its thread
        self.listener.close()

    def _accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                threading.Thread(target=self._serve, args=(self.listener.accept()[0],), daemon=True).start()

    def _serve(self, connection: socket.socket) -> None:
        with contextlib.suppress(OSError, ValueError, TypeError), connection, connection.makefile("rb") as lines:
            while True:
                key, *request = json.loads(lines.readline(MAX_LINE_BYTES))
                if key != self._key:  # a rank that an earlier attempt has left
                    return
                with self._changed:
                    answer = self._answer(*request)
                connection.sendall(f"{json.dumps(answer)}\n".encode())

    def _answer(self, *request: Any) -> object:
        match request:
            case "set", str(name), str(value):
                self._values[name] = value
                self._changed.notify_all()
                return None
            case "get", str(name):
                self._changed.wait_for(lambda: name in self._values)
                return self._values[name]
            case "add", str(name), int(amount):
                total = int(bytes.fromhex(self._values.get(name, "")) or 0) + amount
                self._answer("set", name, str(total).encode().hex())
                return total
            case "check", list(names):
                return all(name in self._values for name in names)
        raise ValueError(request)


class Client(Store):
    """A rank's connection to the table. It waits without a limit, since ending a job that hangs is the guard's work."""

    def __init__(self, group: Group) -> None:
        super().__init__()
        self._key, self._turn = group.key, threading.Lock()
        self._socket = _connect(group.master)
        self._lines = self._socket.makefile("rb")

    def set(self, key: str, value: str | bytes) -> None:
        self._ask("set", key, (value.encode() if isinstance(value, str) else value).hex())

    def get(self, key: str) -> bytes:
        return bytes.fromhex(self._ask("get", key))

    def add(self, key: str, value: int) -> int:
        return int(self._ask("add", key, value))

    def check(self, keys: Sequence[str]) -> bool:
        return bool(self._ask("check", list(keys)))

    def wait(self, keys: Sequence[str], timeout: timedelta | None = None) -> None:
        for key in keys:
            self.get(key)

    def meet(self, name: str, ranks: int) -> None:
        """Wait until `ranks` ranks have arrived at this name."""
        self.arrive(name, ranks)
        self.get(name)

    def arrive(self, name: str, ranks: int) -> None:
        """Count this rank as arrived, as `meet` does, but without waiting for the others."""
        if self.add(f"{name} count", 1) == ranks:
            self.set(name, "")

    def part(self, group: Group) -> None:
        """Wait for all ranks to finish.

        Leaving at once would break the connections of one that is still in a collective.
        """
        self.meet("end", group.size)
        if group.is_first:  # it keeps the store, so it leaves last
            self.meet("gone", group.size)
        else:
            with contextlib.suppress(ConnectionError):  # the store may go before its last answer does
                self.arrive("gone", group.size)

    def _ask(self, *request: object) -> Any:
        with self._turn:
            self._socket.sendall(f"{json.dumps([self._key, *request])}\n".encode())
            if not (line := self._lines.readline()):
                raise ConnectionError("the job's first host has closed its store")
        return json.loads(line)


def _connect(master: tuple[str, int]) -> socket.socket:
    """Connect to the first host's store, and keep trying, since that host may start last."""
    while True:
        try:
            connection = socket.create_connection(master, CONNECT_S)
        except socket.gaierror as error:
            raise SetupError(f"{master[0]!r} is no address of the job's first host: {error.strerror}") from None
        except OSError:
            time.sleep(RETRY_S)
            continue
        if connection.getsockname() != connection.getpeername():  # Linux may connect a socket to itself
            connection.settimeout(None)
            return connection
        connection.close()
