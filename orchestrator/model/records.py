"""The lines of a run's journal. They are a stored format: add fields with defaults, and rename nothing."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from orchestrator.model.cell import Cell, Outcome, point_key
from orchestrator.model.device import Device, Inventory
from orchestrator.model.experiment import Experiment
from orchestrator.model.status import Status


@dataclass(frozen=True, slots=True)
class RunCreated:
    format: int
    run_id: str
    experiment: Experiment
    selection: str | None = None  # the `-k` of `run`, for hosts that are first reached later
    address: str | None = None
    file_hashes: dict[str, str] = field(default_factory=dict)
    # The `--set` flags, for `extend`; None if file and flags can't rebuild the run.
    overrides: tuple[str, ...] | None = None
    lab_file: str | None = None  # `--lab`


@dataclass(frozen=True, slots=True)
class DriverStarted:
    verb: str
    version: str
    assumed_firmware: str | None = None
    fail_on_suspect: bool = False


@dataclass(frozen=True, slots=True)
class DriverEnded:
    interrupted: bool = False
    unsure: tuple[str, ...] = ()  # devices on which a process of this run may still be running


PlannedCell = tuple[str, int, int, str | None]  # its id, an index into `points`, its repeat, and why it is unsupported


@dataclass(frozen=True, slots=True)
class HostPlanned:
    """A host's inventory and all its cells, in one line so that a crash cannot leave half a plan."""

    inventory: Inventory
    points: tuple[dict[str, str], ...]
    cells: dict[str, tuple[PlannedCell, ...]]  # by device
    jobs: tuple[tuple[tuple[str, ...], tuple[PlannedCell, ...]], ...] = ()  # for each set of members

    def all_cells(self) -> Iterator[Cell]:
        devices = {device.id: device for device in self.inventory.devices}
        own = (((name,), self.cells[name], False) for name in devices if name in self.cells)
        for names, rows, is_job in (*own, *((*job, True) for job in self.jobs)):
            members = tuple(devices[name] for name in names)
            yield from (Cell(id_, members, self.points[i], repeat, why, is_job) for id_, i, repeat, why in rows)


@dataclass(frozen=True, slots=True)
class PlannedJob:
    id: str
    name: str
    members: tuple[str, ...]
    point: int  # an index into its record's `points`
    repeat: int
    unsupported: str | None = None
    round: int = 0


@dataclass(frozen=True, slots=True)
class JobsPlanned:
    """Planned jobs of pairs or of the whole lab, or a round of trials. Each device runs its jobs in this order."""

    points: tuple[dict[str, str], ...] = ()
    jobs: tuple[PlannedJob, ...] = ()

    @classmethod
    def of(cls, cells: Iterable[Cell]) -> "JobsPlanned":
        points: dict[str, tuple[int, dict[str, str]]] = {}
        jobs = []
        for cell in cells:
            place = points.setdefault(point_key(cell.point), (len(points), dict(cell.point)))[0]
            members = tuple(device.id for device in cell.members)
            jobs.append(PlannedJob(cell.id, cell.owner, members, place, cell.repeat, cell.unsupported, cell.round))
        return cls(tuple(point for _, point in points.values()), tuple(jobs))

    def all_cells(self, device_of: Callable[[str], Device]) -> Iterator[Cell]:
        for job in self.jobs:
            members = tuple(map(device_of, job.members))
            yield Cell(job.id, members, self.points[job.point], job.repeat, job.unsupported, True, job.name, job.round)


@dataclass(frozen=True, slots=True)
class RunExtended:
    """The run was extended. These fields replace those of `RunCreated`, but the plans hold only the new cells."""

    experiment: Experiment
    plans: tuple[HostPlanned, ...]
    file_hashes: dict[str, str]
    overrides: tuple[str, ...] | None = None
    lab_file: str | None = None
    firmware: dict[str, str] = field(default_factory=dict)  # each device's version, as read just now
    replaced_jobs: tuple[str, ...] = ()  # the ids of cells that new ones replace, and of tests that are gone
    jobs: JobsPlanned = JobsPlanned()
    replaced_devices: dict[str, str] = field(default_factory=dict)  # by each removed card, the card in its place
    # By each of those, what it had failed. Its peers and its jobs move on, so the run may never show that again.
    replaced_faults: dict[str, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class ProgramsFound:
    """The files that the workloads run, as the driver finds them. A host's own hashes take precedence."""

    programs: dict[str, dict[str, str]]  # by workload, the SHA-256 of each by its path
    local: tuple[str, ...] = ()  # paths that are not shipped, so their hashes hold only on the driver's machine
    prepare: dict[str, str] = field(default_factory=dict)  # the scripts of `prepare`. Only the driver hashes those


@dataclass(frozen=True, slots=True)
class HostUnreachable:
    host: str
    reason: str


@dataclass(frozen=True, slots=True)
class HostLost:
    """A host went down or was cut off, while no attempt was under way on the device that noticed."""

    host: str
    reason: str


@dataclass(frozen=True, slots=True)
class AttemptStarted:
    cell_id: str
    attempt: int
    bundle_sha256: str | None = None
    short: bool = False  # a search's short try: its failure counts, and its pass is no verdict
    follows: bool = False  # the guard went on to this test by itself, under the previous attempt's order
    leads: tuple[str, ...] = ()  # for a job in several parts, the device whose guard runs each part
    iterations: int | None = None  # set if a proof chose the attempt's length


@dataclass(frozen=True, slots=True)
class AttemptEnded:
    outcome: Outcome
    provisional: bool = False  # the driver's guess, which the host's own outcome replaces
    gave_way: bool = False  # the attempt was stopped for a reset of its host, which does not use up a try
    awaits_check: bool = False  # its devices are to be checked before they are released
    lead: str | None = None  # set if this is the outcome of only the part that this device's guard ran


@dataclass(frozen=True, slots=True)
class DeviceChecked:
    """The attempts that follow on this device ran with these versions."""

    device: str
    fault: str | None = None
    firmware: str | None = None
    versions: dict[str, str] = field(default_factory=dict)
    reset: bool = False
    owes_reset: bool = False  # whether the scheduler holds that the device still needs a reset


@dataclass(frozen=True, slots=True)
class CheckNotMade:
    """The host's set-up kept a device from being checked or reset. That says nothing about the device."""

    device: str
    reason: str


@dataclass(frozen=True, slots=True)
class DeviceQuarantined:
    device: str
    reason: str
    sick: bool  # False if it is in quarantine only because it needs a reset that it can't get


@dataclass(frozen=True, slots=True)
class DeviceCordoned:
    device: str
    cordon: str | None  # describes the cordon; None means that the device is back in service


@dataclass(frozen=True, slots=True)
class CellsSkipped:
    cell_ids: tuple[str, ...]
    status: Status  # not_run or unsupported
    reason: str


@dataclass(frozen=True, slots=True)
class Inferred:
    status: Status
    reason: str


@dataclass(frozen=True, slots=True)
class ArtifactsStored:
    cell_id: str
    attempt: int


@dataclass(frozen=True, slots=True)
class CellsInferred:
    """A search's new inferences, each with the ids of its cells. None withdraws an inference."""

    changes: tuple[tuple[Inferred | None, tuple[str, ...]], ...]


@dataclass(frozen=True, slots=True)
class FlashStarted:
    host: str
    label: str


@dataclass(frozen=True, slots=True)
class FlashEnded:
    host: str
    label: str
    failure: str | None = None
    refusal: str | None = None  # why nothing was written


@dataclass(frozen=True, slots=True)
class PrepareStarted:
    host: str
    key: str  # the key of the `Preparation`
    name: str


@dataclass(frozen=True, slots=True)
class PrepareEnded:
    host: str
    key: str
    name: str
    failure: str | None = None
    digest: str = ""  # of the programs that it has made. It is empty for a commit's build


@dataclass(frozen=True, slots=True)
class PreparedRemoved:
    host: str
    keys: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class HostLeft:
    """The firmware that a host was running when a driver finished with it."""

    host: str
    firmware: str
    not_restored: str | None = None  # why it is not the host's `restore` label


@dataclass(frozen=True, slots=True)
class Voided:
    cell_ids: tuple[str, ...]
    reason: str
    undo: bool = False


Record = (
    RunCreated
    | DriverStarted
    | DriverEnded
    | HostPlanned
    | JobsPlanned
    | ProgramsFound
    | HostUnreachable
    | HostLost
    | AttemptStarted
    | AttemptEnded
    | ArtifactsStored
    | DeviceChecked
    | CheckNotMade
    | DeviceQuarantined
    | DeviceCordoned
    | CellsSkipped
    | CellsInferred
    | RunExtended
    | FlashStarted
    | FlashEnded
    | PrepareStarted
    | PrepareEnded
    | PreparedRemoved
    | HostLeft
    | Voided
)
