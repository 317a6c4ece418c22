"""What each 64-bit word should hold, as a function of its place, so that no copy of it has to be kept."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Words = NDArray[np.int64]
WORD_BYTES = 8
# An odd multiplier spreads low bits upwards. The shift brings high ones down, but clears the sign, so is not last.
MULTIPLIER, SHIFT = -0x61C8864680B583EB, 31
MAX_NAMED = 8  # how many bad words of one sweep are described


@dataclass(frozen=True)
class Pattern:
    name: str
    step: int
    offset: int
    mixed: bool = False

    def inverted(self) -> "Pattern":
        return Pattern(self.name, -self.step, ~self.offset)

    def words(self, first: int, count: int) -> Words:
        words = np.arange(first, first + count, dtype=np.int64)
        words *= self.step
        words += self.offset
        if self.mixed:
            words *= MULTIPLIER
            words ^= words >> SHIFT
            words *= MULTIPLIER
        return words


@dataclass(frozen=True)
class BadWord:
    index: int
    found: int
    address: int | None = None  # as the process sees it
    chip: int | None = None

    def describe(self, pattern: Pattern) -> str:
        found, expected = (word % 2**64 for word in (self.found, int(pattern.words(self.index, 1)[0])))
        bits = [str(bit) for bit in range(64) if (found ^ expected) >> bit & 1]
        where = f"offset {self.index * WORD_BYTES:#x}" + (
            "" if self.address is None else f" (address {self.address:#x})"
        )
        return (
            f"the word at {where} reads {found:#018x} and should read {expected:#018x}: "
            f"bit{'s' if len(bits) > 1 else ''} {', '.join(bits)}"
        )


@dataclass(frozen=True)
class Faults:
    count: int = 0
    first: tuple[BadWord, ...] = ()

    def __add__(self, other: "Faults") -> "Faults":
        return Faults(self.count + other.count, (*self.first, *other.first)[:MAX_NAMED])


def compare(found: Words, expected: Words, first: int, address: int | None = None, chip: int | None = None) -> Faults:
    """Return the words that differ. `first` and `address` are the index and the address of the first word."""
    if np.array_equal(found, expected):
        return Faults()
    bad = np.flatnonzero(found != expected)
    places = bad[:MAX_NAMED].tolist()
    named = (BadWord(first + i, int(found[i]), address and address + i * WORD_BYTES, chip) for i in places)
    return Faults(len(bad), tuple(named))


def random_pattern(seed: int) -> Pattern:
    return Pattern("random", 1, (seed + 1) % 2**22 << 40, mixed=True)


def sweeps(iteration: int) -> Iterator[tuple[Pattern | None, Pattern | None, bool]]:
    """Yield the passes of one iteration: the pattern to check, the one to write, and whether to go downwards."""
    address = Pattern("own address", WORD_BYTES, 0)
    address = address.inverted() if iteration % 2 else address
    walking = Pattern("moving inversions", 0, int.from_bytes([1 << iteration % 8] * WORD_BYTES, "little", signed=True))
    yield None, address, False
    yield address, walking, False
    yield walking, walking.inverted(), False
    yield walking.inverted(), walking, True
    yield walking, random_pattern(iteration), False
    yield random_pattern(iteration), None, False
