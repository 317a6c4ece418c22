"""The guard's end of a flasher (flasher.py): programs that must finish, whoever dies."""

import contextlib
import fcntl
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.host.channel import MAX_WAIT_S, Channel
from orchestrator.host.flash.flasher import Ending, Ledger
from orchestrator.host.process.leftovers import note_tool
from orchestrator.host.process.output import BoundedLog, Lines
from orchestrator.host.process.program import Program, python_argv
from orchestrator.model.untrusted import plain_text

FLASHERS = 5  # one after another, each in a dead one's place


@dataclass(frozen=True)
class Finished:
    ending: Ending  # how the last program that ran ended
    output: str
    refusal: str | None  # why nothing ran
    version_decides: bool  # the flash is noted as failed, but reading back the right version would clear that


@dataclass(frozen=True)
class SilenceAlarm:
    """Calls `announce` with the tool's process id and the seconds of silence, after each `period_s` of silence."""

    period_s: float
    announce: Callable[[int, float], None]


class _Waiter:
    """Waits through the guard's channel, and meanwhile watches whether the tool still prints."""

    def __init__(self, channel: Channel, ledger: Ledger, output_fd: int, alarm: SilenceAlarm | None) -> None:
        self._channel, self._ledger, self._output_fd, self._alarm = channel, ledger, output_fd, alarm
        self._output_bytes, self._printed_s, self._announced = 0, time.monotonic(), 0

    def wait(self, timeout_s: float, fds: Sequence[int] = ()) -> list[int]:
        if (size := os.fstat(self._output_fd).st_size) != self._output_bytes:
            self._output_bytes, self._printed_s, self._announced = size, time.monotonic(), 0
        periods = int((time.monotonic() - self._printed_s) // self._alarm.period_s) if self._alarm else 0
        if self._alarm and periods > self._announced and (pid := self._ledger.read()["pid"]):
            self._announced = periods
            self._alarm.announce(pid, periods * self._alarm.period_s)
        return self._channel.wait(fds, timeout_s)


def run_protected(
    channel: Channel,
    programs: Sequence[Program],
    held_fds: Sequence[int],
    alarm: SilenceAlarm | None = None,
    **task: Any,
) -> Finished:
    """Run the programs in a flasher, where no signal or stop reaches them: cutting them short can ruin a card."""
    with _memory_file() as ledger_fd, _memory_file() as output_fd:
        ledger = Ledger(ledger_fd)
        listed = [{"argv": list(p.argv), "env": dict(p.env), "cwd": p.cwd} for p in programs]
        blank: dict[str, Any] = {"endings": [], **dict.fromkeys(("flash", "limit_s", "pid", "done", "refusal"))}
        ledger.add(**blank | task, programs=listed, held_fds=list(held_fds), output_fd=output_fd)
        note_tool(held_fds, task.get("limit_s"))  # for the time before the tool can note itself
        waiter = _Waiter(channel, ledger, output_fd, alarm)
        for _ in range(FLASHERS):
            _run_flasher(waiter, ledger_fd, [output_fd, *held_fds])
            if ledger.read()["pid"]:  # the flasher has died, and its tool is this process's child now
                ledger.await_tool(waiter.wait)
            if (state := ledger.read())["done"]:
                note_tool(held_fds if state["limit_s"] else (), 0)  # after a flash, someone else may hold the leases
                ending = [None, *state["endings"]][-1]
                return Finished(ending, _text(output_fd), state["refusal"], state.get("version_decides", False))
    raise RuntimeError(f"{FLASHERS} flasher processes died in a row")


def _run_flasher(waiter: _Waiter, ledger_fd: int, more_fds: Sequence[int]) -> None:
    """Run a flasher, and wait until it has ended and any child that it had just forked is in the ledger.

    Both hold the pipe open until then.
    """
    argv, (ended, held) = [*python_argv("orchestrator.host.flash.flasher"), str(ledger_fd)], os.pipe()
    with open(ended, "rb"):
        with open(held, "wb"):
            fds = [ledger_fd, held, *more_fds]
            flasher = subprocess.Popen(argv, stdin=subprocess.DEVNULL, pass_fds=fds, start_new_session=True)
        while not waiter.wait(MAX_WAIT_S, [ended]):
            flasher.send_signal(signal.SIGCONT)  # in case a signal has stopped it
        flasher.wait()


@contextlib.contextmanager
def _memory_file() -> Iterator[int]:
    with open(os.memfd_create("gridsoak"), "rb", buffering=0) as file:
        fcntl.fcntl(file, fcntl.F_SETFL, os.O_APPEND)
        yield file.fileno()


def _text(fd: int) -> str:
    log, lines, size = BoundedLog(), Lines(), os.fstat(fd).st_size
    for offset in range(0, size, 65536):
        log.add(lines.feed(os.pread(fd, 65536, offset)))
    log.add(lines.flush())
    return plain_text(log.text())
