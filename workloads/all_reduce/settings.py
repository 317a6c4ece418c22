"""What `all_reduce` reads from its cell. Each setting may be an axis, or fixed for a workload."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from ..units import parse_count, parse_duration_s

WORD_BYTES = 4
MAX_BYTES = 2**34  # up to here, no two words of a buffer are alike
MAX_RANKS_PER_DEVICE = 16  # arbitrary: each is a process


def _size_bytes(text: str) -> int:
    """Parse a size. 256M, 256MB and 256MiB are all 2**28 bytes, as nccl-tests reads them."""
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]{1,18})?)\s*(?:([kmg])i?)?b?", text.strip().casefold())
    size = Decimal(match[1]) * 1024 ** " kmg".index(match[2] or " ") if match else Decimal(0)
    if not WORD_BYTES <= size <= MAX_BYTES:
        raise ValueError(f"{text!r} is not a size from 4 bytes to 16GiB. Write it like 64KiB or 256MiB.")
    return int(size) // WORD_BYTES * WORD_BYTES


def _ranks(text: str) -> int:
    if (count := parse_count(text)) > MAX_RANKS_PER_DEVICE:
        raise ValueError(f"{text!r} is too many: a device takes at most {MAX_RANKS_PER_DEVICE} ranks.")
    return count


# For each setting's name in the experiment file: its field in `Settings`, and its parser.
PARSERS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "size": ("size_bytes", _size_bytes),
    "duration": ("duration_s", parse_duration_s),
    "ranks_per_device": ("ranks_per_device", _ranks),
}


@dataclass(frozen=True)
class Settings:
    size_bytes: int  # of each rank's buffer
    duration_s: float | None = None  # ends the attempt before its iterations do
    ranks_per_device: int = 1

    @classmethod
    def read(cls, params: Mapping[str, str], default_bytes: int) -> "Settings":
        given = {field: parse(params[name]) for name, (field, parse) in PARSERS.items() if name in params}
        return cls(**{"size_bytes": default_bytes, **given})
