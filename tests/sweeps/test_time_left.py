"""The time left, where cells differ in length."""

from dataclasses import replace

import pytest

from orchestrator.model.cell import Cell
from orchestrator.model.experiment import Experiment, Host, HostPath, Lab, Timeouts, Workload
from orchestrator.strategy.base import Step
from orchestrator.sweep.time_left import Guess, Running, TimeLeft
from tests.report.runs import boards

A, B = boards("n150", 2)
NEIGHBOURS = dict.fromkeys((A.id, B.id), (A.id, B.id))


def clock(**axes):
    plain = Workload("quick", HostPath(".", "/"), 1, Timeouts(), None)
    workloads = {
        "quick": plain,
        "slow": replace(plain, name="slow"),
        "soak": replace(plain, name="soak", duration_s=600),
    }
    matrix = {"workload": tuple(workloads), **axes}
    return TimeLeft(Experiment("e", "e.yaml", Lab({A.host: Host(A.host)}), matrix, workloads))


def step(workload, device=A, repeat=1, **point):
    return Step(Cell(f"{workload}{device.id}{repeat}{point}", (device,), {"workload": workload, **point}, repeat))


def guess(left, *steps, running=None):
    ahead = {device.id: [(each, 1) for each in steps if each.cell.members == (device,)] for device in (A, B)}
    return left.guess(ahead, {A.id: running} if running else {}, NEIGHBOURS)


def test_long_cells_that_follow_quick_ones_count_at_their_own_length():
    left = clock()
    left.learn(step("quick"), 2, passed=True)
    assert guess(left, step("quick", repeat=2), step("soak"), step("soak", repeat=2)) == Guess(1202, True)


def test_a_workload_that_has_not_been_timed_leaves_only_a_lower_bound():
    left = clock()
    left.learn(step("quick"), 2, passed=True)
    assert guess(left, step("quick", repeat=2), step("slow")) == Guess(2, False)
    left.learn(step("slow", B), 1200, passed=True)
    assert guess(left, step("quick", repeat=2), step("slow")) == Guess(1202, True)


@pytest.mark.parametrize(
    ("seconds", "expected"), [([1, 1], Guess(1, False)), ([1, 1, 1], Guess(1, True)), ([1, 5, 9], Guess(1, False))]
)
def test_an_axis_may_set_the_length_until_it_is_seen_not_to(seconds, expected):
    left = clock(n=tuple("0123"))
    for n, each in enumerate(seconds):
        left.learn(step("quick", n=str(n)), each, passed=True)
    assert guess(left, step("quick", n="3")) == expected


def test_a_hang_does_not_shorten_the_soaks_that_follow():
    left = clock()
    left.learn(step("soak"), 5, passed=False)
    assert guess(left, step("soak", repeat=2)) == Guess(600, True)


def test_the_running_cell_times_itself_and_its_repeats():
    first = step("slow")
    assert guess(clock(), first, step("slow", repeat=2), running=Running(first, 10, 0.25)) == Guess(70, True)


def test_a_cell_that_is_long_overdue_makes_the_guess_a_lower_bound():
    left, second = clock(), step("quick", repeat=2)
    left.learn(step("quick"), 2, passed=True)
    assert guess(left, second, running=Running(second, 60, 0)) == Guess(0, False)


@pytest.mark.parametrize(("together", "seconds"), [("true", 600), ("false", 1200)])
def test_cells_that_have_their_host_to_themselves_take_turns(together, seconds):
    steps = (step("soak", device, together=together) for device in (A, B))
    assert guess(clock(together=("true", "false")), *steps) == Guess(seconds, True)
