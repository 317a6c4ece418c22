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

RESETS = 3  # of the plain kind


@dataclass(frozen=True)
class Policy:
    flash: bool = False
    assumed_firmware: str | None = None
    max_failures: int | None = None


class Phase(Enum):
    WAITING = auto()  # to ask for the lease again: the device is busy, or its host lost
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
    DISCARDING = auto()  # folders that `prepare` has filled
    NOTING = auto()  # its quarantine, on its host


HOST_WIDE = (Phase.FLASHING, Phase.POWER_CYCLING, Phase.RESETTING_HOST)


@dataclass(eq=False)
class Work:
    """What the scheduler starts, all or none."""

    launches: dict["Slot", Step]  # by the device whose guard runs each
    needs: list["Slot"]  # the devices that take part, which must be leased and checked
    holds: list["Slot"]  # those, and any that must rest meanwhile
    is_job: bool = False  # one guard takes the leases of all that it needs,
    lead_called: bool = False  # once their own guards have let go
    launched: bool = False
    parts: dict["Slot", list["Slot"]] | None = None  # by lead, where it is a job in parts
    stopped: set["Slot"] = field(default_factory=set)  # the leads that have been told to end theirs

    @property
    def leads_at_work(self) -> list["Slot"]:
        """Not one that has gone on to its next job."""
        return [lead for lead in self.launches if lead.running and lead.held_by is self]

    def leased_by(self, lead: "Slot") -> tuple[str, ...]:
        """The devices whose leases that guard is to take, if it is to take any but its own."""
        if not (self.is_job and self.lead_called and lead in self.launches):
            return ()
        return tuple(slot.device.id for slot in (self.parts[lead] if self.parts else self.needs))


@dataclass
class Recovery:
    """What is known of resetting a device, and how far that has got since it was last seen to be sound."""

    failed_resets: int = 0
    power_cycled: bool = False
    fault: str | None = None  # that resets did not mend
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
    held_by: Work | None = None  # that has other devices too
    out: str | None = None  # why it gets no more work
    lacks_tools: bool = False  # that is the set-up of its label, so another label's may work
    handed_over: bool = False
    unsure: bool = False  # a lost guard or flash of this run may still be using the device
    given_up: bool = False  # the wait for it has timed out
    acquired_before: bool = False
    note: str = ""  # what it waits for
    waiting_since_s: float | None = None
    away_since_s: float | None = None  # since when others have waited for it to get over a trouble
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
    giving_way: bool = False  # that attempt is to end for a reset of the host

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
        """Someone else has it, or its host is lost."""
        return self.waiting_since_s is not None and self.phase in (Phase.WAITING, Phase.ACQUIRING)

    @property
    def seems_sick(self) -> str | None:
        """What its last check or attempt found against it."""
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
    ready: dict[Slot, None] = field(default_factory=dict)  # those in that phase, in the order in which they came
    shared_work: list[Work] = field(default_factory=list)  # under way, with more than one device
    to_reset: list[Slot] = field(default_factory=list)  # where a reset takes the whole host
    to_power_cycle: list[Slot] = field(default_factory=list)
    unnoted: dict[Slot, str] = field(default_factory=dict)  # quarantines that the host has yet to be told of
    handing_over: bool = False  # some device of it has been asked for
    spared: set[str] = field(default_factory=set)  # devices that were handed over, and have no slot
    down: bool = False  # it was lost, or its power was cut, and it has not answered since
    flashing: str | None = None
    flash_pid: int | None = None  # of that flash's tool, once it has been silent for long
    prepared: set[str] = field(default_factory=set)  # the keys that this driver has seen to be there
    prepare_losses: Counter[str] = field(default_factory=Counter)  # by key, the guards that were lost over it
    discarding: tuple[str, ...] | None = None  # what it has been told to remove at its end
    flash_tries: dict[str, int] = field(default_factory=dict)
    refused: dict[str, str] = field(default_factory=dict)  # by label, why it is not to be flashed
    flashed: bool = False  # by this driver, for all that it knows
    last_flashed: str | None = None  # the label, where that flash ended well
    blocked: str | None = None  # by a failed flash
    busy_since_s: float | None = None
    wake_s: float | None = None
    finished: bool = False

    @property
    def recovering(self) -> bool:
        """No attempt starts, since the whole host is needed."""
        return bool(self.to_reset or self.to_power_cycle)

    @property
    def disturbed(self) -> bool:
        return any(slot.phase in HOST_WIDE for slot in self.active)
