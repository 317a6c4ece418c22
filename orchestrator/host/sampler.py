"""Reads a device's sensors while an attempt runs, in a thread: a driver that hangs stops only the samples."""

import contextlib
import threading
import time
import traceback
from collections import deque

from orchestrator.backends.base import Backend, BackendError, within
from orchestrator.model.device import Device, Sample

MAX_WAITING = 10_000  # for a driver that has gone silent
LAST_SAMPLE_LIMIT_S = 2.0


class Sampler:
    def __init__(self, backend: Backend, device: Device) -> None:
        self._backend, self._device = backend, device
        self._samples: deque[tuple[float, Sample]] = deque(maxlen=MAX_WAITING)
        self._counts_errors = False
        self._fault = ""
        self._running = threading.Event()
        if type(backend).sample is not Backend.sample:
            threading.Thread(target=self._run, daemon=True).start()

    def start(self) -> None:
        self._samples.clear()
        self._running.set()

    def stop(self, *, failed: bool) -> str:
        """Returns the traceback of a fault in the back end, if there was one. Sensors decide no verdict."""
        self._running.clear()
        if failed or self._counts_errors:  # for an Xid or ECC error of the last moment
            with contextlib.suppress(BackendError):
                within(LAST_SAMPLE_LIMIT_S, "telemetry", lambda: self._read(errors_only=not failed))
        fault, self._fault = self._fault, ""
        return fault

    def take(self) -> tuple[tuple[float, Sample], ...]:
        return tuple(self._samples.popleft() for _ in range(len(self._samples)))

    def _run(self) -> None:
        while self._running.wait():
            self._read()
            time.sleep(self._backend.sample_period_s)

    def _read(self, errors_only: bool = False) -> None:
        try:
            for sample in self._backend.sample(self._device):
                self._counts_errors = sample.ecc_errors is not None or sample.xids is not None
                if not errors_only or sample.ecc_errors or sample.xids:  # else it shows an idle device
                    self._samples.append((time.time(), sample))
        except (BackendError, OSError):
            pass
        except Exception:
            self._fault = f"--- telemetry\n{traceback.format_exc()}"
