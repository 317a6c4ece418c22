"""An experiment and its lab, once read and checked. A run freezes these in its journal."""

import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields, is_dataclass, replace
from enum import Enum, auto
from typing import Any, Literal

from orchestrator.model.grid import Grid
from orchestrator.model.placeholders import names_in
from orchestrator.model.proof import Target
from orchestrator.model.quantity import parse_quantity
from orchestrator.model.status import FAILURES, INFERRED, Status
from orchestrator.model.suite import TEST, Collected, Suite, is_named, without
from orchestrator.model.versions import Condition
from orchestrator.model.vocabulary import PREPARED
from orchestrator.workloads import units

Better = Literal["higher", "lower", "none"]  # "none": not a speed, so never ranked against peers
Direction = Literal["low", "high"]  # the end of an axis that is the harder one
ENDLESS = 10**15  # iterations
GROSS_GAP = 1 / 3  # a gap in speed that scatter can't explain, so it counts without a majority of peers
OWN_PORTS = 5  # the ports that Ray needs on a machine, besides one for each device
SHORT_SHARE = 50  # a short try is this many times shorter. A judgement: 30 of them cost less than one cell in full
Per = Literal["device", "host", "device_pair", "host_pair", "lab"]  # what one cell runs on
Reduce = Literal["median", "mean", "min", "max", "sum", "last", "count"]
_ANY_CASE = ("host", "device", "board")
_FREE_IN_WORKLOAD = ("name", "iterations", "timeouts", "preload", "takes_iterations", "aliases", "spread", "fits_proof")
_ONLY_IF_GIVEN = ("suite", "results", "launch_first")  # so that other workloads keep the hashes of their definitions
_FILE_KEYS = {"duration_s": "duration"}
TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)


class Company(Enum):
    """What the host's other devices do during an attempt."""

    ANY = auto()
    TOGETHER = auto()  # they run the same point at the same time
    ALONE = auto()  # they stay idle
    HOST = auto()  # they are members of the same job


@dataclass(frozen=True, slots=True)
class HostPath:
    """A path as typed, with the folder of the file that named it."""

    text: str
    folder: str

    @property
    def shipped(self) -> bool:
        return not self.text.startswith(("/", "~"))

    def on(self, root: str = "") -> str:
        """Return the path on a host that keeps its copies of the driver's files under `root`."""
        return os.path.normpath(os.path.join(root + self.folder, os.path.expanduser(self.text)))


@dataclass(frozen=True, slots=True)
class Command:
    argv: tuple[str, ...]
    folder: str  # the folder of the file that named the command


@dataclass(frozen=True, slots=True)
class Commands:
    """The lab's own commands. Each replaces the back end's."""

    health: Command | None = None
    reset: Command | None = None
    power_cycle: Command | None = None
    triage: Command | None = None
    firmware: Command | None = None
    flash: Command | None = None

    def given(self) -> dict[str, Command]:
        return {f.name: command for f in fields(self) if (command := getattr(self, f.name))}


@dataclass(frozen=True, slots=True)
class Stack:
    """The software that goes with a host or a firmware."""

    python: Command | None = None
    wrap: Command | None = None
    env: dict[str, str] = field(default_factory=dict)
    commands: Commands = Commands()

    def overlaid(self, upper: "Stack") -> "Stack":
        commands = replace(self.commands, **upper.commands.given())
        return Stack(upper.python or self.python, upper.wrap or self.wrap, self.env | upper.env, commands)


@dataclass(frozen=True, slots=True)
class Timeouts:
    start_s: float = 600
    stall_s: float = 120
    total_s: float | None = None
    grace_s: float = 2  # from SIGTERM to SIGKILL
    closing_s: float | None = None  # replaces `grace_s` at the end of a `duration`; set if the user gave `grace`
    busy_s: float = 3600
    command_s: float = 120  # the limit of the health, firmware, before and after commands
    triage_s: float = 600
    prepare_s: float = 4 * 3600
    reset_s: float = 1200  # also a power cycle. Tenstorrent's ethernet training alone may take 900 s
    silence_s: float = 30  # between the driver and a host
    lost_s: float = 900  # how long a lost host is waited for
    together_s: float = 60  # how long a host's devices wait for one that is held up
    flash_silence_s: float = 600  # a flash tool that prints nothing for this long is announced, and never ended


@dataclass(frozen=True, slots=True)
class MetricRule:
    pattern: str | None = None
    reduce: Reduce = "median"
    better: Better = "higher"
    # `better` was guessed from the name and the unit. It is left out of comparisons, so it redefines no workload.
    is_inferred: bool = field(default=False, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class ResultsRule:
    """Where a tool writes its results, and the keys that they have. Several keys for one thing are tried in turn."""

    format: Literal["json", "yaml", "junit"]
    file: str | None = None  # a file in `{out}`; None means that the results are in the command's output
    each: str | None = None  # the key under which the records lie
    test: tuple[str, ...] = ()
    status: tuple[str, ...] = ()
    reason: tuple[str, ...] = ()
    device: tuple[str, ...] = ()
    device_is: str | None = None  # what the tool calls a device, with placeholders
    setup_tests: tuple[str, ...] = ()
    metrics: dict[str, str] = field(default_factory=dict)  # by a metric's name, the key that holds its value


@dataclass(frozen=True, slots=True)
class Workload:
    """Exactly one of `builtin`, `command` and `function` is set. A `suite` has a `command`."""

    name: str
    cwd: HostPath
    iterations: int
    timeouts: Timeouts
    builtin: str | None = None
    command: Command | None = None
    function: str | None = None
    file: HostPath | None = None  # the file that holds `function`
    preload: tuple[str, ...] = ()
    params: dict[str, str] = field(default_factory=dict)  # fixed values; an axis of the same name wins
    env: dict[str, str] = field(default_factory=dict)
    progress: str | None = None
    mismatch: str | None = None
    metrics: dict[str, MetricRule] = field(default_factory=dict)
    error_exit_codes: tuple[int, ...] = ()
    requires: tuple[Condition, ...] = ()
    alive: str | None = None
    error: str | None = None
    success: str | None = None
    duration_s: float | None = None  # for a command or function; a built-in has its duration in `params`
    takes_iterations: bool = False  # its length follows `iterations`
    digest: str | None = None
    hung: str | None = None
    together: bool = False
    per: Per = "device"
    aliases: dict[str, str] = field(default_factory=dict)  # for each axis that a migration renamed, old name to new
    suite: Suite | None = None
    results: ResultsRule | None = None
    launch_first: bool = False  # a job across hosts is started on the first host only, and reaches the others itself
    spread: bool = False  # one device of each board and firmware runs each point
    fits_proof: bool = False  # the file sets no length, so a proof chooses one of at least `iterations`

    @property
    def is_job(self) -> bool:
        return self.per != "device"

    @property
    def spans_hosts(self) -> bool:
        return self.per in ("host_pair", "lab")

    @property
    def is_of_pairs(self) -> bool:
        return self.per in ("device_pair", "host_pair")

    @property
    def takes_grid(self) -> bool:
        """Whether this is a built-in matmul, the only kind of built-in that uses a grid."""
        return self.builtin not in (None, "memory", "link", "all_reduce")

    @property
    def works_in_prepared(self) -> bool:
        return self.cwd.text.startswith(f"{{{PREPARED}}}")

    @property
    def timed(self) -> bool:
        """Whether the workload has no limit on iterations, so that only its `duration` ends it."""
        return self.iterations >= ENDLESS

    def duration_at(self, point: Mapping[str, str]) -> float | None:
        """Return the workload's duration in seconds at this point. For a built-in, the duration may be an axis."""
        text = (self.params | dict(point)).get("duration") if self.builtin else None
        return units.parse_duration_s(text) if text else self.duration_s

    @property
    def short_iterations(self) -> int | None:
        """The iterations of a search's short try, or None if this workload can't be shortened."""
        short = max(self.iterations // SHORT_SHARE, min(10, self.iterations // 10), 1)
        return short if (self.builtin or self.takes_iterations) and short < self.iterations and not self.timed else None

    @property
    def shows_life(self) -> bool:
        return bool(self.progress or self.alive or self.suite or not self.command)

    def params_of(self, point: Mapping[str, str], **counts: object) -> dict[str, str]:
        """Return the placeholder values that an attempt takes from its cell."""
        params = {**self.params, **point} | {name: str(value) for name, value in counts.items()}
        params |= {name: params[axis] for name, axis in self.aliases.items()}
        if "grid" in params:
            grid = Grid.parse(params["grid"])
            params |= {"grid_x": str(grid.x), "grid_y": str(grid.y), "cores": str(grid.cores)}
        return params


@dataclass(frozen=True, slots=True)
class Firmware:
    label: str
    reports: str  # the version that a device reads back
    bundle: HostPath | None = None
    stack: Stack = field(default_factory=Stack)


@dataclass(frozen=True, slots=True)
class Flaws:
    """How one simulated device departs from its board's norm."""

    margin_mv: float = 0
    speed: float = 1
    corrupt_rate: float = 0  # per iteration
    loses_chip: bool = False  # a hang takes the remote chip with it
    resists_resets: int = 0  # this many resets do nothing
    noise_mv: float | None = None  # the risk of a hang grows e-fold with each `noise_mv` of droop
    weak_on: dict[str, float] = field(default_factory=dict)  # extra droop in mV, by "WORKLOAD [GRID]"
    wrong_bit: bool = False  # the same bit is wrong in every output of a matmul
    bad_word: bool = False  # one bit of its memory is stuck
    pcie_width: int = 16
    fade: float = 0  # the share of its speed that a matmul loses late in an attempt
    collective_hang_rate: float = 0  # the chance that it stands still in a job of `all_reduce`
    collective_corrupt_rate: float = 0  # the chance that it gets a wrong sum in such a job
    collective_speed: float = 1
    link_hang_rate: dict[str, float] = field(default_factory=dict)  # per job, by the other device or host
    link_speed: dict[str, float] = field(default_factory=dict)
    hangs_with: tuple[str, ...] = ()  # a job hangs if it has this device and all these devices or hosts


@dataclass(frozen=True, slots=True)
class ListedDevice:
    """A device that the lab file spells out, for the shell and simulated back ends."""

    id: str
    board: str
    chips: int | None = None
    max_grid: Grid | None = None
    env: dict[str, str] = field(default_factory=dict)
    versions: dict[str, str] = field(default_factory=dict)
    flaws: Flaws = field(default_factory=Flaws)


@dataclass(frozen=True, slots=True)
class Host:
    name: str
    backend: str = "auto"
    ssh: str | None = None
    ssh_options: tuple[str, ...] = ()
    folder: str = "~/.gridsoak"  # where `lab setup` installs, on a host with `ssh`
    setup_python: str | None = None  # the Python that `lab setup` builds on
    stack: Stack = field(default_factory=Stack)
    expect: dict[str, int] = field(default_factory=dict)
    only: tuple[str, ...] | None = None
    restore: str | None = None
    devices: tuple[ListedDevice, ...] = ()
    options: dict[str, str] = field(default_factory=dict)  # options for the back end
    reset_scope: Literal["device", "host"] = "device"
    power_cycle_on: Literal["host", "driver"] = "host"
    slurm: bool = False  # the host is a node of a Slurm job, and `name` is Slurm's name for it
    secrets: tuple[str, ...] = ()  # like `Experiment.secrets`, but for this host only

    @property
    def remote(self) -> bool:
        return bool(self.ssh or self.slurm)


@dataclass(frozen=True, slots=True)
class Lab:
    hosts: dict[str, Host]
    head: str | None = None  # the address at which hosts reach the driver's machine
    implied: bool = False  # no lab was given, so it is this machine or every node of the joined cluster
    source: str | None = None  # the lab's file, if it is separate from the experiment's
    ports: tuple[int, int] | None = None  # the first and last port on which anything may listen
    tls: bool = True

    @property
    def slurm(self) -> bool:
        return any(host.slurm for host in self.hosts.values())


@dataclass(frozen=True, slots=True)
class OutlierRules:
    suspect: float = 0.05
    slow: float = 0.10
    floor: dict[str, float] = field(default_factory=dict)  # by metric; a ceiling where lower is better
    baseline: str | None = None  # a run's folder or a table
    rule: Literal["median", "dcgm"] = "median"
    floor_by_board: dict[str, dict[str, float]] = field(default_factory=dict)  # by board and metric, in either order

    def floor_of(self, board: str, metric: str) -> float | None:
        pair = {board.casefold(), metric.casefold()}
        for outer, floors in self.floor_by_board.items():
            for inner in (inner for inner in floors if {outer.casefold(), inner.casefold()} == pair):
                return floors[inner]
        return next((value for name, value in self.floor.items() if name.casefold() == metric.casefold()), None)


def content_of(value: Any) -> Any:
    """Return a dataclass as a dict without its `folder` fields, so that a copy of an experiment compares equal."""
    if not is_dataclass(value):
        return value
    return {field.name: content_of(getattr(value, field.name)) for field in fields(value) if field.name != "folder"}


def matches(where: Mapping[str, Collection[str]], values: Mapping[str, str]) -> bool:
    """Whether a cell's values meet an entry of `exclude` or `known`."""
    return all(axis in values and is_listed(axis, values[axis], listed) for axis, listed in where.items())


def is_listed(axis: str, value: str, listed: Collection[str]) -> bool:
    if axis in _ANY_CASE:
        return value.casefold() in map(str.casefold, listed)
    return is_named(value, listed) if axis == TEST else value in listed


@dataclass(frozen=True, slots=True)
class Known:
    """An entry of `known`: a failure that the user expects."""

    where: dict[str, tuple[str, ...]]
    reason: str
    statuses: tuple[Status, ...] = ()  # empty means any failure

    def expects(self, of_attempt: Status, of_cell: Status) -> bool:
        return of_attempt in (self.statuses or FAILURES) or (of_cell is Status.FLAKY and of_cell in self.statuses)


@dataclass(frozen=True, slots=True)
class Experiment:
    name: str
    source: str  # the file that it was read from
    lab: Lab
    axes: dict[str, tuple[str, ...]]  # the matrix, as ordered in the file
    workloads: dict[str, Workload]
    firmware: dict[str, Firmware] = field(default_factory=dict)
    exclude: tuple[dict[str, tuple[str, ...]], ...] = ()
    repeats: int = 1
    env: dict[str, str] = field(default_factory=dict)
    before: Command | None = None
    after: Command | None = None
    timeouts: Timeouts = Timeouts()
    outliers: OutlierRules = field(default_factory=OutlierRules)
    frontier: str | None = None
    files: tuple[str, ...] = ()  # all that is shipped to remote hosts, as the driver's absolute paths
    fails_when: dict[str, Direction] = field(default_factory=dict)
    search: bool = False
    budget_s: float | None = None
    on_failure: Command | None = None  # these two run on the driver's machine
    on_finish: Command | None = None
    known: tuple[Known, ...] = ()
    secrets: tuple[str, ...] = ()  # variables that hosts get from the driver; their values are never stored
    isolate: bool = False
    open_axes: tuple[str, ...] = ()  # axes that the matrix doesn't list, whose values come from the tests' ids
    collected: tuple[Collected, ...] = ()  # the tests found by the hosts that are planned so far
    prove: Target | None = None
    resets_each_attempt: bool = False
    prepare: Command | None = None
    commits: dict[str, str] = field(default_factory=dict)  # the subject of each commit on an axis, by its hash

    @property
    def suites(self) -> dict[str, Suite]:
        return {name: workload.suite for name, workload in self.workloads.items() if workload.suite}

    @property
    def matrix(self) -> dict[str, tuple[str, ...]]:
        """The axes whose values the user has given."""
        return {axis: values for axis, values in self.axes.items() if axis not in self.open_axes}

    def with_collected(self, collected: Iterable[Collected]) -> "Experiment":
        """Return a copy with these collected tests, in which each open axis has gained the tests' values."""
        collected, axes = tuple(collected), dict(self.axes)
        for axis in self.open_axes:
            found = (own.get(axis, "") if axis != TEST else id_ for c in collected for id_, own in c.tests.items())
            axes[axis] = tuple(dict.fromkeys((*axes[axis], *filter(None, found))))
        return replace(self, axes=axes, collected=collected)

    def matrix_points(self) -> Iterator[dict[str, str]]:
        """Yield the matrix's points in order. A suite's points lack the axes whose values come from its tests."""
        axes = {axis: values for axis, values in self.matrix.items() if axis != "board"}
        of_tests = {name: [axis for axis in suite.own_axes if axis in axes] for name, suite in self.suites.items()}
        for values in itertools.product(*axes.values()):
            point = dict(zip(axes, values, strict=True))
            if not (dropped := of_tests.get(point["workload"])):
                yield point
            elif all(point[axis] == axes[axis][0] for axis in dropped):
                yield without(point, dropped)

    def points(self, collected: Collection[Collected]) -> Iterator[dict[str, str]]:
        """Yield the points of a device that has these tests.

        Where the matrix lists values for an axis that comes from the tests, only tests with those values are kept.
        """
        suites, matrix = self.suites, self.matrix
        for point in self.matrix_points():
            if not (suite := suites.get(point["workload"])):
                yield point
                continue
            listed = {axis: matrix[axis] for axis in suite.own_axes if axis in matrix}
            for tests in (each.tests for each in collected if point in each.points):
                own = (point | values | {TEST: test} for test, values in tests.items())
                # Keep a test that lacks the axis, or a file that could not be collected would vanish silently.
                yield from (p for p in own if all(is_listed(a, p[a], listed[a]) for a in listed if a in p))

    def secrets_for(self, host: str) -> tuple[str, ...]:
        return self.secrets + (self.lab.hosts[host].secrets if host in self.lab.hosts else ())

    def excludes(self, values: Mapping[str, str]) -> bool:
        return any(matches(entry, values) for entry in self.exclude)

    def known_reason(
        self, members: Collection[Mapping[str, str]], status: Status, failures: Collection[Status]
    ) -> str | None:
        """Return the reason of the `known` entry that excuses a cell, or None.

        An entry must match the values of all `members`, and each of the cell's failures must be of a kind that some
        such entry expects.
        """
        entries = [entry for entry in self.known if all(matches(entry.where, values) for values in members)]
        if status in (Status.PASSED, *INFERRED):
            return next((entry.reason for entry in entries), None)
        expected = [next((e.reason for e in entries if e.expects(each, status)), None) for each in failures or [status]]
        return expected[0] if all(expected) else None

    def definition(self, name: str) -> dict[str, Any]:
        """Return the settings that define a workload's work, under the file's keys. Its length is not among them."""
        own = {key: value for key, value in content_of(self.workloads[name]).items() if key not in _FREE_IN_WORKLOAD}
        own = {_FILE_KEYS.get(key, key): value for key, value in own.items() if value or key not in _ONLY_IF_GIVEN}
        own |= {"prepare": content_of(self.prepare)} if self.prepare else {}
        return own | {"env": self.env | own["env"], "before": content_of(self.before), "after": content_of(self.after)}

    def company(self, point: Mapping[str, str]) -> Company:
        workload = self.workloads[point["workload"]]
        if workload.is_job:
            return Company.HOST
        if self.together_axis:
            return Company.TOGETHER if TRUTH[point["together"].casefold()] else Company.ALONE
        return Company.TOGETHER if workload.together else Company.ANY

    @property
    def searched_axes(self) -> list[str]:
        return [axis for axis, values in self.axes.items() if len(values) > 1 and axis in (*self.fails_when, "grid")]

    @property
    def build_axis(self) -> str | None:
        """The axis of `fails_when` along which the first bad value is named, if there is one.

        An axis whose values each cost a flash or a build is preferred, and then one whose values are not numbers.
        """
        directed = [axis for axis in self.searched_axes if axis not in ("grid", "workload", "together", TEST)]
        directed = [axis for axis in directed if axis not in self.open_axes]
        of_words = (axis for axis in directed if not all(map(parse_quantity, self.axes[axis])))
        return next(filter(self.is_dear, directed), None) or next(of_words, None)

    def is_dear(self, axis: str) -> bool:
        """Return whether each value of the axis costs a flash or a build."""
        is_prepared = self.prepare is not None and axis in names_in(self.prepare.argv)
        return axis == "firmware" or is_prepared or any(value in self.commits for value in self.axes[axis][:1])

    @property
    def only_bisects(self) -> bool:
        """Whether the search looks only for a first bad build, and not for an edge."""
        return self.search and self.searched_axes == [self.build_axis]

    @property
    def together_axis(self) -> bool:
        return "together" in self.axes

    @property
    def jobs(self) -> list[str]:
        """The workloads whose cells belong to several devices as a whole."""
        return [name for name, workload in self.workloads.items() if workload.is_job]

    @property
    def spans_hosts(self) -> bool:
        return any(workload.spans_hosts for workload in self.workloads.values())

    @property
    def seeks_an_edge(self) -> bool:
        return bool(self.searched_axes or self.frontier)

    @property
    def is_acceptance(self) -> bool:
        """Whether it only holds machines to the built-in tests, so that a failure is the machine's own."""
        varied = {axis for axis, values in self.axes.items() if len(values) > 1} - {"board", "workload", "together"}
        asks_more = varied or self.frontier or self.prove or self.isolate or self.spans_hosts
        return all(each.builtin for each in self.workloads.values()) and not asks_more

    @property
    def point_axes(self) -> list[str]:
        """The axes that a cell's point may have."""
        return [axis for axis in dict.fromkeys([*self.axes, "grid"]) if axis != "board"]

    @property
    def further_axes(self) -> list[str]:
        return [axis for axis in self.axes if axis not in ("firmware", "board", "workload", "grid")]

    def commands(self) -> list[Command]:
        """Every command line that a host runs."""
        stacks = [each.stack for each in self.lab.hosts.values()] + [each.stack for each in self.firmware.values()]
        found = [self.prepare, self.before, self.after, *(workload.command for workload in self.workloads.values())]
        found += [command for stack in stacks for command in (stack.wrap, *stack.commands.given().values())]
        return [command for command in found if command]

    def bundles_for(self, host: Host) -> dict[str, HostPath]:
        """Return the bundles that the host may be flashed with, by firmware label."""
        labels = (*self.axes.get("firmware", ()), *filter(None, [host.restore]))
        return {label: bundle for label in labels if (bundle := self.firmware[label].bundle)}

    def attempt_env(self, host: str, label: str | None, workload: Workload) -> dict[str, str]:
        """Return the variables that the files set for an attempt, with their placeholders not yet filled in."""
        of_firmware = self.firmware[label].stack.env if label else {}
        return self.lab.hosts[host].stack.env | self.env | of_firmware | workload.env

    def stack(self, host: str, label: str | None) -> Stack:
        base = self.lab.hosts[host].stack
        return base if label is None else base.overlaid(self.firmware[label].stack)
