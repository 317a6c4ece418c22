"""The matmuls on a set of CPU cores, through torch. A grid sizes the work here; it picks no cores."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from ..job import Job
from .loop import Engine
from .settings import Settings
from .shapes import Block
from .tensors import TorchMatmul

FF1_BLOCK = Block(rows=16, columns=64, k=288)
LM_HEAD_BLOCK = Block(rows=8, columns=32, k=284)


class CpuMatmul(TorchMatmul):
    def __init__(self, settings: Settings, dtype: str) -> None:
        block = LM_HEAD_BLOCK if settings.workload == "lm_head" else FF1_BLOCK
        super().__init__(settings, dtype, block, torch.device("cpu"))

    def run(self, iterations: int) -> None:
        for _ in range(iterations):
            torch.mm(self.activations, self.weights, out=self.output)
            if self.gelu:
                torch.ops.aten.gelu_(self.output, approximate="tanh")

    def digest(self) -> tuple[str, str]:
        """Return the first output's hash, and the CPU's model and thread count, on which the order of a sum depends."""
        with open("/proc/cpuinfo") as lines:
            model = sorted({line.strip() for line in lines if line.startswith(("model", "CPU part", "cache size"))})
        return self.first_hash, f"{model} {torch.backends.cpu.get_cpu_capability()} {torch.get_num_threads()}"


@contextmanager
def open_engine(settings: Settings, options: dict[str, Any], job: Job) -> Iterator[Engine]:
    dtype = settings.dtype or "fp32"
    job.note("dtype", dtype)
    yield CpuMatmul(settings, dtype)
