"""One host's part of a job: starts its ranks, watches them, and speaks for them to the guard."""

import json
import math
import os
import select
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any

from ..job import Job, SetupError, Stopped
from .group import METRIC, Group
from .post import Post
from .process import RankProcess
from .rank import Seat
from .settings import Settings
from .stillness import Stillness
from .store import Server

POLL_S = 0.05
# These are arbitrary.
SETTLE_S = 0.5  # the wait after a first failure, which may only be the result of another
STOP_S = 3.0  # for the ranks to agree on an end, once they were asked to or one was wrong
LATE_START_S = 10.0  # another host may be this much later, before that counts towards the stall limit
REAP_S = 5.0  # a rank that is stuck in a driver outlives SIGKILL, and is then left to the guard


def run_part(job: Job, group: Group, settings: Settings, work: Callable[[Seat], None]) -> None:
    """Run and watch this host's ranks. Each runs `work` in a fork, so this process must not have opened a device."""
    job.note("ranks", str(group.size))
    job.note("size_bytes", str(settings.size_bytes))
    with ExitStack() as stack:
        server = stack.enter_context(closing(Server(group))) if group.is_first else None
        from_ranks, to_part = os.pipe()
        for fd in (from_ranks, to_part):
            stack.callback(os.close, fd)
        part = stack.enter_context(closing(_Part(job, group, settings, from_ranks)))
        for rank in group.ranks:
            seat = Seat(rank, group, settings, job.iterations, Post(to_part, rank.number))
            part.processes[rank.number] = RankProcess(seat, work)
        if server:
            server.start()
        part.watch()


class _Part:
    def __init__(self, job: Job, group: Group, settings: Settings, pipe_fd: int) -> None:
        self.processes: dict[int, RankProcess] = {}
        self._job, self._group, self._settings, self._pipe_fd = job, group, settings, pipe_fd
        self._stillness = Stillness(job, group.nodes)
        self._unread = b""
        self._ready, self._ended = 0, 0  # counts of ranks
        self._excused_until_s = math.inf
        self._gives_up_s = math.inf
        self._done, self._warm_s = 0, 0.0
        self._timed, self._busy_s = 0, 0.0
        self._was_stopped = self._is_blamed = False
        self._wrong_sum: str | None = None  # held back, since a rank may yet be named for it
        self._errors: list[Exception] = []

    def watch(self) -> None:
        processes = list(self.processes.values())
        while time.monotonic() < self._gives_up_s and any(each.code is None for each in processes):
            select.select([self._pipe_fd], [], [], POLL_S if self._ended < len(processes) else POLL_S / 10)
            for each in processes:
                each.look()
            self._read()
            self._name_still_ranks(processes)
            self._show_life()
        self._conclude(processes)

    def close(self) -> None:
        if self._wrong_sum and not self._is_blamed:
            self._job.mismatch(self._wrong_sum)
        if self._busy_s and self._gives_speed:
            self._job.metric(METRIC, self._speed(self._timed, self._busy_s), better="higher")
        for each in self.processes.values():
            each.kill()
        deadline_s = time.monotonic() + REAP_S
        for each in self.processes.values():
            while each.code is None and time.monotonic() < deadline_s:
                time.sleep(POLL_S / 10)
                each.look()

    def _read(self) -> None:
        while select.select([self._pipe_fd], [], [], 0)[0]:
            *lines, self._unread = (self._unread + os.read(self._pipe_fd, 65536)).split(b"\n")
            for number, *message in map(json.loads, lines):
                self._hear(self.processes[number], *message)

    def _hear(self, process: RankProcess, *message: Any) -> None:
        match message:
            case ("ready",):
                self._ready += 1
                self._excused_until_s = time.monotonic() + LATE_START_S
            case ("met",):
                self._excused_until_s = 0.0
            case "piece", done, count, busy_s if done > self._done:
                self._count(done, count, busy_s)
            case "wrong", text, is_to_blame:
                self._give_up_in(STOP_S)
                self._wrong_sum = self._wrong_sum or text
                if is_to_blame:
                    self._is_blamed = True
                    self._job.mismatch(text, process.rank.chip)
            case "failed", text, is_setup:
                self._errors.append((SetupError if is_setup else RuntimeError)(f"{process.rank}: {text}"))
            case "ended", was_stopped:
                self._ended += 1
                self._was_stopped |= was_stopped

    def _count(self, done: int, count: int, busy_s: float) -> None:
        """Record a piece's time. The first iteration is the warm-up, and gives a speed only if it is the only one."""
        if self._done == 1:
            self._timed, self._busy_s = 0, 0.0
        self._timed += count
        self._busy_s += busy_s
        if not self._done:
            self._warm_s = time.monotonic()
        elif busy_s and self._gives_speed:
            self._job.send("speed", METRIC, self._speed(count, busy_s), time.monotonic() - self._warm_s)
        self._done = done

    @property
    def _gives_speed(self) -> bool:
        return self._group.is_first and self._group.size > 1

    def _speed(self, iterations: int, busy_s: float) -> float:
        return self._group.bus_gb_per_s(iterations * self._settings.size_bytes, busy_s)

    def _name_still_ranks(self, processes: list[RankProcess]) -> None:
        if not any(each.code for each in processes):
            self._stillness.look(processes)
            return
        self._give_up_in(SETTLE_S)
        # Name killed ranks at once, before another host's failure ends this part. SIGTERM doesn't count, since the
        # guard sends that to all ranks, one by one.
        if killed := {each.rank.chip for each in processes if (each.code or 0) < 0 and each.code != -signal.SIGTERM}:
            self._stillness.name(killed)

    def _show_life(self) -> None:
        """Report progress as soon as this host's ranks are ready, since a dead link may stall their first iteration."""
        if self._ready < len(self.processes):
            return
        if time.monotonic() < self._excused_until_s:
            self._job.send("alive")
        try:
            self._job.progress(self._done)
        except Stopped:  # to end them here would look like a crash on the other hosts
            self._was_stopped = True
            self._give_up_in(STOP_S)
            for each in self.processes.values():
                each.post.ask_to_stop()

    def _give_up_in(self, seconds: float) -> None:
        self._gives_up_s = min(self._gives_up_s, time.monotonic() + seconds)

    def _conclude(self, processes: list[RankProcess]) -> None:
        if killed := [each for each in processes if (each.code or 0) < 0]:
            self._stillness.name({each.rank.chip for each in killed})
            number = -(killed[0].code or 0)
            raise RuntimeError(f"{killed[0].rank} died of signal {number} ({signal.strsignal(number)})")
        if self._was_stopped and self._done < self._job.iterations:
            raise Stopped
        if self._errors:
            raise next((each for each in self._errors if isinstance(each, SetupError)), self._errors[0])
        if self._ended < len(processes) and not self._wrong_sum:
            first = max(processes, key=lambda each: each.code or 0)
            raise RuntimeError(f"{first.rank} ended with exit code {first.code} before its work was done")
