"""The contract suite: what gridsoak counts on in every back end. It needs pytest.

Subclass `BackendContract` under a name that begins with `Test`, and give it a `backend` fixture: your back end, on
sound and idle hardware or on a stand-in for it. **It resets every device**, and flashes none.
"""

import json
import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from dataclasses import astuple, replace
from importlib.util import find_spec
from pathlib import Path

import pytest

from orchestrator import backends
from orchestrator.backends.base import Backend, BackendError, Completed
from orchestrator.model.device import Device, Sample
from orchestrator.model.experiment import Host
from orchestrator.workloads import matmul

__all__ = ["BackendContract", "make_backend"]

PARAMS = {"workload": "ff1", "builtin": "ff1", "grid": "1x1", "grid_x": "1", "grid_y": "1", "cores": "1"}
PARAMS |= {"cell_id": "0123456789abcdef", "attempt": "1", "repeat": "1", "iterations": "10"}


def make_backend(name: str, scratch: Path, **options: str) -> Backend:
    """Make a back end as the lab file's `backend: NAME` with these `options` would."""
    return backends.make_backend(name, Host("lab", name, options=options), _run, str(scratch))


def _run(argv: Sequence[str], *, limit_s: float, env: Mapping[str, str] | None = None) -> Completed:
    try:
        done = subprocess.run(
            argv, env={**os.environ, **(env or {})}, timeout=limit_s, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise BackendError(str(error)) from None
    return Completed(done.returncode, done.stdout.decode(errors="replace"))


def _no_tools(argv: Sequence[str], *, limit_s: float, env: Mapping[str, str] | None = None) -> Completed:
    raise AssertionError(f"{argv} was run on the driver")


def _overrides(backend: Backend, method: str) -> bool:
    return getattr(type(backend), method) is not getattr(Backend, method)


class BackendContract:
    def absent(self, device: Device) -> Device:
        """Return a device like this one that the host lacks.

        Override it if your back end finds devices by more than id.
        """
        return replace(device, id=f"{device.id[:-4]}9999")

    def test_it_is_registered_under_its_name(self, backend: Backend) -> None:
        assert backends.backend_class(backend.name) is type(backend)

    def test_it_declares_nothing_that_gridsoak_would_ignore(self, backend: Backend) -> None:
        """Catch a misspelt attribute, such as of `reset_after_crash`. Begin your own names with an underscore."""
        public = {name for name in vars(type(backend)) if not name.startswith("_")}
        assert not (unknown := public - {"name", *dir(Backend)}), unknown

    def test_its_declarations_are_well_formed(self, backend: Backend) -> None:
        lists = (backend.placeholder_names, backend.axis_names, backend.option_names, backend.preload, backend.packages)
        assert not any(isinstance(names, str) for names in lists)
        assert backend.sample_period_s > 0
        assert not any(re.search(phrase, "") for phrase in astuple(backend.phrases) if phrase)
        assert backend.engine is None or find_spec(matmul.engine_module(backend.engine))

    def test_devices_have_lasting_identities_of_their_own(self, backend: Backend) -> None:
        devices = backend.discover()
        assert devices
        assert backend.discover() == devices
        locks = [lock for device in devices for lock in device.locks]
        assert len(set(locks)) == len(locks)
        assert len({device.id for device in devices}) == len(devices)
        for device in devices:
            assert (device.host, device.backend) == (backend.host.name, backend.name)
            assert device.board == device.board.lower()
            assert not device.id.isdecimal() or len(device.id) > 8, "an id is hardware identity, never an index"
            assert device.chips >= 1

    def test_a_sound_host_has_nothing_lost_or_hidden(self, backend: Backend) -> None:
        backend.discover()
        assert (backend.lost(), backend.hidden_by()) == ({}, None)
        assert backend.present() is _overrides(backend, "present")

    def test_each_device_is_pinned_differently(self, backend: Backend) -> None:
        pins = [backend.pin(device, PARAMS) for device in backend.discover()]
        assert len({(*sorted(pin.env.items()), pin.cpus) for pin in pins}) == len(pins)
        for pin in pins:
            assert all(isinstance(text, str) for pair in pin.env.items() for text in pair)
            assert json.loads(json.dumps(pin.engine_options)) == pin.engine_options

    def test_its_placeholders_are_those_that_it_declares(self, backend: Backend) -> None:
        for device in backend.discover():
            values = backend.placeholders(device, PARAMS)
            assert set(values) == set(backend.placeholder_names)
            assert all(isinstance(value, str) for value in values.values())

    def test_the_driver_can_tell_what_is_unsupported_without_the_hardware(self, backend: Backend) -> None:
        on_driver = backends.make_backend(backend.name, backend.host, _no_tools, "")
        for device in backend.discover():
            assert on_driver.unsupported(device, PARAMS, False) is None
            assert on_driver.unsupported_env(device, {}) is None
            assert (on_driver.unsupported(device, PARAMS, True) is None) == (backend.engine is not None)
            assert not device.max_grid or on_driver.unsupported(device, PARAMS | {"grid": "4096x4096"}, False)

    def test_a_sound_idle_device_is_free_and_stays_sound_through_its_resets(self, backend: Backend) -> None:
        for device in backend.discover():
            assert backend.holders(device) == []
            backend.check(device)
            before = backend.firmware(device), backend.versions(device)
            resets = backend.reset(device)
            assert resets is _overrides(backend, "reset")
            assert resets or not (backend.reset_after_crash or backend.resets_first(device))
            if backend.can_reset_harder(device):
                backend.reset_harder(device)
            backend.check(device)
            assert (backend.firmware(device), backend.versions(device)) == before

    def test_a_device_that_is_gone_fails_its_check(self, backend: Backend) -> None:
        if backend.lists_devices or not _overrides(backend, "check"):
            pytest.skip("it has no check of its own for that")
        with pytest.raises(BackendError):
            backend.check(self.absent(backend.discover()[0]))

    def test_a_file_that_is_no_bundle_is_refused(self, backend: Backend, tmp_path: Path) -> None:
        if not _overrides(backend, "check_bundle"):
            pytest.skip("it does not read bundles")
        (tmp_path / "empty").touch()
        with pytest.raises(BackendError):
            backend.check_bundle(str(tmp_path / "empty"), "1.2.3")

    def test_samples_are_readings_or_none(self, backend: Backend) -> None:
        for device in backend.discover():
            backend.pin(device, PARAMS)
            for sample in (*backend.sample(device), *backend.sample_idle(device)):
                assert isinstance(sample, Sample)
                assert all(v is None or v > 0 for v in (sample.clock_mhz, sample.power_w, sample.temperature_c))
                assert not sample.has_errors
