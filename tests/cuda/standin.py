"""A stand-in for NVML's library. Constants and exceptions are the real bindings'; no call sets anything."""

import threading
from dataclasses import dataclass, field
from types import SimpleNamespace

import pynvml
import pytest

from orchestrator.backends import nvml
from orchestrator.backends.base import Backend
from orchestrator.backends.cuda import CudaBackend
from orchestrator.model.experiment import Host


@dataclass
class Card:
    """What an H100 answers, unless told otherwise."""

    uuid: str
    name: str = "NVIDIA H100 80GB HBM3"
    capability: tuple[int, int] = (9, 0)
    lanes: int = 16896
    vbios: str = "96.00.DA.00.0C"
    mig: int = 0
    pids: list[int] = field(default_factory=list)
    dying_pids: dict[int, int] = field(default_factory=dict)  # and how many more times each is listed
    display_pids: list[int] = field(default_factory=list)
    used_mib: int = 0
    reasons: int = 0
    ecc: list[int] = field(default_factory=lambda: [0, 0])  # corrected, uncorrected
    fields: dict[int, int] = field(default_factory=lambda: {186: 699_500, 230: 0})
    remap_failed: int = 0
    errors: dict[str, int] = field(default_factory=dict)  # NVML's code, by function; "*" for all


def _processes(pids):
    return [SimpleNamespace(pid=pid) for pid in pids]


def _compute_processes(card):
    listed = [pid for pid, times in card.dying_pids.items() if times > 0]
    card.dying_pids = {pid: times - 1 for pid, times in card.dying_pids.items()}
    return _processes([*card.pids, *listed])


def _field_values(card, ids):
    values = (pynvml.c_nvmlFieldValue_t * len(ids))()
    for value, field_id in zip(values, ids, strict=True):
        value.nvmlReturn = 0 if field_id in card.fields else pynvml.NVML_ERROR_NOT_SUPPORTED
        value.value.uiVal = card.fields.get(field_id, 1)
    return values


_READINGS = {
    "UUID": lambda card: card.uuid,
    "Name": lambda card: card.name,
    "Serial": lambda card: "1650000000001",
    "VbiosVersion": lambda card: card.vbios,
    "CudaComputeCapability": lambda card: card.capability,
    "NumGpuCores": lambda card: card.lanes,
    "PciInfo": lambda card: SimpleNamespace(domain=0, bus=0x4A, device=0),
    "MigMode": lambda card: [card.mig, card.mig],
    "MemoryInfo": lambda card, version=None: SimpleNamespace(total=81559 << 20, used=card.used_mib << 20),
    "EnforcedPowerLimit": lambda card: 700_000,
    "PowerUsage": lambda card: 410_000,
    "ClockInfo": lambda card, kind: {pynvml.NVML_CLOCK_SM: 1350, pynvml.NVML_CLOCK_MEM: 2619}[kind],
    "Temperature": lambda card, sensor: 61,
    "CurrentClocksEventReasons": lambda card: card.reasons,
    "CurrentClocksThrottleReasons": lambda card: card.reasons,
    "TotalEccErrors": lambda card, kind, counter: card.ecc[kind],
    "FieldValues": _field_values,
    "RemappedRows": lambda card: (0, 0, 0, card.remap_failed),
    "ComputeRunningProcesses_v3": _compute_processes,
    "ComputeRunningProcesses_v2": _compute_processes,
    "GraphicsRunningProcesses_v3": lambda card: _processes(card.display_pids),
}


class StandIn:
    def __init__(self, *cards: Card) -> None:
        self.cards = list(cards)
        self.driver = "580.178.04"
        self.init_error: int | None = None
        self.opened = 0
        self.answering = threading.Event()
        self.answering.set()
        self.event_sets: list[SimpleNamespace] = []

    def raise_xid(self, card: Card, xid: int) -> None:
        for events in self.event_sets:
            if events.card is card:
                events.waiting.append(xid)

    def __getattr__(self, name: str):
        real = getattr(pynvml, name)  # so that a name which the bindings lack fails here too
        if not (name.startswith("nvml") and callable(real)):
            return real
        reading = name.removeprefix("nvmlDeviceGet")
        answer = _READINGS[reading]

        def call(card, *arguments):
            self._reach(card, reading)
            return answer(card, *arguments)

        return call

    def _reach(self, card: Card, function: str) -> None:
        self.answering.wait()
        if not self.opened:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_UNINITIALIZED)
        if code := card.errors.get(function) or card.errors.get("*"):
            raise pynvml.NVMLError(code)

    def nvmlInit(self):
        if self.init_error:
            raise pynvml.NVMLError(self.init_error)
        self.opened += 1

    def nvmlShutdown(self):
        self.opened -= 1

    def nvmlSystemGetDriverVersion(self):
        return self.driver

    def nvmlDeviceGetCount(self):
        return len(self.cards)

    def nvmlDeviceGetHandleByIndex(self, index):
        self._reach(self.cards[index], "Handle")
        return self.cards[index]

    def nvmlDeviceGetHandleByUUID(self, uuid):
        for index, card in enumerate(self.cards):
            if card.uuid == uuid:
                return self.nvmlDeviceGetHandleByIndex(index)
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)

    def nvmlEventSetCreate(self):
        self.event_sets.append(SimpleNamespace(card=None, waiting=[]))
        return self.event_sets[-1]

    def nvmlDeviceRegisterEvents(self, card, kinds, events):
        self._reach(card, "RegisterEvents")
        assert kinds == pynvml.nvmlEventTypeXidCriticalError
        events.card = card

    def nvmlEventSetWait_v2(self, events, timeout_ms):
        if not events.waiting:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_TIMEOUT)
        return SimpleNamespace(eventData=events.waiting.pop(0))

    def nvmlEventSetFree(self, events):
        self.event_sets = [other for other in self.event_sets if other is not events]


def install(monkeypatch: pytest.MonkeyPatch, *cards: Card) -> tuple[CudaBackend, StandIn]:
    library = StandIn(*cards)
    monkeypatch.setattr(nvml, "pynvml", library)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)

    def run(argv, **options):
        pytest.fail(f"the cuda back end ran {argv}")

    return CudaBackend(Host("lab-1", backend="cuda"), run, "unused"), library


def contract_backend(monkeypatch: pytest.MonkeyPatch) -> Backend:
    """Two healthy H100s."""
    return install(monkeypatch, Card("GPU-aaaa"), Card("GPU-bbbb"))[0]
