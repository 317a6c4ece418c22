"""`memory` and `link` through ttnn. Words are written and compared on the host, so all of them cross the link."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..job import Job
from ..matmul.tenstorrent import open_mesh, require_all_chips
from ..matmul.tenstorrent_op import HAS_TORCH
from ..ttnn_import import ttnn
from .loop import WANTED_SHARE, Link, Memory
from .patterns import WORD_BYTES, Faults, Pattern, Words, compare

PART_WORDS = 2**22
SHAPE = [1, 1, PART_WORDS // 512, 1024]  # of 32-bit halves, in rows of 4 KiB, which ttnn deals out over the banks
MOCK_PARTS = 2


class Dram:
    """Writes and checks the same words on every chip of the mesh."""

    def __init__(self, mesh: Any) -> None:
        self._mesh = mesh

    def allocate(self) -> Any:
        form = {"dtype": ttnn.int32, "layout": ttnn.ROW_MAJOR_LAYOUT, "memory_config": ttnn.DRAM_MEMORY_CONFIG}
        return ttnn.empty(SHAPE, device=self._mesh, **form)

    def on_host(self, words: Words) -> Any:
        halves, layout = words.view(np.int32).reshape(SHAPE), ttnn.ROW_MAJOR_LAYOUT
        if HAS_TORCH:
            import torch

            mapper = ttnn.ReplicateTensorToMesh(self._mesh)
            return ttnn.from_torch(torch.from_numpy(halves), dtype=ttnn.int32, layout=layout, mesh_mapper=mapper)
        mapper = ttnn.replicate_tensor_to_mesh_mapper(self._mesh)
        return ttnn.Tensor(tensor=halves, data_type=ttnn.int32, layout=layout, mesh_mapper=mapper)

    def write(self, source: Any, part: Any) -> None:
        ttnn.copy_host_to_device_tensor(source, part)
        ttnn.synchronize_device(self._mesh)

    def by_chip(self, on_host: Any) -> dict[int, Words]:
        parts = ttnn.get_device_tensors(on_host)
        halves = (ttnn.to_torch(part).numpy() if HAS_TORCH else part.to_numpy() for part in parts)
        words = (np.ascontiguousarray(each).ravel().view(np.int64) for each in halves)
        return dict(zip(self._mesh.get_device_ids(), words, strict=True))

    def faults(self, on_host: Any, pattern: Pattern, first: int) -> Faults:
        expected = pattern.words(first, PART_WORDS)
        return sum((compare(found, expected, first, chip=c) for c, found in self.by_chip(on_host).items()), Faults())

    def head(self, on_host: Any, count: int) -> Words:
        return next(iter(self.by_chip(on_host).values()))[:count]


class TenstorrentMemory(Memory):
    metric = "through_host_gb_per_s"

    def __init__(self, mesh: Any, *, computes: bool) -> None:
        self._dram, self.chips, self.computes = Dram(mesh), mesh.get_num_devices(), computes
        view = ttnn.get_memory_view(mesh, ttnn.BufferType.DRAM)
        self.free_bytes = view.num_banks * view.total_bytes_free_per_bank
        self._parts = []
        try:
            for _ in range(int(WANTED_SHARE * self.free_bytes) // (PART_WORDS * WORD_BYTES)):
                self._parts.append(self._dram.allocate())
        except RuntimeError as error:
            if "Out of Memory" not in str(error):
                raise
        self.words = len(self._parts) * PART_WORDS

    def sweep(self, check: Pattern | None, write: Pattern | None, descending: bool) -> Iterator[Faults]:
        parts = list(enumerate(self._parts if self.computes else self._parts[:MOCK_PARTS]))
        for number, part in parts[:: -1 if descending else 1]:
            faults = self._dram.faults(part.cpu(), check, number * PART_WORDS) if check else Faults()
            if write:
                self._dram.write(self._dram.on_host(write.words(number * PART_WORDS, PART_WORDS)), part)
            yield faults

    def head(self, count: int) -> Words:
        return self._dram.head(self._parts[0].cpu(), count)


class TenstorrentLink(Link):
    """Copies in one direction at a time, as one command queue carries both. A fault of either shows on the way back."""

    words = PART_WORDS
    ways = ("to_device", "to_host")

    def __init__(self, mesh: Any, *, computes: bool) -> None:
        self._dram, self.chips, self.computes = Dram(mesh), mesh.get_num_devices(), computes
        self._sources = [self._dram.on_host(each.words(0, PART_WORDS)) for each in self.PATTERNS]
        self._part, self._arrived = self._dram.allocate(), None

    def copy(self, turn: int, ways: tuple[str, ...]) -> float:
        began_s = time.perf_counter()
        if ways == ("to_device",):
            self._dram.write(self._sources[turn], self._part)
        else:
            self._arrived = self._part.cpu()
        return time.perf_counter() - began_s

    def faults(self, turn: int, way: str) -> Faults:
        return self._dram.faults(self._arrived, self.PATTERNS[turn], 0) if way == "to_host" else Faults()

    def head(self, count: int) -> Words:
        return self._dram.head(self._arrived, count)


@contextmanager
def open_memory(options: dict[str, Any], job: Job) -> Iterator[Memory]:
    with _opened(options, job) as mesh:
        yield TenstorrentMemory(mesh, computes=not options["mock"])


@contextmanager
def open_link(options: dict[str, Any], job: Job) -> Iterator[Link]:
    with _opened(options, job) as mesh:
        yield TenstorrentLink(mesh, computes=not options["mock"])


@contextmanager
def _opened(options: dict[str, Any], job: Job) -> Iterator[Any]:
    mesh = open_mesh(options, job)
    try:
        require_all_chips(mesh, options)
        yield mesh
    finally:
        ttnn.close_mesh_device(mesh)
