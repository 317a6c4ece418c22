"""A process's output: split into lines as a terminal would show them, and kept within a bound."""

import codecs
from collections import deque

from orchestrator.model.untrusted import without_escapes

LOG_END_CHARS = 256 * 1024
MAX_LINE_CHARS = 64 * 1024
_OVERLAP_CHARS = 4096


class Lines:
    """Turns bytes into whole lines. A carriage return ends a line, and colour codes are dropped."""

    def __init__(self) -> None:
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
        self.partial = ""
        self.uncut: BoundedLog | None = None  # if set, this log also gets the text, with its long lines whole

    def feed(self, data: bytes) -> str:
        new = self._decoder.decode(data).replace("\r\n", "\n").replace("\r", "\n")
        if self.uncut:
            self.uncut.add(new)
        text = self.partial + new
        whole, newline, self.partial = text.rpartition("\n")
        whole += newline
        if len(self.partial) > MAX_LINE_CHARS:
            # An endless line is cut, and the cut's surroundings repeated, so that no match is split by it.
            whole += self.partial + "\n"
            self.partial = self.partial[-_OVERLAP_CHARS:]
        return without_escapes(whole)

    def flush(self) -> str:
        return self.feed(b"\n") if self.partial else ""


class BoundedLog:
    """The head and the tail of a text of any length."""

    def __init__(self, end_chars: int = LOG_END_CHARS) -> None:
        self.length = 0
        self._end_chars = end_chars
        self._head: list[str] = []
        self._tail: deque[str] = deque()
        self._tail_length = 0

    def add(self, text: str) -> None:
        room = max(0, self._end_chars - self.length)
        self.length += len(text)
        if room:
            self._head.append(text[:room])
        if rest := text[room:]:
            self._tail.append(rest)
            self._tail_length += len(rest)
            while self._tail_length - len(self._tail[0]) >= self._end_chars:
                self._tail_length -= len(self._tail.popleft())

    def text(self) -> str:
        tail = "".join(self._tail)[-self._end_chars :]
        left_out = self.length - self._end_chars - len(tail)
        return "".join(self._head) + (f"\n[{left_out:,} characters left out]\n" if left_out > 0 else "") + tail


def last_line(text: str) -> str:
    return text.strip().rpartition("\n")[2].strip()[:300]
