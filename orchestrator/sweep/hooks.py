"""Runs the hooks `on_failure` and `on_finish`. They hold up nothing, and outlive the driver.

A failure leaves a marker in the run's folder until its hook is started. So where a machine goes down with hooks still
waiting, the next driver runs them.
"""

import contextlib
import json
import os
import pickle
import select
import subprocess
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path

from orchestrator.host.process.program import python_argv
from orchestrator.model.cell import Outcome
from orchestrator.model.experiment import Command
from orchestrator.model.placeholders import fill
from orchestrator.model.plural import count
from orchestrator.model.scripts import code_positions
from orchestrator.model.secrecy import Secrets
from orchestrator.model.status import FAILURES
from orchestrator.results.cells import Attempt
from orchestrator.results.folder import open_in
from orchestrator.results.history import History
from orchestrator.results.journal import writing
from orchestrator.sweep.hook_runner import Call, Settings

DUE = "hooks-due"
LAST_WAIT_S = 5.0  # at the driver's end, so that a quick hook is done when the command returns


class Hooks:
    def __init__(self, history: History, folder: Path, notice: Callable[[str], None]) -> None:
        self._history, self._experiment = history, history.created.experiment
        self._folder, self._notice = folder.absolute(), notice
        self._runner: subprocess.Popen[bytes] | None = None
        self._unanswered = 0
        self._sent: set[str] = set()  # the markers whose hooks were handed to the runner
        self._said: set[str] = set()

    def attempt_will_end(self, outcome: Outcome) -> None:
        """Leave a marker for a new failure. Call this before the outcome is recorded.

        The outcome may replace a provisional failure, whose hook may have run already.
        """
        earlier = self._history.attempt(outcome.cell_id, outcome.attempt).outcome
        if self._experiment.on_failure and _is_failure(outcome) and not _is_failure(earlier):
            with writing(self._folder):
                open_in(self._folder, _marker(outcome), "wb").close()

    def attempt_ended(self, attempt: Attempt) -> None:
        if not attempt.provisional:  # else its host may still replace the outcome
            self._run_if_due(attempt)

    def run_those_due(self, *, provisional_too: bool = False) -> None:
        if self._experiment.on_failure and any((self._folder / DUE).glob("*")):
            for attempt in self._history.attempts:
                if provisional_too or not attempt.provisional:
                    self._run_if_due(attempt)

    def poll(self, wait_s: float = 0) -> None:
        while self._runner and self._runner.stdout and select.select([self._runner.stdout], [], [], wait_s)[0]:
            if not (line := self._runner.stdout.readline()):
                self._let_go()  # it was killed. The next call starts another
                return
            self._unanswered, wait_s = self._unanswered - 1, 0
            if problem := json.loads(line):
                self._say(problem)

    def finish(self, *, driver_ran: bool = True) -> None:
        """Run the remaining hooks, and wait briefly for them.

        Call this once the report is written, and the run's folder is free for another command.
        """
        self.poll()
        self.run_those_due(provisional_too=True)
        if driver_ran and self._experiment.on_finish:
            self._call("on_finish", self._experiment.on_finish, {"run": str(self._folder)})
        in_a_job = self._experiment.lab.slurm  # the end of a Slurm job would end the hooks
        deadline_s = time.monotonic() + (self._experiment.timeouts.command_s if in_a_job else LAST_WAIT_S)
        while self._unanswered and (left_s := deadline_s - time.monotonic()) > 0:
            self.poll(left_s)
        if self._unanswered:
            self._say(f"{count(self._unanswered, 'hook')} not finished yet, and left running")
        self._let_go()

    def _run_if_due(self, attempt: Attempt) -> None:
        hook, outcome = self._experiment.on_failure, attempt.outcome
        if hook and outcome and _is_failure(outcome) and (marker := _marker(outcome)) not in self._sent:
            self._sent.add(marker)
            if (self._folder / marker).exists():
                self._call("on_failure", hook, self._values(attempt, outcome), self._folder / marker)

    def _values(self, attempt: Attempt, outcome: Outcome) -> dict[str, str]:
        cell, reason = attempt.cell, outcome.reason or ""
        blamed = list(dict.fromkeys(filter(None, attempt.faulty_members)))
        counts = {
            "iterations": attempt.conditions.length,
            "repeat": cell.repeat,
            "attempt": attempt.number,
            "cell_id": cell.id,
        }
        return {
            "run": str(self._folder),
            "status": outcome.status.value,
            # As an argument it must not pass for a flag, or for the name of a file to send, as curl reads "@".
            "reason": f" {reason}" if reason.startswith(("-", "@")) else reason,
            "log": str(self._folder / attempt.log),
            "out": str(self._folder / attempt.artifacts),
            "host": cell.host,
            "device": ",".join(blamed or (device.id for device in cell.members)),
            "board": cell.board,
            "chips": str(sum(device.chips for device in cell.members)),
        } | self._experiment.workloads[cell.workload].params_of(cell.point, **counts)

    def _call(self, name: str, command: Command, values: Mapping[str, str], marker: Path | None = None) -> None:
        # A new experiment with {reason} in a script is refused. A stored run may still have one.
        code, for_code = code_positions(command.argv), {**values, "reason": values.get("status", "")}
        try:
            program, *arguments = (fill(text, for_code if i in code else values) for i, text in enumerate(command.argv))
            variables = {"GRIDSOAK_REASON": values["reason"]} if marker else {}
            self._post(Call(name, [os.path.expanduser(program), *arguments], command.folder, variables, marker))
            self._unanswered += 1
        except (OSError, KeyError) as error:
            self._say(f"`{name}` could not be started: {error}")

    def _post(self, message: Call | Settings) -> None:
        self.poll()
        if self._runner is None:
            self._runner = subprocess.Popen(
                python_argv("orchestrator.sweep.hook_runner"),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                bufsize=0,
                cwd="/",
                start_new_session=True,
            )
            secrets = Secrets(self._experiment, os.environ)
            self._post(Settings(self._folder, secrets, self._experiment.timeouts.command_s))
        assert self._runner.stdin
        data = pickle.dumps(message)
        while data:
            data = data[self._runner.stdin.write(data) :]

    def _let_go(self) -> None:
        """Disconnect from the runner, which goes on with the calls that it has been given."""
        if self._runner:
            for stream in filter(None, (self._runner.stdin, self._runner.stdout)):
                stream.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._runner.wait(0 if self._unanswered else 1)  # for the last lines of the log
        with warnings.catch_warnings(action="ignore", category=ResourceWarning):
            self._runner, self._unanswered, self._sent = None, 0, set()

    def _say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._notice(f"warning: {text}")


def _is_failure(outcome: Outcome | None) -> bool:
    return outcome is not None and outcome.status in FAILURES


def _marker(outcome: Outcome) -> str:
    return f"{DUE}/{outcome.cell_id}-{outcome.attempt}"
