"""The built-in stress matmuls. An engine is the part that differs between back ends."""

import importlib
from typing import Any

from workloads.job import Job
from workloads.matmul.loop import soak
from workloads.matmul.settings import Settings

NAMES = ("ff1", "ff1_gelu", "lm_head")


def run(name: str, engine_name: str, options: dict[str, Any], job: Job) -> None:
    """Run on the engine that `workloads.matmul.ENGINE_NAME.open_engine` opens."""
    settings = Settings.read(name, job.params)
    module = importlib.import_module(f"workloads.matmul.{engine_name}")
    with module.open_engine(settings, options, job) as engine:
        soak(engine, settings, job)
