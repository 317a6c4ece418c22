"""Hosts through the user's own OpenSSH: their config, agent and jump hosts, with host keys checked."""

import re
import shlex
import subprocess
import sys

from orchestrator.cluster.login import CONNECT_LIMIT_S, Login, run_here
from orchestrator.cluster.messages import HostDown, NoAnswer
from orchestrator.host.process.output import last_line

_SSH_FAILED = 255
_SILENCE = re.compile("timed out|No route to host|Host is down")  # one that refuses a login is alive


class Ssh(Login):
    fix = "Run `gridsoak lab setup` with this lab file."

    def argv(self, script: str) -> list[str]:
        """`script` is for sh, whatever the login shell. The user's options come first, so they win."""
        host = self.host
        assert host.ssh
        options = ["-T", "-o", "BatchMode=yes", "-o", f"ConnectTimeout={CONNECT_LIMIT_S}"]
        return ["ssh", *host.ssh_options, *options, "--", host.ssh, shlex.join(["sh", "-c", script])]

    def venv(self) -> str:
        """For a script. A relative folder is in the home folder, where a login starts."""
        return shlex.quote(f"{self.host.folder.removeprefix('~/')}/venv")

    def python(self) -> str:
        # Without `lab setup`, the driver's own Python serves where a shared file system has it there too.
        return f'python={self.venv()}/bin/python; [ -x "$python" ] || python={shlex.quote(sys.executable)}'

    def address(self) -> str:
        config = run_here(["ssh", *self.host.ssh_options, "-G", "--", self.host.ssh or ""], CONNECT_LIMIT_S).stdout
        return next((line.split()[1] for line in config.splitlines() if line.startswith("hostname ")), "localhost")

    def check(self, done: "subprocess.CompletedProcess[str]") -> None:
        if done.returncode == _SSH_FAILED:
            said = last_line(done.stderr) or "ssh failed"
            raise (NoAnswer if _SILENCE.search(said) else HostDown)(said)
