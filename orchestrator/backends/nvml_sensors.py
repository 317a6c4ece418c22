"""One GPU's sensors and error counters, over the course of an attempt."""

import contextlib
import time
from typing import Any

from orchestrator.backends import nvml
from orchestrator.model.device import Sample

XID_DRAIN_LIMIT_S = 1.0  # the limit per reading, so that an endless storm of Xids can't keep it from returning
NVLINK_TIME_SHARE = 0.02  # the most time to spend on NVLink's dozens of counters
IDLE = 0x001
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
MEMORY_TEMPERATURE_FIELD, NVLINK_COUNT_FIELD, POWER_INSTANT_FIELD = 82, 91, 186
# Replays, recoveries and bad checksums: of each link on Hopper, of each on Blackwell, and of all on older GPUs.
NVLINK_FIELDS_BY_LINK = ((161, 162, 163), (208, 215, 219))
NVLINK_TOTAL_FIELDS = (38, 45, 52, 59)


class Sensors:
    """Reads one GPU's sensors. It keeps the library open until `close`, or Xid events would not be delivered."""

    def __init__(self, handle: Any, totals: dict[str, int]) -> None:
        """Start watching.

        `totals` has the counters as last read, and outlives this object so that no error is missed.
        """
        library = nvml.pynvml
        library.nvmlInit()
        self._handle = handle
        self._totals = totals
        self._nvlink_fields = self._find_nvlink_fields()
        self._nvlink_due_s = 0.0
        self._events = None
        try:
            self._events = library.nvmlEventSetCreate()
            library.nvmlDeviceRegisterEvents(handle, library.nvmlEventTypeXidCriticalError, self._events)
        except library.NVMLError:
            self._free_events()

    @property
    def watches_xids(self) -> bool:
        return self._events is not None

    def read(self) -> Sample:
        """Return a sample. If the GPU has fallen off the bus, it holds only the Xid; without one, this raises."""
        library = nvml.pynvml
        if not (xids := self._new_xids()):
            nvml.if_supported("GetClockInfo", self._handle, library.NVML_CLOCK_SM)
        # The plain power reading is an average over a second on newer GPUs, which flattens a pulse.
        power_mw = nvml.field(self._handle, POWER_INSTANT_FIELD) or self._get("PowerUsage")
        limit_mw = self._get("EnforcedPowerLimit")
        reasons = self._get("CurrentClocksEventReasons")
        if reasons is None:  # the call had another name before driver 535
            reasons = self._get("CurrentClocksThrottleReasons")
        resting = (reasons or 0) & IDLE  # an idle GPU may slow its link down, so that is not read
        corrected, uncorrected = (
            self._new(f"ecc {kind}", self._get("TotalEccErrors", kind, library.NVML_VOLATILE_ECC))
            for kind in (library.NVML_MEMORY_ERROR_TYPE_CORRECTED, library.NVML_MEMORY_ERROR_TYPE_UNCORRECTED)
        )
        return Sample(
            clock_mhz=self._get("ClockInfo", library.NVML_CLOCK_SM),
            memory_clock_mhz=self._get("ClockInfo", library.NVML_CLOCK_MEM),
            power_w=None if power_mw is None else power_mw / 1000,
            temperature_c=self._get("Temperature", library.NVML_TEMPERATURE_GPU),
            throttle_reasons=None if reasons is None else _reason_names(reasons),
            ecc_errors=None if corrected is uncorrected is None else (corrected or 0) + (uncorrected or 0),
            xids=xids,
            ecc_corrected=corrected,
            ecc_uncorrected=uncorrected,
            pcie_replays=self._new("replays", self._get("PcieReplayCounter")),
            nvlink_errors=self._new_nvlink_errors(),
            pcie_width=None if resting else self._get("CurrPcieLinkWidth"),
            pcie_generation=None if resting else self._get("CurrPcieLinkGeneration"),
            power_limit_w=limit_mw / 1000 if limit_mw else None,
            memory_temperature_c=nvml.field(self._handle, MEMORY_TEMPERATURE_FIELD) or None,
        )

    def close(self) -> None:
        self._free_events()
        with contextlib.suppress(nvml.pynvml.NVMLError):
            nvml.pynvml.nvmlShutdown()

    def _get(self, reading: str, *arguments: object) -> Any:
        return nvml.optional(f"Get{reading}", self._handle, *arguments)

    def _new(self, counter: str, total: int | None) -> int | None:
        if total is None:
            return None
        before, self._totals[counter] = self._totals.get(counter, total), total
        return total - before if total >= before else total  # a lower total means that it was cleared

    def _find_nvlink_fields(self) -> list[tuple[int, int]]:
        links = range(nvml.field(self._handle, NVLINK_COUNT_FIELD) or 0)
        kinds = [[(each, link) for each in fields for link in links] for fields in NVLINK_FIELDS_BY_LINK]
        kinds.append([(each, 0) for each in NVLINK_TOTAL_FIELDS])
        return next((fields for fields in kinds if links and nvml.fields(self._handle, fields)), [])

    def _new_nvlink_errors(self) -> int | None:
        if not self._nvlink_fields or (began_s := time.monotonic()) < self._nvlink_due_s:
            return None
        totals = nvml.fields(self._handle, self._nvlink_fields)
        self._nvlink_due_s = began_s + (time.monotonic() - began_s) / NVLINK_TIME_SHARE
        return sum(self._new(f"nvlink {key}", total) or 0 for key, total in totals.items()) if totals else None

    def _new_xids(self) -> tuple[int, ...] | None:
        if self._events is None:
            return None
        xids: dict[int, None] = {}
        deadline_s = time.monotonic() + XID_DRAIN_LIMIT_S
        with contextlib.suppress(nvml.pynvml.NVMLError):  # a timeout is how the library says "no more"
            while time.monotonic() < deadline_s:
                xids[nvml.pynvml.nvmlEventSetWait_v2(self._events, 0).eventData] = None
        return tuple(xids)

    def _free_events(self) -> None:
        if self._events is not None:
            with contextlib.suppress(nvml.pynvml.NVMLError):
                nvml.pynvml.nvmlEventSetFree(self._events)
        self._events = None


def _reason_names(bits: int) -> tuple[str, ...]:
    return tuple(name for bit, name in THROTTLE_REASONS.items() if bits & bit)
