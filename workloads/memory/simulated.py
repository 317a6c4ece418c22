"""`memory` and `link` on the simulated back end: a small real array, at the model's speed."""

import random
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..job import Job
from .cpu import HostMemory
from .loop import Link, Memory
from .patterns import WORD_BYTES, Faults, Pattern, Words

SIZE_BYTES, REAL_BYTES = 12 * 2**30, 2**18
BAD_INDEX, BAD_BIT = 0x1234, 17


class _Clock:
    def __init__(self, options: dict[str, Any]) -> None:
        self.now_s = 0.0
        self._gb_per_s = options["gb_per_s"] * random.Random(options["seed"]).uniform(0.998, 1.002)
        time.sleep(options["cell_s"])

    def move(self, size_bytes: int) -> float:
        self.now_s += (seconds := float(size_bytes / self._gb_per_s / 1e9))
        return seconds


class SimulatedMemory(HostMemory):
    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__(REAL_BYTES)
        self.free_bytes, self.words = SIZE_BYTES, SIZE_BYTES // WORD_BYTES
        self._clock, self._stuck = _Clock(options), options["bad_word"] << BAD_BIT

    def sweep(self, check: Pattern | None, write: Pattern | None, descending: bool) -> Iterator[Faults]:
        self.array[BAD_INDEX] |= self._stuck
        self._clock.move(SIZE_BYTES * (bool(check) + bool(write)))
        return super().sweep(check, write, descending)

    def now_s(self) -> float:
        return self._clock.now_s


class SimulatedLink(Link):
    words = 2**24

    def __init__(self, options: dict[str, Any]) -> None:
        self._clock = _Clock(options)

    def copy(self, turn: int, ways: tuple[str, ...]) -> float:
        return self._clock.move(self.words * WORD_BYTES)

    def faults(self, turn: int, way: str) -> Faults:
        return Faults()

    def head(self, count: int) -> Words:
        return self.PATTERNS[1].words(0, count)

    def now_s(self) -> float:
        return self._clock.now_s


@contextmanager
def open_memory(options: dict[str, Any], job: Job) -> Iterator[Memory]:
    yield SimulatedMemory(options)


@contextmanager
def open_link(options: dict[str, Any], job: Job) -> Iterator[Link]:
    yield SimulatedLink(options)
