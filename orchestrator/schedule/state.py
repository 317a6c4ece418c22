"""What the scheduler is given, and what it keeps for each device and host. The rest is in the history."""

from collections import Counter
from dataclasses import dataclass, field
from enum import Enum, auto

from orchestrator.model.device import Device
from orchestrator.model.device_state import DeviceState
from orchestrator.model.events import LastFlash
from orchestrator.model.orders import Launch, Reset
from orchestrator.model.preparation import Preparation
from orchestrator.results.history import DeviceHistory
from orchestrator.strategy.base import Step

RESETS = 3  # how many ordinary resets are tried before a stronger one


@dataclass(frozen=True)
class Policy:
    flash: bool = False
    assumed_firmware: str | None = None
    max_failures: int | None = None


class Phase(Enum):
    WAITING = auto()  # before asking for the lease again, as the device is busy or its host is lost
    ACQUIRING = auto()
    CHECKING = auto()
    READY = auto()  # leased, checked and idle. It stays so only while it waits for others
    PREPARING = auto()  # its guard runs `prepare`, or waits for the neighbour's that does
    RUNNING = auto()
    RESETTING = auto()
    RESTING = auto()  # between two resets
    RELEASING = auto()
    PARKED = auto()  # without its lease, until it is needed again
    FLASHING = auto()  # its guard acts for the whole host
    POWER_CYCLING = auto()
    RESETTING_HOST = auto()
    DISCARDING = auto()  # its guard removes folders that `prepare` has filled
    NOTING = auto()  # its guard records its quarantine on its host


HOST_WIDE = (Phase.FLASHING, Phase.POWER_CYCLING, Phase.RESETTING_HOST)


@dataclass(eq=False)
class Work:
    """Launches that the scheduler starts all together or not at all."""

    launches: dict["Slot", Step]  # by the device whose guard runs each
    needs: list["Slot"]  # the devices that take part, which must be leased and checked
    holds: list["Slot"]  # the devices in `needs`, and any that must stay idle meanwhile
    is_job: bool = False  # one guard takes the leases of all the devices in `needs`
    lead_called: bool = False  # the members have released their leases, and that guard was asked to take them
    launched: bool = False
    parts: dict["Slot", list["Slot"]] | None = None  # for a job in parts, each lead's members
    stopped: set["Slot"] = field(default_factory=set)  # the leads that have been told to stop their parts

    @property
    def leads_at_work(self) -> list["Slot"]:
        """The leads that are still running this work, and have not gone on to their next job."""
        return [lead for lead in self.launches if lead.running and lead.held_by is self]

    def leased_by(self, lead: "Slot") -> tuple[str, ...]:
        """Return the devices whose leases this lead's guard is to take for the job, or none if it leads no job."""
        if not (self.is_job and self.lead_called and lead in self.launches):
            return ()
        return tuple(slot.device.id for slot in (self.parts[lead] if self.parts else self.needs))


@dataclass
class Recovery:
    """What is known of resetting a device, and how far that has got since it was last seen to be sound."""

    failed_resets: int = 0
    power_cycled: bool = False
    fault: str | None = None  # the fault that resets did not mend
    unopened: str | None = None  # why its last attempt could not open it, which no health check sees
    can_reset: bool = True  # False once an order to reset it has shown that the lab has no way
    can_reset_harder: bool = False
    resets_first: bool = False
    was_reset_first: bool = False  # this driver has had it reset, and no other user has had it since
    precaution: bool = False  # its pending reset is the one before its first cell

    @property
    def resets_spent(self) -> bool:
        return self.failed_resets >= RESETS + self.can_reset_harder

    @property
    def resets_name(self) -> str:
        return f"{RESETS} resets and a stronger one" if self.can_reset_harder else f"{RESETS} resets"

    def start_afresh(self) -> None:
        self.failed_resets, self.power_cycled = 0, False


@dataclass(eq=False)
class Slot:
    history: DeviceHistory
    host: "HostState"
    phase: Phase = Phase.PARKED
    recovery: Recovery = field(default_factory=Recovery)
    held_by: Work | None = None  # set while work with several devices holds it
    out: str | None = None  # why it gets no more work
    lacks_tools: bool = False  # it is out only because its label's software can't check it, so another's may
    handed_over: bool = False
    unsure: bool = False  # a lost guard or flash of this run may still be using the device
    given_up: bool = False  # the wait for it has timed out
    acquired_before: bool = False
    note: str = ""  # what it waits for
    waiting_since_s: float | None = None
    away_since_s: float | None = None  # when others began to wait for it to recover
    wake_s: float | None = None
    firmware: str | None = None
    firmware_error: str | None = None
    label: str | None = None
    last_flash: LastFlash | None = None
    endpoint: tuple[str, int] = ("", 0)  # where other hosts reach a job that its guard starts
    preparing: Preparation | None = None
    running: Launch | None = None
    done: int | None = None  # the running attempt's counter
    lingers: bool = False  # it runs a part of a job whose first part has passed
    giving_way: bool = False  # its attempt is being stopped for a reset of the host

    @property
    def device(self) -> Device:
        return self.history.device

    @property
    def state(self) -> DeviceState:
        return self.history.state

    @property
    def job(self) -> Work | None:
        return self.held_by if self.held_by and self.held_by.is_job else None

    @property
    def is_kept_out(self) -> bool:
        """Whether the lease can't be had for now, because someone else has the device or its host is lost."""
        return self.waiting_since_s is not None and self.phase in (Phase.WAITING, Phase.ACQUIRING)

    @property
    def seems_sick(self) -> str | None:
        """The fault that the device's last check or attempt found, if any."""
        checked = self.state.checked
        return ((checked and checked.fault) or self.state.quarantine) if self.state.sick else self.recovery.unopened

    def next_reset(self, *, whole_host: bool = False) -> Reset:
        harder = self.recovery.can_reset_harder and self.recovery.failed_resets == RESETS
        return Reset(self.device.id, self.label, whole_host, harder)


@dataclass(eq=False)
class HostState:
    name: str
    slots: list[Slot] = field(default_factory=list)
    active: set[Slot] = field(default_factory=set)  # the slots that are not parked
    ready: dict[Slot, None] = field(default_factory=dict)  # the slots that are READY, in order of arrival
    shared_work: list[Work] = field(default_factory=list)  # work under way that holds more than one device
    to_reset: list[Slot] = field(default_factory=list)  # slots waiting for a reset that takes the whole host
    to_power_cycle: list[Slot] = field(default_factory=list)
    unnoted: dict[Slot, str] = field(default_factory=dict)  # quarantines that the host has yet to be told of
    handing_over: bool = False  # `gridsoak stop` has asked for one of its devices
    spared: set[str] = field(default_factory=set)  # devices that were handed over, and have no slot
    down: bool = False  # it was lost, or its power was cut, and it has not answered since
    flashing: str | None = None
    flash_pid: int | None = None  # the flash tool's pid, known once it has been silent for long
    prepared: set[str] = field(default_factory=set)  # the keys of the `prepare` folders that this driver has seen there
    prepare_losses: Counter[str] = field(default_factory=Counter)  # by key, how many guards were lost during that build
    discarding: tuple[str, ...] | None = None  # the folders that it was told to remove when it finished
    flash_tries: dict[str, int] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)  # by label, why it is not to be flashed
    flashed: bool = False  # this driver has flashed it, or may have
    last_flashed: str | None = None  # the label of the last flash, if that ended well
    blocked: str | None = None  # the failure of a flash, which forbids further flashes and resets of the host
    busy_since_s: float | None = None
    wake_s: float | None = None
    finished: bool = False

    @property
    def recovering(self) -> bool:
        """Whether a reset or power cycle of the whole host is pending, so that no attempt may start."""
        return bool(self.to_reset or self.to_power_cycle)

    @property
    def disturbed(self) -> bool:
        return any(slot.phase in HOST_WIDE for slot in self.active)
