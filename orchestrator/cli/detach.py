"""--detach: the driver goes on in a session of its own, once its input has proved good."""

import os
import shlex
import sys
from pathlib import Path

from orchestrator.cli.live import PlainView
from orchestrator.results.folder import DRIVER_LOG, open_in


class Detached(PlainView):
    """The view of a detached run. Making one forks, and the parent exits once the run has started or been refused."""

    def __init__(self) -> None:
        super().__init__()
        waiting, self._started_fd = os.pipe()
        if child := os.fork():
            os.close(self._started_fd)
            started = os.read(waiting, 1)
            os._exit(0 if started else os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
        os.close(waiting)
        os.setsid()

    def started(self, folder: Path) -> None:
        run = shlex.quote(str(folder))
        print(f"Running in the background as pid {os.getpid()}, with its output in {folder / DRIVER_LOG}.")
        print(f"  gridsoak status {run} --watch\n  gridsoak stop {run}", flush=True)
        with open(os.devnull) as nothing, open_in(folder, DRIVER_LOG, "ab") as log:
            os.dup2(nothing.fileno(), sys.stdin.fileno())
            os.dup2(log.fileno(), sys.stdout.fileno())
            os.dup2(log.fileno(), sys.stderr.fileno())
        os.write(self._started_fd, b"!")
        super().started(folder)
