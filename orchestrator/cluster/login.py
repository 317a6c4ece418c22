"""The interface that starts a command on a remote host, and the first check that is made through it."""

import contextlib
import json
import shlex
import socket
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from orchestrator.backends import AUTO
from orchestrator.cluster.identity import MARK, PLUG_IN, identity
from orchestrator.cluster.messages import HostDown
from orchestrator.host.process.output import last_line
from orchestrator.model.experiment import Experiment, Host, HostPath

CONNECT_LIMIT_S = 10
GREET_LIMIT_S = 60


class Login(ABC):
    fix: str  # the advice for a host that lacks the driver's software
    private = True  # nobody on the network can read what passes through it
    environ: Mapping[str, str] | None = None  # the environment of the local command, such as ssh

    def __init__(self, host: Host) -> None:
        self.host = host

    @abstractmethod
    def argv(self, script: str) -> list[str]:
        """Return the local command that runs an sh script on the host."""

    @abstractmethod
    def python(self) -> str:
        """Return a script that sets `$python` to the host's Python."""

    @abstractmethod
    def address(self) -> str:
        """Return the host's address, which is used to find the route to it."""

    @abstractmethod
    def check(self, done: "subprocess.CompletedProcess[str]") -> None:
        """Raise HostDown if the login failed, so that the script never ran."""

    def is_down(self) -> bool:
        """Return whether the host is down.

        This is asked once a session has ended or fallen silent for no known reason.
        """
        return True

    def module(self, name: str, *arguments: str) -> str:
        return f'{self.python()}; "$python" -I -m {shlex.join([name, *arguments])}'

    def run(self, script: str, limit_s: float = GREET_LIMIT_S) -> "subprocess.CompletedProcess[str]":
        self.check(done := run_here(self.argv(script), limit_s, self.environ))
        return done


def run_here(
    argv: Sequence[str], limit_s: float, environ: Mapping[str, str] | None = None
) -> "subprocess.CompletedProcess[str]":
    try:
        return subprocess.run(
            argv,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=limit_s,
            env=environ,
        )
    except FileNotFoundError:
        raise HostDown(f"{argv[0]} is not installed here, or not on the PATH.", bad_input=True) from None
    except subprocess.TimeoutExpired:
        raise HostDown(f"no answer through {argv[0]} in {limit_s:g} s") from None


def marked(output: str) -> Any:
    """Return the JSON on the marked line of a host's output, or None if there is no such line."""
    return json.loads(output.partition(MARK)[2].partition("\n")[0]) if MARK in output else None


def greet(login: Login, experiment: Experiment | None) -> None:
    """Raise HostDown unless the host has the driver's versions, and the files that are not shipped to it."""
    host, fix = login.host, login.fix
    paths: list[HostPath | None] = []
    if experiment:
        paths += experiment.bundles_for(host).values()
        paths += [workload.file for workload in experiment.workloads.values()]
    own = [path.text for path in paths if path and not path.shipped]
    answer = marked((done := login.run(login.module("orchestrator.cluster.identity", *own))).stdout)
    if answer is None:
        said = f" ({last_line(done.stderr)})" if done.stderr.strip() else ""
        raise HostDown(f"gridsoak is not installed there{said}. {fix}", bad_input=True)
    ours, theirs = identity(host.backend), answer["identity"]
    for part in (*ours, *(part for part in theirs if host.backend == AUTO or part == PLUG_IN + host.backend)):
        if theirs.get(part) != ours.get(part):
            has = f"has {part} {theirs[part]}" if part in theirs else f"lacks {part}"
            raise HostDown(f"it {has}, and this machine {ours.get(part, 'none')}. {fix}", bad_input=True)
    if answer["missing"]:
        hint = "Copy it there, or name it by a relative path to have it shipped."
        raise HostDown(f"it has no {answer['missing'][0]}. {hint}", bad_input=True)


def address_toward(destination: str) -> str:
    """Return this machine's address on the route to another. Connecting a UDP socket sends nothing."""
    family, kind, _, _, address = socket.getaddrinfo(destination, 22, socket.AF_INET, socket.SOCK_DGRAM)[0]
    with socket.socket(family, kind) as probe:
        probe.connect(address)
        return str(probe.getsockname()[0])


def own_address(logins: Sequence[Login]) -> str:
    """Return the address at which these hosts should reach the head. It is loopback only if no other is found."""
    for login in logins:
        with contextlib.suppress(OSError, HostDown):
            if not (address := address_toward(login.address())).startswith("127."):
                return address
    return "127.0.0.1"
