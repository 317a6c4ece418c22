"""Which column of another tool's table holds what."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from orchestrator.analysis.speeds import CORES_HELD, POWER_LIMIT
from orchestrator.importers.numbers import MISSING
from orchestrator.model.columns import NAMED_AXES
from orchestrator.model.columns import RESERVED_FOR_METRICS as RESERVED
from orchestrator.model.errors import suggest

SUMMARY = re.compile(r"(grand |sub)?(totals?|sum|average|avg|mean|median):?", re.IGNORECASE)
_OWN = ("host", "device", "board", "metric", "better")
_ALIASES = {"board": ("model",), "host": ("hostname", "node")}
_FACTS = {
    CORES_HELD: ("cores", "sms"),
    POWER_LIMIT: ("enforced.power.limit", "power.limit", "power_limit", "power_limit_w", "power limit"),
}
# The extra columns of a dated table. No axis has a dot in its name, so none can clash.
WHEN, CONDITIONS, TEMPERATURE = "history.when", "condition.", "temperature"
_DATES, _TIMES = ("date", "day", "night"), ("time", "timestamp", "datetime")
_CONDITIONS = {
    "driver": ("driver", "driver_version"),
    "firmware": ("firmware", "vbios_version"),
    TEMPERATURE: ("temperature", "temperature_c", "temperature.gpu", "temp"),
}
# The fields of `nvidia-smi --query-gpu`. Only its clocks show how fast a GPU runs, so those are ranked by default.
_SMI_IDS = ("uuid", "index", "pci.bus_id", "serial")
_SMI_SPEED = re.compile(r"clocks\.(current\.)?(sm|graphics|gr|memory|mem)")
_SMI_FIELD = re.compile(r"\w+(\.\w+)+")
_REPEAT = re.compile(
    r"(run|repeat|rep|trial|sample|step|iter|iteration|epoch|round|index|time|timestamp|date|#|no\.?)s?"
)
_NOT_A_DEVICE = re.compile(r"min|max|std|stdev|stddev|sd|units?|notes?|comments?|temp|temperature|power")


class LayoutError(ValueError):
    """The columns are not as needed. The message is written to follow the file's name."""


@dataclass(frozen=True)
class Layout:
    """What the user says of the columns."""

    device: str | None = None
    board: str | None = None
    values: tuple[str, ...] = ()
    wide: bool = False  # a column for each device
    dated: bool = False  # its rows are a history

    def fit(self, header: Sequence[str]) -> int:
        """Return how many of the two needed columns the header has: one for the devices, and one for the values."""
        names = [without_unit(name).casefold() for name in header]
        devices = _place(header, self.device or "device") is not None or (not self.device and _smi_id(names))
        values = all(_place(header, name) is not None for name in self.values or ["value"])
        return bool(devices) + (values or (not self.values and any(map(_SMI_FIELD.fullmatch, names))))


@dataclass
class Columns:
    """The index in the header of each column that is used."""

    keys: dict[str, int]  # host, device, board, metric, better and the axes
    values: list[int]
    axes: list[str]
    facts: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    when: list[int] = field(default_factory=list)  # a date, a time, or both
    conditions: dict[str, int] = field(default_factory=dict)

    @property
    def taken(self) -> set[int]:
        return {*self.keys.values(), *self.values, *self.facts.values(), *self.when, *self.conditions.values()}


def without_unit(name: str) -> str:
    """Return a column's name without a unit in square brackets, as in nvidia-smi's `power.draw [W]`."""
    return re.sub(r"\s*\[[^\[\]]*\]$", "", name.strip())


def find_columns(header: Sequence[str], rows: Sequence[Sequence[str]], layout: Layout, axes: Sequence[str]) -> Columns:
    if layout.wide and (layout.device or layout.values):
        raise LayoutError("is read with --wide, so its columns are the devices. Drop --device and --value.")
    names = [without_unit(name).casefold() for name in header]
    asked = [axis.strip().casefold() for axis in axes]
    if taken := sorted(RESERVED.intersection(asked).difference([*_OWN, "value"])):
        _require(header, taken[0])
        raise LayoutError(f"has a column {taken[0]!r}, which is the name of a result column. For --axis, rename it.")
    values = [_require(header, name) for name in dict.fromkeys(layout.values)]
    keys = {key: _require(header, name) for key, name in (("device", layout.device), ("board", layout.board)) if name}
    for key in dict.fromkeys([*_OWN, *NAMED_AXES, *asked]):
        spellings = (key, *_ALIASES.get(key, ()))
        place = next((place for name in spellings if (place := _place(header, name)) is not None), None)
        if key in asked and place is None:
            _require(header, key)
        if key not in ("value", *keys) and place is not None and place not in (*keys.values(), *values):
            _require(header, header[place])
            keys[key] = place
    columns = Columns(keys, values, [key for key in keys if key not in _OWN])
    if layout.dated:
        _find_history(columns, header, asked)
    if layout.wide:
        _find_wide(columns, header, rows)
        return columns
    if "device" not in keys:
        keys["device"] = _require(header, _smi_id(names) or "device")
    columns.values = values or _default_values(header, names)
    free = [place for place in range(len(header)) if place not in columns.taken]
    of_devices = [place for place in free if _describes_devices(keys, place, rows)]
    columns.facts = {fact: place for fact, known in _FACTS.items() for place in of_devices if names[place] in known}
    for place in (
        place
        for place in of_devices
        if names[place] == "name" and all(row[place] for row in rows) and "board" not in keys
    ):
        # If every device has a different name, it is not a model's name, unless nvidia-smi wrote the table.
        if any(map(_SMI_FIELD.fullmatch, names)) or len({row[place] for row in rows}) < len(_devices(keys, rows)):
            keys["board"] = place
            columns.notes.append(f"{header[place]!r} is taken as the board.")
    return columns


def _find_history(columns: Columns, header: Sequence[str], asked: Sequence[str]) -> None:
    # New firmware is a change to follow, and not a new series.
    if "firmware" in columns.axes and "firmware" not in asked:
        columns.axes.remove("firmware")
        del columns.keys["firmware"]

    def first_of(names: Sequence[str]) -> list[int]:
        places = (_place(header, name) for name in names)
        return [place for place in places if place is not None and place not in columns.taken][:1]

    columns.when = first_of(_DATES) + first_of(_TIMES)
    if not columns.when:
        raise LayoutError("has no column `time`, `date` or `day`. Give each row the time of its measurement.")
    columns.conditions = {name: place for name, spellings in _CONDITIONS.items() for place in first_of(spellings)}


def _as_queried(name: str) -> str:
    """Return a heading as it is spelt in a query: nvidia-smi answers `clocks.sm` under `clocks.current.sm`."""
    short = {"clocks.current.": "clocks.", "clocks.memory": "clocks.mem", "clocks.graphics": "clocks.gr"}
    name = without_unit(name).casefold()
    for long, brief in short.items():
        name = name.replace(long, brief)
    return name


def _place(header: Sequence[str], name: str) -> int | None:
    for spelling in (str.strip, without_unit, _as_queried):
        names = [spelling(each).casefold() for each in header]
        if (wanted := spelling(name).casefold()) in names:
            return names.index(wanted)
    return None


def _require(header: Sequence[str], name: str) -> int:
    if (place := _place(header, name)) is None:
        raise LayoutError(f"has no column {name!r}. {suggest(name, filter(None, map(without_unit, header)))}")
    if (twins := [each.casefold() for each in header].count(header[place].casefold())) > 1:
        raise LayoutError(f"has {twins} columns for {name.casefold()!r}. Keep one.")
    return place


def _smi_id(names: Sequence[str]) -> str | None:
    return next((name for name in _SMI_IDS if name in names), None)


def _default_values(header: Sequence[str], names: Sequence[str]) -> list[int]:
    if "value" in names:
        return [_require(header, "value")]
    if clocks := [place for place, name in enumerate(names) if _SMI_SPEED.fullmatch(name)]:
        return clocks
    fields = [name for name in names if _SMI_FIELD.fullmatch(name)]
    raise LayoutError(f"has no column 'value' and no clock. Name what to rank with --value. {suggest('', fields)}")


def _devices(keys: dict[str, int], rows: Sequence[Sequence[str]], *more: int) -> set[tuple[str, ...]]:
    places = [keys[key] for key in ("host", "device") if key in keys]
    return {tuple(row[place] for place in (*places, *more)) for row in rows}


def _describes_devices(keys: dict[str, int], place: int, rows: Sequence[Sequence[str]]) -> bool:
    """Return whether each device has only one value in this column."""
    return len(_devices(keys, rows, place)) == len(_devices(keys, rows))


def _holds_words(texts: Sequence[str]) -> bool:
    return not any(re.match(r"[-+.]?\d", text) for text in texts) and not all(map(MISSING.fullmatch, texts))


def _find_wide(columns: Columns, header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    columns.keys.pop("device", None)
    free = [place for place in range(len(header)) if place not in columns.taken]
    names = {place: without_unit(header[place]).casefold() for place in free}
    devices = [
        p for p, name in names.items() if name and not any(k.fullmatch(name) for k in (SUMMARY, _REPEAT, _NOT_A_DEVICE))
    ]
    if free[:1] == [0] and not _REPEAT.fullmatch(names[0]):
        numbered = [any(map(str.isdigit, names[place])) for place in devices]
        texts = [row[0] for row in rows if row[0]]
        worded = any(text[0].isalpha() and text.casefold() not in ("n/a", "na", "nan") for text in texts)
        # The first column labels the rows where it holds words, or is not named as the devices are.
        if 0 not in devices or worded or (not numbered[0] and len(numbered) > 2 and all(numbered[1:])):
            devices = [place for place in devices if place]
            if texts and "metric" not in columns.keys and (names[0] or worded):  # a nameless 0, 1, 2 is an index
                columns.keys["metric"] = 0
    devices = [place for place in devices if not _holds_words([row[place] for row in rows])]
    if not devices:
        raise LayoutError("has no column for a device, which --wide needs.")
    columns.values = [_require(header, header[place]) for place in devices]
