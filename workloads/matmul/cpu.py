"""The matmuls on a set of CPU cores, through torch. A grid sizes the work here; it picks no cores."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from workloads.job import Job
from workloads.matmul.loop import Engine
from workloads.matmul.settings import Settings
from workloads.matmul.shapes import Block, shape_for

DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16, "fp32": torch.float32, "fp64": torch.float64}
# A few times the rounding of each type. For fp64 the reference is of the same precision, summed otherwise.
TOLERANCES = {"bf16": 2e-2, "fp16": 3e-3, "fp32": 1e-5, "fp64": 1e-13}
FF1_BLOCK = Block(rows=16, columns=64, k=288)
LM_HEAD_BLOCK = Block(rows=8, columns=32, k=284)


class CpuMatmul(Engine):
    def __init__(self, settings: Settings, dtype: str) -> None:
        block = LM_HEAD_BLOCK if settings.workload == "lm_head" else FF1_BLOCK
        self.shape = shape = shape_for(settings.workload, settings.grid_x, settings.grid_y, block)
        self.tolerance = TOLERANCES[dtype]
        self._gelu = settings.workload == "ff1_gelu"
        generator = torch.Generator().manual_seed(1234)
        self._activations = torch.randn(shape.m, shape.k, generator=generator).to(DTYPES[dtype])
        self._weights = torch.randn(shape.k, shape.n, generator=generator).to(DTYPES[dtype])
        self._output = torch.empty(shape.m, shape.n, dtype=DTYPES[dtype])
        self._first = torch.empty_like(self._output)

    def run(self, iterations: int) -> None:
        for _ in range(iterations):
            torch.mm(self._activations, self._weights, out=self._output)
            if self._gelu:
                torch.ops.aten.gelu_(self._output, approximate="tanh")

    def reference_errors(self) -> list[float]:
        self._first.copy_(self._output)
        reference = self._activations.double().flip(1) @ self._weights.double().flip(0)
        if self._gelu:
            reference = torch.nn.functional.gelu(reference, approximate="tanh")
        return [float((self._first.double() - reference).norm() / reference.norm())]

    def changed_chips(self) -> list[int]:
        same = torch.equal(self._output.view(torch.uint8), self._first.view(torch.uint8))
        self._output.fill_(torch.nan)  # so that the next check sees an element that was not written
        return [] if same else [0]


@contextmanager
def open_engine(settings: Settings, options: dict[str, Any], job: Job) -> Iterator[Engine]:
    dtype = settings.dtype or "fp32"
    job.note("dtype", dtype)
    yield CpuMatmul(settings, dtype)
