"""The hub's end of a remote Ray worker."""

import contextlib
import json
import os
import select
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from typing import Any

from orchestrator.cluster.identity import MARK
from orchestrator.cluster.login import Login, marked
from orchestrator.cluster.messages import HostDown
from orchestrator.cluster.tls import Authority, seal
from orchestrator.host.process.output import last_line

JOIN_LIMIT_S = 120
CLOSE_LIMIT_S = 4
HEARTBEAT_S = 2.0  # the longest time between two heartbeats
PATIENCE = 1.5  # times `timeouts.silence`: guards must notice a silence before their actors go
RAY_DIED = 75  # a worker's exit code when Ray has died but its host is well
PROBE_S = 3.0
_GOING_DOWN_S = 0.75


class Session:
    """A Ray worker on a host, which lives exactly as long as its login and the heartbeats on it."""

    node_id: str
    environ: dict[str, str]

    def __init__(self, login: Login, silence_s: float) -> None:
        self._login, self._patience_s = login, PATIENCE * silence_s
        self._beat_now = threading.Event()
        self._heard = threading.Event()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        # A shell that outlives a killed worker by a second shows that its host is still up.
        killed = f"; code=$?; [ $code -le 128 ] || {{ sleep 1; code={RAY_DIED}; }}; exit $code"
        argv = login.argv(login.module("orchestrator.cluster.worker") + killed)
        self.process = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors, bufsize=0, env=login.environ
        )

    def join(self, head: str, token: str, authority: Authority | None, ports: tuple[int, int] | None) -> None:
        """Make the worker join the head. Secrets travel on standard input, since any user can read a command line."""
        request = {"head": head, "patience_s": self._patience_s, "ports": ports, "seal": not self._login.private}
        asked = self._ask(request)
        secrets = {"token": token, "tls": authority and authority.issue(asked["ip"])}
        answer = self._ask(seal(secrets, asked["key"]) if request["seal"] else secrets)
        self.node_id, self.environ = answer["node_id"], answer["environ"]
        threading.Thread(target=self._tend, daemon=True).start()

    def _ask(self, request: object) -> Any:
        self._write(json.dumps(request))
        output, deadline = b"", time.monotonic() + JOIN_LIMIT_S
        while not (MARK.encode() in output and output.endswith(b"\n")):
            if not (chunk := self._read(deadline - time.monotonic())):
                self.process.kill()
                self.process.wait()
                self._errors.seek(0)
                lines = self._errors.read().decode(errors="replace").splitlines()
                own = [line for line in lines if not line.startswith("srun: error:")]  # it adds the exit code
                said = last_line("\n".join(own or lines)) or "no answer"
                self._close()
                raise HostDown(f"its Ray worker did not start: {said}")
            output += chunk
        return marked(output.decode(errors="replace"))

    def alive(self) -> bool:
        return self.process.poll() is None

    def host_is_gone(self) -> bool:
        """Return True unless the host still answers, or has said that only Ray died.

        The host is asked twice, since one that is going down may answer once more.
        """
        for pause_s in (0, _GOING_DOWN_S):
            time.sleep(pause_s)
            self._heard.clear()
            self._beat_now.set()
            if not (self.alive() and self._heard.wait(PROBE_S)):
                return self.process.poll() != RAY_DIED and self._login.is_down()
        return False

    def _tend(self) -> None:
        while self._write("") and self._read(self._patience_s):
            self._heard.set()
            self._beat_now.wait(min(HEARTBEAT_S, self._patience_s / 6))
            self._beat_now.clear()
        with contextlib.suppress(subprocess.TimeoutExpired):  # let it finish there, and bring its exit code
            self.process.wait(CLOSE_LIMIT_S)
        self.process.kill()
        self.process.wait()
        self._close()

    def _close(self) -> None:
        for stream in filter(None, (self.process.stdin, self.process.stdout, self._errors)):
            stream.close()

    def _write(self, line: str) -> bool:
        assert self.process.stdin
        try:
            return bool(self.process.stdin.write(f"{line}\n".encode()))
        except (OSError, ValueError):
            return False

    def _read(self, limit_s: float) -> bytes:
        assert self.process.stdout
        output = self.process.stdout.fileno()
        return os.read(output, 65536) if select.select([output], [], [], max(0, limit_s))[0] else b""


def close_all(workers: Sequence[Session]) -> None:
    deadline = time.monotonic() + CLOSE_LIMIT_S
    for worker in workers:
        assert worker.process.stdin
        worker.process.stdin.close()
    for worker in workers:
        with contextlib.suppress(subprocess.TimeoutExpired):
            worker.process.wait(max(0, deadline - time.monotonic()))
