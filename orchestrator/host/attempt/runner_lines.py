"""What pytest and googletest say of their tests in a plain command's output. Their exit codes say too little.

Both exit with 0 when every test was skipped, googletest also when none ran, and pytest on an xfail.
"""

import re
from collections import Counter

from orchestrator.model.plural import count
from orchestrator.model.status import FAILURES, Status

# A test may leave its last line unfinished, so these patterns can match in the middle of a line.
GTEST_LINE = re.compile(r"\[ +(RUN|OK|FAILED|SKIPPED) +\] ([^\s,]+\.[^\s,]+)")
_GTEST_END = re.compile(r"\[==========\] (\d+) tests? from \d+ test (?:suite|case)s? ran")
_GTEST_COUNT = re.compile(r"\[ +(PASSED|FAILED|SKIPPED) +\] (\d+) tests?[.,]")
_GTEST_SET_UP = "[----------] Global test environment set-up."  # left out with --gtest_brief, as each test's start is
_PYTEST_COUNT = r"\d+ (?:subtests )?(?:passed|failed|skipped|xfailed|xpassed|deselected|errors?|warnings?|reruns?)"
_PYTEST_SUMMARY = rf"(?:{_PYTEST_COUNT}, )*{_PYTEST_COUNT}|no tests ran|(?:no|[\d/]+) tests? collected.{{,40}}"
_PYTEST_END = re.compile(rf"^(?:=+ )?({_PYTEST_SUMMARY}) in [\d.]+s(?: \(.{{,20}}\))?(?: =+)?$", re.MULTILINE)
_PYTEST_MISUSE_CODES = (2, 3, 4, 5)  # it could not collect, failed itself, was given a wrong flag, or selected nothing


class RunnerLines:
    def __init__(self) -> None:
        self.open_test: str | None = None  # a test that googletest has begun and not ended
        self._counts: Counter[str] = Counter()
        self._has_summary = self._is_pytest = self._names_each_test = False

    @property
    def expected_to_fail(self) -> str | None:
        xfailed = self._counts["xfailed"]
        return f"xfail: pytest reports {count(xfailed, 'expected failure')}" if xfailed else None

    def feed(self, text: str) -> None:
        if "[ " in text or "[==" in text or "[--" in text:
            for word, test in GTEST_LINE.findall(text):
                self.open_test = test if word == "RUN" else None
                self._counts["begun"] += word == "RUN"
            self._has_summary |= bool(_GTEST_END.search(text))
            self._names_each_test |= _GTEST_SET_UP in text
            for word, amount in _GTEST_COUNT.findall(text):
                self._counts[word.casefold()] += int(amount)
        for summary in _PYTEST_END.findall(text) if " in " in text else ():
            self._has_summary = self._is_pytest = True
            self._counts.update({word.removesuffix("s"): int(n) for n, word in re.findall(r"(\d+) (\w+)", summary)})

    def amend(self, status: Status, reason: str | None, code: int | None) -> tuple[Status, str | None]:
        """Correct a status and its reason by what the runner printed. `code` is None if the guard ended the command."""
        counts = self._counts
        if self.open_test and status in (*FAILURES, Status.TIMED_OUT):
            return status, f"in {self.open_test}: {reason}"
        is_set_up = code in _PYTEST_MISUSE_CODES or (code == 1 and counts["error"])
        if status is Status.CRASHED and self._is_pytest and is_set_up and not counts["failed"]:
            return Status.ERROR, reason
        if status is not Status.PASSED or code is None:
            return status, reason
        if self.open_test:
            return Status.ERROR, f"exit code 0 in the middle of {self.open_test}"
        return self._after_exit_code_0() if self._has_summary else (status, reason)

    def _after_exit_code_0(self) -> tuple[Status, str | None]:
        """Judge by the runner's summary, since a pipe may have hidden the runner's own exit code."""
        counts = self._counts
        if counts["failed"]:
            return Status.MISMATCH, f"exit code 0, but its output says that {count(counts['failed'], 'test')} failed"
        if counts["error"]:
            return Status.ERROR, f"exit code 0, but pytest reports {count(counts['error'], 'error')}"
        if counts["xfailed"]:
            return Status.MISMATCH, self.expected_to_fail
        # Where its own set-up has skipped everything, googletest begins no test, and counts them all as passed.
        none_was_begun = self._names_each_test and not (counts["begun"] or self._is_pytest)
        if (counts["passed"] or counts["xpassed"]) and not none_was_begun:
            return Status.PASSED, None
        if counts["skipped"] or counts["passed"]:
            return Status.UNSUPPORTED, "every test that it selects was skipped"
        return Status.ERROR, "exit code 0, but no test ran. Check its filter"
