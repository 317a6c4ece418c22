"""Hosts through the user's own OpenSSH: their config, agent and jump hosts, with host keys checked."""

import contextlib
import json
import os
import select
import shlex
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Sequence
from typing import Any

from orchestrator.backends import AUTO
from orchestrator.cluster.identity import MARK, PLUG_IN, identity
from orchestrator.cluster.messages import HostDown
from orchestrator.host.process.output import last_line
from orchestrator.model.experiment import Experiment, Host, HostPath

CONNECT_LIMIT_S = 10
GREET_LIMIT_S = 60
JOIN_LIMIT_S = 120
CLOSE_LIMIT_S = 4
HEARTBEAT_S = 0.5
PATIENCE = 1.5  # times `timeouts.silence`: guards must notice a silence before their actors go
RAY_DIED = 75  # a worker's exit code, where its host is well
PROBE_S = 3.0
_SSH_FAILED = 255


def ssh_argv(host: Host, script: str) -> list[str]:
    """`script` is for sh, whatever the login shell. The user's options come first, so they win."""
    assert host.ssh
    options = ["-T", "-o", "BatchMode=yes", "-o", f"ConnectTimeout={CONNECT_LIMIT_S}"]
    return ["ssh", *host.ssh_options, *options, "--", host.ssh, shlex.join(["sh", "-c", script])]


def venv_path(host: Host) -> str:
    """For a script. A relative folder is in the home folder, where a login starts."""
    return shlex.quote(f"{host.folder.removeprefix('~/')}/venv")


def _module_argv(host: Host, module: str, *arguments: str, then: str = "") -> list[str]:
    # Without `lab setup`, the driver's own Python serves where a shared file system has it there too.
    find = f'python={venv_path(host)}/bin/python; [ -x "$python" ] || python={shlex.quote(sys.executable)}'
    return ssh_argv(host, f'{find}; "$python" -I -m {shlex.join([module, *arguments])}{then}')


def run(argv: Sequence[str], limit_s: float) -> "subprocess.CompletedProcess[str]":
    """Raises HostDown where ssh itself fails."""
    try:
        done = subprocess.run(
            argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=limit_s
        )
    except FileNotFoundError:
        raise HostDown("ssh is not installed here. Install OpenSSH's client.", bad_input=True) from None
    except subprocess.TimeoutExpired:
        raise HostDown(f"no answer through ssh in {limit_s:g} s") from None
    if done.returncode == _SSH_FAILED:
        raise HostDown(last_line(done.stderr) or "ssh failed")
    return done


def marked(output: str) -> Any:
    """The JSON on the marked line of a host's output, or None."""
    return json.loads(output.partition(MARK)[2].partition("\n")[0]) if MARK in output else None


def greet(host: Host, experiment: Experiment | None) -> None:
    """Raises HostDown unless the host runs what the driver runs, and has the files that are to be its own."""
    paths: list[HostPath | None] = []
    if experiment:
        paths += experiment.bundles_for(host).values()
        paths += [workload.file for workload in experiment.workloads.values()]
    own = [path.text for path in paths if path and not path.shipped]
    answer = marked(run(_module_argv(host, "orchestrator.cluster.identity", *own), GREET_LIMIT_S).stdout)
    fix = "Run `gridsoak lab setup` with this lab file."
    if answer is None:
        raise HostDown(f"gridsoak is not installed in {host.folder} there. {fix}", bad_input=True)
    ours, theirs = identity(host.backend), answer["identity"]
    for part in (*ours, *(part for part in theirs if host.backend == AUTO or part == PLUG_IN + host.backend)):
        if theirs.get(part) != ours.get(part):
            has = f"has {part} {theirs[part]}" if part in theirs else f"lacks {part}"
            raise HostDown(f"it {has}, and this machine {ours.get(part, 'none')}. {fix}", bad_input=True)
    if answer["missing"]:
        hint = "Copy it there, or name it by a relative path to have it shipped."
        raise HostDown(f"it has no {answer['missing'][0]}. {hint}", bad_input=True)


def address_toward(destination: str) -> str:
    """This machine's address on the route to another. Connecting a UDP socket sends nothing."""
    family, kind, _, _, address = socket.getaddrinfo(destination, 22, socket.AF_INET, socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(address)
        return str(probe.getsockname()[0])


def own_address(hosts: Sequence[Host]) -> str:
    """The address at which these hosts should reach the head. Loopback only if they are all this machine."""
    for host in hosts:
        with contextlib.suppress(OSError, HostDown, StopIteration):
            config = run(["ssh", *host.ssh_options, "-G", "--", host.ssh or ""], CONNECT_LIMIT_S).stdout
            name = next(line.split()[1] for line in config.splitlines() if line.startswith("hostname "))
            if not (address := address_toward(name)).startswith("127."):
                return address
    return "127.0.0.1"


class Worker:
    """A Ray worker on a host, which lives exactly as long as its SSH session and the heartbeats on it."""

    node_id: str
    environ: dict[str, str]

    def __init__(self, host: Host, silence_s: float) -> None:
        self._patience_s = PATIENCE * silence_s
        self._heard = threading.Event()
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        # A shell that outlives a killed worker by a second shows that its host is still up.
        killed = f"; code=$?; [ $code -le 128 ] || {{ sleep 1; code={RAY_DIED}; }}; exit $code"
        argv = _module_argv(host, "orchestrator.cluster.worker", then=killed)
        self.process = subprocess.Popen(
            argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self._errors, bufsize=0
        )

    def join(self, head: str, token: str) -> None:
        # The token travels on standard input, since any user can read a command line.
        self._write(json.dumps({"head": head, "token": token, "patience_s": self._patience_s}))
        output, deadline = b"", time.monotonic() + JOIN_LIMIT_S
        while not (MARK.encode() in output and output.endswith(b"\n")):
            if not (chunk := self._read(deadline - time.monotonic())):
                self.process.kill()
                self.process.wait()
                self._errors.seek(0)
                said = last_line(self._errors.read().decode(errors="replace")) or "no answer"
                self._close()
                raise HostDown(f"its Ray worker did not start: {said}")
            output += chunk
        answer = marked(output.decode(errors="replace"))
        self.node_id, self.environ = answer["node_id"], answer["environ"]
        threading.Thread(target=self._tend, daemon=True).start()

    def alive(self) -> bool:
        return self.process.poll() is None

    def host_is_gone(self) -> bool:
        """Unless it still answers, or has said that Ray alone died. A host that is going down may answer once more."""
        for _ in range(2):
            self._heard.clear()
            if not (self.alive() and self._heard.wait(PROBE_S)):
                return self.process.poll() != RAY_DIED
        return False

    def _tend(self) -> None:
        while self._write("") and self._read(self._patience_s):
            self._heard.set()
            time.sleep(HEARTBEAT_S)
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


def close_all(workers: Sequence[Worker]) -> None:
    deadline = time.monotonic() + CLOSE_LIMIT_S
    for worker in workers:
        assert worker.process.stdin
        worker.process.stdin.close()
    for worker in workers:
        with contextlib.suppress(subprocess.TimeoutExpired):
            worker.process.wait(max(0, deadline - time.monotonic()))
