"""A round for each victim. benchmarks/chaos.py plays a hundred."""

import pytest

from tests.chaos import VICTIMS, play_round


@pytest.mark.parametrize("seed", range(len(VICTIMS)), ids=VICTIMS)
def test_a_kill_at_a_random_moment_loses_nothing(lab, seed):
    assert play_round(lab, seed) == (VICTIMS[seed], True)
