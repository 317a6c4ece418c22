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
    """The wait for first progress. Default 10m."""
    stall: f.Duration | None = None
    """The wait for the counter to advance. Default 2m, or 10m of silence for a test with no pattern."""
    total: f.Limit = None
    """The whole attempt. Default none, or 1h for a command with none of progress, alive and duration."""
    grace: f.Duration | None = None
    """From SIGTERM to SIGKILL. Default 2s, and at the end of a duration 30s or a tenth of it, whichever is more."""


class TimeoutsSection(AttemptTimeouts):
    busy: f.Duration | None = None
    """The wait for a device that someone else holds. Default 1h."""
    command: f.Duration | None = None
    """Each of health, firmware, before and after. Default 2m."""
    prepare: f.Duration | None = None
    """Each run of prepare. Default 4h."""
    triage: f.Duration | None = None
    """The triage command. Default 10m."""
    reset: f.Duration | None = None
    """A reset or a power cycle. Default 20m."""
    silence: f.Duration | None = None
    """Silence between driver and host before either gives the other up. Default 30s."""
    lost: f.Duration | None = None
    """The wait for a lost host to come back. Default 15m."""
    together: f.Duration | None = None
    """The wait of a host's devices for one that is busy, lost, being reset or slow to start. Default 1m."""
    flash_silence: f.Duration | None = None
    """A flash tool that prints nothing for this long is announced. It is never ended. Default 10m."""


class CommandsSection(Section):
    health: f.Argv | None = None
    """Exits 0 where the device is whole."""
    reset: f.Argv | None = None
    """Resets the device."""
    power_cycle: f.Argv | None = None
    """Power-cycles the host, after three failed resets."""
    triage: f.Argv | None = None
    """Runs on a hang, before the kill. Its output goes to the attempt's log."""
    firmware: f.Argv | None = None
    """Prints the running version as its last line."""
    flash: f.Argv | None = None
    """Flashes {bundle}. Never signalled."""


class StackSection(Section):
    python: f.Text | None = None
    """The Python that runs built-in and function workloads."""
    wrap: f.Argv | None = None
    """A prefix for every workload's command line, such as a container's."""
    env: f.Env = {}
    commands: CommandsSection | None = None
    """The lab's own commands, in place of the back end's."""


class FirmwareSection(StackSection):
    bundle: f.Text | None = None
    """The file to flash."""
    reports: f.Name | None = None
    """The version that a device reads back. Default: the label."""


class MetricSection(Section):
    pattern: f.CapturingPattern | None = None
    reduce: Annotated[Reduce, BeforeValidator(f.folded)] = "median"
    better: Annotated[Better, BeforeValidator(f.folded)] | None = None
    """Default: lower for a time or a count of errors, and else higher."""


def _pattern_alone(value: object) -> object:
    return {"pattern": value} if isinstance(value, str) else value


Metric = Annotated[MetricSection, BeforeValidator(_pattern_alone, json_schema_input_type=str | MetricSection)]


class PulseSection(Section):
    period: f.Text
    duty: f.Text = "50%"


class ResultsSection(Section):
    file: f.Text | None = None
    """Such as "{out}/results.json". Default: the command's output."""
    format: Annotated[Literal["json", "yaml", "junit"], BeforeValidator(f.folded)] | None = None
    """Default: by the end of the file's name, and else json."""
    each: f.Name | None = None
    """The key under which the records lie. Default: wherever a status or a metric is."""
    test: f.Many[f.Name] = []
    """The key of a test's name, in its record or in what holds that."""
    status: f.Many[f.Name] = []
    """The key of its status."""
    reason: f.Many[f.Name] = []
    """The key of what the tool says about it."""
    device: f.Many[f.Name] = []
    """The key of the device that it ran on."""
    device_is: f.Text | None = None
    """What the tool calls a device, such as "{index}". Default: its id, or its place among the job's, from 0."""
    setup_tests: f.Many[f.Name] = []
    """Tests of the set-up. Their pass shows nothing of a device, and their failure is an error."""
    metrics: dict[f.Name, f.Name] = {}
    """By a metric's name, its key."""


class WorkloadSection(Section):
    command: f.Argv | None = None
    """A program and its arguments. No shell sees them."""
    function: f.Text | None = None
    """FILE.py:NAME, a function that takes the job."""
    builtin: f.Name | None = None
    """ff1, ff1_gelu, lm_head, memory, link or all_reduce, under another name."""
    pytest: f.Arguments | None = None
    """The arguments of pytest. Each test that they select is a cell."""
    gtest: f.Argv | None = None
    """A googletest program and its arguments. Each of its tests is a cell."""
    runner: f.Argv | None = None
    """The command that starts pytest. Default: the host's `python` with -m pytest, or else pytest on the PATH."""
    axes: dict[f.Name, f.Pattern] = {}
    """By axis, the pattern that reads its value from a test's id."""
    results: ResultsSection | None = None
    """How to read the JSON, YAML or JUnit that a command writes."""
    spread: bool | None = None
    """Each point runs once for each board and firmware, on whichever device is free. Default: the experiment's."""
    progress: f.CounterPattern | None = None
    """Captures a command's counter."""
    alive: f.Pattern | None = None
    """Every match is a sign of life."""
    mismatch: f.Pattern | None = None
    """A line that matches means wrong output."""
    hung: f.Pattern | None = None
    """A line that matches means that the program's own watchdog has given up on the device."""
    error: f.Pattern | None = None
    """A line that matches makes the attempt an error: no fault of the device, and no pass."""
    success: f.Pattern | None = None
    """A line must match, or the attempt is an error."""
    digest: f.Pattern | None = None
    """Captures what must be the same on every device, such as a checksum."""
    together: bool | None = None
    """A host's devices take each point at the same time. Default: the experiment's."""
    per: Annotated[Per, BeforeValidator(f.folded)] | None = None
    """What one job holds: a device, a host, a pair of either, or the lab. Default: device, or host for all_reduce."""
    launch: Annotated[Literal["all", "first"], BeforeValidator(f.folded)] = "all"
    """A job across hosts starts on all of them, or on the first alone, as mpirun and srun want."""
    metrics: dict[f.Name, Metric] = {}
    error_exit_codes: f.Many[f.Whole] = []
    """Exit codes that are no fault of the device."""
    requires: dict[f.Name, f.Text] = {}
    """Conditions on versions: driver, firmware, python or a package."""
    cwd: f.Text = "."
    files: f.Many[f.Text] = []
    """Files and folders to ship to remote hosts."""
    env: f.Env = {}
    params: dict[f.Name, f.Text] = {}
    """Fixed values, used like an axis's."""
    preload: f.Many[f.Name] | None = None
    """Modules that are imported once, before a function's attempts are forked."""
    timeouts: AttemptTimeouts | None = None
    iterations: f.Count | None = None
    dtype: f.Text | None = None
    scaling: f.Text | None = None
    check_every: f.Text | None = None
    duration: f.Text | None = None
    """Ends the attempt after this time, as a pass if it was alive until then."""
    pulse: PulseSection | None = None


def _for_all_boards(value: object) -> object:
    return value if isinstance(value, dict) else {ALL_BOARDS: value}


ALL_BOARDS = "*"
Floor = Annotated[
    dict[f.Name, f.Number], BeforeValidator(_for_all_boards, json_schema_input_type=f.Number | dict[f.Name, f.Number])
]


class OutliersSection(Section):
    suspect: f.Share | None = None
    """Worse than peers by more than this is suspect. Default 5%."""
    slow: f.Share = 0.10
    """Worse than peers or the baseline by more than this is slow. Default 10%."""
    floor: dict[f.Name, Floor] = {}
    """By metric, or by board and metric, the worst value that is not slow."""
    baseline: f.Text | None = None
    """An earlier run's folder, or a table."""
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
    """Hardware identity, unique in the lab."""
    board: f.Board
    chips: f.Count | None = None
    max_grid: f.GridValue | None = None
    env: f.Env = {}
    """What pins a process to this device."""
    versions: dict[f.Name, f.Name] = {}
    flaws: FlawsSection | None = None
    """Of a simulated device."""


class HostSection(StackSection):
    ssh: f.Name | None = None
    """As typed after `ssh`. Without it the host is this machine."""
    ssh_options: f.Argv | None = None
    """Further arguments for `ssh`."""
    folder: f.Text = "~/.gridsoak"
    """Where `gridsoak lab setup` installs."""
    setup_python: f.Text | None = None
    """The Python that `gridsoak lab setup` builds on. Default: python3.X, as the driver's."""
    backend: Annotated[f.Name, BeforeValidator(f.folded)] = AUTO
    expect: dict[f.Board, f.Count] = {}
    """How many devices of each board the host should have."""
    only: f.Many[f.Name] | None = None
    """The devices to use. The others are someone else's."""
    reset_scope: Annotated[Literal["device", "host"], BeforeValidator(f.folded)] = "device"
    """What one reset takes: its device, or all devices of the host."""
    power_cycle_on: Annotated[Literal["host", "driver"], BeforeValidator(f.folded)] = "host"
    """Where its `power_cycle` runs. On the driver's machine, it also revives a host that has died."""
    restore: f.Name | None = None
    """The firmware label to flash at the end."""
    devices: Annotated[
        list[DeviceSection], BeforeValidator(f.listed, json_schema_input_type=DeviceSection | list[DeviceSection])
    ] = []
    """For the shell and simulated back ends."""
    options: dict[f.Name, f.Text] = {}
    """The back end's own."""
    secrets: f.Many[f.Variable] = []
    """Variables that this host's programs get from the driver's environment. Their values are never stored."""


class LabFile(Section):
    hosts: dict[f.Name, HostSection] = {}
    head: f.Name | None = None
    """The address at which the hosts reach this machine. Default: found from the route to them."""
    ports: Annotated[tuple[int, int], BeforeValidator(f.port_range, json_schema_input_type=str)] | None = None
    """Every listener keeps to this range, such as 20000-20100."""
    tls: bool = True
    """Traffic between hosts is encrypted."""


Exclusion = dict[f.Name, f.AxisValues]


KnownStatus = Literal["hung", "mismatch", "crashed", "flaky", "timed_out", "error", "unsupported"]


class KnownSection(Section):
    """Its other keys choose cells, as those of `exclude` do."""

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, f.AxisValues]

    reason: f.Text = ""
    status: f.Many[Annotated[KnownStatus, BeforeValidator(f.folded)]] = []
    """The ways in which they are known to go wrong. Default: any failure."""


class ExperimentFile(Section):
    name: f.Name | None = None
    folder: f.Text | None = None
    """Where the relative paths of this file begin. Default: the file's own folder."""
    lab: Annotated[Any, BeforeValidator(lambda value: value, json_schema_input_type=str | LabFile)] = None
    """A path, or the mapping itself. Without it, this machine's devices."""
    matrix: dict[f.Name, f.AxisValues]
    """The axes: workload, and any of firmware, board, grid and your own."""
    exclude: Annotated[
        list[Exclusion], BeforeValidator(f.listed, json_schema_input_type=Exclusion | list[Exclusion])
    ] = []
    """Cells that match all values of an entry are left out."""
    known: Annotated[
        list[KnownSection], BeforeValidator(f.listed, json_schema_input_type=KnownSection | list[KnownSection])
    ] = []
    """Cells whose failure is no news: they run, but set no exit code."""
    iterations: f.Count | None = None
    """Default 1000; for a built-in or function with a `duration`, as many as fit."""
    repeats: f.Count = 1
    together: bool = False
    """A host's devices take each point at the same time."""
    spread: bool = False
    """Each point runs once for each board and firmware, on whichever device is free."""
    env: f.Env = {}
    secrets: f.Many[f.Variable] = []
    """Variables that every program gets from the driver's environment. Their values are never stored."""
    prepare: f.Argv | None = None
    """Runs once on each host for each distinct command line, and fills the folder {prepared}."""
    reset_before: Annotated[Literal["attempt", "never"], BeforeValidator(f.folded)] | None = None
    """With `attempt`, each attempt follows a reset of its own."""
    before: f.Argv | None = None
    """Runs before each attempt."""
    after: f.Argv | None = None
    """Runs after each attempt, even one that hung."""
    on_failure: f.Argv | None = None
    """Runs on the driver's machine after each attempt that failed."""
    on_finish: f.Argv | None = None
    """Runs on the driver's machine once the report is written."""
    files: f.Many[f.Text] = []
    """Files and folders to ship to remote hosts."""
    timeouts: TimeoutsSection | None = None
    outliers: OutliersSection | None = None
    frontier: f.Name | None = None
    """The axis whose safe range is reported. Default: each axis of fails_when."""
    fails_when: dict[f.Name, Annotated[Direction, BeforeValidator(f.folded)]] = {}
    """By axis, the end that is harder: low or high."""
    search: bool = False
    """Run only what it takes to find each device's edge along the grid and the axes of fails_when."""
    isolate: bool = False
    """Run parts of a job until the smallest cause of its failure can be named, or none is left."""
    prove: f.Rate | None = None
    """Repeat each point until this failure rate is shown or refuted: 1 in 2M, 1 in 100h, 1 in 50 resets."""
    budget: f.Limit = None
    """Ends each run, resume or rerun after this time."""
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
