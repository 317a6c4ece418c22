"""Whether a device is in service, and who has it."""

import time
from dataclasses import dataclass

from orchestrator.model.words import one_line

MAX_REASON_CHARS = 300


def when(at: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(at))


@dataclass(frozen=True, slots=True)
class Cordon:
    by: str
    reason: str
    since: float  # seconds since the epoch
    until: float | None = None

    def __str__(self) -> str:
        until = f" until {when(self.until)}" if self.until else ""
        return f"cordoned by {one_line(self.by)}{until}: {one_line(self.reason, MAX_REASON_CHARS)}"


@dataclass(frozen=True, slots=True)
class CordonChange:
    name: str  # of a device or a host
    cordon: Cordon | None  # None lifts it


@dataclass(frozen=True, slots=True)
class Note:
    """What a host remembers of a device, and since when."""

    text: str
    at: float


@dataclass(frozen=True, slots=True)
class Usage:
    holder: str | None = None
    cell: Note | None = None
    cordon: Cordon | None = None
    flash_block: str | None = None
    last_quarantine: Note | None = None

    @property
    def state(self) -> str:
        if self.cordon:
            return "cordoned"
        return "at_work" if self.holder else "blocked" if self.flash_block else "free"
