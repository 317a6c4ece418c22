"""What a person chooses for one driver, as against what the run has frozen."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any


@dataclass(frozen=True)
class DriverOptions:
    """The arguments that every driving verb takes, on the command line and in Python."""

    select: str | None = None
    flash: bool = False
    assume_firmware: str | None = None
    max_failures: int | None = None
    address: str | None = None

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> "DriverOptions":
        return cls(**{field.name: arguments[field.name] for field in fields(cls)})
