"""Reads a device's sensors while an attempt runs, in a thread: a driver that hangs stops only the samples."""

import contextlib
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable

from orchestrator.backends.base import Backend, BackendError, within
from orchestrator.host.attempt.hardware_events import HardwareEvents
from orchestrator.model.device import Device, Sample

MAX_WAITING = 10_000  # for a driver that has gone silent
FIRST_SAMPLE_LIMIT_S = 30.0  # it may have to wake the device
LAST_SAMPLE_LIMIT_S = 2.0


class Sampler:
    def __init__(self, backend: Backend, device: Device) -> None:
        self.events = HardwareEvents()
        self._backend, self._device = backend, device
        self._samples: deque[tuple[float, Sample]] = deque(maxlen=MAX_WAITING)
        self._fault = ""
        self._running = threading.Event()
        self._turn = threading.Lock()  # so that no reading is under way once the attempt has had its last
        if type(backend).sample is not Backend.sample:
            threading.Thread(target=self._run, daemon=True).start()

    def clear(self) -> None:
        self._samples.clear()
        self.events = HardwareEvents()

    def read_counters(self) -> None:
        """Before the workload starts, or an error of its first moment would not be counted."""
        if self._backend.counts_errors:
            self._read_within(FIRST_SAMPLE_LIMIT_S, lambda sample: False)

    def start(self) -> None:
        self._running.set()

    def stop(self, *, failed: bool) -> str:
        """Returns the traceback of a fault in the back end, if there was one."""
        self._running.clear()
        if failed or self._backend.counts_errors:  # after a pass it shows an idle device, unless it has an error
            self._read_within(LAST_SAMPLE_LIMIT_S, lambda sample: failed or sample.has_errors)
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

    def _read_within(self, limit_s: float, keep: Callable[[Sample], bool]) -> None:
        def read() -> None:
            if self._turn.acquire(timeout=limit_s):
                try:
                    self._read(keep)
                finally:
                    self._turn.release()

        with contextlib.suppress(BackendError):
            within(limit_s, "telemetry", read)

    def _read(self, keep: Callable[[Sample], bool]) -> None:
        events = self.events  # a reading that comes late is not the next attempt's
        try:
            for sample in filter(keep, self._backend.sample(self._device)):
                events.add(sample)
                self._samples.append((time.time(), sample))
        except (BackendError, OSError):
            pass
        except Exception:
            self._fault = f"--- telemetry\n{traceback.format_exc()}"
