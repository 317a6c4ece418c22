"""What each rank gives, and what the sum must be. No copy of either has to be kept.

The words are 32-bit integers that wrap around. Their sum is exact in any order, and shows a change in any bit,
where a sum of floats would round the lowest ones away.
"""

import random
from dataclasses import dataclass
from typing import NamedTuple

MODULUS = 2**32
# The word at a place is (mixed place + offset) * factor. An odd multiplier or factor loses no bit.
MULTIPLIER, SHIFT = 0x2C1B3C6D, 15
OFFSET_STEP = 0x9E3779B1


class Pattern(NamedTuple):
    offset: int
    factor: int

    def word(self, place: int) -> int:
        mixed = place * MULTIPLIER % MODULUS
        return ((mixed ^ mixed >> SHIFT) + self.offset) * self.factor % MODULUS


class Patterns:
    """The patterns of one rank. Every word differs from rank to rank, and from one iteration to the next."""

    def __init__(self, rank: int, ranks: int) -> None:
        draw = random.Random(0)
        factors = [draw.getrandbits(32) | 1 for _ in range(ranks)]
        factors[0] -= 1 - ranks % 2  # an even number of odd factors would have an even sum, so one has to be even
        self._own, self._total = factors[rank], sum(factors) % MODULUS

    def given(self, iteration: int) -> Pattern:
        return Pattern(iteration * OFFSET_STEP % MODULUS, self._own)

    def summed(self, iteration: int) -> Pattern:
        return Pattern(iteration * OFFSET_STEP % MODULUS, self._total)


@dataclass(frozen=True)
class Fault:
    iteration: int  # from 0
    place: int
    found: int

    def describe(self, pattern: Pattern) -> str:
        found, expected = self.found % MODULUS, pattern.word(self.place)
        bits = [bit for bit in range(32) if (found ^ expected) >> bit & 1]
        flipped = f": bit {bits[0]}" if len(bits) == 1 else ""
        return (
            f"in iteration {self.iteration + 1:,}, element {self.place:,} reads {found:#010x} "
            f"and should read {expected:#010x}{flipped}"
        )
