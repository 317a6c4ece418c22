"""Applies a user's pattern within a time limit, since a regular expression could hold up the watchdog for ever."""

import contextlib
import re
import signal
from collections.abc import Iterator, Sequence

WHOLE_LINES_LIMIT_S = 0.3  # of processor time, for one batch of output
WINDOWS_LIMIT_S = 3.0
WINDOW_CHARS = 128  # a match of up to this length is found whole

Matches = dict[int, list[re.Match[str]]]  # by line


class _TooSlow(Exception):
    pass


def _give_up(*_: object) -> None:
    raise _TooSlow


@contextlib.contextmanager
def _within(limit_s: float) -> Iterator[None]:
    """Raise _TooSlow after this much processor time. That works because `re` checks for signals as it backtracks."""
    signal.signal(signal.SIGVTALRM, _give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, limit_s)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)


class Pattern:
    def __init__(self, text: str) -> None:
        self.given_up = False
        self._regex = re.compile(text, re.MULTILINE)
        self._in_windows = False

    def scan(self, text: str) -> Matches:
        """Return the matches by line number.

        A pattern that is slow on long lines is applied to short windows from then on. If it is still slow, it is given
        up.
        """
        while not self.given_up:
            try:
                with _within(WINDOWS_LIMIT_S if self._in_windows else WHOLE_LINES_LIMIT_S):
                    return self._scan(text)
            except _TooSlow:
                self.given_up, self._in_windows = self._in_windows, True
        return {}

    def _scan(self, text: str) -> Matches:
        # One search of the whole text spares most output the slow way, line by line.
        if not (self._in_windows or self._regex.search(text)):
            return {}
        find = self._windows if self._in_windows else self._regex.finditer
        return {number: found for number, line in enumerate(text.split("\n")) if line and (found := list(find(line)))}

    def _windows(self, line: str) -> Sequence[re.Match[str]]:
        found: list[re.Match[str]] = []
        start = 0
        while start < len(line):
            end = start + 2 * WINDOW_CHARS
            # A match that touches the window's end may be cut short, and the next window has it whole.
            matches = [m for m in self._regex.finditer(line, start, end) if m.end() < end or end >= len(line)]
            found += matches
            start = len(line) if end >= len(line) else max([start + WINDOW_CHARS, *(m.end() for m in matches)])
        return found
