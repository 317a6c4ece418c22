"""A rank's process, as the job process sees it."""

import contextlib
import ctypes
import os
import signal
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from ..job import SetupError
from .rank import Seat

PR_SET_PDEATHSIG = 1


class RankProcess:
    def __init__(self, seat: Seat, work: Callable[[Seat], None]) -> None:
        self.rank, self.post = seat.rank, seat.post
        self.code: int | None = None
        self._steps, self._moved_s = 0, time.monotonic()
        parent = os.getpid()
        try:
            self.pid = os.fork()
        except OSError as error:
            raise SetupError(f"cannot start {seat.rank}: {error.strerror}") from None
        if not self.pid:
            _be_rank(seat, work, parent)

    def look(self) -> None:
        if self.code is None and (ended := os.waitpid(self.pid, os.WNOHANG))[0]:
            self.code = os.waitstatus_to_exitcode(ended[1])
        if (steps := self.post.steps) != self._steps:
            self._steps, self._moved_s = steps, time.monotonic()

    @property
    def waits(self) -> bool:
        return self._steps % 2 == 1

    @property
    def unmoved_s(self) -> float:
        return time.monotonic() - self._moved_s

    @property
    def is_stopped(self) -> bool:
        """Return whether a signal has stopped the rank.

        A debugger's stops don't count, as it stops every rank often.
        """
        with contextlib.suppress(OSError):
            return Path(f"/proc/{self.pid}/stat").read_bytes().rpartition(b") ")[2].startswith(b"T")
        return False

    def kill(self) -> None:
        if self.code is None:
            os.kill(self.pid, signal.SIGKILL)


def _be_rank(seat: Seat, work: Callable[[Seat], None], parent: int) -> NoReturn:
    code = 1
    try:
        ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        if os.getppid() == parent:  # else the parent died before that call
            print(f"{seat.rank} is process {os.getpid()}", flush=True)
            work(seat)
            code = 0
    except BaseException as error:
        is_setup = isinstance(error, SetupError | ImportError | MemoryError)
        text = " ".join(str(error).split())
        seat.post.tell("failed", text if isinstance(error, SetupError) else f"{type(error).__name__}: {text}", is_setup)
        traceback.print_exc()
        sys.stderr.flush()
    finally:
        os._exit(code)  # with no tearing down of the group, which can hang once a peer is gone
