"""The guard's end of a template process (workloads/template.py), from which Python jobs are forked."""

import contextlib
import signal
import socket
import subprocess
from dataclasses import replace
from typing import ClassVar

from orchestrator.host.process.program import Program


class Template:
    pids: ClassVar[set[int]] = set()  # they are the guard's children, but belong to no attempt

    def __init__(self, program: Program, preload: tuple[str, ...]) -> None:
        """Start the template. `program` runs the workloads package.

        Modules read the environment as they load, so a template `serves` only the program that it was started with.
        """
        self.child_pid: int | None = None
        self.closed = False
        self._key = (program, preload)
        self._socket, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            serving = replace(program, argv=[*program.argv, "template", str(theirs.fileno()), *preload])
            self._process = serving.start(subprocess.DEVNULL, subprocess.DEVNULL, theirs.fileno())
        self.pid = self._process.pid
        Template.pids.add(self.pid)

    def serves(self, program: Program, preload: tuple[str, ...]) -> bool:
        return not self.closed and self._key == (program, preload) and self._process.poll() is None

    def fileno(self) -> int:
        return self._socket.fileno()

    def fork(self, request: str, stdin: int, stdout: int) -> None:
        self.child_pid = None
        socket.send_fds(self._socket, [request.encode()], [stdin, stdout])

    def receive(self) -> int | None:
        """Read one message from the template. Return the child's exit code, or None if the message was its id."""
        try:
            message = self._socket.recv(64)
        except ConnectionError:
            message = b""
        if not message:  # the template has died, and with it the only way to learn how the job ends
            self.close()
            return self._process.returncode or -signal.SIGKILL
        if self.child_pid is None:
            self.child_pid = int(message)
            return None
        return int(message)

    def wake(self) -> None:
        """Continue the template if a signal has stopped it, or a job that has long finished would seem to hang."""
        self._process.send_signal(signal.SIGCONT)

    def close(self) -> None:
        self.closed = True
        Template.pids.discard(self.pid)
        self._socket.close()
        self._process.kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(5)
