"""The keys of the experiment file and the lab file. Each description also reaches editors, by JSON Schema."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from pydantic_core import ErrorDetails, PydanticCustomError

from orchestrator.backends import AUTO, backend_names
from orchestrator.model.errors import InputError, suggest
from orchestrator.model.experiment import Better, Direction, Per, Reduce
from orchestrator.spec import fields as f
from orchestrator.spec.document import Document

MAX_ERRORS_SHOWN = 8


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", use_attribute_docstrings=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: object) -> object:
        if not isinstance(value, dict):
            return {} if value is None else value
        value = {key: item for key, item in value.items() if not key.startswith(("x-", "."))}  # YAML anchors live there
        for key in value if cls.model_config["extra"] == "forbid" else ():
            if key not in cls.model_fields:
                hint = suggest(key, cls.model_fields)
                raise PydanticCustomError("key", "{message}", {"key": key, "message": f"unknown key {key!r}. {hint}"})
        return {key: item for key, item in value.items() if item is not None or key not in cls.model_fields}


class AttemptTimeouts(Section):
    start: f.Duration | None = None
    """How long an attempt may take to show its first sign of life before it counts as hung. Default 10m."""
    stall: f.Duration | None = None
    """How long an attempt may go between two signs of life before it counts as hung.

    Default 2m, or 10m of silence for a test of a suite that has no `progress` or `alive` pattern.
    """
    total: f.Limit = None
    """How long a whole attempt may take.

    By default there is no limit, except 1h for a command with no `progress`, `alive` or `duration`.
    """
    grace: f.Duration | None = None
    """How long a workload gets to end after SIGTERM, before it is killed.

    Default 2s. At the end of a `duration`, the default is 30s or a tenth of that duration, whichever is more.
    """


class TimeoutsSection(AttemptTimeouts):
    busy: f.Duration | None = None
    """How long to wait for a device that someone else is using, or for a whole host to become free. Default 1h."""
    command: f.Duration | None = None
    """How long each `health`, `firmware`, `before` and `after` command may take. Default 2m."""
    prepare: f.Duration | None = None
    """How long each `prepare` command may take. Default 4h."""
    triage: f.Duration | None = None
    """How long the `triage` command may take. Default 10m."""
    reset: f.Duration | None = None
    """How long a reset or a power cycle may take. Default 20m."""
    silence: f.Duration | None = None
    """How long gridsoak and a host can be out of contact before each gives the other up. Default 30s."""
    lost: f.Duration | None = None
    """How long to wait for a lost host to come back. Default 15m."""
    together: f.Duration | None = None
    """How long devices that run together wait for one that is busy, lost, being reset or slow to start. Default 1m."""
    flash_silence: f.Duration | None = None
    """How long a flash tool can print nothing before gridsoak tells you. The tool is never ended. Default 10m."""


class CommandsSection(Section):
    health: f.Argv | None = None
    """A command that exits with 0 if the device is healthy."""
    reset: f.Argv | None = None
    """A command that resets the device."""
    power_cycle: f.Argv | None = None
    """A command that turns the host off and on. It runs after three failed resets."""
    triage: f.Argv | None = None
    """A command that collects facts about a hang, before the workload is killed.

    Its output goes to the attempt's log.
    """
    firmware: f.Argv | None = None
    """A command that prints the device's running firmware version as its last line."""
    flash: f.Argv | None = None
    """A command that flashes the file {bundle}. It has no time limit, and gridsoak never ends it."""


class StackSection(Section):
    python: f.Text | None = None
    """The Python that runs built-in and function workloads."""
    wrap: f.Argv | None = None
    """A prefix for every workload's command line, such as a container's."""
    env: f.Env = {}
    commands: CommandsSection | None = None
    """Your own commands to check, reset and flash devices. Each replaces the back end's way of doing that step."""


class FirmwareSection(StackSection):
    bundle: f.Text | None = None
    """The firmware file to flash."""
    reports: f.Name | None = None
    """The version that a device reports once it runs this firmware. Default: the label."""


class MetricSection(Section):
    pattern: f.CapturingPattern | None = None
    reduce: Annotated[Reduce, BeforeValidator(f.folded)] = "median"
    better: Annotated[Better, BeforeValidator(f.folded)] | None = None
    """Whether `higher` or `lower` values are better, or `none` for a metric that should not be ranked.

    Default: lower for a time or a count of errors, and otherwise higher.
    """


def _pattern_alone(value: object) -> object:
    return {"pattern": value} if isinstance(value, str) else value


Metric = Annotated[MetricSection, BeforeValidator(_pattern_alone, json_schema_input_type=str | MetricSection)]


class PulseSection(Section):
    period: f.Text
    duty: f.Text = "50%"


class ResultsSection(Section):
    file: f.Text | None = None
    """The file that holds the results, such as "{out}/results.json". Default: the command's output."""
    format: Annotated[Literal["json", "yaml", "junit"], BeforeValidator(f.folded)] | None = None
    """The format of the results. Default: chosen by the end of the file's name, and otherwise json."""
    each: f.Name | None = None
    """The key under which the records lie. Default: every mapping that has a status or a metric is a record."""
    test: f.Many[f.Name] = []
    """The key that holds a test's name, in its record or in a mapping around that record."""
    status: f.Many[f.Name] = []
    """The key that holds a test's status, such as pass or fail."""
    reason: f.Many[f.Name] = []
    """The key that holds the tool's message about a test."""
    device: f.Many[f.Name] = []
    """The key that holds the name of the device on which a test ran."""
    device_is: f.Text | None = None
    """The name that the tool gives a device, such as "{index}". Default: its id, or its place in the job, from 0."""
    setup_tests: f.Many[f.Name] = []
    """The names of tests that only check the set-up.

    Their pass shows nothing of a device; their failure is an error.
    """
    metrics: dict[f.Name, f.Name] = {}
    """The metrics to take from the records: each metric's name, and the key that holds its value."""


class WorkloadSection(Section):
    command: f.Argv | None = None
    """The program to run, and its arguments. They are not passed through a shell."""
    function: f.Text | None = None
    """The Python function to run, written as FILE.py:NAME. It is called with the job as its one argument."""
    builtin: f.Name | None = None
    """The built-in workload to run under this name: ff1, ff1_gelu, lm_head, memory, link or all_reduce."""
    pytest: f.Arguments | None = None
    """The arguments of pytest. Each test that they select is a cell."""
    gtest: f.Argv | None = None
    """A googletest program and its arguments. Each of its tests is a cell."""
    runner: f.Argv | None = None
    """The command that starts pytest. Default: the host's `python` with -m pytest, or else pytest on the PATH."""
    axes: dict[f.Name, f.Pattern] = {}
    """The axes of a suite: each axis's name, and the pattern that reads its value from a test's id."""
    results: ResultsSection | None = None
    """How to read the JSON, YAML or JUnit that a command writes."""
    spread: bool | None = None
    """If true, each point runs once for each board and firmware, on whichever device is free.

    Default: the experiment's `spread`.
    """
    progress: f.CounterPattern | None = None
    """A pattern that captures the program's counter. Each advance of the counter is a sign of life."""
    alive: f.Pattern | None = None
    """A pattern whose every match in the output is a sign of life."""
    mismatch: f.Pattern | None = None
    """A pattern for a line which says that the program's result was wrong."""
    hung: f.Pattern | None = None
    """A pattern for a line which says that the program's own watchdog has given up on the device."""
    error: f.Pattern | None = None
    """A pattern for a line that makes the attempt an error, which is neither a pass nor a fault of the device."""
    success: f.Pattern | None = None
    """A pattern that some line of the output must match. If none does, the attempt is an error."""
    digest: f.Pattern | None = None
    """A pattern that captures a value which must be the same on every device, such as a checksum."""
    together: bool | None = None
    """If true, all devices of a host run each point at the same time. Default: the experiment's `together`."""
    per: Annotated[Per, BeforeValidator(f.folded)] | None = None
    """What one cell holds: a device, a host, a pair of either, or the lab. Default: device, or host for all_reduce."""
    launch: Annotated[Literal["all", "first"], BeforeValidator(f.folded)] = "all"
    """Whether a job across hosts is started on `all` of them, or only on the `first`, as mpirun and srun need."""
    metrics: dict[f.Name, Metric] = {}
    error_exit_codes: f.Many[f.Whole] = []
    """The command's exit codes that make the attempt an error, and do not count against the device."""
    requires: dict[f.Name, f.Text] = {}
    """Conditions on the version of driver, firmware, python or a Python package, such as {driver: ">=550.67"}.

    On a device that does not meet them, the cell is unsupported.
    """
    cwd: f.Text = "."
    files: f.Many[f.Text] = []
    """Files and folders to copy to remote hosts, in addition to those of the experiment."""
    env: f.Env = {}
    params: dict[f.Name, f.Text] = {}
    """Fixed values that placeholders and functions read like axes. An axis of the same name takes priority."""
    preload: f.Many[f.Name] | None = None
    """Modules to import once, before a function's attempts are forked. Default: torch, if the file imports it."""
    timeouts: AttemptTimeouts | None = None
    iterations: f.Count | None = None
    dtype: f.Text | None = None
    scaling: f.Text | None = None
    check_every: f.Text | None = None
    duration: f.Text | None = None
    """The time after which the attempt is ended. It passes if it was alive until then."""
    pulse: PulseSection | None = None


def _for_all_boards(value: object) -> object:
    return value if isinstance(value, dict) else {ALL_BOARDS: value}


ALL_BOARDS = "*"
Floor = Annotated[
    dict[f.Name, f.Number], BeforeValidator(_for_all_boards, json_schema_input_type=f.Number | dict[f.Name, f.Number])
]


class OutliersSection(Section):
    suspect: f.Share | None = None
    """A device is suspect if it is worse than its peers by more than this share. Default 5%."""
    slow: f.Share = 0.10
    """A device is slow if it is worse than its peers or the baseline by more than this share. Default 10%."""
    floor: dict[f.Name, Floor] = {}
    """The worst value that does not yet count as slow, for each metric, or for each board and metric."""
    baseline: f.Text | None = None
    """The results to compare speeds with: the folder of an earlier run, or a table."""
    rule: Annotated[Literal["median", "dcgm"], BeforeValidator(f.folded)] = "median"


class FlawsSection(Section):
    margin_mv: f.Number = 0
    speed: f.Number = 1
    corrupt_rate: f.Number = 0
    loses_chip: bool = False
    resists_resets: f.Whole = 0
    noise_mv: f.Number | None = None
    weak_on: dict[f.Name, f.Number] = {}
    wrong_bit: bool = False
    bad_word: bool = False
    pcie_width: f.Count = 16
    fade: f.Share = 0
    collective_hang_rate: f.Number = 0
    collective_corrupt_rate: f.Number = 0
    collective_speed: f.Number = 1
    link_hang_rate: dict[f.Name, f.Number] = {}
    link_speed: dict[f.Name, f.Number] = {}
    hangs_with: Annotated[tuple[f.Name, ...], BeforeValidator(f.listed)] = ()

    @model_validator(mode="after")
    def _in_range(self) -> "FlawsSection":
        rates = (self.collective_hang_rate, self.collective_corrupt_rate, *self.link_hang_rate.values())
        if not all(0 <= rate <= 1 for rate in rates):
            raise ValueError("`collective_hang_rate`, `collective_corrupt_rate` and `link_hang_rate` go from 0 to 1.")
        if min([self.collective_speed, *self.link_speed.values()]) <= 0:
            raise ValueError("`collective_speed` and `link_speed` must be above 0.")
        return self


class DeviceSection(Section):
    id: f.Name
    """What identifies the hardware, such as its serial number. It must be unique in the lab."""
    board: f.Board
    chips: f.Count | None = None
    max_grid: f.GridValue | None = None
    env: f.Env = {}
    """The environment variables that make a process use this device and no other."""
    versions: dict[f.Name, f.Name] = {}
    flaws: FlawsSection | None = None
    """The faults to plant in a simulated device."""


class HostSection(StackSection):
    ssh: f.Name | None = None
    """What you would type after `ssh` to log in to the host. Without it, the host is this machine."""
    ssh_options: f.Argv | None = None
    """Further arguments for `ssh`."""
    folder: f.Text = "~/.gridsoak"
    """The folder on the host in which `gridsoak lab setup` installs gridsoak."""
    setup_python: f.Text | None = None
    """The Python that `gridsoak lab setup` builds on. Default: python3.X, in the version that runs gridsoak here."""
    backend: Annotated[f.Name, BeforeValidator(f.folded)] = AUTO
    expect: dict[f.Board, f.Count] = {}
    """How many devices of each board the host should have."""
    only: f.Many[f.Name] | None = None
    """The ids of the devices to use. gridsoak leaves the host's other devices alone. Default: all."""
    reset_scope: Annotated[Literal["device", "host"], BeforeValidator(f.folded)] = "device"
    """What one reset affects: only its own `device`, or all devices of the `host`."""
    power_cycle_on: Annotated[Literal["host", "driver"], BeforeValidator(f.folded)] = "host"
    """Where the `power_cycle` command runs: on the `host`, or with `driver` on the machine that you run gridsoak on.

    From there it can also revive a host that has died.
    """
    restore: f.Name | None = None
    """The firmware label to flash at the end of the run."""
    devices: Annotated[
        list[DeviceSection], BeforeValidator(f.listed, json_schema_input_type=DeviceSection | list[DeviceSection])
    ] = []
    """The host's devices, listed by hand, for the shell and simulated back ends."""
    options: dict[f.Name, f.Text] = {}
    """The settings of the host's back end. Each back end has its own."""
    secrets: f.Many[f.Variable] = []
    """The names of variables that this host's programs get from your environment. Their values are never stored."""


class LabFile(Section):
    hosts: dict[f.Name, HostSection] = {}
    head: f.Name | None = None
    """The address at which the hosts reach this machine. Default: found from the route to them."""
    ports: Annotated[tuple[int, int], BeforeValidator(f.port_range, json_schema_input_type=str)] | None = None
    """The range of ports on which gridsoak may listen, such as 20000-20100."""
    tls: bool = True
    """Whether gridsoak encrypts its traffic between hosts."""


Exclusion = dict[f.Name, f.AxisValues]


KnownStatus = Literal["hung", "mismatch", "crashed", "flaky", "timed_out", "error", "unsupported"]


class KnownSection(Section):
    """Cells that are known to fail. Keys other than `reason` and `status` choose the cells, as in `exclude`."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, f.AxisValues]

    reason: f.Text = ""
    status: f.Many[Annotated[KnownStatus, BeforeValidator(f.folded)]] = []
    """The statuses with which these cells are known to go wrong. Default: any failure."""


class ExperimentFile(Section):
    name: f.Name | None = None
    folder: f.Text | None = None
    """The folder from which this file's relative paths start. Default: the file's own folder."""
    lab: Annotated[Any, BeforeValidator(lambda value: value, json_schema_input_type=str | LabFile)] = None
    """The path of a lab file, or the content of one. Without it, gridsoak uses this machine's devices."""
    matrix: dict[f.Name, f.AxisValues]
    """The axes and their values. `workload` is required. You can add firmware, board, grid and axes of your own."""
    exclude: Annotated[
        list[Exclusion], BeforeValidator(f.listed, json_schema_input_type=Exclusion | list[Exclusion])
    ] = []
    """The cells to leave out. A cell is left out if it matches all the values of one entry."""
    known: Annotated[
        list[KnownSection], BeforeValidator(f.listed, json_schema_input_type=KnownSection | list[KnownSection])
    ] = []
    """The cells that are known to fail. They run, but their failures set no exit code."""
    iterations: f.Count | None = None
    """How many iterations each attempt runs.

    Default 1000, or as many as fit for a built-in workload or a function that has a `duration`.
    """
    repeats: f.Count = 1
    together: bool = False
    """If true, all devices of a host run each point at the same time."""
    spread: bool = False
    """If true, each point runs once for each board and firmware, on whichever device is free."""
    env: f.Env = {}
    secrets: f.Many[f.Variable] = []
    """The names of variables that every program gets from your environment. Their values are never stored."""
    prepare: f.Argv | None = None
    """A command that builds something into the folder {prepared}, once on each host for each distinct command line."""
    reset_before: Annotated[Literal["attempt", "never"], BeforeValidator(f.folded)] | None = None
    """With `attempt`, the device is reset before every attempt. Default: never."""
    before: f.Argv | None = None
    """A command to run before each attempt. If it fails, the attempt is an error."""
    after: f.Argv | None = None
    """A command to run after each attempt, even one that hung."""
    on_failure: f.Argv | None = None
    """A command to run on the machine that you run gridsoak on, after each attempt that failed."""
    on_finish: f.Argv | None = None
    """A command to run on the machine that you run gridsoak on, once the report is written."""
    files: f.Many[f.Text] = []
    """Files and folders to copy to remote hosts."""
    timeouts: TimeoutsSection | None = None
    outliers: OutliersSection | None = None
    frontier: f.Name | None = None
    """The one axis whose safe range is reported. Default: each axis of `fails_when`."""
    fails_when: dict[f.Name, Annotated[Direction, BeforeValidator(f.folded)]] = {}
    """For each axis, the end at which devices are more likely to fail: low or high."""
    search: bool = False
    """If true, run only the cells needed to find where each device starts to fail.

    The search goes along the grid and the axes of `fails_when`.
    """
    isolate: bool = False
    """If true, run a failed job again on some of its devices, to find the device or link to blame."""
    prove: f.Rate | None = None
    """A failure rate to show or refute by repeating each point, such as 1 in 2M, 1 in 100h or 1 in 50 resets."""
    budget: f.Limit = None
    """The time after which each `run`, `resume` or `rerun` is ended. By default there is no limit."""
    firmware: dict[f.Name, FirmwareSection] = {}
    workloads: dict[f.Name, WorkloadSection] = {}


S = TypeVar("S", bound=Section)


def validate(kind: type[S], document: Document) -> S:
    try:
        return kind.model_validate(document.tree)
    except ValidationError as error:
        messages = [str(_explain(document, details)) for details in error.errors()[:MAX_ERRORS_SHOWN]]
        raise InputError("\n".join(messages)) from None


def _explain(document: Document, details: ErrorDetails) -> InputError:
    location = tuple(part for part in details["loc"] if part not in ("[key]", ALL_BOARDS))
    context, found = details.get("ctx", {}), f.describe(details["input"])
    match details["type"]:
        case "key":
            return document.error((*location, context["key"]), context["message"])
        case "value_error":
            message = str(context["error"])
        case "missing":
            message = "this key is required."
        case "literal_error":
            choices = [word.strip("',") for word in context["expected"].split() if word != "or"]
            message = f"{found} is not known. {suggest(str(details['input']), choices)}"
        case "dict_type" | "model_type":
            message = f"expected a mapping of `key: value`, found {found}."
        case "list_type":
            message = f"expected a list such as [a, b], found {found}."
        case _:
            message = f"{details['msg']}, found {found}."
    return document.error(location, message)


def json_schema(kind: type[Section]) -> dict[str, Any]:
    schema = kind.model_json_schema()
    for section in (schema, *schema["$defs"].values()):
        section["patternProperties"] = {r"^(x-|\.)": {}}
    schema["$defs"]["HostSection"]["properties"]["backend"] = {"enum": [AUTO, *backend_names()], "default": AUTO}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
