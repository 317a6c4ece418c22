"""A googletest program, read from the lines that it prints anyway. It can't be held between two tests."""

import re
from collections.abc import Sequence
from dataclasses import replace

from orchestrator.host.attempt.launcher import Invocation
from orchestrator.host.attempt.output_parser import OutputParser
from orchestrator.host.attempt.runner_lines import GTEST_LINE
from orchestrator.host.channel import Channel
from orchestrator.host.process.program import Program
from orchestrator.host.suite.runner import Listing, Runner, Said
from orchestrator.model.orders import Launch
from orchestrator.model.status import Status
from orchestrator.model.suite import TEST
from orchestrator.model.untrusted import plain_text
from orchestrator.model.words import one_line

REASON_LINES, MAX_REASON_CHARS = 8, 1000
# These flags are removed: with them googletest would hide a test's lines, end early, or run other tests than we ask.
_OURS = ("brief", "fail_fast", "print_time", "color", "output", "repeat", "shuffle", "total_shards", "shard_index")
_LISTED_SUITE = re.compile(r"([^\s.]+\.)(?:  # TypeParam = .*)?")
_LISTED_TEST = re.compile(r"  ([^\s.#]+)(?:  # GetParam\(\) = .*)?")
_FAILURE = re.compile(r"(?:^|\S:\d+|unknown file): Failure$")
_SKIP = re.compile(r"(?:^|\S:\d+|unknown file): Skipped$")
_THROWN = re.compile(r"C\+\+ exception.* thrown in (.+?)\.(?: |$)")
_START_OF_SUITE = re.compile(r"\[-{10}\] \d+ tests? from ([^\s,]+)")
_END_OF_SUITE = re.compile(r"\[-{10}\] \d+ tests? from \S+ \(\d+ ms total\)")
DISABLED = "it is disabled"
_RESULTS = {
    "OK": (Status.PASSED, None),
    "SKIPPED": (Status.UNSUPPORTED, "skipped"),
    "FAILED": (Status.MISMATCH, "googletest says that it failed"),
}


class Gtest(Runner):
    def __init__(self, channel: Channel) -> None:
        super().__init__(channel)
        self._test = ""
        self._message: list[str] | None = None  # the lines so far of a failure or a skip
        self._message_is_failure = self._has_result = self._is_last = False
        self._suite = ""  # the suite that began last. It is empty during the program's own set-up
        self._broken_suites: dict[str, str] = {}  # why their set-up failed. googletest then skips all their tests
        self._has_failure = False

    @staticmethod
    def program(invocation: Invocation, tests: Sequence[str] | None) -> Program:
        program, prefix = invocation.program()
        flags, variables = {f"--gtest_{name}" for name in _OURS}, {f"GTEST_{name.upper()}" for name in _OURS}
        own = [word for word in program.argv[prefix:] if word.partition("=")[0] not in flags]
        env = {name: value for name, value in program.env.items() if name not in variables}
        what = "--gtest_list_tests" if tests is None else f"--gtest_filter={':'.join(tests)}"
        return replace(program, argv=[*program.argv[:prefix], *own, "--gtest_color=no", what], env=env)

    @staticmethod
    def listing(output: str, code: int) -> Listing | None:
        tests: dict[str, str | None] = {}
        suite = None
        for line in plain_text(output).splitlines():
            if found := _LISTED_SUITE.fullmatch(line):
                suite = found[1]
            elif suite and (found := _LISTED_TEST.fullmatch(line)):
                is_disabled = re.search(r"(^|[/.])DISABLED_", name := suite + found[1])
                tests[name] = DISABLED if is_disabled else None
        return None if code and not tests else Listing(tests, [])

    def ended_badly(self, code: int) -> bool:
        return code not in (0, int(self._has_failure))

    def begin(self, order: Launch, next_test: str | None) -> None:
        self._test, self._has_result, self._is_last = order.point[TEST], False, next_test is None

    def read(self, said: Said, parser: OutputParser) -> None:
        """Read the current test's output.

        A test lasts until the next begins or its suite has been torn down, so a hang in between counts against it.
        """
        while self.unread:
            lines = self.unread.popleft().splitlines(keepends=True)
            was_over = said.is_over
            end = next((n for n, line in enumerate(lines) if not self._take(plain_text(line).rstrip(), said)), None)
            if was_over:
                parser.log.add(plain_text("".join(lines[:end])))
            else:
                parser.feed("".join(lines[:end]))
            if end is not None:
                self.unread.appendleft("".join(lines[end:]))
                return
        if self.process.code is not None:
            self._end_message(said)

    def _take(self, line: str, said: Said) -> bool:
        """Take in one line. Return False, and leave the line unused, if it belongs to the next test."""
        found = GTEST_LINE.search(line)
        is_failure, is_skip = _FAILURE.search(line), _SKIP.search(line)
        if found or is_failure or is_skip or line.startswith(("[---", "[===")):
            self._end_message(said)
        if start := _START_OF_SUITE.search(line):
            self._suite = start[1]
        self._has_failure |= bool(is_failure)
        if is_failure or is_skip:
            self._message, self._message_is_failure = [], bool(is_failure)
        elif self._message is not None and len(self._message) < REASON_LINES:
            self._message.append(line)
        if found and found[1] == "RUN":
            if found[2] == self._test and not said.began:
                said.began = True
            elif self._has_result or not said.began:
                if not said.began:
                    said.add(Status.ERROR, f"the program ran {found[2]} in its place")
                said.is_over = True
                return False
        elif found and found[2] == self._test and not self._has_result:
            self._has_result = True
            if found[1] != "FAILED" or said.status is None:
                said.add(*_RESULTS[found[1]])
            if fault := self._broken_suites.get("") or self._broken_suites.get(self._suite):
                said.add(Status.ERROR, fault)
        elif self._has_result and not said.is_over and _END_OF_SUITE.search(line):
            said.is_over = True
            return self._is_last
        return True

    def _end_message(self, said: Said) -> None:
        if self._message is None:
            return
        text, self._message = one_line(" ".join(self._message), MAX_REASON_CHARS), None
        thrown = _THROWN.search(text)
        if not self._message_is_failure:
            said.add(Status.UNSUPPORTED, f"skipped: {text}".rstrip(": "))
        elif not said.began:
            said.add(Status.ERROR, fault := f"in its {'suite' if self._suite else 'program'}'s set-up: {text}")
            self._broken_suites[self._suite] = fault
        elif self._has_result:
            said.add(Status.ERROR, f"in its suite's teardown: {text}")
        elif thrown:
            said.add(Status.CRASHED if thrown[1] == "the test body" else Status.ERROR, text)
        else:
            said.add(Status.MISMATCH, text)
