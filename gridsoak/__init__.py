"""Sweep a matrix over a lab of accelerators. This is the public interface; the source is in `orchestrator`."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gridsoak import analysis
    from orchestrator.api.catalogue import runs
    from orchestrator.api.drive import extend, rerun, resume, run
    from orchestrator.api.export import export
    from orchestrator.api.result import Result, load
    from orchestrator.backends.base import Backend, BackendError, Phrases, Pin, SetupFault, within
    from orchestrator.model.cell import Rating
    from orchestrator.model.device import Device, Sample
    from orchestrator.model.errors import ClusterError, GridsoakError, InputError, ResultsError
    from orchestrator.model.grid import Grid
    from orchestrator.sweep.observer import Observer
    from workloads.job import Job, SetupError
    from workloads.matmul.loop import Engine
    from workloads.matmul.shapes import Shape

__all__ = [
    "Backend",
    "BackendError",
    "ClusterError",
    "Device",
    "Engine",
    "Grid",
    "GridsoakError",
    "InputError",
    "Job",
    "Observer",
    "Phrases",
    "Pin",
    "Rating",
    "Result",
    "ResultsError",
    "Sample",
    "SetupError",
    "SetupFault",
    "Shape",
    "analysis",
    "export",
    "extend",
    "load",
    "rerun",
    "resume",
    "run",
    "runs",
    "within",
]

# Each is loaded when it is first used: a workload or a back end needs neither pandas nor Ray.
_HOMES = {
    **dict.fromkeys(("run", "resume", "rerun", "extend"), "api.drive"),
    **dict.fromkeys(("load", "Result"), "api.result"),
    **dict.fromkeys(("GridsoakError", "InputError", "ResultsError", "ClusterError"), "model.errors"),
    **dict.fromkeys(("Backend", "BackendError", "Phrases", "Pin", "SetupFault", "within"), "backends.base"),
    "runs": "api.catalogue",
    "export": "api.export",
    "Rating": "model.cell",
    **dict.fromkeys(("Device", "Sample"), "model.device"),
    **dict.fromkeys(("Job", "SetupError"), "workloads.job"),
    "Grid": "model.grid",
    "Engine": "workloads.matmul.loop",
    "Shape": "workloads.matmul.shapes",
    "Observer": "sweep.observer",
}


def __getattr__(name: str) -> Any:
    if name == "analysis":
        return importlib.import_module("gridsoak.analysis")
    if name == "__version__":
        return importlib.import_module("orchestrator.model.release").VERSION
    if name not in _HOMES:
        raise AttributeError(f"module 'gridsoak' has no attribute {name!r}")
    return getattr(importlib.import_module(f"orchestrator.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
