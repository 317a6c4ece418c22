"""The process that runs a flash, a reset or a power cycle. It survives its guard, and the tool survives it.

Each tool has a session of its own and holds the leases itself. It prints to a file in memory, so neither another
process's death nor a full disk can break its output. A ledger says how far the work has come, so the guard can start
another flasher in this one's place.

That is all that protects a tool. It must not be made to ignore signals: tt-flash ends its own workers with SIGTERM, and
would wait for them for ever, with the firmware written and the cards not yet reset.
"""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from orchestrator.host.claims import unlock
from orchestrator.host.clock import CLOCK
from orchestrator.host.flash.inhibitor import shutdown_held_off
from orchestrator.host.flash.notes import FlashNotes
from orchestrator.host.process import tree
from orchestrator.host.process.leftovers import note_tool
from orchestrator.host.process.program import restore_default_signals
from orchestrator.host.process.supervised import describe_exit
from orchestrator.model.events import LastFlash
from orchestrator.model.untrusted import plain_text

Ending = int | str | None  # an exit code, why it could not start, or None where it passed its limit
_NAP_S = 0.02


class Ledger:
    """Lines of JSON in a file in memory, which the guard and its flashers share. The first is the task."""

    def __init__(self, fd: int) -> None:
        self.fd = fd

    def add(self, **entry: Any) -> None:
        os.write(self.fd, json.dumps(entry).encode() + b"\n")

    def read(self) -> dict[str, Any]:
        """Return all entries as one mapping, in which later entries replace earlier ones."""
        lines = os.pread(self.fd, os.fstat(self.fd).st_size, 0).splitlines()
        return {key: value for line in lines for key, value in json.loads(line).items()}

    def await_tool(self, nap: Callable[[float], object]) -> None:
        """Wait for the tool to end or pass its limit, and note which. Only the tool's parent can call this.

        The end is noted before the tool is reaped, so if this process dies, whoever adopts the tool still learns the
        code.
        """
        state = self.read()
        deadline_s = CLOCK.now_s() + (state["limit_s"] or float("inf"))
        while not (found := os.waitid(os.P_PID, state["pid"], os.WEXITED | os.WNOHANG | os.WNOWAIT)):
            if CLOCK.now_s() >= deadline_s:
                break
            nap(_NAP_S)
        code = found and (found.si_status if found.si_code == os.CLD_EXITED else -found.si_status)
        self.add(pid=None, endings=[*state["endings"], code])
        os.waitpid(state["pid"], os.WNOHANG)


def main() -> None:
    ledger = Ledger(int(sys.argv[1]))
    task = ledger.read()
    for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)
    if task["flash"]:
        _flash(ledger, task)
    else:
        tree.adopt_orphans()
        _run_programs(ledger)
        _end_leftovers(task["grace_s"])
    ledger.add(done=True)


def failure_of(ending: Ending, said: str) -> str:
    return (
        f"could not start ({ending})" if isinstance(ending, str) else f"failed with {describe_exit(ending or 0)}{said}"
    )


def _flash(ledger: Ledger, task: dict[str, Any]) -> None:
    flash, notes = LastFlash(**task["flash"]), FlashNotes(Path(task["folder"]), task["locks"])
    try:
        if not task["endings"]:
            notes.begin(flash.label)
    except OSError as error:
        ledger.add(refusal=f"the note of a flash cannot be written in {task['folder']}: {error.strerror}")
    else:
        last = _run_programs(ledger)
        with contextlib.suppress(OSError):  # the note that it did not finish then stands, which is safe
            if last:
                notes.fail(flash.label, failure_of(last, ""))
            elif lacking := _lacking_proofs(task):
                notes.fail(flash.label, lacking[0]["failure"], lacking[0]["advice"])
                ledger.add(version_decides=all(proof["version_will_do"] for proof in lacking))
            else:
                notes.finish(flash)
    for fd in task["held_fds"]:  # a daemon that the tool restarted may have them open for good
        unlock(fd)


def _lacking_proofs(task: dict[str, Any]) -> list[dict[str, Any]]:
    """Return the proofs of a flash that the tool's output lacks.

    The flasher checks them and not the guard, so that no death can leave an unchecked flash noted as good.
    """
    fd = task["output_fd"]
    output = plain_text(os.pread(fd, os.fstat(fd).st_size, 0).decode(errors="replace"))
    return [proof for proof in task.get("proofs", ()) if not re.search(proof["pattern"], output)]


def _run_programs(ledger: Ledger) -> Ending:
    """Run the programs that have not run yet, until one fails. Return how the last one ended."""
    while True:
        task = ledger.read()
        endings = task["endings"]
        if endings and (endings[-1] != 0 or len(endings) == len(task["programs"])):
            return endings[-1]  # type: ignore[no-any-return]
        program = task["programs"][len(endings)]
        if task["flash"]:
            os.write(task["output_fd"], f"$ {' '.join(program['argv'])}\n".encode(errors="replace"))
        try:
            # The child writes its own id into the ledger, so no tool ever runs unrecorded.
            tool = subprocess.Popen(
                program["argv"],
                env=program["env"],
                cwd=program["cwd"],
                stdin=subprocess.DEVNULL,
                stdout=task["output_fd"],
                stderr=subprocess.STDOUT,
                pass_fds=task["held_fds"],
                start_new_session=True,
                preexec_fn=partial(_become_tool, ledger, task),  # noqa: PLW1509
            )
        except (OSError, ValueError) as error:
            ledger.add(pid=None, endings=[*endings, getattr(error, "strerror", None) or str(error)])
        else:
            with shutdown_held_off(tool.pid) if task["flash"] else contextlib.nullcontext():
                ledger.await_tool(time.sleep)
            tool.returncode = 0  # it is reaped, or beyond its limit


def _become_tool(ledger: Ledger, task: dict[str, Any]) -> None:
    """Restore the default signals, and record the tool's id. This runs in the child, once it has its own session."""
    restore_default_signals()
    ledger.add(pid=os.getpid())
    note_tool(task["held_fds"], task["limit_s"], (os.getpid(), os.getppid()))


def _end_leftovers(grace_s: float) -> None:
    """End a reset that has passed its limit, and anything that a reset has left running: both would keep the leases."""

    def left() -> list[int]:
        return [pid for pid in tree.with_descendants(tree.children(os.getpid())) if tree.is_living(pid)]

    tree.signal_all(left(), signal.SIGTERM)
    deadline_s = time.monotonic() + grace_s
    while left() and time.monotonic() < deadline_s:
        time.sleep(_NAP_S)
    tree.signal_all(left(), signal.SIGKILL)
