"""Reads a device's sensors while an attempt runs, in a thread: a driver that hangs stops only the samples."""

import contextlib
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace

from orchestrator.backends.base import Backend, BackendError, SetupFault, within
from orchestrator.host.attempt.hardware_events import HardwareEvents
from orchestrator.model.device import Device, Sample

MAX_WAITING = 10_000  # samples that are kept while the driver is silent
COUNTERS_LIMIT_S = 30.0  # a reading may have to wake the device
LAST_SAMPLE_LIMIT_S = 2.0


class Sampler:
    def __init__(self, backend: Backend, device: Device) -> None:
        self.events = HardwareEvents()
        self._backend, self._device = backend, device
        self._members: Sequence[Device] = [device]
        self._samples: deque[tuple[float, Sample]] = deque(maxlen=MAX_WAITING)
        self._fault = ""
        self._running = threading.Event()
        self._turn = threading.Lock()  # ensures that no reading is under way after the attempt's last one
        if type(backend).sample is not Backend.sample:
            threading.Thread(target=self._run, daemon=True).start()

    def clear(self, members: Sequence[Device]) -> None:
        """Forget earlier samples and events, and get ready for an attempt on these devices."""
        self._members = members
        self._samples.clear()
        self.events = HardwareEvents()

    def read_counters(self, *, failed: bool = False) -> None:
        """Read the error counters, if the back end has any. If they can't be read, check the devices' health.

        The device is idle, so its sample is kept only if it shows an error or follows a failure.
        """
        if not self._backend.counts_errors or self.events.failed_check:
            return
        if not self._read_within(COUNTERS_LIMIT_S, lambda sample: failed or sample.has_errors):
            try:
                with contextlib.suppress(SetupFault):  # the check that follows the attempt reports that
                    for device in self._members:
                        self._backend.check(device)
            except BackendError as error:
                self.events.failed_check = str(error)
                self.events.faulty_members.add(self._name(device))

    def take_events(self) -> HardwareEvents:
        """Return the hardware events so far, and start a new collection."""
        events, self.events = self.events, HardwareEvents()
        return events

    def start(self) -> None:
        self._running.set()

    def stop(self, *, failed: bool) -> str:
        """Stop sampling, and return the traceback of a fault in the back end, if there was one."""
        self._running.clear()
        self.read_counters(failed=failed)
        if failed and not self._backend.counts_errors:
            self._read_within(LAST_SAMPLE_LIMIT_S, lambda sample: True)
        fault, self._fault = self._fault, ""
        return fault

    def read_idle(self) -> None:
        with contextlib.suppress(BackendError):
            self._samples.extend((time.time(), sample) for sample in self._backend.sample_idle(self._device))

    def take(self) -> tuple[tuple[float, Sample], ...]:
        return tuple(self._samples.popleft() for _ in range(len(self._samples)))

    def _run(self) -> None:
        while self._running.wait():
            with self._turn:
                if self._running.is_set():
                    self._read(lambda sample: True)
            time.sleep(self._backend.sample_period_s)

    def _read_within(self, limit_s: float, keep: Callable[[Sample], bool]) -> bool:
        def read() -> bool:
            if not self._turn.acquire(timeout=limit_s):
                return False
            try:
                return self._read(keep)
            finally:
                self._turn.release()

        with contextlib.suppress(BackendError):
            return within(limit_s, "telemetry", read)
        return False

    def _read(self, keep: Callable[[Sample], bool]) -> bool:
        """Take one reading of each device, and return whether they all answered."""
        events = self.events  # a late reading must not count for the next attempt
        have_answered = True
        for device in self._members:
            try:
                for sample in filter(keep, self._backend.sample(device)):
                    own = replace(sample, member=name) if (name := self._name(device)) else sample
                    events.add(own)
                    self._samples.append((time.time(), own))
            except (BackendError, OSError):
                have_answered = False
            except Exception:
                self._fault = f"--- telemetry\n{traceback.format_exc()}"
        return have_answered

    def _name(self, device: Device) -> str | None:
        return None if device.id == self._device.id else device.id
