"""The built-ins `memory` and `link`. Each back end that runs them has a module here, named like its engine."""

import importlib
from typing import Any

from ..job import Job

NAMES = ("memory", "link")
DEFAULT_ITERATIONS = {"memory": 10, "link": 100}


def run(name: str, engine_name: str, options: dict[str, Any], job: Job) -> None:
    from .loop import check_link, check_memory

    module = importlib.import_module(f"{__name__}.{engine_name}")
    with getattr(module, f"open_{name}")(options, job) as opened:
        (check_memory if name == "memory" else check_link)(opened, job)
