"""A device, and what is read from one."""

import hashlib
import re
from dataclasses import dataclass, field
from functools import lru_cache

from orchestrator.model.grid import Grid
from orchestrator.model.suite import Collected


@dataclass(frozen=True, slots=True)
class Part:
    """One card of a device, as it was when the run was planned."""

    id: str
    board: str
    chips: int
    addresses: tuple[str, ...] = ()  # on the PCI bus
    widths: tuple[int | None, ...] = ()  # the number of PCIe lanes at each address
    links: int | None = None  # the number of links to other chips


@dataclass(frozen=True, slots=True)
class Device:
    """What is opened, locked and reset as one."""

    id: str  # hardware identity, never an index
    host: str
    board: str  # lower case
    backend: str
    chips: int = 1
    max_grid: Grid | None = None  # also the grid of a built-in workload where the matrix names none
    firmware: str | None = None
    versions: dict[str, str] = field(default_factory=dict)  # "driver", and whatever else is known
    cards: tuple[str, ...] = ()  # the ids of its cards, where it is made of several
    details: dict[str, str] = field(default_factory=dict)  # whatever else the back end wants to record
    warnings: tuple[str, ...] = ()
    simulated: bool = False
    parts: tuple[Part, ...] = ()
    cordon: str | None = None  # describes the cordon, if the device was out of service when the run was planned

    @property
    def locks(self) -> tuple[str, ...]:
        """The names to lease.

        Leases are per card, so they also keep out a user who sees the cards as separate devices.
        """
        return self.cards or (self.id,)


@dataclass(frozen=True, slots=True)
class Inventory:
    """All that was found on one host."""

    host: str
    devices: tuple[Device, ...] = ()
    left_out: tuple[Device, ...] = ()  # devices that `only` leaves to someone else
    missing: tuple[str, ...] = ()  # what should be there and is not, a sentence each
    lost: tuple[str, ...] = ()  # names for the missing devices that the host itself knows it has lost
    hidden_by: str | None = None  # what kept further devices out of sight
    warnings: tuple[str, ...] = ()  # warnings about the host itself, each of which names the host
    collected: tuple[Collected, ...] = ()  # the tests of the experiment's suites


@dataclass(frozen=True, slots=True)
class Sample:
    """One reading of a device's sensors. None is "not read"."""

    chip: int | None = None
    clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    power_w: float | None = None
    temperature_c: float | None = None
    voltage_v: float | None = None
    throttle_reasons: tuple[str, ...] | None = None
    ecc_errors: int | None = None  # new since the reading before
    xids: tuple[int, ...] | None = None  # this field and the next four also hold only what is new
    ecc_corrected: int | None = None
    ecc_uncorrected: int | None = None
    pcie_replays: int | None = None
    nvlink_errors: int | None = None
    pcie_width: int | None = None  # not read while the link may be idle, and so narrower than under load
    pcie_generation: int | None = None
    power_limit_w: float | None = None
    memory_temperature_c: float | None = None
    idle: bool = False  # it was read after the workload had ended
    member: str | None = None  # set by the guard when the sample is from another member of its job

    @property
    def has_errors(self) -> bool:
        return bool(self.ecc_errors or self.ecc_uncorrected or self.xids or self.pcie_replays or self.nvlink_errors)


# A healthy GPU under load sits at "sw_power_cap". These reasons are the ones that point to a fault.
SLOWDOWNS = frozenset({"hw_slowdown", "sw_thermal", "hw_thermal", "hw_power_brake"})
EMERGENCIES = frozenset({"hw_thermal", "hw_power_brake"})  # the slowdowns that a healthy machine never logs


@lru_cache(maxsize=16384)  # called for every row of a table
def file_name(name: str) -> str:
    """Return a safe file name for `name`. It can't escape its folder, and different names give different results."""
    plain = re.sub(r"[^A-Za-z0-9_.-]", "_", name).lstrip(".-")[:60]
    return name if name and plain == name else f"{plain}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
