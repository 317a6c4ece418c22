"""Reaches hosts through the user's own OpenSSH, with their config, agent and jump hosts. Host keys are checked."""

import os
import re
import shlex
import subprocess
import sys
from itertools import chain

from orchestrator.cluster.login import CONNECT_LIMIT_S, Login, run_here
from orchestrator.cluster.messages import HostDown, NoAnswer
from orchestrator.host.process.output import last_line

_SSH_FAILED = 255
_SILENCE = re.compile("timed out|No route to host|Host is down")  # a host that refuses a login is alive
_PLAIN = frozenset(range(32, 127)) - frozenset(b"'!\\")  # bytes that are safe between single quotes in every shell
_WORD_BYTES = 200  # csh limits a word's length, to as little as 1024


class Ssh(Login):
    fix = "Run `gridsoak lab setup` with this lab file."

    def argv(self, script: str) -> list[str]:
        """Return the ssh command that runs `script` in sh, whatever the login shell. The user's own options win."""
        host = self.host
        assert host.ssh
        settings = ("BatchMode=yes", f"ConnectTimeout={CONNECT_LIMIT_S}", "RemoteCommand=none")
        options = chain.from_iterable(("-o", setting) for setting in settings)
        return ["ssh", *host.ssh_options, "-T", *options, "--", host.ssh, _for_any_shell(script)]

    def venv(self) -> str:
        """Return the path of the host's virtual environment, quoted for a script."""
        return in_home(f"{self.host.folder}/venv")

    def python(self) -> str:
        # Without `lab setup`, the driver's own Python serves where a shared file system has it there too.
        venv = self.venv()
        choices = f'{venv}/hosts/"$(uname -n)"/bin/python {venv}/bin/python {shlex.quote(sys.executable)}'
        return f'for python in {choices}; do [ -x "$python" ] && break; done'

    def module(self, name: str, *arguments: str) -> str:
        """Return a script that runs a module under a lock, by which `lab setup` on any host sees the folder in use."""
        mark = f"{self.venv()}/gridsoak"
        return f"[ -r {mark} ] && exec 9< {mark} && flock -s 9 2> /dev/null; {super().module(name, *arguments)}"

    def address(self) -> str:
        config = run_here(["ssh", *self.host.ssh_options, "-G", "--", self.host.ssh or ""], CONNECT_LIMIT_S).stdout
        return next((line.split()[1] for line in config.splitlines() if line.startswith("hostname ")), "localhost")

    def check(self, done: "subprocess.CompletedProcess[str]") -> None:
        if done.returncode == _SSH_FAILED:
            said = last_line(done.stderr) or "ssh failed"
            raise (NoAnswer if _SILENCE.search(said) else HostDown)(said)


def in_home(path: str) -> str:
    """Quote a path for a script. A relative path starts at the home folder, even if an rc file has left that folder."""
    return shlex.quote(path) if path.startswith("/") else f'"$HOME"/{shlex.quote(path.removeprefix("~/"))}'


def _for_any_shell(script: str) -> str:
    """Return a command line that makes any login shell run `script` in sh, and leaves standard input free.

    Shells disagree on quoting, so each byte that any of them would touch is written in octal.
    """
    words = [""]
    for byte in os.fsencode(script):
        if len(words[-1]) >= _WORD_BYTES and (byte == ord(" ") or len(words[-1]) >= 4 * _WORD_BYTES):
            words.append("")  # at a space if possible, so that `ps` still shows whole names
        words[-1] += chr(byte) if byte in _PLAIN else f"\\0{byte:03o}"
    return shlex.join(["sh", "-c", 'eval "$(printf %b "$@")"', "sh", *words])
