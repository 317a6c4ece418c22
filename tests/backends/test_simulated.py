"""The simulated lab is a model: its risks follow from margins, not from a table."""

import os

import pytest

from orchestrator.backends import make_backend
from orchestrator.model.experiment import Flaws, Host, ListedDevice


def risk(grid, board="n300", workload="ff1", flaws=None, **options):
    host = Host("sim", "simulated", devices=(ListedDevice("S1", board, flaws=flaws or Flaws()),), options=options)
    backend = make_backend("simulated", host, None, os.devnull)
    x, y = map(int, grid.split("x"))
    return backend._hang_rate(backend.discover()[0], {"builtin": workload, "grid": grid, "cores": str(x * y)})


def test_risk_grows_with_active_cores():
    risks = [risk(f"8x{y}") for y in range(1, 8)]
    assert risks == sorted(set(risks))
    assert risk("8x6") == risk("6x8") < 1e-9
    assert risk("8x7") > 1e-5


def test_risk_depends_on_firmware_workload_board_and_margin():
    usual = risk("8x7")
    assert risk("8x7", firmware="80.10.3") < usual
    assert risk("8x7", workload="ff1_gelu") < usual < risk("8x7", workload="lm_head")
    assert risk("8x7", board="n150") < usual < risk("8x7", board="t3k")
    assert risk("8x7", flaws=Flaws(margin_mv=5)) < usual


def test_the_seed_decides_each_chips_luck():
    assert risk("8x7", seed="1") == risk("8x7", seed="1") != pytest.approx(risk("8x7", seed="2"))
