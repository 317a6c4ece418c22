"""The built-in back ends against the contract suite. tests/plugin shows what each member does to a run."""

from dataclasses import replace

import pytest

from gridsoak.testing import BackendContract
from orchestrator.backends import BUILT_IN, make_backend
from orchestrator.model.experiment import Host, ListedDevice
from orchestrator.model.grid import Grid
from tests.cuda import standin as cuda
from tests.tenstorrent import standin as tenstorrent

LISTED = tuple(ListedDevice(f"A{n}", "n300", max_grid=Grid(8, 8), env={"CARD": str(n)}) for n in (1, 2))


class TestBuiltIn(BackendContract):
    @pytest.fixture(params=BUILT_IN)
    def backend(self, request, tmp_path, monkeypatch):
        if request.param == "cuda":
            return cuda.contract_backend(monkeypatch)
        if request.param == "tenstorrent":
            return tenstorrent.contract_backend(tmp_path)
        return make_backend(request.param, Host("lab", request.param, devices=LISTED), None, str(tmp_path))

    def absent(self, device):
        other = super().absent(device)
        parts = tuple(replace(part, id=other.id) for part in device.parts)
        return replace(other, parts=parts, details=device.details | {"cpus": "99999"})
