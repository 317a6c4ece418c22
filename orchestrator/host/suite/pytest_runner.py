"""The guard's end of the pytest plug-in, workloads/pytest_plugin/gridsoak_pytest.py."""

import contextlib
import json
import os
import re
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from orchestrator import workloads
from orchestrator.host.attempt.launcher import Invocation
from orchestrator.host.attempt.output_parser import OutputParser
from orchestrator.host.clock import CLOCK
from orchestrator.host.process.program import Program
from orchestrator.host.suite.runner import Listing, Runner, Said
from orchestrator.model.orders import Launch
from orchestrator.model.status import Status
from orchestrator.model.suite import TEST
from orchestrator.model.untrusted import plain_text

MARK = "\x1egridsoak-suite "
PLUGIN = "gridsoak_pytest"
PLUGIN_FOLDER = os.path.join(workloads.FOLDER, "pytest_plugin")
_TIMEOUT_BANNER = re.compile(r"\+{3,} Timeout \+{3,}$", re.MULTILINE)  # before pytest-timeout ends the process


class Pytest(Runner):
    @staticmethod
    def program(invocation: Invocation, tests: Sequence[str] | None) -> Program:
        assert invocation.workload.suite
        program, prefix = invocation.program()
        words, stack = invocation.workload.suite.runner_words, invocation.context.stack
        runner, arguments = (program.argv[prefix:][part] for part in (slice(words or 1), slice(words or 1, None)))
        env = {"PYTHONUNBUFFERED": "1", **program.env}  # a row of dots is a sign of life too
        if not words and (stack.python or stack.wrap or not shutil.which("pytest", path=env.get("PATH"))):
            runner = [invocation.context.python_argv(invocation.params)[0], os.path.join(PLUGIN_FOLDER, f"{PLUGIN}.py")]
        else:
            env["PYTHONPATH"] = os.pathsep.join(filter(None, (env.get("PYTHONPATH"), PLUGIN_FOLDER)))
        end = arguments.index("--") if "--" in arguments else len(arguments)
        ours = ["--capture=no", f"--gridsoak={'list' if tests is None else 'serve'}"]  # last, so that they win
        argv = [*program.argv[:prefix], *runner, "-p", PLUGIN, *arguments[:end], *ours, *arguments[end:]]
        return replace(program, argv=argv, env=env)

    @staticmethod
    def listing(output: str, code: int) -> Listing | None:
        found = Listing({}, [])
        for _, message in _parts(output):
            match message:
                case "file", str(path):
                    found.files.append(path)
                case "test", str(name):
                    found.tests[plain_text(name)] = None  # a file that one device skips may run on another
                case ("listed",):
                    return found  # how it then ends is for a run to judge
        return None

    def begin(self, order: Launch, next_test: str | None) -> None:
        self.process.tell(json.dumps([order.point[TEST], next_test, order.is_last_test]))

    def read(self, said: Said, parser: OutputParser) -> None:
        while self.unread:
            for printed, message in _parts(self.unread.popleft()):
                (parser.log.add if said.is_over else parser.feed)(plain_text(printed) if said.is_over else printed)
                if said.began and _TIMEOUT_BANNER.search(printed):
                    parser.said_hung = parser.said_hung or "pytest-timeout ended it"
                _read_message(message, said, parser)


def _read_message(message: Any, said: Said, parser: OutputParser) -> None:
    match message:
        case "file", str(path):
            said.files.append(path)
        case ("ready",):
            said.is_ready = True
        case "began", str() | None as path:
            said.began, said.own_file = True, path
        case "limit", float() | None as limit_s, float(lead_s):
            said.limit_s, said.deadline_s = limit_s, limit_s and CLOCK.now_s() + limit_s + lead_s
        case "outcome", str(status), str() | None as reason, str() | None as expected if status in set(Status):
            said.add(Status(status), reason, expected)
            if status == Status.HUNG:
                parser.said_hung = reason
        case "property", str(name), float() | None as value, str(text):
            parser.add_property(name, value, text)
        case ("alive",):
            parser.printed_at_s = CLOCK.now_s()
        case "late_error", str(text):
            said.late_error = plain_text(text)
        case ("ended",):
            said.is_over, said.deadline_s = True, None


def _parts(text: str) -> Iterator[tuple[str, Any]]:
    """Yield each piece of printed text with the message that follows it.

    A message may begin in the middle of a line.
    """
    printed, *marked = text.split(MARK)
    for rest in marked:
        line, _, after = rest.partition("\n")
        message = None
        with contextlib.suppress(ValueError, RecursionError):
            message = json.loads(line)
        yield printed if printed.endswith("\n") or not printed else f"{printed}\n", message
        printed = after
    yield printed, None
