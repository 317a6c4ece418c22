"""When a host that does not answer is power-cycled."""

import os

import pytest

from orchestrator.cluster.power import Power
from orchestrator.model.device import Inventory
from orchestrator.model.events import Acquired
from orchestrator.model.experiment import Command, Commands, Experiment, Host, Lab, Stack, Timeouts
from tests.report.runs import boards


@pytest.mark.parametrize("flashing", [False, True])
def test_never_once_a_flash_was_ordered_though_no_release_was_heard(tmp_path, flashing):
    stack = Stack(commands=Commands(power_cycle=Command(("touch", "cycled"), str(tmp_path))))
    lab = Lab({"h": Host("h", stack=stack, power_cycle_on="driver")})
    power = Power(Experiment("e", "e.yaml", lab, {}, {}, timeouts=Timeouts(lost_s=0)), "h", os.environ)
    power.note(Acquired("b-0"))
    if flashing:
        power.flash_ordered()
    power.revive(Inventory("h", tuple(boards("b", 1, host="h"))), ())
    assert (tmp_path / "cycled").exists() != flashing
