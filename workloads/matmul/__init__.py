"""The built-in stress matmuls. An engine is the part that differs between back ends."""

import importlib
from importlib.util import find_spec
from typing import Any

from ..job import Job
from . import cuda_tiling as cuda_tiling
from .loop import soak
from .settings import PARSERS as PARSERS
from .settings import Settings as Settings

NAMES = ("ff1", "ff1_gelu", "lm_head")


def engine_module(engine: str) -> str:
    """Return the module name for a back end's `engine`, which is in this package or in a plug-in."""
    return f"{__name__}.{engine}" if "." not in engine and find_spec(f"{__name__}.{engine}") else engine


def run(name: str, engine_name: str, options: dict[str, Any], job: Job) -> None:
    settings = Settings.read(name, job.params)
    with importlib.import_module(engine_module(engine_name)).open_engine(settings, options, job) as opened:
        soak(opened, settings, job)
