"""The shape model, and the soak loop on an engine whose clock is the test's."""

import math
from itertools import pairwise

import pytest

from tests.workloads.recording import RecordingJob
from workloads.job import Stopped
from workloads.matmul import NAMES
from workloads.matmul.loop import MAX_IDLE_S, PIECE_S, Engine, soak
from workloads.matmul.settings import Settings
from workloads.matmul.shapes import Block, Shape, shape_for

BLOCK = Block(rows=32, columns=256, k=100)


class FakeEngine(Engine):
    """A millisecond and a gigaflop an iteration, so 1 TFLOP/s, after a warm-up of 5 s."""

    shape = Shape(500, 1000, 1000)
    tolerance = 0.01

    def __init__(self, error=0.001, wrong=(), check_s=(1e-4,)):
        self.error, self.wrong, self.check_s = error, wrong, list(check_s)
        self.clock_s, self.done = 0.0, 0
        self.pieces = []  # start and end, from the end of the warm-up
        self.checked = []

    def run(self, iterations):
        assert iterations > 0
        if self.done:
            self.pieces.append((self.clock_s - 5, self.clock_s - 5 + iterations / 1000))
        self.clock_s += iterations / 1000 if self.done else 5
        self.done += iterations

    def reference_errors(self):
        return [self.error]

    def changed_chips(self):
        self.clock_s += self.check_s.pop(0) if self.check_s[1:] else self.check_s[0]
        self.checked.append(self.done)
        return [0] if self.done in self.wrong else []

    def now_s(self):
        return self.clock_s

    def idle(self, seconds):
        self.clock_s += seconds


def soaked(engine, iterations, **settings):
    job = RecordingJob(iterations)
    soak(engine, Settings("ff1", 2, 5, **settings), job)
    return job


@pytest.mark.parametrize("workload", NAMES)
@pytest.mark.parametrize(("x", "y"), [(1, 8), (8, 1), (7, 8), (8, 8), (12, 11)])
def test_every_core_does_the_same_work_at_every_grid(workload, x, y):
    assert shape_for(workload, x, y, BLOCK).flop == BLOCK.flop * x * y


def test_ff1_grows_in_two_directions_and_lm_head_in_one():
    assert shape_for("ff1", 8, 6, BLOCK) == shape_for("ff1_gelu", 8, 6, BLOCK) == Shape(192, 100, 2048)
    assert shape_for("lm_head", 8, 6, BLOCK) == Shape(32, 100, 12288)


@pytest.mark.parametrize("iterations", [1, 2, 7, 12_345])
def test_runs_exactly_its_iterations_in_short_pieces_and_checks_the_last(iterations):
    engine = FakeEngine()
    job = soaked(engine, iterations)
    assert engine.done == job.counters[-1] == iterations
    assert job.counters == sorted(set(job.counters))
    assert all(end - start <= PIECE_S * 1.01 for start, end in engine.pieces)
    assert len(engine.pieces) <= 5 + iterations / 100
    assert [1, *engine.checked][-1] == iterations
    assert ("outputs_checked", str(1 + len(engine.checked))) in job.sent("note")
    assert job.sent("mismatch") == []


def test_throughput_leaves_out_warm_up_checks_and_rests():
    job = soaked(FakeEngine(check_s=[0.3]), 3000, check_every=100, pulse_period_s=1.0)
    assert job.metrics["tflops"] == pytest.approx(1)
    assert job.metrics["gflop_per_core"] == pytest.approx(0.1)


@pytest.mark.parametrize("error", [0.011, math.nan, math.inf])
def test_a_wrong_first_output_is_a_mismatch(error):
    ((message, chip),) = soaked(FakeEngine(error=error), 5).sent("mismatch")
    assert (message.startswith("the first output is off"), chip) == (True, 0)


def test_check_every_is_exact_and_a_change_is_reported_with_its_iteration():
    engine = FakeEngine(wrong={500})
    job = soaked(engine, 1100, check_every=250)
    assert engine.checked == [250, 500, 750, 1000, 1100]
    assert job.sent("mismatch") == [("an output differs from the first, by iteration 500", 0)]


def test_costly_checks_are_spaced_to_under_a_hundredth_of_the_time():
    engine = FakeEngine(check_s=[0.02])
    soaked(engine, 100_000)
    assert 0.004 < 0.02 * len(engine.checked) / 100 < 0.01


def test_one_check_that_is_held_up_does_not_put_off_the_rest():
    engine = FakeEngine(check_s=[1e-4, 2.0, 1e-4])
    soaked(engine, 10_000)
    assert max(later - earlier for earlier, later in pairwise(engine.checked)) <= 200


def test_a_stop_checks_and_measures_what_ran():
    engine, job = FakeEngine(wrong=range(2, 1000)), RecordingJob(10_000, stop_at=300)
    with pytest.raises(Stopped):
        soak(engine, Settings("ff1", 1, 1, check_every=5000), job)
    assert engine.checked == [engine.done]
    assert len(job.sent("mismatch")) == 1
    assert job.metrics["tflops"] == pytest.approx(1)


@pytest.mark.parametrize("period_s", [None, 0.4, 600.0])
def test_duration_ends_the_attempt_on_time_even_in_a_rest(period_s):
    engine = FakeEngine()
    soaked(engine, 10**9, duration_s=2.55, pulse_period_s=period_s, pulse_duty=0.001)
    assert engine.clock_s - 5 == pytest.approx(2.55, abs=0.003)


@pytest.mark.parametrize(("period_s", "duty"), [(1.0, 0.25), (0.05, 0.5), (2.0, 0.9)])
def test_a_pulse_loads_the_start_of_each_period(period_s, duty):
    engine = FakeEngine(check_s=[0])
    soaked(engine, 10**9, duration_s=20 * period_s, pulse_period_s=period_s, pulse_duty=duty)
    load_s = sum(end - start for start, end in engine.pieces)
    assert load_s / (20 * period_s) == pytest.approx(duty, abs=0.025)
    for start, end in engine.pieces:
        assert end - (start + 1e-6) // period_s * period_s <= period_s * duty + 0.0011


def test_a_long_rest_keeps_reporting_progress_and_stays_a_rest():
    engine = FakeEngine()
    job = soaked(engine, 10**9, duration_s=600.0, pulse_period_s=300.0, pulse_duty=0.1)
    assert len(job.counters) == 1 + len(engine.pieces)
    assert max(later[1] - earlier[1] for earlier, later in pairwise(engine.pieces)) < MAX_IDLE_S + 2 * PIECE_S
    assert sum(end - start for start, end in engine.pieces) == pytest.approx(60, rel=0.02)


def test_a_device_that_computes_nothing_gets_no_verdict_on_output_and_no_speed():
    engine = FakeEngine(error=math.nan)
    engine.computes = False
    job = soaked(engine, 500)
    assert (job.sent("mismatch"), engine.checked, job.counters[-1]) == ([], [], 500)
    assert "tflops" not in job.metrics


def test_each_piece_gives_its_own_speed():
    class Fading(FakeEngine):
        def run(self, iterations):
            super().run(iterations)
            self.clock_s += iterations / 500 * (self.done > 6000)

    speeds = soaked(Fading(), 7000).sent("speed")
    assert [speeds[0][1], speeds[-1][1]] == pytest.approx([1, 1 / 3])
    assert speeds[-1][2] == pytest.approx(9, abs=0.3)
