"""A user's own test suite: how it is run, what a host has found in it, and what a test's id says."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Literal

from orchestrator.model.grid import Grid

TEST = "test"  # the axis that holds each test's id
SILENCE_S = 600.0  # the default `stall` of a test with no pattern
_PYTEST = ("pytest", "py.test", "pytest-3")


@dataclass(frozen=True, slots=True)
class Suite:
    """How a test suite is run. The runner's words and the user's arguments are in its workload's `command`."""

    kind: Literal["pytest", "gtest"]
    axes: dict[str, str] = field(default_factory=dict)  # by axis, the pattern that reads it from a test's id
    runner_words: int = 0  # how many of the command's first words start pytest; with 0, the host finds pytest

    @property
    def own_axes(self) -> tuple[str, ...]:
        return *self.axes, TEST

    @property
    def waits(self) -> bool:
        """Whether its process can be held between two tests. A googletest binary runs on by itself."""
        return self.kind == "pytest"

    @property
    def most_ahead(self) -> int:
        """How many further tests one order may name.

        A process that can't wait gets more, as none can be added later.
        """
        return 100 if self.waits else 2000

    def values_in(self, test: str) -> dict[str, str]:
        """Return the value of each axis that the test's id contains. Raises ValueError if a value is ambiguous."""
        values: dict[str, str] = {}
        for axis, pattern in self.axes.items():
            found = {test[slice(*span)] for span in _spans(pattern, test)}
            if len(found) > 1:
                raise ValueError(
                    f"the pattern of the axis {axis!r} finds both {' and '.join(sorted(found)[:2])} in {test}. "
                    "Add what stands beside the value, and put the value in brackets: 'grid-(\\d+x\\d+)'."
                )
            for text in found:
                values[axis] = str(Grid.parse(text)) if axis == "grid" else text
        return values

    def family(self, test: str) -> str:
        """Return the id with a * for each axis's value. The tests of one family differ only in those axes."""
        for start, end in sorted({span for each in self.axes.values() for span in _spans(each, test)}, reverse=True):
            test = f"{test[:start]}*{test[end:]}"
        return test


def _spans(pattern: str, test: str) -> list[tuple[int, int]]:
    """Return where the pattern matches in a test's id.

    The parameters are searched first, then the name too, and then the whole id, so test_1x1_conv[8x7] gives 8x7.
    """
    regex = re.compile(pattern)
    name_at = test.find("::") + 1
    for start in (*filter(None, (test.find("[", name_at) + 1, name_at)), 0):
        spans = [match.span(min(1, regex.groups)) for match in regex.finditer(test, start)]
        if spans := [(first, end) for first, end in spans if first < end]:
            return spans
    return []


@dataclass(frozen=True, slots=True)
class Collected:
    """The tests that a suite has on these devices, at each of these points of the matrix."""

    workload: str
    devices: tuple[str, ...]
    points: tuple[dict[str, str], ...]
    tests: dict[str, dict[str, str]]  # in the suite's order, each with the axes that its id has
    skipped: dict[str, str] = field(default_factory=dict)  # by test, why the runner would never start it
    files: dict[str, str] = field(default_factory=dict)  # the SHA-256 of each test file, by path


def is_named(test: str, names: Collection[str]) -> bool:
    """Return whether `names` has the test's id, the id without its parameters, or a pattern with * that matches it."""
    if test in names or test.partition("[")[0] in names:
        return True
    return any(_wildcard(name).fullmatch(test) for name in names if "*" in name)


@lru_cache(1024)
def _wildcard(name: str) -> re.Pattern[str]:
    return re.compile(".*".join(map(re.escape, name.split("*"))))


def parts_of(test: str) -> list[str]:
    """The words by which `-k` finds a test: its file, its class, its name and each parameter."""
    head, _, parameters = test.partition("[")
    names = head.split("::") if "::" in head or head.endswith(".py") else re.split(r"[./]", head)
    return [head, *names, names[0].rpartition("/")[2], *parameters.removesuffix("]").split("-")]


def without(point: Mapping[str, str], axes: Collection[str]) -> dict[str, str]:
    return {axis: value for axis, value in point.items() if axis not in axes}


def pytest_words(argv: Sequence[str]) -> int:
    """Return how many of a command's first words start pytest (3 for `uv run pytest`), or 0 for another command."""
    for count, word in enumerate(argv, 1):
        is_option_value = count > 1 and argv[count - 2].startswith("--")
        if (word.rpartition("/")[2] in _PYTEST and not is_option_value) or word == "-mpytest":
            return count
    return 0
