"""The three limits, on a clock that the test turns."""

import pytest

from orchestrator.host.attempt.watchdog import Watchdog
from orchestrator.model.experiment import Timeouts


def first_verdict(counters, total_s=None, counts=True):
    """One counter a second, or None for a second of silence. Returns when the verdict falls, and its status."""
    watchdog = Watchdog(Timeouts(start_s=10, stall_s=4, total_s=total_s), counts=counts)
    watchdog.start(0)
    for now_s, counter in enumerate([*counters, *[None] * 100], 1):
        if counter is not None:
            watchdog.saw(counter, now_s)
        if verdict := watchdog.verdict(now_s):
            return now_s, verdict[0]
    return None


@pytest.mark.parametrize(
    ("counters", "expected"),
    [
        pytest.param([], (10, "hung"), id="never starts"),
        pytest.param([None] * 8 + [0], (13, "hung"), id="a slow start, and a counter from zero"),
        pytest.param([5] * 50, (5, "hung"), id="the same counter again and again"),
        pytest.param([5, 6] * 25, (6, "hung"), id="two stuck counters in turn"),
        pytest.param([*range(10), *range(10)], (24, "hung"), id="a second phase counts from zero again"),
        pytest.param([1, None, None, 2, None, None, 3], (11, "hung"), id="slow but advancing"),
        pytest.param([0.1, 0.2, 0.3, 0.4, 0.5, 0.6], (10, "hung"), id="a percentage"),
    ],
)
def test_only_an_advance_is_a_sign_of_life(counters, expected):
    assert first_verdict(counters) == expected


def test_total_is_no_verdict_while_the_counter_advances():
    assert first_verdict(range(100), total_s=20) == (20, "timed_out")
    assert first_verdict([1], total_s=20) == (5, "hung")


def test_a_counter_that_stood_still_for_most_of_total_has_hung():
    assert first_verdict([1], total_s=4) == (4, "hung")
    assert first_verdict([1, 2, 3], total_s=5) == (5, "timed_out")


def test_a_command_without_a_pattern_has_total_alone():
    assert first_verdict([], total_s=50, counts=False) == (50, "hung")
    assert first_verdict([], counts=False) is None


@pytest.mark.parametrize(
    ("counters", "hung_at", "done"),
    [
        pytest.param([50, 40, 30, 20, 10, 0], 10, 50, id="a countdown"),
        pytest.param([3, 2, 1, 0, 3, 2, 1, 0], 12, 6, id="a countdown for each phase"),
        pytest.param([102, 101, 100] * 9, 7, 102, id="three stuck counters, falling"),
        pytest.param([20, 40, 60, 80, 20, 40, 60, 80, 20], 13, 180, id="epochs"),
        pytest.param([1, 2, 3, 1, 2], 9, 5, id="a new start and its first step are signs of life"),
        pytest.param([100, 40, 101, 41, 102, 42, 103], 11, 103, id="two counters in turn are no new start"),
        pytest.param([1, 2] * 20, 6, 2, id="nor are two stuck ones"),
    ],
)
def test_what_a_counter_adds_up_to(counters, hung_at, done):
    assert first_verdict(counters) == (hung_at, "hung")
    watchdog = Watchdog(Timeouts(), counts=True)
    for counter in counters:
        watchdog.saw(counter, 0)
    assert watchdog.done == done


def follow_chips(count_of, duration_s=None):
    """Three chips report once a second for 30 s. Returns when the attempt ends, and how."""
    watchdog = Watchdog(Timeouts(start_s=10, stall_s=4), counts=True, duration_s=duration_s)
    watchdog.start(0)
    for now_s in range(1, 31):
        for chip in range(3):
            if (count := count_of(chip, now_s)) is not None:
                watchdog.saw(count, now_s, str(chip))
        if verdict := watchdog.verdict(now_s):
            return now_s, verdict[1].partition(";")[0]
        if watchdog.served(now_s):
            return now_s, "served"
    return None


def test_one_chip_that_stands_still_is_a_hang_and_is_named():
    assert follow_chips(lambda chip, t: min(t, 5) if chip == 1 else t) == (
        9,
        "chip 1: no progress for 4s after iteration 5",
    )
    assert follow_chips(lambda chip, t: 100 + chip) == (5, "no progress for 4s after iteration 100")


def test_the_chip_in_the_lead_may_be_the_one_that_hangs():
    found = follow_chips(lambda chip, t: 100 * min(t, 5) if chip == 0 else t)
    assert found == (9, "chip 0: no progress for 4s after iteration 500")


def test_chips_may_take_turns_or_differ_in_speed():
    assert follow_chips(lambda chip, t: (t - 1) % 10 + 1 if (t - 1) // 10 == chip else None) is None
    assert follow_chips(lambda chip, t: t // (chip + 1)) is None


def test_a_duration_is_served_only_by_a_sign_of_life_after_it():
    assert follow_chips(lambda chip, t: t // 3, duration_s=10) == (12, "served")
    assert follow_chips(lambda chip, t: min(t, 9), duration_s=10) == (13, "no progress for 4s after iteration 9")
    late = follow_chips(lambda chip, t: 100 * min(t, 9) if chip == 2 else t, duration_s=10)
    assert late == (13, "chip 2: no progress for 4s after iteration 900")


def test_long_steps_are_given_with_a_hang():
    watchdog = Watchdog(Timeouts(stall_s=4), counts=True)
    for now_s in (0, 1, 3, 6):
        watchdog.alive(now_s)
    assert watchdog.verdict(10) == ("hung", "no progress for 4s; its last steps took 1s, 2s, 3s")
