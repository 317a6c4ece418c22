"""The simulated back end's engine. Its clock is the model's, but its hang is a process that really stops."""

import hashlib
import math
import os
import random
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..job import Job
from .loop import Engine
from .settings import Settings
from .shapes import shape_for
from .tenstorrent_plan import FF1_BLOCK, LM_HEAD_BLOCK

PIECES = 20
FADES_AFTER = 0.6  # the share of an attempt after which a fading device slows down


class SimulatedMatmul(Engine):
    tolerance = 1e-2

    def __init__(self, settings: Settings, options: dict[str, Any], job: Job) -> None:
        block = LM_HEAD_BLOCK if settings.workload == "lm_head" else FF1_BLOCK
        self.shape = shape_for(settings.workload, settings.grid_x, settings.grid_y, block)
        self.chips = options["chips"]
        self._options, self._job = options, job
        self._random = random.Random(options["seed"])
        self._hangs_after = self._iterations_until(options["hang_rate"])
        self._corrupts_after = self._iterations_until(options["corrupt_rate"])
        tflops = options["tflops_per_chip"] * self._random.uniform(0.998, 1.002)
        self._iteration_s: float = self.shape.flop / (tflops * 1e12)
        self._done, self._duration_s = 0, settings.duration_s
        self._clock_s = 0.0

    def _iterations_until(self, rate: float) -> float:
        return self._random.expovariate(1.0) / rate if rate > 0 else math.inf

    def run(self, iterations: int) -> None:
        if self._done + iterations > self._hangs_after:
            self._hang()
        duration_s = self._duration_s or math.inf
        late = max(self._done / self._job.iterations, self._clock_s / duration_s) > FADES_AFTER
        self._done += iterations
        self._clock_s += iterations * self._iteration_s / max(1e-3, 1 - self._options["fade"] * late)
        time.sleep(self._options["cell_s"] * iterations / self._job.iterations)

    def _hang(self) -> None:
        self._job.send("progress", int(self._hangs_after))
        for path in self._options["hang_leaves"]:
            Path(path).touch()
        print(f"simulated: no answer from the device after iteration {int(self._hangs_after)}", flush=True)
        while True:
            os.kill(os.getpid(), signal.SIGSTOP)

    def reference_errors(self) -> list[float]:
        return [self._random.uniform(1e-3, 2e-3) for _ in range(self.chips)]

    def changed_chips(self) -> list[int]:
        if self._done <= self._corrupts_after:
            return []
        self._corrupts_after = self._done + self._iterations_until(self._options["corrupt_rate"])
        return [self.chips - 1]

    def digest(self) -> tuple[str, str]:
        output = f"{self.shape} {self._options['wrong_bit']}"
        return hashlib.sha256(output.encode()).hexdigest()[:32], ""

    def now_s(self) -> float:
        return self._clock_s

    def idle(self, seconds: float) -> None:
        self._clock_s += seconds

    def piece_s(self) -> float:
        return min(self._iteration_s * self._job.iterations, self._duration_s or math.inf) / PIECES


@contextmanager
def open_engine(settings: Settings, options: dict[str, Any], job: Job) -> Iterator[Engine]:
    print(f"simulated: {settings.workload} on {settings.grid_x}x{settings.grid_y} cores", flush=True)
    yield SimulatedMatmul(settings, options, job)
