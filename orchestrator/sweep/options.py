"""The options that a person chooses for one command, as opposed to the settings that are stored with the run."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, TypedDict

from orchestrator.model.errors import InputError
from orchestrator.spec.fields import parse_limit_s


class DriverArguments(TypedDict, total=False):
    """`DriverOptions`, as the keyword arguments of a Python function."""

    select: str | None
    flash: bool
    assume_firmware: str | None
    max_failures: int | None
    address: str | None
    budget: str | float | None
    fail_on: str
    slurm: bool


@dataclass(frozen=True)
class DriverOptions:
    """The arguments of every command that starts a driver, on the command line and in Python."""

    select: str | None = None
    flash: bool = False
    assume_firmware: str | None = None
    max_failures: int | None = None
    address: str | None = None
    budget: str | float | None = None  # in place of the experiment's
    fail_on: str = "slow"
    slurm: bool = False

    def __post_init__(self) -> None:
        if self.fail_on not in ("slow", "suspect"):
            raise InputError(f"fail_on is {self.fail_on!r}. Give 'slow' or 'suspect'.")

    @property
    def fail_on_suspect(self) -> bool:
        return self.fail_on == "suspect"

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "DriverOptions":
        return cls(**{field.name: arguments[field.name] for field in fields(cls)})

    def budget_s(self, frozen_s: float | None) -> float | None:
        try:
            return frozen_s if self.budget is None else parse_limit_s(str(self.budget))
        except ValueError as error:
            raise InputError(f"--budget: {error}") from None
