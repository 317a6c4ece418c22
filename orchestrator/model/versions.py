"""Versions stay text, and compare part by part: 550.54 < 550.67 < 550.100."""

import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import zip_longest

_OPERATORS = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
}
_CONDITION = re.compile(r"\s*(>=|<=|==|!=|>|<|=|)\s*([0-9A-Za-z][0-9A-Za-z.+_-]*)\s*")
_UNKNOWN = re.compile(
    r"\W*(|n/?a|n\.a|none|null|nan|err|error|unknown( error)?|unavailable|not (available|supported|found))\W*",
    re.IGNORECASE,
)
_HEX_BYTE = re.compile(r"[0-9a-f]{1,2}")
_NUMBER_FIRST = re.compile(r"([0-9]{0,18})(.*)", re.DOTALL)


@lru_cache(maxsize=1024)  # called for every row of a table
def known_version(text: str | None) -> str | None:
    """Return the version, or None if the text is a tool's way of saying that it could not read one."""
    return None if text is None or _UNKNOWN.fullmatch(text) else text


def _parts(version: str) -> list[str]:
    # What follows a "+" names a build (2.13.0+cpu), not a release.
    return re.sub(r"^v(?=\d)", "", version.strip().casefold()).partition("+")[0].split(".")


def _key(part: str, hexadecimal: bool) -> tuple[int, bool, str]:
    if hexadecimal:
        return int(part, 16), True, ""
    ((digits, suffix),) = _NUMBER_FIRST.findall(part)[:1]
    return int(digits or -1), not suffix, suffix  # 0rc1 comes before 0


def compare_versions(left: str, right: str) -> int:
    """Return -1, 0 or 1 as `left` is older, equal or newer. Missing parts are zero, so 80.10.3 is 80.10.3.0."""
    for a, b in zip_longest(_parts(left), _parts(right), fillvalue="0"):
        # A VBIOS is hexadecimal (96.00.DA.00.0C). Reading two decimal parts as hexadecimal keeps their order.
        hexadecimal = bool(_HEX_BYTE.fullmatch(a) and _HEX_BYTE.fullmatch(b))
        key_a, key_b = _key(a, hexadecimal), _key(b, hexadecimal)
        if key_a != key_b:
            return -1 if key_a < key_b else 1
    return 0


def same_firmware(left: str, right: str) -> bool:
    """Return whether the versions are equal and name the same build: 80.10.3+noll is not 80.10.3."""
    builds = {version.strip().casefold().partition("+")[2] for version in (left, right)}
    return len(builds) == 1 and compare_versions(left, right) == 0


@dataclass(frozen=True, slots=True)
class Condition:
    """One condition of a workload's `requires`, such as driver >= 550.67."""

    subject: str
    operator: str
    version: str

    @classmethod
    def parse_all(cls, subject: str, text: str) -> list["Condition"]:
        conditions = []
        for clause in text.split(","):
            match = _CONDITION.fullmatch(clause)
            if not match:
                raise ValueError(f"{text!r} is not a version condition. Write it like '>=550.67, <560'.")
            conditions.append(cls(subject, match[1] if match[1] in _OPERATORS else "==", match[2]))
        return conditions

    def holds(self, version: str) -> bool:
        return bool(_OPERATORS[self.operator](compare_versions(version, self.version), 0))

    def __str__(self) -> str:
        return f"{self.subject} {self.operator}{self.version}"


def first_unmet(conditions: Iterable[Condition], versions: Mapping[str, str]) -> str | None:
    """The reason why the first failing condition fails, or None where all hold."""
    for condition in conditions:
        found = versions.get(condition.subject)
        if found is None:
            return f"requires {condition}, but no {condition.subject} version is found"
        if not condition.holds(found):
            return f"requires {condition}, found {found}"
    return None
