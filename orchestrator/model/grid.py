"""A rectangle of compute cores."""

import re
from dataclasses import dataclass
from functools import lru_cache

MAX_SIDE = 4096
_SPELLING = re.compile(r"\s*([0-9]{1,9})\s*[xX*\N{MULTIPLICATION SIGN}]\s*([0-9]{1,9})\s*")


@dataclass(frozen=True, slots=True, order=True)
class Grid:
    x: int
    y: int

    @classmethod
    @lru_cache(maxsize=4096)  # planning calls this once for every cell
    def parse(cls, text: str) -> "Grid":
        match = _SPELLING.fullmatch(text)
        if not match:
            raise ValueError(f"{text!r} is not a grid. Write columns x rows, such as 8x7.")
        x, y = map(int, match.groups())
        if not (1 <= x <= MAX_SIDE and 1 <= y <= MAX_SIDE):
            raise ValueError(f"{text!r} is not a grid: each side must be from 1 to {MAX_SIDE}.")
        return cls(x, y)

    @property
    def cores(self) -> int:
        return self.x * self.y

    def fits(self, largest: "Grid") -> bool:
        return self.x <= largest.x and self.y <= largest.y

    def __str__(self) -> str:
        return f"{self.x}x{self.y}"
