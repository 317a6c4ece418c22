"""What the journal's records add up to for one device. The history and the scheduler both keep it by these rules."""

from dataclasses import dataclass, replace

from orchestrator.model.records import AttemptEnded, DeviceChecked, DeviceQuarantined

DeviceRecord = AttemptEnded | DeviceChecked | DeviceQuarantined


@dataclass(frozen=True, slots=True)
class DeviceState:
    checked: DeviceChecked | None = None  # its last passed check, with the fault of any failed one since
    needs_reset: bool = False
    quarantine: str | None = None
    resets: int = 0

    @property
    def versions(self) -> dict[str, str]:
        """What `requires` is held against."""
        if self.checked is None:
            return {}
        return self.checked.versions | ({"firmware": self.checked.firmware} if self.checked.firmware else {})

    def after(self, record: DeviceRecord) -> "DeviceState":
        match record:
            case AttemptEnded():
                needs_reset = record.outcome.needs_reset
                return self if needs_reset == self.needs_reset else replace(self, needs_reset=needs_reset)
            case DeviceQuarantined():
                return replace(self, quarantine=record.reason)
            case DeviceChecked(fault=None):
                owed = self.needs_reset and not record.reset if record.owes_reset is None else record.owes_reset
                return DeviceState(record, owed, None, self.resets + record.reset)
            case _:  # a sick device reads back nothing, which must not erase what is known of it
                checked = replace(self.checked or record, fault=record.fault)
                return replace(self, checked=checked, resets=self.resets + record.reset)
