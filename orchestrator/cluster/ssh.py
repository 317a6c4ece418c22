"""Hosts through the user's own OpenSSH: their config, agent and jump hosts, with host keys checked."""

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
_SILENCE = re.compile("timed out|No route to host|Host is down")  # one that refuses a login is alive
_PLAIN = frozenset(range(32, 127)) - frozenset(b"'!\\")  # between single quotes, in every shell
_WORD_BYTES = 200  # csh limits a word's length, to as little as 1024


class Ssh(Login):
    fix = "Run `gridsoak lab setup` with this lab file."

    def argv(self, script: str) -> list[str]:
        """`script` is for sh, whatever the login shell. The user's options come first, so they win."""
        host = self.host
        assert host.ssh
        settings = ("BatchMode=yes", f"ConnectTimeout={CONNECT_LIMIT_S}", "RemoteCommand=none")
        options = chain.from_iterable(("-o", setting) for setting in settings)
        return ["ssh", *host.ssh_options, "-T", *options, "--", host.ssh, _for_any_shell(script)]

    def venv(self) -> str:
        """For a script."""
        return in_home(f"{self.host.folder}/venv")

    def python(self) -> str:
        # Without `lab setup`, the driver's own Python serves where a shared file system has it there too.
        venv = self.venv()
        choices = f'{venv}/hosts/"$(uname -n)"/bin/python {venv}/bin/python {shlex.quote(sys.executable)}'
        return f'for python in {choices}; do [ -x "$python" ] && break; done'

    def module(self, name: str, *arguments: str) -> str:
        """With a lock, by which `lab setup` sees that the folder is in use, from any host that shares it."""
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
    """For a script. A relative path starts at the home folder, wherever an rc file has gone from there."""
    return shlex.quote(path) if path.startswith("/") else f'"$HOME"/{shlex.quote(path.removeprefix("~/"))}'


def _for_any_shell(script: str) -> str:
    """Shells disagree on quoting, so all that one of them would touch travels in octal. Standard input stays free."""
    words = [""]
    for byte in os.fsencode(script):
        if len(words[-1]) >= _WORD_BYTES and (byte == ord(" ") or len(words[-1]) >= 4 * _WORD_BYTES):
            words.append("")  # at a space if possible, so that `ps` still shows whole names
        words[-1] += chr(byte) if byte in _PLAIN else f"\\0{byte:03o}"
    return shlex.join(["sh", "-c", 'eval "$(printf %b "$@")"', "sh", *words])
