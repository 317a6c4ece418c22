"""`memory` and `link` on an NVIDIA GPU."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch

from ..job import Job
from ..matmul.cuda import compiling, on_gpu
from .loop import WANTED_SHARE, Link, Memory
from .patterns import MAX_NAMED, WORD_BYTES, BadWord, Faults, Pattern, Words, compare, sweeps

BLOCK_WORDS = 1024
LARGEST_BYTES, SMALLEST_BYTES = 2**32, 2**25  # of one allocation
LINK_BYTES = 2**27


class Sweeper:
    def __init__(self) -> None:
        self._faults = torch.zeros(1 + 2 * MAX_NAMED, dtype=torch.int64, device="cuda")
        small = [torch.empty(BLOCK_WORDS, dtype=torch.int64, device="cuda")]
        with compiling():  # the kernels load while there is room for them
            for each in sweeps(0):
                self.sweep(small, *each)

    def sweep(
        self, parts: Sequence[torch.Tensor], check: Pattern | None, write: Pattern | None, descending: bool = False
    ) -> Faults:
        from .cuda_kernel import MIXED, NONE, PLAIN, sweep

        kinds = [NONE if each is None else MIXED if each.mixed else PLAIN for each in (check, write)]
        numbers = [number for each in (check, write) for number in ((each.step, each.offset) if each else (0, 0))]
        firsts = [sum(map(len, parts[:index])) for index in range(len(parts))]
        for first, part in list(zip(firsts, parts, strict=True))[:: -1 if descending else 1]:
            sweep[(len(part) // BLOCK_WORDS,)](part, self._faults, first, *numbers, *kinds, descending, BLOCK_WORDS)
        count, *pairs = self._faults.tolist()  # which waits for the GPU
        if not count:
            return Faults()
        self._faults.zero_()
        named = []
        for index, found in sorted(zip(pairs[: 2 * count : 2], pairs[1 : 2 * count : 2], strict=True)):
            first, part = max(((f, p) for f, p in zip(firsts, parts, strict=True) if f <= index), key=lambda e: e[0])
            named.append(BadWord(index, found, part.data_ptr() + (index - first) * WORD_BYTES))
        return Faults(count, tuple(named))


class CudaMemory(Memory):
    def __init__(self) -> None:
        self._sweeper = Sweeper()
        self.free_bytes = torch.cuda.mem_get_info()[0]
        self.parts: list[torch.Tensor] = []
        left, size = WANTED_SHARE * self.free_bytes, LARGEST_BYTES
        while size >= SMALLEST_BYTES:
            if size <= left and (part := _allocate(size)) is not None:
                self.parts.append(part)
                left -= size
            else:
                size //= 2
        self.words = sum(map(len, self.parts))

    def sweep(self, check: Pattern | None, write: Pattern | None, descending: bool) -> Iterator[Faults]:
        yield self._sweeper.sweep(self.parts, check, write, descending)

    def head(self, count: int) -> Words:
        return self.parts[0][:count].cpu().numpy()


def _allocate(size_bytes: int) -> torch.Tensor | None:
    try:
        return torch.empty(size_bytes // WORD_BYTES, dtype=torch.int64, device="cuda")
    except torch.cuda.OutOfMemoryError:
        return None


class CudaLink(Link):
    words = LINK_BYTES // WORD_BYTES

    def __init__(self) -> None:
        self._sweeper = Sweeper()
        self._on_host = [torch.from_numpy(each.words(0, self.words)).pin_memory() for each in self.PATTERNS]
        # The GPU writes its sources itself, so that a fault in one direction is not blamed on the other.
        self._on_device = [torch.empty(self.words, dtype=torch.int64, device="cuda") for _ in self.PATTERNS]
        for pattern, source in zip(self.PATTERNS, self._on_device, strict=True):
            self._sweeper.sweep([source], None, pattern)
        self.arrived = {
            "to_device": torch.zeros_like(self._on_device[0]),
            "to_host": torch.zeros(self.words, dtype=torch.int64).pin_memory(),
        }
        self._streams = {way: torch.cuda.Stream() for way in self.arrived}  # type: ignore[no-untyped-call]
        torch.cuda.synchronize()

    def copy(self, turn: int, ways: tuple[str, ...]) -> float:
        events = {way: [torch.cuda.Event(enable_timing=True) for _ in range(2)] for way in ways}  # type: ignore[no-untyped-call]
        for way in ways:
            source = (self._on_host if way == "to_device" else self._on_device)[turn]
            with torch.cuda.stream(self._streams[way]):
                events[way][0].record()
                self.arrived[way].copy_(source, non_blocking=True)
                events[way][1].record()
        torch.cuda.synchronize()
        return float(max(events[ways[0]][0].elapsed_time(end) for _, end in events.values())) / 1000

    def faults(self, turn: int, way: str) -> Faults:
        arrived = self.arrived[way]
        if way == "to_device":
            return self._sweeper.sweep([arrived], self.PATTERNS[turn], None)
        return compare(arrived.numpy(), self._on_host[turn].numpy(), 0, arrived.data_ptr())

    def head(self, count: int) -> Words:
        return self.arrived["to_host"][:count].numpy()


@contextmanager
def open_memory(options: dict[str, Any], job: Job) -> Iterator[Memory]:
    with on_gpu(options["uuid"]):
        yield CudaMemory()


@contextmanager
def open_link(options: dict[str, Any], job: Job) -> Iterator[Link]:
    _move_to_socket(options.get("local_cpus", ()), job)
    with on_gpu(options["uuid"]):
        yield CudaLink()


def _move_to_socket(local_cpus: Sequence[int], job: Job) -> None:
    """Move this process to the GPU's socket. Linux gives it memory there, and a copy from another socket is slower."""
    if allowed := os.sched_getaffinity(0).intersection(local_cpus):
        os.sched_setaffinity(0, allowed)
    elif local_cpus:
        job.note("socket", "other")
        print("no CPU of this GPU's socket is allowed to this process, so the copies cross sockets", flush=True)
