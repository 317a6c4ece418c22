"""Questions to NVIDIA's management library. None changes a setting, and none makes a CUDA context."""

import contextlib
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from orchestrator.backends.base import BackendError, within
from orchestrator.model.device import Sample

try:
    import pynvml
except ImportError:  # a host with other hardware need not have it
    pynvml = None

T = TypeVar("T")

LIMIT_S = 30.0  # without persistence mode, the first call wakes every GPU, which takes seconds each
MAX_XIDS = 256  # per reading, so that a storm of them cannot keep it from returning

THROTTLE_REASONS = {
    0x002: "applications_clocks",
    0x004: "sw_power_cap",
    0x008: "hw_slowdown",
    0x010: "sync_boost",
    0x020: "sw_thermal",
    0x040: "hw_thermal",
    0x080: "hw_power_brake",
    0x100: "display_clocks",
}
# Field ids, by number, since older bindings lack the names.
POWER_INSTANT_FIELD = 186
RECOVERY_ACTION_FIELD = 230
# The other actions concern links between GPUs, and leave the GPU itself fit for work.
RECOVERY_ACTIONS = {1: "a reset", 2: "a reboot", 4: "a reset", 6: "a bus reset", 7: "a reboot"}

_turn = threading.Lock()


class NoDriverError(BackendError):
    """This host has no NVIDIA driver at all, as opposed to one that fails."""


@dataclass(frozen=True)
class Gpu:
    uuid: str
    name: str
    bdf: str
    driver: str
    vbios: str | None
    serial: str | None
    capability: tuple[int, int]
    sms: int | None
    memory_mib: int | None
    power_limit_w: int | None
    mig: bool


def ask(what: str, question: Callable[[], T]) -> T:
    """Run `question` with the library open, under a time limit. All else in this module runs inside one.

    The library is closed again afterwards, since a GPU that any process has open cannot be reset.
    """
    if pynvml is None:
        raise NoDriverError("the cuda back end needs NVML's bindings: pip install nvidia-ml-py")

    def in_turn() -> T:
        # Behind a call that is stuck, this thread gives up, so that threads do not pile up in the driver.
        if not _turn.acquire(timeout=LIMIT_S):
            raise BackendError(f"NVML did not answer within {LIMIT_S:g} s: an earlier call is stuck")
        try:
            pynvml.nvmlInit()
            try:
                return question()
            finally:
                _optional(pynvml.nvmlShutdown)
        except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded) as error:
            raise NoDriverError(f"no NVIDIA driver is loaded on this host ({error})") from None
        except pynvml.NVMLError as error:
            raise BackendError(f"NVML could not {what}: {error}") from None
        finally:
            _turn.release()

    return within(LIMIT_S, f"NVML, asked to {what},", in_turn)


def count() -> int:
    return int(pynvml.nvmlDeviceGetCount())


def list_gpus() -> list[Gpu | str]:
    """In PCI order. A GPU that does not answer leaves a sentence in its place."""
    found: list[Gpu | str] = []
    for index in range(count()):
        try:
            found.append(_describe(pynvml.nvmlDeviceGetHandleByIndex(index)))
        except pynvml.NVMLError_NoPermission:
            continue  # a batch system has given it to someone else, and CUDA does not number it either
        except pynvml.NVMLError as error:
            found.append(f"GPU {index} of this host does not answer ({error}), and is not tested")
    return found


def describe(uuid: str) -> Gpu:
    return _describe(pynvml.nvmlDeviceGetHandleByUUID(uuid))


def _describe(handle: Any) -> Gpu:
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    lanes = _if_supported(pynvml.nvmlDeviceGetNumGpuCores, handle)
    memory = _if_supported(pynvml.nvmlDeviceGetMemoryInfo, handle)
    limit_mw = _if_supported(pynvml.nvmlDeviceGetEnforcedPowerLimit, handle)
    pci = _if_supported(pynvml.nvmlDeviceGetPciInfo, handle)
    mig = _if_supported(pynvml.nvmlDeviceGetMigMode, handle)
    return Gpu(
        uuid=pynvml.nvmlDeviceGetUUID(handle),
        name=pynvml.nvmlDeviceGetName(handle),
        bdf=f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0" if pci else "",
        driver=pynvml.nvmlSystemGetDriverVersion(),
        vbios=_if_supported(pynvml.nvmlDeviceGetVbiosVersion, handle) or None,
        serial=_if_supported(pynvml.nvmlDeviceGetSerial, handle),
        capability=(major, minor),
        sms=lanes // _lanes_per_sm(major, minor) if lanes else None,
        memory_mib=memory.total >> 20 if memory else None,
        power_limit_w=limit_mw // 1000 if limit_mw else None,
        mig=bool(mig and mig[0]),
    )


def _lanes_per_sm(major: int, minor: int) -> int:
    """NVML counts FP32 lanes ("CUDA cores"). Only CUDA counts SMs, and starting it would open the GPU."""
    if major == 3:
        return 192
    return 64 if major == 7 or (major, minor) in ((6, 0), (8, 0)) else 128


def fault(uuid: str) -> str | None:
    """What the driver holds against a GPU that still answers."""
    handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
    # Unlike a name or a version, a clock is never answered from the library's cache.
    _if_supported(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_SM)
    if action := RECOVERY_ACTIONS.get(_field(handle, RECOVERY_ACTION_FIELD) or 0):
        return f"the driver says that it needs {action}"
    rows = _optional(pynvml.nvmlDeviceGetRemappedRows, handle)
    return "it failed to remap a bad row of its memory" if rows and rows[3] else None


def compute_pids(uuid: str) -> list[int]:
    """As the host numbers them, which a container may not."""
    handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
    processes = _if_supported(pynvml.nvmlDeviceGetComputeRunningProcesses_v3, handle)
    if processes is None:
        processes = _if_supported(pynvml.nvmlDeviceGetComputeRunningProcesses_v2, handle)
    return sorted({process.pid for process in processes or ()})


def unexplained_memory_mib(uuid: str) -> int:
    """Memory in use, where no display server is there to account for it."""
    handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
    if _optional(pynvml.nvmlDeviceGetGraphicsRunningProcesses_v3, handle):
        return 0
    # The first version of this call counts the driver's own reserve as used.
    memory = _optional(pynvml.nvmlDeviceGetMemoryInfo, handle, pynvml.nvmlMemory_v2)
    return memory.used >> 20 if memory else 0


class Sensors:
    """One GPU's sensors. Keeps the library open until `close`, or Xid events would not be delivered."""

    def __init__(self, uuid: str) -> None:
        self._handle = pynvml.nvmlDeviceGetHandleByUUID(uuid)
        pynvml.nvmlInit()
        self._ecc_counts: dict[int, int] = {}
        self._events = _optional(pynvml.nvmlEventSetCreate)
        if self._events is not None:
            try:
                pynvml.nvmlDeviceRegisterEvents(self._handle, pynvml.nvmlEventTypeXidCriticalError, self._events)
            except pynvml.NVMLError:
                _optional(pynvml.nvmlEventSetFree, self._events)
                self._events = None

    def read(self) -> Sample:
        """Each reading stands alone: a GPU that has fallen off the bus has nothing left but its Xid."""
        handle = self._handle
        # The plain power reading is an average over a second on newer GPUs, which flattens a pulse.
        power_mw = _field(handle, POWER_INSTANT_FIELD) or _optional(pynvml.nvmlDeviceGetPowerUsage, handle)
        reasons = _optional(pynvml.nvmlDeviceGetCurrentClocksEventReasons, handle)
        if reasons is None:  # its name before driver 535
            reasons = _optional(pynvml.nvmlDeviceGetCurrentClocksThrottleReasons, handle)
        return Sample(
            clock_mhz=_optional(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_SM),
            memory_clock_mhz=_optional(pynvml.nvmlDeviceGetClockInfo, handle, pynvml.NVML_CLOCK_MEM),
            power_w=None if power_mw is None else power_mw / 1000,
            temperature_c=_optional(pynvml.nvmlDeviceGetTemperature, handle, pynvml.NVML_TEMPERATURE_GPU),
            throttle_reasons=None if reasons is None else _reason_names(reasons),
            ecc_errors=self._new_ecc_errors(),
            xids=self._new_xids(),
        )

    def close(self) -> None:
        if self._events is not None:
            _optional(pynvml.nvmlEventSetFree, self._events)
        _optional(pynvml.nvmlShutdown)

    def _new_ecc_errors(self) -> int | None:
        new = []
        for kind in (pynvml.NVML_MEMORY_ERROR_TYPE_CORRECTED, pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED):
            total = _optional(pynvml.nvmlDeviceGetTotalEccErrors, self._handle, kind, pynvml.NVML_VOLATILE_ECC)
            if total is not None:
                before = self._ecc_counts.get(kind, total)
                new.append(total - before if total >= before else total)  # someone has cleared the counter
                self._ecc_counts[kind] = total
        return sum(new) if new else None

    def _new_xids(self) -> tuple[int, ...] | None:
        if self._events is None:
            return None
        xids: list[int] = []
        with contextlib.suppress(pynvml.NVMLError):  # a timeout is how the library says "no more"
            while len(xids) < MAX_XIDS:
                xids.append(pynvml.nvmlEventSetWait_v2(self._events, 0).eventData)
        return tuple(xids)


def _reason_names(bits: int) -> tuple[str, ...]:
    return tuple(name for bit, name in THROTTLE_REASONS.items() if bits & bit)


def _field(handle: Any, field_id: int) -> int | None:
    values = _optional(pynvml.nvmlDeviceGetFieldValues, handle, [field_id])
    return values[0].value.uiVal if values and values[0].nvmlReturn == pynvml.NVML_SUCCESS else None


def _if_supported(function: Callable[..., Any], *arguments: object) -> Any:
    """None where this GPU, driver or user has no such reading. A GPU that fails still raises."""
    try:
        return function(*arguments)
    except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_FunctionNotFound, pynvml.NVMLError_NoPermission):
        return None


def _optional(function: Callable[..., Any], *arguments: object) -> Any:
    try:
        return function(*arguments)
    except pynvml.NVMLError:
        return None
