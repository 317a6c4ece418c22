"""The three limits, on a clock that the test turns."""

import pytest

from orchestrator.host.watchdog import Watchdog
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


def test_a_command_without_a_pattern_has_total_alone():
    assert first_verdict([], total_s=50, counts=False) == (50, "hung")
    assert first_verdict([], counts=False) is None
