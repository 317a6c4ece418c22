"""What passes between a rank and the job process that has forked it."""

import json
import mmap
import os
from collections.abc import Iterator
from contextlib import contextmanager

from ..job import MAX_TEXT

_STEPS, _STOP = range(2)


class Post:
    """One rank's link to its parent. Its state is in shared memory, which can be read even if the rank is stuck."""

    def __init__(self, pipe_fd: int, rank: int) -> None:
        self._pipe_fd, self._rank = pipe_fd, rank
        self._words = memoryview(mmap.mmap(-1, 16)).cast("q")

    @property
    def steps(self) -> int:
        """Return how often the rank has begun or ceased to wait for other ranks. The number is odd while it waits."""
        return self._words[_STEPS]

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Mark the rank as waiting. Use this around anything that another rank or a link can hold up."""
        self._words[_STEPS] += 1
        yield  # after an error the rank still counts as waiting, since it may only have lost its peer
        self._words[_STEPS] += 1

    @property
    def is_asked_to_stop(self) -> bool:
        return bool(self._words[_STOP])

    def ask_to_stop(self) -> None:
        self._words[_STOP] = 1

    def tell(self, *message: object) -> None:
        # All ranks share the pipe, so a message is kept short enough to be written atomically.
        parts = [p.encode("ascii", "replace").decode()[:MAX_TEXT] if isinstance(p, str) else p for p in message]
        os.write(self._pipe_fd, f"{json.dumps([self._rank, *parts])}\n".encode())
