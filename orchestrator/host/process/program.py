"""A program with all that it needs to start."""

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.host.process.mark import marking
from orchestrator.model.scripts import script_file


@dataclass(frozen=True)
class Program:
    argv: Sequence[str]
    env: Mapping[str, str]
    cwd: str
    lease_fds: Sequence[int] = ()  # inherited, so that the device stays locked should the guard be killed
    cpus: tuple[int, ...] = ()

    def missing(self) -> str | None:
        """Return why the program can't start, if it or the script that it is to run is missing."""
        if not shutil.which(self.argv[0], path=self.env.get("PATH", os.defpath)):
            return f"command not found, or not executable: {self.argv[0]}"
        script = script_file(self.argv)
        return f"no such script: {script}" if script and not os.path.exists(os.path.join(self.cwd, script)) else None

    def start(self, stdin: int, stdout: int, *more_fds: int) -> "subprocess.Popen[bytes]":
        allowed = os.sched_getaffinity(0)
        os.sched_setaffinity(0, self.cpus or allowed)  # a child inherits the calling thread's affinity
        try:
            with marking():
                return subprocess.Popen(
                    self.argv,
                    stdin=stdin,
                    stdout=stdout,
                    stderr=stdout,
                    env=self.env,
                    cwd=self.cwd,
                    pass_fds=[*self.lease_fds, *more_fds],
                    process_group=0,
                )
        finally:
            os.sched_setaffinity(0, allowed)


def restore_default_signals(*, for_a_python: bool = False) -> None:
    """Reset all signals, since descendants inherit any that nohup, Ray or gridsoak has ignored or blocked.

    `for_a_python` leaves SIGPIPE and SIGXFSZ ignored, as Python expects. `subprocess` restores them in its children.
    """
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        ignored = for_a_python and number in (signal.SIGPIPE, signal.SIGXFSZ)
        signal.signal(number, signal.SIG_IGN if ignored else signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())


def python_argv(module: str) -> list[str]:
    """Return a command that runs a module of this copy of gridsoak, with no PYTHONPATH for a workload to inherit."""
    root = str(Path(__file__).parents[3])
    code = f"import sys; sys.path.insert(0, {root!r}); from {module} import main; main()"
    return [sys.executable, "-P", "-c", code]
