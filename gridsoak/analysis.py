"""`orchestrator.analysis`, under its public name."""

import sys

import orchestrator.analysis
from orchestrator.analysis import *  # noqa: F403

sys.modules[__name__] = orchestrator.analysis
