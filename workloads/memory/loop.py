"""The loops of `memory` and `link`, and what each asks of a back end."""

import hashlib
import math
import statistics
import time
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing

from ..job import Job, SetupError
from ..units import parse_duration_s
from .patterns import WORD_BYTES, Faults, Pattern, Words, random_pattern, sweeps

LEAST_SHARE, WANTED_SHARE = 0.9, 0.96  # of the free memory
DIGESTED_WORDS = 4096
MAX_KEPT_SPEEDS = 100_000
WAYS = {"to_device": ("to_device",), "to_host": ("to_host",), "both": ("to_device", "to_host")}


class Engine(ABC):
    words: int  # in the memory under test, or in one copy
    chips = 1
    computes = True  # False for a mock device, whose time and content mean nothing

    def now_s(self) -> float:
        return time.perf_counter()

    @abstractmethod
    def head(self, count: int) -> Words:
        """Return the first `count` words, as they were last read back."""


class Memory(Engine):
    free_bytes: int  # what was free before it allocated; on a CPU, its share of that
    metric = "memory_gb_per_s"

    @abstractmethod
    def sweep(self, check: Pattern | None, write: Pattern | None, descending: bool) -> Iterator[Faults]:
        """Check each word and write it anew.

        Yield faults often enough to show life, and a last time when all is done.
        """


class Link(Engine):
    PATTERNS = (random_pattern(0), random_pattern(1))  # used in turn, so that a copy that did nothing shows
    ways: tuple[str, ...] = tuple(WAYS)

    @abstractmethod
    def copy(self, turn: int, ways: tuple[str, ...]) -> float:
        """Copy `PATTERNS[turn]` in all these directions at once, and return the seconds that it took."""

    @abstractmethod
    def faults(self, turn: int, way: str) -> Faults:
        """Return the bad words in the last copy that went in this direction."""


def check_memory(memory: Memory, job: Job) -> None:
    size = memory.words * WORD_BYTES
    if not size or size < LEAST_SHARE * memory.free_bytes:
        raise SetupError(f"only {size >> 20:,} of {memory.free_bytes >> 20:,} free MiB could be allocated")
    job.note("tested", f"{size >> 20:,} of {memory.free_bytes >> 20:,} free MiB")
    job.metric("tested_gb", size * memory.chips / 1e9, better="none")
    with closing(_Run(memory, job)) as run:
        for iteration in run.iterations():
            moved, busy_s = 0, 0.0
            for check, write, descending in sweeps(iteration):
                faults, began_s = Faults(), memory.now_s()
                for found in memory.sweep(check, write, descending):
                    faults += found
                    run.alive()
                busy_s += memory.now_s() - began_s
                moved += size * memory.chips * (bool(check) + bool(write))
                if check:
                    run.report(faults, check, check.name)
            run.speed(memory.metric, moved, busy_s)


def check_link(link: Link, job: Job) -> None:
    job.note("copy", f"{link.words * WORD_BYTES >> 20} MiB")
    with closing(_Run(link, job)) as run:
        turns = dict.fromkeys(WAYS["both"], 1)
        for _ in run.iterations():
            for name in link.ways:
                ways = WAYS[name]
                turns |= dict.fromkeys(ways, turn := 1 - turns[ways[0]])
                seconds = link.copy(turn, ways)
                run.speed(f"{name}_gb_per_s", link.words * WORD_BYTES * link.chips * len(ways), seconds)
                for way in ways:
                    what = f"copy {way.replace('_', ' the ')}{', both ways at once' if name == 'both' else ''}"
                    run.report(link.faults(turn, way), link.PATTERNS[turn], what)
                run.alive()


class _Run:
    """Reports the progress, mismatches and speeds of one attempt."""

    def __init__(self, engine: Engine, job: Job) -> None:
        self._engine, self._job = engine, job
        self._speeds: dict[str, list[float]] = defaultdict(list)
        self._done, self._failed = 0, False
        self._began_s = self._alive_s = 0.0

    def iterations(self) -> Iterator[int]:
        """Yield the number of each iteration.

        The first is the warm-up, and gives a speed only if it is the only one.
        """
        engine, job = self._engine, self._job
        duration_s = parse_duration_s(job.params["duration"]) if "duration" in job.params else math.inf
        if not engine.computes:
            job.note("output", "not checked: the device computes nothing")
        self._began_s = engine.now_s()
        while self._done < job.iterations and not self._failed:
            yield self._done
            self._done += 1
            if self._done == 1:
                if engine.computes:
                    job.send("digest", hashlib.sha256(engine.head(DIGESTED_WORDS).tobytes()).hexdigest()[:32], "")
                if not self._failed:
                    time.sleep(max(0.0, -job.meet()))
                self._began_s = engine.now_s()
            job.progress(self._done)
            if engine.now_s() - self._began_s >= duration_s:
                break

    def alive(self) -> None:
        """Send a sign of life, at most ten times a second, since one iteration may take minutes."""
        if time.monotonic() - self._alive_s > 0.1:
            self._alive_s = time.monotonic()
            self._job.send("alive")
            self._job.progress(self._done)

    def report(self, faults: Faults, pattern: Pattern, what: str) -> None:
        for word in faults.first if self._engine.computes else ():
            more = f"; {faults.count:,} bad words in all" if faults.count > 1 else ""
            self._job.mismatch(f"{what}: {word.describe(pattern)}{more}", word.chip)
            self._failed = True

    def speed(self, metric: str, moved_bytes: int, seconds: float) -> None:
        if self._engine.computes and seconds > 0 and len(self._speeds[metric]) < MAX_KEPT_SPEEDS:
            self._speeds[metric].append(speed := moved_bytes / seconds / 1e9)
            if self._done:
                self._job.send("speed", metric, speed, self._engine.now_s() - self._began_s)

    def close(self) -> None:
        for metric, speeds in self._speeds.items():
            self._job.metric(metric, statistics.median(speeds[1:] or speeds), better="higher")
