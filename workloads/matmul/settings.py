"""What a built-in matmul reads from its cell. Each setting may be an axis, or fixed for a workload."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from ..units import parse_count, parse_duration_s, parse_share

DTYPES = ("bf16", "fp16", "fp32", "fp64", "fp8")


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.casefold() not in choices:
            raise ValueError(f"{text!r} is not one of {', '.join(choices)}.")
        return text.casefold()

    return parse


def _period_s(text: str) -> float | None:
    return None if text.casefold() in ("off", "none", "0") else parse_duration_s(text)


# For each setting's name in the experiment file: its field in `Settings`, and its parser.
PARSERS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "dtype": ("dtype", _one_of(*DTYPES)),
    "scaling": ("scaling", _one_of("constant", "upstream")),
    "check_every": ("check_every", parse_count),
    "duration": ("duration_s", parse_duration_s),
    "pulse_period": ("pulse_period_s", _period_s),
    "pulse_duty": ("pulse_duty", parse_share),
}


@dataclass(frozen=True)
class Settings:
    workload: str
    grid_x: int
    grid_y: int
    dtype: str | None = None  # None: the engine's own
    scaling: str = "constant"
    check_every: int | None = None  # iterations; None: as often as is nearly free
    duration_s: float | None = None  # ends the attempt before its iterations do
    pulse_period_s: float | None = None
    pulse_duty: float = 0.5

    @classmethod
    def read(cls, workload: str, params: Mapping[str, str]) -> "Settings":
        given = {field: parse(params[name]) for name, (field, parse) in PARSERS.items() if name in params}
        return cls(workload, int(params["grid_x"]), int(params["grid_y"]), **given)

    @property
    def cores(self) -> int:
        return self.grid_x * self.grid_y
