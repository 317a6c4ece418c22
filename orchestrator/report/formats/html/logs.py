"""As much of a log as the page has room for."""

import os
from pathlib import Path
from typing import NamedTuple

MAX_LOG_BYTES = 6000
HEAD_SHARE = 1 / 3  # the start says what was run, and the end how it failed


class Excerpt(NamedTuple):
    head: str  # empty where the tail is the whole log
    bytes_left_out: int
    tail: str


def size_of(file: str | Path) -> int:
    """Return the file's size in bytes, or 0 if it is not there."""
    try:
        return os.stat(file).st_size
    except OSError:
        return 0


def excerpt(file: Path, room_bytes: int = MAX_LOG_BYTES) -> Excerpt | None:
    """Return the start and the end of a log, cut at whole lines where possible. The middle is never read."""
    try:
        with file.open("rb") as log:
            size = os.fstat(log.fileno()).st_size
            if size <= room_bytes:
                return Excerpt("", 0, _text(log.read(room_bytes))) if size else None
            head = log.read(int(room_bytes * HEAD_SHARE))
            log.seek(size - room_bytes + len(head))
            tail = log.read(room_bytes - len(head))
    except OSError:
        return None
    head = head[: head.rfind(b"\n") + 1] or head
    tail = tail.partition(b"\n")[2] or tail
    return Excerpt(_text(head), size - len(head) - len(tail), _text(tail))


def _text(content: bytes) -> str:
    return "\n".join(content.decode("utf-8", errors="replace").splitlines())
