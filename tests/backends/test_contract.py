"""What the guard and the planner count on, in every back end. A new back end joins the `backend` fixture."""

import json
from dataclasses import replace

import pytest

from orchestrator.backends import make_backend
from orchestrator.backends.base import Backend, BackendError
from orchestrator.model.device import Sample
from orchestrator.model.experiment import Host, ListedDevice
from orchestrator.model.grid import Grid
from orchestrator.model.vocabulary import BACKENDS
from tests.cuda import standin as cuda
from tests.tenstorrent import standin as tenstorrent

LISTED = tuple(ListedDevice(f"A{n}", "n300", max_grid=Grid(8, 8), env={"CARD": str(n)}) for n in (1, 2))
PARAMS = {"workload": "ff1", "builtin": "ff1", "grid": "2x2", "grid_x": "2", "grid_y": "2", "cores": "4"}
PARAMS |= {"cell_id": "0123456789abcdef", "attempt": "1", "repeat": "1", "iterations": "10"}


def no_tools(argv, **options):
    raise AssertionError(f"{argv} was run")


@pytest.fixture(params=BACKENDS)
def backend(request, tmp_path, monkeypatch):
    if request.param == "cuda":
        return cuda.contract_backend(monkeypatch)
    if request.param == "tenstorrent":
        return tenstorrent.contract_backend(tmp_path)
    return make_backend(request.param, Host("lab", request.param, devices=LISTED), no_tools, str(tmp_path))


def test_devices_have_identities_of_their_own_that_last(backend):
    devices = backend.discover()
    assert devices
    assert backend.discover() == devices
    locks = [lock for device in devices for lock in device.locks]
    assert len(set(locks)) == len(locks)
    assert len({device.id for device in devices}) == len(devices)
    for device in devices:
        assert (device.host, device.backend, device.board) == (backend.host.name, backend.name, device.board.lower())
        assert not device.id.isdecimal() or len(device.id) > 8
        assert device.chips >= 1


def test_each_device_is_pinned_differently(backend):
    pins = [backend.pin(device, PARAMS) for device in backend.discover()]
    assert len({(*sorted(pin.env.items()), pin.cpus) for pin in pins}) == len(pins)
    for pin in pins:
        assert all(isinstance(text, str) for pair in pin.env.items() for text in pair)
        assert json.loads(json.dumps(pin.engine_options)) == pin.engine_options


def test_placeholders_are_those_that_the_files_may_use(backend):
    for device in backend.discover():
        assert set(backend.placeholders(device, PARAMS)) == set(BACKENDS[backend.name].placeholders)


def test_the_driver_can_tell_what_is_unsupported_without_the_hardware(backend):
    on_driver = make_backend(backend.name, backend.host, no_tools, "")
    for device in backend.discover():
        assert on_driver.unsupported(device, PARAMS, builtin=False) is None
        assert (on_driver.unsupported(device, PARAMS, builtin=True) is None) == (backend.engine is not None)
        assert "999x999" in on_driver.unsupported(device, PARAMS | {"grid": "999x999"}, builtin=False)


def test_a_sound_idle_device_is_free_and_stays_sound_through_a_reset(backend):
    for device in backend.discover():
        assert backend.holders(device) == []
        backend.check(device)
        before = backend.firmware(device), backend.versions(device)
        assert backend.reset(device) is (type(backend).reset is not Backend.reset)
        backend.check(device)
        assert (backend.firmware(device), backend.versions(device)) == before


def test_a_device_that_is_gone_fails_its_check(backend):
    if backend.name in ("shell", "simulated"):
        pytest.skip("its devices are whatever the lab file lists")
    device = backend.discover()[0]
    other = device.id[:-4] + "9999"
    details = {name: text.replace(device.id, other) for name, text in device.details.items()} | {"cpus": "99999"}
    with pytest.raises(BackendError):
        backend.check(replace(device, id=other, details=details))


def test_samples_are_readings_or_none(backend):
    for device in backend.discover():
        backend.pin(device, PARAMS)
        for sample in backend.sample(device):
            assert isinstance(sample, Sample)
            assert all(value is None or value > 0 for value in (sample.clock_mhz, sample.power_w, sample.temperature_c))
