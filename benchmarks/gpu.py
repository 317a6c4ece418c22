"""The built-in matmuls on this machine's first free GPU, each beside its yardstick in the same run.

    python -m benchmarks.gpu [SECTION...]

Sections: cublas, cores, memory, overhead, dtypes. A GPU at its power cap drifts as it warms, so rivals
take turns, and a ratio is the median over the rounds, with its range.
"""

import os
import statistics
import sys
import threading
import time
from collections.abc import Callable
from functools import partial

import torch

from orchestrator.backends.base import Backend
from orchestrator.backends.cuda import CudaBackend
from orchestrator.host import leases
from orchestrator.model.device import Device
from orchestrator.model.experiment import Host
from orchestrator.model.grid import Grid
from workloads.job import Job
from workloads.matmul.cuda import CudaMatmul
from workloads.matmul.loop import soak
from workloads.matmul.settings import DTYPES, Settings

GRIDS = ("1x8", "8x1", "2x8", "4x8", "6x8", "8x6", "8x7", "8x8", "12x8")


class Bench:
    def __init__(self, backend: Backend, device: Device) -> None:
        assert device.max_grid
        self.backend, self.device, self.full = backend, device, device.max_grid

    def cublas(self) -> None:
        ff1, fused = engine_for("ff1", self.full), engine_for("ff1_gelu", self.full)
        product = partial(torch.mm, ff1.activations, ff1.weights, out=ff1.output)
        seconds_each(product, 3)  # up to the power cap
        print(f"ff1 {self.full}, {ff1.shape}, {ff1.tiling}")
        compare("ff1 / cuBLAS, TFLOP/s", ff1.launch, product, ff1.shape.flop / 1e12, rounds=6, turn_s=2)

        def unfused() -> None:
            torch.ops.aten.gelu_(product(), approximate="tanh")

        compare("ff1_gelu / cuBLAS then GELU, TFLOP/s", fused.launch, unfused, ff1.shape.flop / 1e12)

    def cores(self) -> None:
        print("grid   SMs  TFLOP/s  per core  watts    MHz  throttle")
        grids = [grid for grid in map(Grid.parse, GRIDS) if grid.cores < self.full.cores]
        for grid in (*grids, self.full):
            engine = engine_for("ff1", grid)
            seconds_each(engine.launch, 0.5)
            tflops = engine.shape.flop / seconds_each(engine.launch, 1) / 1e12
            for _ in range(200):  # so that the sensors are read under load
                engine.launch()
            (sample,) = self.backend.sample(self.device)
            print(
                f"{grid!s:6}{len(engine.sm_ids()):4}{tflops:9.1f}{tflops / grid.cores:10.3f}"
                f"{sample.power_w:7.0f}{sample.clock_mhz:7.0f}  {' '.join(sample.throttle_reasons or ())}"
            )

    def memory(self) -> None:
        engine = engine_for("lm_head", self.full)
        moved_bytes = engine.activations.nbytes + engine.weights.nbytes + engine.output.nbytes
        # A copy reads and writes each byte, so half as many make the same traffic.
        source = torch.randn(moved_bytes // 2 // 4, device="cuda")
        copy = partial(torch.empty_like(source).copy_, source)
        compare("lm_head / device-to-device copy, GB/s", engine.launch, copy, moved_bytes / 1e9)

    def overhead(self) -> None:
        # Below the power cap a gap is time lost; at the cap, a higher clock wins some of it back.
        for grid in (Grid(4, 8), self.full):
            if grid.cores <= self.full.cores:
                engine = engine_for("ff1", grid)
                iterations = round(2 / seconds_each(engine.launch, 2))
                turns = [(self._soak_s(engine, grid, iterations), bare_s(engine, iterations)) for _ in range(4)]
                costs = [100 * (soaked / bare - 1) for soaked, bare in turns]
                print(f"progress, checks and telemetry at {grid}, % of a bare loop: {spread(costs)}")

    def _soak_s(self, engine: CudaMatmul, grid: Grid, iterations: int) -> float:
        """As in an attempt, except that the sampler shares the process, which can only cost more."""
        finished = threading.Event()

        def sample() -> None:
            while not finished.wait(self.backend.sample_period_s):
                self.backend.sample(self.device)

        sampler = threading.Thread(target=sample)
        sampler.start()
        try:
            with TimedJob(iterations + 1) as job:
                soak(engine, Settings("ff1", grid.x, grid.y), job)
                return time.perf_counter() - job.warm_at_s
        finally:
            finished.set()
            sampler.join()

    def dtypes(self) -> None:
        for dtype in DTYPES[1:]:
            if reason := self.backend.unsupported(self.device, {"dtype": dtype}, builtin=True):
                print(f"skipped: {reason}")
                continue
            engine = engine_for("ff1", self.full, dtype)
            products = cublas_products(engine)
            seconds_each(engine.launch, 1)
            for layout, product in products.items():
                compare(
                    f"ff1 {dtype} / cuBLAS {layout}, TFLOP/s", engine.launch, product, engine.shape.flop / 1e12, 4, 1
                )


class TimedJob(Job):
    """Writes its messages to a real pipe, and notes when the warm-up ended."""

    def __init__(self, iterations: int) -> None:
        self._fds = (*os.pipe(), *os.pipe())
        super().__init__({}, iterations, output_fd=self._fds[1], stop_fd=self._fds[2])

    def progress(self, done: int) -> None:
        if done == 1:
            self.warm_at_s = time.perf_counter()
        super().progress(done)

    def mismatch(self, message: str, chip: int | None = None) -> None:
        sys.exit(f"the GPU computed wrongly: {message}")

    def __enter__(self) -> "TimedJob":
        return self

    def __exit__(self, *error: object) -> None:
        for fd in self._fds:
            os.close(fd)


def engine_for(workload: str, grid: Grid, dtype: str = "bf16") -> CudaMatmul:
    """Checked, since the speed of a wrong kernel means nothing."""
    engine = CudaMatmul(Settings(workload, grid.x, grid.y), dtype)
    engine.run(1)
    if not (error := engine.reference_errors()[0]) <= engine.tolerance:
        sys.exit(f"{workload} {grid} {dtype} is off by {error:.3g}")
    return engine


def cublas_products(engine: CudaMatmul) -> dict[str, Callable[[], object]]:
    """In each layout that may favour cuBLAS: the usual one, and the kernel's own."""
    operands = (engine.activations, engine.weights)
    if engine.weights.element_size() == 1:  # it takes no other layout. Its fast sums are those of the kernel
        one = torch.ones((), device="cuda")
        product = partial(torch._scaled_mm, *operands, one, one, out_dtype=engine.output.dtype, use_fast_accum=True)
        return {"in our layout": product}
    layouts = {"row by row": [matrix.contiguous() for matrix in operands]}
    if not all(matrix.is_contiguous() for matrix in operands):
        layouts["in our layout"] = operands
    return {name: partial(torch.mm, *matrices, out=engine.output) for name, matrices in layouts.items()}


def bare_s(engine: CudaMatmul, iterations: int) -> float:
    began_s = time.perf_counter()
    engine.run(iterations)
    return time.perf_counter() - began_s


def seconds_each(launch: Callable[[], object], window_s: float) -> float:
    """The time of one launch, queued back to back for about `window_s`, after a tenth as long to settle."""

    def timed(count: int) -> float:
        began_s = time.perf_counter()
        for _ in range(count):
            launch()
        torch.cuda.synchronize()
        return (time.perf_counter() - began_s) / count

    timed(1)
    settled_s = timed(max(1, round(window_s / 10 / timed(3))))
    return timed(max(1, round(window_s / settled_s)))


def compare(
    title: str,
    ours: Callable[[], object],
    theirs: Callable[[], object],
    work: float,
    rounds: int = 2,
    turn_s: float = 0.7,
) -> None:
    rates: dict[Callable[[], object], list[float]] = {ours: [], theirs: []}
    for lap in range(rounds):
        for launch in (ours, theirs)[:: -1 if lap % 2 else 1]:
            rates[launch].append(work / seconds_each(launch, turn_s))
    ratios = [mine / other for mine, other in zip(rates[ours], rates[theirs], strict=True)]
    medians = " / ".join(f"{statistics.median(values):.1f}" for values in rates.values())
    print(f"{title}: {medians} = {spread(ratios)}")


def spread(values: list[float]) -> str:
    return f"{statistics.median(values):.3f} ({min(values):.3f} to {max(values):.3f})"


def main(*sections: str) -> None:
    known = {name: getattr(Bench, name) for name in ("cublas", "cores", "memory", "overhead", "dtypes")}
    if not set(sections) <= known.keys():
        sys.exit(__doc__)
    backend = CudaBackend(Host("localhost"), run=None, scratch="")  # it runs no commands
    gpus = backend.discover() if backend.present() else []
    free = [gpu for gpu in gpus if not (leases.holder(gpu.id) or backend.holders(gpu))]
    if not free:
        print("skipped: this machine has no free NVIDIA GPU")
        return
    device = free[0]
    leases.Lease(leases.shared_folder(), device.locks, "the GPU benchmark")  # held until the process ends
    os.environ.update(backend.pin(device, {}).env)
    print(f"{device.details['name']}, driver {device.versions['driver']}, torch {torch.__version__}")
    for name in sections or known:
        known[name](Bench(backend, device))


if __name__ == "__main__":
    main(*sys.argv[1:])
