"""The process that runs a driver's hooks. It has a session of its own, and ends when the last of them has.

It reads pickles from its standard input: the `Settings`, and then each `Call`. For each call it writes one line of
JSON to its standard output: what went wrong, or null. It goes on when nobody reads them any more.
"""

import contextlib
import json
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from orchestrator.host.process.program import restore_default_signals
from orchestrator.model.secrecy import Secrets
from orchestrator.results.folder import open_in

LOG = "logs/hooks.log"
MAX_AT_ONCE = 64


@dataclass(frozen=True)
class Settings:
    folder: Path
    secrets: Secrets
    turn_s: float  # a hook that has run for this long goes on, and no longer counts against MAX_AT_ONCE


@dataclass(frozen=True)
class Call:
    name: str
    argv: list[str]
    cwd: str
    variables: dict[str, str]
    marker: Path | None = None  # a failure's marker file. Whoever removes it runs the hook, so that only one does


class Runner:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._turns = threading.Semaphore(MAX_AT_ONCE)
        self.waiting: queue.SimpleQueue[Call | None] = queue.SimpleQueue()
        threading.Thread(target=self._start_in_turn).start()

    def _start_in_turn(self) -> None:
        while call := self.waiting.get():
            self._turns.acquire()
            threading.Thread(target=self.run, args=(call,)).start()

    def run(self, call: Call) -> None:
        process, problem = None, None
        try:
            if self._claim(call):
                process = self._start(call)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(self._settings.turn_s)
        except (OSError, ValueError) as error:
            problem = f"`{call.name}` could not be started: {error}"
        if call.marker:
            self._turns.release()
        if process and (code := process.wait()):
            problem = f"`{call.name}` ended with exit code {code}: see {self._settings.folder / LOG}"
        with contextlib.suppress(OSError):
            os.write(sys.stdout.fileno(), f"{json.dumps(problem and self._settings.secrets.hide(problem))}\n".encode())

    def _claim(self, call: Call) -> bool:
        try:
            if call.marker:
                call.marker.unlink()
        except FileNotFoundError:
            return False
        return True

    def _start(self, call: Call) -> "subprocess.Popen[bytes]":
        process = subprocess.Popen(
            call.argv,
            cwd=call.cwd,
            env=os.environ | call.variables,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
        threading.Thread(target=self._copy_to_log, args=(process.stdout,)).start()
        return process

    def _copy_to_log(self, lines: Iterable[bytes]) -> None:
        for line in lines:
            with contextlib.suppress(OSError), open_in(self._settings.folder, LOG, "ab") as log:
                log.write(os.fsencode(self._settings.secrets.hide(os.fsdecode(line))))


def main() -> None:
    restore_default_signals(for_a_python=True)
    runner = Runner(pickle.load(sys.stdin.buffer))
    with contextlib.suppress(EOFError, pickle.UnpicklingError):  # the driver has ended, or died while writing
        while True:
            call = pickle.load(sys.stdin.buffer)
            if call.marker:
                runner.waiting.put(call)
            else:
                threading.Thread(target=runner.run, args=(call,)).start()
    runner.waiting.put(None)
    while others := [thread for thread in threading.enumerate() if thread is not threading.current_thread()]:
        with contextlib.suppress(RuntimeError):  # it is only just being started
            others[0].join()  # a Python that is exiting may start no more threads
