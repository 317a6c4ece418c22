"""`memory` and `link` on this machine's first GPU, taking turns with torch's copies: python -m benchmarks.gpu_memory"""

import statistics
import time
from collections.abc import Callable
from functools import partial

import torch

from workloads.memory.cuda import CudaLink, CudaMemory
from workloads.memory.loop import WAYS
from workloads.memory.patterns import WORD_BYTES, sweeps

ROUNDS = 9


def seconds(work: Callable[[], object], times: int = 1) -> float:
    torch.cuda.synchronize()
    began_s = time.perf_counter()
    for _ in range(times):
        work()
    torch.cuda.synchronize()
    return (time.perf_counter() - began_s) / times


def race(what: str, ours: Callable[[], float], theirs: Callable[[], float], target: float) -> None:
    """Each gives bytes a second."""
    rounds = [(ours(), theirs()) for _ in range(ROUNDS + 1)][1:]
    own, other = (statistics.median(speeds) / 1e9 for speeds in zip(*rounds, strict=True))
    ratio = statistics.median(a / b for a, b in rounds)
    print(f"{what}: {own:,.1f} / {other:,.1f} GB/s, ratio {ratio:.3f}{'' if ratio >= target else f', under {target}'}")


def link() -> None:
    engine = CudaLink()
    size = engine.words * WORD_BYTES
    pairs = {
        way: [torch.empty(size, dtype=torch.uint8, device="cuda"), torch.empty(size, dtype=torch.uint8).pin_memory()]
        for way in WAYS["both"]
    }
    pairs["to_host"].reverse()
    streams = {way: torch.cuda.Stream() for way in pairs}

    def copy(ways: tuple[str, ...]) -> None:
        for way in ways:
            with torch.cuda.stream(streams[way]):
                pairs[way][0].copy_(pairs[way][1], non_blocking=True)

    def ours(ways: tuple[str, ...]) -> float:
        speeds = []
        for turn in (0, 1, 0, 1, 0):  # with its checks in between, as in an attempt
            speeds.append(len(ways) * size / engine.copy(turn, ways))
            assert not any(engine.faults(turn, way).count for way in ways)
        return statistics.median(speeds)

    def theirs(ways: tuple[str, ...]) -> float:
        return len(ways) * size / seconds(partial(copy, ways), 10)

    for name, ways in WAYS.items():
        race(f"link {name} / torch's pinned copy", partial(ours, ways), partial(theirs, ways), 0.97)


def memory() -> None:
    engine = CudaMemory()
    size = engine.words * WORD_BYTES
    print(f"memory: {size / engine.free_bytes:.1%} of {engine.free_bytes / 2**30:.1f} free GiB")

    def iteration() -> None:
        assert not any(faults.count for each in sweeps(0) for faults in engine.sweep(*each))

    moved = size * sum(bool(check) + bool(write) for check, write, _ in sweeps(0))
    source, target = engine.parts[:2]
    race(
        "memory / a copy within the GPU",
        lambda: moved / seconds(iteration),
        lambda: 2 * len(source) * WORD_BYTES / seconds(partial(target.copy_, source), 40),
        0.9,
    )


if __name__ == "__main__" and not torch.cuda.is_available():
    print("skipped: this needs an NVIDIA GPU and CUDA torch")
elif __name__ == "__main__":
    link()
    torch.cuda.empty_cache()
    memory()
