"""Asks systemd not to shut the host down while a flash tool runs, since a shutdown would signal the tool."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Iterator

from orchestrator.host.process.program import restore_default_signals


@contextlib.contextmanager
def shutdown_held_off(tool_pid: int) -> Iterator[None]:
    """Block shutdown for as long as the tool lives, even if the caller dies. If the host can't, go on without."""
    lock = ["systemd-inhibit", "--what=shutdown:sleep", "--who=gridsoak", "--why=A firmware flash is running"]
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            inhibitor = subprocess.Popen(
                [*lock, "tail", f"--pid={tool_pid}", "-f", os.devnull],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,
                preexec_fn=restore_default_signals,  # noqa: PLW1509
            )
            stack.callback(inhibitor.wait)
            stack.callback(os.killpg, inhibitor.pid, signal.SIGKILL)
        yield
