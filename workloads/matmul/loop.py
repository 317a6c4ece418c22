"""The soak loop of every engine: pieces, progress, checks, pulses and throughput."""

import math
import time
from abc import ABC, abstractmethod

from ..job import Job, SetupError, Stopped
from .settings import Settings
from .shapes import Shape

PIECE_S = 0.1  # short enough to stop promptly, long enough that a sync and a message cost nothing
CHECK_SHARE = 0.005  # of the time, where `check_every` is not given
MAX_IDLE_S = 1.0  # the longest silence in a pulse, which a stall limit must exceed


class Engine(ABC):
    """One matmul, loaded on a device."""

    shape: Shape  # on each chip
    chips = 1
    first_chip = 0  # a chip that runs alone keeps the number that it has in its device
    computes = True  # False for a mock device, whose time and output mean nothing
    tolerance: float  # the largest of the `reference_errors` that passes

    @abstractmethod
    def run(self, iterations: int) -> None:
        """Multiply that many times, and wait for the device."""

    @abstractmethod
    def reference_errors(self) -> list[float]:
        """Keep the output as the first one, and give each chip's relative error against higher precision."""

    @abstractmethod
    def changed_chips(self) -> list[int]:
        """Return the chips whose latest output differs from their first in any bit.

        An engine that can tell may also name those where an output since the last call did.
        """

    def digest(self) -> tuple[str, str] | None:
        """Return a hash of the first output, and a name for all that it depends on beside the cell and the software."""
        return None

    def now_s(self) -> float:
        return time.perf_counter()

    def idle(self, seconds: float) -> None:
        time.sleep(seconds)

    def piece_s(self) -> float:
        return PIECE_S


def soak(engine: Engine, settings: Settings, job: Job) -> None:
    for name in (name for name in ("shape", "tolerance") if not hasattr(engine, name)):
        raise SetupError(f"the engine {type(engine).__name__} has no `{name}`")
    job.note("shape", str(engine.shape))
    job.metric("gflop_per_core", engine.shape.flop / settings.cores / 1e9, better="none")
    job.note("outputs_checked", "0")
    engine.run(1)  # the warm-up: it compiles, and is not timed
    if engine.computes:
        _check_reference(engine, job)
        if digest := engine.digest():
            job.send("digest", *digest)
    else:
        job.note("output", "not checked: the device computes nothing")
    checks = _Checks(engine, settings, job)
    since_start_s = job.meet()
    start_s = time.perf_counter() - since_start_s
    job.progress(1)
    time.sleep(max(0.0, start_s - time.perf_counter()))

    began_s = engine.now_s()
    pulses_s = began_s - (time.perf_counter() - start_s) * job.meets  # where the host's common clock began
    done, busy_s, estimated_at = 1, 0.0, 1
    traced = (done, busy_s)

    def tflops(since_done: int = 1, since_s: float = 0.0) -> float:
        return engine.chips * engine.shape.flop * (done - since_done) / (busy_s - since_s) / 1e12

    def conclude() -> None:
        checks.run(done)
        if engine.computes and busy_s > 0:
            job.metric("tflops", tflops(), better="higher")

    while done < job.iterations and engine.now_s() - began_s < (settings.duration_s or math.inf):
        load_s = _wait_for_load(engine, settings, began_s, pulses_s)
        # The first timings are rough, so a piece is at most a few times all that has been timed.
        piece = min(4 * (done - 1), round(load_s * (done - 1) / max(busy_s, 1e-9)))
        count = min(max(1, piece), job.iterations - done, checks.iterations_to_next(done))
        piece_began_s = engine.now_s()
        engine.run(count)
        busy_s += engine.now_s() - piece_began_s
        done += count
        if engine.computes and busy_s > 0 and done >= 2 * estimated_at:
            job.send("estimate", "tflops", tflops())  # so that a grid that hangs has a speed too
            estimated_at = done
        if engine.computes and busy_s - traced[1] > engine.piece_s() / 2:  # a shorter piece is mostly overhead
            job.send("speed", "tflops", tflops(*traced), engine.now_s() - began_s)
            traced = (done, busy_s)
        checks.run_if_due(done)
        try:
            job.progress(done)
        except Stopped:
            conclude()  # what ran so far must not go unchecked
            raise
    conclude()


def _wait_for_load(engine: Engine, settings: Settings, began_s: float, pulses_s: float) -> float:
    """Sit out the idle part of a pulse, and return how long the next piece may last."""
    elapsed_s = engine.now_s() - began_s
    left_s = max(0.0, (settings.duration_s or math.inf) - elapsed_s)
    period_s = settings.pulse_period_s
    if period_s is None:
        return min(engine.piece_s(), left_s)
    on_s = period_s * settings.pulse_duty
    phase_s = (elapsed_s + began_s - pulses_s) % period_s
    if phase_s < on_s:
        return min(engine.piece_s(), left_s, on_s - phase_s)
    off_s = period_s - phase_s
    idle_s = min(off_s, left_s, MAX_IDLE_S)
    engine.idle(idle_s)
    # A long rest is broken by single iterations. Without their progress it would be taken for a hang.
    return min(engine.piece_s(), left_s - idle_s, on_s) if idle_s == off_s else 0.0


def _check_reference(engine: Engine, job: Job) -> None:
    for chip, error in enumerate(engine.reference_errors(), engine.first_chip):
        job.metric("reference_error", error, chip, better="none")
        if not error <= engine.tolerance:  # so written that NaN fails
            job.mismatch(f"the first output is off by {error:.3g}; the limit is {engine.tolerance:.3g}", chip)


class _Checks:
    """Compares outputs with the first, bit for bit."""

    def __init__(self, engine: Engine, settings: Settings, job: Job) -> None:
        self._engine, self._every, self._job = engine, settings.check_every, job
        self._checked_at = 1
        self._due_s = 0.0
        self._cost_s = math.inf
        self._count = 0
        if engine.computes:
            self._count_one()  # the first output is checked against the reference

    def iterations_to_next(self, done: int) -> int:
        return self._every - done % self._every if self._every else self._job.iterations

    def run_if_due(self, done: int) -> None:
        if done % self._every == 0 if self._every else self._engine.now_s() >= self._due_s:
            self.run(done)

    def run(self, done: int) -> None:
        if not self._engine.computes or done == self._checked_at:
            return
        self._checked_at = done
        began_s = self._engine.now_s()
        for chip in self._engine.changed_chips():
            self._job.mismatch(f"an output differs from the first, by iteration {done}", chip)
        # Use the cheapest check so far, or one check that was held up would put the next off by minutes.
        self._cost_s = min(self._cost_s, self._engine.now_s() - began_s)
        self._due_s = began_s + self._cost_s / CHECK_SHARE
        self._count_one()

    def _count_one(self) -> None:
        """Count a check, and report the count each time, so that an attempt that hangs has one too."""
        self._count += 1
        self._job.note("outputs_checked", str(self._count))
