"""The faults that NVIDIA's driver reports of a GPU that still answers. The limits are DCGM's."""

import ctypes
from collections.abc import Iterator
from typing import Any

from orchestrator.backends import nvml

RECOVERY_ACTION_FIELD = 230
# The other actions concern links between GPUs, and leave the GPU itself fit for work.
RECOVERY_ACTIONS = {1: "a reset", 2: "a reboot", 4: "a reset", 6: "a bus reset", 7: "a reboot"}
MAX_REMAPPED_ROWS = 512  # for uncorrected errors
MAX_RETIRED_PAGES = 63
FABRIC_NOT_STARTED, FABRIC_IN_PROGRESS, FABRIC_COMPLETED = 1, 2, 3


def faults(handle: Any) -> Iterator[str]:
    # Unlike a name or a version, a clock is never answered from the library's cache.
    nvml.if_supported("GetClockInfo", handle, nvml.pynvml.NVML_CLOCK_SM)
    yield from _of_memory(handle)
    try:
        nvml.if_supported("ValidateInforom", handle)
    except nvml.pynvml.NVMLError_CorruptedInforom:
        yield "its inforom is corrupt"
    fabric = _fabric(handle)
    if fabric and (fabric.state == FABRIC_NOT_STARTED or (fabric.state == FABRIC_COMPLETED and fabric.status)):
        yield "the fabric manager has not brought its NVLinks up"
    if fabric and fabric.state == FABRIC_IN_PROGRESS:
        yield "the fabric manager has begun to bring its NVLinks up, and does not finish"
    if action := RECOVERY_ACTIONS.get(nvml.field(handle, RECOVERY_ACTION_FIELD) or 0):
        yield f"the driver says that it needs {action}"


def is_joining_fabric(handle: Any) -> bool:
    """Return whether the GPU is still joining its fabric, as is normal after a boot or a reset. CUDA must wait."""
    return bool((fabric := _fabric(handle)) and fabric.state == FABRIC_IN_PROGRESS)


def _fabric(handle: Any) -> Any:
    return _filled_in("GetGpuFabricInfo", handle, "c_nvmlGpuFabricInfo_t")


def _of_memory(handle: Any) -> Iterator[str]:
    _, uncorrected_rows, pending, failed = nvml.optional("GetRemappedRows", handle) or (0, 0, 0, 0)
    if failed:
        yield "it failed to remap a bad row of its memory"
    if pending:
        yield "the remapping of a bad row of its memory is pending, which takes a reset"
    if uncorrected_rows >= MAX_REMAPPED_ROWS:
        yield f"it has remapped {uncorrected_rows} rows for uncorrected errors"
    if nvml.optional("GetRetiredPagesPendingStatus", handle):
        yield "the retirement of a bad page of its memory is pending, which takes a reset"
    retired = sum(len(nvml.optional("GetRetiredPages", handle, cause) or ()) for cause in (0, 1))
    if retired >= MAX_RETIRED_PAGES:
        yield f"it has retired {retired} pages of its memory"
    sram = _filled_in("GetSramEccErrorStatus", handle, "c_nvmlEccSramErrorStatus_v1_t")
    if sram and sram.bThresholdExceeded:
        yield "its SRAM has had more uncorrected errors than NVIDIA's threshold"
    if nvml.optional("GetUnrepairableMemoryFlag_v1", handle):
        yield "its memory is unrepairable"


def _filled_in(call: str, handle: Any, structure: str) -> Any:
    if not hasattr(nvml.pynvml, structure):
        return None
    answer = getattr(nvml.pynvml, structure)()
    return None if nvml.optional(call, handle, ctypes.byref(answer)) is None else answer
