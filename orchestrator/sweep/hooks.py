"""`on_failure` and `on_finish`. Each has a session of its own, so that it holds up nothing and outlives the driver."""

import os
import subprocess
import time
import warnings
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path

from orchestrator.model.experiment import Command, Experiment
from orchestrator.model.placeholders import fill
from orchestrator.model.plural import count
from orchestrator.model.status import FAILURES
from orchestrator.results.history import Attempt

LOG = "logs/hooks.log"
MAX_AT_ONCE = 64
LAST_WAIT_S = 5.0  # at the driver's end, so that a quick hook is done when the command returns


class Hooks:
    def __init__(self, experiment: Experiment, folder: Path, notice: Callable[[str], None]) -> None:
        self._experiment, self._folder, self._notice = experiment, folder.absolute(), notice
        self._waiting: deque[dict[str, str]] = deque()
        self._running: list[tuple[str, subprocess.Popen[bytes]]] = []
        self._unsettled: dict[tuple[str, int], Attempt] = {}  # failures whose host has yet to have the last word
        self._said: set[str] = set()

    def attempt_ended(self, attempt: Attempt) -> None:
        self._unsettled.pop(key := (attempt.cell.id, attempt.number), None)
        if not (self._experiment.on_failure and attempt.outcome and attempt.outcome.status in FAILURES):
            return
        if attempt.provisional:
            self._unsettled[key] = attempt
        else:
            self._waiting.append(self._values(attempt))
            self.poll()

    def poll(self) -> None:
        for name, process in list(self._running):
            if (code := process.poll()) is not None:
                self._running.remove((name, process))
                if code:
                    self._say(f"`{name}` ended with exit code {code}: see {self._folder / LOG}")
        while self._waiting and len(self._running) < MAX_AT_ONCE:
            self._start("on_failure", self._experiment.on_failure, self._waiting.popleft())

    def finish(self) -> None:
        """Once the report is written, and the run's folder is free for another command."""
        self._waiting += map(self._values, self._unsettled.values())
        self.poll()
        self._start("on_finish", self._experiment.on_finish, {"run": str(self._folder)})
        in_a_job = self._experiment.lab.slurm  # its end would end the hooks
        deadline_s = time.monotonic() + (self._experiment.timeouts.command_s if in_a_job else LAST_WAIT_S)
        while self._running and time.monotonic() < deadline_s:
            time.sleep(0.02)
            self.poll()
        if self._running:
            self._say(f"{count(len(self._running), 'hook')} not finished yet, and left running")
        if self._waiting:
            self._say(f"`on_failure` was not run for {count(len(self._waiting), 'failure')}: earlier ones still run")
        with warnings.catch_warnings(action="ignore", category=ResourceWarning):
            self._running.clear()

    def _values(self, attempt: Attempt) -> dict[str, str]:
        cell, device, outcome = attempt.cell, attempt.cell.device, attempt.outcome
        assert outcome
        counts = {"iterations": attempt.length, "repeat": cell.repeat, "attempt": attempt.number, "cell_id": cell.id}
        return {
            "run": str(self._folder),
            "status": outcome.status.value,
            "reason": outcome.reason or "",
            "log": str(self._folder / attempt.log),
            "out": str(self._folder / attempt.artifacts),
            "host": device.host,
            "device": device.id,
            "board": device.board,
            "chips": str(device.chips),
        } | self._experiment.workloads[cell.workload].params_of(cell.point, **counts)

    def _start(self, name: str, command: Command | None, values: Mapping[str, str]) -> None:
        if command is None:
            return
        try:
            program, *arguments = (fill(argument, values) for argument in command.argv)
            (self._folder / LOG).parent.mkdir(exist_ok=True)
            with (self._folder / LOG).open("ab") as log:
                streams = {"stdin": subprocess.DEVNULL, "stdout": log.fileno(), "stderr": subprocess.STDOUT}
                argv = [os.path.expanduser(program), *arguments]
                process = subprocess.Popen(argv, cwd=command.folder, start_new_session=True, **streams)  # type: ignore[call-overload]
            self._running.append((name, process))
        except (OSError, ValueError, KeyError) as error:
            self._say(f"`{name}` could not be started: {error}")

    def _say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._notice(f"warning: {text}")
