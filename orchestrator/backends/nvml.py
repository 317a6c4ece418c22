"""Questions to NVIDIA's management library. None changes a setting, and none makes a CUDA context."""

import contextlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from orchestrator.backends.base import BackendError, SetupFault, within

try:
    import pynvml as pynvml
except ImportError:  # a host with other hardware need not have it
    pynvml = None

T = TypeVar("T")

LIMIT_S = 30.0  # without persistence mode, the first call wakes every GPU, which takes seconds each

_turn = threading.Lock()


class NoDriverError(SetupFault):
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
    default_power_limit_w: int | None = None
    ecc_uncorrected: int | None = None  # since the driver was loaded
    slices: tuple[str, ...] = ()  # the UUIDs of its MIG instances, as far as this process may see them
    part_number: str | None = None


@dataclass(frozen=True)
class Capacity:
    """A GPU's peak specifications. A field is None where the GPU does not report it."""

    clock_mhz: int | None
    memory_clock_mhz: int | None
    bus_bits: int | None
    link_generation: int | None  # the highest that both it and its slot have
    lanes: int | None
    lanes_now: int | None


@dataclass(frozen=True)
class Listing:
    answers: list[Gpu | str]  # in PCI order. A GPU that does not answer leaves its error in its place
    indices: list[int]  # NVML's index for each of the answers
    forbidden: int  # further GPUs, which a batch system has given to someone else. CUDA does not number them


def ask(what: str, question: Callable[[], T]) -> T:
    """Run `question` with the library open, under a time limit. Every NVML call goes through here.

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
                with contextlib.suppress(pynvml.NVMLError):
                    pynvml.nvmlShutdown()
        except (pynvml.NVMLError_LibraryNotFound, pynvml.NVMLError_DriverNotLoaded) as error:
            raise NoDriverError(f"no NVIDIA driver is loaded on this host ({error})") from None
        except pynvml.NVMLError as error:
            kind = SetupFault if _is_forbidden(error) or _is_wrong_version(error) else BackendError
            raise kind(f"NVML could not {what}: {error}") from None
        finally:
            _turn.release()

    return within(LIMIT_S, f"NVML, asked to {what},", in_turn)


def _is_forbidden(error: Exception) -> bool:
    """Return whether the error is a refusal by a device node's permissions or by a cgroup."""
    return isinstance(error, pynvml.NVMLError_NoPermission | pynvml.NVMLError_OperatingSystem)


def _is_wrong_version(error: Exception) -> bool:
    """Return whether the library mismatches the loaded driver (an upgrade with no reboot), or is too old."""
    return isinstance(error, pynvml.NVMLError_LibRmVersionMismatch | pynvml.NVMLError_FunctionNotFound)


def count() -> int:
    return int(pynvml.nvmlDeviceGetCount())


def list_gpus() -> Listing:
    found: dict[int, Gpu | str] = {}
    total = count()
    for index in range(total):
        try:
            found[index] = describe(pynvml.nvmlDeviceGetHandleByIndex(index))
        except pynvml.NVMLError as error:
            if _is_wrong_version(error):
                raise
            if not _is_forbidden(error):
                found[index] = str(error)
    return Listing(list(found.values()), list(found), total - len(found))


def handle_of(uuid: str, bdf: str | None) -> Any:
    """Return the GPU's handle, by its address or a scan. NVML's look-up by UUID may fail if any GPU left the bus."""
    if bdf:
        with contextlib.suppress(
            pynvml.NVMLError_NotFound, pynvml.NVMLError_NotSupported, pynvml.NVMLError_FunctionNotFound
        ):
            if pynvml.nvmlDeviceGetUUID(handle := pynvml.nvmlDeviceGetHandleByPciBusId(bdf.encode())) == uuid:
                return handle
    failure = pynvml.NVMLError(pynvml.NVML_ERROR_NOT_FOUND)
    for index in range(count()):
        try:
            if pynvml.nvmlDeviceGetUUID(handle := pynvml.nvmlDeviceGetHandleByIndex(index)) == uuid:
                return handle
        except pynvml.NVMLError as error:
            if not _is_forbidden(error):  # another job's GPU says nothing of this one
                failure = error
    raise failure


def describe(handle: Any) -> Gpu:
    major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
    lanes = if_supported("GetNumGpuCores", handle)
    memory = if_supported("GetMemoryInfo", handle)
    limit_mw = if_supported("GetEnforcedPowerLimit", handle)
    default_mw = optional("GetPowerManagementDefaultLimit", handle)
    pci = if_supported("GetPciInfo", handle)
    mig = if_supported("GetMigMode", handle)
    uncorrected = (pynvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, pynvml.NVML_VOLATILE_ECC)
    return Gpu(
        uuid=pynvml.nvmlDeviceGetUUID(handle),
        name=pynvml.nvmlDeviceGetName(handle),
        bdf=address_of(pci) if pci else "",
        driver=pynvml.nvmlSystemGetDriverVersion(),
        vbios=if_supported("GetVbiosVersion", handle) or None,
        serial=optional("GetSerial", handle),  # it lies in the inforom, which may be corrupt
        capability=(major, minor),
        sms=lanes // _lanes_per_sm(major, minor) if lanes else None,
        memory_mib=memory.total >> 20 if memory else None,
        power_limit_w=limit_mw // 1000 if limit_mw else None,
        mig=bool(mig and mig[0]),
        default_power_limit_w=default_mw // 1000 if default_mw else None,
        ecc_uncorrected=optional("GetTotalEccErrors", handle, *uncorrected),
        slices=_slices(handle) if mig and mig[0] else (),
        part_number=optional("GetBoardPartNumber", handle),
    )


def address_of(pci: Any) -> str:
    return f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0"


def capacity(handle: Any) -> Capacity:
    clocks = (optional("GetMaxClockInfo", handle, kind) for kind in (pynvml.NVML_CLOCK_SM, pynvml.NVML_CLOCK_MEM))
    others = ("GetMemoryBusWidth", "GetMaxPcieLinkGeneration", "GetMaxPcieLinkWidth", "GetCurrPcieLinkWidth")
    return Capacity(*clocks, *(optional(call, handle) for call in others))


def _slices(handle: Any) -> tuple[str, ...]:
    places = range(optional("GetMaxMigDeviceCount", handle) or 0)
    handles = (optional("GetMigDeviceHandleByIndex", handle, place) for place in places)  # a place may be empty
    return tuple(pynvml.nvmlDeviceGetUUID(each) for each in handles if each is not None)


def _lanes_per_sm(major: int, minor: int) -> int:
    """Return the FP32 lanes ("CUDA cores") of one SM. NVML counts only lanes, and asking CUDA would open the GPU."""
    if major == 3:
        return 192
    return 64 if major == 7 or (major, minor) in ((6, 0), (8, 0)) else 128


def compute_pids(handle: Any) -> list[int]:
    """Return the pids of the GPU's compute processes, as the host numbers them. A container's may differ."""
    processes = if_supported("GetComputeRunningProcesses_v3", handle)
    if processes is None:
        processes = if_supported("GetComputeRunningProcesses_v2", handle)
    return sorted({process.pid for process in processes or ()})


def unexplained_memory_mib(handle: Any) -> int:
    """Return the memory in use, or 0 if a display server is there to account for it."""
    if optional("GetGraphicsRunningProcesses_v3", handle):
        return 0
    # The first version of this call counts the driver's own reserve as used.
    memory = optional("GetMemoryInfo", handle, pynvml.nvmlMemory_v2)
    return memory.used >> 20 if memory else 0


def is_numa_node(handle: Any) -> bool | None:
    """Return whether the GPU is a NUMA node, or None if the driver can't tell.

    Linux manages the memory of such a GPU, and keeps some of it in use without any process.
    """
    try:
        return bool(pynvml.nvmlDeviceGetNumaNodeId(handle) >= 0)
    except pynvml.NVMLError_NotSupported:
        return False
    except pynvml.NVMLError:
        return None


def field(handle: Any, field_id: int) -> int | None:
    return fields(handle, [(field_id, 0)]).get((field_id, 0))


def fields(handle: Any, keys: Sequence[tuple[int, int]]) -> dict[tuple[int, int], int]:
    """Return the values of those fields that this GPU has, keyed by field id and link."""
    values = zip(keys, optional("GetFieldValues", handle, keys) or (), strict=False)
    return {key: value.value.uiVal for key, value in values if value.nvmlReturn == pynvml.NVML_SUCCESS}


def if_supported(call: str, *arguments: object) -> Any:
    """Call `nvmlDevice<call>`, or return None if the GPU, driver, binding or user lacks it. Other errors raise."""
    function = getattr(pynvml, f"nvmlDevice{call}", None)
    try:
        return function(*arguments) if function else None
    except (pynvml.NVMLError_NotSupported, pynvml.NVMLError_FunctionNotFound, pynvml.NVMLError_NoPermission):
        return None


def optional(call: str, *arguments: object) -> Any:
    """Call `nvmlDevice<call>` as `if_supported` does, but return None on any error."""
    try:
        return if_supported(call, *arguments)
    except pynvml.NVMLError:
        return None
