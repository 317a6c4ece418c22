"""What a person chooses for one driver, as against what the run has frozen."""

from dataclasses import dataclass

from orchestrator.sweep.observer import Contained


@dataclass(frozen=True)
class Options:
    verb: str
    flash: bool
    assume_firmware: str | None
    max_failures: int | None
    observer: Contained
