"""The cuda back end over the stand-in for NVML, in this process."""

import pytest

from orchestrator.backends import nvml
from orchestrator.backends.base import Backend
from orchestrator.backends.cuda import CudaBackend
from orchestrator.model.experiment import Host
from tests.cuda.programs.nvml_library import Card, StandIn


def install(monkeypatch: pytest.MonkeyPatch, *cards: Card) -> tuple[CudaBackend, StandIn]:
    library = StandIn(*cards)
    monkeypatch.setattr(nvml, "pynvml", library)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)

    def run(argv, **options):
        pytest.fail(f"the cuda back end ran {argv}")

    return CudaBackend(Host("lab-1", backend="cuda", options={"root": "/nonexistent"}), run, "unused"), library


def contract_backend(monkeypatch: pytest.MonkeyPatch) -> Backend:
    """Two healthy H100s."""
    return install(monkeypatch, Card("GPU-aaaa"), Card("GPU-bbbb"))[0]
