"""The soak loop of every engine: pieces, progress, checks, pulses and throughput."""

import time
from abc import ABC, abstractmethod

from workloads.job import Job
from workloads.matmul.settings import Settings
from workloads.matmul.shapes import Shape

PIECE_S = 0.1  # short enough to stop promptly, long enough that a sync and a message cost nothing
CHECK_SHARE = 0.005  # of the time, where `check_every` is not given


class Engine(ABC):
    """One matmul, loaded on a device."""

    shape: Shape  # on each chip
    chips = 1
    computes = True  # False for a mock device, whose time and output mean nothing
    tolerance: float  # for `reference_errors`

    @abstractmethod
    def run(self, iterations: int) -> None:
        """Multiply that many times, and wait for the device."""

    @abstractmethod
    def reference_errors(self) -> list[float]:
        """Keep the output as the first one, and give each chip's relative error against higher precision."""

    @abstractmethod
    def changed_chips(self) -> list[int]:
        """The chips whose latest output differs from their first in any bit."""

    def now_s(self) -> float:
        return time.perf_counter()

    def idle(self, seconds: float) -> None:
        time.sleep(seconds)

    def piece_s(self) -> float:
        return PIECE_S


def soak(engine: Engine, settings: Settings, job: Job) -> None:
    job.note("shape", str(engine.shape))
    job.metric("gflop_per_core", engine.shape.flop / settings.cores / 1e9, better="none")
    engine.run(1)  # the warm-up: it compiles, and is not timed
    if engine.computes:
        _check_reference(engine, job)
    else:
        job.note("output", "not checked: the device computes nothing")
    job.progress(1)

    checks = _Checks(engine, settings, job)
    began_s = engine.now_s()
    done, piece, busy_s = 1, 1, 0.0
    try:
        while done < job.iterations and not _is_over(settings, engine.now_s() - began_s):
            load_s = _wait_for_load(engine, settings, began_s)
            if done > 1:  # grow by steps, since the first timings are rough
                piece = max(1, min(4 * piece, round(load_s * (done - 1) / max(busy_s, 1e-9))))
            count = min(piece, job.iterations - done, checks.iterations_to_next(done))
            piece_began_s = engine.now_s()
            engine.run(count)
            busy_s += engine.now_s() - piece_began_s
            done += count
            piece = max(piece, count)
            checks.run_if_due(done)
            job.progress(done)
    except BaseException as error:
        if not isinstance(error, Exception):  # a stop: what ran so far must not go unchecked
            checks.run(done)
        raise
    checks.run(done)
    if engine.computes and busy_s > 0:
        job.metric("tflops", engine.chips * engine.shape.flop * (done - 1) / busy_s / 1e12)


def _is_over(settings: Settings, elapsed_s: float) -> bool:
    return settings.duration_s is not None and elapsed_s >= settings.duration_s


def _wait_for_load(engine: Engine, settings: Settings, began_s: float) -> float:
    """Sit out the idle part of a pulse, and return how long the next piece may last."""
    period_s = settings.pulse_period_s
    if period_s is None:
        return engine.piece_s()
    on_s = period_s * settings.pulse_duty
    phase_s = (engine.now_s() - began_s) % period_s
    if phase_s >= on_s:
        engine.idle(period_s - phase_s)
        phase_s = 0.0
    return min(engine.piece_s(), on_s - phase_s)


def _check_reference(engine: Engine, job: Job) -> None:
    for chip, error in enumerate(engine.reference_errors()):
        job.metric("reference_error", error, chip, better="none")
        if not error <= engine.tolerance:  # so written that NaN fails
            job.mismatch(f"the first output is off by {error:.3g}; the limit is {engine.tolerance:.3g}", chip)


class _Checks:
    """Compares outputs with the first, bit for bit."""

    def __init__(self, engine: Engine, settings: Settings, job: Job) -> None:
        self._engine, self._every, self._job = engine, settings.check_every, job
        self._checked_at = 1
        self._due_s = 0.0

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
            self._job.mismatch(f"the output of iteration {done} differs from the first", chip)
        self._due_s = began_s + (self._engine.now_s() - began_s) / CHECK_SHARE
