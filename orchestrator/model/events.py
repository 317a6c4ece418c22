"""What comes back from the lab. Any order may also be answered by `Lost`."""

from dataclasses import dataclass, field

from orchestrator.model.cell import Outcome
from orchestrator.model.device import Inventory, Sample
from orchestrator.model.service import Usage

LEFT_OUT = "LEFT-OUT.txt"  # the file among an attempt's artifacts that lists those that were not copied back


@dataclass(frozen=True)
class LastFlash:
    """A host's own note of the last flash that gridsoak finished there."""

    run_id: str
    label: str
    sha256: str | None


@dataclass(frozen=True)
class Artifacts:
    """What an attempt wrote to its `{out}` folder."""

    cell_id: str
    attempt: int
    files: dict[str, bytes]  # by relative path
    modes: dict[str, int]  # the permissions that each has on the host
    left_out: tuple[str, ...] = ()  # each with its reason
    whereabouts: str | None = None  # a sentence on what has become of the files that are left out


@dataclass(frozen=True)
class Acquired:
    device: str
    firmware: str | None = None
    last_flash: LastFlash | None = None
    kept: Outcome | None = None  # the outcome of this run's last attempt here, in case the driver missed it
    log: str = ""  # the log of that attempt
    artifacts: Artifacts | None = None  # from the last attempt here, whether or not it ended
    kept_before: tuple[tuple[Outcome, str], ...] = ()  # the earlier tests of that order, each with its log
    address: str = ""  # the host's address, which with the free `port` lets the parts of a job find each other
    port: int = 0
    cordons: dict[str, str] = field(default_factory=dict)  # as in `Cordoned`


@dataclass(frozen=True)
class Busy:
    """Someone else holds the device, or another device of its host. The order may be tried again."""

    device: str
    holder: str
    ours: bool = False  # the holder is an earlier guard or a flash of this same run


@dataclass(frozen=True)
class Cordoned:
    """A person has taken the device out of service, or another member of its job. No lease was taken."""

    device: str
    cordons: dict[str, str]  # describes each cordon on the run's devices of that host, by device


@dataclass(frozen=True)
class Refused:
    """The order can't be carried out, and trying again is useless until a person has acted."""

    device: str
    reason: str
    log: str = ""
    own_fault: bool = False  # gridsoak or a back end is at fault, and not the host's set-up


@dataclass(frozen=True)
class Checked:
    device: str
    fault: str | None = None  # None: healthy
    firmware: str | None = None
    firmware_error: str | None = None  # the version should be readable, and was not
    versions: dict[str, str] = field(default_factory=dict)
    reset: bool = False  # a reset was tried first
    log: str = ""
    owes_reset: bool = False  # the host has a note, from any run, that the device needs a reset
    resets_first: bool = False  # the health check can't detect all that another user's job may have left
    can_reset_harder: bool = False
    reset_blocked: bool = False  # the device is sick, but was not reset because a program has it open


@dataclass(frozen=True)
class Ended:
    device: str
    outcome: Outcome
    log: str = ""
    holder: str | None = None  # a foreign process has opened the device
    unkillable: str | None = None  # a process survived SIGKILL
    leaving: bool = False  # the guard has lost contact with the driver, and releases the lease
    artifacts: Artifacts | None = None
    suite_goes_on: bool = False  # the test gave no reason for a check, and its process waits with the device open
    cordons: dict[str, str] = field(default_factory=dict)  # as in `Cordoned`


@dataclass(frozen=True)
class WentOn:
    """A test has ended, and the guard has begun the next one in its order's `then`. This is not an answer."""

    device: str
    outcome: Outcome
    log: str = ""


@dataclass(frozen=True)
class Prepared:
    device: str
    failure: str | None = None
    log: str = ""  # empty where another guard has done the work
    was_stopped: bool = False
    digest: str = ""  # as in the record `PrepareEnded`
    changed_script: str | None = None  # the build was stopped because this script has been edited during the run


@dataclass(frozen=True)
class Flashed:
    device: str
    label: str
    failure: str | None = None
    log: str = ""


@dataclass(frozen=True)
class FlashSilent:
    """A flash tool has printed nothing for a long time. This is not an answer, and the tool keeps running."""

    device: str
    label: str
    pid: int
    silent_s: float


@dataclass(frozen=True)
class Warned:
    """A warning that a person should see now, before it causes a failure. This is not an answer."""

    device: str
    text: str


@dataclass(frozen=True)
class PowerCycled:
    device: str
    log: str = ""


@dataclass(frozen=True)
class CycleNow:
    """The guard holds every lease of its host, so the driver's machine may run the power cycle now.

    A `Stop` tells the guard how that went.
    """

    device: str


@dataclass(frozen=True)
class Released:
    device: str


@dataclass(frozen=True)
class Lost:
    """The device's actor, guard or host is gone, or cannot be reached."""

    device: str
    reason: str
    host_lost: bool = True  # False where only a process of gridsoak's or Ray's has gone
    log: str = ""


@dataclass(frozen=True)
class Progress:
    """The running attempt's progress. This is not an answer."""

    device: str
    cell_id: str
    attempt: int
    done: int | None = None
    failure: Outcome | None = None  # already certain, though the attempt is not over
    log_tail: str | None = None
    samples: tuple[tuple[float, Sample], ...] = ()  # each with its time


@dataclass(frozen=True)
class InventoryTaken:
    inventory: Inventory
    usage: dict[str, Usage] = field(default_factory=dict)  # by device
    changed: tuple[str, ...] = ()  # the devices whose cordon was set or lifted on this visit
    cordon_in_the_way: str | None = None  # why a cordon forbids a flash or a power cycle there


@dataclass(frozen=True)
class Unreachable:
    host: str
    reason: str
    bad_input: bool = False  # the host answered, but is not set up as the files say
    log: str = ""


@dataclass(frozen=True)
class RayEnded:
    """The hub or Ray's head has died, and is being started again."""

    reason: str
    log: str


@dataclass(frozen=True)
class Revived:
    """The hub has run a dead host's `power_cycle`."""

    text: str


Answer = Acquired | Busy | Cordoned | Refused | Checked | Ended | Prepared | Flashed | PowerCycled | Released | Lost
Meanwhile = Progress | WentOn | FlashSilent | Warned  # what a guard says before its answer
Event = Answer | Meanwhile | InventoryTaken | Unreachable | RayEnded | CycleNow | Revived
