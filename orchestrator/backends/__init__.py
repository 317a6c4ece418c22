"""Kinds of hardware, each behind `base.Backend`: discover, pin, check, reset, flash."""

import importlib

from orchestrator.backends.base import Backend, Runner
from orchestrator.model.experiment import Host

# Imported on demand, so that a host needs the libraries of its own hardware alone.
_CLASSES = {
    "tenstorrent": "TenstorrentBackend",
    "cuda": "CudaBackend",
    "cpu": "CpuBackend",
    "simulated": "SimulatedBackend",
    "shell": "ShellBackend",
}


def make_backend(name: str, host: Host, run: Runner, scratch: str) -> Backend:
    """`auto` takes accelerators where there are any, else the CPU."""
    if name == "auto":
        candidates = (make_backend(kind, host, run, scratch) for kind in ("tenstorrent", "cuda", "cpu"))
        return next(backend for backend in candidates if backend.present())
    module = importlib.import_module(f"{__name__}.{name}")
    backend: Backend = getattr(module, _CLASSES[name])(host, run, scratch)
    return backend
