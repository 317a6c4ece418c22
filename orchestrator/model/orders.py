"""What the scheduler asks of a device's guard. All but `Stop` get exactly one answer (see events.py)."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Acquire:
    """Take the lease. Answered by Acquired, Busy, Cordoned or Refused."""

    device: str
    members: tuple[str, ...] = ()  # the members of a job that this guard will run, whose leases it takes too


@dataclass(frozen=True)
class Check:
    """Check health and read versions, with this firmware's stack. Answered by Checked."""

    device: str
    label: str | None


@dataclass(frozen=True)
class Gathering:
    """How the parts of a job across hosts find one another."""

    hosts: tuple[str, ...]
    addresses: tuple[str, ...]
    port: int  # on the first
    members: tuple[tuple[str, ...], ...]  # for each host


@dataclass(frozen=True)
class Launch:
    """Run an attempt. Answered by Ended. If the guard goes on to further tests, WentOn reports all but the last."""

    device: str
    cell_id: str
    attempt: int
    point: Mapping[str, str]
    repeat: int
    iterations: int
    meeting: str | None = None  # a name shared by the attempts that must start at the same instant
    meeting_size: int = 1  # how many attempts share that name
    members: tuple[str, ...] = ()  # set for a job
    then: tuple["Launch", ...] = ()  # further tests of its suite, to which the guard may go on without being asked
    is_last_test: bool = False  # no further test is to run in its suite's process
    gathering: Gathering | None = None
    prepared: str | None = None  # the key of the folder that `prepare` has filled for it

    def is_later_part(self, host: str) -> bool:
        """Return whether this launches a job across hosts, and `host` is not the job's first."""
        return self.gathering is not None and self.gathering.hosts[0] != host


@dataclass(frozen=True)
class Prepare:
    """Run `prepare`, unless this host has done so already. Answered by Prepared."""

    device: str
    key: str
    values: Mapping[str, str]
    label: str | None
    since_driver: int  # a `prepare` that failed before the driver with this number is tried again
    unneeded: tuple[str, ...] = ()  # the keys of folders to remove first
    version: str = ""  # of the command's scripts. What other scripts have built, or failed to, counts for nothing
    scripts: Mapping[str, str] = field(default_factory=dict)  # the SHA-256 of each, by its path on the driver's machine


@dataclass(frozen=True)
class Discard:
    """Remove folders that `prepare` has filled. It needs no lease. Answered by Prepared."""

    device: str
    unneeded: tuple[str, ...]


@dataclass(frozen=True)
class NoteQuarantine:
    """Record the quarantine on the host, for `gridsoak devices`. It needs no lease. Answered by Released."""

    device: str
    reason: str


@dataclass(frozen=True)
class Reset:
    """Reset, then check. Answered by Checked, or by Busy where that would hit someone else's process."""

    device: str
    label: str | None
    whole_host: bool = False  # like a flash, it is ordered with no lease held, and may be refused
    harder: bool = False  # the back end's stronger reset


@dataclass(frozen=True)
class Flash:
    """Flash this device's whole host. Answered by Flashed, Busy or Refused."""

    device: str
    label: str


@dataclass(frozen=True)
class PowerCycle:
    """Power-cycle this device's whole host. Answered by PowerCycled, Busy or Refused."""

    device: str
    label: str | None


@dataclass(frozen=True)
class Release:
    """Give the lease up. Answered by Released."""

    device: str


@dataclass(frozen=True)
class Stop:
    """End the running attempt or `prepare`, if there is one: at its next piece, or at once."""

    device: str
    now: bool = False
    reason: str | None = None  # where no person asked for it


# The reasons that a Stop gives when it ends one part of a job.
JOB_IS_OVER = "another part of its job has ended"
LINGERED = "it did not end after the rest of its job had"

Order = Acquire | Check | Launch | Prepare | Discard | NoteQuarantine | Reset | Flash | PowerCycle | Release | Stop
