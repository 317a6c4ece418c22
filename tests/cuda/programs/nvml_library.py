"""A stand-in for NVML's library, after nvml.h. Constants and exceptions are the real bindings'."""

import fcntl
import json
import os
import threading
from dataclasses import dataclass, field
from types import SimpleNamespace

import pynvml


@dataclass
class Card:
    """What an H100 answers, unless told otherwise."""

    uuid: str
    name: str = "NVIDIA H100 80GB HBM3"
    capability: tuple[int, int] = (9, 0)
    lanes: int = 16896
    vbios: str = "96.00.DA.00.0C"
    mig: int = 0
    slices: list[str | None] = field(default_factory=list)  # their UUIDs, and None for a place that is empty
    pids: list[int] = field(default_factory=list)
    dying_pids: dict[int, int] = field(default_factory=dict)  # and how many more times each is listed
    display_pids: list[int] = field(default_factory=list)
    used_mib: int = 0
    reasons: int = 0
    ecc: list[int] = field(default_factory=lambda: [0, 0])  # corrected, uncorrected
    xids: list[int] = field(default_factory=list)  # all that it has logged
    power_limit_mw: int = 700_000
    width: int = 16
    generation: int = 5
    replays: int = 0
    nvlink_errors: list[int] = field(default_factory=list)  # bad checksums, by link
    nvlinks: list[int | str | None] = field(default_factory=list)  # to a card's place or "switch"; None is down
    socket: int | None = None
    recovery_action: int = 0
    remapped_rows: tuple[int, ...] = (0, 0, 0, 0)  # for corrected and uncorrected errors, pending, failed
    retired_pages: int | None = None  # only GPUs before Ampere retire pages
    retirement_pending: int = 0
    sram_exceeded: int = 0
    unrepairable: int = 0
    fabric: tuple[int, int] = (3, 0)  # its state and status
    numa_node: int | None = None
    errors: dict[str, int] = field(default_factory=dict)  # NVML's code, by function; "*" for all


def _processes(pids):
    return [SimpleNamespace(pid=pid) for pid in pids]


def _compute_processes(card):
    listed = [pid for pid, times in card.dying_pids.items() if times > 0]
    card.dying_pids = {pid: times - 1 for pid, times in card.dying_pids.items()}
    return _processes([*card.pids, *listed])


def _field_values(card, keys):
    known = {
        (pynvml.NVML_FI_DEV_POWER_INSTANT, 0): 699_500,
        (pynvml.NVML_FI_DEV_MEMORY_TEMP, 0): 52,
        (pynvml.NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, 0): card.recovery_action,
        (pynvml.NVML_FI_DEV_NVLINK_LINK_COUNT, 0): len(card.nvlink_errors),
        **{(pynvml.NVML_FI_DEV_NVLINK_ERROR_DL_CRC, link): n for link, n in enumerate(card.nvlink_errors)},
    }
    values = (pynvml.c_nvmlFieldValue_t * len(keys))()
    for value, key in zip(values, keys, strict=True):
        value.nvmlReturn = 0 if key in known else pynvml.NVML_ERROR_NOT_SUPPORTED
        value.value.uiVal = known.get(key, 1)
    return values


def _supported(value):
    if value is None:
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
    return value


def _slice(card, place):
    if place >= len(card.slices) or card.slices[place] is None:
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
    return Card(card.slices[place])


def _fill(reference, **values):
    for name, value in values.items():
        setattr(reference._obj, name, value)
    return pynvml.NVML_SUCCESS


_READINGS = {
    "UUID": lambda card: card.uuid,
    "Name": lambda card: card.name,
    "Serial": lambda card: "1650000000001",
    "BoardPartNumber": lambda card: "692-2G520-0200-000",
    "VbiosVersion": lambda card: card.vbios,
    "CudaComputeCapability": lambda card: card.capability,
    "NumGpuCores": lambda card: card.lanes,
    "PciInfo": lambda card: SimpleNamespace(domain=0, bus=card.bus, device=0),
    "MigMode": lambda card: [card.mig, card.mig],
    "MaxMigDeviceCount": lambda card: 7,
    "MigDeviceHandleByIndex": _slice,
    "MemoryInfo": lambda card, version=None: SimpleNamespace(total=81559 << 20, used=card.used_mib << 20),
    "EnforcedPowerLimit": lambda card: card.power_limit_mw,
    "PowerManagementDefaultLimit": lambda card: 700_000,
    "PowerUsage": lambda card: 410_000,
    "ClockInfo": lambda card, kind: {pynvml.NVML_CLOCK_SM: 1350, pynvml.NVML_CLOCK_MEM: 2619}[kind],
    "Temperature": lambda card, sensor: 61,
    "CurrentClocksEventReasons": lambda card: card.reasons,
    "CurrentClocksThrottleReasons": lambda card: card.reasons,
    "TotalEccErrors": lambda card, kind, counter: card.ecc[kind],
    "FieldValues": _field_values,
    "MaxClockInfo": lambda card, kind: {pynvml.NVML_CLOCK_SM: 1980, pynvml.NVML_CLOCK_MEM: 2619}[kind],
    "MemoryBusWidth": lambda card: 5120,
    "MaxPcieLinkGeneration": lambda card: 5,
    "MaxPcieLinkWidth": lambda card: 16,
    "CurrPcieLinkWidth": lambda card: card.width,
    "CurrPcieLinkGeneration": lambda card: card.generation,
    "PcieReplayCounter": lambda card: card.replays,
    "RemappedRows": lambda card: card.remapped_rows,
    "RetiredPages": lambda card, cause: range(_supported(card.retired_pages) * cause),
    "RetiredPagesPendingStatus": lambda card: card.retirement_pending,
    "SramEccErrorStatus": lambda card, status: _fill(status, bThresholdExceeded=card.sram_exceeded),
    "UnrepairableMemoryFlag_v1": lambda card: card.unrepairable,
    "GpuFabricInfo": lambda card, info: _fill(info, state=card.fabric[0], status=card.fabric[1]),
    "NumaNodeId": lambda card: _supported(card.numa_node),
    "NvLinkState": lambda card, link: _supported(card.nvlinks if link < len(card.nvlinks) else None)[link] is not None,
    "NvLinkRemoteDeviceType": lambda card, link: 2 * (card.nvlinks[link] == "switch"),
    "NvLinkRemotePciInfo": lambda card, link: SimpleNamespace(domain=0, bus=0x3A + 0x10 * card.nvlinks[link], device=0),
    "TopologyCommonAncestor": lambda card, other: 40 if _supported(card.socket) == other.socket else 50,
    "ValidateInforom": lambda card: None,
    "ComputeRunningProcesses_v3": _compute_processes,
    "ComputeRunningProcesses_v2": _compute_processes,
    "GraphicsRunningProcesses_v3": lambda card: _processes(card.display_pids),
}


class StandIn:
    def __init__(self, *cards: Card) -> None:
        self.cards = list(cards)
        for place, card in enumerate(cards):
            card.bus = 0x3A + 0x10 * place
        self.driver = "580.178.04"
        self.init_error: int | None = None
        self.opened = 0
        self.answering = threading.Event()
        self.answering.set()
        self.event_sets: list[SimpleNamespace] = []

    def _refresh(self):
        pass

    def __getattr__(self, name: str):
        real = getattr(pynvml, name)  # so that a name which the bindings lack fails here too
        if not (name.startswith("nvml") and callable(real)):
            return real
        reading = name.removeprefix("nvmlDevice").removeprefix("Get")
        answer = _READINGS[reading]

        def call(card, *arguments):
            self._reach(card, reading)
            return answer(card, *arguments)

        return call

    def _reach(self, card: Card, function: str) -> None:
        self.answering.wait()
        self._refresh()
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
            if self.nvmlDeviceGetHandleByIndex(index).uuid == uuid:  # so a GPU that is lost fails those behind it
                return card
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)

    def nvmlDeviceGetHandleByPciBusId(self, address):
        for index, card in enumerate(self.cards):
            if card.bus == int(address.split(b":")[1], 16):
                return self.nvmlDeviceGetHandleByIndex(index)
        raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)

    def nvmlEventSetCreate(self):
        self.event_sets.append(SimpleNamespace(card=None, told=0))
        return self.event_sets[-1]

    def nvmlDeviceRegisterEvents(self, card, kinds, events):
        self._reach(card, "RegisterEvents")
        assert kinds == pynvml.nvmlEventTypeXidCriticalError
        events.card, events.told = card, len(card.xids)

    def nvmlEventSetWait_v2(self, events, timeout_ms):
        if events.told == len(events.card.xids):
            self._refresh()
        if events.told == len(events.card.xids):
            raise pynvml.NVMLError(pynvml.NVML_ERROR_TIMEOUT)
        events.told += 1
        return SimpleNamespace(eventData=events.card.xids[events.told - 1])

    def nvmlEventSetFree(self, events):
        self.event_sets = [other for other in self.event_sets if other is not events]


class OnDisk(StandIn):
    """For a whole run. Each card is a file of what differs from an H100, which a workload may replace."""

    def __init__(self, folder):
        self._files = {path.stem: path for path in sorted(folder.glob("GPU-*.json"))}
        super().__init__(*map(Card, self._files))
        self.init_error = pynvml.NVML_ERROR_DRIVER_NOT_LOADED * (not self._files)
        self._folder, self._holds = folder, []

    def nvmlInit(self):
        """A process that has the library open holds every GPU, which the stand-in for nvidia-smi can see."""
        super().nvmlInit()
        self._holds.append(os.open(self._folder, os.O_RDONLY))
        fcntl.flock(self._holds[-1], fcntl.LOCK_SH)

    def nvmlShutdown(self):
        super().nvmlShutdown()
        os.close(self._holds.pop())

    def _refresh(self):
        for card in self.cards:
            vars(card).update(json.loads(self._files[card.uuid].read_text()))
