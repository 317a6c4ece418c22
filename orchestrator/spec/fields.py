"""The kinds of value in the files: how each is read from text, and how an editor's schema describes it."""

import re
import shlex
from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BeforeValidator, PlainValidator, WithJsonSchema

from orchestrator.model.grid import Grid
from orchestrator.model.proof import Target
from orchestrator.spec.ranges import with_ranges
from orchestrator.workloads import units

T = TypeVar("T")
_SCALAR = {"type": ["string", "number", "boolean"]}  # an editor's YAML reads 80.10 as a number; ours does not
_SCALARS = {"anyOf": [_SCALAR, {"type": "array", "items": _SCALAR}]}
_RANGE = {"type": "object", "properties": dict.fromkeys(("from", "to", "step"), _SCALAR), "required": ["from", "to"]}
_COMMITS = {"type": "object", "properties": dict.fromkeys(("git", "from", "to"), _SCALAR), "required": ["git", "from"]}
_SHELL_OPERATORS = {"|", "||", "&&", ";", ">", ">>", "<", "&", "2>&1"}
MAX_NAME_CHARS = 200
# People type these in names, though Python calls them unprintable.
_TYPED = str.maketrans("", "", "\N{NO-BREAK SPACE}\N{IDEOGRAPHIC SPACE}\N{ZERO WIDTH JOINER}\N{ZERO WIDTH NON-JOINER}")


def _from_text(parse: Callable[[str], Any]) -> PlainValidator:
    def validate(value: object) -> Any:
        if not isinstance(value, str):
            raise ValueError(f"expected a single value, found {describe(value)}.")
        return parse(value)

    return PlainValidator(validate, json_schema_input_type=str | float | bool)


def describe(value: object) -> str:
    if isinstance(value, dict | list):
        return "a mapping" if isinstance(value, dict) else "a list"
    return "nothing" if value is None else repr(value)


def _name(text: str) -> str:
    if not (name := text.strip()) or len(name) > MAX_NAME_CHARS or not name.translate(_TYPED).isprintable():
        raise ValueError(f"{text[:MAX_NAME_CHARS]!r} is not one line of 1 to {MAX_NAME_CHARS} characters.")
    return name


def parse_limit_s(text: str) -> float | None:
    return None if text.casefold() in ("none", "null", "~", "off") else units.parse_duration_s(text)


def _whole(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,9}", text.strip()):
        raise ValueError(f"{text!r} is not a whole number.")
    return int(text)


def _number(text: str) -> float:
    if not re.fullmatch(r"[-+]?([0-9][0-9_]*\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]{1,2})?", text.strip()):
        raise ValueError(f"{text!r} is not a number. Write it like 1200 or 0.5, with no unit or separator.")
    return float(text)


def _pattern(text: str) -> str:
    try:
        if re.compile(text).search(""):
            raise ValueError(f"the pattern {text!r} matches every line, even an empty one.")
    except re.error as error:
        raise ValueError(f"{text!r} is not a regular expression: {error}.") from None
    return text


def _capturing(text: str, otherwise: str = "") -> str:
    if not re.compile(_pattern(text)).groups:
        raise ValueError(f"the pattern '{text}' captures no number. Put it in brackets: 'Iteration (\\d+)'.{otherwise}")
    return text


def _split_command(value: object) -> object:
    if not isinstance(value, str):
        return value
    words = shlex.split(value)
    if operators := _SHELL_OPERATORS.intersection(words):
        raise ValueError(f"no shell runs this, so {min(operators)!r} would do nothing. Use [sh, -c, '...'].")
    return words


def _program_first(argv: list[str]) -> list[str]:
    if not argv or not argv[0].strip():
        raise ValueError("the command is empty. Write it like [./burn, --grid, '{grid}'].")
    return argv


def _variable(name: str) -> str:
    if not name or "=" in name:
        raise ValueError(f"{name!r} cannot name an environment variable. Write NAME: VALUE.")
    return name


def listed(value: object) -> object:
    """Wrap a single value in a list, for a key that expects a list."""
    return [value] if isinstance(value, str | dict) else value


def folded(value: object) -> object:
    return value.strip().casefold() if isinstance(value, str) else value


Text = Annotated[str, _from_text(str)]
Name = Annotated[str, _from_text(_name)]
Board = Annotated[str, _from_text(lambda text: _name(text).casefold())]
Count = Annotated[int, _from_text(units.parse_count)]
Whole = Annotated[int, _from_text(_whole)]
Number = Annotated[float, _from_text(_number)]
Share = Annotated[float, _from_text(units.parse_share)]
Duration = Annotated[float, _from_text(units.parse_duration_s)]
Limit = Annotated[float | None, _from_text(parse_limit_s)]
Rate = Annotated[Target, _from_text(Target.parse)]
GridValue = Annotated[Grid, _from_text(Grid.parse)]
Pattern = Annotated[str, _from_text(_pattern)]
CapturingPattern = Annotated[str, _from_text(_capturing)]
CounterPattern = Annotated[str, _from_text(lambda text: _capturing(text, " For a line with no counter, use `alive`."))]
Many = Annotated[list[T], BeforeValidator(listed), WithJsonSchema(_SCALARS)]
AxisValues = Annotated[
    list[Name],
    BeforeValidator(with_ranges),
    WithJsonSchema({"anyOf": [_SCALAR, _RANGE, _COMMITS, {"type": "array", "items": {"anyOf": [_SCALAR, _RANGE]}}]}),
]
Argv = Annotated[list[Text], BeforeValidator(_split_command), AfterValidator(_program_first), WithJsonSchema(_SCALARS)]
Arguments = Annotated[list[Text], BeforeValidator(_split_command), WithJsonSchema(_SCALARS)]
Variable = Annotated[str, AfterValidator(_variable)]
Env = dict[Variable, Text]


MIN_PORTS = 8


def port_range(value: object) -> tuple[int, int]:
    text = "-".join(map(str, value)) if isinstance(value, list) else str(value)
    match = re.fullmatch(r"\s*(\d{1,5})\s*(?:[-:\N{EN DASH}]|\.\.)\s*(\d{1,5})\s*", text)
    if not match or not 1024 <= int(match[1]) <= int(match[2]) - MIN_PORTS + 1 <= 65536 - MIN_PORTS:
        raise ValueError(
            f"{text!r:.40} is no range of {MIN_PORTS} or more ports from 1024 to 65535. Write it like 20000-20100."
        )
    return int(match[1]), int(match[2])
