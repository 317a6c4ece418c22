"""The process that runs a flash. It has its own session, holds the host's leases, and needs nobody alive."""

import contextlib
import fcntl
import json
import os
import select
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any

from orchestrator.host.flashnotes import FlashNotes
from orchestrator.host.output import BoundedLog, Lines, last_line
from orchestrator.host.process import describe_exit
from orchestrator.model.events import LastFlash


def main() -> None:
    """Reads its task as JSON, and prints the failure, if any, and the log as JSON."""
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)  # the flash tool inherits this
    task = json.load(sys.stdin)
    flash = LastFlash(**task["flash"])
    notes = FlashNotes(Path(task["folder"]), task["locks"])
    log, failure = BoundedLog(), None
    for program in task["programs"]:
        failure = failure or _run(program, task["lease_fds"], log)
    with contextlib.suppress(OSError):  # the note that it did not finish then stands, which is safe
        if failure:
            notes.fail(flash.label, failure)
        else:
            notes.finish(flash)
    blocked = notes.blocked()
    for fd in task["lease_fds"]:
        fcntl.flock(fd, fcntl.LOCK_UN)
    with contextlib.suppress(BrokenPipeError):
        print(json.dumps([blocked or failure, log.text()]), flush=True)


def _run(program: dict[str, Any], lease_fds: list[int], log: BoundedLog) -> str | None:
    log.add(f"$ {' '.join(program['argv'])}\n")
    try:
        # Its output goes to a pipe of this process, where no full disk can fail a write.
        tool = subprocess.Popen(
            program["argv"],
            env=program["env"],
            cwd=program["cwd"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=lease_fds,
        )
    except OSError as error:
        return f"could not start ({error})"
    lines = Lines()
    assert tool.stdout
    output = tool.stdout.fileno()
    # Not until the pipe closes: a daemon that the tool restarted may hold it open for good.
    while True:
        ended = tool.poll() is not None
        data = os.read(output, 65536) if select.select([output], [], [], 0 if ended else 0.2)[0] else None
        log.add(lines.feed(data or b""))
        if data == b"" or (ended and data is None):
            break
    log.add(lines.flush())
    return f"failed with {describe_exit(code)} ({last_line(log.text())})" if (code := tool.wait()) else None
