"""`memory` on a set of CPU cores, through numpy. It tests a modest share: the machine has other work."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..job import Job, SetupError
from .loop import Memory
from .patterns import WORD_BYTES, Faults, Pattern, Words, compare

SHARE, MAX_BYTES = 0.05, 256 * 2**20  # of the available memory, for each set of cores
BLOCK_WORDS = 2**15  # the expected words then stay in the cache


class HostMemory(Memory):
    def __init__(self, size_bytes: int) -> None:
        self.free_bytes, self.words = size_bytes, size_bytes // WORD_BYTES
        self.array = np.empty(self.words, np.int64)

    def sweep(self, check: Pattern | None, write: Pattern | None, descending: bool) -> Iterator[Faults]:
        for first in range(0, len(self.array), BLOCK_WORDS)[:: -1 if descending else 1]:
            block = self.array[first : first + BLOCK_WORDS]
            faults = compare(block, check.words(first, len(block)), first, block.ctypes.data) if check else Faults()
            if write:
                block[:] = write.words(first, len(block))
            yield faults

    def head(self, count: int) -> Words:
        return self.array[:count]


def _available_bytes() -> float:
    info = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    limit = Path("/sys/fs/cgroup/memory.max")  # a container's
    allowed = int(text) if limit.exists() and (text := limit.read_text().strip()).isdecimal() else math.inf
    return min(int(info["MemAvailable"].split()[0]) * 1024, allowed)


@contextmanager
def open_memory(options: dict[str, Any], job: Job) -> Iterator[Memory]:
    try:
        memory = HostMemory(int(min(MAX_BYTES, SHARE * _available_bytes())))
    except MemoryError as error:
        raise SetupError(f"its share of the memory could not be allocated: {error}") from None
    yield memory
