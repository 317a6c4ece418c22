"""The state of one device, built up from the journal's records."""

from dataclasses import dataclass, replace

from orchestrator.model.records import AttemptEnded, CheckNotMade, DeviceChecked, DeviceQuarantined

DeviceRecord = AttemptEnded | CheckNotMade | DeviceChecked | DeviceQuarantined


@dataclass(frozen=True, slots=True)
class DeviceState:
    checked: DeviceChecked | None = None  # the last passed check, with the fault of any check that failed since
    needs_reset: bool = False
    quarantine: str | None = None
    resets: int = 0
    sick: bool = False  # the device itself was found at fault, and has passed no check since
    not_checked: str | None = None  # why its last check or reset could not be made
    unchecked: bool = False  # it has run since its last check

    @property
    def wants_a_check(self) -> bool:
        """Whether a later driver should check the device, even if it has no cell to run there."""
        return bool(self.needs_reset or self.quarantine or self.not_checked or self.unchecked)

    @property
    def doubt(self) -> str | None:
        """Why the device is not shown to be healthy. None if it is, or if it is known to be sick."""
        return None if self.sick else self.not_checked or self.quarantine

    @property
    def versions(self) -> dict[str, str]:
        """The versions from the last check, which a workload's `requires` is compared with."""
        if self.checked is None:
            return {}
        return self.checked.versions | ({"firmware": self.checked.firmware} if self.checked.firmware else {})

    def after(self, record: DeviceRecord) -> "DeviceState":
        match record:
            case AttemptEnded():
                now = {"needs_reset": record.outcome.needs_reset, "unchecked": record.awaits_check}
                return self if (self.needs_reset, self.unchecked) == tuple(now.values()) else replace(self, **now)  # type: ignore[arg-type]
            case DeviceQuarantined():
                return replace(self, quarantine=record.reason, sick=record.sick)
            case CheckNotMade():
                return replace(self, not_checked=record.reason)
            case DeviceChecked(fault=None):
                return DeviceState(record, record.owes_reset, None, self.resets + record.reset)
            case _:  # a sick device reads back nothing, which must not erase what is known of it
                checked = replace(self.checked or record, fault=record.fault)
                return DeviceState(checked, self.needs_reset, self.quarantine, self.resets + record.reset, sick=True)
